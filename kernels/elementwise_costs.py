"""The workers' slots in PopLibs' one-dimensional codelets for add, multiply, ReLU and fill.

Where a codelet has a faster loop for operands in different memory banks, these are the slots of
its other loop, since tileflow does not allocate addresses.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, has_tail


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
        turns, left = dealt(vectors), tail[:, None] * has_tail(vectors)
        slots = self.start + self.per_vector * turns + np.take([0, *self.tails], left)
        return np.select([turns > 0, left > 1, left == 1], [slots, slots, self.lone_element], 0)


# The keys are the bytes of an element. Add and multiply differ only in the instruction.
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
RELU = {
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

# An estimate. PopLibs writes its casts in C++, which the simulator cannot run.
CAST_START_SLOTS = 24


def cast_slots(size: np.ndarray) -> np.ndarray:
    """An estimate [vertex, 6], with a slot for each vector that is loaded or stored."""
    lanes = VECTOR_BYTES // HALF
    per_turn = lanes * (HALF + FLOAT) // VECTOR_BYTES
    return CAST_START_SLOTS + per_turn * dealt(ceil_div(size, lanes))
