"""Strided boxes in bulk: the one way that tileflow describes sets of elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow.columns import distinct, expand


@dataclass(frozen=True)
class Boxes:
    """Box `k` is the addresses `offset[k] + index @ strides[k]` for each index below `shape[k]`."""

    offset: np.ndarray  # [boxes], in elements
    shape: np.ndarray  # [boxes, rank]
    strides: np.ndarray  # [boxes, rank], in elements

    @staticmethod
    def packed(offset: np.ndarray | int, shape: np.ndarray) -> "Boxes":
        """Contiguous row-major boxes."""
        strides = np.ones_like(shape)
        for axis in range(shape.shape[1] - 1, 0, -1):
            strides[:, axis - 1] = strides[:, axis] * shape[:, axis]
        return Boxes(np.zeros(len(shape), np.int64) + offset, shape, strides)

    @staticmethod
    def concatenate(parts: Sequence["Boxes"]) -> "Boxes":
        """One list of boxes. Those of lower rank gain leading axes of size 1."""
        if len(parts) == 1:
            return parts[0]
        rank = max(part.rank for part in parts)
        parts = [part.with_rank(rank) for part in parts]
        columns = zip(*((part.offset, part.shape, part.strides) for part in parts), strict=True)
        return Boxes(*map(np.concatenate, columns))

    def with_rank(self, rank: int) -> "Boxes":
        if rank <= self.rank:
            return self
        ones = np.ones((len(self), rank - self.rank), np.int64)
        return Boxes(self.offset, np.hstack([ones, self.shape]), np.hstack([ones, self.strides]))

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, rows: Any) -> "Boxes":
        if isinstance(rows, np.ndarray) and rows.dtype == np.int64:
            # `take` is several times faster than indexing.
            return Boxes(self.offset[rows], self.shape.take(rows, 0), self.strides.take(rows, 0))
        return Boxes(self.offset[rows], self.shape[rows], self.strides[rows])

    def at(self, offset: np.ndarray) -> "Boxes":
        return Boxes(offset, self.shape, self.strides)

    def repeated(self, count: int, distance: int) -> "Boxes":
        """These boxes `count` times over, each time `distance` elements further on."""
        offset = (np.arange(count)[:, None] * distance + self.offset).ravel()
        return Boxes(offset, np.tile(self.shape, (count, 1)), np.tile(self.strides, (count, 1)))

    @property
    def rank(self) -> int:
        return int(self.shape.shape[1])

    @cached_property
    def size(self) -> np.ndarray:
        size = np.ones(len(self), np.int64)
        for extent in self.shape.T:  # much faster than a reduction over so short an axis
            size *= extent
        return size

    @property
    def last(self) -> np.ndarray:
        """The address of each box's last element."""
        return self.offset + np.einsum("ij,ij->i", self.shape - 1, self.strides)

    @property
    def are_runs(self) -> bool:
        """Whether every box has consecutive addresses, in row-major order."""
        packed = Boxes.packed(0, self.shape)
        return bool(((self.strides == packed.strides) | (self.shape == 1)).all())

    @property
    def columns(self) -> list[np.ndarray]:
        """Columns that are equal in the rows of equal boxes."""
        return [self.offset, *self.shape.T, *(self.strides * (self.shape > 1)).T]

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One row for each distinct box, and for every box its place among those."""
        return distinct(*self.columns)

    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The contiguous runs in the boxes: each one's box, first address and length."""
        (boxes,) = simplify(self)
        box, start = np.arange(len(boxes)), boxes.offset
        length = np.where(boxes.strides[:, -1] == 1, boxes.shape[:, -1], 1)
        for axis in range(boxes.rank):
            counts = boxes.shape[:, axis] // (length if axis == boxes.rank - 1 else 1)
            parent, index = expand(counts[box])
            box = box[parent]
            start = start[parent] + index * boxes.strides[box, axis]
        return box, start, length[box]


def simplify(*maps: Boxes) -> list[Boxes]:
    """Boxes of one shape, with their elements still paired, in as few axes as all of them allow.

    The first argument's strides become positive and descending.
    """
    maps = tuple(boxes.with_rank(1) for boxes in maps)
    shape, leading = maps[0].shape, maps[0].strides
    offsets, strides = [boxes.offset for boxes in maps], [boxes.strides for boxes in maps]
    if (backward := leading < 0).any():
        offsets = [o + ((shape - 1) * s * backward).sum(1) for o, s in zip(offsets, strides)]  # noqa: B905
        strides = [np.where(backward, -s, s) for s in strides]
    if shape.shape[1] > 1:
        rank = np.where(shape > 1, -strides[0], np.iinfo(np.int64).min)
        if (rank[:, :-1] > rank[:, 1:]).any():
            order = np.arange(len(shape))[:, None], np.argsort(rank, axis=1)
            shape, strides = shape[order], [s[order] for s in strides]
        shape = shape.copy()
        for outer in range(shape.shape[1] - 1):
            inner = outer + 1
            nested = np.logical_and.reduce(
                [s[:, outer] == s[:, inner] * shape[:, inner] for s in strides]
            )
            shape[:, inner] *= np.where(nested, shape[:, outer], 1)
            shape[:, outer] = np.where(nested, 1, shape[:, outer])
        needed = [*((extent != 1).any() for extent in shape.T[:-1]), True]
        shape, strides = shape[:, needed], [s[:, needed] for s in strides]
    return [Boxes(offset, shape, s) for offset, s in zip(offsets, strides, strict=True)]
