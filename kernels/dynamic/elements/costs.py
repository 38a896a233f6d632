"""What the vertices of the element-wise codelets cost, given their meta-info.

A cost has two launches: the clearing, and all the sub-groups together.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tileflow import Cost, Field, Vertices
from tileflow.columns import ceil_div, total
from tileflow.kernels.counted import FLOAT
from tileflow.kernels.dynamic.elements import metainfo, slots
from tileflow.kernels.dynamic.elements.matches import (
    Loads,
    Search,
    bucket_counts,
    forward_loads,
    gradw_loads,
    region_widths,
    search,
    transposed_loads,
)
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

PRODUCT_STATE_BYTES = 20
BUCKET_STATE_BYTES = 8  # a product has two pointers for each bucket
GRADW_STATE_BYTES = 24

# For some sub-groups of the meta-info: the workers' loads, and their slots [sub-group, worker].
Launches = Callable[[np.ndarray, np.ndarray, int], tuple[Loads, np.ndarray]]


def forward_cost(vertices: Vertices) -> Cost:
    return _product_cost(vertices, _forward_launches, slots.FORWARD_SUPERVISOR)


def transposed_cost(vertices: Vertices) -> Cost:
    return _product_cost(vertices, _transposed_launches, slots.TRANSPOSED_SUPERVISOR)


def gradw_cost(vertices: Vertices) -> Cost:
    if not len(vertices["meta"].data) or not len(vertices["id"].data):
        return _unknown(vertices, GRADW_STATE_BYTES)
    work = _Work(vertices, vertices["q"], _gradw_launches)
    return work.cost(vertices["r"].sizes(), slots.GRADW_SUPERVISOR, GRADW_STATE_BYTES)


def _product_cost(vertices: Vertices, launches: Launches, supervisor: slots.Supervisor) -> Cost:
    state_bytes = PRODUCT_STATE_BYTES + BUCKET_STATE_BYTES * bucket_counts(vertices)
    if not len(vertices["meta"].data):
        return _unknown(vertices, state_bytes)
    x, out = vertices["x"], vertices["out"]
    work = _Work(vertices, x, launches)
    # The sums are as wide as z. Where no sub-group tells that, they are at least whole vectors.
    lanes = VECTOR_BYTES // x.data.itemsize
    width = np.maximum(work.found.z, ceil_div(region_widths(out), lanes) * lanes)
    return work.cost(out.shape[out.first[:-1], 0] * width, supervisor, state_bytes)


def _unknown(vertices: Vertices, state_bytes: Any) -> Cost:
    return Cost(np.zeros((len(vertices), 2, WORKERS)), state_bytes=state_bytes, known=False)


def _forward_launches(meta: np.ndarray, at: np.ndarray, itemsize: int) -> tuple[Loads, np.ndarray]:
    loads = forward_loads(meta, at)
    vectors = loads.z * itemsize // VECTOR_BYTES
    return loads, slots.FORWARD[itemsize].slots(loads.rows, loads.elements, vectors)


def _transposed_launches(
    meta: np.ndarray, at: np.ndarray, itemsize: int
) -> tuple[Loads, np.ndarray]:
    loads, table = transposed_loads(meta, at), slots.TRANSPOSED[itemsize]
    vectors = loads.z * itemsize // VECTOR_BYTES
    all_rows, is_first = loads.rows[:, :1], np.arange(WORKERS) == 0
    return loads, table.slots(all_rows, loads.rows, loads.elements, vectors, is_first)


def _gradw_launches(meta: np.ndarray, at: np.ndarray, itemsize: int) -> tuple[Loads, np.ndarray]:
    loads = gradw_loads(meta, at)
    vectors = loads.z * itemsize // VECTOR_BYTES
    return loads, slots.GRADW[itemsize].slots(loads.rows, loads.elements, vectors)


class _Work:
    """The launches on the sub-groups that some vertices find. Vertices may share a sub-group."""

    def __init__(self, vertices: Vertices, operand: Field, launches: Launches) -> None:
        self.vertices, self.operand = vertices, operand
        self.found: Search = search(vertices)
        self.header_at, self.group = np.unique(self.found.matches.header_at, return_inverse=True)
        meta = vertices["meta"].data
        self.loads, self.slots = launches(meta, self.header_at, operand.data.itemsize)

    def summed(self, of_groups: Any) -> np.ndarray:
        """For each vertex, the sum of a column over the sub-groups that it launches."""
        return total(self.found.matches.vertex, of_groups[self.group], len(self.vertices))

    def cost(self, sums: np.ndarray, supervisor: slots.Supervisor, state_bytes: Any) -> Cost:
        """The cost of vertices that have so many partial sums to clear, if they clear them."""
        vertices, found = self.vertices, self.found
        cleared = np.where(vertices["zero"], ceil_div(sums * FLOAT, VECTOR_BYTES), 0)
        worker_slots = np.column_stack([self.summed(column) for column in self.slots.T])
        # Each sub-group waits for its own slowest worker. The time that this adds to the slots of
        # the busiest worker goes to the supervisor, which is what does the waiting.
        waiting = WORKERS * (self.summed(self.slots.max(axis=1)) - worker_slots.max(axis=1))
        matches = np.bincount(found.matches.vertex, minlength=len(vertices))

        busy = np.zeros(len(vertices), np.int64)
        busy_in_group = np.count_nonzero(self.loads.rows, axis=1)
        np.maximum.at(busy, found.matches.vertex, busy_in_group[self.group])
        elements = metainfo.header(vertices["meta"].data, self.header_at, metainfo.ELEMENTS)
        return Cost(
            slots=np.stack([slots.CLEARING.slots(cleared), worker_slots], axis=1),
            supervisor_cycles=supervisor.cycles(found.buckets, found.groups, matches) + waiting,
            busy_workers=busy,
            flops=2 * self.summed(elements) * region_widths(self.operand),
            state_bytes=state_bytes,
            counted=True,
        )
