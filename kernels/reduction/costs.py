"""The workers' slots in PopLibs' ReduceAdd, for terms that lie side by side in any memory bank."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.kernels.counted import FLOAT, HALF, Counted

GROUP_BYTES = 16  # of terms, that a worker takes in its turn


@dataclass(frozen=True)
class ReduceSlots(Counted):
    idle: int  # for a worker without a group, on the Mk2
    start: int  # for any other
    per_group: int
    per_term: int  # within a group
    short_pointers: int  # what the Mk1 adds for every worker, to widen them

    def slots(self, groups: Any, terms: Any, generation: int) -> Any:
        """The slots of a worker that has so many groups, each the sum of so many terms."""
        busy = self.start + groups * (self.per_group + self.per_term * terms)
        return np.where(groups, busy, self.idle) + self.short_pointers * (generation == 1)


_SOURCE = "ReduceAddSingleInput.S"

# The keys are the bytes of a term and the bytes of a sum.
REDUCE_ADD = {
    (HALF, HALF): ReduceSlots(
        _SOURCE, idle=21, start=20, per_group=7, per_term=2, short_pointers=3
    ),
    (FLOAT, HALF): ReduceSlots(
        _SOURCE, idle=22, start=21, per_group=5, per_term=2, short_pointers=3
    ),
    (HALF, FLOAT): ReduceSlots(
        _SOURCE, idle=22, start=21, per_group=8, per_term=2, short_pointers=3
    ),
    (FLOAT, FLOAT): ReduceSlots(
        _SOURCE, idle=21, start=20, per_group=6, per_term=2, short_pointers=3
    ),
}
