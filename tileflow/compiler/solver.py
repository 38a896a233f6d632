"""From a problem and a budget to the steps of an operation. Nothing is worked out twice.

`Solver.solve` goes through three stages:

1. It asks the operation for its variants. Most have just one. A *method* is the problem with one
   variant in the place of its operation.
2. It asks a method for its candidates, and the chooser picks one by their estimates.
3. The method emits that choice into a draft, which is lowered to supersteps.

Several variants each go through stages 2 and 3, and are compared by their real cycles and bytes.

There are two other ways in. `slice_again` keeps a spreading whose layouts are settled, and changes
only its slices. `decide` picks for an operation that another one calls from its `emit`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tileflow.compiler.builtins import Copying
from tileflow.compiler.checks import checked_candidates, checked_variants
from tileflow.compiler.chooser import Aim, Budget, Pick, Rank, pick, with_code
from tileflow.compiler.drafts import Draft, Emitted
from tileflow.compiler.problems import Problem, pose
from tileflow.compiler.variants import VariantQueue
from tileflow.errors import TileflowError
from tileflow.graph.candidates import Candidates, Choice, FaultyOperation
from tileflow.graph.layouts import Layout, Placement, Site
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Operation, Variant
from tileflow.graph.tensors import Tensor
from tileflow.plan.routines import routine_cycles, routine_link_cycles, routine_peak_bytes
from tileflow.targets import Target

STEP_EFFORT = 300  # lowering any step takes about as long as so many more tiles would add


@dataclass(frozen=True, eq=False)
class Solution:
    """A problem's steps under one budget, and the decisions that led to them."""

    method: Problem  # the problem, with the variant that was chosen as its operation
    pick: Pick | None  # or None if that has no candidates
    emitted: Emitted
    aim: Aim  # under which the operations that it calls were chosen
    has_alternatives: bool = False  # variants or more candidates, which might need less memory


@dataclass
class Solver:
    """Solves the problems of one program, and remembers the answers between attempts at it."""

    machine: Target
    settings: dict[str, Any]
    effort: int = 0  # spent on lowering so far, as steps times tiles
    has_weighed_copies: bool = False  # some copy had a choice of routes
    _targets: dict[int, Target] = field(default_factory=dict)
    _candidates: dict[tuple[Problem, str], Candidates | None] = field(default_factory=dict)
    _placements: dict[tuple[Layout, Site], Placement] = field(default_factory=dict)
    _linear: dict[tuple[int, int, int], Layout] = field(default_factory=dict)
    # Steps are large, so they are kept only while some attempt at a plan uses them.
    _solutions: WeakValueDictionary[Any, Solution] = field(default_factory=WeakValueDictionary)
    _emitted: WeakValueDictionary[Any, Emitted] = field(default_factory=WeakValueDictionary)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph can be sent to another process, and what is remembered here stays behind."""
        return Solver, (self.machine, self.settings)

    def target(self, ipus: int) -> Target:
        """So many chips, as a machine of their own."""
        if ipus not in self._targets:
            is_all = ipus == self.machine.ipus
            self._targets[ipus] = self.machine if is_all else replace(self.machine, ipus=ipus)
        return self._targets[ipus]

    def placement(self, layout: Layout, site: Site) -> Placement:
        """Equal placements are one object, which works out what is asked of it once."""
        return self._placements.setdefault((layout, site), Placement(layout, site))

    def linear(self, variable: Variable, site: Site) -> Placement:
        """The placement of a variable that nothing has mapped: even runs over a site's tiles."""
        key = variable.size, variable.dtype.itemsize, site.ipus * site.tiles
        if key not in self._linear:
            self._linear[key] = Layout.linear(*key)
        return self.placement(self._linear[key], site)

    def forget_candidates(self) -> None:
        """Free the memory that only the search for a plan needs."""
        self._candidates.clear()
        self._solutions.clear()

    def room(self, problem: Problem, aim: Aim) -> Budget:
        """The bytes that a tile has beside its share of the operands, if nothing else is live."""
        target = self.target(problem.ipus)
        share = problem.operand_bytes / target.total_tiles
        return Budget(aim.tile_memory - target.reserved_memory - share, aim)

    def solve(self, problem: Problem, budget: Budget) -> Solution:
        """The steps of the fastest spreading that fits the budget, or of the nearest miss."""
        if (solution := self._solutions.get((problem, budget))) is None:
            solution = self._solutions[problem, budget] = self._solve_afresh(problem, budget)
        return solution

    def _solve_afresh(self, problem: Problem, budget: Budget) -> Solution:
        variants = self._variants(problem)
        if len(variants) > 1:
            return replace(self._best_variant(problem, variants, budget), has_alternatives=True)
        return self._solve_method(replace(problem, operation=variants[0].operation), budget)

    def slice_again(self, solution: Solution, budget: Budget) -> Solution:
        """The same spreading, with the same layouts, in the slices that another budget needs."""
        if budget.aim.has_plain_copies and not solution.aim.has_plain_copies:
            aim = replace(solution.aim, has_plain_copies=True)
            emitted = self._emit(solution.method, solution.pick, aim)
            solution = replace(solution, emitted=emitted, aim=aim)
        if solution.pick is None:
            return solution
        if (again := self._solutions.get((solution, budget))) is None:
            method = solution.method
            chosen = pick(solution.pick.candidate, self.target(method.ipus), budget)
            again = Solution(method, chosen, self._emit(method, chosen, solution.aim), solution.aim)
            self._solutions[solution, budget] = again
        return again

    def _variants(self, problem: Problem) -> Sequence[Variant]:
        draft = self._draft(problem)
        variants = problem.operation.variants(draft, *draft.operands)
        return checked_variants(variants, f"{type(problem.operation).__name__}.variants")

    def _solve_method(self, method: Problem, budget: Budget) -> Solution:
        chosen = self._pick(method, budget)
        has_more = type(method.operation).more_candidates is not Operation.more_candidates
        return Solution(
            method, chosen, self._emit(method, chosen, budget.aim), budget.aim, has_more
        )

    def _best_variant(
        self, problem: Problem, variants: Sequence[Variant], budget: Budget
    ) -> Solution:
        """Plan the variants in full, the most promising first, and keep the best.

        A variant may refuse the problem, as when it cannot have a pinned partition. That is an
        error only if they all do.
        """
        best, best_rank = None, Rank(np.inf, np.inf)
        refusals: dict[int, TileflowError] = {}
        queue = VariantQueue(variants)
        while waiting := queue.next_to_beat(best_rank):
            variant = variants[waiting.number]
            method = replace(problem, operation=variant.operation)
            try:
                penalty_bytes = _penalty_bytes(self._pick(method, budget), budget)
                # Its estimate is worse than the bound that it waited with, so another variant may
                # now be more promising. It waits again, which may spare planning it.
                if penalty_bytes > waiting.bound.penalty_bytes:
                    queue.put_back(waiting, penalty_bytes)
                    continue
                solution = self._solve_to_fit_alone(method, budget)
            except FaultyOperation:
                raise
            except TileflowError as refusal:
                refusals[waiting.number] = refusal
                continue
            if variant.link_traffic is not None and variant.link_traffic not in queue.link_cycles:
                queue.link_cycles[variant.link_traffic] = self._link_cycles(solution)
            if (rank := self._rank(solution, budget)) < best_rank:
                best, best_rank = solution, rank
        if best is None:
            raise refusals[min(refusals)]
        return best

    def _solve_to_fit_alone(self, method: Problem, budget: Budget) -> Solution:
        """Solve a variant, and once more if it overfills a tile by itself against its estimate.

        Otherwise a few bytes too many would lose it the comparison with a much slower one.
        """
        solution = self._solve_method(method, budget)
        over_capacity = routine_peak_bytes(solution.emitted.routine) - budget.aim.tile_memory
        chosen = solution.pick
        if over_capacity <= 0 or chosen is None or chosen.excess or not chosen.can_shrink:
            return solution
        return self._solve_method(method, replace(budget, nbytes=chosen.nbytes - over_capacity))

    def _first_chips(self, ipus: int) -> Site:
        return Site(tuple(range(ipus)), self.machine.tiles)

    def _link_cycles(self, solution: Solution) -> int:
        site = self._first_chips(solution.method.ipus)
        return routine_link_cycles(solution.emitted.routine, site, self.machine)

    def _rank(self, solution: Solution, budget: Budget) -> Rank:
        """The rank of a variant that has been planned, from its real steps."""
        routine, site = solution.emitted.routine, self._first_chips(solution.method.ipus)
        over_capacity = routine_peak_bytes(routine) - budget.aim.tile_memory
        penalty_bytes = max(over_capacity, _penalty_bytes(solution.pick, budget))
        return Rank(penalty_bytes, routine_cycles(routine, site, self.machine))

    def _pick(self, method: Problem, budget: Budget) -> Pick | None:
        """The best of a method's candidates, or None if it offers no choice.

        Its `more_candidates` count only when memory is short: if the best of the others needs
        slices or does not fit, or if the aim is frugal.
        """
        is_copy = isinstance(method.operation, Copying)
        if is_copy and budget.aim.has_plain_copies:
            return None
        target, candidates = self.target(method.ipus), self._offered(method, "candidates")
        if candidates is None:
            return None
        self.has_weighed_copies |= is_copy
        best = pick(candidates, target, budget)
        if not (best.excess or best.slices > 1 or budget.aim.is_frugal):
            return best
        more = self._offered(method, "more_candidates")
        picks = [best] if more is None else [best, pick(more, target, budget)]
        return min(picks, key=lambda each: each.rank(budget))

    def _offered(self, method: Problem, kind: str) -> Candidates | None:
        """What an operation's `candidates` or `more_candidates`, as `kind` names, returns."""
        if (method, kind) not in self._candidates:
            draft, operation = self._draft(method), method.operation
            offered = getattr(operation, kind)(draft, *draft.operands)
            full_name = f"{type(operation).__name__}.{kind}"
            checked = checked_candidates(offered, full_name)
            self._candidates[method, kind] = None if checked is None else with_code(checked)
        return self._candidates[method, kind]

    def _choice(self, method: Problem, chosen: Pick | None) -> Choice:
        return chosen.choice(self.target(method.ipus)) if chosen else Choice()

    def _emit(self, method: Problem, chosen: Pick | None, aim: Aim) -> Emitted:
        """The steps of a choice, which many budgets may share.

        They depend on the aim only if the operation calls another that has a choice of its own.
        """
        choice = self._choice(method, chosen)
        for_any_aim = method, repr(choice)
        for_this_aim = for_any_aim, aim
        if emitted := self._emitted.get(for_any_aim) or self._emitted.get(for_this_aim):
            return emitted
        inner = _InnerOperations(self, aim)
        draft = Draft(method, self.target(method.ipus), self.settings, inner.emit)
        result = method.operation.emit(draft, choice, *draft.operands)
        emitted = draft.finish(method.operation, result)
        self._emitted[for_this_aim if inner.had_a_choice else for_any_aim] = emitted
        self.effort += len(emitted.routine.steps) * (draft.target.total_tiles + STEP_EFFORT)
        return emitted

    def decide(self, problem: Problem, aim: Aim) -> tuple[Operation, Choice]:
        """The variant and the spreading for a problem, as if nothing else were live."""
        budget, variants = self.room(problem, aim), self._variants(problem)
        if len(variants) > 1:
            method = self._best_variant(problem, variants, budget).method
        else:
            method = replace(problem, operation=variants[0].operation)
        return method.operation, self._choice(method, self._pick(method, budget))

    def _draft(self, problem: Problem) -> Draft:
        """A scratch graph in which to ask an operation for its variants or its candidates."""
        inner = _InnerOperations(self, Aim(self.machine.tile_memory))
        return Draft(problem, self.target(problem.ipus), self.settings, inner.emit)


@dataclass
class _InnerOperations:
    """Emits the operations that another one calls, at once and into the same draft."""

    solver: Solver
    aim: Aim
    had_a_choice: bool = False

    def emit(self, draft: Draft, operation: Operation, operands: Sequence[Tensor]) -> Any:
        layouts = [None if draft.may_place(each) else each.variable.layout for each in operands]
        problem = pose(operation, draft.target.ipus, operands, layouts)
        method, choice = self.solver.decide(problem, self.aim)
        self.had_a_choice |= method != operation or choice != Choice()
        return method.emit(draft, choice, *operands)


def _penalty_bytes(chosen: Pick | None, budget: Budget) -> float:
    """The bytes that count against a variant by its estimate."""
    return chosen.rank(budget).penalty_bytes if chosen else 0
