"""Which chip and which tile computes which block.

A partition `AxB` cuts the non-zero blocks into B *bands* of columns, and each band into A *runs* of
rows. Both cuts are by count, in mid-row or mid-column if need be, so tiles differ by at most one
block however uneven the mask is. The shape decides how many panels of q and s a tile must receive.
Chips that share the blocks are cut apart first, in the same way, and the partition is of each.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tileflow.columns import expand, occurring, starts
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
    chip_shape: Shape = (1, 1)  # the partition among the chips

    @cached_property
    def on_chip(self) -> np.ndarray:
        """How many blocks each chip has."""
        return np.bincount(self.chip, minlength=1)

    @cached_property
    def column_major(self) -> np.ndarray:
        """The blocks' numbers in order of chip, then of column, then of row."""
        return _stable_order(self.chip * (self.col.max(initial=0) + 1) + self.col)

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
        return Partition(_stable_order(band_of_block), place)


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts narrow integers by radix, which is several times faster."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def blocks_on_chips(job: Job, may_place_q: bool, may_place_s: bool) -> Blocks:
    """The job's blocks, in the partition among its chips whose panels load the links least."""
    fine_mask = job.mask.array.repeat(job.ratio, axis=0).repeat(job.ratio, axis=1)
    row, col = np.nonzero(fine_mask)
    whole = Blocks(row, col, chip=np.zeros_like(row))
    if job.chips == 1:
        return whole

    def busiest_link(shape: Shape) -> float:
        cut = whole.partition(shape, job.chips)
        load = _link_loads(job, row[cut.block], cut.place, may_place_q)
        load += _link_loads(job, col[cut.block], cut.place, may_place_s)
        return float((load / job.target.links.width).max())

    divisors = [runs for runs in range(1, job.chips + 1) if job.chips % runs == 0]
    shape = min(((runs, job.chips // runs) for runs in divisors), key=busiest_link)
    cut, chip = whole.partition(shape, job.chips), np.empty_like(row)
    chip[cut.block] = cut.place
    return replace(whole, chip=chip, chip_shape=shape)


def _link_loads(job: Job, panel: np.ndarray, chip: np.ndarray, may_place: bool) -> np.ndarray:
    """The panels that cross each bundle of links, given each block's panel and chip."""
    panels = panel.max(initial=0) + 1
    uses = PanelUses.of(panel, chip, job.chips)
    home = uses.home_chips(panels) if may_place else _in_order(panels, job.chips)
    return job.target.links.loads(home[uses.panel], uses.chip, np.ones_like(uses.chip))


@dataclass(frozen=True)
class PanelUses:
    """The distinct pairs of a panel and a chip that needs it, in sorted order."""

    panel: np.ndarray
    chip: np.ndarray
    chips: int

    @staticmethod
    def of(panel: np.ndarray, chip: np.ndarray, chips: int) -> "PanelUses":
        used, user = np.divmod(occurring(panel * chips + chip), chips)
        return PanelUses(used, user, chips)

    def home_chips(self, panels: int) -> np.ndarray:
        """A chip for each of the first panels to live on. The chips that need it take turns."""
        users = np.bincount(self.panel, minlength=panels)[:panels]
        used = np.flatnonzero(users)
        home = _in_order(panels, self.chips)
        home[used] = self.chip[starts(users)[used] + used % users[used]]
        return home


def _in_order(panels: int, chips: int) -> np.ndarray:
    """A chip for each panel if they are dealt in order, as a transpose leaves them."""
    return np.arange(panels) * chips // panels
