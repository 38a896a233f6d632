"""Reduce-scatter, all-gather and all-reduce: sums and copies among the chips in use.

There is a round for each prime factor of the number of chips, so six for 64. In a reduce-scatter,
the nearest chips go first, while the most is left to send, and each keeps a part of what it had.
An all-gather retraces those rounds.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Choice, Graph, Operation, Result, Tensor, TileflowError
from tileflow.columns import prime_factors
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.reduction.operation import sum_type
from tileflow.kernels.reduction.spreading import (
    DEFAULT_GRAIN,
    as_rows,
    map_among_chips,
    sum_among_chips,
)
from tileflow.parameters import Count, convert


def reduce_scatter(
    graph: Graph, x: Tensor, dtype: DTypeLike | None = None, *, grain: int = DEFAULT_GRAIN
) -> Tensor:
    """The sum of `x` [ipus, ...], of which chip k holds x[k], with an even part on each chip.

    Each round adds in float32, in order of chip, and rounds to the wider of `dtype` and the type
    of `x`; the last rounds to `dtype`. Tiles get whole runs of `grain` elements.
    """
    dtype, grain = sum_type("reduce_scatter", x, dtype), convert("grain", grain, Count)
    chips = len(graph.chips)
    if x.shape[:1] != (chips,):
        raise TileflowError(f"the first axis of {x!r} must be the {chips} chips")
    if chips == 1:
        return elementwise.cast(graph, x[0], dtype)
    total: Tensor = graph.apply(ReduceScatter(dtype, grain), x)
    return total


def all_gather(graph: Graph, x: Tensor, *, grain: int = DEFAULT_GRAIN) -> Tensor:
    """`x` once on every chip, as [ipus, ...]."""
    check_tensors("all_gather", x)
    grain = convert("grain", grain, Count)
    if graph.target.ipus == 1:
        return x[None]
    copies: Tensor = graph.apply(AllGather(len(graph.chips), grain), x)
    return copies


def all_reduce(
    graph: Graph, x: Tensor, dtype: DTypeLike | None = None, *, grain: int = DEFAULT_GRAIN
) -> Tensor:
    """The sum of `x` [ipus, ...] on every chip, with the same bits on each, as [ipus, ...]."""
    return all_gather(graph, reduce_scatter(graph, x, dtype, grain=grain), grain=grain)


@dataclass(frozen=True)
class ReduceScatter(Operation):
    dtype: np.dtype
    grain: int

    def result(self, x: Tensor) -> Result:
        return Result("reduce-scatter", x.shape[1:], self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x.sum(axis=0))

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        return sum_among_chips(graph, x, self.dtype, self.grain)


@dataclass(frozen=True)
class AllGather(Operation):
    chips: int
    grain: int

    def result(self, x: Tensor) -> Result:
        return Result("all-gather", (self.chips, *x.shape), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.stack([x] * self.chips)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        rows = as_rows(x[None])
        if graph.may_place(rows):
            map_among_chips(graph, rows, self.grain)
        for factor in reversed(prime_factors(self.chips)):
            rows = self._emit_round(graph, rows, factor)
        return rows.reshape(self.chips, *x.shape)

    def _emit_round(self, graph: Graph, rows: Tensor, factor: int) -> Tensor:
        """Each group of chips shares a row. It splits into smaller groups that each get the row."""
        groups, width = rows.shape
        copies = graph.tensor("all-gather", (groups * factor, width), rows.dtype)
        map_among_chips(graph, copies, self.grain)
        graph.copy(rows, copies.reshape(groups, factor, width).transpose(1, 0, 2), copies.name)
        return copies
