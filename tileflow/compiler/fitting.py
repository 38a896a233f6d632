"""Planning a whole program so that it fits.

1. The first attempt lets each operation take the fastest spreading that would fit by itself.
2. Where the program then overfills a tile, the operations at those steps get tighter budgets, and
   it is planned again. This is a *descent*, which ends when nothing at the peak can shrink.
3. A second descent starts from the spreadings that need the least memory.
4. Estimates are not exact, so a descent that aims at some other size of memory can end lower. A
   near miss is therefore tried again with other aims. That is what keeps a program that fits in
   less memory from being refused in more.
5. Rearranged copies and copies of inputs buy speed with memory, so all that is repeated without.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tileflow.compiler.attempts import Attempt, attempt
from tileflow.compiler.chooser import Aim, Budget
from tileflow.compiler.placing import InputCopies, Placed, Placer
from tileflow.compiler.problems import Problem
from tileflow.compiler.solver import STEP_EFFORT, Solver
from tileflow.errors import TileflowError
from tileflow.graph.programs import Program
from tileflow.graph.statements import Application, MapLike, Statement
from tileflow.graph.steps import Copy
from tileflow.plan.lowering import Routine
from tileflow.plan.routines import routine_cycles
from tileflow.progress import activity, counted

MOST_ROUNDS = 10  # of tightening, from each start
# Estimates are not exact, so a budget may need to fall by more than the bytes that were over.
# Each further round asks for at least so much more of a tile's memory.
LEAST_CUT = 1 / 256
# Other aims are tried if the nearest miss is within this factor of the room on a tile. They are
# spaced by a constant ratio, and stop after a few seconds' worth of effort, in steps times tiles.
NEAR_MISS = 1.25
AIM_RATIO = 1.01
OTHER_AIMS = 30  # on each side of the real size
MOST_EFFORT = 300_000


def first_aim(program: Program) -> Aim:
    """The machine's own memory, and the program's cap on temporaries if it has one."""
    tile_memory, share = program.target.tile_memory, program.memory_proportion
    return Aim(tile_memory, temporary_bytes=np.inf if share is None else share * tile_memory)


@dataclass
class Budgets:
    """The budget of each kind of operation. Equal layers share one, and so stay equal."""

    solver: Solver
    aim: Aim
    limits: dict[object, float] = field(default_factory=dict)  # in bytes, by kind

    def of(self, problem: Problem) -> Budget:
        room = self.solver.room(problem, self.aim)
        return replace(room, nbytes=min(room.nbytes, self.limits.get(problem.kind, np.inf)))

    def tightened(self, failed: Attempt, least_cut: float) -> "Budgets | None":
        """Budgets that leave room where an attempt had none, or None if nothing can shrink."""
        over = failed.memory.fullest.max(axis=1) - self.aim.tile_memory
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
        self._input_copies: InputCopies = {}
        self._tried: list[Placed | None] = []  # held, so that the solver remembers their steps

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
        alone = self._solver.room(problem, first_aim(self._program))
        other_inputs = max(0, self._program.input_bytes - problem.operand_bytes)
        return replace(alone, nbytes=alone.nbytes - other_inputs / target.total_tiles)

    def cycles_alone(self, statements: Sequence[Statement]) -> np.ndarray:
        """Place some statements for a trial, as a first attempt would, and time each of them."""
        program, budgets = self._program, Budgets(self._solver, first_aim(self._program))
        placer = Placer(program, self._solver, budgets.of, may_copy_inputs=False)
        deciding = [each for each in statements if isinstance(each.action, Application | MapLike)]
        with activity("balancing the stages"):
            placed = {each: placer.place(each) for each in counted(deciding, "operation")}
        for each in statements:
            if isinstance(copy := each.action, Copy):
                placed[each] = placer.copy(copy.source, copy.destination, each.chips, copy.is_plain)
        self._tried = [placed.get(each) for each in statements]
        cycles = cache(partial(routine_cycles, machine=program.target))
        return np.array(
            [cycles(x.solution.emitted.routine, x.site) if x else 0 for x in self._tried]
        )

    def try_plan(self) -> Attempt:
        """The first attempt that fits, or else the one that comes nearest. Nothing is settled."""
        search = _Search(self._program, self._solver, self._settled, self._input_copies)
        # The rest of an open loop could yet write an input, which a copy would miss next turn.
        search.may_copy_inputs = not self._program.is_in_loop
        return search.best_attempt()

    def plan(self) -> Attempt:
        """The same, with every layout made final."""
        best = self.try_plan()
        _make_final(best.placer)
        self._settled, self._input_copies = best.operations, best.placer.input_copies
        self._solver.forget_candidates()
        self._tried = []
        return best


@dataclass
class _Search:
    """The attempts at one plan."""

    program: Program
    solver: Solver
    settled: list[Placed | None]
    input_copies: InputCopies  # that the settled operations use
    may_copy_inputs: bool = True
    has_plain_copies: bool = False
    _attempts: int = 0  # so far
    _lowered: dict[Any, Routine] = field(default_factory=dict)  # the program's own compute sets
    _recent: deque[Attempt] = field(default_factory=lambda: deque(maxlen=1))

    def best_attempt(self) -> Attempt:
        may_copy_inputs, best = self.may_copy_inputs, self._best_with_or_without_input_copies()
        if best.memory.fits or best.memory.is_hopeless or not self.solver.has_weighed_copies:
            return best
        self.may_copy_inputs, self.has_plain_copies = may_copy_inputs, True
        return min(best, self._best_with_or_without_input_copies(), key=_peak)

    def _best_with_or_without_input_copies(self) -> Attempt:
        best = self._best_of_descents()
        has_copied_inputs = len(best.placer.input_copies) > len(self.input_copies)
        if best.memory.fits or not has_copied_inputs:
            return best
        self.may_copy_inputs = False
        return min(best, self._best_of_descents(), key=_peak)

    def _best_of_descents(self) -> Attempt:
        aim = first_aim(self.program)
        best = self._attempt(Budgets(self.solver, aim))
        if best.memory.fits or best.memory.is_hopeless:
            return best
        best = self._improved(best, [aim], first=best)
        best = best if best.memory.fits else self._improved(best, [replace(aim, is_frugal=True)])
        return self._improved(best, self._other_aims()) if self._is_near_miss(best) else best

    def _improved(
        self, best: Attempt, aims: Iterable[Aim], first: Attempt | None = None
    ) -> Attempt:
        """The first attempt that fits in descents with these aims, or else the nearest so far."""
        for aim in aims:
            for each in self._descent(aim, first):
                best = min(best, each, key=_peak)
                if best.memory.fits:
                    return best
        return best

    def _is_near_miss(self, best: Attempt) -> bool:
        target = self.program.target
        has_choices = any(each and each.solution.pick for each in best.operations)
        room = target.tile_memory - target.reserved_memory
        return has_choices and room < _peak(best) - target.reserved_memory <= NEAR_MISS * room

    def _other_aims(self) -> Iterator[Aim]:
        target = self.program.target
        self._recent = deque(maxlen=None)  # neighbouring aims have most of their steps in common
        last_effort = self.solver.effort + MOST_EFFORT
        # The sizes are powers of one ratio, so machines of nearly one size try the same ones.
        nearest = round(math.log(target.tile_memory - target.reserved_memory, AIM_RATIO))
        for distance in sorted(range(-OTHER_AIMS, OTHER_AIMS + 1), key=abs):
            if self.solver.effort < last_effort:
                size = target.reserved_memory + int(AIM_RATIO ** (nearest + distance))
                yield replace(first_aim(self.program), tile_memory=size)

    def _descent(self, aim: Aim, first: Attempt | None) -> Iterator[Attempt]:
        """`first` is its first attempt, if that has been made."""
        budgets: Budgets | None = Budgets(self.solver, aim)
        for number in range(MOST_ROUNDS):
            if budgets is None:
                return
            try:
                latest = first if first and not number else self._attempt(budgets)
            except TileflowError:  # as of more slices than can be planned
                return
            yield latest
            budgets = budgets.tightened(latest, number * LEAST_CUT * aim.tile_memory)

    def _attempt(self, budgets: Budgets) -> Attempt:
        budgets = replace(budgets, aim=replace(budgets.aim, has_plain_copies=self.has_plain_copies))
        placer = Placer(self.program, self.solver, budgets.of, self.may_copy_inputs)
        placer.input_copies |= self.input_copies
        self._attempts += 1
        with activity(f"attempt {self._attempts} to fit"):
            made = attempt(placer, self.settled, self._lowered)
        self._recent.append(made)  # the solver remembers steps only while an attempt holds them
        self.solver.effort += STEP_EFFORT * (1 + len(made.schedule.steps) // 16)
        return made


def _peak(made: Attempt) -> int:
    return made.memory.peak


def _make_final(placer: Placer) -> None:
    for variable, placement in placer.placements.items():
        variable.placement = placement
    placer.placements.clear()
