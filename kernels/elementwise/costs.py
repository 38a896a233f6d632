"""The workers' slots in the elementwise codelets, after PopLibs' one-dimensional ones.

Where a codelet has a faster loop for operands in different memory banks, these are the slots of
its other loop, since tileflow does not allocate addresses.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Cost, Field, Vertices
from tileflow.columns import ceil_div, expand, total
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.elementwise.operands import LANES, Form, Operands, Walks
from tileflow.kernels.scalars import needs_conversion
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, has_tail
from tileflow.numerics import WORKERS

# Estimates for a broadcast operand, after PopLibs' vectorOuterOps1D.S and vectorInnerAdd_half.S.
# A worker keeps one element or one vector of it in a register, and uses that as it would a number.
BROADCAST_REGION_SLOTS = 15  # for every worker, to start on a region
BROADCAST_RELOAD_SLOTS = 7  # for one worker, to turn to the next element or vector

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

    def slots(self, vectors: Any, tail: Any, generation: int) -> np.ndarray:
        """The slots [vertex, 6] for so many whole vectors and `tail` further elements."""
        turns = dealt(vectors)
        busy = self.start[generation - 1] + self.per_vector * turns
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


# The keys are the bytes of an element. Add, subtract and multiply differ in one instruction.
TWO_TENSORS = {
    HALF: MapSlots(
        "binaryOps1D.S",
        idle=(38, 38),
        start=(41, 41),
        per_vector=3,
        tails=(4, 11, 10, 17),
    ),
    FLOAT: MapSlots(
        "binaryOps1D.S",
        idle=(35, 35),
        start=(38, 38),
        per_vector=3,
        tails=(0, 6),
        tail_search=4,
    ),
}
TENSOR_AND_NUMBER = {
    HALF: MapSlots(
        "binaryOps1D.S",
        idle=(41, 41),
        start=(44, 44),
        per_vector=2,
        tails=(4, 10, 9, 15),
    ),
    FLOAT: MapSlots(
        "binaryOps1D.S",
        idle=(38, 38),
        start=(41, 41),
        per_vector=2,
        tails=(0, 5),
        tail_search=4,
    ),
}
# In place, there is no test for the faster loop.
NUMBER_IN_PLACE = {
    HALF: replace(TENSOR_AND_NUMBER[HALF], idle=(38, 38), start=(41, 41)),
    FLOAT: replace(TENSOR_AND_NUMBER[FLOAT], idle=(35, 35), start=(38, 38)),
}
RELU_LOOP = {
    HALF: MapSlots(
        "unaryOps1DNonLinearity.S",
        idle=(25, 24),
        start=(28, 27),
        per_vector=2,
        tails=(2, 6, 5, 9),
    ),
    FLOAT: MapSlots(
        "unaryOps1DNonLinearity.S",
        idle=(25, 24),
        start=(28, 27),
        per_vector=2,
        tails=(0, 3),
    ),
}
FILL = {
    HALF: FillSlots("Fill.S", start=21, per_vector=1, tails=(3, 1, 4), lone_element=16),
    FLOAT: FillSlots("Fill.S", start=22, per_vector=1, tails=(1,), lone_element=23),
}


@dataclass(frozen=True)
class Slots:
    """How to cost a function's vertices."""

    def cost(self, vertices: Vertices, operands: Operands) -> Cost:
        """The cost of the loop, as if each broadcast operand were a number."""
        raise NotImplementedError


@dataclass(frozen=True)
class AssemblySlots(Slots):
    """A function that PopLibs writes in assembly. The tables' keys are the bytes of an element."""

    on_tensors: dict[int, MapSlots]
    with_number: dict[int, MapSlots] | None = None  # as the second operand
    with_number_in_place: dict[int, MapSlots] | None = None
    is_commutative: bool = False  # so that the same loop serves if the number comes first

    def cost(self, vertices: Vertices, operands: Operands) -> Cost:
        size, itemsize = vertices["out"].sizes(), operands.dtype.itemsize
        lanes = VECTOR_BYTES // itemsize
        vectors, tail = np.divmod(size, lanes)
        slots = self._table(operands).slots(vectors, tail, vertices.target.generation)
        return Cost(
            slots=slots[:, None],
            busy_workers=np.minimum(ceil_div(size, lanes), WORKERS),
            flops=size,
            counted=self._has_assembly(vertices, operands),
        )

    def _table(self, operands: Operands) -> MapSlots:
        tables = None
        if Form.SCALAR in operands.forms or Form.BROADCAST in operands.forms:
            is_in_place = Form.UPDATED in operands.forms
            tables = self.with_number_in_place if is_in_place else self.with_number
        return (tables or self.on_tensors)[operands.dtype.itemsize]

    def _has_assembly(self, vertices: Vertices, operands: Operands) -> bool:
        """Whether the tables were counted for just these operands, or only stand in for them."""
        is_reversed = operands.forms[0] is Form.SCALAR and not self.is_commutative
        converts = any(
            needs_conversion(vertices[name], operands.dtype) for name, _ in operands.items()
        )
        return not (is_reversed or converts or Form.BROADCAST in operands.forms)


@dataclass(frozen=True)
class EstimatedSlots(Slots):
    """A function that PopLibs writes in C++, which the simulator cannot run."""

    start: int
    per_turn: dict[int, int]  # for four elements, by the bytes of an operand's element
    flops: int = 1  # for each element

    def slots(self, size: Any, itemsize: int) -> np.ndarray:
        """The slots [..., 6] for so many elements."""
        return self.start + self.per_turn[itemsize] * dealt(ceil_div(size, LANES))

    def cost(self, vertices: Vertices, operands: Operands) -> Cost:
        size = vertices["out"].sizes()
        slots = self.slots(size, operands.dtype.itemsize)
        busy_workers = np.minimum(ceil_div(size, LANES), WORKERS)
        return Cost(slots[:, None], busy_workers=busy_workers, flops=self.flops * size)


@dataclass(frozen=True)
class ByKind:
    """A function's slots for each kind of operand that it takes."""

    floats: Slots | None = None
    integers: Slots | None = None
    truths: Slots | None = None

    def of(self, dtype: np.dtype) -> Slots:
        slots = {"f": self.floats, "b": self.truths}.get(dtype.kind, self.integers)
        assert slots is not None  # the kernels check their operands' types
        return slots

    def type_names(self) -> list[str]:
        kinds = {"float16": self.floats, "float32": self.floats}
        kinds |= {"int32": self.integers, "bool": self.truths}
        return [name for name, slots in kinds.items() if slots]


# A loop in C++ starts about as the assembly for as many operands does.
UNARY_START, BINARY_START = 24, 38


def _floats(start: int, half: int, single: int) -> EstimatedSlots:
    """A loop with so many slots for four elements of each float type."""
    return EstimatedSlots(start, {HALF: half, FLOAT: single})


def _whole(start: int, per_turn: int) -> EstimatedSlots:
    """A loop over integers or truths."""
    return EstimatedSlots(start, dict.fromkeys((1, 2, 4), per_turn), flops=0)


_INTEGER_ARITHMETIC = _whole(BINARY_START, 28)
COMMUTATIVE = ByKind(
    AssemblySlots(TWO_TENSORS, TENSOR_AND_NUMBER, NUMBER_IN_PLACE, is_commutative=True),
    _INTEGER_ARITHMETIC,
)
SUBTRACT = ByKind(
    AssemblySlots(TWO_TENSORS, TENSOR_AND_NUMBER, NUMBER_IN_PLACE), _INTEGER_ARITHMETIC
)
RELU = ByKind(AssemblySlots(RELU_LOOP))
TANH = ByKind(_floats(UNARY_START, 2, 20))
SIGMOID = ByKind(_floats(UNARY_START, 4, 20))
GELU = ByKind(_floats(UNARY_START, 8, 42))
SWISH = ByKind(_floats(UNARY_START, 5, 22))
SIGN = ByKind(_floats(UNARY_START, 5, 10))

# These loops are from the tables of PopLibs' popopsCycleEstimators.hpp.
SIGN_BIT = ByKind(_floats(UNARY_START, 2, 4), _whole(UNARY_START, 8))
SQUARE = ByKind(_floats(UNARY_START, 2, 4))
EXP = ByKind(_floats(UNARY_START, 4, 12))
LOG = ByKind(_floats(UNARY_START, 4, 24))
RECIPROCAL = ByKind(_floats(UNARY_START, 15, 12))
SQRT = ByKind(_floats(UNARY_START, 23, 20))
RSQRT = ByKind(_floats(UNARY_START, 19, 16))
ERF = ByKind(_floats(UNARY_START, 52, 164))
GELU_ERF = ByKind(_floats(UNARY_START, 64, 88))
SINE = ByKind(_floats(UNARY_START, 100, 9200))
WHOLE = ByKind(_floats(UNARY_START, 2, 4))
IS_NAN = ByKind(_floats(UNARY_START, 3, 6))
DIVIDE = ByKind(_floats(BINARY_START, 21, 20), _whole(BINARY_START, 1108))
QUOTIENT = ByKind(integers=DIVIDE.integers)
POWER = ByKind(_floats(BINARY_START, 1300, 1248))
EXTREME = ByKind(_floats(BINARY_START, 4, 6), _INTEGER_ARITHMETIC)
EQUAL = ByKind(_floats(BINARY_START, 9, 14), _whole(BINARY_START, 22), _whole(BINARY_START, 6))
NOT_EQUAL = ByKind(_floats(BINARY_START, 11, 20), _whole(BINARY_START, 22), _whole(BINARY_START, 5))
STRICT_ORDER = ByKind(_floats(BINARY_START, 9, 14), _whole(BINARY_START, 22))
WEAK_ORDER = ByKind(_floats(BINARY_START, 9, 14), _whole(BINARY_START, 26))
LOGICAL = ByKind(truths=_whole(BINARY_START, 5))

# PopLibs generates a loop for each of these. It has a slot for each instruction on a vector, and
# one more to load and store it.
CLIP = ByKind(_floats(BINARY_START, 2, 4), _whole(BINARY_START, 32))
HARD_SIGMOID = ByKind(_floats(BINARY_START, 4, 8))
HARD_SWISH = ByKind(_floats(BINARY_START, 5, 10))
LEAKY_RELU = ByKind(_floats(BINARY_START, 6, 12))
WHERE = ByKind(_floats(BINARY_START, 20, 20), _whole(BINARY_START, 20), _whole(BINARY_START, 20))

# A cast has a slot for each vector that it loads or stores: one of halves, and two of float32.
_FLOAT_CAST = EstimatedSlots(UNARY_START, {HALF: 3, FLOAT: 3}, flops=0)
CAST = ByKind(_FLOAT_CAST, _whole(UNARY_START, 12), _whole(UNARY_START, 12))
CAST_TO_WHOLE = ByKind(*[_whole(UNARY_START, 16)] * 3)


def cast_slots(size: Any) -> np.ndarray:
    """The slots [..., 6] to cast so many elements between the float types, either way."""
    return _FLOAT_CAST.slots(size, FLOAT)


@dataclass(frozen=True)
class VertexCost:
    """The cost of a function on operands of certain forms."""

    slots: Slots
    operands: Operands

    def cost(self, vertices: Vertices) -> Cost:
        cost = self.slots.cost(vertices, self.operands)
        broadcast = [name for name, form in self.operands.items() if form is Form.BROADCAST]
        slots = np.asarray(cost.slots)
        for name in broadcast:
            slots = slots + _broadcast_slots(vertices, name)[:, None, None]
        tensors = sum(isinstance(vertices[name], Field) for name, _ in self.operands.items())
        pointers = max(tensors - 1, 0) + len(broadcast)
        return replace(cost, slots=slots, state_bytes=STATE_BYTES + POINTER_BYTES * pointers)


def _broadcast_slots(vertices: Vertices, name: str) -> np.ndarray:
    """An estimate of the slots that every worker of each vertex spends on a broadcast operand."""
    out, walks = vertices["out"], Walks.of(vertices, name)
    elements = np.where(walks.strides != 0, out.shape, 1).prod(axis=1)
    varies_along_rows = walks.strides[:, -1] != 0
    lanes = VECTOR_BYTES // vertices[name].data.itemsize
    reloads = np.where(varies_along_rows, ceil_div(elements, lanes), elements)
    slots = BROADCAST_REGION_SLOTS + BROADCAST_RELOAD_SLOTS * ceil_div(reloads, WORKERS)
    vertex, _ = expand(np.diff(out.first))
    return total(vertex, slots, len(vertices))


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
