"""Groups of chips, among which a sum or a copy is shared.

The chips of a *group* each hold a term of the same box of a sum, and they are its *members*. In a
collective there is one group, of all the chips. A product that the chips cut in two dimensions has
a group for each block of its result. Each member *owns* an even part of its group's box.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, distinct, prime_factors, total
from tileflow.kernels.reduction.stages import Assignment
from tileflow.kernels.reduction.strips import Strips

UNEVENNESS = 1.05  # by which a cut along an earlier axis may be worse, and still be preferred


@dataclass(frozen=True)
class Groups:
    """Groups of equally many members, whose boxes cover a term once."""

    chips: np.ndarray  # [group, member]
    start: np.ndarray  # [group, axis of a term]
    shape: np.ndarray  # [group, axis of a term]
    grain: int  # the elements along the last axis that are never parted

    @staticmethod
    def of_all_chips(graph: Graph, size: int, grain: int) -> "Groups":
        """The one group of a collective, for a vector of so many elements."""
        chips = np.arange(graph.target.ipus)[None]
        return Groups(chips, np.array([[0]]), np.array([[size]]), grain)

    @staticmethod
    def of_boxes(graph: Graph, terms: Tensor, grain: int) -> "Groups | None":
        """The groups that hold `terms` [member, ...], if each chip has one box of one term.

        If not, or if the terms are cut into different boxes, this is None.
        """
        tile, start, shape = terms.homes()
        first_home = np.flatnonzero(np.diff(tile // graph.target.tiles, prepend=-1))
        chip = tile[first_home] // graph.target.tiles
        low = np.minimum.reduceat(start, first_home)
        extent = np.maximum.reduceat(start + shape, first_home) - low
        is_filled = np.add.reduceat(shape.prod(axis=1), first_home) == extent.prod(axis=1)
        example, group = distinct(*low[:, 1:].T, *extent[:, 1:].T)
        members = terms.shape[0]
        if not is_filled.all() or (extent[:, 0] > 1).any() or len(example) * members != len(chip):
            return None
        chips = np.empty((len(example), members), np.int64)
        chips[group, low[:, 0]] = chip
        return Groups(chips, low[example, 1:], extent[example, 1:], grain)

    @staticmethod
    def of_runs(graph: Graph, rows: Tensor, grain: int) -> "Groups":
        """The groups that hold a matrix [member, element] in any tile mapping.

        There is one for each run of elements over which no row changes its chip.
        """
        members, width = rows.shape
        runs = [ChipRuns.of(graph, rows[member]) for member in range(members)]
        left = np.unique(np.concatenate([each.start for each in runs]))
        chips = np.column_stack([each.chip_at(left) for each in runs])
        return Groups(chips, left[:, None], np.diff(left, append=width)[:, None], grain)

    @property
    def members(self) -> int:
        return int(self.chips.shape[1])

    @property
    def sizes(self) -> np.ndarray:
        """The elements in each group's box."""
        return np.asarray(self.shape.prod(axis=1))

    def strips(self, section: Any, member: Any, part: Any, parts: int) -> Strips:
        """For every group, each of these parts of its box, on the chip of a member.

        The first three arguments are columns of one length, and the box is cut into `parts`.
        """
        section, member, part = np.broadcast_arrays(section, member, part)
        group, row = np.indices((len(self.chips), len(part))).reshape(2, -1)
        axis, part = self._cut_axis, part[row]
        unit = self._units[axis]
        start, shape = self.start[group], self.shape[group]
        extent = shape[:, axis]
        low, high = (
            np.minimum(k * ceil_div(extent, unit) // parts * unit, extent) for k in (part, part + 1)
        )
        start[:, axis] += low
        shape[:, axis] = high - low
        return Strips(section[row], start, shape, self.chips[group, member[row]])

    def shared(self, sections: int, tiles: int) -> Assignment:
        """So many copies of each box, each of which some neighbouring members share evenly.

        Each member deals its part among its chip's `tiles`.
        """
        member, sharers = np.arange(self.members), self.members // sections
        section, nth = np.divmod(member, sharers)
        strips = self.strips(section, member, owned_part(nth, sharers), sharers)
        return strips.dealt(tiles, self.grain)

    def shared_chunk(self, sections: int, tiles: int, chunk: int, chunks: int) -> Assignment:
        """As `shared`, but just one of so many `chunks` of each part that a member will own."""
        member, nth_part = np.indices((self.members, sections)).reshape(2, -1)
        sharers = self.members // sections
        section, nth = np.divmod(member, sharers)
        part = owned_part(nth, sharers) * sections + nth_part
        strips = self.strips(section, member, part * chunks + chunk, self.members * chunks)
        return strips.dealt(tiles, self.grain)

    @property
    def _units(self) -> np.ndarray:
        """The indices along each axis that are never parted."""
        return np.append(np.ones(self.shape.shape[1] - 1, np.int64), self.grain)

    @cached_property
    def _cut_axis(self) -> int:
        """The first axis along which the members' parts are about as even as they can be."""
        units = np.maximum(ceil_div(self.shape, self._units), 1)
        largest_parts = self.sizes @ (ceil_div(units, self.members) / units)
        return int(np.argmax(largest_parts <= UNEVENNESS * largest_parts.min()))


def owned_part(member: np.ndarray, members: int) -> np.ndarray:
    """Which part of a box each of so many members owns.

    That is its number with the digits reversed, where the prime factors are the digits' bases. So
    a chip's part always lies within the part that it had among fewer chips in the round before.
    """
    part = np.zeros_like(member)
    for factor in prime_factors(members):
        member, digit = np.divmod(member, factor)
        part = part * factor + digit
    return part


def fullest_chip(chips: np.ndarray, amounts: np.ndarray) -> int:
    """The most that any chip has, if each member of a group [group, member] has its amount."""
    by_member = np.repeat(amounts, chips.shape[1])
    return int(total(chips.ravel(), by_member, chips.max() + 1).max())


@dataclass(frozen=True)
class ChipRuns:
    """The runs of a vector that each lie on one chip, in order."""

    start: np.ndarray
    chip: np.ndarray
    homes: int  # how many the vector has, on all its tiles

    @staticmethod
    def of(graph: Graph, vector: Tensor) -> "ChipRuns":
        tile, start, _ = vector.homes()
        order = np.argsort(start[:, 0])
        position, chip = start[order, 0], tile[order] // graph.target.tiles
        opens_run = np.diff(chip, prepend=-1) != 0
        return ChipRuns(position[opens_run], chip[opens_run], len(tile))

    def chip_at(self, position: np.ndarray) -> np.ndarray:
        """The chips that hold these elements."""
        return self.chip[np.searchsorted(self.start, position, "right") - 1]
