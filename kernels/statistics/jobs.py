"""What a reducing vertex is asked to do, and how its six workers share that.

A vertex has a list of *jobs*. A job takes contiguous terms [outer, depth, inner], and makes the
outputs [outer, inner]. It is *continuous* if `inner` is 1, so that the terms of an output lie side
by side, and *strided* otherwise. The jobs follow one another in the fields `terms` and `out`.

A *unit* is what one worker makes at a time: an output of a continuous job, or the outputs of one
vector of terms in a strided job. The workers take a vertex's units in turn.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tileflow import Field, Vertices
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.vectors import VECTOR_BYTES

SIZES = 3  # in a job's row of the table


class Combine(IntEnum):
    """How a term joins those before it."""

    ADD = 0
    ADD_SQUARE = 1
    MAX = 2
    MIN = 3

    @property
    def is_sum(self) -> bool:
        return self in (Combine.ADD, Combine.ADD_SQUARE)

    @property
    def of_partials(self) -> "Combine":
        """How partial results are combined in their turn."""
        return Combine.ADD if self.is_sum else self


class Jobs(NamedTuple):
    """The jobs of some vertices, with a row for each."""

    vertex: np.ndarray  # ascending
    outer: np.ndarray
    depth: np.ndarray
    inner: np.ndarray

    @staticmethod
    def of(vertices: Vertices) -> "Jobs":
        table = vertices["jobs"]
        vertex, nth = expand(table.sizes() // SIZES)
        row_start = table.offset[vertex] + nth * SIZES
        return Jobs(vertex, *(table.data[row_start + k].astype(np.int64) for k in range(SIZES)))

    def table(self) -> Field:
        """The field `jobs`."""
        rows = np.column_stack([self.outer, self.depth, self.inner])
        return Field.table(rows.astype(np.uint32).ravel(), SIZES * np.bincount(self.vertex))

    def units(self, itemsize: int) -> np.ndarray:
        """The units of each job, for terms of so many bytes."""
        return np.asarray(self.outer * ceil_div(self.inner, VECTOR_BYTES // itemsize))

    def before(self, amounts: np.ndarray) -> np.ndarray:
        """For each job, the sum of the amounts of its vertex's earlier jobs."""
        bounds = starts(amounts)
        return np.asarray(bounds[:-1] - bounds[np.searchsorted(self.vertex, self.vertex)])
