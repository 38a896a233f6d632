"""The slots of PopLibs' two-dimensional scaled add codelets, each of which runs on one worker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.kernels.counted import FLOAT, HALF, Counted

X_MINUS_AX, X_ALONE, AX = range(3)  # the forms, by what bY is added to
FAST, CHECKED, SLOW = range(3)  # the paths


@dataclass(frozen=True)
class PathSlots:
    """What depends on the path: the vertex's start, and the loop over a row's whole vectors."""

    start: int
    one_vector: int  # a row of one vector may skip the loop
    base: int
    per_vector: int


@dataclass(frozen=True)
class ScaledAddSlots(Counted):
    per_row: int
    tails: tuple[int, ...]  # for 1, 2 or 3 elements after a row's last whole vector
    paths: tuple[PathSlots, ...]  # fast, checked and slow

    def row_slots(self, vectors: Any, tail: Any, path: int) -> Any:
        """The slots for a row of so many whole vectors and `tail` further elements."""
        loop = self.paths[path]
        looping = np.where(vectors == 1, loop.one_vector, loop.base + loop.per_vector * vectors)
        return self.per_row + looping * (vectors > 0) + np.take([0, *self.tails], tail)


# The keys are the form and the bytes of an element.
SCALED_ADD = {
    (X_MINUS_AX, HALF): ScaledAddSlots(
        "ScaledAdd2DXminusaXPlusbY_half.S",
        per_row=10,
        tails=(11, 11, 18),
        paths=(
            PathSlots(start=11, one_vector=8, base=8, per_vector=2),
            PathSlots(start=12, one_vector=12, base=12, per_vector=2),
            PathSlots(start=12, one_vector=14, base=11, per_vector=3),
        ),
    ),
    (X_ALONE, HALF): ScaledAddSlots(
        "ScaledAdd2D_half.S",
        per_row=10,
        tails=(10, 10, 16),
        paths=(
            PathSlots(start=9, one_vector=7, base=5, per_vector=2),
            PathSlots(start=10, one_vector=11, base=9, per_vector=2),
            PathSlots(start=10, one_vector=13, base=10, per_vector=3),
        ),
    ),
    (AX, HALF): ScaledAddSlots(
        "ScaledAdd2D_half.S",
        per_row=10,
        tails=(10, 10, 16),
        paths=(
            PathSlots(start=11, one_vector=7, base=5, per_vector=2),
            PathSlots(start=12, one_vector=11, base=9, per_vector=2),
            PathSlots(start=12, one_vector=13, base=10, per_vector=3),
        ),
    ),
    (X_ALONE, FLOAT): ScaledAddSlots(
        "ScaledAdd2D_float.S",
        per_row=10,
        tails=(7,),
        paths=(
            PathSlots(start=9, one_vector=7, base=5, per_vector=2),
            PathSlots(start=10, one_vector=11, base=9, per_vector=2),
            PathSlots(start=10, one_vector=13, base=10, per_vector=3),
        ),
    ),
    (AX, FLOAT): ScaledAddSlots(
        "ScaledAdd2D_float.S",
        per_row=10,
        tails=(5,),
        paths=(PathSlots(start=10, one_vector=6, base=3, per_vector=3),) * 3,  # it has one loop
    ),
}
