"""The workers' slots in PopLibs' MultiSlice, for indices that are not known to be sorted."""

from dataclasses import dataclass
from typing import Any

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted

BYTE = 1
# The bytes that one turn of the copying loop moves, by the bytes of an element.
TURN_BYTES = {BYTE: 4, HALF: 4, FLOAT: 8}
# An estimate of what a row adds if it is not whole turns: its two ends are then moved apart.
RAGGED_ROW_SLOTS = 8


@dataclass(frozen=True)
class MultiSliceSlots(Counted):
    idle: int  # for a worker that has no indices
    start: int
    per_index: int
    per_hit: int  # for an index whose row the vertex has
    per_turn: int  # of the loop that copies such a row


MULTI_SLICE = {
    BYTE: MultiSliceSlots("MultiSlice.S", idle=23, start=33, per_index=8, per_hit=25, per_turn=2),
    HALF: MultiSliceSlots("MultiSlice.S", idle=23, start=33, per_index=8, per_hit=15, per_turn=2),
    FLOAT: MultiSliceSlots("MultiSlice.S", idle=23, start=33, per_index=8, per_hit=15, per_turn=2),
}


def is_whole_turns(width: Any, itemsize: int) -> Any:
    """Whether all rows of so many elements are aligned, which is the case that was counted."""
    return width * itemsize % TURN_BYTES[itemsize] == 0


def busy_slots(itemsize: int, indices: Any, hits: Any, width: Any) -> Any:
    """The slots of a worker that examines some indices, and copies a row for each of its hits."""
    counted = MULTI_SLICE[itemsize]
    turns = ceil_div(width * itemsize, TURN_BYTES[itemsize])
    ends = RAGGED_ROW_SLOTS * (1 - is_whole_turns(width, itemsize))
    per_hit = counted.per_hit + counted.per_turn * turns + ends
    return counted.start + indices * counted.per_index + hits * per_hit
