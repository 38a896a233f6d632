"""One attempt at a plan: the whole program, with its operations placed under some budgets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tileflow.compiler.builtins import STEP_NAME, Branching
from tileflow.compiler.drafts import filled_in
from tileflow.compiler.layer_errors import Outline
from tileflow.compiler.placing import Chips, Placed, Placer, union
from tileflow.errors import TileflowError
from tileflow.graph.mappings import Variable
from tileflow.graph.names import Names
from tileflow.graph.operations import Operation
from tileflow.graph.programs import MAX_TILE_STEPS
from tileflow.graph.statements import Application, HostCall, Repeat, Statement, Stream
from tileflow.graph.steps import ComputeSet, Copy
from tileflow.graph.tensors import Tensor, is_whole
from tileflow.plan.linking import Block, Invocation, Linker, Source
from tileflow.plan.lowering import Routine, lower, lower_host_step
from tileflow.plan.memory import Memory
from tileflow.plan.schedules import COMPUTE_SET, Schedule
from tileflow.progress import counted


@dataclass(frozen=True)
class Attempt:
    placer: Placer
    operations: list[Placed | None]  # for each of the program's
    schedule: Schedule
    memory: Memory
    owners: list[Placed | None]  # the operation that each step belongs to
    choices: dict[str, dict[str, Any]]
    advice: list[str]
    outline: Outline


def attempt(placer: Placer, settled: list[Placed | None], lowered: dict[Any, Routine]) -> Attempt:
    """Plan a program, whose first operations may be `settled`: their layouts are final.

    `lowered` keeps the program's own compute sets from one attempt to the next.
    """
    program, size = placer.program, _Size()
    operations = [each and _sliced_again(each, placer) for each in settled]
    for statement in counted(program.operations[len(settled) :], "operation"):
        operations.append(size.checked(placer.place(statement)))

    # Copies, compute sets and streams choose no layouts, so they wait for all that do.
    assembler = _Assembler(placer, dict(zip(program.operations, operations, strict=True)), lowered)
    block = Block(1, assembler.body(program.statements))
    for output in program.outputs.values():
        placer.placed_or_linear(output.variable)
    linker = Linker(program.target, program.settings, placer.placed_or_linear, program.replicas)
    schedule = linker.link(_sources(placer), block, program.outputs)
    extents = {
        statement: linker.extents[invocation]
        for statement, invocation in assembler.main_invocations.items()
        if invocation in linker.extents
    }
    return Attempt(
        placer=placer,
        operations=operations,
        schedule=schedule,
        memory=Memory(schedule),
        owners=[assembler.owners.get(invocation) for invocation in linker.owners],
        choices=assembler.choices,
        advice=list(dict.fromkeys([*assembler.advice, *program.advice])),
        outline=Outline(program, extents, linker.storage),
    )


def _sliced_again(placed: Placed, placer: Placer) -> Placed:
    solution = placer.solver.slice_again(placed.solution, placer.budget_of(placed.problem))
    return replace(placed, solution=solution)


def _sources(placer: Placer) -> list[Source]:
    """The inputs to load. One that is used only through its copies is loaded only as those."""
    sources = list(placer.input_copies.values())
    copied = {source.given for source in sources}
    for variable in placer.program.variables.values():
        if variable.values is not None and (variable not in copied or placer.placement(variable)):
            sources.append(Source(variable, variable))
    loaded_as_is = {source.given for source in sources if source.given is source.loaded}
    names = Names(variable.name for variable in loaded_as_is)
    for source in sources[: len(placer.input_copies)]:
        source.loaded.name = names.take(source.given.name)
    return sources


def _whole(placed: Placed) -> list[Variable | None]:
    """The variable of each operand that is all of one, as it is, and None for any other view."""
    operands: list[Variable | None] = []
    for view in placed.problem.views:
        variable = placed.variables[view.formal]
        is_all = is_whole(Tensor(variable, view.shape, view.strides, view.offset))
        operands.append(variable if is_all and view.shape == variable.shape else None)
    return operands


def _named(text: str, words: Sequence[str], step_name: str) -> str:
    return filled_in(text, words).replace(STEP_NAME, step_name)


@dataclass
class _Size:
    """Counts the steps that had to be lowered, and refuses too many before they fill the host."""

    routines: set[Routine] = field(default_factory=set)
    tile_steps: int = 0

    def checked(self, placed: Placed | None) -> Placed | None:
        if placed and (routine := placed.solution.emitted.routine) not in self.routines:
            self.routines.add(routine)
            self.tile_steps += len(routine.steps) * routine.target.total_tiles
        if self.tile_steps > MAX_TILE_STEPS:
            raise TileflowError(
                f"the steps that differ are past the limit of {MAX_TILE_STEPS:,} steps times "
                "tiles; use fewer of either, or graph.repeat"
            )
        return placed


class _Assembler:
    """Turns the tree of statements into one of invocations, and gives everything its name."""

    def __init__(
        self, placer: Placer, placed: dict[Statement, Placed | None], lowered: dict[Any, Routine]
    ) -> None:
        self._placer, self._program = placer, placer.program
        self._placed, self._lowered = placed, lowered
        self._variable_names = Names(self._program.variables)
        self._choice_names = Names(self._program.choices)
        self._size = _Size()
        self.owners: dict[Invocation, Placed] = {}
        self.main_invocations: dict[Statement, Invocation] = {}  # which follow any moves
        self.choices: dict[str, dict[str, Any]] = {}
        self.advice: list[str] = []

    def body(self, statements: list[Statement]) -> list[Invocation | Block]:
        body: list[Invocation | Block] = []
        for statement in statements:
            if isinstance(statement.action, Repeat):
                body += self._loop(statement.action, statement)
            elif invocations := self._invocations(statement):
                for invocation in invocations:
                    invocation.turns = statement.turns
                self.main_invocations[statement] = invocations[-1]
                body += invocations
        return body

    def _invocations(self, statement: Statement) -> list[Invocation]:
        action, scope = statement.action, statement.scope
        if isinstance(action, Application):
            return self._operation(self._placed[statement], scope)
        if isinstance(action, Copy):
            sides = action.source, action.destination
            placed = self._placer.copy(*sides, statement.chips, action.is_plain)
            return [self._copy(placed, scope, action.name)]
        if isinstance(action, ComputeSet):
            return [self._compute_set(action, statement)]
        if isinstance(action, Stream):
            return [self._stream(action, statement)]
        return [self._host_call(action, statement)] if isinstance(action, HostCall) else []

    def _operation(self, placed: Placed | None, scope: str) -> list[Invocation]:
        assert placed is not None
        invocations = []
        for move in placed.moves:
            source, stand_in = move.variables
            stand_in.name = self._variable_names.take(stand_in.name)
            invocations.append(self._copy(move, scope, f"copy {source.name} to {stand_in.name}"))

        return [*invocations, self._invocation(placed, scope, self._renaming(placed))]

    def _copy(self, placed: Placed, scope: str, name: str) -> Invocation:
        self._size.checked(placed)
        return self._invocation(placed, scope, self._renaming(placed, name))

    def _renaming(self, placed: Placed, step_name: str = STEP_NAME) -> Callable[[str], str]:
        """What fills in the names in one use of an operation. Its choices are noted under those."""
        emitted, result = placed.solution.emitted, placed.result
        operands = [variable.name for variable in placed.variables]
        words = emitted.words(operands, result.name if result else None, self._variable_names)
        rename = partial(_named, words=words, step_name=step_name)
        for name, choices in emitted.choices.items():
            self.choices[self._choice_names.take(rename(name))] = choices
        self.advice += emitted.advice
        return rename

    def _invocation(self, placed: Placed, scope: str, rename: Any) -> Invocation:
        emitted, name = placed.solution.emitted, placed.problem.operation.name
        variables = dict(zip(emitted.formals, placed.variables, strict=True))
        if emitted.result and placed.result:
            variables[emitted.result] = placed.result
        invocation = Invocation(emitted.routine, placed.site, variables, scope, name, rename)
        method = placed.solution.method.operation
        invocation.spans_replicas = method.spans_replicas
        if type(method).foresee is not Operation.foresee:
            invocation.foresee, invocation.operands = method.foresee, _whole(placed)
        self.owners[invocation] = placed
        return invocation

    def _compute_set(self, step: ComputeSet, statement: Statement) -> Invocation:
        """A user's compute set names the machine's own tiles, so it is lowered as it is."""
        target = self._program.target
        variables = [each.variable for each, _ in step.tensor_fields()]
        placements = {each: self._placer.placed_or_linear(each) for each in variables}
        key = statement, *placements.values()
        if key not in self._lowered:
            self._lowered[key] = lower([step], target, lambda each: placements[each].on_machine)
        machine = self._program.site(tuple(range(target.ipus)))
        same = {variable: variable for variable in variables}
        return Invocation(self._lowered[key], machine, same, statement.scope, COMPUTE_SET)

    def _stream(self, stream: Stream, statement: Statement) -> Invocation:
        variable: Variable = stream.tensor.variable
        placement = self._placer.placed_or_linear(variable)
        site, name = placement.site, f"stream {variable.name}"
        target = self._placer.solver.target(site.ipus)
        routine = lower_host_step(name, target, lambda _: placement.layout, writes=[variable])
        same = {variable: variable}
        return Invocation(routine, site, same, statement.scope, "stream", batches=stream.batches)

    def _host_call(self, call: HostCall, statement: Statement) -> Invocation:
        target = self._program.target
        routine = lower_host_step(
            call.name,
            target,
            lambda variable: self._placer.placed_or_linear(variable).on_machine,
            reads=[tensor.variable for tensor in call.reads],
            writes=[tensor.variable for tensor in call.writes],
            seconds=call.seconds,
        )
        machine = self._program.site(tuple(range(target.ipus)))
        same = {variable: variable for variable in routine.storage}
        return Invocation(
            routine, machine, same, statement.scope, "host", host_function=call.function
        )

    def _loop(self, loop: Repeat, statement: Statement) -> list[Invocation | Block]:
        if loop.flag is None or not loop.count:
            return [Block(loop.count, self.body(loop.body))]
        # The flag is tested before the loop, and again at the end of each turn.
        flag_chips = self._placer.of_operand(loop.flag, statement.chips).chips
        body = self.body(loop.body)
        in_use = (each.chips for each in statement.walk())
        chips = union(flag_chips, *in_use, *self._chips_at_work(body))
        test = self._placer.operation(Branching(), [loop.flag], chips)
        before, after = (self._operation(test, statement.scope) for _ in range(2))
        return [*before, Block(loop.count, [*body, *after], loop.flag)]

    def _chips_at_work(self, body: Sequence[Invocation | Block]) -> Iterator[Chips]:
        """The chips of each operation and copy. Those follow their tensors beyond `graph.on`."""
        for item in body:
            if isinstance(item, Block):
                yield from self._chips_at_work(item.body)
            elif item in self.owners:
                yield item.site.chips
