"""The ways to spread an unstructured product, each with an estimate that is made on the real mask.

A *grid* is a chip's counts of runs, bands and shares. Each is offered twice, in one step and in
slices, since a slice of the sums is strided and so needs a landing buffer that the whole does not.
"""

from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Slicing
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.products.elements import meta_info, weights
from tileflow.kernels.products.elements.cells import ROW_WEIGHT, Cells
from tileflow.kernels.products.elements.costs import STATE_BYTES, estimated_cycles
from tileflow.kernels.products.elements.gather import INDEX_BYTES, gather_cycles
from tileflow.kernels.products.elements.work import ElementWork
from tileflow.kernels.products.operands import above_even_share
from tileflow.kernels.products.sparse.candidates import spaced_counts
from tileflow.kernels.products.turning import has_innermost
from tileflow.kernels.reduction.partials import summing_steps
from tileflow.numerics import WORKERS

BAND_COUNTS, SHARE_COUNTS = 16, 16  # how many are tried
TILE_FRACTIONS = 1, 4, 16  # a small product may be fastest on one in so many of the tiles


def grids_to_try(work: ElementWork) -> np.ndarray:
    """The grids [grid, 3]. Unless they are pinned, the runs take up the tiles that are left."""
    pattern, pins, tiles = work.pattern, work.pins, work.graph.target.tiles
    if pins.shape:
        most_shares = tiles // (pins.shape[0] * pins.shape[1])
        return np.array([(*pins.shape, shares) for shares in _share_counts(work, most_shares)])
    most_runs = ceil_div(pattern.height, work.row_chips)
    most_bands = min(tiles, ceil_div(pattern.panels, work.col_chips))
    band_counts = spaced_counts(1, most_bands, BAND_COUNTS).tolist()
    grids = set()
    for shares in _share_counts(work, tiles):
        for bands in (count for count in band_counts if count * shares <= tiles):
            for fraction in TILE_FRACTIONS:
                runs = min(max(tiles // (fraction * shares * bands), 1), most_runs)
                in_pairs = max(runs - runs % 2, 1)
                grids |= {(runs, bands, shares), (in_pairs, bands, shares)}
    return np.array(sorted(grids))


def _share_counts(work: ElementWork, most: int) -> list[int]:
    """Counts that leave the longest share one grain, or an even number, which the codelet likes."""
    if work.pins.shares:
        return [work.pins.shares]
    grains = ceil_div(work.batch // work.batch_chips, work.grain)
    most = min(most, grains // work.pins.fewest_slices)
    counts = part_counts(ceil_div(grains, 2))
    counts = counts[counts <= most]
    wanted = np.append(
        spaced_counts(1, counts[-1], SHARE_COUNTS), 2 ** np.arange(most.bit_length())
    )
    nearest = counts[np.searchsorted(counts, wanted, "right") - 1]
    return sorted({*nearest.tolist(), most})


@dataclass(frozen=True)
class _Fullest:
    """What the cells of a grid have at most. A field is a number, or a column of them."""

    rows: Any
    elements: Any
    features: Any
    all_features: Any  # in all the cells together
    common_features: Any  # about how many of a band's every one of its cells takes
    slowest_rows: Any  # of the cell that takes longest
    slowest_elements: Any  # that it would have, if all its workers had as many as the busiest

    @staticmethod
    def of(cells: Cells) -> "_Fullest":
        # A worker takes whole rows, so a long one can bring it far past an even share.
        excess = cells.longest_row() - cells.elements // np.maximum(cells.height, 1)
        paced_elements = cells.elements + np.minimum(cells.height, WORKERS) * excess
        slowest = np.argmax(paced_elements + ROW_WEIGHT * cells.height)
        common_share = cells.is_taken.all(axis=0).sum() / max(cells.is_taken.any(axis=0).sum(), 1)
        return _Fullest(
            rows=cells.height.max(),
            elements=cells.elements.max(),
            features=cells.features.max(),
            all_features=cells.features.sum(),
            common_features=int(cells.features.max() * common_share),
            slowest_rows=cells.height[slowest],
            slowest_elements=paced_elements[slowest],
        )

    @staticmethod
    def of_grids(work: ElementWork, grids: np.ndarray) -> "_Fullest":
        @cache
        def of_shape(runs: int, bands: int) -> tuple[int, ...]:
            return astuple(_Fullest.of(work.cells(runs, bands)))

        return _Fullest(*np.array([of_shape(runs, bands) for runs, bands, _ in grids.tolist()]).T)


def element_candidates(work: ElementWork) -> Candidates:
    work.pins.check(work.graph, work.batch // work.batch_chips)
    grids = grids_to_try(work)
    estimates = _GridEstimates(work, grids, _Fullest.of_grids(work, grids))
    if pinned := work.pins.slices:
        return estimates.candidates(fewest=pinned, most=pinned)
    fewest = np.minimum(np.maximum(estimates.addressable_slices(), 2), estimates.grains)
    in_slices = estimates.candidates(fewest, most=estimates.grains)
    return estimates.candidates(fewest=1, most=1).followed_by(in_slices)


class _GridEstimates:
    """What some grids ask of their fullest tiles. Every array has an entry for each grid."""

    def __init__(self, work: ElementWork, grids: np.ndarray, fullest: _Fullest) -> None:
        self.work, self.fullest, self.dtype = work, fullest, work.s.dtype
        self.runs, self.bands, self.shares = grids.T
        self.batch_on_chip = ceil_div(work.batch, work.batch_chips)
        self.grains = ceil_div(self.batch_on_chip, work.grain * self.shares)  # in the longest share
        self.samples = np.minimum(self.grains * work.grain, self.batch_on_chip)
        self.is_gathered = weights.is_gathered(work, self.bands, self.shares)
        most_pieces = weights.piece_count(work, fullest.all_features, self.shares)
        full_piece = weights.piece_size(work, fullest.elements, most_pieces)
        self.piece = np.minimum(full_piece, fullest.elements)
        self.pieces = ceil_div(fullest.elements, full_piece)

    def addressable_slices(self) -> np.ndarray:
        """The fewest slices in which 16 bits can address a vertex's part of `x`."""
        grains = meta_info.widest_z(self.fullest.features, self.dtype) // self.work.grain
        return np.asarray(ceil_div(self.grains, np.maximum(grains, 1)))

    def candidates(self, fewest: Any, most: Any) -> Candidates:
        """The grids, in a count of slices that is within these bounds."""
        work, fullest, itemsize = self.work, self.fullest, self.dtype.itemsize
        z = ceil_div(self.grains, fewest) * work.grain
        weight_bytes = fullest.elements * itemsize * (self.shares > 1)
        landed_sums = fullest.rows * work.partials.itemsize * np.greater(fewest, 1)  # for a sample
        # Each further slice starts every row again, and is likely to end in a half-empty pass.
        per_slice = self._cycles(1) // 2 + work.graph.target.vertex_cycles
        words = meta_info.table_words(fullest.rows, fullest.elements)
        is_addressable = meta_info.widest_z(fullest.features, self.dtype) >= z
        grid = {"runs": self.runs, "bands": self.bands, "shares": self.shares}
        return Candidates(
            options={**grid, **work.cut.options(len(self.runs))},
            main=Estimate(
                compute_cycles=fewest * (self._cycles(z) - self._cycles(1) // 2),
                received_bytes=fullest.features * self.samples * itemsize,
                paired_bytes=fullest.common_features
                * self.samples
                * itemsize
                * (1 - self.runs % 2),
                messages=self.pieces + self._x_messages(),
                temporary_bytes=weight_bytes,
            ),
            held_bytes=self._held_bytes(words * meta_info.WORD.itemsize),
            slicing=Slicing(
                grains=self.grains,
                bytes_per_grain=work.grain * (fullest.features * itemsize + landed_sums),
                state_bytes=STATE_BYTES,
                cycles_per_slice=per_slice,
                received_per_slice=weight_bytes,
                fewest=fewest,
                most=most,
                regions=self.runs * self.bands * self.shares * work.graph.target.ipus,
            ),
            others=[self._gathering(), self._scattering(fewest, z), *self._summing()],
            within_limits=is_addressable & (words < meta_info.WORD_LIMIT),
        )

    def _cycles(self, z: Any) -> Any:
        fullest = self.fullest
        return estimated_cycles(self.dtype, fullest.slowest_rows, fullest.slowest_elements, z)

    def _x_messages(self) -> Any:
        """One from each tile that holds some of its rows."""
        work, features = self.work, self.fullest.features
        holders = np.maximum(work.graph.target.tiles // self.shares, 1) * work.cut.count
        least_rows = ceil_div(weights.PIECE_GRAIN_BYTES, self.samples * self.dtype.itemsize)
        rows_on_tile = np.maximum(ceil_div(work.pattern.width, holders), least_rows)
        return ceil_div(features, rows_on_tile)

    def _held_bytes(self, table_bytes: np.ndarray) -> np.ndarray:
        """Its sums and its tables, any copies of the operands, and weights beyond an even share."""
        work, graph, itemsize = self.work, self.work.graph, self.dtype.itemsize
        held = self.fullest.rows * self.samples * work.partials.itemsize + table_bytes
        held = held + self.is_gathered * self.piece * (itemsize + INDEX_BYTES)
        if work.places_weights:
            held = held + np.maximum(above_even_share(graph, work.w, self.piece * itemsize), 0)
        if not (graph.may_place(work.s) or has_innermost(work.s, 0)):
            held = held + work.s.size * itemsize / graph.target.total_tiles
        return np.asarray(np.ceil(held).astype(np.int64))

    def _gathering(self) -> Estimate:
        work, fullest = self.work, self.fullest
        is_local = work.places_weights and work.batch_chips == 1
        landing_bytes = self.piece * self.dtype.itemsize * (not is_local)
        stretches = fullest.features
        if not work.transposed:
            stretches = ceil_div(fullest.rows, np.maximum(self.pieces, 1))
        return Estimate(
            compute_cycles=work.graph.target.vertex_cycles + gather_cycles(self.dtype, self.piece),
            received_bytes=landing_bytes,
            messages=np.minimum(stretches, self.piece) * (not is_local),
            temporary_bytes=landing_bytes,
            count=self.is_gathered.astype(np.int64),
        )

    def _scattering(self, slices: Any, z: np.ndarray) -> Estimate:
        """The step after each slice, which copies its sums into their place."""
        rows = self.fullest.rows
        return Estimate(
            copied_bytes=rows * z * self.work.partials.itemsize,
            copied_runs=rows,
            count=np.where(np.greater(slices, 1), slices, 0),
        )

    def _summing(self) -> list[Estimate]:
        """The sums of several bands are then copied, to be the transpose that is the result."""
        work = self.work
        result_bytes = ceil_div(self.fullest.rows, self.bands) * self.samples * self.dtype.itemsize
        copy = Estimate(
            copied_bytes=result_bytes,
            temporary_bytes=result_bytes,
            count=(self.bands * work.col_chips > 1).astype(np.int64),
        )
        sums = summing_steps(
            work.graph,
            count=self.bands,
            size=ceil_div(work.batch * work.width, work.batch_chips * work.row_chips),
            partials=work.partials,
            dtype=self.dtype,
            box=(self.fullest.rows, self.samples),
            chips=work.col_chips,
        )
        return [*sums, copy]
