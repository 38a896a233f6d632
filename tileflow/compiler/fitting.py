"""Planning a whole program so that it fits.

The first attempt lets each operation take the fastest spreading that would fit by itself. Where
the program then overfills a tile, the operations at those steps get tighter budgets, and it is
planned again. If that is not enough, it starts over with the spreadings that need least memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tileflow.compiler.attempts import Attempt, attempt
from tileflow.compiler.chooser import Budget
from tileflow.compiler.placing import Placed, Placer
from tileflow.compiler.problems import Problem
from tileflow.compiler.solver import Solver
from tileflow.errors import TileflowError
from tileflow.graph.mappings import Variable
from tileflow.graph.programs import Program
from tileflow.plan.lowering import Routine

MOST_ROUNDS = 10  # of tightening, from each start
# Estimates are not exact, so a budget may need to fall by more than the bytes that were over.
# Each further round asks for at least so much more of a tile's memory.
LEAST_CUT = 1 / 256


@dataclass
class Budgets:
    """The budget of each kind of operation. Equal layers share one, and so stay equal."""

    solver: Solver
    is_frugal: bool = False
    limits: dict[object, float] = field(default_factory=dict)  # in bytes, by kind

    def of(self, problem: Problem) -> Budget:
        nbytes = min(self.solver.room(problem), self.limits.get(problem.kind, np.inf))
        return Budget(nbytes, self.is_frugal)

    def tightened(self, failed: Attempt, least_cut: float) -> "Budgets | None":
        """Budgets that leave room where an attempt had none, or None if nothing can shrink."""
        over = failed.memory.fullest.max(axis=1) - failed.schedule.target.tile_memory
        limits = dict(self.limits)
        for step in np.flatnonzero(over > 0):
            placed = failed.owners[step]
            if placed is None or (pick := placed.solution.pick) is None:
                continue
            can_shrink = pick.can_shrink or placed.solution.has_alternatives
            if can_shrink and not pick.excess:
                limit = pick.nbytes - max(over[step], least_cut)
                kind = placed.problem.kind
                limits[kind] = min(limit, limits.get(kind, np.inf))
        return replace(self, limits=limits) if limits != self.limits else None


class Compiler:
    """Places a program's operations: all of them for a plan, or as many as a question needs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._solver = Solver(program.target, program.settings)
        # The first operations, whose layouts someone has seen. Only their slices can still change.
        self._settled: list[Placed | None] = []
        self._input_copies: dict[Any, Variable] = {}

    def settle(self, operations: int) -> None:
        """Place the first operations now, without knowing what follows, and for good."""
        placer = Placer(self._program, self._solver, self._budget_so_far, may_copy_inputs=False)
        for statement in self._program.operations[len(self._settled) : operations]:
            placed = placer.place(statement)
            self._settled.append(placed)
            _make_final(placer)

    def _budget_so_far(self, problem: Problem) -> Budget:
        """Any input may be needed later, so each is taken to be live."""
        target = self._program.target
        room = target.tile_memory - target.reserved_memory
        beside_inputs = room - self._program.input_bytes / target.total_tiles
        return Budget(min(self._solver.room(problem), beside_inputs))

    def plan(self) -> Attempt:
        """The first attempt that fits, or else the one that comes nearest."""
        best = None
        for each in self._attempts():
            if best is None or each.memory.peak < best.memory.peak:
                best = each
            if each.memory.fits:
                break
        assert best is not None
        _make_final(best.placer)
        self._settled, self._input_copies = best.operations, best.placer.input_copies
        self._solver.forget_candidates()
        return best

    def _attempts(self) -> Iterator[Attempt]:
        lowered: dict[Any, Routine] = {}
        for may_copy_inputs in True, False:
            first = self._attempt(Budgets(self._solver), may_copy_inputs, lowered)
            yield first
            if not first.memory.is_hopeless:
                yield from self._tighter_attempts(first, may_copy_inputs, lowered)
            if len(first.placer.input_copies) == len(self._input_copies):
                return  # no input was copied, so there is nothing to gain by forbidding it

    def _tighter_attempts(
        self, first: Attempt, may_copy_inputs: bool, lowered: dict[Any, Routine]
    ) -> Iterator[Attempt]:
        for is_frugal in False, True:
            budgets: Budgets | None = Budgets(self._solver, is_frugal)
            latest = None if is_frugal else first
            for number in range(MOST_ROUNDS):
                if budgets and latest:
                    least_cut = number * LEAST_CUT * self._program.target.tile_memory
                    budgets = budgets.tightened(latest, least_cut)
                if budgets is None:
                    break
                try:
                    latest = self._attempt(budgets, may_copy_inputs, lowered)
                except TileflowError:  # as of more slices than can be planned
                    break
                yield latest

    def _attempt(
        self, budgets: Budgets, may_copy_inputs: bool, lowered: dict[Any, Routine]
    ) -> Attempt:
        placer = Placer(self._program, self._solver, budgets.of, may_copy_inputs)
        placer.input_copies |= self._input_copies
        return attempt(placer, self._settled, lowered)


def _make_final(placer: Placer) -> None:
    for variable, placement in placer.placements.items():
        variable.placement = placement
    placer.placements.clear()
