"""The ways to spread a sparse product, each with an estimate that is made on the real mask.

A *shape* is a chip's count of runs and of bands. Estimating one takes a pass over all the blocks,
so only some shapes are offered, each with a few counts of shares.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Graph, Slicing, TileflowError
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.grids import remedy, spelt
from tileflow.kernels.products.costs import codelet_for
from tileflow.kernels.products.operands import above_even_share, is_counted_as_placed_here
from tileflow.kernels.products.sparse import meta_info
from tileflow.kernels.products.sparse.chip_cuts import weight_link_cycles
from tileflow.kernels.products.sparse.costs import STATE_BYTES, block_groups
from tileflow.kernels.products.sparse.work import Cells, SparseWork
from tileflow.kernels.reduction.partials import summing_steps

# How many counts are tried: of runs and of bands, and of shares.
SHAPE_COUNTS, SHARE_COUNTS = 12, 6
FEW_BANDS = 4  # each holds a copy of the result, so no more are tried where memory is short
CLEARED_PER_CYCLE = 4  # sums

Shape = tuple[int, int]


@dataclass(frozen=True)
class Pins:
    """What the user has chosen. Each is None if it is left to the planner."""

    shape: Shape | None
    shares: int | None  # of a chip's batch
    slices: int | None  # of a share

    @property
    def fewest_shares(self) -> int:
        return self.shares or 1

    @property
    def fewest_slices(self) -> int:
        return self.slices or 1

    @property
    def advice(self) -> str:
        """What to do if the product does not fit."""
        return remedy(partition=self.shape, batch_parallel=self.shares, batch_split=self.slices)

    def check(self, graph: Graph, batch_on_chip: int) -> None:
        runs, bands = self.shape or (1, 1)
        if self.fewest_shares * self.fewest_slices > batch_on_chip:
            raise TileflowError(
                f"a chip's batch of {batch_on_chip:,} has too few rows for "
                f"batch_parallel={self.fewest_shares} and batch_split={self.fewest_slices}"
            )
        if self.fewest_shares * runs * bands > graph.target.tiles:
            raise TileflowError(
                f"batch_parallel={self.fewest_shares} and partition={spelt((runs, bands))} need "
                f"more than {graph.target.tiles:,} tiles"
            )


def rough_shapes(work: SparseWork, pins: Pins) -> list[Shape]:
    """Shapes whose counts are evenly spaced in their logarithms."""
    tiles, height = work.graph.target.tiles, work.pattern.height // work.row_chips
    shares, width = pins.fewest_shares, work.pattern.width // work.col_chips
    shapes = set()
    for runs in spaced_counts(1, min(height, tiles), SHAPE_COUNTS).tolist():
        for bands in spaced_counts(1, min(width, tiles), SHAPE_COUNTS).tolist():
            if runs * bands * shares <= tiles:
                # If the shares are pinned, only more runs can use the tiles that are left.
                most_runs = min(height, tiles // (shares * bands))
                shapes.add((most_runs if shares > 1 else runs, bands))
    return sorted(shapes)


def even_shapes(work: SparseWork, pins: Pins) -> list[Shape]:
    """The shapes whose runs can all have about one height, which wastes the least memory."""
    tiles = work.graph.target.tiles // pins.fewest_shares
    run_counts = part_counts(work.pattern.height // work.row_chips).tolist()
    band_counts = range(1, min(FEW_BANDS, work.pattern.width // work.col_chips) + 1)
    return [(runs, bands) for runs in run_counts for bands in band_counts if runs * bands <= tiles]


def spaced_counts(least: int, most: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(least, most, count).round().astype(int))


@dataclass(frozen=True)
class _Needs:
    """What each candidate asks of the tile that it asks most of. Each field is a column."""

    runs: Any  # on a chip
    bands: Any
    shares: Any  # on a chip
    samples: Any  # in the longest share
    tallest: Any  # cell, in block rows
    all_panels: Any  # in the cells of one share
    held_bytes: Any
    landing_bytes: Any  # that a slice needs, however few samples it has
    bytes_per_sample: Any  # that it needs beyond those
    cycles: Any  # of compute, beyond those that each slice repeats
    cycles_per_slice: Any
    panel_bytes: Any  # received in all the slices
    weight_bytes: Any  # received in each slice
    messages: Any
    own_weight_bytes: Any  # that it holds, if each chip's blocks are dealt among their users

    @staticmethod
    def joined(parts: list["_Needs"]) -> "_Needs":
        def column(name: str) -> np.ndarray:
            return np.concatenate([np.full(len(p.shares), getattr(p, name)) for p in parts])

        return _Needs(**{each.name: column(each.name) for each in fields(_Needs)})


def sparse_candidates(work: SparseWork, pins: Pins, shapes: list[Shape]) -> Candidates:
    pins.check(work.graph, work.batch // work.batch_chips)
    needs = _Needs.joined([_ShapeEstimate(work, pins, shape).needs() for shape in shapes])
    all_shares = needs.shares * work.batch_chips
    grid = {"runs": needs.runs, "bands": needs.bands, "shares": needs.shares}
    candidates = Candidates(
        options={**grid, **work.cut.options(len(all_shares)), "fetches_weights": False},
        main=Estimate(
            compute_cycles=needs.cycles,
            received_bytes=needs.panel_bytes,
            messages=needs.messages,
            temporary_bytes=needs.landing_bytes,
        ),
        held_bytes=needs.held_bytes,
        slicing=Slicing(
            grains=needs.samples,
            bytes_per_grain=needs.bytes_per_sample,
            state_bytes=STATE_BYTES,
            cycles_per_slice=needs.cycles_per_slice,
            received_per_slice=needs.weight_bytes,
            fewest=pins.fewest_slices,
            most=pins.slices or work.batch // all_shares,
            regions=needs.all_panels * all_shares,
        ),
        others=_summing_steps(work, needs),
        within_limits=needs.tallest <= meta_info.MOST_LINES,
    )
    link_cycles = weight_link_cycles(work)
    return _with_fetching(candidates, needs, link_cycles) if link_cycles else candidates


def _with_fetching(candidates: Candidates, needs: _Needs, link_cycles: int) -> Candidates:
    """Each candidate twice, for weights that must cross the links, which takes so many cycles.

    Either every slice waits for them, or a step of its own first fetches a copy to each chip.
    """
    slicing = candidates.slicing
    assert slicing is not None
    fetch = Estimate(
        compute_cycles=link_cycles, received_bytes=needs.own_weight_bytes, messages=needs.messages
    )
    in_every_slice = replace(
        candidates,
        slicing=replace(slicing, cycles_per_slice=slicing.cycles_per_slice + link_cycles),
        others=[replace(fetch, count=0), *candidates.others],
    )
    once = replace(
        candidates,
        options={**candidates.options, "fetches_weights": True},
        held_bytes=candidates.held_bytes + needs.own_weight_bytes,
        others=[fetch, *candidates.others],
    )
    return in_every_slice.followed_by(once)


def _summing_steps(work: SparseWork, needs: _Needs) -> list[Estimate]:
    """Several bands are summed in runs of even height. A single one is cast where it lies.

    The sums wait for the tile with the tallest cell to send it, so that one sets their time.
    """

    def steps(height: Any) -> list[Estimate]:
        return summing_steps(
            work.graph,
            count=needs.bands,
            size=ceil_div(work.batch * work.width, work.batch_chips * work.row_chips),
            partials=work.partials,
            dtype=work.s.dtype,
            box=(needs.samples, height * work.block),
            chips=work.col_chips,
        )

    even_height = ceil_div(work.pattern.height, needs.runs * work.row_chips)
    for_memory = steps(np.where(needs.bands > 1, even_height, needs.tallest))
    return [
        replace(for_time, temporary_bytes=step.temporary_bytes)
        for for_time, step in zip(steps(needs.tallest), for_memory, strict=True)
    ]


class _ShapeEstimate:
    """The cells of one shape. Arrays are [cell, count of shares], or broadcast to that."""

    def __init__(self, work: SparseWork, pins: Pins, shape: Shape) -> None:
        self.work, self.pins, self.shape = work, pins, shape
        self.cells: Cells = work.cells(*shape)
        self.blocks, self.panels = self.cells.blocks[:, None], self.cells.panels[:, None]
        self.shares = self._share_counts()
        self.samples = ceil_div(work.batch, self.shares * work.batch_chips)
        self.line_bytes = work.block * work.s.dtype.itemsize  # of one row of a block or a panel
        self.block_bytes = work.block * self.line_bytes

    def needs(self) -> _Needs:
        held, weight_bytes = self._held_bytes(), self._received_weight_bytes()
        panel_bytes = self.panels * self.samples * self.line_bytes
        messages = self.panels + np.minimum(self.blocks, self.shares)
        cycles, cycles_per_slice = self._cycles()

        # Which cell is the fullest depends on the length of a slice. The straight line between
        # an empty slice and a whole share is exact at both ends, and too high between them.
        most_held = held.max(axis=0)
        when_empty = (held + weight_bytes).max(axis=0)
        when_whole = (held + weight_bytes + panel_bytes).max(axis=0)

        arrival = self.work.graph.target.exchange_time(
            weight_bytes + panel_bytes // self.pins.fewest_slices, messages
        )
        slowest = arrival.argmax(axis=0), np.arange(len(self.shares))
        return _Needs(
            runs=self.shape[0],
            bands=self.shape[1],
            shares=self.shares,
            samples=self.samples,
            tallest=self.cells.height.max(),
            all_panels=self.cells.panels.sum(),
            held_bytes=most_held,
            landing_bytes=when_empty - most_held,
            bytes_per_sample=ceil_div(when_whole - when_empty, self.samples),
            cycles=cycles,
            cycles_per_slice=cycles_per_slice,
            panel_bytes=panel_bytes[slowest],
            weight_bytes=weight_bytes[slowest],
            messages=messages[slowest],
            own_weight_bytes=ceil_div(self.blocks.max(), self.shares) * self.block_bytes,
        )

    def _share_counts(self) -> np.ndarray:
        if self.pins.shares:
            return np.array([self.pins.shares])
        work, (runs, bands) = self.work, self.shape
        by_tiles = work.graph.target.tiles // (runs * bands)
        by_samples = work.batch // work.batch_chips // self.pins.fewest_slices
        return spaced_counts(1, min(by_tiles, by_samples), SHARE_COUNTS)

    def _held_bytes(self) -> np.ndarray:
        """Its sums and its meta-info, and what it has of the operands beyond an even share."""
        work, graph = self.work, self.work.graph
        sums = self.cells.height[:, None] * work.block * self.samples * work.partials.itemsize
        held = sums + self.blocks * meta_info.BYTES_PER_BLOCK
        if self._places_weights:
            blocks = ceil_div(self.blocks, self.shares * work.batch_chips)
            held = held + above_even_share(graph, work.w, blocks * self.block_bytes)
        if is_counted_as_placed_here(graph, work.s, bool(self.pins.shape and self.pins.shares)):
            panels = ceil_div(self.shares * work.pattern.width, work.cut.count * graph.target.tiles)
            held = held + above_even_share(graph, work.s, panels * self.samples * self.line_bytes)
        return np.ceil(held).astype(np.int64)

    @property
    def _places_weights(self) -> bool:
        return self.work.graph.may_place(self.work.w) and self.work.w.shape[0] == 1

    def _received_weight_bytes(self) -> Any:
        """Blocks that only one tile uses can live there."""
        stay_in_place = self._places_weights & (self.shares * self.work.batch_chips == 1)
        return np.where(stay_in_place, 0, self.blocks * self.block_bytes)

    def _cycles(self) -> tuple[Any, Any]:
        """The compute that slices share, and what each repeats: that of a slice of one sample."""
        slices = self.pins.fewest_slices
        per_slice = self._slice_cycles(1)
        return slices * (self._slice_cycles(ceil_div(self.samples, slices)) - per_slice), per_slice

    def _slice_cycles(self, samples: Any) -> Any:
        work, rows = self.work, self.cells.rows[:, None]
        codelet = codelet_for(work.graph.target, work.s.dtype, work.partials, work.block)
        in_groups, out_groups = block_groups(codelet, work.block)
        launches, firsts = self.blocks * in_groups * out_groups, rows * out_groups
        cleared = (self.cells.height[:, None] - rows) * work.block * samples
        cycles = codelet.cycles(samples, rows, launches, firsts) + cleared / CLEARED_PER_CYCLE
        return cycles.max(axis=0) + work.graph.target.vertex_cycles
