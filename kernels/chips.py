"""Cutting an operation's work among the chips, so that the links hold it up the least.

A *cut* divides some axes of the work among the chips, and says which of them runs along the ladder
and which across the cards. An operand that lacks one of those axes is *shared*: several chips need
each part of it, and it is relayed from the one that holds it to the others. A kernel says what each
cut would take as a `CutLoad`, and `fastest_cut` picks one.

A shared operand that is free to be placed can live *at the ends*: on the first and the last card
that need it. Half of it then travels up the ladder and half down, which is the least that can cross
the middle. If all its users hold an even part, nearly all of it must reach each end, which takes up
to twice as long, but less memory on the fullest chip. `with_choice_of_homes` offers both.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tileflow import Candidates, Choice, Target, Tensor
from tileflow.columns import ceil_div, distinct, expand, pick, starts

SAMPLES_PER_CHIP = 16  # of the elements of an operand, to tell where it lies
GOLDEN_RATIO = (1 + 5**0.5) / 2  # whose multiples fall in step with no layout


@dataclass(frozen=True)
class ChipCut:
    """A grid of chips."""

    parts: tuple[int, ...]  # of each axis of the work
    # The axes, from the one whose parts lie furthest apart on the ladder to the one whose parts are
    # neighbours. If that last one has two parts, they are the two sides of each card.
    order: tuple[int, ...]

    @staticmethod
    def row_major(parts: Sequence[int] | np.ndarray) -> "ChipCut":
        return ChipCut(tuple(map(int, parts)), tuple(range(len(parts))))

    @staticmethod
    def chosen(choice: Choice) -> "ChipCut":
        """The cut that was among the `options` of the candidates."""
        return ChipCut(tuple(choice["chips"]), tuple(choice["chip_order"]))

    def options(self, candidates: int) -> dict[str, np.ndarray]:
        """The cut as options of so many candidates, which spares `emit` finding it again."""
        shape = candidates, len(self.parts)
        return {
            "chips": np.broadcast_to(self.parts, shape),
            "chip_order": np.broadcast_to(self.order, shape),
        }

    @property
    def count(self) -> int:
        """The chips that it uses, which are the first."""
        return math.prod(self.parts)

    @cached_property
    def places(self) -> np.ndarray:
        """The part [chip, axis] of each axis that each chip has."""
        in_order = np.indices([self.parts[axis] for axis in self.order]).reshape(-1, self.count)
        return in_order[np.argsort(self.order)].T

    def chip(self, *place: Any) -> Any:
        """The chips that have these parts, given as a column for each axis."""
        chip = 0
        for axis in self.order:
            chip = chip * self.parts[axis] + place[axis]
        return chip

    def groups_along(self, axis: int) -> np.ndarray:
        """The chips [group, member], in groups that differ only in their part of one axis."""
        grid = self.chip(*np.indices(self.parts))
        return np.moveaxis(grid, axis, -1).reshape(-1, self.parts[axis])


def chip_cuts(chips: int, sizes: Sequence[int], summed_axis: int | None = None) -> list[ChipCut]:
    """The cuts that use the most chips, of axes that can have at most so many parts.

    A sum among chips can cost more than further chips save, so the largest cuts that leave a
    `summed_axis` whole are listed too. Those that cut the later axes most come first, and win ties.
    """
    grids = _largest_grids(chips, sizes)
    if summed_axis is not None:
        grids |= _largest_grids(chips, [1 if k == summed_axis else n for k, n in enumerate(sizes)])
    cuts = []
    for parts in sorted(grids):
        whole = [axis for axis, count in enumerate(parts) if count == 1]
        divided = [axis for axis, count in enumerate(parts) if count > 1]
        for order in itertools.permutations(reversed(divided)):
            cuts.append(ChipCut(parts, (*whole, *order)))
    return cuts


def _largest_grids(chips: int, sizes: Sequence[int]) -> set[tuple[int, ...]]:
    grids = [tuple(map(min, parts, sizes)) for parts in factorisations(chips, len(sizes))]
    most = max(map(math.prod, grids))
    return {parts for parts in grids if math.prod(parts) == most}


def factorisations(number: int, factors: int) -> list[tuple[int, ...]]:
    """Every way to write a number as a product of so many factors, in lexicographic order."""
    if factors == 1:
        return [(number,)]
    divisors = [n for n in range(1, number + 1) if number % n == 0]
    return [(n, *rest) for n in divisors for rest in factorisations(number // n, factors - 1)]


def is_at_end(part: np.ndarray, chip: np.ndarray) -> np.ndarray:
    """For each use of a part by a chip, whether that is on the first or last card that uses it."""
    card, parts = chip // 2, part.max(initial=0) + 1
    first, last = np.full(parts, card.max(initial=0)), np.zeros(parts, np.int64)
    np.minimum.at(first, part, card)
    np.maximum.at(last, part, card)
    return np.asarray((card == first[part]) | (card == last[part]))


@dataclass(frozen=True)
class Uses:
    """Which chips need which parts of an operand: a row for each pair, in sorted order."""

    part: np.ndarray
    chip: np.ndarray
    parts: int  # with those that no chip needs

    @staticmethod
    def of(part: np.ndarray, chip: np.ndarray, parts: int) -> "Uses":
        """The pairs may come in any order, and more than once."""
        is_used = np.zeros((parts, chip.max(initial=0) + 1), bool)
        is_used[part, chip] = True
        used, user = np.nonzero(is_used)
        return Uses(used, user, parts)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many chips need each part."""
        return np.bincount(self.part, minlength=self.parts)

    def holders(self, at_ends: bool) -> "Uses":
        """The users that hold some of their part, if the operand is free to be placed."""
        if not at_ends:
            return self
        holds = is_at_end(self.part, self.chip)
        return Uses(self.part[holds], self.chip[holds], self.parts)

    def in_turn(self, part: np.ndarray) -> np.ndarray:
        """A chip for each of some portions, of these parts. Each part must have a user.

        A stretch of portions with the same users is cut evenly among them, so that neighbours stay
        together. Where stretches are too short for that, the users take turns.
        """
        first, users = starts(self.counts)[part], self.counts[part]
        likeness = np.stack([users, self.chip[first], self.chip[first + users - 1]])
        begins = np.flatnonzero(np.diff(likeness, prepend=-1).any(axis=0))
        lengths = np.diff(begins, append=len(part))
        stretch, nth = expand(lengths)
        turn = (nth * users + begins[stretch] % users) // lengths[stretch]
        return np.asarray(self.chip[first + turn])

    def dealt_homes(self, at_ends: bool, chips: int) -> np.ndarray:
        """A chip for each whole part. Those that no chip needs are spread over so many."""
        home, used = np.arange(self.parts) * chips // self.parts, np.flatnonzero(self.counts)
        home[used] = self.holders(at_ends).in_turn(used)
        return home


@dataclass(frozen=True)
class Sample:
    """Some elements that stand for all those of a tensor which has a mapping."""

    index: np.ndarray  # [element, axis]
    chip: np.ndarray  # that holds it

    @staticmethod
    def of(tensor: Tensor, target: Target) -> "Sample":
        """One element from each of some equal stretches of the tensor's homes."""
        tile, start, shape = tensor.homes()
        bounds, nth = starts(shape.prod(axis=1)), np.arange(SAMPLES_PER_CHIP * target.ipus)
        element = ((nth + nth * GOLDEN_RATIO % 1) * bounds[-1] / len(nth)).astype(np.int64)
        box = np.searchsorted(bounds, element, "right") - 1
        index, within = start[box], element - bounds[box]
        for axis in reversed(range(tensor.ndim)):
            within, along_axis = np.divmod(within, shape[box, axis])
            index[:, axis] += along_axis
        return Sample(index, tile[box] // target.tiles)


@dataclass(frozen=True)
class Portions:
    """Equal portions of an operand, a row for each."""

    part: np.ndarray  # that it belongs to
    chip: np.ndarray  # that holds it


@dataclass(frozen=True)
class Demand:
    """What the chips need of one operand under a cut."""

    uses: Uses
    nbytes: int  # of the whole operand
    lies: Portions | None = None  # or None if it counts as free to be placed

    def multicasts(self, at_ends: bool) -> np.ndarray:
        """Its payloads, as the four columns that `Target.multicast_time` takes."""
        portions = self.lies or self._placed(at_ends)
        parts_covered = 1 if self.lies else np.count_nonzero(self.uses.counts) / self.uses.parts
        portion_bytes = self.nbytes * parts_covered / max(len(portions.part), 1)
        example, alike = distinct(portions.part, portions.chip)
        nbytes = np.ceil(np.bincount(alike) * portion_bytes).astype(np.int64)
        payload, use = pick(self.uses.counts, portions.part[example])
        origin = portions.chip[example]
        return np.stack([payload, origin[payload], self.uses.chip[use], nbytes[payload]])

    def most_held(self, at_ends: bool) -> float:
        """The bytes of it on the fullest chip, if it is placed here."""
        chip = self._placed(at_ends).chip
        return float(self.nbytes * np.bincount(chip, minlength=1).max() / max(len(chip), 1))

    def _placed(self, at_ends: bool) -> Portions:
        """The parts that are used, in enough portions for every holder to have one."""
        holders, used = self.uses.holders(at_ends), np.flatnonzero(self.uses.counts)
        holding_chips = np.count_nonzero(np.bincount(holders.chip))
        part = np.repeat(used, ceil_div(holding_chips, max(len(used), 1)))
        return Portions(part, holders.in_turn(part))


@dataclass(frozen=True)
class CutLoad:
    """What an operation takes under one cut."""

    cut: ChipCut
    demands: Sequence[Demand]  # of the operands, which travel in one step
    other_cycles: float  # of the busiest chip's arithmetic, and of any sum among chips

    def link_cycles(self, target: Target, at_ends: bool) -> int:
        """The time that the operands take on the links."""
        tables = [demand.multicasts(at_ends) for demand in self.demands]
        for nth, table in enumerate(tables):
            table[0] = table[0] * len(tables) + nth  # so that no two operands share a payload
        return target.multicast_time(*np.hstack(tables))

    def cycles(self, target: Target) -> float:
        """Its time, with the homes that suit the links. A torus has no ends."""
        return self.link_cycles(target, target.topology == "ladder") + self.other_cycles


def fastest_cut(target: Target, loads: Sequence[CutLoad]) -> CutLoad:
    """The first of the cuts that take the least time, on the links and on the chips together."""
    return loads[0] if len(loads) == 1 else min(loads, key=lambda load: load.cycles(target))


def with_choice_of_homes(
    candidates: Candidates, target: Target, load: CutLoad | None
) -> Candidates:
    """Candidates that were estimated for even homes, with the option `at_ends`.

    If the ends are faster, each candidate comes twice. `load` is None if there is no such choice.
    """
    even = replace(candidates, options={**candidates.options, "at_ends": False})
    if load is None:
        return even
    saved_cycles = load.link_cycles(target, at_ends=False) - load.link_cycles(target, at_ends=True)
    if saved_cycles <= 0:
        return even
    free = [demand for demand in load.demands if not demand.lies]
    more_bytes = sum(each.most_held(at_ends=True) - each.most_held(at_ends=False) for each in free)
    at_ends = replace(
        candidates,
        options={**candidates.options, "at_ends": True},
        held_bytes=candidates.held_bytes + ceil_div(more_bytes, target.tiles),
    )
    slower = replace(even.main, compute_cycles=even.main.compute_cycles + saved_cycles)
    return at_ends.followed_by(replace(even, main=slower))
