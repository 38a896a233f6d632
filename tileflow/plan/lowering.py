"""From compute sets and copies to supersteps: each exchange is derived from the tile mappings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from tileflow.columns import distinct, starts, total
from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Field, Vertices, frozen
from tileflow.graph.layouts import Finder, Layout
from tileflow.graph.mappings import Variable
from tileflow.graph.overlaps import Overlap, overlap
from tileflow.graph.steps import Batch, ComputeSet, Copy
from tileflow.graph.tensors import Regions, Tensor, one_region
from tileflow.plan.accesses import Access, describe_vertex, locate, separate_writers
from tileflow.plan.compute import checked_cost, deal_workers
from tileflow.plan.initialised import Read, Write
from tileflow.plan.supersteps import Buffer, Call, Operand, Superstep, Transfer
from tileflow.targets import Target


@dataclass(eq=False)
class Routine:
    """The supersteps of one operation, lowered once for all the operations that are like it."""

    target: Target
    steps: list[Superstep] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    storage: dict[Variable, Buffer] = field(default_factory=dict)
    # What the steps read and write of each variable, in order, to find reads of unwritten memory.
    uses: dict[Variable, list[Read | Write]] = field(default_factory=lambda: defaultdict(list))


def lower(
    steps: Sequence[ComputeSet | Copy], target: Target, layout_of: Callable[[Variable], Layout]
) -> Routine:
    lowering = _Lowering(target, layout_of)
    for step in steps:
        if isinstance(step, Copy):
            lowering.copy(step)
        else:
            lowering.compute_set(step)
    return lowering.routine


def lower_stream(name: str, variable: Variable, target: Target, layout: Layout) -> Routine:
    """The step in which the host fills a variable."""
    lowering = _Lowering(target, lambda _: layout)
    routine = lowering.routine
    routine.steps.append(Superstep(name, target, streamed=lowering.storage(variable)))
    routine.uses[variable].append(Write(np.arange(len(layout.tile)), layout.address))
    return routine


class _Lowering:
    def __init__(self, target: Target, layout_of: Callable[[Variable], Layout]) -> None:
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
            buffer.layout = layout
            self.routine.storage[variable] = buffer
        buffer = self.routine.storage[variable]
        buffer.last = self.now
        return buffer

    def copy(self, copy: Copy) -> None:
        source, destination = copy.source.variable, copy.destination.variable
        source_layout, destination_layout = self.layout_of(source), self.layout_of(destination)
        read = source_layout.find(one_region(copy.source).index)
        written = destination_layout.find(_each_copy(copy.destination, copy.source).index)
        self.routine.uses[source].append(Read(read.at_b, partial(_the_step, copy.name)))
        self.routine.uses[destination].append(Write(written.b, written.at_b))

        # Both sides are now cut by their homes, so what they share goes from one home to another.
        shared = overlap(read.at_a, read.at_b, written.at_a, written.at_b)
        pieces = shared._replace(a=read.b[shared.a], b=written.b[shared.b])
        never_in_place = np.zeros(len(source_layout.tile), bool)
        transfer = _transfer_home(
            self.storage(source),
            source_layout.tile,
            never_in_place,
            self.storage(destination),
            pieces,
        )
        self.routine.steps.append(Superstep(copy.name, self.target, transfers=[transfer]))

    def compute_set(self, compute_set: ComputeSet) -> None:
        step = Superstep(compute_set.name, self.target, compute_set.remedy)
        write_back = Superstep(f"{step.name} (write back)", self.target, step.remedy)
        batches = compute_set.batches()
        accesses = self._accesses(step.name, batches)
        workers_dealt = np.zeros(self.tiles, np.int64)
        for batch in batches:
            fields = dict(batch.fields)
            for access in accesses:
                if access.batch is batch:
                    fields[access.name] = self._operand(access, step, write_back)
            step.calls.append(self._call(batch, fields, workers_dealt))
        self.routine.steps += [step, write_back] if write_back.transfers else [step]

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
            self.storage(variable)
            separate_writers(step, its_accesses)
            self.routine.uses[variable] += _uses(step, its_accesses)
        return accesses

    def _call(self, batch: Batch, fields: dict[str, Any], workers_dealt: np.ndarray) -> Call:
        shapes = {name: _without_values(value) for name, value in fields.items()}
        cost = batch.codelet.cost(Vertices(self.target, batch.tile, shapes))
        cost = checked_cost(batch.codelet, cost, len(batch.tile), len(shapes))
        worker = deal_workers(batch.tile, cost, workers_dealt)
        return Call(batch.codelet, batch.tile, worker, fields, cost)

    def _operand(self, access: Access, step: Superstep, write_back: Superstep) -> Operand:
        """Say where a field's regions will lie, and add the transfers that bring them there."""
        storage = self.routine.storage[access.variable]
        shape, first = access.index.shape, access.batch.fields[access.name].first
        if access.in_place.all():
            return Operand(storage, access.address, shape, first, access.writes)

        deliveries = _Deliveries.of(access)
        landing = self._landing(access, deliveries, storage)
        offset, in_landing = access.region, access.pieces.at_a
        if access.writes:
            # Regions that are written are distinct, so each gets an address in the landing buffer.
            offset, row = starts(access.index.size)[:-1], access.example[access.pieces.a]
            in_landing = in_landing.at(in_landing.offset + offset[row])
            pieces = Overlap(row, access.pieces.b, in_landing, access.pieces.at_b)
            write_back.transfers.append(
                _transfer_home(landing, access.tile, access.in_place, storage, pieces)
            )
            landing.last = storage.last = self.now + 1
        if access.reads:
            transfer = Transfer(
                source=storage,
                destination=landing,
                region=access.pieces.a,
                origin=access.pieces.b,
                sender=access.holder,
                read=access.pieces.at_b,
                write=in_landing,
                receiver=deliveries.receiver,
                wanted=deliveries.region,
                in_place=deliveries.in_place,
            )
            step.transfers.append(transfer)
        return Operand(landing, offset, shape, first, access.writes)

    def _landing(self, access: Access, deliveries: "_Deliveries", storage: Buffer) -> Buffer:
        landed = total(deliveries.receiver, deliveries.size * ~deliveries.in_place, self.tiles)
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


@dataclass(frozen=True)
class _Deliveries:
    """The distinct regions of a field that each tile wants. Vertices on one tile share them."""

    receiver: np.ndarray
    region: np.ndarray
    size: np.ndarray  # in elements
    in_place: np.ndarray  # it is so for all the vertices that share the delivery

    @staticmethod
    def of(access: Access) -> "_Deliveries":
        rows, delivery = distinct(access.tile, access.region)
        in_place = total(delivery, ~access.in_place, len(rows)) == 0
        return _Deliveries(
            access.tile[rows], access.region[rows], access.index.size[rows], in_place
        )


def _each_copy(destination: Tensor, source: Tensor) -> Regions:
    """The destination of a copy, as a region for each time that it takes the source."""
    copies = destination[None] if destination.ndim == source.ndim else destination
    start = np.zeros((copies.shape[0], copies.ndim), np.int64)
    start[:, 0] = np.arange(copies.shape[0])
    return copies.boxes(start, (1, *source.shape))


def _transfer_home(
    source: Buffer, tile: np.ndarray, in_place: np.ndarray, destination: Buffer, pieces: Overlap
) -> Transfer:
    """A transfer into a variable's homes, from parts of `source` that lie on these tiles.

    `pieces` pairs those parts with the homes. What one part gives one home is a region.
    """
    assert destination.layout is not None
    example, region = distinct(pieces.b, pieces.a)
    order = np.argsort(region, kind="stable")
    origin = pieces.a[order]
    return Transfer(
        source=source,
        destination=destination,
        region=region[order],
        origin=origin,
        sender=tile[origin],
        read=pieces.at_a[order],
        write=pieces.at_b[order],
        receiver=destination.layout.tile[pieces.b[example]],
        wanted=np.arange(len(example)),
        in_place=in_place[pieces.a[example]],
    )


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


def _without_values(field: Any) -> Any:
    if isinstance(field, Operand):
        field = Field(np.empty(0, field.buffer.dtype), field.offset, field.shape, field.first)
    return frozen(field)
