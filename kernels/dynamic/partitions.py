"""The sizes of a dynamic layer, its partition, and which tile has which part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tileflow import Target
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.blocks.kit import BlockKit
from tileflow.kernels.dynamic.elements.kit import ElementKit
from tileflow.kernels.dynamic.kits import Kit
from tileflow.kernels.grids import spelt
from tileflow.kernels.transpose.arithmetic import depth
from tileflow.kernels.vectors import VECTOR_BYTES

Axis = Literal["x", "y"]

LARGEST_FLOAT_SIDE = 8  # PopLibs has no 16 x 16 codelet in float32, and takes four of 8 x 8
PLANNED_SUB_GROUPS = 2  # whose headers a bucket's meta-info has room for
WORD_BYTES, WORD_GRAIN = 2, 4  # a bucket's meta-info is whole vectors of 16-bit words

DEFAULT_OVERSIZE = 0.3  # PopSparse's


@dataclass(frozen=True)
class LayerSizes:
    """All that a partition is planned from. The weights are [rows, cols], which is [X, Y]."""

    target: Target
    rows: int
    cols: int
    batch: int
    density: float
    block: int
    dtype: np.dtype
    partials: np.dtype
    has_gradw: bool
    oversize: float  # a bucket's room beyond an even share, as a fraction of that

    @property
    def side(self) -> int:
        """Of the codelets' blocks, which are those that buckets hold."""
        return min(self.block, LARGEST_FLOAT_SIDE) if self.dtype == np.float32 else self.block

    @property
    def ratio(self) -> int:
        """How many of those lie along the side of one of the mask's blocks."""
        return self.block // self.side

    @property
    def mask_shape(self) -> tuple[int, int]:
        return ceil_div(self.rows, self.block), ceil_div(self.cols, self.block)

    def blocks_along(self, axis: Axis) -> int:
        """Those of the codelets that have any of the weights in them."""
        return int(ceil_div(self.features(axis), self.side))

    def features(self, axis: Axis) -> int:
        return self.rows if axis == "x" else self.cols

    @property
    def planned_blocks(self) -> int:
        """How many of the codelets' blocks a mask of the planned density has."""
        return int(_at_least_one(self.blocks_along("x") * self.blocks_along("y") * self.density))

    @property
    def remedy(self) -> str:
        """What to do if a tile has too much of the layer."""
        usual = "more tiles or a smaller batch, since PopSparse does not slice it"
        if self.oversize > DEFAULT_OVERSIZE:
            return f"use smaller buckets than those of oversize={self.oversize:g}, {usual}"
        return f"use {usual}"

    @cached_property
    def kit(self) -> Kit:
        if self.block == 1:
            return ElementKit(self.target, self.dtype, self.has_gradw)
        return BlockKit(self.target, self.side, self.dtype, self.partials, self.has_gradw)

    def batch_grain(self, is_amp: bool) -> int:
        """The rows of the batch that are never cut apart."""
        if self.block == 1:
            return VECTOR_BYTES // self.dtype.itemsize
        return depth(self.dtype) if is_amp else 1

    def oriented(self, of_batch: Any, of_features: Any) -> tuple[Any, Any]:
        """Two things in the order in which the codelets want a dense operand's axes."""
        return (of_features, of_batch) if self.block == 1 else (of_batch, of_features)


@dataclass(frozen=True)
class Partition:
    """One way to cut a layer. While planning, the counts of parts are columns of many ways."""

    sizes: LayerSizes
    x_parts: Any
    y_parts: Any
    z_parts: Any
    is_amp: bool  # GradW uses the AMP unit
    moves_buckets: bool  # GradW brings the buckets to the operands, and not the other way

    @property
    def tiles(self) -> Any:
        return self.x_parts * self.y_parts * self.z_parts

    def parts(self, axis: Axis) -> Any:
        return self.x_parts if axis == "x" else self.y_parts

    def blocks_in_part(self, axis: Axis) -> Any:
        return ceil_div(self.sizes.blocks_along(axis), self.parts(axis))

    def width(self, axis: Axis) -> Any:
        """The features in a part of an axis. The last part may have fewer."""
        return self.blocks_in_part(axis) * self.sizes.side

    @property
    def z(self) -> Any:
        """The rows in a part of the batch, which is whole grains."""
        grain = self.sizes.batch_grain(self.is_amp)
        return ceil_div(self.sizes.batch, grain) // self.z_parts * grain

    def expected(self, block_rows: Any) -> tuple[Any, Any]:
        """In so many block rows of a region of a uniform pattern: the rows in use, and the blocks.

        As in PopLibs, both are rounded up, and every row in use is taken to have as many blocks.
        """
        density, block_cols = self.sizes.density, self.blocks_in_part("y")
        rows = _at_least_one(block_rows * (1 - (1 - density) ** block_cols))
        return rows, rows * ceil_div(_at_least_one(block_rows * block_cols * density), rows)

    @cached_property
    def capacity(self) -> Any:
        """The blocks that a bucket holds."""
        sizes = self.sizes
        rounded = np.floor(ceil_div(sizes.planned_blocks, self.tiles) * (1 + sizes.oversize) + 0.5)
        grain = ceil_div(VECTOR_BYTES, sizes.side**2 * sizes.partials.itemsize)
        return ceil_div(rounded.astype(np.int64), grain) * grain

    @cached_property
    def words(self) -> Any:
        """Of a bucket's meta-info. PopLibs makes that large enough for a whole region."""
        kit = self.sizes.kit
        rows, blocks = self.expected(self.blocks_in_part("x"))
        listed = _at_least_one((2 * rows + blocks) * (1 + self.sizes.oversize))
        return ceil_div(PLANNED_SUB_GROUPS * kit.header_words + listed, WORD_GRAIN) * WORD_GRAIN

    @property
    def values(self) -> Any:
        """The elements that a bucket holds."""
        return self.capacity * self.sizes.side**2

    def bucket_bytes(self, dtype: np.dtype) -> Any:
        return self.values * dtype.itemsize + self.words * WORD_BYTES

    @property
    def is_addressable(self) -> Any:
        widths = self.width("x"), self.width("y")
        return self.sizes.kit.is_addressable(*widths, self.z, self.capacity)

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.x_parts, self.y_parts, self.z_parts

    def described(self) -> dict[str, Any]:
        """For the summary."""
        return {
            "planner": "dynamic",
            "partition": spelt(self.counts),
            "bucket_blocks": int(self.capacity),
            "bucket_words": int(self.words),
        }


def _at_least_one(amount: Any) -> Any:
    """Rounded up, but not for what is only the error of a float."""
    return np.maximum(np.ceil(np.round(amount, 9)), 1).astype(np.int64)


def other(axis: Axis) -> Axis:
    return "y" if axis == "x" else "x"


@dataclass(frozen=True)
class Seating:
    """Which tile has each combination of parts. Arrays are by tile, from tile 0 on."""

    partition: Partition
    x: np.ndarray  # its part of X
    y: np.ndarray
    z: np.ndarray

    @staticmethod
    def of_products(partition: Partition) -> "Seating":
        """Neighbours differ in X, so that they receive the same part of the layer's input."""
        x_parts, y_parts, z_parts = partition.counts
        y, z, x = np.indices((y_parts, z_parts, x_parts)).reshape(3, -1)
        return Seating(partition, x, y, z)

    @staticmethod
    def by_region(partition: Partition) -> "Seating":
        """The tiles of a region are neighbours, in the order of the buckets."""
        x, y, z = np.indices(partition.counts).reshape(3, -1)
        return Seating(partition, x, y, z)

    @property
    def tile(self) -> np.ndarray:
        return np.arange(len(self.x))

    def part(self, axis: Axis) -> np.ndarray:
        return self.x if axis == "x" else self.y

    def bucket(self, dx: int = 0, dy: int = 0, dz: int = 0) -> np.ndarray:
        """Each tile's own bucket, or that of the tile that is so many parts on, cyclically."""
        parts = self.x + dx, self.y + dy, self.z + dz
        return np.asarray(np.ravel_multi_index(parts, self.partition.counts, mode="wrap"))

    def region_id(self, dx: int = 0, dy: int = 0) -> np.ndarray:
        return self.bucket(dx, dy) // self.partition.z_parts + 1
