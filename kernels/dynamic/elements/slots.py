"""The workers' slots and the supervisors' cycles in PopLibs' element-wise codelets.

Most of them have paths of their own for a z of one vector and of two.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.gradw.costs import ClearingSlots


@dataclass(frozen=True)
class Path:
    """One way through a worker's code."""

    start: int
    per_row: int
    per_element: int

    def slots(self, rows: Any, elements: Any) -> Any:
        return self.start + self.per_row * rows + self.per_element * elements


@dataclass(frozen=True)
class Sweep:
    """A pass along a row, which sums its products for a piece of z."""

    per_row: int
    per_element: int

    def slots(self, rows: Any, elements: Any) -> Any:
        return self.per_row * rows + self.per_element * elements


def _by_length(vectors: Any, one: Any, two: Any, more: Any) -> Any:
    return np.where(vectors == 1, one, np.where(vectors == 2, two, more))


@dataclass(frozen=True)
class ForwardSlots(Counted):
    idle: int  # for a worker without an entry
    one_vector: Path
    two_vectors: Path
    start: int  # this and the rest are for a longer z
    per_row: int
    pair: Sweep  # for each two vectors
    odd_vector: Sweep

    def slots(self, rows: Any, elements: Any, vectors: Any) -> Any:
        sweeps = vectors // 2 * self.pair.slots(rows, elements)
        sweeps = sweeps + vectors % 2 * self.odd_vector.slots(rows, elements)
        one, two = (path.slots(rows, elements) for path in (self.one_vector, self.two_vectors))
        busy = _by_length(vectors, one, two, self.start + self.per_row * rows + sweeps)
        return np.where(rows, busy, self.idle)


@dataclass(frozen=True)
class GradWSlots(Counted):
    idle: int  # for a worker without an entry
    one_vector: Path
    two_vectors: Path
    longer: Path
    per_vector: int  # of each element, on the longer path

    def slots(self, rows: Any, elements: Any, vectors: Any) -> Any:
        one, two = (path.slots(rows, elements) for path in (self.one_vector, self.two_vectors))
        longer = self.longer.slots(rows, elements) + self.per_vector * elements * vectors
        return np.where(rows, _by_length(vectors, one, two, longer), self.idle)


@dataclass(frozen=True)
class TransposedPath(Path):
    per_idle_row: int  # for a row in which the worker has no element


@dataclass(frozen=True)
class TransposedSlots(Counted):
    """The first worker has the most elements of each row, and sets a flag when it has done them.

    The others poll that flag. Polls that fail are not counted: they never make a launch longer.
    """

    short: tuple[TransposedPath, ...]  # for a z of one vector and of two, if it has such paths
    longer: TransposedPath
    per_vector: int  # of each element, on the longer path
    per_flag: int

    def slots(self, all_rows: Any, rows: Any, elements: Any, vectors: Any, is_first: Any) -> Any:
        def along(path: TransposedPath) -> Any:
            return path.slots(rows, elements) + path.per_idle_row * (all_rows - rows)

        slots = along(self.longer) + self.per_vector * elements * vectors
        for length, path in enumerate(self.short, 1):
            slots = np.where(vectors == length, along(path), slots)
        return slots + self.per_flag * all_rows * is_first


@dataclass(frozen=True)
class Supervisor:
    """An estimate of the cycles in which no worker runs, fitted to the simulator."""

    start: int
    per_bucket: int
    per_skip: int  # for each sub-group with another id
    per_match: int

    def cycles(self, buckets: Any, groups: Any, matches: Any) -> Any:
        walking = self.per_bucket * buckets + self.per_skip * (groups - matches)
        return self.start + walking + self.per_match * matches


# The three codelets clear their sums with the same instructions.
CLEARING = ClearingSlots(
    "SparseDenseMatMulElementWise_half_float.S", nothing_to_clear=5, start=12, per_vector=1
)

# The keys are the bytes of an operand.
FORWARD = {
    HALF: ForwardSlots(
        "SparseDenseMatMulElementWise_half_float.S",
        idle=10,
        one_vector=Path(start=30, per_row=11, per_element=2),
        two_vectors=Path(start=28, per_row=15, per_element=3),
        start=33,
        per_row=13,
        pair=Sweep(per_row=17, per_element=3),
        odd_vector=Sweep(per_row=15, per_element=2),
    ),
    FLOAT: ForwardSlots(
        "SparseDenseMatMulElementWise_float_float.S",
        idle=10,
        one_vector=Path(start=27, per_row=11, per_element=2),
        two_vectors=Path(start=25, per_row=13, per_element=3),
        start=33,
        per_row=13,
        pair=Sweep(per_row=12, per_element=3),
        odd_vector=Sweep(per_row=12, per_element=2),
    ),
}
TRANSPOSED = {
    HALF: TransposedSlots(
        "SparseDenseMatMulTranspElementWise_half_float.S",
        short=(
            TransposedPath(start=20, per_row=20, per_element=7, per_idle_row=20),
            TransposedPath(start=22, per_row=19, per_element=10, per_idle_row=17),
        ),
        longer=TransposedPath(start=26, per_row=21, per_element=11, per_idle_row=18),
        per_vector=5,
        per_flag=1,
    ),
    FLOAT: TransposedSlots(
        "SparseDenseMatMulTranspElementWise_float_float.S",
        short=(),
        longer=TransposedPath(start=23, per_row=23, per_element=10, per_idle_row=20),
        per_vector=3,
        per_flag=1,
    ),
}
GRADW = {
    HALF: GradWSlots(
        "SparseDenseMatMulGradWElementWise_half_float.S",
        idle=11,
        one_vector=Path(start=30, per_row=9, per_element=4),
        two_vectors=Path(start=28, per_row=10, per_element=5),
        longer=Path(start=33, per_row=7, per_element=12),
        per_vector=1,
    ),
    FLOAT: GradWSlots(
        "SparseDenseMatMulGradWElementWise_float_float.S",
        idle=13,
        one_vector=Path(start=29, per_row=9, per_element=4),
        two_vectors=Path(start=27, per_row=10, per_element=5),
        longer=Path(start=32, per_row=7, per_element=10),
        per_vector=1,
    ),
}

FORWARD_SUPERVISOR = Supervisor(start=31, per_bucket=31, per_skip=31, per_match=22)
TRANSPOSED_SUPERVISOR = Supervisor(start=30, per_bucket=29, per_skip=30, per_match=47)
GRADW_SUPERVISOR = Supervisor(start=48, per_bucket=0, per_skip=27, per_match=11)
