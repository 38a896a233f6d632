"""Which of PopLibs' GradW codelets runs, and the limits and costs that follow from that."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Target
from tileflow.columns import ceil_div
from tileflow.kernels.gradw import costs
from tileflow.kernels.gradw.metainfo import WORD_MAX
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class CodeletKind:
    """One of PopLibs' GradW codelets, on a target."""

    target: Target
    is_amp: bool  # or else it uses the vector unit
    side: int  # of its blocks
    dtype: np.dtype  # of q and s
    partials: np.dtype

    @property
    def grain(self) -> int:
        """The rows of the batch that it takes at once."""
        return depth(self.dtype) if self.is_amp else 1

    @property
    def grain_bytes(self) -> int:
        """The size of one grain of one panel."""
        return self.grain * self.side * self.dtype.itemsize

    @property
    def block_bytes(self) -> int:
        """The size of one block of partial sums."""
        return self.side**2 * self.partials.itemsize

    @property
    def longest_slice(self) -> int:
        """The most grains in a slice. The vector codelets have a hardware loop over them."""
        rows = WORD_MAX if self.is_amp else min(WORD_MAX, self.target.max_repeat + 1)
        return rows // self.grain

    @property
    def most_blocks(self) -> int:
        """The most blocks in a vertex, which is a multiple of the number of workers.

        The meta-info must be able to count their elements, and one loop to clear them.
        """
        clearable = WORKERS * self.target.max_repeat * VECTOR_BYTES // self.partials.itemsize
        blocks = min(WORD_MAX, clearable) // self.side**2
        return blocks - blocks % WORKERS

    @property
    def most_blocks_in_all(self) -> int:
        """The most that can be planned, counted once for each share of the batch."""
        return 2**24

    @property
    def vector_slots(self) -> costs.VectorSlots:
        return costs.VECTOR[self.side, self.dtype.itemsize, self.partials.itemsize]

    @property
    def amp_codelet(self) -> costs.AmpCodelet:
        table = costs.AMP_MK1 if self.target.generation == 1 else costs.AMP
        return table[self.side, self.dtype.itemsize, self.partials.itemsize]

    def least_cycles(self, blocks: Any, rows: Any, grains: Any) -> Any:
        """A close lower bound for a tile that has so many blocks, in so many block rows.

        It leaves out the clearing, and takes the rows to be spread evenly over the workers.
        """
        if self.is_amp:
            slots = self.amp_codelet.workers.slots(blocks, grains, has_full_share=True)
            return WORKERS * slots + self.amp_codelet.supervisor.cycles(blocks, rows, grains)
        slots = self.vector_slots.slots(ceil_div(blocks, WORKERS), ceil_div(rows, WORKERS), grains)
        return WORKERS * slots + costs.VECTOR_SUPERVISOR_CYCLES
