"""The slots of PopLibs' general reductions.

On the chip, each worker runs its units of a job as a vertex of its own.
"""

from functools import partial

import numpy as np

from tileflow import Cost, Vertices
from tileflow.columns import total
from tileflow.kernels.counted import FLOAT, HALF
from tileflow.kernels.reduction.costs import STRIDED, UnitSlots
from tileflow.kernels.statistics.jobs import Combine, Jobs
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

STATE_BYTES = 12  # of each worker's vertex
# An estimate for each row of terms that is not a whole number of vectors. The assembly takes the
# elements before and after its aligned part one or two at a time, by paths of 3 to 14 slots.
RAGGED_ROW_SLOTS = 8

_row_sum = partial(UnitSlots, "ContinuousReductionAcc.S", start=6, short_pointers=3, scaling=1)
_row_extreme = partial(
    UnitSlots, "ContinuousReductionNoAcc.S", start=6, short_pointers=3, scaling=1
)

# The keys are whether it is a sum, the bytes of a term, and the bytes of an output.
CONTINUOUS = {
    (True, HALF, HALF): _row_sum(per_unit=21, upper_half=1),
    (True, HALF, FLOAT): _row_sum(per_unit=18),
    (True, FLOAT, HALF): _row_sum(per_unit=15, upper_half=1),
    (True, FLOAT, FLOAT): _row_sum(per_unit=12),
    (False, HALF, HALF): _row_extreme(per_unit=22, upper_half=1),
    (False, FLOAT, FLOAT): _row_extreme(per_unit=11),
}


def cost(vertices: Vertices) -> Cost:
    """It is counted if all rows are whole vectors, and no strided job has an outer loop."""
    jobs, term_bytes = Jobs.of(vertices), vertices["terms"].data.itemsize
    lanes = VECTOR_BYTES // term_bytes
    is_continuous = jobs.inner == 1
    is_ragged = np.where(is_continuous, jobs.depth, jobs.inner) % lanes != 0
    units = _units_of_workers(jobs, term_bytes)
    job_slots = _job_slots(vertices, jobs, units) + RAGGED_ROW_SLOTS * units * is_ragged[:, None]
    slots = np.zeros((len(vertices), WORKERS), np.int64)
    np.add.at(slots, jobs.vertex, job_slots)
    launches = total(jobs.vertex, np.count_nonzero(units, axis=1), len(vertices))
    return Cost(
        slots=slots[:, None],
        supervisor_cycles=(launches - 1) * vertices.target.vertex_cycles,
        busy_workers=np.count_nonzero(slots, axis=1),
        flops=vertices["terms"].sizes() * (1 + (vertices["combine"] == Combine.ADD_SQUARE)),
        state_bytes=STATE_BYTES * launches,
        counted=bool((~is_ragged & (is_continuous | (jobs.outer == 1))).all()),
    )


def _units_of_workers(jobs: Jobs, term_bytes: int) -> np.ndarray:
    """The units [job, worker], where each job begins with the worker whose turn is next."""
    units = jobs.units(term_bytes)
    earlier = jobs.before(units)
    return np.asarray(dealt(earlier + units) - dealt(earlier))


def _job_slots(vertices: Vertices, jobs: Jobs, units: np.ndarray) -> np.ndarray:
    term_bytes, out_bytes = vertices["terms"].data.itemsize, vertices["out"].data.itemsize
    kind = Combine(vertices["combine"][0]).is_sum, term_bytes, out_bytes
    is_scaled, generation = vertices["scale"][jobs.vertex, None] != 1, vertices.target.generation
    depth = jobs.depth[:, None]
    row_vectors = depth * term_bytes // VECTOR_BYTES
    return np.where(
        jobs.inner[:, None] == 1,
        CONTINUOUS[kind].slots(units, row_vectors, is_scaled, generation),
        STRIDED[kind].slots(units, depth, is_scaled, generation),
    )
