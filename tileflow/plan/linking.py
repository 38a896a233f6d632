"""From routines to a schedule: put their steps in order, and find how long each tensor lives.

A tensor lives from its first write to its last use. Inputs live from the start, outputs and
resident tensors to the end, and whatever a loop needs again lives through that loop.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from tileflow.errors import TileflowError
from tileflow.graph.layouts import Placement, Site
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Foresight
from tileflow.graph.replication import Replicas, is_split
from tileflow.graph.tensors import Tensor, one_region
from tileflow.plan.doubts import Doubts
from tileflow.plan.initialised import Initialised, Read, Write
from tileflow.plan.loops import Condition, Loop, staggered
from tileflow.plan.lowering import Routine, RoutineLoop
from tileflow.plan.schedules import Allocation, Foreseeable, Input, Output, Schedule, Step
from tileflow.plan.supersteps import Buffer, Superstep
from tileflow.targets import Target


@dataclass(eq=False)
class Invocation:
    """One use of a routine in a program."""

    routine: Routine
    site: Site
    # The program's variable for each of the routine's that stands for one. The rest are temporary.
    variables: Mapping[Variable, Variable]
    scope: str
    operation: str
    rename: Callable[[str], str] = str  # fills in the names that differ from use to use
    batches: Any = None  # of a stream
    host_function: Callable[..., Any] | None = None
    foresee: Callable[..., Foresight | None] | None = None  # if its operation can
    operands: Sequence[Variable | None] = ()  # for that: each operand that is a whole variable
    turns: range | None = None  # of its block, if it does not run in them all
    spans_replicas: bool = False  # its routine is for its site's chips in all replicas together


@dataclass(frozen=True)
class Block:
    """A loop of invocations and inner loops. The whole program is a block of one turn."""

    count: int
    body: Sequence["Invocation | Block"]
    flag: Tensor | None = None


@dataclass(frozen=True)
class Source:
    """An input of the program, and the variable that is loaded from it."""

    given: Variable
    loaded: Variable  # the same, one with a copy for each replica, or a stretch for some chips
    start: int = 0  # the index in the input of the first element that is loaded


@dataclass(frozen=True)
class Extent:
    """Where an invocation lies in the schedule."""

    steps: range
    last_item: int | Loop  # in the order: its last step, or the loop that it ends with


@dataclass
class Linker:
    """Makes a schedule. What it is given describes one replica, and the schedule has them all."""

    target: Target
    settings: dict[str, Any]
    placement_of: Callable[[Variable], Placement]
    replicas: Replicas
    owners: list[Invocation] = field(default_factory=list)  # of each step
    extents: dict[Invocation, Extent] = field(default_factory=dict)  # of each that has steps
    storage: dict[Variable, Allocation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._steps: list[Step] = []
        self._allocations: list[Allocation] = []
        self._initialised: dict[Variable, Initialised] = {}
        self._streams: dict[str, int] = {}
        # The routines' variables that are known to be written whole, with their count of replicas.
        self._filling: set[tuple[Routine, Variable, int]] = set()
        self._first_writes: list[str] = []  # the tensor of each write to one that was incomplete
        self._in_doubt: set[str] = set()  # the results of the conditional loops so far
        self._doubts = Doubts()
        self._input_names: dict[Variable | None, str] = {}
        self._foreseeable: list[Foreseeable] = []
        self._replica_site = cache(self.replicas.site)
        self._in_replicas = cache(self._placement_in_replicas)

    def link(
        self, sources: Sequence[Source], program: Block, outputs: Mapping[str, Tensor]
    ) -> Schedule:
        inputs = [self._input(source) for source in sources]
        order = self._loop(program)
        if not self._steps:
            order.body.extend(self._idle_step())
        kept = {name: self._output(name, tensor) for name, tensor in outputs.items()}
        for source in sources:
            if source.given.is_resident:
                self.storage[source.loaded].last = len(self._steps) - 1
        return Schedule(
            target=self.target,
            settings=dict(self.settings),
            allocations=self._allocations,
            steps=self._steps,
            order=order,
            inputs=inputs,
            outputs=kept,
            streams=self._streams,
            doubts=self._doubts,
            foreseeable=self._foreseeable,
        )

    def _input(self, source: Source) -> Input:
        given, loaded = source.given, source.loaded
        self._initialised[loaded] = Initialised(loaded, self.placement_of(loaded), True)
        if loaded.shape == given.shape:
            self._input_names[loaded] = given.name
        shape = tuple(given.values.shape) if is_split(given) else given.shape
        return Input(self._tensor(loaded, 0), given.name, shape, given.values, source.start)

    def _output(self, name: str, tensor: Tensor) -> Output:
        variable = tensor.variable
        if not self._state(variable).is_complete:
            pieces = self.placement_of(variable).on_machine.find(one_region(tensor).index)
            self._state(variable).follow([Read(pieces.at_b, lambda piece: f"the output {name!r}")])
        if variable.name in self._in_doubt and tensor.size:
            self._doubts.read.setdefault(len(self._steps), []).append(variable.name)
        end = len(self._steps) - 1
        allocation = self._tensor(variable, end)
        allocation.last, allocation.kept = end, True
        return Output(allocation, tensor)

    def _loop(self, block: Block) -> Loop:
        """Link a loop's body once. What is safe to read the first time is safe every time."""
        begin, earlier = len(self._steps), len(self._allocations)
        earlier_writes = len(self._first_writes)
        body: list[int | Loop] = []
        turns: list[range | None] = []  # of each item of the body
        for item in block.body if block.count else []:
            if isinstance(item, Invocation):
                first_step, items = len(self._steps), self._invoke(item)
                if items and (steps := range(first_step, len(self._steps))):
                    self.extents[item] = Extent(steps, items[-1])
                body += items
                turns += [item.turns] * len(items)
            elif (inner := self._loop(item)).body:
                body.append(inner)
                turns.append(None)
        if block.count > 1:
            self._keep_through_loop(begin, earlier)
        if any(each is not None for each in turns):
            return staggered(block.count, body, turns)
        if block.flag is None:
            return Loop(block.count, body)
        results = frozenset(self._first_writes[earlier_writes:])
        self._in_doubt |= results
        condition = _condition(block.flag, self.storage[block.flag.variable], results)
        return Loop(block.count, body, condition)

    def _keep_through_loop(self, begin: int, earlier: int) -> None:
        """What a turn found when it began, the next turn needs again."""
        end = len(self._steps) - 1
        for step in self._steps[begin:]:
            for allocation in step.allocations:
                if allocation.number < earlier:
                    allocation.last, allocation.kept = end, True

    def _invoke(self, invocation: Invocation) -> list[int | Loop]:
        """Add a routine's steps, and return them in their order."""
        routine, begin = invocation.routine, len(self._steps)
        site, link_sharers = self._replica_site(invocation.site), None
        if invocation.spans_replicas:
            site = self.replicas.joint_site(invocation.site)
            link_sharers = self.replicas.all_joint_sites(site.tiles)
        shared = {}
        for own, variable in invocation.variables.items():
            if own in routine.storage:
                shared[routine.storage[own]] = variable
                self._follow(invocation, own, variable)

        allocations = []
        for buffer in routine.buffers:
            if buffer in shared:
                allocation = self._tensor(shared[buffer], begin + buffer.first)
            else:
                allocation = self._temporary(invocation, site, buffer, begin + buffer.first)
            allocation.last, allocation.kept = begin + buffer.last, buffer.kept
            allocations.append(allocation)

        if invocation.batches is not None:
            self._streams[allocations[0].name] = begin
        for superstep in routine.steps:
            step = Step(
                superstep=superstep,
                site=site,
                allocations=allocations,
                name=invocation.rename(superstep.name),
                scope=invocation.scope,
                operation=invocation.operation,
                batches=invocation.batches,
                host_function=invocation.host_function,
                link_sharers=link_sharers,
            )
            self._steps.append(step)
            self.owners.append(invocation)

        in_order = range(len(routine.steps)) if routine.body is None else routine.body
        body = _in_program(in_order, invocation, site, allocations, begin)
        if invocation.foresee is None:
            return body
        loop, inputs = Loop(1, body), [self._input_names.get(x) for x in invocation.operands]
        steps = range(begin, len(self._steps))
        self._foreseeable.append(Foreseeable(invocation.foresee, inputs, steps, loop))
        return [loop]

    def _follow(self, invocation: Invocation, own: Variable, variable: Variable) -> None:
        """Check what a routine reads of one of the program's variables, and note what it writes."""
        uses, replicas = invocation.routine.uses[own], invocation.site.replicas
        state = self._state(variable)
        if invocation.spans_replicas:
            # Its addresses are not one replica's, and its result is whole.
            state.is_complete |= any(isinstance(use, Write) for use in uses)
            return
        if not state.is_complete and any(isinstance(use, Write) for use in uses):
            self._first_writes.append(variable.name)
        if variable.name in self._in_doubt:
            self._note_doubt(variable, uses, replicas)
        if (invocation.routine, own, replicas) in self._filling:
            state.is_complete = True
            return
        was_blank = state.is_blank
        try:
            state.follow(uses, replicas)
        except TileflowError as error:
            raise TileflowError(invocation.rename(str(error))) from None
        if was_blank and state.is_complete:
            self._filling.add((invocation.routine, own, replicas))

    def _note_doubt(self, variable: Variable, uses: list[Read | Write], replicas: int) -> None:
        """Note whether the routine that begins here needs a variable's values, or replaces them."""
        step = len(self._steps)
        for use in uses:
            if isinstance(use, Read):
                self._doubts.read.setdefault(step, []).append(variable.name)
                return
            if use.pieces.size.sum() * replicas == variable.size:
                self._doubts.overwritten.setdefault(step, []).append(variable.name)
                return

    def _state(self, variable: Variable) -> Initialised:
        if variable not in self._initialised:
            self._initialised[variable] = Initialised(variable, self.placement_of(variable), False)
        return self._initialised[variable]

    def _tensor(self, variable: Variable, step: int) -> Allocation:
        """A variable's allocation, which begins in this step if it has not begun before."""
        if variable not in self.storage:
            placement = self._in_replicas(self.placement_of(variable))
            site, dtype = placement.site, variable.dtype
            nbytes = placement.layout.nbytes(site.ipus * site.tiles, dtype.itemsize)
            allocation = self._allocate(variable.name, dtype, nbytes, site, step)
            allocation.is_tensor, allocation.placement = True, placement
            allocation.host_bytes = variable.nbytes * self.replicas.count
            self.storage[variable] = allocation
        return self.storage[variable]

    def _placement_in_replicas(self, placement: Placement) -> Placement:
        if self.replicas.count == 1:
            return placement
        site = placement.site
        if site.chips[-1] >= self.replicas.ipus:  # as it is for a mapping that the user gave
            site = Site(tuple(range(self.replicas.ipus)), site.tiles)
        if (layout := placement.seen_from(site)) is None:
            raise TileflowError("in a program with replicas, map tensors to the first one's tiles")
        return Placement(layout, self._replica_site(site))

    def _temporary(self, use: Invocation, site: Site, buffer: Buffer, step: int) -> Allocation:
        name = use.rename(buffer.name)
        allocation = self._allocate(name, buffer.dtype, buffer.nbytes, site, step)
        allocation.is_tensor = buffer.layout is not None
        if buffer.bounds is not None:
            allocation.host_bytes = int(buffer.bounds[-1]) * buffer.dtype.itemsize * site.replicas
        return allocation

    def _allocate(
        self, name: str, dtype: np.dtype, nbytes: np.ndarray, site: Site, step: int
    ) -> Allocation:
        allocation = Allocation(len(self._allocations), name, dtype, nbytes, site, step, step)
        self._allocations.append(allocation)
        return allocation

    def _idle_step(self) -> list[int | Loop]:
        """A program without steps gets an empty one, since a profile needs some."""
        site = Site(tuple(range(self.replicas.ipus)), self.target.tiles)
        target = replace(self.target, ipus=site.ipus)
        idle = Routine(target, [Superstep("idle", target)])
        return self._invoke(Invocation(idle, site, {}, "", "idle"))


def _in_program(
    body: Sequence[int | RoutineLoop],
    use: Invocation,
    site: Site,
    allocations: list[Allocation],
    begin: int,
) -> list[int | Loop]:
    """A routine's steps and loops, in one use whose first step is the program's step `begin`."""
    items: list[int | Loop] = []
    for item in body:
        if not isinstance(item, RoutineLoop):
            items.append(begin + item)
            continue
        condition = None
        if item.flag is not None:
            if site.is_replicated:
                raise TileflowError(
                    f"{use.operation} has a conditional loop, so it has no replicas"
                )
            buffer = use.routine.storage[item.flag.variable]
            assert buffer.layout is not None
            allocation = allocations[buffer.key]
            allocation.placement = allocation.placement or Placement(buffer.layout, site)
            condition = _condition(item.flag, allocation, frozenset())
        inner = _in_program(item.body, use, site, allocations, begin)
        items.append(Loop(item.count, inner, condition))
    return items


def _condition(flag: Tensor, allocation: Allocation, results: frozenset[str]) -> Condition:
    assert allocation.placement is not None
    layout = allocation.placement.on_machine
    piece = layout.find(one_region(flag).index)
    tile, address = int(layout.tile[piece.b[0]]), int(piece.at_b.offset[0])
    return Condition(allocation.number, tile, address, results)
