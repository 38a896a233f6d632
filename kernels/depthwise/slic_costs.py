"""The workers' slots and the supervisor's cycles in PopLibs' SLIC codelets.

For each sub-kernel and each four channels, a vertex has a launch that arranges the weights, and a
*pass* in which the workers run their lists. The first sub-kernel's pass reads no partials.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Target
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.depthwise.slic_worklists import ENTRY_WORDS, LANES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class StretchSlots:
    """One entry of a list. Stretches too short to fill the pipeline have code of their own."""

    start: int
    per_output: int
    short_first: tuple[int, ...]  # for 1, 2, ... outputs, in the first pass
    short_later: tuple[int, ...]

    def slots(self, outputs: Any, is_first: bool) -> Any:
        short = self.short_first if is_first else self.short_later
        looped = self.start + self.per_output * outputs
        return np.where(outputs > len(short), looped, np.take(short, outputs - 1, mode="clip"))


@dataclass(frozen=True)
class SlicSlots(Counted):
    arrange: int  # the weights
    idle: int  # in a pass with an empty list
    start: int
    stretch: tuple[StretchSlots, StretchSlots]  # at strides 1 and 2


_HALF_STRETCH = (
    StretchSlots(
        start=21, per_output=1, short_first=(23, 26, 27, 28), short_later=(23, 30, 31, 32)
    ),
    StretchSlots(start=20, per_output=2, short_first=(23, 26), short_later=(23, 25)),
)
# With float partials, a stretch is run twice, for two channels each time.
_FLOAT_STRETCH = (
    StretchSlots(
        start=33, per_output=2, short_first=(37, 43, 45, 47), short_later=(37, 51, 53, 55)
    ),
    StretchSlots(start=31, per_output=4, short_first=(37, 43), short_later=(37, 41)),
)
_FILE = "ConvPartial1x4SLIC_half_float_8_and_half_half_16"
# For groups of four channels, by the bytes of a partial.
NARROW = {
    HALF: SlicSlots(f"{_FILE}.S", arrange=10, idle=11, start=18, stretch=_HALF_STRETCH),
    FLOAT: SlicSlots(f"{_FILE}.S", arrange=10, idle=11, start=18, stretch=_FLOAT_STRETCH),
}
# For groups of 8 or 16, which need half partials.
WIDE = SlicSlots(f"{_FILE}_cgpg_gt4.S", arrange=11, idle=15, start=22, stretch=_HALF_STRETCH)


@dataclass(frozen=True)
class Kind:
    """What decides the costs of a step's vertices, apart from their sizes."""

    partial_bytes: int
    group_width: int
    stride: int
    sub_kernels: int

    @property
    def counted(self) -> SlicSlots:
        return WIDE if self.group_width > LANES else NARROW[self.partial_bytes]

    def stretch_slots(self, outputs: Any, is_first: bool) -> Any:
        return self.counted.stretch[self.stride - 1].slots(outputs, is_first)

    def list_slots(self, lengths: np.ndarray) -> tuple[int, int]:
        """A worker's slots for stretches of these lengths, in the first pass and in a later one."""
        if not len(lengths):
            return self.counted.idle, self.counted.idle
        first, later = (self.stretch_slots(lengths, is_first).sum() for is_first in (True, False))
        return self.counted.start + first, self.counted.start + later

    def vertex_slots(self, first_pass: Any, later_pass: Any, groups: Any) -> np.ndarray:
        """The slots [3, ...] to arrange weights, in first passes and in later ones, in all."""
        arrange = self.sub_kernels * self.counted.arrange
        by_kind = np.broadcast_arrays(arrange, first_pass, (self.sub_kernels - 1) * later_pass)
        return np.asarray(np.stack(by_kind) * groups * (self.group_width // LANES))

    def supervisor_cycles(self, groups: Any) -> Any:
        """An estimate, from the simulator's model of the supervisor."""
        if self.group_width == LANES:
            return 45 + groups * (20 + 46 * self.sub_kernels)
        return 44 + groups * (27 + self.sub_kernels * (18 + 46 * self.group_width // LANES))

    def state_bytes(self, groups: Any, entries: Any) -> Any:
        """A vertex's own fields, its pointers, and the lists of all sub-kernels but the first."""
        pointers = groups * (self.sub_kernels + 2) + WORKERS * self.sub_kernels
        return 32 + 4 * pointers + (self.sub_kernels - 1) * entries * 2 * ENTRY_WORDS

    def buffer_bytes(self, outputs: Any) -> Any:
        """Room for the arranged weights, and for the partials that every other pass writes."""
        return 208 + outputs * self.group_width * self.partial_bytes


def padding_cycles(target: Target, zeros: Any, lines: Any) -> Any:
    """An estimate for writing so many halves of padding, in a run for each line of the images."""
    cycles = zeros * HALF / target.copy_bandwidth + lines * target.copy_run_cycles
    return np.where(zeros > 0, np.ceil(cycles), 0).astype(np.int64)
