"""The ways to cut a lookup among the tiles, and their estimates.

A *partition* cuts the table's rows, its columns and the indices. Each *cell* of that grid is a
tile, which has a *piece* of the table and examines all of one *share* of the indices. If the rows
are cut, a cell's result is right only for its hits. So the cells that differ only in their rows
each take a *group* of their share, and pick the right rows for it in a second lookup.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Regions, Slicing, Target, Tensor
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.indexing import costs, multi_slice, offsets
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

INDEX_BYTES = 4
# Each part of the rows sends to every other, which takes long to plan. More parts than these are
# tried only if memory is short.
MOST_ROW_PARTS = 64
# A table counts as spread evenly if no tile has more than this many times its share, plus these
# bytes.
EVEN_RATIO, EVEN_SLACK_BYTES = 1.1, 512
# The indices of a share are checked by about this many vertices, unless that leaves each too few.
CHECKERS, FEWEST_CHECKED = 8, 48


@dataclass(frozen=True)
class Lookup:
    """The sizes of a lookup in a matrix."""

    rows: int
    cols: int
    indices: int
    itemsize: int

    @property
    def col_grain(self) -> int:
        """The columns are cut only between whole vectors."""
        return VECTOR_BYTES // self.itemsize

    @property
    def col_grains(self) -> int:
        return int(ceil_div(self.cols, self.col_grain))


@dataclass(frozen=True)
class Partition:
    """The counts of parts: numbers for one partition, or columns for many."""

    lookup: Lookup
    row_parts: Any
    col_parts: Any
    shares: Any

    @property
    def cells(self) -> Any:
        return self.row_parts * self.col_parts * self.shares

    @property
    def part_rows(self) -> Any:
        """The rows in every part but the last, which may have fewer."""
        return ceil_div(self.lookup.rows, self.row_parts)

    @property
    def width(self) -> Any:
        """The columns in the widest part."""
        grains = ceil_div(self.lookup.col_grains, self.col_parts)
        return np.minimum(grains * self.lookup.col_grain, self.lookup.cols)

    @property
    def group_size(self) -> Any:
        """The indices in the largest group."""
        return ceil_div(self.lookup.indices, self.shares * self.row_parts)

    @property
    def share_size(self) -> Any:
        return ceil_div(self.lookup.indices, self.shares)

    @property
    def checkers(self) -> Any:
        """The vertices that check the indices of one group."""
        wanted = ceil_div(CHECKERS, self.row_parts)
        return np.minimum(wanted, ceil_div(self.group_size, FEWEST_CHECKED))


@dataclass(frozen=True)
class Cells:
    """The cells of a partition, in order of tile. Every field but the first is a column."""

    partition: Partition
    tile: np.ndarray
    row_part: np.ndarray
    share: np.ndarray
    first_col: np.ndarray
    width: np.ndarray

    @staticmethod
    def of(partition: Partition, tiles_per_chip: int) -> "Cells":
        """They are evenly spaced on as few chips as they need, with those that trade together."""
        lookup, count = partition.lookup, partition.cells
        grid = partition.col_parts, partition.shares, partition.row_parts
        col_part, share, row_part = np.indices(grid).reshape(3, -1)
        grains = np.arange(partition.col_parts + 1) * lookup.col_grains // partition.col_parts
        col_bounds = np.minimum(grains * lookup.col_grain, lookup.cols)
        tiles = ceil_div(count, tiles_per_chip) * tiles_per_chip
        return Cells(
            partition,
            tile=np.arange(count) * tiles // count,
            row_part=row_part,
            share=share,
            first_col=col_bounds[col_part],
            width=np.diff(col_bounds)[col_part],
        )

    @property
    def group(self) -> np.ndarray:
        return np.asarray(self.share * self.partition.row_parts + self.row_part)

    @property
    def first_row(self) -> np.ndarray:
        return np.asarray(self.row_part * self.partition.part_rows)

    @property
    def rows(self) -> np.ndarray:
        rows_left = self.partition.lookup.rows - self.first_row
        return np.asarray(np.minimum(self.partition.part_rows, rows_left))

    @property
    def is_aligned(self) -> bool:
        return bool(costs.is_whole_turns(self.width, self.partition.lookup.itemsize).all())

    def only(self, is_kept: np.ndarray) -> "Cells":
        columns = self.tile, self.row_part, self.share, self.first_col, self.width
        return Cells(self.partition, *(column[is_kept] for column in columns))

    def boxes(self, matrix: Tensor, first_row: np.ndarray, rows: np.ndarray) -> Regions:
        """Some rows of a matrix for each cell, in the cell's columns."""
        start, shape = (first_row, self.first_col), (rows, self.width)
        return matrix.boxes(np.column_stack(start), np.column_stack(shape))


def list_partitions(lookup: Lookup, tiles: int, *, many_row_parts: bool) -> Partition:
    """For each cut of the table, a few counts of shares, up to the most that the tiles allow."""
    row_counts = part_counts(lookup.rows)
    row_counts = row_counts[(row_counts > MOST_ROW_PARTS) == many_row_parts]
    grids = np.meshgrid(row_counts, part_counts(lookup.col_grains), [16, 4, 2, 1], indexing="ij")
    row_parts, col_parts, thinning = (grid.ravel() for grid in grids)
    most_shares = np.minimum(tiles // (row_parts * col_parts), lookup.indices)
    shares = most_shares // thinning
    is_kept = shares > 0
    return Partition(lookup, row_parts[is_kept], col_parts[is_kept], shares[is_kept])


def estimate(target: Target, partitions: Partition, is_table_free: bool) -> Candidates:
    """The main step stands for both lookups, since they are sliced together."""
    lookup, row_parts, shares = partitions.lookup, partitions.row_parts, partitions.shares
    row_bytes = partitions.width * lookup.itemsize
    piece_bytes = partitions.part_rows * row_bytes
    home_bytes = ceil_div(partitions.part_rows, shares) * row_bytes
    even_bytes = lookup.rows * lookup.cols * lookup.itemsize / target.total_tiles
    is_even = home_bytes <= EVEN_RATIO * even_bytes + EVEN_SLACK_BYTES
    landed_bytes = np.where(shares > 1, piece_bytes, 0)

    has_second = row_parts > 1
    # For each index of a group: the share's offsets, and the partial rows as made and as received.
    moved_per_index = row_parts * (INDEX_BYTES + has_second * row_bytes)
    held_per_index = moved_per_index + has_second * (row_parts * row_bytes + INDEX_BYTES)
    superstep_cycles = target.sync_cycles + target.exchange_cycles + target.vertex_cycles
    link_cycles = (partitions.cells > target.tiles) * (target.link_cycles + target.link_sync_cycles)
    messages = row_parts * (partitions.checkers + has_second) + shares - 1
    staged_bytes = 0 if is_table_free else home_bytes
    return Candidates(
        options={"partition": np.stack([row_parts, partitions.col_parts, shares], axis=1)},
        main=Estimate(
            compute_cycles=_lookup_cycles(partitions),
            received_bytes=partitions.group_size * moved_per_index,
            messages=messages,
            temporary_bytes=landed_bytes + staged_bytes,
        ),
        slicing=Slicing(
            grains=partitions.group_size,
            bytes_per_grain=held_per_index,
            state_bytes=(1 + has_second) * multi_slice.STATE_BYTES,
            cycles_per_slice=has_second * superstep_cycles + link_cycles,
            received_per_slice=landed_bytes,
            regions=partitions.cells * (3 + has_second * row_parts),
        ),
        others=[
            _checking(partitions),
            Estimate(received_bytes=staged_bytes, messages=1, count=int(not is_table_free)),
        ],
        held_bytes=partitions.group_size * row_bytes
        + (np.maximum(home_bytes - even_bytes, 0) if is_table_free else 0),
        within_limits=(partitions.width <= multi_slice.MOST_WIDTH)
        & (is_even | (not is_table_free)),
    )


def _lookup_cycles(partitions: Partition) -> Any:
    """The time of both lookups, if the indices are spread evenly over the rows."""
    itemsize, width = partitions.lookup.itemsize, partitions.width
    examined = multi_slice.indices_per_worker(partitions.share_size, width * itemsize)
    picked = multi_slice.indices_per_worker(partitions.group_size, width * itemsize)
    first = costs.busy_slots(itemsize, examined, np.ceil(examined / partitions.row_parts), width)
    second = costs.busy_slots(itemsize, picked, picked, width)
    return WORKERS * (first + (partitions.row_parts > 1) * second)


def _checking(partitions: Partition) -> Estimate:
    indices = ceil_div(partitions.group_size, partitions.checkers)
    return Estimate(
        compute_cycles=WORKERS * offsets.check_slots(indices, partitions.row_parts > 1),
        received_bytes=indices * INDEX_BYTES,
        messages=1,
        temporary_bytes=3 * indices * INDEX_BYTES,
    )
