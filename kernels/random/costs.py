"""The workers' slots in PopLibs' codelets for dropout and for seeding the generators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Field, Target, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.scalars import needs_conversion
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, has_tail
from tileflow.numerics import WORKERS

SIZE_MAX = 98303  # beyond this, the codelet's division by six overflows
LAUNCH_STATE_BYTES = 20


@dataclass(frozen=True)
class DropoutSlots(Counted):
    """A codelet whose six workers take whole vectors in turn."""

    start: tuple[int, int]  # on the Mk1, which must widen its short pointers, and on the Mk2
    per_vector: int
    tails: tuple[int, ...]  # for 1, 2 or 3 elements after the last whole vector

    def slots(self, vectors: Any, tail: Any, generation: int) -> np.ndarray:
        """The slots [..., 6] of a launch on so many whole vectors and `tail` further elements."""
        tail_slots = np.take([0, *self.tails], tail)[..., None] * has_tail(vectors)
        return self.start[generation - 1] + self.per_vector * dealt(vectors) + tail_slots


@dataclass(frozen=True)
class SeedSlots(Counted):
    """A codelet in which every worker does the same."""

    slots: int


# The keys are the bytes of an element.
DROPOUT = {
    HALF: DropoutSlots("Dropout.S", start=(26, 24), per_vector=2, tails=(10, 9, 12)),
    FLOAT: DropoutSlots("Dropout.S", start=(26, 24), per_vector=2, tails=(2,)),
}

SET_SEED = SeedSlots("Seeds.S", slots=27)

# An estimate for saving or restoring a generator's four words, which PopLibs leaves to Poplar.
MOVE_GENERATOR_SLOTS = 12


def launch_size(target: Target, itemsize: int) -> int:
    """The most elements that one launch can take, in whole turns of the workers."""
    turn = WORKERS * VECTOR_BYTES // itemsize
    return min(SIZE_MAX // turn, target.max_repeat) * turn


def dropout_cost(vertices: Vertices) -> Cost:
    """A vertex takes as many launches as its size needs."""
    target, out = vertices.target, vertices["out"]
    size, itemsize = out.sizes(), out.data.itemsize
    longest = launch_size(target, itemsize)
    launches = ceil_div(size, longest)
    length = np.clip(size[:, None] - longest * np.arange(launches.max()), 0, longest)
    lanes = VECTOR_BYTES // itemsize
    slots = DROPOUT[itemsize].slots(length // lanes, length % lanes, target.generation)
    return Cost(
        slots=slots * (length > 0)[..., None],
        supervisor_cycles=(launches - 1) * target.vertex_cycles,
        busy_workers=np.minimum(ceil_div(length[:, 0], lanes), WORKERS),
        flops=size,
        state_bytes=LAUNCH_STATE_BYTES * launches,
        counted=_is_as_in_poplibs(vertices),
    )


def _is_as_in_poplibs(vertices: Vertices) -> bool:
    """PopLibs has no portable mask, and its host works out the threshold and the scale."""
    if "indices" in vertices.fields or isinstance(vertices["keep"], Field):
        return False
    return not needs_conversion(vertices["scale"], vertices["out"].data.dtype)


def set_seed_cost(vertices: Vertices) -> Cost:
    """One launch saves the generators, and its slots are estimated. The next seeds them."""
    launches = [[MOVE_GENERATOR_SLOTS], [SET_SEED.slots]]
    return Cost(np.broadcast_to(launches, (1, 2, WORKERS)), busy_workers=0)


def restore_seed_cost(vertices: Vertices) -> Cost:
    return Cost(np.full((1, 1, WORKERS), MOVE_GENERATOR_SLOTS), busy_workers=0)
