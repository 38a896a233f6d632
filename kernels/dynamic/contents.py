"""Which of a layer's values lies where in the buckets, and moving values in and out of them.

Outside the buckets, a layer's values are its *blocks*: [block, row, col], in row-major order of the
mask. The codelets' *fine* blocks are the same, or quarters of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Generated
from tileflow.columns import expand, total
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.dynamic.partitions import LayerSizes, Partition

EMPTY = -1


@dataclass(frozen=True)
class FineBlocks:
    """Those of a mask, in row-major order. Any that lie wholly past the weights are left out."""

    row: np.ndarray
    col: np.ndarray
    start: np.ndarray  # the index of its first element in the flattened blocks

    @staticmethod
    def of(sizes: LayerSizes, mask: np.ndarray) -> "FineBlocks":
        if sizes.ratio == 1:
            row, col = np.divmod(np.flatnonzero(mask), mask.shape[1])
            return FineBlocks(row, col, np.arange(len(row)) * sizes.block**2)
        fine = np.kron(mask, np.ones((sizes.ratio, sizes.ratio), bool))
        row, col = np.nonzero(fine[: sizes.blocks_along("x"), : sizes.blocks_along("y")])
        return FineBlocks(row, col, _starts_of(sizes, mask, row, col))


def _starts_of(sizes: LayerSizes, mask: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
    """Where some fine blocks begin in the flattened blocks."""
    mask_row, row_within = np.divmod(row, sizes.ratio)
    mask_col, col_within = np.divmod(col, sizes.ratio)
    number = np.searchsorted(np.flatnonzero(mask), mask_row * mask.shape[1] + mask_col)
    return np.asarray(
        number * sizes.block**2 + (row_within * sizes.block + col_within) * sizes.side
    )


@dataclass(frozen=True)
class Contents:
    sizes: LayerSizes
    mask: np.ndarray
    start: np.ndarray  # [bucket, place]: as in `FineBlocks`, or EMPTY

    @staticmethod
    def placed(
        partition: Partition, mask: np.ndarray, groups: SubGroups, start: np.ndarray
    ) -> "Contents":
        """`start` has an entry for each block of the sub-groups."""
        held = total(groups.bucket, groups.blocks, partition.tiles)
        table = np.full((partition.tiles, partition.capacity), EMPTY)
        table[np.arange(partition.capacity) < held[:, None]] = start
        return Contents(partition.sizes, mask, table)

    @staticmethod
    def decoded(partition: Partition, meta: Any) -> "Contents":
        """What some meta-info says."""
        sizes = partition.sizes
        groups = sizes.kit.decode(np.asarray(meta).astype(np.uint16))
        group, _ = expand(groups.blocks)
        row = groups.x_part[group] * partition.blocks_in_part("x") + groups.row
        col = groups.y_part[group] * partition.blocks_in_part("y") + groups.col
        mask = np.zeros(sizes.mask_shape, bool)
        mask[row // sizes.ratio, col // sizes.ratio] = True
        return Contents.placed(partition, mask, groups, _starts_of(sizes, mask, row, col))

    @property
    def blocks_shape(self) -> tuple[int, int, int]:
        return int(np.count_nonzero(self.mask)), self.sizes.block, self.sizes.block

    def bucketed(self, blocks: np.ndarray | Generated) -> np.ndarray | Generated:
        """The buckets' values [bucket, value], with zeros for padding. Generated ones stay so."""
        shape = len(self.start), self.start.shape[1] * self.sizes.side**2
        if isinstance(blocks, Generated):
            return Generated(shape, blocks.dtype, partial(self._values_at, blocks.function))
        values = np.zeros((self.start.size, self.sizes.side**2), blocks.dtype)
        is_held = self.start.ravel() != EMPTY
        values[is_held] = blocks.ravel()[self._held_elements()]
        return values.reshape(shape)

    def unbucketed(self, values: Any) -> np.ndarray:
        """The blocks, from the buckets' values."""
        by_place = np.asarray(values).reshape(self.start.size, -1)
        blocks = np.zeros(self.blocks_shape, by_place.dtype)
        blocks.ravel()[self._held_elements()] = by_place[self.start.ravel() != EMPTY]
        return blocks

    def bucket_of_block(self) -> np.ndarray:
        """The bucket that holds the first element of each block."""
        elements = self.sizes.block**2
        is_first = (self.start != EMPTY) & (self.start % elements == 0)
        bucket = np.empty(self.blocks_shape[0], np.int64)
        bucket[self.start[is_first] // elements] = np.nonzero(is_first)[0]
        return bucket

    def _within_block(self, element: np.ndarray) -> np.ndarray:
        """How far each element of a fine block is from its first, in the flattened blocks."""
        row, col = np.divmod(element, self.sizes.side)
        return np.asarray(row * self.sizes.block + col)

    def _held_elements(self) -> np.ndarray:
        within = self._within_block(np.arange(self.sizes.side**2))
        return np.asarray(self.start[self.start != EMPTY][:, None] + within)

    def _values_at(
        self, function: Callable[[np.ndarray], np.ndarray], index: np.ndarray
    ) -> np.ndarray:
        place, element = np.divmod(index, self.sizes.side**2)
        start = self.start.ravel()[place]
        is_held = start != EMPTY
        held = np.asarray(function((start + self._within_block(element))[is_held]))
        values = np.zeros(index.shape, held.dtype)
        values[is_held] = held
        return values
