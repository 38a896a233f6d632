"""The workers' slots in PopLibs' BlockTransposeGradW."""

from dataclasses import dataclass
from typing import Any

from tileflow.kernels.counted import FLOAT, HALF, Counted


@dataclass(frozen=True)
class TransposeSlots(Counted):
    idle_at_end: int  # for a worker whose share would begin just where the blocks end
    idle_past_end: int  # for one whose share would begin later still
    start: int
    per_block: int
    per_chunk: int  # for each block and each chunk of the batch
    per_four_columns: int  # within such a chunk

    def slots(self, blocks: Any, chunks: Any, block: Any) -> Any:
        """The slots of a worker with so many blocks, each `block` columns wide."""
        per_chunk = self.per_chunk + self.per_four_columns * (block // 4)
        return self.start + blocks * (self.per_block + per_chunk * chunks)


# The keys are the bytes of an element.
TRANSPOSE = {
    HALF: TransposeSlots(
        "BlockTransposeGradW_half.S",
        idle_at_end=15,
        idle_past_end=14,
        start=34,
        per_block=3,
        per_chunk=3,
        per_four_columns=23,
    ),
    FLOAT: TransposeSlots(
        "BlockTransposeGradW_float.S",
        idle_at_end=15,
        idle_past_end=14,
        start=34,
        per_block=3,
        per_chunk=3,
        per_four_columns=24,
    ),
}
