"""The workers' slots and the supervisor's cycles in PopLibs' vertical multiply-accumulate codelets.

For each group of four channels, a vertex has one launch to clear the workers' buffers, `depth`
launches to multiply, and one to reduce the buffers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class Clear:
    decode: int  # once, to read the vertex state
    start: int
    per_output: int


@dataclass(frozen=True)
class Multiply:
    decode: int  # once, to find the worker's list
    idle: int  # with an empty list
    start: int
    per_entry: int
    per_term: int
    per_change: int  # whenever the list moves on to another output


@dataclass(frozen=True)
class Reduce:
    idle: int
    start: int
    per_output: int  # for each output in the worker's share


@dataclass(frozen=True)
class VmacSlots(Counted):
    clear: Clear
    multiply: Multiply
    reduce: Reduce

    def list_slots(self, entries: Any, terms: Any, changes: Any) -> Any:
        """A worker's slots for a list of entries and terms that changes its output so often."""
        each = self.multiply
        work = each.per_entry * entries + each.per_term * terms + each.per_change * changes
        return np.where(entries > 0, each.start + work, each.idle)

    def vertex_slots(self, lists: Any, outputs: Any, groups: Any, depth: Any) -> np.ndarray:
        """The slots [vertex, 3, worker] to clear, to multiply and to reduce, over all launches.

        `lists` has the slots for the list of each worker, or of just the first few.
        """
        outputs, groups, depth = (column[..., None] for column in (outputs, groups, depth))
        share = ceil_div(outputs - np.arange(lists.shape[-1]), WORKERS)
        clear = self.clear.decode + groups * (self.clear.start + self.clear.per_output * outputs)
        multiply = self.multiply.decode + groups * depth * lists
        reducing = self.reduce.start + self.reduce.per_output * share
        reduce = groups * np.where(share > 0, reducing, self.reduce.idle)
        return np.stack(np.broadcast_arrays(clear, multiply, reduce), axis=-2)


# The keys are the bytes of a partial.
VMAC = {
    HALF: VmacSlots(
        "conv_vmac_half_half.S",
        Clear(decode=25, start=4, per_output=1),
        Multiply(decode=14, idle=3, start=18, per_entry=9, per_term=2, per_change=3),
        Reduce(idle=3, start=10, per_output=12),
    ),
    FLOAT: VmacSlots(
        "conv_vmac_half_float.S",
        Clear(decode=26, start=4, per_output=2),
        Multiply(decode=14, idle=3, start=19, per_entry=9, per_term=2, per_change=5),
        Reduce(idle=3, start=9, per_output=19),
    ),
}


def supervisor_cycles(groups: Any, depth: Any) -> Any:
    """An estimate, which PopLibs gives in a comment on the codelet."""
    return 56 + groups * (42 + 34 * depth)


def state_bytes(groups: Any, depth: Any) -> Any:
    """A vertex's own fields, a word for each worker's list, and its pointers to the operands."""
    pointers = groups * (2 * depth + 1)
    return 40 + 2 * WORKERS + 4 * pointers
