"""Which chip and which tile computes which block.

A partition `AxB` cuts the non-zero blocks into B *bands* of columns, and each band into A *runs* of
rows. Both cuts are by count, in mid-row or mid-column if need be, so tiles differ by at most one
block however uneven the mask is. The shape decides how many panels of q and s a tile must receive.
Chips that share the blocks are cut apart first, by `chip_cuts.py`, and the partition is of each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow.columns import ceil_div, expand
from tileflow.kernels.gradw.jobs import Job
from tileflow.numerics import inline, jit

Shape = tuple[int, int]  # runs and bands


def rough_shapes(tiles: int) -> list[Shape]:
    """From one band to one run: in each octave of the bands, the shape that uses the most tiles."""
    best_bands = {tiles}
    for octave in range(tiles.bit_length()):
        bands = np.arange(2**octave, min(2 ** (octave + 1), tiles + 1))
        best_bands.add(int(bands[np.argmin(tiles % bands)]))
    return [(tiles // bands, bands) for bands in sorted(best_bands)]


@dataclass(frozen=True)
class Partition:
    """The blocks, in order of the place that computes them, and then in row-major order.

    A *place* is one of a share's tiles, numbered through its chips.
    """

    block: np.ndarray  # its number in `Blocks`
    place: np.ndarray


@dataclass(frozen=True)
class Blocks:
    """The non-zero blocks of the codelet's size in row-major order, a row for each."""

    row: np.ndarray
    col: np.ndarray
    chip: np.ndarray  # among those of a replica

    @staticmethod
    def of(job: Job) -> "Blocks":
        """The job's blocks, all on one chip."""
        mask = job.mask.array
        if job.ratio > 1:
            mask = mask.repeat(job.ratio, axis=0).repeat(job.ratio, axis=1)
        row, col = np.divmod(np.flatnonzero(mask), mask.shape[1])
        return Blocks(row, col, chip=np.zeros_like(row))

    @cached_property
    def on_chip(self) -> np.ndarray:
        """How many blocks each chip has."""
        return np.bincount(self.chip, minlength=1)

    @cached_property
    def column_major(self) -> np.ndarray:
        """The blocks' numbers in order of chip, then of column, then of row."""
        return stable_order(self.chip * (self.col.max(initial=0) + 1) + self.col)

    @cached_property
    def _column_major_rank(self) -> np.ndarray:
        """Where each block comes in that order, among those of its chip."""
        rank = np.empty_like(self.col)
        _, rank[self.column_major] = expand(self.on_chip)
        return rank

    def places(self, shape: Shape, places_per_chip: int) -> np.ndarray:
        """Cut each chip's blocks into bands and runs, and give the place of each block."""
        runs, bands = shape
        band_bounds = ceil_div(self.on_chip[:, None] * np.arange(bands + 1), bands)
        place = np.empty_like(self.chip)
        _deal(self.chip, self._column_major_rank, band_bounds, runs, places_per_chip, place)
        return place

    def partition(self, shape: Shape, places_per_chip: int) -> Partition:
        place = self.places(shape, places_per_chip)
        order = stable_order(place)
        return Partition(order, place[order])

    def counts(self, place: np.ndarray, places: int) -> np.ndarray:
        """How many blocks each place has, and in how many block rows and columns: [3, place]."""
        counts = np.zeros((3, places), np.int64)
        _count(self.row, self.col, place, counts)
        return counts


@jit
def _deal(
    chip: np.ndarray,
    rank: np.ndarray,
    band_bounds: np.ndarray,
    runs: int,
    places_per_chip: int,
    place: np.ndarray,
) -> None:
    """`band_bounds` [chip, band + 1] are ranks in column-major order."""
    chips, bands = band_bounds.shape[0], band_bounds.shape[1] - 1
    dealt = np.zeros((chips, bands), np.int64)
    for k in range(len(place)):
        band = _share_of(rank[k], bands, band_bounds[chip[k], bands])
        in_band = band_bounds[chip[k], band + 1] - band_bounds[chip[k], band]
        run = _share_of(dealt[chip[k], band], runs, in_band)
        dealt[chip[k], band] += 1
        place[k] = chip[k] * places_per_chip + band * runs + run


@inline
def _share_of(nth: int, shares: int, count: int) -> Any:
    """`nth * shares // count`. Floats divide faster, and are exact for numbers this small."""
    return np.int64(nth * shares / count)


@jit
def _count(row: np.ndarray, col: np.ndarray, place: np.ndarray, counts: np.ndarray) -> None:
    """In row-major order, a place's blocks come together within each row and each column."""
    blocks, rows, cols = counts[0], counts[1], counts[2]
    last_row = np.full(len(blocks), -1)
    last_place = np.full(col.max() + 1 if len(col) else 0, -1)
    for k in range(len(place)):
        blocks[place[k]] += 1
        rows[place[k]] += last_row[place[k]] != row[k]
        cols[place[k]] += last_place[col[k]] != place[k]
        last_row[place[k]], last_place[col[k]] = row[k], place[k]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts narrow integers by radix, which is several times faster."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
