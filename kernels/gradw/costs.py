"""The workers' slots and the supervisor's cycles in PopLibs' GradW codelets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.vectors import dealt
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class ClearingSlots(Counted):
    """The launch before the products, which clears the blocks in the first slice of the batch."""

    nothing_to_clear: int
    start: int
    per_vector: int

    def slots(self, vectors: np.ndarray) -> np.ndarray:
        """The slots [vertex, 6] of the workers, which take each vertex's vectors in turn."""
        clearing = self.start + self.per_vector * dealt(vectors)
        return np.where(vectors[:, None] > 0, clearing, self.nothing_to_clear)

    def most_slots(self, vectors: Any) -> Any:
        """The slots of the slowest worker, for a number or a column."""
        clearing = self.start + self.per_vector * ceil_div(vectors, WORKERS)
        return np.where(vectors > 0, clearing, self.nothing_to_clear)


@dataclass(frozen=True)
class VectorSlots(Counted):
    """A vector codelet, in which each worker owns whole blocks."""

    idle: int  # for a worker without blocks
    start: int
    per_row: int  # for each block row in which the worker has blocks
    per_block: int
    per_z: int  # for each block and each row of the batch

    def slots(self, blocks: Any, rows: Any, z: Any) -> Any:
        busy = self.start + self.per_row * rows + blocks * (self.per_block + self.per_z * z)
        return np.where(blocks, busy, self.idle)


@dataclass(frozen=True)
class AmpSupervisor:
    """An estimate of the cycles in which no worker runs, mostly while weights are loaded.

    It is fitted to the simulator, where the supervisor's work partly overlaps the workers'.
    """

    start: int
    per_row: int
    per_block: int
    per_chunk: int  # for each block and each chunk of the batch

    def cycles(self, blocks: Any, rows: Any, chunks: Any) -> Any:
        per_block = self.per_block + self.per_chunk * chunks
        return self.start + self.per_row * rows + blocks * per_block


@dataclass(frozen=True)
class AmpSlots(Counted):
    """An AMP codelet, in which the workers share the rows of every block."""

    start: int
    per_block: int
    per_chunk: int  # for each block and each chunk of the batch, with a full share of the rows
    per_light_chunk: int  # the same with fewer rows, or none

    def slots(self, blocks: Any, chunks: Any, has_full_share: Any) -> Any:
        per_chunk = np.where(has_full_share, self.per_chunk, self.per_light_chunk)
        return self.start + blocks * (self.per_block + per_chunk * chunks)


@dataclass(frozen=True)
class AmpCodelet:
    workers: AmpSlots
    supervisor: AmpSupervisor


CLEARING = ClearingSlots("BlockMatMulGradWCommon.S", nothing_to_clear=5, start=12, per_vector=1)

# An estimate. The supervisor works while the blocks are cleared, so what shows of it varies.
VECTOR_SUPERVISOR_CYCLES = 64

# The keys are the side of a block, the bytes of an operand and the bytes of a partial.
VECTOR = {
    (16, HALF, HALF): VectorSlots(
        "Block16x16SparseDenseMatMulGradW_half_half.S",
        idle=14,
        start=27,
        per_row=9,
        per_block=440,
        per_z=96,
    ),
    (16, HALF, FLOAT): VectorSlots(
        "Block16x16SparseDenseMatMulGradW_half_float.S",
        idle=14,
        start=27,
        per_row=9,
        per_block=504,
        per_z=96,
    ),
    (8, HALF, HALF): VectorSlots(
        "Block8x8SparseDenseMatMulGradW_half_half.S",
        idle=14,
        start=27,
        per_row=9,
        per_block=97,
        per_z=24,
    ),
    (8, HALF, FLOAT): VectorSlots(
        "Block8x8SparseDenseMatMulGradW_half_float.S",
        idle=14,
        start=27,
        per_row=9,
        per_block=113,
        per_z=24,
    ),
    (8, FLOAT, FLOAT): VectorSlots(
        "Block8x8SparseDenseMatMulGradW_float_float.S",
        idle=7,
        start=25,
        per_row=7,
        per_block=208,
        per_z=48,
    ),
    (4, HALF, HALF): VectorSlots(
        "Block4x4SparseDenseMatMulGradW_half_half.S",
        idle=13,
        start=26,
        per_row=9,
        per_block=29,
        per_z=6,
    ),
    (4, HALF, FLOAT): VectorSlots(
        "Block4x4SparseDenseMatMulGradW_half_float.S",
        idle=13,
        start=26,
        per_row=9,
        per_block=33,
        per_z=6,
    ),
    (4, FLOAT, FLOAT): VectorSlots(
        "Block4x4SparseDenseMatMulGradW_float_float.S",
        idle=14,
        start=27,
        per_row=9,
        per_block=45,
        per_z=12,
    ),
}

# With float partials, only half of the unit's engines work, so a 16 x 16 block takes two launches.
AMP = {
    (16, HALF, HALF): AmpCodelet(
        AmpSlots(
            "Block16x16SparseDenseMatMulAmpGradW_half_half_2ampsets.S",
            start=5,
            per_block=4,
            per_chunk=28,
            per_light_chunk=20,
        ),
        AmpSupervisor(start=111, per_row=26, per_block=21, per_chunk=40),
    ),
    (16, HALF, FLOAT): AmpCodelet(
        AmpSlots(
            "Block16x16SparseDenseMatMulAmpGradW_half_float.S",
            start=6,
            per_block=2,
            per_chunk=60,
            per_light_chunk=44,
        ),
        AmpSupervisor(start=111, per_row=24, per_block=24, per_chunk=48),
    ),
    (8, HALF, HALF): AmpCodelet(
        AmpSlots(
            "Block8x8SparseDenseMatMulAmpGradW_half_half.S",
            start=5,
            per_block=4,
            per_chunk=23,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=82, per_row=31, per_block=0, per_chunk=24),
    ),
    (8, HALF, FLOAT): AmpCodelet(
        AmpSlots(
            "Block8x8SparseDenseMatMulAmpGradW_half_float.S",
            start=5,
            per_block=4,
            per_chunk=23,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=82, per_row=31, per_block=0, per_chunk=24),
    ),
    (8, FLOAT, FLOAT): AmpCodelet(
        AmpSlots(
            "Block8x8SparseDenseMatMulAmpGradW_float_float.S",
            start=5,
            per_block=2,
            per_chunk=31,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=82, per_row=31, per_block=0, per_chunk=24),
    ),
    (4, HALF, HALF): AmpCodelet(
        AmpSlots(
            "Block4x4SparseDenseMatMulAmpGradW_half_half.S",
            start=5,
            per_block=1,
            per_chunk=14,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=96, per_row=33, per_block=0, per_chunk=15),
    ),
    (4, HALF, FLOAT): AmpCodelet(
        AmpSlots(
            "Block4x4SparseDenseMatMulAmpGradW_half_float.S",
            start=5,
            per_block=2,
            per_chunk=14,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=96, per_row=33, per_block=0, per_chunk=15),
    ),
    (4, FLOAT, FLOAT): AmpCodelet(
        AmpSlots(
            "Block4x4SparseDenseMatMulAmpGradW_float_float.S",
            start=5,
            per_block=2,
            per_chunk=18,
            per_light_chunk=2,
        ),
        AmpSupervisor(start=82, per_row=33, per_block=0, per_chunk=15),
    ),
}

# The Mk1 has half the engines, and takes two launches with half partials too.
AMP_MK1 = AMP | {
    (16, HALF, HALF): AmpCodelet(
        AmpSlots(
            "Block16x16SparseDenseMatMulAmpGradW_half_half.S",
            start=5,
            per_block=2,
            per_chunk=58,
            per_light_chunk=42,
        ),
        AmpSupervisor(start=111, per_row=24, per_block=24, per_chunk=48),
    ),
}
