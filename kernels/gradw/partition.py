"""Which chip and which tile computes which block.

A partition `AxB` cuts the non-zero blocks into B *bands* of columns, and each band into A *runs* of
rows. Both cuts are by count, in mid-row or mid-column if need be, so tiles differ by at most one
block however uneven the mask is. The shape decides how many panels of q and s a tile must receive.
Chips that share the blocks are cut apart first, by `chip_cuts.py`, and the partition is of each.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow.columns import expand
from tileflow.kernels.gradw.jobs import Job

Shape = tuple[int, int]  # runs and bands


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
        fine_mask = job.mask.array.repeat(job.ratio, axis=0).repeat(job.ratio, axis=1)
        row, col = np.nonzero(fine_mask)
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

    def partition(self, shape: Shape, places_per_chip: int) -> Partition:
        """Cut each chip's blocks into bands and runs."""
        runs, bands = shape
        band_on_chip = self._column_major_rank * bands // self.on_chip[self.chip]
        band_of_block = self.chip * bands + band_on_chip
        in_band = np.bincount(band_of_block)

        band, nth = expand(in_band)
        chip, band_on_chip = np.divmod(band, bands)
        run = nth * runs // in_band[band]
        place = chip * places_per_chip + band_on_chip * runs + run
        return Partition(stable_order(band_of_block), place)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts narrow integers by radix, which is several times faster."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
