"""Layouts as values: which tile holds each element of a variable, and in what order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash

from tileflow.columns import split_evenly, starts, total
from tileflow.graph.boxes import Boxes, simplify
from tileflow.graph.overlaps import BoxIndex, Overlap
from tileflow.targets import VECTOR_BYTES

LEAST_RUN_BYTES = 128  # that PopLibs' linear mapping gives a tile


@dataclass(frozen=True, eq=False)
class Layout:
    """A complete tile mapping. Two layouts with the same boxes on the same tiles are equal.

    Each box is a *home*. A variable is stored as its homes back to back, in order of tile, each
    one row-major. An element's place in that sequence is its *address*, and its row-major place in
    the variable is its *index*.
    """

    tile: np.ndarray  # [homes], ascending
    index: Boxes
    _nbytes: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, repr=False)

    @staticmethod
    def linear(size: int, itemsize: int, tiles: int) -> "Layout":
        """Even runs of whole vectors, of at least 128 bytes each, as PopLibs maps a tensor."""
        grain = max(1, VECTOR_BYTES // itemsize)
        bounds = split_evenly(size, grain, tiles, LEAST_RUN_BYTES // itemsize)
        runs = Boxes.packed(bounds[:-1], np.diff(bounds)[:, None])
        return Layout(np.arange(len(runs)), runs)

    @cached_property
    def address(self) -> Boxes:
        return Boxes.packed(starts(self.index.size)[:-1], self.index.shape)

    @cached_property
    def by_offset(self) -> np.ndarray:
        """The homes, in the order of their first elements' indices."""
        return np.argsort(self.index.offset)

    @cached_property
    def size(self) -> int:
        return int(self.index.size.sum())

    @cached_property
    def mean_run(self) -> float:
        """The mean length of the stretches in which consecutive addresses have consecutive indices.

        A stretch may pass from one home to the next, so it does not depend on how those are cut.
        """
        _, index = simplify(self.address, self.index)
        row = np.where(index.strides[:, -1] == 1, index.shape[:, -1], 1)
        goes_on = (index.offset[1:] == index.last[:-1] + 1) & (self.tile[1:] == self.tile[:-1])
        return self.size / max(1, int((index.size // row).sum() - goes_on.sum()))

    @cached_property
    def digest(self) -> int:
        columns = np.stack([self.tile, *self.index.columns], dtype=np.int64)
        return xxhash.xxh128_intdigest(columns.tobytes(), seed=self.index.rank)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.digest == other.digest

    def nbytes(self, tiles: int, itemsize: int) -> np.ndarray:
        """The bytes on each tile of a machine with so many. Every call gives the same array."""
        if (tiles, itemsize) not in self._nbytes:
            self._nbytes[tiles, itemsize] = total(self.tile, self.index.size * itemsize, tiles)
        return self._nbytes[tiles, itemsize]

    def find(self, regions: Boxes) -> Overlap:
        """Cut regions into pieces that each lie in one home.

        `at_a` is a piece's place in a packed copy of its region, and `at_b` its address.
        """
        return Finder(self).find(regions)


@dataclass(frozen=True)
class Finder:
    """`Layout.find` for many lists of regions. It keeps its index of the homes, which is large."""

    layout: Layout

    @cached_property
    def _homes(self) -> BoxIndex:
        return BoxIndex(self.layout.index, self.layout.address)

    def find(self, regions: Boxes) -> Overlap:
        layout, packed = self.layout, Boxes.packed(0, regions.shape)
        if len(regions) == 1 and regions.size[0] == layout.size:
            is_row_major = (regions.strides == packed.strides) | (regions.shape == 1)
            if is_row_major.all():
                every = np.arange(len(layout.tile))
                return Overlap(np.zeros_like(every), every, layout.index, layout.address)
        if (home := self._enclosing_homes(regions)) is not None:
            address = layout.address.offset[home] + regions.offset - layout.index.offset[home]
            return Overlap(np.arange(len(home)), home, packed, packed.at(address))
        return self._homes.overlap(regions, packed)

    def _enclosing_homes(self, regions: Boxes) -> np.ndarray | None:
        """The home of each region, in the common case that each is a home or a run within a run."""
        index, by_offset = self.layout.index, self.layout.by_offset
        if not (len(index) and len(regions) and regions.rank and regions.size.all()):
            return None
        home = by_offset[np.searchsorted(index.offset[by_offset], regions.offset, "right") - 1]
        rank = max(index.rank, regions.rank)
        homes, regions = index[home].with_rank(rank), regions.with_rank(rank)
        same_axes = (homes.shape == regions.shape) & (
            (homes.strides == regions.strides) | (homes.shape == 1)
        )
        if same_axes.all() and (homes.offset == regions.offset).all():
            return home
        is_within = (homes.offset <= regions.offset) & (regions.last <= homes.last)
        return home if is_within.all() and homes.are_runs and regions.are_runs else None


class Site(NamedTuple):
    """Some of the machine's chips, seen as a smaller machine with tiles numbered from 0.

    On a replicated site the chips fall into equal groups, and each is a copy of that machine.
    """

    chips: tuple[int, ...]  # ascending
    tiles: int  # on each chip
    replicas: int = 1

    @property
    def is_replicated(self) -> bool:
        return self.replicas > 1

    @property
    def ipus(self) -> int:
        """The chips of the smaller machine."""
        return len(self.chips) // self.replicas

    @property
    def chip_table(self) -> np.ndarray:
        """The machine's number for each [replica, chip of the smaller machine]."""
        return np.reshape(self.chips, (self.replicas, self.ipus))

    @property
    def own_chips(self) -> np.ndarray:
        """For each of the chips, its number in the smaller machine."""
        return np.arange(len(self.chips)) % self.ipus

    def machine_tiles(self, tile: np.ndarray) -> np.ndarray:
        """The machine's numbers for some of the site's tiles, replica after replica."""
        own_chip, place = np.divmod(tile, self.tiles)
        return (self.chip_table[:, own_chip] * self.tiles + place).ravel()

    def on_machine(self, column: np.ndarray, ipus: int) -> np.ndarray:
        """A column by the site's tiles as one by the machine's, with zeros for the other chips."""
        spread = np.zeros((ipus, self.tiles), column.dtype)
        spread[self.chip_table] = column.reshape(self.ipus, self.tiles)
        return spread.ravel()


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a variable lives: a layout on a site.

    On a replicated site, the layout describes the first of as many equal parts of the variable as
    there are replicas, and each holds its own part in the same way.
    """

    layout: Layout
    site: Site
    _seen: dict[Site, Layout | None] = field(default_factory=dict, repr=False)

    @cached_property
    def on_machine(self) -> Layout:
        """The layout of the whole variable, in the machine's tile numbers."""
        site, layout = self.site, self.layout
        if not site.is_replicated and site.chips[-1] == len(site.chips) - 1:
            return layout
        index = layout.index.repeated(site.replicas, layout.size)
        return Layout(site.machine_tiles(layout.tile), index)

    @cached_property
    def chips(self) -> tuple[int, ...]:
        """The chips that hold some of the variable."""
        is_used = np.isin(self.site.own_chips, self.layout.tile // self.site.tiles)
        return tuple(np.array(self.site.chips)[is_used].tolist())

    def seen_from(self, site: Site) -> Layout | None:
        """The layout in another site's tile numbers, or None if it cannot be described there."""
        if site == self.site:
            return self.layout
        if site not in self._seen:
            self._seen[site] = self._describe(site)
        return self._seen[site]

    def _describe(self, site: Site) -> Layout | None:
        if not set(self.chips) <= set(site.chips):
            return None
        whole = self.on_machine
        chip, place = np.divmod(whole.tile, site.tiles)
        if not site.is_replicated:
            return Layout(np.searchsorted(site.chips, chip) * site.tiles + place, whole.index)
        on_first_chip = chip == site.chips[0]
        first = Layout(place[on_first_chip], whole.index[on_first_chip])
        return first if Placement(first, site).on_machine == whole else None
