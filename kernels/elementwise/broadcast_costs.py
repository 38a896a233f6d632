"""The slots of PopLibs' codelets for an operand that is broadcast along an axis.

An *inner vector*, such as a bias, has an element for each column, and is repeated over the rows. An
*outer vector* has an element for each row. Columns are whatever is innermost in a tile's memory.
"""

from dataclasses import dataclass, replace

import numpy as np

from tileflow import Vertices
from tileflow.columns import ceil_div, distinct, expand, total
from tileflow.kernels.counted import HALF, Counted
from tileflow.kernels.elementwise.operands import Walks
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

# Estimates for expanding an operand by copies, which is PopLibs' way where it has no codelet.
EXPANSION_REGION_SLOTS = 15  # for every worker
EXPANSION_RUN_SLOTS = 7  # for one worker, to start on a run. It then stores a vector in each slot.
# What rows that are no whole vectors add to an outer vector's, by PopLibs' estimator.
MISALIGNED_ROW_SLOTS = 18
WIDEST_INNER_VECTOR = 2044  # the fast loops' strides reach no further


@dataclass(frozen=True)
class Patterns:
    """How a broadcast operand meets some parts of the result, with an entry for each part."""

    vertex: np.ndarray
    size: np.ndarray  # in elements
    is_inner: np.ndarray  # the operand varies along the columns
    columns: np.ndarray
    rows: np.ndarray  # of an inner vector: how often it repeats before the next one begins

    @staticmethod
    def of_regions(vertices: Vertices, name: str) -> "Patterns":
        """Neighbouring axes count as one if the operand varies along both, or along neither."""
        out, strides = vertices["out"], Walks.of(vertices, name).strides
        columns, rows = np.ones((2, len(strides)), np.int64)
        is_inner, varied = np.ones((2, len(strides)), bool)
        runs_seen = np.zeros(len(strides), np.int64)
        for length, varies in zip(out.shape.T[::-1], strides.T[::-1] != 0, strict=True):
            begins_run = (length > 1) & ((runs_seen == 0) | (varies != varied))
            runs_seen += begins_run
            varied = np.where(begins_run, varies, varied)
            is_inner = np.where(runs_seen == 1, varied, is_inner)
            columns *= np.where(runs_seen == 1, length, 1)
            rows *= np.where(runs_seen == 2, length, 1)
        vertex, _ = expand(np.diff(out.first))
        return Patterns(vertex, out.shape.prod(axis=1), is_inner, columns, rows)

    @property
    def is_plain(self) -> np.ndarray:
        """Whether no element of the operand is used twice."""
        return self.is_inner & (self.rows == 1)

    def launches(self) -> "Patterns":
        """A vertex's parts that have the same pattern take one launch of a codelet."""
        columns = np.where(self.is_plain, 1, self.columns)
        rows = np.where(self.is_inner, self.rows, 0)
        example, launch = distinct(self.vertex, columns, rows)
        size = total(launch, self.size, len(example))
        return Patterns(
            self.vertex[example], size, self.is_inner[example], columns[example], rows[example]
        )

    def expansion_slots(self, itemsize: int, vertices: int) -> np.ndarray:
        """An estimate of the slots that every worker of each vertex needs to expand the operand."""
        runs, vectors = self.size // self.columns, ceil_div(self.size * itemsize, VECTOR_BYTES)
        copying = EXPANSION_RUN_SLOTS * ceil_div(runs, WORKERS) + ceil_div(vectors, WORKERS)
        return total(self.vertex, EXPANSION_REGION_SLOTS + copying * ~self.is_plain, vertices)


@dataclass(frozen=True)
class ColumnLoop:
    """A worker holds a group of the vector's columns in registers, and goes down its rows."""

    start: int
    per_group: int
    per_row: int  # of a group

    def slots(self, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.start + groups * (self.per_group + self.per_row * rows)


@dataclass(frozen=True)
class InnerSlots(Counted):
    """A codelet for halves. Each worker takes an even number of rows, until there are none left."""

    group: int  # columns
    idle: int  # for a worker whose share would begin beyond the end
    start: int  # for any other
    several_rows: ColumnLoop
    one_row: ColumnLoop
    no_rows: int = 2  # in the place of a loop, if the share begins just at the end
    last_share: int = 1  # for a share that reaches the end
    per_vector: int = 17  # if several inner vectors follow one another

    def takes(self, launches: Patterns, itemsize: int) -> np.ndarray:
        columns = launches.columns
        is_in_range = (columns >= 8) & (columns <= WIDEST_INNER_VECTOR)
        return (itemsize == HALF) & is_in_range & (columns % self.group == 0)

    def slots(self, launches: Patterns) -> np.ndarray:
        """The slots [launches, 6]."""
        rows = np.maximum(launches.rows, 1)[:, None]
        share = 2 * ceil_div(rows, 2 * WORKERS)
        rows_left = rows - share * np.arange(WORKERS)
        its_rows = np.minimum(rows_left, share)
        groups = launches.columns[:, None] // self.group
        loop = np.select(
            [its_rows > 1, its_rows == 1],
            [self.several_rows.slots(groups, its_rows), self.one_row.slots(groups, its_rows)],
            self.no_rows,
        )
        vectors = (launches.size // launches.columns)[:, None] // rows
        loops = vectors * (loop + self.per_vector * (vectors > 1))
        busy = self.start + self.last_share * (rows_left <= share) + loops
        return np.where(rows_left < 0, self.idle, busy)


@dataclass(frozen=True)
class OuterSlots(Counted):
    """Two codelets. The workers take short rows in turn, and share the vectors of longer ones."""

    start_by_row: int
    start_by_column: int
    per_row: int
    per_vector: int

    def slots(self, launches: Patterns, itemsize: int) -> np.ndarray:
        """The slots [launches, 6]."""
        rows, row_bytes = launches.size // launches.columns, launches.columns * itemsize
        vectors = ceil_div(row_bytes, VECTOR_BYTES)
        per_row = self.per_row + MISALIGNED_ROW_SLOTS * (row_bytes % VECTOR_BYTES != 0)
        by_row = dealt(rows) * (per_row + self.per_vector * vectors)[:, None]
        by_column = rows[:, None] * (per_row[:, None] + self.per_vector * dealt(vectors))
        is_short = (row_bytes < WORKERS * VECTOR_BYTES)[:, None]
        return np.where(is_short, self.start_by_row + by_row, self.start_by_column + by_column)


INNER_ADD = InnerSlots(  # and subtract, also in place
    "vectorInnerAdd_half.S",
    group=8,
    idle=16,
    start=26,
    several_rows=ColumnLoop(start=14, per_group=11, per_row=2),
    one_row=ColumnLoop(start=13, per_group=5, per_row=2),
)
INNER_ADD_IN_PLACE = replace(INNER_ADD, idle=15, start=25)
INNER_MULTIPLY = InnerSlots(
    "vectorInnerMul_half.S",
    group=4,
    idle=15,
    start=25,
    several_rows=ColumnLoop(start=15, per_group=8, per_row=1),
    one_row=ColumnLoop(start=14, per_group=7, per_row=2),
)
_UNPIPELINED = ColumnLoop(start=10, per_group=7, per_row=2)
INNER_MULTIPLY_IN_PLACE = replace(
    INNER_MULTIPLY, idle=16, start=26, several_rows=_UNPIPELINED, one_row=_UNPIPELINED
)
OUTER = OuterSlots(
    "vectorOuterOps1D.S", start_by_row=30, start_by_column=29, per_row=6, per_vector=2
)
