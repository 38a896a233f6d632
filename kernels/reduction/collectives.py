"""Reduce-scatter, all-gather and all-reduce: sums and copies among the chips in use.

Each takes a `method`:

- `rounds` has a round for each prime factor of the number of chips, nearest chips first.
- `direct` has one step, in which every chip sends to every other. In an all-gather, the chips may
  relay what they hear, so that each byte crosses each link once.
- `pipelined` sums as `rounds` does, in chunks whose rounds overlap. It gathers as `direct` does.
- `ring` is PopLibs' own, which passes fragments round the edge of the ladder.
- `auto` is the fastest of those.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Choice, Graph, Operation, Result, Tensor, TileflowError, Variant
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.reduction.groups import Groups
from tileflow.kernels.reduction.methods import (
    Method,
    Time,
    fastest,
    gather_among_chips,
    gathering_times,
    sum_among_chips,
    summing_times,
)
from tileflow.kernels.reduction.operation import sum_type
from tileflow.kernels.reduction.rounds import map_among_chips
from tileflow.kernels.reduction.spreading import as_rows
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN
from tileflow.parameters import Count, convert

CLOSE_CALL = 1.3  # a method is planned in full if its estimate is within this ratio of the least
MOST_TILES_TO_COMPARE = 2**13  # on more, a second plan takes too long, and the estimates decide


def reduce_scatter(
    graph: Graph,
    x: Tensor,
    dtype: DTypeLike | None = None,
    *,
    grain: int = DEFAULT_GRAIN,
    method: Method = "auto",
) -> Tensor:
    """The sum of `x` [ipus, ...], of which chip k holds x[k], with an even part on each chip.

    Each step adds in float32 and rounds to the wider of `dtype` and the type of `x`; the last
    rounds to `dtype`. The `method` decides the steps and the order of the terms, and so the bits.
    Tiles get whole runs of `grain` elements.
    """
    dtype, grain = sum_type("reduce_scatter", x, dtype), convert("grain", grain, Count)
    method, chips = convert("method", method, Method), len(graph.chips)
    if x.shape[:1] != (chips,):
        raise TileflowError(f"the first axis of {x!r} must be the {chips} chips")
    if chips == 1:
        return elementwise.cast(graph, x[0], dtype)
    return _apply_on_every_chip(graph, ReduceScatter(dtype, grain, method), x)


def all_gather(
    graph: Graph, x: Tensor, *, grain: int = DEFAULT_GRAIN, method: Method = "auto"
) -> Tensor:
    """`x` once on every chip, as [ipus, ...]."""
    check_tensors("all_gather", x)
    grain, method = convert("grain", grain, Count), convert("method", method, Method)
    if graph.target.ipus == 1:
        return x[None]
    chips = len(graph.chips)
    return _apply_on_every_chip(
        graph, AllGather(chips, grain, method if chips > 1 else "rounds"), x
    )


def all_reduce(
    graph: Graph,
    x: Tensor,
    dtype: DTypeLike | None = None,
    *,
    grain: int = DEFAULT_GRAIN,
    method: Method = "auto",
) -> Tensor:
    """The sum of `x` [ipus, ...] on every chip, with the same bits on each, as [ipus, ...]."""
    total = reduce_scatter(graph, x, dtype, grain=grain, method=method)
    return all_gather(graph, total, grain=grain, method=method)


def _apply_on_every_chip(graph: Graph, collective: Operation, x: Tensor) -> Tensor:
    """A collective names its chips, so that `parallel="auto"` leaves none of them out of it."""
    with graph.on(graph.chips):
        result: Tensor = graph.apply(collective, x)
    return result


@dataclass(frozen=True)
class ReduceScatter(Operation):
    dtype: np.dtype
    grain: int
    method: Method

    def result(self, x: Tensor) -> Result:
        return Result("reduce-scatter", x.shape[1:], self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x.sum(axis=0))

    def variants(self, graph: Graph, x: Tensor) -> list[Variant]:
        if self.method != "auto":
            return [Variant(self)]
        groups = Groups.of_all_chips(graph, x[0].size, self.grain)
        between_steps = np.result_type(x.dtype, self.dtype)
        times = summing_times(graph.target, groups.chips, groups.sizes, between_steps)
        return _variants(self, graph, times)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        rows = as_rows(x)
        groups = Groups.of_all_chips(graph, rows.shape[1], self.grain)
        if graph.may_place(rows):
            map_among_chips(graph, rows, groups)
        graph.record("reduce-scatter", method=self.method)
        return sum_among_chips(graph, rows, self.dtype, groups, self.method).reshape(x.shape[1:])


@dataclass(frozen=True)
class AllGather(Operation):
    chips: int
    grain: int
    method: Method

    def result(self, x: Tensor) -> Result:
        return Result("all-gather", (self.chips, *x.shape), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.stack([x] * self.chips)

    def variants(self, graph: Graph, x: Tensor) -> list[Variant]:
        if self.method != "auto":
            return [Variant(self)]
        times = gathering_times(graph.target, x.size, x.dtype)
        return _variants(self, graph, times)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        rows, groups = as_rows(x[None]), Groups.of_all_chips(graph, x.size, self.grain)
        if graph.may_place(rows):
            map_among_chips(graph, rows, groups)
        graph.record("all-gather", method=self.method)
        return gather_among_chips(graph, rows[0], groups, self.method).reshape(self.chips, *x.shape)


def _variants(
    operation: ReduceScatter | AllGather, graph: Graph, times: dict[Method, Time]
) -> list[Variant]:
    """The methods that are worth planning in full, to compare them by their real cycles.

    Rounds spread their buffers most evenly. So they are always offered, if only with a bound that
    keeps them from being planned unless the others overfill a tile.
    """
    methods = [fastest(times)]
    if graph.target.total_tiles <= MOST_TILES_TO_COMPARE:
        most_cycles = CLOSE_CALL * times[methods[0]].cycles
        methods = [method for method, time in times.items() if time.cycles <= most_cycles]
    variants = [Variant(replace(operation, method=method)) for method in methods]
    if "rounds" not in methods:
        variants.append(Variant(replace(operation, method="rounds"), least_cycles=math.inf))
    return variants
