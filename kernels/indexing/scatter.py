"""The scatter-add that undoes a lookup. It is cut into cells as `partitions.py` describes."""

from dataclasses import dataclass

import numpy as np

from tileflow import Candidates, Choice, Estimate, Graph, Operation, Result, Slicing, Tensor
from tileflow.columns import ceil_div, split_bounds
from tileflow.kernels.code_prices import code_cycles
from tileflow.kernels.counted import FLOAT
from tileflow.kernels.depthwise.arrivals import usual_home
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.grids import spelt
from tileflow.kernels.indexing import multi_update, offsets
from tileflow.kernels.indexing.partitions import (
    INDEX_BYTES,
    Cells,
    Lookup,
    Partition,
    list_partitions,
)
from tileflow.kernels.reduction import operation as reduction
from tileflow.kernels.vectors import VECTOR_BYTES, on_tiles_of
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class ScatterAdd(Operation):
    """A matrix of zeros, to whose row `indices[k]` the row `updates[k]` is added for each k.

    Each cell sums its share of the updates in float32. The shares are then added, and rounded once.
    """

    rows: int

    def result(self, updates: Tensor, indices: Tensor) -> Result:
        return Result(self.name, (self.rows, updates.shape[1]), updates.dtype)

    def reference(self, updates: np.ndarray, indices: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.rows, updates.shape[1]))
        np.add.at(sums, offsets.checked_indices(indices, self.rows), updates)
        return sums

    def candidates(self, graph: Graph, updates: Tensor, indices: Tensor) -> Candidates:
        lookup, tiles = self._lookup(updates), graph.target.total_tiles
        few, many = (list_partitions(lookup, tiles, many_row_parts=each) for each in (False, True))
        home = usual_home(graph, updates)
        candidates = _estimate(graph, few, home)
        if not len(many.cells):
            return candidates
        return candidates.followed_by(_estimate(graph, many, home))

    def emit(self, graph: Graph, choice: Choice, updates: Tensor, indices: Tensor) -> Tensor:
        partition = Partition(self._lookup(updates), *choice["partition"])
        cells, shares = Cells.of(partition, graph.target.tiles), int(partition.shares)
        sums = graph.tensor(self.name, (shares * self.rows, updates.shape[1]), np.float32)
        first_sum = cells.share * self.rows + cells.first_row
        graph.map(cells.boxes(sums, first_sum, cells.rows), cells.tile)
        elementwise.fill(graph, sums, 0)

        rows = self._checked(graph, indices)
        bounds = split_bounds(indices.size, shares)
        for part in choice.split(self.name, np.diff(bounds)):
            first, count = bounds[:-1] + part.start, part.stop - part.start
            is_busy = count[cells.share] > 0
            busy = cells.only(is_busy)
            first, count = first[busy.share], count[busy.share]
            with graph.compute_set(part.name) as step:
                step.add(
                    multi_update.MULTI_UPDATE_ADD,
                    busy.tile,
                    sums=busy.boxes(sums, first_sum[is_busy], busy.rows),
                    offsets=rows.boxes(first[:, None], count[:, None]),
                    updates=busy.boxes(updates, first, count),
                    first_row=busy.first_row,
                    table_rows=self.rows,
                )
        graph.record(self.name, partition=spelt(choice["partition"]), slices=choice.slices)
        if shares == 1:
            return elementwise.cast(graph, sums, updates.dtype)
        return reduction.sum(graph, sums.reshape(shares, self.rows, -1), 0, updates.dtype)

    def _lookup(self, updates: Tensor) -> Lookup:
        return Lookup(self.rows, updates.shape[1], updates.shape[0], updates.dtype.itemsize)

    def _checked(self, graph: Graph, indices: Tensor) -> Tensor:
        """Add the step that turns the indices into offsets."""
        rows = graph.tensor("offsets", indices.shape, np.int32)
        tile, fields = on_tiles_of(graph, rows, offsets=rows, indices=indices)
        with graph.compute_set(f"check {indices.name}") as step:
            step.add(offsets.CHECK, tile, table_rows=self.rows, **fields)
        return rows


def _fragments(graph: Graph, partitions: Partition, home: np.ndarray | None) -> np.ndarray:
    """Those in which a cell's updates arrive, if they usually live in boxes of the shape `home`.

    Neighbouring rows stay one fragment only if both ends hold the same columns.
    """
    indices = partitions.share_size
    if home is None:
        senders = ceil_div(graph.target.total_tiles, partitions.shares)
        return np.asarray(np.minimum(indices, senders))
    rows, columns = home
    row_by_row = indices * np.ceil(partitions.width / columns)
    return np.where(np.isclose(partitions.width, columns), np.ceil(indices / rows), row_by_row)


def _estimate(graph: Graph, partitions: Partition, home: np.ndarray | None) -> Candidates:
    lookup, indices = partitions.lookup, partitions.share_size
    fragments = _fragments(graph, partitions, home)
    hits = indices * ceil_div(partitions.part_rows, WORKERS) / lookup.rows
    slots = multi_update.busy_slots(indices, hits, partitions.width)
    bytes_per_index = INDEX_BYTES + partitions.width * lookup.itemsize
    piece_bytes = partitions.part_rows * partitions.width * FLOAT
    pass_cycles = piece_bytes / VECTOR_BYTES
    shared_bytes = np.where(partitions.shares > 1, piece_bytes, 0)
    return Candidates(
        options={
            "partition": np.stack(
                [partitions.row_parts, partitions.col_parts, partitions.shares], axis=1
            )
        },
        main=Estimate(
            compute_cycles=WORKERS * slots + code_cycles(fragments),
            received_bytes=indices * bytes_per_index,
            messages=fragments,
        ),
        slicing=Slicing(
            grains=indices,
            bytes_per_grain=bytes_per_index,
            state_bytes=multi_update.STATE_BYTES,
            regions=3 * partitions.cells,
        ),
        others=[
            Estimate(compute_cycles=pass_cycles),  # to zero the sums
            Estimate(
                compute_cycles=2 * pass_cycles,
                received_bytes=shared_bytes,
                messages=partitions.shares - 1,
                temporary_bytes=np.maximum(shared_bytes, piece_bytes // 2),
            ),
        ],
        held_bytes=piece_bytes,
    )
