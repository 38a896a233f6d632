"""The weight gradient of one bucket, by the codelets of `kernels/gradw`.

`kits.py` lists the fields.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.blocks import costs, sums
from tileflow.kernels.gradw import amp, arithmetic, metainfo, vector
from tileflow.kernels.gradw.costs import CLEARING, VECTOR_SUPERVISOR_CYCLES
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 28


@cache
def codelet(side: int, is_amp: bool) -> Codelet:
    gradient = _GradW(side, is_amp)
    return Codelet(
        "DynamicAmpGradW" if is_amp else "DynamicGradW",
        gradient.compute,
        gradient.cost,
        updates=("r",),
        reference=gradient.compute_numpy,
    )


def estimate(kind: CodeletKind, rows: Any, blocks: Any, z: Any) -> Any:
    """The cycles of a vertex that clears nothing, and has just one sub-group."""
    clearing_cycles = WORKERS * CLEARING.nothing_to_clear
    return clearing_cycles + kind.least_cycles(blocks, rows, ceil_div(z, kind.grain))


@dataclass(frozen=True)
class _Products:
    """What some vertices spend after the clearing."""

    slots: np.ndarray  # [vertex, worker], summed over the launches
    supervisor_cycles: np.ndarray
    busy_workers: np.ndarray
    batch: np.ndarray


@dataclass(frozen=True)
class _GradW:
    side: int
    is_amp: bool

    def compute(self, vertices: Vertices) -> Cost:
        return self._run(vertices, amp.run if self.is_amp else vector.run)

    def compute_numpy(self, vertices: Vertices) -> Cost:
        return self._run(vertices, amp.run_numpy if self.is_amp else vector.run_numpy)

    def cost(self, vertices: Vertices) -> Cost:
        if not (vertices["meta"].data.size and vertices["id"].data.size):
            return sums.unknown_cost(len(vertices), STATE_BYTES)
        return self._cost(vertices, self._matches(vertices))

    def _run(self, vertices: Vertices, run: Any) -> Cost:
        matches = self._matches(vertices)
        sums.clear(vertices["r"], vertices["zero"])
        if len(matches.vertex):
            run(vertices, self.side, matches)
        return self._cost(vertices, matches)

    def _matches(self, vertices: Vertices) -> metainfo.Matches:
        ids = vertices["id"]
        return metainfo.find(vertices["meta"], self.side, ids.data[ids.offset])

    def _cost(self, vertices: Vertices, matches: metainfo.Matches) -> Cost:
        r, walk = vertices["r"], costs.Walk.of(matches, buckets=1)
        vectors = vertices["zero"] * r.shape.prod(axis=1) * r.data.itemsize // VECTOR_BYTES
        clearing = CLEARING.slots(vectors)
        spend = self._amp_products if self.is_amp else self._vector_products
        products = spend(vertices, matches, walk)
        return Cost(
            slots=np.stack([clearing, products.slots], axis=1),
            supervisor_cycles=products.supervisor_cycles,
            busy_workers=products.busy_workers,
            flops=2 * products.batch * walk.blocks * self.side**2,
            state_bytes=STATE_BYTES,
            counted=True,
        )

    def _amp_products(
        self, vertices: Vertices, matches: metainfo.Matches, walk: costs.Walk
    ) -> _Products:
        kind, chunks = arithmetic.kind_of(vertices, True, self.side), vertices["q"].shape[:, 1]
        loading = kind.amp_codelet.supervisor.cycles(walk.blocks, walk.rows, chunks)
        head_start = costs.AMP_HEAD_START.get((self.side, kind.dtype.itemsize), 0)
        hidden = metainfo.by_vertex(matches, head_start * (_groups_after(matches) > 0))
        return _Products(
            slots=arithmetic.amp_slots(kind, walk.blocks, chunks),
            supervisor_cycles=costs.AMP_WALK.cycles(walk, loading) - hidden,
            busy_workers=arithmetic.amp_workers(self.side) * (walk.blocks > 0),
            batch=chunks * kind.grain,
        )

    def _vector_products(
        self, vertices: Vertices, matches: metainfo.Matches, walk: costs.Walk
    ) -> _Products:
        """Each match has a launch, which lasts as long as its slowest worker.

        That is not always the same one, so the time beyond the largest sum goes to the supervisor.
        It walks on to the next match as soon as the quickest worker is done.
        """
        launches = arithmetic.vector_launches(vertices, self.side, matches)
        slowest, quickest = launches.slots.max(axis=1), launches.slots.min(axis=1)
        slots = np.zeros((len(vertices), WORKERS), np.int64)
        np.add.at(slots, matches.vertex, launches.slots)
        waiting = WORKERS * (metainfo.by_vertex(matches, slowest) - slots.max(axis=1))

        walking = costs.VECTOR_WALK.cycles(walk, VECTOR_SUPERVISOR_CYCLES)
        walking_on = costs.VECTOR_WALK.per_foreign_group * _groups_after(matches)
        hidden = metainfo.by_vertex(matches, np.minimum(walking_on, WORKERS * (slowest - quickest)))

        busy_workers = np.zeros(len(vertices), np.int64)
        np.maximum.at(busy_workers, matches.vertex, np.count_nonzero(launches.blocks, axis=1))
        batch = vertices["q"].shape[:, 0]
        return _Products(slots, waiting + walking - hidden, busy_workers, batch)


def _groups_after(matches: metainfo.Matches) -> np.ndarray:
    """The sub-groups that follow each match, up to and with the vertex's next match."""
    is_last = np.diff(matches.vertex, append=-1) != 0
    until = np.where(is_last, matches.walked[matches.vertex] - 1, np.roll(matches.passed, -1))
    return np.asarray(until - matches.passed)
