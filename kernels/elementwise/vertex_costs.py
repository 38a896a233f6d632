"""How the elementwise vertices are costed, after PopLibs' one-dimensional codelets.

Where a codelet has a faster loop for operands in different memory banks, these are the slots of
its other loop, since tileflow does not allocate addresses.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Cost, Field, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.elementwise.broadcast_costs import InnerSlots, OuterSlots, Patterns
from tileflow.kernels.elementwise.operands import LANES, Form, Operands
from tileflow.kernels.scalars import needs_conversion
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, has_tail
from tileflow.numerics import WORKERS

STATE_BYTES = 16  # of a vertex, without the pointer to a second tensor
POINTER_BYTES = 4


@dataclass(frozen=True)
class MapSlots(Counted):
    """A codelet whose six workers take whole vectors in turn."""

    idle: tuple[int, int]  # for a worker without a whole vector, on the Mk1 and on the Mk2
    start: tuple[int, int]  # for any other, likewise
    per_vector: int
    tails: tuple[int, ...]  # for the worker whose turn is next, by the elements left: 0 or more
    tail_search: int = 0  # for every worker, if any element is left
    lone_saving: int = 0  # for a worker with just one whole vector

    def slots(self, vectors: Any, tail: Any, generation: int) -> np.ndarray:
        """The slots [vertex, 6] for so many whole vectors and `tail` further elements."""
        turns = dealt(vectors)
        busy = self.start[generation - 1] + self.per_vector * turns
        busy -= self.lone_saving * (turns == 1)
        tail_slots = np.take(self.tails, tail)[:, None] * has_tail(vectors)
        tail_slots += self.tail_search * (tail > 0)[:, None]
        return np.where(turns, busy, self.idle[generation - 1]) + tail_slots


@dataclass(frozen=True)
class FillSlots(Counted):
    """A codelet for one worker. A tile runs up to six, each on its share of the vectors."""

    start: int
    per_vector: int
    tails: tuple[int, ...]  # for 1, 2 or 3 elements after the last whole vector
    lone_element: int  # all that it takes to fill just one element

    def slots(self, vectors: Any, tail: Any) -> np.ndarray:
        """The slots [vertex, 6] for so many whole vectors and `tail` further elements."""
        turns = dealt(vectors)
        left = tail[:, None] * has_tail(vectors)
        slots = self.start + self.per_vector * turns + np.take([0, *self.tails], left)
        return np.select([turns > 0, left > 1, left == 1], [slots, slots, self.lone_element], 0)


# The keys are the bytes of an element.
FILL = {
    HALF: FillSlots("Fill.S", start=21, per_vector=1, tails=(3, 1, 4), lone_element=16),
    FLOAT: FillSlots("Fill.S", start=22, per_vector=1, tails=(1,), lone_element=23),
}


@dataclass(frozen=True)
class Slots:
    """How to cost a function's vertices."""

    def cost(self, vertices: Vertices, operands: Operands) -> Cost:
        """The cost of its loop, after any broadcast operands have been expanded by copies."""
        cost = self.loop_cost(vertices, operands)
        slots = np.asarray(cost.slots)
        for name in operands.broadcast():
            patterns = Patterns.of_regions(vertices, name)
            expansion = patterns.expansion_slots(vertices[name].data.itemsize, len(vertices))
            slots = slots + expansion[:, None, None]
        return replace(cost, slots=slots, counted=cost.counted and not operands.broadcast())

    def loop_cost(self, vertices: Vertices, operands: Operands) -> Cost:
        """The cost if each operand is a scalar or has the full size."""
        raise NotImplementedError


@dataclass(frozen=True)
class UnarySlots(Slots):
    """A function of one operand that PopLibs writes in assembly."""

    tables: dict[int, MapSlots]  # by the bytes of an element
    otherwise: Slots | None = None  # for a type that has no table

    def loop_cost(self, vertices: Vertices, operands: Operands) -> Cost:
        if self.otherwise and operands.dtype.itemsize not in self.tables:
            return self.otherwise.loop_cost(vertices, operands)
        return _map_cost(vertices, self.tables[operands.dtype.itemsize], is_counted=True)


@dataclass(frozen=True)
class BinarySlots(Slots):
    """Add, subtract or multiply. The tables' keys are the bytes of an element."""

    on_tensors: dict[int, MapSlots]
    with_number: dict[int, MapSlots]  # as the second operand
    with_number_in_place: dict[int, MapSlots]
    inner: InnerSlots
    inner_in_place: InnerSlots
    outer: OuterSlots
    is_commutative: bool  # so that the same loops serve if the smaller operand comes first

    def loop_cost(self, vertices: Vertices, operands: Operands) -> Cost:
        tables = self.on_tensors
        if Form.SCALAR in operands.forms:
            is_in_place = Form.UPDATED in operands.forms
            tables = self.with_number_in_place if is_in_place else self.with_number
        converts = any(
            needs_conversion(vertices[name], operands.dtype) for name, _ in operands.items()
        )
        is_counted = not converts and (self.is_commutative or operands.forms[0] is not Form.SCALAR)
        return _map_cost(vertices, tables[operands.dtype.itemsize], is_counted)

    def cost(self, vertices: Vertices, operands: Operands) -> Cost:
        """Each vertex uses the codelets for a broadcast operand, unless expanding it is quicker."""
        expanded = super().cost(vertices, operands)
        if not operands.broadcast() or not {Form.FULL, Form.UPDATED} & {*operands.forms}:
            return expanded
        launches = Patterns.of_regions(vertices, *operands.broadcast()).launches()
        first_launch = np.searchsorted(launches.vertex, np.arange(len(vertices)))
        slots, has_codelet = self._launch_slots(vertices, operands, launches)
        slots = np.add.reduceat(slots, first_launch)[:, None]
        supervisor_cycles = (np.bincount(launches.vertex) - 1) * vertices.target.vertex_cycles

        cycles = WORKERS * slots.max(axis=(1, 2)) + supervisor_cycles
        is_quicker = cycles <= WORKERS * np.max(expanded.slots, axis=(1, 2))
        uses_codelets = is_quicker & np.logical_and.reduceat(has_codelet, first_launch)
        is_misaligned = launches.columns * operands.dtype.itemsize % VECTOR_BYTES != 0
        is_reversed = operands.forms[0] is Form.BROADCAST and not self.is_commutative
        is_estimated = is_reversed or (is_misaligned & ~launches.is_inner).any()
        return replace(
            expanded,
            slots=np.where(uses_codelets[:, None, None], slots, expanded.slots),
            supervisor_cycles=supervisor_cycles * uses_codelets,
            counted=bool(uses_codelets.all() and not is_estimated),
        )

    def _launch_slots(
        self, vertices: Vertices, operands: Operands, launches: Patterns
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slots [launches, 6], and whether PopLibs has a codelet for each launch."""
        itemsize = operands.dtype.itemsize
        inner = self.inner_in_place if Form.UPDATED in operands.forms else self.inner
        vectors, tail = np.divmod(launches.size, VECTOR_BYTES // itemsize)
        plain = self.on_tensors[itemsize].slots(vectors, tail, vertices.target.generation)
        slots = np.select(
            [launches.is_plain[:, None], launches.is_inner[:, None]],
            [plain, inner.slots(launches)],
            self.outer.slots(launches, itemsize),
        )
        return slots, launches.is_plain | ~launches.is_inner | inner.takes(launches, itemsize)


def _map_cost(vertices: Vertices, table: MapSlots, is_counted: bool) -> Cost:
    size, lanes = vertices["out"].sizes(), VECTOR_BYTES // vertices["out"].data.itemsize
    vectors, tail = np.divmod(size, lanes)
    slots = table.slots(vectors, tail, vertices.target.generation)
    busy_workers = np.minimum(ceil_div(size, lanes), WORKERS)
    return Cost(slots[:, None], busy_workers=busy_workers, flops=size, counted=is_counted)


@dataclass(frozen=True)
class EstimatedSlots(Slots):
    """A function that PopLibs writes in C++, which the simulator cannot run."""

    start: int
    per_turn: dict[int, int]  # for four elements, by the bytes of an operand's element
    flops: int = 1  # for each element

    def slots(self, size: Any, itemsize: int) -> np.ndarray:
        """The slots [..., 6] for so many elements."""
        return self.start + self.per_turn[itemsize] * dealt(ceil_div(size, LANES))

    def loop_cost(self, vertices: Vertices, operands: Operands) -> Cost:
        size = vertices["out"].sizes()
        slots = self.slots(size, operands.dtype.itemsize)
        busy_workers = np.minimum(ceil_div(size, LANES), WORKERS)
        return Cost(slots[:, None], busy_workers=busy_workers, flops=self.flops * size)


# A cast has a slot for each vector that it loads or stores: one of halves, and two of float32.
FLOAT_CAST = EstimatedSlots(start=24, per_turn={HALF: 3, FLOAT: 3}, flops=0)


def cast_slots(size: Any) -> np.ndarray:
    """The slots [..., 6] to cast so many elements between the float types, either way."""
    return FLOAT_CAST.slots(size, FLOAT)


@dataclass(frozen=True)
class VertexCost:
    """The cost of a function on operands of certain forms."""

    slots: Slots
    operands: Operands

    def cost(self, vertices: Vertices) -> Cost:
        cost = self.slots.cost(vertices, self.operands)
        tensors = sum(isinstance(vertices[name], Field) for name, _ in self.operands.items())
        pointers = max(tensors - 1, 0) + len(self.operands.broadcast())
        return replace(cost, state_bytes=STATE_BYTES + POINTER_BYTES * pointers)


def fill_cost(vertices: Vertices) -> Cost:
    """On the chip, each worker that has a share runs a vertex of its own."""
    out = vertices["out"]
    itemsize = max(out.data.itemsize, HALF)  # truths are priced as half as many halves
    size = ceil_div(out.sizes() * out.data.itemsize, itemsize)
    slots = FILL[itemsize].slots(*np.divmod(size, VECTOR_BYTES // itemsize))
    busy_workers = np.count_nonzero(slots, axis=1)
    return Cost(
        slots=slots[:, None],
        supervisor_cycles=np.maximum(busy_workers - 1, 0) * vertices.target.vertex_cycles,
        busy_workers=busy_workers,
        # PopLibs' codelet takes only a number, and the runs were of floats.
        counted=out.data.dtype.kind == "f" and not isinstance(vertices["value"], Field),
    )
