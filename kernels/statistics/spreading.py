"""The steps of a reduction: each tile reduces what it holds, and only partial results travel."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Codelet, Graph, Regions, Tensor
from tileflow.kernels.statistics.arithmetic import REDUCE, REDUCE_GATHERED
from tileflow.kernels.statistics.blocks import Blocks, with_joined_axes
from tileflow.kernels.statistics.jobs import Combine, Jobs
from tileflow.kernels.statistics.partials import Runs, Stage


@dataclass(frozen=True)
class Statistic:
    """One result of a reduction."""

    name: str
    combine: Combine
    dtype: np.dtype  # which for a maximum or a minimum is that of the terms
    scale: float = 1.0  # which the last stage applies

    @property
    def partial_type(self) -> np.dtype:
        return np.dtype(np.float32) if self.combine.is_sum else self.dtype


def reduced(
    graph: Graph, x: Tensor, axes: tuple[int, ...], statistics: Sequence[Statistic]
) -> list[Tensor]:
    """Emit steps that find all these statistics side by side. Each has a size of 1 along `axes`."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if not math.prod(shape):
        return [graph.tensor(each.name, shape, each.dtype) for each in statistics]
    x, is_reduced = with_joined_axes(x, axes)
    blocks = Blocks.of(x, is_reduced)
    kept_shape = [x.shape[axis] for axis in blocks.kept_axes]
    results = [graph.tensor(each.name, kept_shape, each.dtype) for each in statistics]
    _reduce(graph, [x] * len(results), blocks, statistics, results)
    return [result.transpose(*np.argsort(blocks.kept_axes)).reshape(shape) for result in results]


def stacked(
    graph: Graph, sources: Sequence[Tensor], axes: tuple[int, ...], statistics: Sequence[Statistic]
) -> Tensor:
    """A statistic of each source, stacked along the first of `axes`. The others have a size of 1.

    The sources have one shape and are not empty, and the statistics have one type. All are found in
    the same steps, on the tiles of the first source.
    """
    first, count = sources[0], len(statistics)
    x, is_reduced = with_joined_axes(first, axes)
    blocks = Blocks.of(x, is_reduced)
    kept_shape = [x.shape[axis] for axis in blocks.kept_axes]
    table = graph.tensor(statistics[0].name, (count, *kept_shape), statistics[0].dtype)
    joined = [each.reshape(x.shape) for each in sources]
    # A channel's parameters and all their small steps follow its statistics. So layers of different
    # shapes begin on different tiles, or the first tile would have the code of them all.
    rotation = zlib.crc32(repr(first.shape).encode())
    _reduce(graph, joined, blocks, statistics, [table[k] for k in range(count)], rotation)

    shape = [1 if axis in axes else size for axis, size in enumerate(first.shape)]
    del shape[axes[0]]
    in_order = table.transpose(0, *(1 + np.argsort(blocks.kept_axes))).reshape(count, *shape)
    return in_order.transpose(*range(1, axes[0] + 1), 0, *range(axes[0] + 1, first.ndim))


def _reduce(
    graph: Graph,
    sources: list[Tensor],
    blocks: Blocks,
    statistics: Sequence[Statistic],
    results: list[Tensor],
    rotation: int = 0,
) -> None:
    """Map and write the results. Each statistic has its own source, and `blocks` cuts them all."""
    jobs, terms = blocks.jobs(), list(map(blocks.terms, sources))
    if (jobs.outer * jobs.inner).sum() == results[0].size:
        step = _Step(blocks.tile, jobs, blocks.tile, blocks.tile, is_first=True, is_last=True)
        step.emit(graph, results[0].name, statistics, terms, list(map(blocks.outputs, results)))
        return

    runs = Runs(*blocks.output_runs(sources[0]))
    step = _Step(blocks.tile, jobs, blocks.tile, runs.tile, is_first=True, is_last=False)
    while not step.is_last:
        size = int(runs.length.sum())
        partials = [graph.tensor(f"partial {s.name}", (size,), s.partial_type) for s in statistics]
        step.emit(graph, partials[0].name, statistics, terms, list(map(runs.of_partials, partials)))
        stage = Stage.combining(runs, rotation)
        runs, terms = stage.made, [stage.terms(each) for each in partials]
        term_tile = np.repeat(runs.tile, stage.depth)
        step = _Step(runs.tile, stage.jobs(), term_tile, runs.tile, False, stage.is_last)
    step.emit(graph, results[0].name, statistics, terms, list(map(runs.of_outputs, results)))


@dataclass(frozen=True)
class _Step:
    """One stage, with a vertex for each statistic on each tile that has a job."""

    job_tile: np.ndarray
    jobs: Jobs
    term_tile: np.ndarray  # for each region of terms, the tile that reads it
    out_tile: np.ndarray  # for each region of outputs, the tile that makes and keeps it
    is_first: bool
    is_last: bool

    def emit(
        self,
        graph: Graph,
        name: str,
        statistics: Sequence[Statistic],
        terms: list[Regions],
        outs: list[Regions],
    ) -> None:
        codelet: Codelet = REDUCE if self.is_first else REDUCE_GATHERED
        term_counts = np.unique(self.term_tile, return_counts=True)[1]
        out_counts = np.unique(self.out_tile, return_counts=True)[1]
        with graph.compute_set(name) as step:
            for statistic, its_terms, out in zip(statistics, terms, outs, strict=True):
                graph.map(out, self.out_tile)
                combine = statistic.combine if self.is_first else statistic.combine.of_partials
                step.add(
                    codelet,
                    np.unique(self.job_tile),
                    terms=its_terms.grouped(term_counts),
                    out=out.grouped(out_counts),
                    jobs=self.jobs.table(),
                    combine=int(combine),
                    scale=statistic.scale if self.is_last else 1.0,
                )
