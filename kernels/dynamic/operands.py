"""A dynamic layer's dense tensors: where they live, and how their parts reach the tiles.

A *slice* is one part of the batch by one part of the features. It is stored as the codelets want
it, which is with the batch innermost for single elements. Several tiles use each slice of an
operand, and several make partial sums of each slice of a result.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Graph, Regions, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.partitions import Axis, Partition, Seating, other
from tileflow.kernels.elementwise.operation import fill
from tileflow.kernels.reduction.costs import GROUP_BYTES

LEAST_HOME_BYTES = 128  # that PopSparse gives a tile of a slice


def stored(partition: Partition, matrix: Tensor) -> Tensor:
    """A tensor [batch, features] with its axes in the order of the codelets."""
    return matrix.transpose(*partition.sizes.oriented(0, 1))


@dataclass(frozen=True)
class Slices:
    """Each tile's slice of a stored matrix, and its own share of that."""

    start: np.ndarray  # [tile, 2]
    shape: np.ndarray  # [tile, 2]
    sharer: np.ndarray  # [tile]: its number among the tiles that have this slice
    sharers: int

    @staticmethod
    def of(seating: Seating, axis: Axis, matrix_shape: tuple[int, ...]) -> "Slices":
        """`axis` is the one that the matrix's features lie along."""
        partition, oriented = seating.partition, seating.partition.sizes.oriented
        whole = np.array(oriented(partition.z, partition.width(axis)))
        start = np.column_stack(oriented(seating.z, seating.part(axis))) * whole
        shape = np.minimum(whole, matrix_shape - start)
        return Slices(start, shape, seating.part(other(axis)), partition.parts(other(axis)))

    @property
    def size(self) -> np.ndarray:
        return np.asarray(self.shape.prod(axis=1))

    def in_copies(self, copies: Tensor) -> Regions:
        """The slices, in a tensor that has the matrix once for each sharer."""
        regions = copies.boxes(np.c_[self.sharer, self.start], np.insert(self.shape, 0, 1, axis=1))
        return regions.with_axes(np.tile([1, 2], (len(regions), 1)))

    def shares(
        self, itemsize: int, least_bytes: int = GROUP_BYTES
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each tile's share begins and ends in its flattened slice. Some may be empty."""
        grain = GROUP_BYTES // itemsize
        grains = np.maximum(ceil_div(self.size, grain * self.sharers), least_bytes // GROUP_BYTES)
        begin = np.minimum(self.sharer * grains * grain, self.size)
        return begin, np.minimum(begin + grains * grain, self.size)

    def runs(
        self, matrix: Tensor, begin: np.ndarray, end: np.ndarray
    ) -> tuple[Regions, np.ndarray]:
        """Such shares as regions of the matrix, and the tile of each.

        A share has the end of a row, some whole rows and the start of another, or fewer of those.
        """
        width = self.shape[:, 1:]
        whole_from = np.minimum(ceil_div(begin, width[:, 0]) * width[:, 0], end)
        whole_to = np.maximum(end - end % width[:, 0], whole_from)
        edges = np.column_stack([begin, whole_from, whole_to, end])
        first, length = edges[:, :-1], np.diff(edges)
        start = np.stack(np.divmod(first, width), axis=-1) + self.start[:, None]
        shape = np.stack([ceil_div(length, width), np.minimum(length, width)], axis=-1)
        tile, _ = np.nonzero(length)
        return matrix.boxes(start[length > 0], shape[length > 0]), tile


def delivered(
    graph: Graph, seating: Seating, operand: Tensor, axis: Axis, name: str, is_padded: bool = False
) -> Regions:
    """Copy each slice of an operand to all the tiles that use it, and return those copies.

    If they are padded, with zeros, all the tiles' slices have one shape.
    """
    partition = seating.partition
    source = _laid_out(graph, seating, stored(partition, operand), axis)
    shape = source.shape
    if is_padded:
        features = partition.width(axis) * partition.parts(axis)
        shape = partition.sizes.oriented(partition.z * partition.z_parts, features)
    slices = Slices.of(seating, axis, shape)
    copies = graph.tensor(f"{operand.name} slices", (slices.sharers, *shape), operand.dtype)
    regions = slices.in_copies(copies)
    graph.map(regions, seating.tile)

    height, width = source.shape
    for margin in copies[:, height:], copies[:, :height, width:]:
        if margin.size:
            fill(graph, margin, 0)
    graph.copy(source, copies[:, :height, :width], name, method="plain")
    return regions


def _laid_out(graph: Graph, seating: Seating, matrix: Tensor, axis: Axis) -> Tensor:
    """The matrix, or a copy if it lies the other way in memory. Its users share a slice's home."""
    if not graph.may_place(matrix) and _lies_by_rows(matrix):
        return matrix
    homed = matrix
    if not graph.may_place(matrix):
        homed = graph.tensor(f"{matrix.name} regrouped", matrix.shape, matrix.dtype)
    slices = Slices.of(seating, axis, matrix.shape)
    graph.map(*slices.runs(homed, *slices.shares(matrix.dtype.itemsize, LEAST_HOME_BYTES)))
    if homed is not matrix:
        graph.copy(matrix, homed, f"regroup {matrix.name}")
    return homed


def _lies_by_rows(matrix: Tensor) -> bool:
    """Whether most of a matrix is stored with its last axis innermost."""
    _, _, shape, axes = matrix.homes_by_address()
    height, width = shape.T
    is_by_rows = np.where((height > 1) & (width > 1), axes[:, -1] == 1, height == 1)
    return 1 in matrix.shape or bool(2 * (height * width)[is_by_rows].sum() >= matrix.size)
