"""The chooser: of an operation's candidates, the fastest that stays within a budget of bytes.

For each candidate it finds the fewest slices that fit, and prices the steps in those slices as the
plan would. If no candidate fits, it takes the one that comes nearest.
"""

from dataclasses import dataclass, replace

import numpy as np

from tileflow.compiler.slicing import fewest_slices, least_bytes, needed_bytes, slices_to_plan
from tileflow.graph.candidates import Candidates, Choice
from tileflow.plan.prices import estimated_cycles
from tileflow.targets import Target


@dataclass(frozen=True)
class Aim:
    """What one attempt at a whole plan is after."""

    tile_memory: int  # that it tries to fit, which is usually the machine's
    is_frugal: bool = False  # take the spreadings that can need the least, however slow they are


@dataclass(frozen=True)
class Budget:
    """What an operation may hold on a tile, beside an even share of its operands."""

    nbytes: float
    aim: Aim


@dataclass(frozen=True)
class Pick:
    """The best of some candidates. Bytes and cycles are estimates."""

    candidate: Candidates  # just that one
    slices: int
    nbytes: float  # that it needs
    excess: float  # the bytes by which that is over the budget
    cycles: float
    least_bytes: float  # that it could do with, in more slices
    can_shrink: bool  # whether a smaller budget could lead to a pick that needs less

    def rank(self, budget: Budget) -> tuple[float, float]:
        """A sort key: the bytes that count against it, and then its cycles."""
        return self.least_bytes if budget.aim.is_frugal else self.excess, self.cycles

    def choice(self, target: Target) -> Choice:
        """What the operation is told."""
        fits = not self.excess
        options = {name: column[0].tolist() for name, column in self.candidate.options.items()}
        return Choice(options, slices_to_plan(target, self.candidate, self.slices, fits), fits)


def pick(candidates: Candidates, target: Target, budget: Budget) -> Pick:
    least = least_bytes(candidates)
    slices = fewest_slices(candidates, np.maximum(budget.nbytes, least))
    nbytes = needed_bytes(candidates, slices)
    excess = np.maximum(nbytes - budget.nbytes, 0)
    cycles = _cycles(candidates, target, slices)

    is_allowed = np.broadcast_to(candidates.within_limits, len(candidates))
    if not is_allowed.any():
        is_allowed = ~is_allowed
    against = least if budget.aim.is_frugal else excess
    best = int(np.lexsort((cycles, against, ~is_allowed))[0])  # the last key counts most
    chosen = candidates.only(best)
    return Pick(
        candidate=chosen,
        slices=_slices_for_main_step(chosen, budget) if excess[best] else int(slices[best]),
        nbytes=float(nbytes[best]),
        excess=float(excess[best]),
        cycles=float(cycles[best]),
        least_bytes=float(least[best]),
        can_shrink=bool(least[is_allowed].min() < nbytes[best]),
    )


def _slices_for_main_step(chosen: Candidates, budget: Budget) -> int:
    """The slices in which the main step fits, even though another step is over the budget.

    That other step may well fit in the end, since the operands may be gone by then.
    """
    main_step = replace(chosen, others=())
    return int(fewest_slices(main_step, np.maximum(budget.nbytes, least_bytes(main_step)))[0])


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
        )
    cycles = slices * main.count * estimated_cycles(target, one_slice)
    for step in candidates.others:
        cycles = cycles + step.count * estimated_cycles(target, step)
    return np.broadcast_to(cycles, len(candidates))
