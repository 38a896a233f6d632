"""Placing operations, one after another: where each runs, and where its tensors live.

An operation runs on the chips that were in use where it was written. It sees the layouts that
earlier operations have left, and chooses those of its result and of any operand that has none yet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tileflow.compiler import replicas
from tileflow.compiler.builtins import Copying, MappingLike
from tileflow.compiler.chooser import Budget
from tileflow.compiler.drafts import filled_in
from tileflow.compiler.problems import Problem, pose
from tileflow.compiler.solver import Solution, Solver
from tileflow.errors import TileflowError
from tileflow.graph.candidates import FaultyOperation
from tileflow.graph.layouts import Layout, Placement, Site
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Operation
from tileflow.graph.programs import Program
from tileflow.graph.replication import is_shared
from tileflow.graph.statements import Application, MapLike, Statement
from tileflow.graph.storage import Storage
from tileflow.graph.tensors import Tensor, is_whole, tensor_of
from tileflow.plan.linking import Source

Chips = tuple[int, ...]
# The key of a copy is an input, the chips that load it, and the range of indices that they share.
# Replicas have no range, since each of them loads all of it.
InputCopies = dict[tuple[Variable, Chips, range | None], Source]

MOST_LOADED = 4  # chips load a whole input for a scattered slice, if at most so many times as large


@dataclass(frozen=True, eq=False)
class Placed:
    """An operation that has its site and its steps."""

    problem: Problem
    solution: Solution
    site: Site
    variables: list[Variable]  # the program's, for each of the problem's formals
    result: Variable | None = None
    moves: Sequence["Placed"] = ()  # the copies that bring operands from other chips


@dataclass(frozen=True)
class _Frame:
    """An operation's operands as its site sees them."""

    site: Site
    operands: list[Tensor]
    variables: list[Variable]  # the program's, for each operand


@dataclass
class Placer:
    program: Program
    solver: Solver
    budget_of: Callable[[Problem], Budget]
    may_copy_inputs: bool  # to every chip that needs them; this needs the whole program to be known
    # The placements that are not final yet, since another attempt at a plan may choose others.
    placements: dict[Variable, Placement] = field(default_factory=dict)
    input_copies: InputCopies = field(default_factory=dict)
    # The solver remembers an answer only while it is held, and those of `map_like` have no steps.
    _mappings: list[Placed] = field(default_factory=list)
    # An operation that laid out its operands takes the same steps when it is done again on them.
    _laid_out: dict[Problem, Solution] = field(default_factory=dict)

    def placement(self, variable: Variable) -> Placement | None:
        if variable.placement is None and variable.mapped:
            Storage.settle(self.program, variable)
        return variable.placement or self.placements.get(variable)

    def placed_or_linear(self, variable: Variable, chips: Chips | None = None) -> Placement:
        """A variable's placement. If it has none, it is now dealt linearly over these chips."""
        if (placement := self.placement(variable)) is None:
            site = self.program.site(chips or variable.chips)
            placement = self.placements[variable] = self.solver.linear(variable, site)
        return placement

    def of_operand(self, tensor: Tensor, chips: Chips) -> Placement:
        """The same, for a tensor in use on these chips. A slice does not decide for the whole."""
        is_all = tensor.size == tensor.variable.size
        return self.placed_or_linear(tensor.variable, chips if is_all else None)

    def place(self, statement: Statement) -> Placed | None:
        """Place a statement that may decide mappings. One with no steps gives None."""
        action = statement.action
        if isinstance(action, MapLike):
            self._map_like(action, statement.chips)
            return None
        assert isinstance(action, Application)
        result = None if action.result is None else action.result.variable
        operands = list(action.operands)
        if action.operation.spans_replicas:
            return self._across_replicas(action.operation, operands, statement.chips, result)
        return self.operation(action.operation, operands, statement.chips, result)

    def operation(
        self,
        operation: Operation,
        operands: list[Tensor],
        chips: Chips,
        result: Variable | None = None,
    ) -> Placed:
        operands = [self._loaded_on(chips, operand) for operand in operands]
        for operand in operands:
            if not self._is_free(operand):
                self.of_operand(operand, chips)
        updated = (self.placement(operands[place].variable) for place in operation.updated)
        chips = union(chips, *(placement.chips for placement in updated if placement))

        if frame := self._replicated(operation, operands, chips):
            return self._solve(operation, frame, result)
        site, moves = self.program.site(chips), []
        stand_ins: dict[Tensor, Tensor] = {}
        for operand in dict.fromkeys(operands):
            placement = self.placement(operand.variable)
            if placement and placement.seen_from(site) is None:
                stand_ins[operand], move = self._stand_in(operand, placement, site)
                moves.append(move)
        operands = [stand_ins.get(operand, operand) for operand in operands]
        placed = self._solve(operation, _plain_frame(site, operands), result)
        if not moves:
            return placed
        return replace(placed, moves=[self.copy(*move, chips) for move in moves])

    def _across_replicas(
        self, operation: Operation, operands: list[Tensor], chips: Chips, result: Variable | None
    ) -> Placed:
        """Such an operation sees one chip of each replica as its machine."""
        own_site, count = self.program.site(chips), self.program.replicas.count
        site = Site(tuple(range(count)), own_site.tiles, count)
        layouts = []
        for operand in operands:
            layout = self.of_operand(operand, chips).seen_from(own_site)
            if len(chips) > 1 or layout is None:
                raise TileflowError(
                    f"{operation.name} must run on the one chip that has its operands"
                )
            layouts.append(self.solver.placement(layout, site).on_machine)
        problem = pose(operation, count, replicas.stacked(operands, count), layouts)
        solution = self.solver.solve(problem, self.budget_of(problem))
        if result and (made := solution.emitted.result):
            joint = self.solver.placement(
                solution.emitted.layouts[made], self.program.site(site.chips)
            )
            if (layout := joint.seen_from(site)) is None:
                raise FaultyOperation(f"{operation.name} must map each replica's result alike")
            self.placements[result] = self.solver.placement(layout, own_site)
        variables = list(dict.fromkeys(operand.variable for operand in operands))
        return Placed(problem, solution, own_site, variables, result)

    def copy(
        self, source: Tensor, destination: Tensor, chips: Chips, is_plain: bool = False
    ) -> Placed:
        """A copy runs on the chips that hold its two sides, whichever are in use."""
        held_on = (self.of_operand(tensor, chips).chips for tensor in (source, destination))
        return self.operation(Copying(is_plain), [source, destination], union(*held_on) or chips)

    def _map_like(self, action: MapLike, chips: Chips) -> None:
        tensor, like = action.tensor, action.like
        placement = self.of_operand(like, chips)
        if is_whole(tensor) and is_whole(like):
            self.placements[tensor.variable] = placement
        else:
            operation, operands, its_chips = MappingLike(), [tensor, like], placement.site.chips
            frame = self._replicated(operation, operands, its_chips)
            frame = frame or _plain_frame(self.program.site(its_chips), operands)
            self._mappings.append(self._solve(operation, frame, None))
        if action.is_moved:
            alike = self.placements[tensor.variable]
            site = alike.site._replace(chips=chips) if len(alike.site.chips) == len(chips) else None
            self.placements[tensor.variable] = self.solver.placement(
                alike.layout, site or alike.site
            )

    def _is_free(self, operand: Tensor) -> bool:
        """Whether the operation that uses it may choose its layout."""
        is_all = operand.size == operand.variable.size
        may_choose = self.program.settings["placement"] == "kernel" and is_all
        return may_choose and self.placement(operand.variable) is None

    def _solve(self, operation: Operation, frame: _Frame, result: Variable | None) -> Placed:
        site = frame.site
        layouts = [self._layout(variable, site) for variable in frame.variables]
        problem = pose(operation, site.ipus, frame.operands, layouts)
        variables = list(dict.fromkeys(frame.variables))
        try:
            solution = self._laid_out.get(problem) or self.solver.solve(
                problem, self.budget_of(problem)
            )
        except TileflowError as error:
            names = [variable.name for variable in variables]
            error.args = filled_in(str(error), names), *error.args[1:]
            raise

        emitted = solution.emitted
        pairs = [*zip(emitted.formals, variables, strict=True), (emitted.result, result)]
        for own, variable in pairs:
            if own and variable and self.placement(variable) is None:
                self.placements[variable] = self.solver.placement(emitted.layouts[own], site)
        if None in layouts:
            layouts = [self._layout(variable, site) for variable in frame.variables]
            self._laid_out.setdefault(pose(operation, site.ipus, frame.operands, layouts), solution)
        return Placed(problem, solution, site, variables, result)

    def _layout(self, variable: Variable, site: Site) -> Layout | None:
        placement = self.placement(variable)
        return placement.seen_from(site) if placement else None

    def _loaded_on(self, chips: Chips, operand: Tensor) -> Tensor:
        """The operand, or the chips' own copy of it, if it is a constant input from elsewhere.

        To fetch it from other chips, these would have to wait until those had finished their work.
        """
        variable = operand.variable
        if not (self.may_copy_inputs and is_shared(variable) and operand.size):
            return operand
        stretch = _stretch(operand)
        key = variable, chips, stretch
        if key not in self.input_copies:
            is_wasteful = len(stretch) > MOST_LOADED * operand.size
            if is_wasteful or not self._is_open_and_elsewhere(operand, chips):
                return operand
            shape = variable.shape if len(stretch) == variable.size else (len(stretch),)
            loaded = Variable(variable.name, shape, variable.dtype, variable.graph, chips)
            self.input_copies[key] = Source(variable, loaded, stretch.start)
        loaded = self.input_copies[key].loaded
        return replace(operand, variable=loaded, offset=operand.offset - stretch.start)

    def _is_open_and_elsewhere(self, operand: Tensor, chips: Chips) -> bool:
        """Whether an operand's mapping is ours to choose, and would put it on other chips."""
        variable = operand.variable
        if not variable.is_open or self.program.settings["placement"] != "kernel":
            return False
        if placement := self.placement(variable):
            return not set(placement.chips) <= set(chips)
        return operand.size < variable.size and not set(variable.chips) <= set(chips)

    def _stand_in(
        self, operand: Tensor, placement: Placement, site: Site
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """A tensor on the site for an operand that lives elsewhere, and the copy that fills it."""
        variable = operand.variable
        name = f"{variable.name} (on IPU {', '.join(map(str, site.chips))})"
        if operand.size < variable.size:
            stand_in = tensor_of(Variable(name, operand.shape, variable.dtype, chips=site.chips))
            return stand_in, (operand, stand_in)
        moved = Variable(name, variable.shape, variable.dtype, chips=site.chips)
        if len(placement.chips) == len(site.chips):  # each tile then has one other to send to
            layout = placement.seen_from(self.program.site(placement.chips))
            assert layout is not None
            self.placements[moved] = self.solver.placement(layout, site)
        return replace(operand, variable=moved), (tensor_of(variable), tensor_of(moved))

    def _replicated(
        self, operation: Operation, operands: list[Tensor], chips: Chips
    ) -> _Frame | None:
        """The first chip's view of an operation that every chip can do alike, if it is one."""
        replication = operation.replication(len(chips), *operands) if len(chips) > 1 else None
        if replication is None:
            return None
        site = Site(chips, self.program.target.tiles, replicas=len(chips))
        cut = [x for x, is_cut in zip(operands, replication.is_cut, strict=True) if is_cut]
        whole = [x for x, is_cut in zip(operands, replication.is_cut, strict=True) if not is_cut]
        placements = [placement for x in cut if (placement := self.placement(x.variable))]

        is_data_parallel = self.program.settings["parallel"] == "data"
        follows_replicas = any(placement.site == site for placement in placements)
        if not (is_data_parallel or follows_replicas or replication.is_preferred):
            return None
        if not all(replicas.can_be_cut(operand, len(chips)) for operand in cut):
            return None
        if any(placement.seen_from(site) is None for placement in placements):
            return None
        if whole and not (is_data_parallel and self._can_copy(whole, cut, chips)):
            return None

        variables = [
            operand.variable if is_cut else self._input_copy(operand.variable, chips)
            for operand, is_cut in zip(operands, replication.is_cut, strict=True)
        ]
        return _Frame(
            site, replicas.first_parts(operands, replication.is_cut, len(chips)), variables
        )

    def _can_copy(self, whole: list[Tensor], cut: list[Tensor], chips: Chips) -> bool:
        """Whether each chip can have these operands from the start: they are constant inputs."""
        for operand in whole:
            variable = operand.variable
            is_also_cut = any(other.variable is variable for other in cut)
            is_available = self._is_free(operand) or (variable, chips, None) in self.input_copies
            if not is_shared(variable) or is_also_cut or not is_available:
                return False
        return self.may_copy_inputs

    def _input_copy(self, variable: Variable, chips: Chips) -> Variable:
        key = variable, chips, None
        if key not in self.input_copies:
            self.input_copies[key] = Source(variable, replicas.copy_for_each_chip(variable, chips))
        return self.input_copies[key].loaded


def _stretch(tensor: Tensor) -> range:
    """The indices of a view in its variable if they have no gaps, and else all the variable's."""
    axes = zip(tensor.shape, tensor.strides, strict=True)
    reaches = [(size - 1) * stride for size, stride in axes]
    if sum(map(abs, reaches)) + 1 != tensor.size:
        return range(tensor.variable.size)
    start = tensor.offset + sum(reach for reach in reaches if reach < 0)
    return range(start, start + tensor.size)


def _plain_frame(site: Site, operands: list[Tensor]) -> _Frame:
    return _Frame(site, operands, [operand.variable for operand in operands])


def union(*chips: Chips) -> Chips:
    return chips[0] if len(chips) == 1 else tuple(sorted(set().union(*chips)))
