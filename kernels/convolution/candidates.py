"""The grids on which a convolution can run, and an estimate of the time and memory of each."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Slicing
from tileflow.columns import ceil_div, expand, part_counts
from tileflow.kernels.convolution.costs import SUPERVISOR, Counts, Runs, block_diagonal_cycles
from tileflow.kernels.convolution.work import (
    ACROSS,
    BATCH,
    FIELD,
    GROUPS,
    INS,
    LEAST_INPUT_BYTES,
    LEAST_WEIGHT_BYTES,
    OUTS,
    PIXELS,
    SUMMED,
    TAPS,
    ConvolutionWork,
    holder_count,
)
from tileflow.kernels.products.costs import codelet_for
from tileflow.kernels.products.dense.costs import state_bytes
from tileflow.kernels.products.operands import above_even_share
from tileflow.kernels.reduction.partials import summing_steps
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

MOST_GRIDS = 4000  # to estimate
# In choosing those, a doubling of the partial results counts as this share of the arithmetic.
SUM_ALLOWANCE = 1 / 8


@dataclass(frozen=True)
class _Load:
    """The work of one vertex, as columns with a row for each grid."""

    work: ConvolutionWork
    grains: np.ndarray  # [axis, grid]

    @cached_property
    def pixels(self) -> Any:
        return self.grains[PIXELS].prod(axis=0)

    @cached_property
    def counts(self) -> Counts:
        _, middle, across = self.work.layer.axes
        bundles, taps, ins, outs = self.grains[GROUPS:]
        return Counts(bundles, ins, outs, positions=taps * middle.taps * across.taps)

    @cached_property
    def runs(self) -> Runs:
        """Those of a position that meets no padding."""
        return Runs.of(self.pixels // self.grains[ACROSS], self.grains[ACROSS])

    @cached_property
    def x_bytes(self) -> Any:
        work, (down, middle, across) = self.work, self.work.layer.axes
        taps = self.grains[TAPS] * work.grain[TAPS], middle.taps, across.taps
        pixels = self.grains[BATCH]
        for axis, outputs, count in zip(
            (down, middle, across), self.grains[FIELD], taps, strict=True
        ):
            pixels = pixels * np.minimum(axis.span(outputs, count) + 1, axis.inputs)
        channels = self.counts.bundles * self.counts.in_grains * work.grain[INS]
        return pixels * channels * work.layer.x.dtype.itemsize

    @cached_property
    def w_bytes(self) -> Any:
        """With the zeros that fill the unit."""
        vectors = self.work.codelet.weight_vectors(self.work.layer.w.dtype.itemsize)
        return self.counts.grain_pairs * self.counts.positions * vectors * VECTOR_BYTES

    @cached_property
    def sent_w_bytes(self) -> Any:
        """Without those between the groups of a bundle."""
        return self.w_bytes // self.work.packing.combined

    @property
    def received_bytes(self) -> Any:
        return self.x_bytes + self.sent_w_bytes

    @property
    def landing_bytes(self) -> Any:
        return self.x_bytes + self.w_bytes

    @property
    def sums(self) -> Any:
        """The channels of each pixel of its result."""
        return self.counts.clearings * self.work.grain[OUTS]

    @property
    def state_bytes(self) -> Any:
        counts = self.counts
        if self.work.layer.is_pointwise:
            return state_bytes(counts.in_grains, counts.out_grains)
        return counts.state_bytes(counts.positions * self.runs.count.sum(axis=1))

    @cached_property
    def cycles(self) -> Any:
        work, counts, target = self.work, self.counts, self.work.graph.target
        if work.layer.is_pointwise:
            dense = codelet_for(target, work.layer.x.dtype, work.partials)
            cycles = dense.cycles(
                self.pixels, counts.in_grains, counts.grain_pairs, counts.out_grains
            )
            return target.vertex_cycles + cycles
        codelet, itemsize = work.codelet, work.layer.w.dtype.itemsize
        vectors = self.pixels * codelet.mode.outs * work.partials.itemsize // VECTOR_BYTES
        slots = codelet.clearing.slots(counts.clearings, ceil_div(vectors, WORKERS))
        per_launch = codelet.cost.of_launch(self.runs).max(axis=1)
        slots += codelet.cost.start + counts.grain_pairs * counts.positions * per_launch
        supervisor = SUPERVISOR.cycles(
            counts, codelet.weight_vectors(itemsize), work.packing.height
        )
        if work.packing.combined > 1:
            row_bytes = work.shape[OUTS] * itemsize
            supervisor = supervisor + block_diagonal_cycles(target, self.sent_w_bytes, row_bytes)
        return target.vertex_cycles + WORKERS * slots + supervisor

    def along(self, axis: np.ndarray) -> np.ndarray:
        """The grains that each vertex has along one axis."""
        return np.asarray(np.take_along_axis(self.grains, axis[None], axis=0)[0])

    def cut_to(self, axis: np.ndarray, count: int) -> "_Load":
        """The same vertices, each with so many grains along one axis."""
        is_cut = np.arange(len(self.grains))[:, None] == axis
        return _Load(self.work, np.where(is_cut, count, self.grains))


def convolution_candidates(work: ConvolutionWork) -> Candidates:
    parts = _grids(work)
    all_parts = work.chips[:, None] * parts
    load = _Load(work, ceil_div(work.grains[:, None], all_parts))
    sliced = _axis_to_slice(load)
    slicing = _slicing(load, sliced, regions=3 * all_parts.prod(axis=0))

    x_holders = holder_count(load.x_bytes, all_parts[OUTS] * parts[TAPS], LEAST_INPUT_BYTES)
    w_holders = holder_count(load.sent_w_bytes, all_parts[PIXELS].prod(axis=0), LEAST_WEIGHT_BYTES)
    neighbours_share_x = parts[OUTS] % 2 == 0
    received = load.received_bytes - slicing.received_per_slice
    main = Estimate(
        compute_cycles=load.cycles - slicing.cycles_per_slice,
        received_bytes=received,
        paired_bytes=np.minimum(load.x_bytes, received) * neighbours_share_x,
        messages=x_holders + w_holders,
        temporary_bytes=load.landing_bytes - slicing.grains * slicing.bytes_per_grain,
    )
    sum_bytes = load.pixels * load.sums * work.partials.itemsize
    uneven_bytes = above_even_share(work.graph, work.layer.w, load.sent_w_bytes / w_holders)
    return Candidates(
        options={"parts": parts.T, "sliced": sliced},
        main=main,
        held_bytes=sum_bytes + uneven_bytes,
        slicing=slicing,
        others=_summing_steps(load, count=parts[SUMMED].prod(axis=0)),
    )


def _slicing(load: _Load, axis: np.ndarray, regions: np.ndarray) -> Slicing:
    """A slice's bytes and cycles are taken to grow evenly, from one grain to all of them."""
    grains, one = load.along(axis), load.cut_to(axis, 1)

    def per_grain(of_all: np.ndarray, of_one: np.ndarray) -> Any:
        return (of_all - of_one) // np.maximum(grains - 1, 1)

    return Slicing(
        grains=grains,
        bytes_per_grain=per_grain(load.landing_bytes, one.landing_bytes),
        state_bytes=load.state_bytes,
        cycles_per_slice=one.cycles - per_grain(load.cycles, one.cycles),
        received_per_slice=one.received_bytes - per_grain(load.received_bytes, one.received_bytes),
        regions=regions,
    )


def _summing_steps(load: _Load, count: np.ndarray) -> list[Estimate]:
    work = load.work
    size = ceil_div(math.prod(work.layer.result_shape), int(work.chips.prod()))
    box = load.pixels, load.sums
    return summing_steps(work.graph, count, size, work.partials, work.layer.x.dtype, box=box)


def _grids(work: ConvolutionWork) -> np.ndarray:
    """The parts [axis, grid] of the grids on a chip that are worth estimating.

    The longest axis of the pixels is cut into as many parts as the other axes leave tiles for.
    """
    tiles, most = work.graph.target.tiles, work.grains // work.chips
    counts = [part_counts(size) for size in most.tolist()]
    # With an even count of parts of the outputs, neighbours share their part of `x`.
    counts[OUTS] = np.union1d(counts[OUTS], np.minimum(counts[OUTS] + counts[OUTS] % 2, most[OUTS]))
    longest = int(np.argmax(most[PIXELS]))

    parts = np.ones((0, 1), np.int64)
    for axis, along_axis in enumerate(counts):
        allowed = along_axis[:1] if axis == longest else along_axis
        grid, nth = expand(np.searchsorted(allowed, tiles // parts.prod(axis=0), "right"))
        parts = np.vstack([parts[:, grid], allowed[nth]])
    finest = np.searchsorted(counts[longest], tiles // parts.prod(axis=0), "right") - 1
    parts[longest] = counts[longest][finest]
    return _most_promising(parts, most) if parts.shape[1] > MOST_GRIDS else parts


def _most_promising(parts: np.ndarray, grains: np.ndarray) -> np.ndarray:
    """The grids that leave a tile the least arithmetic, with some allowance for their sums."""
    arithmetic = ceil_div(grains[:, None], parts).prod(axis=0, dtype=float)
    burden = arithmetic * (1 + SUM_ALLOWANCE * np.log2(parts[SUMMED].prod(axis=0)))
    return parts[:, np.sort(np.argsort(burden, kind="stable")[:MOST_GRIDS])]


def _axis_to_slice(load: _Load) -> np.ndarray:
    """The input channels or the outermost axis of the pixels, whichever a vertex has more of.

    Either way, each slice makes sums that lie together in memory.
    """
    outermost = np.argmax(load.grains[PIXELS] > 1, axis=0)
    return np.where(load.grains[INS] >= load.along(outermost), INS, outermost)
