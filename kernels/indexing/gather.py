"""The embedding lookup, and its steps. `partitions.py` defines cells, pieces, shares and groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import (
    Backward,
    Candidates,
    Choice,
    Graph,
    Operation,
    Regions,
    Replication,
    Result,
    Tensor,
)
from tileflow.columns import expand, starts
from tileflow.kernels.grids import spelt
from tileflow.kernels.indexing import gradients, offsets
from tileflow.kernels.indexing.multi_slice import MULTI_SLICE
from tileflow.kernels.indexing.partitions import Cells, Lookup, Partition, estimate, list_partitions


@dataclass(frozen=True)
class Gather(Operation):
    """NumPy's `take`. The table is seen as a matrix whose rows lie along `axis`."""

    axis: int

    def result(self, table: Tensor, indices: Tensor) -> Result:
        shape = *table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :]
        return Result("gather", shape, table.dtype)

    def reference(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        rows = offsets.checked_indices(indices, table.shape[self.axis])
        return np.take(table, rows, self.axis)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_gather(self.axis, backward)

    def replication(self, chips: int, table: Tensor, indices: Tensor) -> Replication | None:
        if self.axis > 0:
            return Replication(is_cut=(True, False))
        return Replication(is_cut=(False, True)) if indices.ndim else None

    def candidates(self, graph: Graph, table: Tensor, indices: Tensor) -> Candidates | None:
        return self._candidates(graph, table, indices, many_row_parts=False)

    def more_candidates(self, graph: Graph, table: Tensor, indices: Tensor) -> Candidates | None:
        return self._candidates(graph, table, indices, many_row_parts=True)

    def emit(self, graph: Graph, choice: Choice, table: Tensor, indices: Tensor) -> Tensor:
        shape, lookup = self.result(table, indices).shape, self._lookup(table, indices)
        if not math.prod(shape):
            return graph.tensor("gather", shape, table.dtype)
        other_axes = [axis for axis in range(table.ndim) if axis != self.axis]
        matrix = table.transpose(self.axis, *other_axes).reshape(lookup.rows, lookup.cols)
        partition = Partition(lookup, *choice["partition"])
        rows = _look_up(graph, choice, partition, matrix, indices.reshape(-1))
        graph.record("gather", partition=spelt(choice["partition"]), slices=choice.slices)
        outer_size = math.prod(table.shape[: self.axis])
        return rows.reshape(lookup.indices, outer_size, -1).transpose(1, 0, 2).reshape(shape)

    def _lookup(self, table: Tensor, indices: Tensor) -> Lookup:
        cols = math.prod(table.shape[: self.axis] + table.shape[self.axis + 1 :])
        return Lookup(table.shape[self.axis], cols, indices.size, table.dtype.itemsize)

    def _candidates(
        self, graph: Graph, table: Tensor, indices: Tensor, many_row_parts: bool
    ) -> Candidates | None:
        if not table.size or not indices.size:
            return None
        lookup, target = self._lookup(table, indices), graph.target
        partitions = list_partitions(lookup, target.total_tiles, many_row_parts=many_row_parts)
        if not len(partitions.cells):
            return None
        return estimate(target, partitions, graph.may_place(table))


@dataclass(frozen=True)
class SliceIndices:
    """The indices of one slice: some of each group, packed in the order of the groups."""

    name: str
    first: np.ndarray  # [group]: the place of its first among all the indices
    count: np.ndarray  # [group]
    offsets: Tensor
    picks: Tensor | None  # the offsets for the second lookup, if there is one

    @property
    def bounds(self) -> np.ndarray:
        """Where each group begins in `offsets` and `picks`, and where the last one ends."""
        return starts(self.count)


def _look_up(
    graph: Graph, choice: Choice, partition: Partition, matrix: Tensor, indices: Tensor
) -> Tensor:
    """Add all the steps, and return the rows of a matrix that a vector of indices names."""
    cells = Cells.of(partition, graph.target.tiles)
    table = _laid_out(graph, cells, matrix)
    groups = partition.shares * partition.row_parts
    group_bounds = np.arange(groups + 1) * indices.size // groups
    group_first, group_size = group_bounds[:-1], np.diff(group_bounds)
    out = graph.tensor("gather", (indices.size, matrix.shape[1]), matrix.dtype)
    graph.map(cells.boxes(out, group_first[cells.group], group_size[cells.group]), cells.tile)

    slices = []
    for part in choice.split(f"look up {matrix.name}", group_size):
        count = part.stop - part.start
        rows = graph.tensor("offsets", count.sum(), np.int32)
        picks = graph.tensor("picks", count.sum(), np.int32) if partition.row_parts > 1 else None
        slices.append(SliceIndices(part.name, group_first + part.start, count, rows, picks))
    _check_indices(graph, partition, indices, slices)
    for each in slices:
        if each.picks is None:
            results = cells.boxes(out, each.first[cells.group], each.count[cells.group])
            _first_lookup(graph, cells, table, each, results)
        else:
            _both_lookups(graph, cells, table, each, out)
    return out


def _laid_out(graph: Graph, cells: Cells, matrix: Tensor) -> Tensor:
    """The table, or a copy if it lives elsewhere. The cells that use a piece each hold a part."""

    def lay_out(tensor: Tensor) -> None:
        shares = cells.partition.shares
        begin, end = (cells.rows * share // shares for share in (cells.share, cells.share + 1))
        graph.map(cells.boxes(tensor, cells.first_row + begin, end - begin), cells.tile)

    if graph.may_place(matrix):
        lay_out(matrix)
        return matrix
    copy = graph.tensor(f"{matrix.name} for lookup", matrix.shape, matrix.dtype)
    lay_out(copy)
    if copy.lies_like(matrix):
        return matrix
    graph.copy(matrix, copy, f"rearrange {matrix.name} for lookup")
    return copy


def _check_indices(
    graph: Graph, partition: Partition, indices: Tensor, slices: list[SliceIndices]
) -> None:
    """Add one step that writes the offsets and the picks of all the slices."""
    checkers = int(partition.checkers)
    group, nth = expand(np.full(len(slices[0].count), checkers))
    vertices = len(group) * len(slices)
    tiles = np.arange(vertices) * graph.target.tiles // vertices
    with graph.compute_set(f"check {indices.name}") as step:
        for each, tile in zip(slices, tiles.reshape(-1, len(slices)).T, strict=True):
            begin, end = (each.count[group] * k // checkers for k in (nth, nth + 1))
            has_work = end > begin
            tile, its_group = tile[has_work], group[has_work]
            first, count = begin[has_work], (end - begin)[has_work]
            written = {"offsets": each.offsets} | ({"picks": each.picks} if each.picks else {})
            packed_first = each.bounds[its_group] + first
            regions = {name: _runs(x, packed_first, count) for name, x in written.items()}
            for its_regions in regions.values():
                graph.map(its_regions, tile)
            step.add(
                offsets.CHECK if each.picks is None else offsets.CHECK_AND_PICK,
                tile,
                indices=_runs(indices, each.first[its_group] + first, count),
                table_rows=partition.lookup.rows,
                part_rows=partition.part_rows,
                group_size=each.count[its_group],
                first=first,
                **regions,
            )


def _share_of(cells: Cells, indices: SliceIndices) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell's share begins among a slice's offsets, and its size."""
    share_bounds = indices.bounds[:: cells.partition.row_parts]
    return share_bounds[cells.share], np.diff(share_bounds)[cells.share]


def _first_lookup(
    graph: Graph, cells: Cells, table: Tensor, indices: SliceIndices, results: Regions
) -> None:
    """Each cell looks its share up in its piece. `results` has a region for every cell."""
    first, count = _share_of(cells, indices)
    busy = np.flatnonzero(count)
    with graph.compute_set(indices.name) as step:
        step.add(
            MULTI_SLICE,
            cells.tile[busy],
            table=cells.boxes(table, cells.first_row, cells.rows)[busy],
            offsets=_runs(indices.offsets, first, count)[busy],
            out=results[busy],
            first_row=cells.first_row[busy],
            table_rows=table.shape[0],
            is_aligned=cells.is_aligned,
        )


def _both_lookups(
    graph: Graph, cells: Cells, table: Tensor, indices: SliceIndices, out: Tensor
) -> None:
    """The first lookup gives a full-size result for each part of the rows. The second picks."""
    assert indices.picks is not None
    row_parts, is_aligned = cells.partition.row_parts, cells.is_aligned
    shape = row_parts, indices.offsets.size, table.shape[1]
    partials = graph.tensor("rows of each part", shape, table.dtype)
    first, count = _share_of(cells, indices)
    made = partials.boxes(
        np.column_stack([cells.row_part, first, cells.first_col]),
        np.column_stack([np.ones_like(count), count, cells.width]),
    )
    graph.map(made, cells.tile)
    _first_lookup(graph, cells, table, indices, made)

    cells = cells.only(indices.count[cells.group] > 0)
    first, count = indices.bounds[cells.group], indices.count[cells.group]
    alternatives = partials.boxes(
        np.column_stack([np.zeros_like(first), first, cells.first_col]),
        np.column_stack([np.full_like(count, row_parts), count, cells.width]),
    )
    with graph.compute_set(indices.name.replace("look up", "pick from", 1)) as step:
        step.add(
            MULTI_SLICE,
            cells.tile,
            table=alternatives,
            offsets=_runs(indices.picks, first, count),
            out=cells.boxes(out, indices.first[cells.group], count),
            first_row=0,
            table_rows=row_parts * count,
            is_aligned=is_aligned,
        )


def _runs(vector: Tensor, first: np.ndarray, count: np.ndarray) -> Regions:
    return vector.boxes(first[:, None], count[:, None])
