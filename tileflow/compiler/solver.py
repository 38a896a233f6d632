"""From a problem and a budget to the steps of an operation. Nothing is worked out twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tileflow.compiler.chooser import Aim, Budget, Pick, pick
from tileflow.compiler.drafts import Draft, Emitted
from tileflow.compiler.problems import Problem, pose
from tileflow.errors import TileflowError
from tileflow.graph.candidates import Candidates, Choice
from tileflow.graph.layouts import Layout, Placement, Site
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Operation, Variant
from tileflow.graph.tensors import Tensor
from tileflow.plan.routines import routine_cycles, routine_link_cycles, routine_peak_bytes
from tileflow.targets import Target

STEP_EFFORT = 300  # lowering any step takes about as long as so many more tiles would add


@dataclass(frozen=True, eq=False)
class Solution:
    method: Problem  # the problem, with the variant that was chosen as its operation
    pick: Pick | None  # or None if that has no candidates
    emitted: Emitted
    aim: Aim  # under which the operations that it calls were chosen
    has_alternatives: bool = False  # variants or more candidates, which might need less memory


@dataclass
class Solver:
    machine: Target
    settings: dict[str, Any]
    effort: int = 0  # spent on lowering so far, as steps times tiles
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
        key = variable.size, variable.dtype.itemsize, site.ipus * site.tiles
        if key not in self._linear:
            self._linear[key] = Layout.linear(*key)
        return self.placement(self._linear[key], site)

    def forget_candidates(self) -> None:
        self._candidates.clear()
        self._solutions.clear()

    def room(self, problem: Problem, aim: Aim) -> Budget:
        """The bytes that a tile has beside its share of the operands, if nothing else is live."""
        target = self.target(problem.ipus)
        share = problem.operand_bytes / target.total_tiles
        return Budget(aim.tile_memory - target.reserved_memory - share, aim)

    def solve(self, problem: Problem, budget: Budget) -> Solution:
        if (solution := self._solutions.get((problem, budget))) is None:
            solution = self._solutions[problem, budget] = self._solve(problem, budget)
        return solution

    def _solve(self, problem: Problem, budget: Budget) -> Solution:
        variants = self._variants(problem)
        if len(variants) > 1:
            return replace(self._best_variant(problem, variants, budget), has_alternatives=True)
        return self._solve_method(replace(problem, operation=variants[0].operation), budget)

    def slice_again(self, solution: Solution, budget: Budget) -> Solution:
        """The same spreading, with the same layouts, in the slices that another budget needs."""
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
        return problem.operation.variants(draft, *draft.operands)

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

        The queue has the best rank that each could have. One whose estimate turns out to count
        against it goes back in the queue, and so is planned only if none of the others is better.
        """
        best, best_rank = None, (np.inf, np.inf)
        refusals: dict[int, TileflowError] = {}
        link_cycles: dict[str | None, int] = {}  # by `link_traffic`
        queue = sorted((0.0, each.least_cycles, number) for number, each in enumerate(variants))
        while queue:
            least_against, least_cycles, number = heappop(queue)
            traffic = variants[number].link_traffic
            if best_rank <= (least_against, least_cycles + link_cycles.get(traffic, 0)):
                continue
            method = replace(problem, operation=variants[number].operation)
            try:
                against = _against(self._pick(method, budget), budget)
                if against > least_against:
                    heappush(queue, (against, least_cycles, number))
                    continue
                solution = self._solve_alone(method, budget)
            except TileflowError as refusal:  # as of a pinned partition that this one cannot have
                refusals[number] = refusal
                continue
            if traffic is not None and traffic not in link_cycles:
                routine, site = solution.emitted.routine, self._first_chips(problem.ipus)
                link_cycles[traffic] = routine_link_cycles(routine, site, self.machine)
            if (rank := self._rank(solution, budget)) < best_rank:
                best, best_rank = solution, rank
        if best is None:
            raise refusals[min(refusals)]
        return best

    def _solve_alone(self, method: Problem, budget: Budget) -> Solution:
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

    def _rank(self, solution: Solution, budget: Budget) -> tuple[float, float]:
        """A sort key for variants: the bytes that count against one, and then its cycles."""
        routine, ipus = solution.emitted.routine, solution.method.ipus
        over_capacity = routine_peak_bytes(routine) - budget.aim.tile_memory
        against = _against(solution.pick, budget)
        site = self._first_chips(ipus)
        return max(over_capacity, against), routine_cycles(routine, site, self.machine)

    def _pick(self, method: Problem, budget: Budget) -> Pick | None:
        target, candidates = self.target(method.ipus), self._offered(method, "candidates")
        if candidates is None:
            return None
        best = pick(candidates, target, budget)
        if not (best.excess or best.slices > 1 or budget.aim.is_frugal):
            return best
        more = self._offered(method, "more_candidates")
        picks = [best] if more is None else [best, pick(more, target, budget)]
        return min(picks, key=lambda each: each.rank(budget))

    def _offered(self, method: Problem, kind: str) -> Candidates | None:
        if (method, kind) not in self._candidates:
            draft = self._draft(method)
            self._candidates[method, kind] = getattr(method.operation, kind)(draft, *draft.operands)
        return self._candidates[method, kind]

    def _choice(self, method: Problem, chosen: Pick | None) -> Choice:
        return chosen.choice(self.target(method.ipus)) if chosen else Choice()

    def _emit(self, method: Problem, chosen: Pick | None, aim: Aim) -> Emitted:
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


def _against(chosen: Pick | None, budget: Budget) -> float:
    """The bytes that count against a variant by its estimate."""
    return chosen.rank(budget)[0] if chosen else 0
