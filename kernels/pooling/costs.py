"""The workers' slots in PopLibs' pooling codelets, which are the same for half and float32."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted


@dataclass(frozen=True)
class PoolingSlots(Counted):
    idle: int  # for a worker that has no outputs
    start: int
    per_cleared: int  # for each vector that the worker sets to its first value
    per_stretch: int
    per_item: int
    per_vector: int  # for each vector of channels in an item
    per_term: int  # for each vector that is folded into an output

    def slots(self, cleared: Any, stretches: Any, items: Any, terms: Any, vectors: Any) -> Any:
        """A worker's slots, for `terms` positions in all its items, with `vectors` at each."""
        loops = vectors * (self.per_vector * items + self.per_term * terms)
        work = self.start + self.per_stretch * stretches + self.per_item * items + loops
        return self.per_cleared * cleared + np.where(stretches > 0, work, self.idle)


MAX = PoolingSlots(
    "Pooling.S",
    idle=29,
    start=43,
    per_cleared=1,
    per_stretch=13,
    per_item=26,
    per_vector=4,
    per_term=3,
)
SUM = PoolingSlots(
    "Pooling.S",
    idle=29,
    start=44,
    per_cleared=1,
    per_stretch=13,
    per_item=26,
    per_vector=5,
    per_term=3,
)

MAX_GRADIENT_PER_TERM = 5  # as in PopLibs, whose other slots are taken to be those of the maximum

STATE_BYTES = 52  # a vertex's own fields
BYTES_PER_STRETCH = 8  # its first offsets, and where its items are

# PopLibs divides in C++, for which it has no estimate. These are the figures of its elementwise
# division, for one vector.
DIVISION_START = 38
DIVISION_PER_VECTOR = {HALF: 21, FLOAT: 10}


def routing_slots(inputs: Any, outputs: Any, width: Any, taps: Any, vectors: Any) -> Any:
    """An estimate for a worker's share of a maximum's gradient, with `width` outputs in a row."""
    stretches = ceil_div(outputs, width)
    loops = replace(MAX, per_term=MAX_GRADIENT_PER_TERM)
    return loops.slots(inputs * vectors, stretches, stretches * taps, outputs * taps, vectors)


def division_slots(vectors: Any, itemsize: int) -> Any:
    """An estimate for a worker that divides so many vectors."""
    return DIVISION_START + DIVISION_PER_VECTOR[itemsize] * vectors
