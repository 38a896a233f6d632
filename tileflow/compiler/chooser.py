"""The chooser: of an operation's candidates, the fastest that stays within a budget of bytes.

For each candidate it finds the fewest slices that fit, and prices the steps in those slices as the
plan would. If no candidate fits, it takes the one that comes nearest.

The chooser sees one operation, and only estimates. `solver.py` emits what it picks, and
`fitting.py` sets the budgets.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tileflow.compiler.slicing import fewest_slices, least_bytes, needed_bytes, slices_to_plan
from tileflow.graph.candidates import Candidates, Choice
from tileflow.plan import code
from tileflow.plan.prices import estimated_cycles
from tileflow.targets import Target


@dataclass(frozen=True)
class Aim:
    """What one attempt at a whole plan is after."""

    tile_memory: int  # the bytes that it tries to fit in, which are usually the machine's
    # Whether to take the spreadings that need the least memory when sliced as finely as helps,
    # however slow they are. They still run in the fewest slices that fit the budget.
    is_frugal: bool = False
    has_plain_copies: bool = False  # none is rearranged, since that takes buffers
    # What one operation's temporaries should stay within, even on a tile that has more room.
    temporary_bytes: float = np.inf


@dataclass(frozen=True)
class Budget:
    """What an operation may hold on a tile, beside an even share of its operands."""

    nbytes: float
    aim: Aim

    def limit(self, candidates: Candidates) -> np.ndarray:
        """The bytes that each candidate may need. What it holds throughout is no temporary."""
        return np.minimum(self.nbytes, candidates.held_bytes + self.aim.temporary_bytes)


class Rank(NamedTuple):
    """A sort key for spreadings and variants, of which the least is the best."""

    penalty_bytes: float  # those over the budget, or under a frugal aim the least that it can need
    cycles: float


@dataclass(frozen=True)
class Pick:
    """The best of some candidates. Bytes and cycles are estimates for the fullest tile."""

    candidate: Candidates  # with just its row
    slices: int
    nbytes: float  # what it needs
    excess: float  # the bytes by which that is over the budget or the aim's cap, or else 0
    fits: bool  # whether it is within the budget, even if not within that cap
    cycles: float
    least_bytes: float  # what it would need in the count of slices that needs the least
    can_shrink: bool  # whether a smaller budget could lead to a pick that needs less

    def rank(self, budget: Budget) -> Rank:
        return Rank(self.least_bytes if budget.aim.is_frugal else self.excess, self.cycles)

    def choice(self, target: Target) -> Choice:
        """What the operation's `emit` is given."""
        options = {name: column[0].tolist() for name, column in self.candidate.options.items()}
        slices = slices_to_plan(target, self.candidate, self.slices, self.fits)
        return Choice(options, slices, self.fits)


def with_code(candidates: Candidates) -> Candidates:
    """The candidates, with the code of their steps among the bytes that they hold throughout."""
    held_bytes = candidates.held_bytes
    for step in candidates.main, *candidates.others:
        held_bytes = held_bytes + np.greater(step.count, 0) * code.estimated_bytes(step.messages)
    return replace(candidates, held_bytes=held_bytes)


def pick(candidates: Candidates, target: Target, budget: Budget) -> Pick:
    """The candidate with the best `Rank`, of those that are within their limits.

    All that fit the budget have no excess, so the fastest of them wins. A frugal aim instead takes
    the one that can be made smallest, and cycles only break ties.
    """
    # A candidate that cannot fit the budget is sliced to need as little as it can.
    least, limit = least_bytes(candidates), budget.limit(candidates)
    slices = fewest_slices(candidates, np.maximum(limit, least))
    nbytes = needed_bytes(candidates, slices)
    excess = np.maximum(nbytes - limit, 0)
    cycles = _cycles(candidates, target, slices)

    is_allowed = _allowed(candidates)
    penalty_bytes = least if budget.aim.is_frugal else excess
    best = int(np.lexsort((cycles, penalty_bytes, ~is_allowed))[0])  # the last key counts most
    chosen = candidates.only(best)
    return Pick(
        candidate=chosen,
        slices=_slices_for_main_step(chosen, budget) if excess[best] else int(slices[best]),
        nbytes=float(nbytes[best]),
        excess=float(excess[best]),
        fits=bool(nbytes[best] <= budget.nbytes),
        cycles=float(cycles[best]),
        least_bytes=float(least[best]),
        can_shrink=bool(least[is_allowed].min() < nbytes[best]),
    )


def _allowed(candidates: Candidates) -> np.ndarray:
    """Which candidates may be picked: those within their limits, or all if there are none."""
    within_limits = np.broadcast_to(candidates.within_limits, len(candidates)).astype(bool)
    return within_limits if within_limits.any() else np.ones_like(within_limits)


def _slices_for_main_step(chosen: Candidates, budget: Budget) -> int:
    """The slices in which the main step fits, even though another step is over the budget.

    That other step may well fit in the end, since the operands may be gone by then.
    """
    main_step = replace(chosen, others=())
    limit = np.maximum(budget.limit(main_step), least_bytes(main_step))
    return int(fewest_slices(main_step, limit)[0])


def _cycles(candidates: Candidates, target: Target, slices: np.ndarray) -> np.ndarray:
    """Each candidate's time, with its main step in so many slices."""
    one_slice = main = candidates.main
    if slicing := candidates.slicing:
        one_slice = replace(
            main,
            compute_cycles=main.compute_cycles / slices + slicing.cycles_per_slice,
            received_bytes=main.received_bytes / slices + slicing.received_per_slice,
            paired_bytes=main.paired_bytes / slices,
            copied_bytes=main.copied_bytes / slices,
            copied_runs=main.copied_runs / slices,
        )
    cycles = slices * main.count * estimated_cycles(target, one_slice)
    for step in candidates.others:
        if np.any(step.count):
            cycles = cycles + step.count * estimated_cycles(target, step)
    return np.broadcast_to(cycles, len(candidates))
