"""The costs of summing: PopLibs' ReduceAdd and strided reduction, a stage, and a ring's control.

The slots of ReduceAdd are those for terms that lie side by side in any memory bank.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Estimate, Target
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.numerics import WORKERS

GROUP_BYTES = 16  # of terms, that a worker takes in its turn

# What a step of a ring takes beside its exchange, its copies and its sums: the compute sets that
# advance the fragments' indices and test the loop's counter, and the branches on them. It is fitted
# to one measurement, the 74,752 cycles of an all-reduce of 1K halves on 16 chips, in the message of
# commit d3f278d8 of graphcore/poplibs.
RING_CONTROL_CYCLES = 1883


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


@dataclass(frozen=True)
class UnitSlots(Counted):
    """A vertex of the general reduction. A *unit* is an output, or a vector of them if strided."""

    start: int
    per_unit: int
    short_pointers: int  # what the Mk1 adds, to widen them
    scaling: int  # to load a scale other than 1
    per_vector: int = 1  # of terms
    upper_half: int = 0  # what every second output saves, if they are stored as single halves

    def slots(self, units: Any, vectors: Any, is_scaled: Any, generation: int) -> Any:
        """The slots for so many units, each of so many vectors of terms."""
        start = self.start + self.short_pointers * (generation == 1) + self.scaling * is_scaled
        loops = units * (self.per_unit + self.per_vector * vectors) - units // 2 * self.upper_half
        return np.where(units, start + loops, 0)


_strided = partial(UnitSlots, "ReductionSpecial3.S", start=10, short_pointers=3, scaling=2)

# The keys are whether it is a sum, the bytes of a term, and the bytes of an output.
STRIDED = {
    (True, HALF, HALF): _strided(per_unit=11),
    (True, HALF, FLOAT): _strided(per_unit=10),
    (True, FLOAT, HALF): _strided(per_unit=8),
    (True, FLOAT, FLOAT): _strided(per_unit=8),
    (False, HALF, HALF): _strided(per_unit=12),
    (False, FLOAT, FLOAT): _strided(per_unit=8),
}


def stage_estimate(
    target: Target, terms: Any, elements: Any, dtype: np.dtype, is_run: Any = True
) -> Estimate:
    """A stage in which a tile makes so many elements, each the sum of so many terms."""
    nbytes = elements * dtype.itemsize
    groups_per_worker = np.ceil(nbytes / (GROUP_BYTES * WORKERS))
    counted = REDUCE_ADD[dtype.itemsize, dtype.itemsize]
    slots = counted.slots(groups_per_worker, terms, target.generation)
    return Estimate(
        compute_cycles=target.vertex_cycles + WORKERS * slots,
        received_bytes=nbytes * terms,
        messages=terms,
        copied_bytes=nbytes,  # its own term, to lie beside the others
        temporary_bytes=nbytes * (terms + 1),
        count=np.asarray(is_run, np.int64),
    )
