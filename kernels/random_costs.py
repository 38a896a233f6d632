"""The workers' slots in PopLibs' codelets for dropout and for seeding the generators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.vectors import dealt, has_tail


@dataclass(frozen=True)
class DropoutSlots(Counted):
    start: tuple[int, int]  # on the Mk1, which must widen its short pointers, and on the Mk2
    per_vector: int
    tails: tuple[int, ...]  # for 1, 2 or 3 elements after the last whole vector

    def slots(self, vectors: Any, tail: Any, generation: int) -> np.ndarray:
        """The slots [..., 6] of a launch on so many whole vectors and `tail` further elements."""
        tail_slots = np.take([0, *self.tails], tail)[..., None] * has_tail(vectors)
        return self.start[generation - 1] + self.per_vector * dealt(vectors) + tail_slots


@dataclass(frozen=True)
class SeedSlots(Counted):
    slots: int


# The keys are the bytes of an element.
DROPOUT = {
    HALF: DropoutSlots("Dropout.S", start=(26, 24), per_vector=2, tails=(10, 9, 12)),
    FLOAT: DropoutSlots("Dropout.S", start=(26, 24), per_vector=2, tails=(2,)),
}

SET_SEED = SeedSlots("Seeds.S", slots=27)

# An estimate for saving or restoring a generator's four words, which PopLibs leaves to Poplar.
MOVE_GENERATOR_SLOTS = 12
