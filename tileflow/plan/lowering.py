"""From compute sets and copies to supersteps: each exchange is derived from the tile mappings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, cast

import numpy as np

from tileflow.columns import starts, total
from tileflow.graph.boxes import Boxes
from tileflow.graph.layouts import Finder, Layout
from tileflow.graph.mappings import Variable
from tileflow.graph.statements import Repeat
from tileflow.graph.steps import Batch, ComputeSet, Copy
from tileflow.graph.tensors import Regions, Tensor, one_region
from tileflow.plan.accesses import (
    Access,
    describe_vertex,
    locate,
    require_one_run,
    separate_writers,
)
from tileflow.plan.compute import deal_workers, planned_cost
from tileflow.plan.initialised import Read, Write
from tileflow.plan.supersteps import Buffer, Call, Operand, Superstep
from tileflow.plan.transfers import Wants, copy_transfer, fetch, write_back
from tileflow.targets import Target

Emission = ComputeSet | Copy | Repeat


@dataclass(frozen=True)
class RoutineLoop:
    """A loop within a routine."""

    count: int  # of turns, which for a conditional loop is its limit
    body: list["int | RoutineLoop"]  # the routine's steps, by number, and inner loops
    flag: Tensor | None


@dataclass(eq=False)
class Routine:
    """The supersteps of one operation, lowered once for all the operations that are like it."""

    target: Target
    steps: list[Superstep] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    storage: dict[Variable, Buffer] = field(default_factory=dict)
    # What the steps read and write of each variable, in order, to find reads of unwritten memory.
    uses: dict[Variable, list[Read | Write]] = field(default_factory=lambda: defaultdict(list))
    body: list[int | RoutineLoop] | None = None  # by default, each step once in order


def lower(
    steps: Sequence[Emission],
    target: Target,
    layout_of: Callable[[Variable], Layout],
    padded: Collection[Variable] = (),
) -> Routine:
    """`padded` has the variables that an operation laid out itself, and so keeps aligned."""
    lowering = _Lowering(target, layout_of, padded)
    lowering.routine.body = lowering.body(steps)
    return lowering.routine


def lower_host_step(
    name: str,
    target: Target,
    layout_of: Callable[[Variable], Layout],
    *,
    reads: Sequence[Variable] = (),
    writes: Sequence[Variable],
    seconds: float = 0,
) -> Routine:
    """The step in which the host reads some variables, works for a while, and fills others."""
    lowering = _Lowering(target, layout_of, padded=())
    routine, step = lowering.routine, Superstep(name, target, host_seconds=seconds)
    for variable in reads:
        step.to_host.append(lowering.storage(variable))
        routine.uses[variable].append(Read(layout_of(variable).address, partial(_the_step, name)))
    for variable in writes:
        step.from_host.append(lowering.storage(variable))
        layout = layout_of(variable)
        routine.uses[variable].append(Write(np.arange(len(layout.tile)), layout.address))
    routine.steps.append(step)
    return routine


class _Lowering:
    def __init__(
        self, target: Target, layout_of: Callable[[Variable], Layout], padded: Collection[Variable]
    ) -> None:
        self.padded = padded
        self.target, self.tiles, self.layout_of = target, target.total_tiles, layout_of
        self.routine = Routine(target)
        self.finder_of = cache(lambda variable: Finder(layout_of(variable)))

    @property
    def now(self) -> int:
        """The number of the superstep that is being made."""
        return len(self.routine.steps)

    def storage(self, variable: Variable) -> Buffer:
        """A variable's buffer, which the superstep being made is about to use."""
        if variable not in self.routine.storage:
            layout, itemsize = self.layout_of(variable), variable.dtype.itemsize
            nbytes = layout.nbytes(self.tiles, itemsize)
            buffer = self._buffer(variable.name, variable.dtype, nbytes, starts(nbytes // itemsize))
            buffer.layout, buffer.shape = layout, variable.shape
            self.routine.storage[variable] = buffer
        buffer = self.routine.storage[variable]
        buffer.last, buffer.kept = self.now, False
        return buffer

    def body(self, steps: Sequence[Emission]) -> list[int | RoutineLoop]:
        body: list[int | RoutineLoop] = []
        for step in steps:
            begin = self.now
            if isinstance(step, Repeat):
                body += self._loop(step)
                continue
            if isinstance(step, Copy):
                self.copy(step)
            else:
                self.compute_set(step)
            body += range(begin, self.now)
        return body

    def _loop(self, loop: Repeat) -> list[RoutineLoop]:
        """What a turn found when it began, the next turn needs again."""
        if not loop.count or not loop.body:
            return []
        begin, earlier = self.now, len(self.routine.buffers)
        if loop.flag is not None:
            variable = loop.flag.variable
            self.storage(variable)
            read = self.layout_of(variable).find(one_region(loop.flag).index)
            self.routine.uses[variable].append(Read(read.at_b, lambda piece: "a loop's flag"))
        body = self.body([cast(Emission, statement.action) for statement in loop.body])
        for buffer in self.routine.buffers[:earlier]:
            if buffer.last >= begin:
                buffer.last, buffer.kept = self.now - 1, True
        return [RoutineLoop(loop.count, body, loop.flag)]

    def copy(self, copy: Copy) -> None:
        source, destination = copy.source.variable, copy.destination.variable
        source_layout, destination_layout = self.layout_of(source), self.layout_of(destination)
        read = source_layout.find(one_region(copy.source).index)
        written = destination_layout.find(_each_copy(copy.destination, copy.source).index)
        self.routine.uses[source].append(Read(read.at_b, partial(_the_step, copy.name)))
        self.routine.uses[destination].append(Write(written.b, written.at_b))
        is_padded = source in self.padded and destination in self.padded
        transfer = copy_transfer(
            self.storage(source), read, self.storage(destination), written, is_padded
        )
        self.routine.steps.append(Superstep(copy.name, self.target, transfers=[transfer]))

    def compute_set(self, compute_set: ComputeSet) -> None:
        step = Superstep(compute_set.name, self.target, compute_set.remedy)
        after = Superstep(f"{step.name} (write back)", self.target, step.remedy)
        batches = compute_set.batches()
        accesses = self._accesses(step.name, batches)
        workers_dealt = np.zeros(self.tiles, np.int64)
        for batch in batches:
            fields = dict(batch.fields)
            for access in accesses:
                if access.batch is batch:
                    fields[access.name] = self._operand(access, step, after)
            step.calls.append(self._call(batch, fields, workers_dealt))
        self.routine.steps += [step, after] if after.transfers else [step]

    def _accesses(self, step: str, batches: list[Batch]) -> list[Access]:
        """Locate every tensor field of a compute set, and note what is read and written."""
        accesses, first_vertex = [], 0
        for batch in batches:
            for name, value in batch.fields.items():
                if isinstance(value, Regions):
                    finder = self.finder_of(value.variable)
                    accesses.append(locate(batch, name, first_vertex, finder))
            first_vertex += len(batch.tile)

        by_variable = defaultdict(list)
        for access in accesses:
            by_variable[access.variable].append(access)
        for variable, its_accesses in by_variable.items():
            bounds = self.storage(variable).bounds
            separate_writers(step, its_accesses)
            for access in its_accesses:
                if access.name in access.batch.codelet.aligned:
                    require_one_run(access, None if variable in self.padded else bounds)
            self.routine.uses[variable] += _uses(step, its_accesses)
        return accesses

    def _call(self, batch: Batch, fields: dict[str, Any], workers_dealt: np.ndarray) -> Call:
        cost = planned_cost(batch.codelet, self.target, batch.tile, fields)
        worker = deal_workers(batch.tile, cost, workers_dealt)
        return Call(batch.codelet, batch.tile, worker, fields, cost)

    def _operand(self, access: Access, step: Superstep, after: Superstep) -> Operand:
        """Say where a field's regions will lie, and add the transfers that bring them there."""
        storage = self.routine.storage[access.variable]
        shape, first = access.index.shape, access.batch.fields[access.name].first
        if access.in_place.all():
            return Operand(storage, access.address, shape, first, access.writes)

        wants, is_padded = Wants.of(access), access.variable in self.padded
        landing = self._landing(access, wants, storage)
        if access.reads:
            step.transfers.append(fetch(access, wants, storage, landing, is_padded))
        if not access.writes:
            return Operand(landing, access.region, shape, first, written=False)
        after.transfers.append(write_back(access, landing, storage, is_padded))
        landing.last = storage.last = self.now + 1
        return Operand(landing, starts(access.index.size)[:-1], shape, first, written=True)

    def _landing(self, access: Access, wants: Wants, storage: Buffer) -> Buffer:
        landed = total(wants.receiver, wants.size * ~wants.in_place, self.tiles)
        bounds = (
            starts(total(access.tile, access.index.size, self.tiles)) if access.writes else None
        )
        nbytes = landed * storage.dtype.itemsize
        return self._buffer(f"{storage.name} (landing)", storage.dtype, nbytes, bounds)

    def _buffer(
        self, name: str, dtype: np.dtype, nbytes: np.ndarray, bounds: np.ndarray | None
    ) -> Buffer:
        key = len(self.routine.buffers)
        buffer = Buffer(key, name, dtype, nbytes, bounds, first=self.now, last=self.now)
        self.routine.buffers.append(buffer)
        return buffer


def _each_copy(destination: Tensor, source: Tensor) -> Regions:
    """The destination of a copy, as a region for each time that it takes the source."""
    copies = destination[None] if destination.ndim == source.ndim else destination
    start = np.zeros((copies.shape[0], copies.ndim), np.int64)
    start[:, 0] = np.arange(copies.shape[0])
    return copies.boxes(start, (1, *source.shape))


def _uses(step: str, accesses: list[Access]) -> list[Read | Write]:
    """The reads of one variable in a compute set, and then all its writes together."""
    uses: list[Read | Write] = []
    for access in accesses:
        if access.reads:
            row = access.example[access.pieces.a]
            reader = _Reader(
                step, access.batch.codelet.name, access.name, access.vertex[row], access.tile[row]
            )
            uses.append(Read(access.pieces.at_b, reader))
    if written := [access.pieces for access in accesses if access.writes]:
        home = np.concatenate([pieces.b for pieces in written])
        uses.append(Write(home, Boxes.concatenate([pieces.at_b for pieces in written])))
    return uses


@dataclass(frozen=True)
class _Reader:
    """Names the vertex that reads a piece, for an error."""

    step: str
    codelet: str
    field: str
    vertex: np.ndarray  # [pieces]
    tile: np.ndarray

    def __call__(self, piece: int) -> str:
        vertex = describe_vertex(self.vertex[piece], self.codelet, self.tile[piece], self.field)
        return f"in compute set {self.step!r}, {vertex}"


def _the_step(name: str, piece: int) -> str:
    return f"the step {name!r}"
