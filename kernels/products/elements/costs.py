"""What a vertex of an element-wise sparse product costs.

A worker takes each of its rows through z in *passes* of two vectors, and then of one if that is
left over. Every pass goes through all the row's elements.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.products.elements import meta_info
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 20  # four pointers and z


@dataclass(frozen=True)
class PassSlots:
    """One pass through each of some rows."""

    per_row: int
    per_element: int

    def slots(self, rows: Any, elements: Any) -> Any:
        return self.per_row * rows + self.per_element * elements


@dataclass(frozen=True)
class ElementSlots(Counted):
    """A worker whose z is one vector, or two, has a loop of its own with a single pass."""

    idle: int
    one_vector_start: int
    one_vector: PassSlots
    two_vectors_start: int
    two_vectors: PassSlots
    start: int
    per_row: int
    full_pass: PassSlots
    last_pass: PassSlots

    def slots(self, rows: Any, elements: Any, vectors: Any) -> Any:
        """The slots of a worker with so many rows, elements in all of them, and vectors of z."""
        one = self.one_vector_start + self.one_vector.slots(rows, elements)
        two = self.two_vectors_start + self.two_vectors.slots(rows, elements)
        passes = vectors // 2 * self.full_pass.slots(rows, elements)
        passes = passes + vectors % 2 * self.last_pass.slots(rows, elements)
        more = self.start + self.per_row * rows + passes
        return np.select([rows == 0, vectors == 1, vectors == 2], [self.idle, one, two], more)


# The keys are the bytes of an operand. PopLibs' sums have the operands' type. Halves with float
# sums would take the same loops, with other instructions to read the accumulators out.
SLOTS = {
    HALF: ElementSlots(
        "StaticSparseDenseElementWise_half_half.S",
        idle=21,
        one_vector_start=31,
        one_vector=PassSlots(per_row=5, per_element=2),
        two_vectors_start=30,
        two_vectors=PassSlots(per_row=7, per_element=3),
        start=33,
        per_row=12,
        full_pass=PassSlots(per_row=11, per_element=3),
        last_pass=PassSlots(per_row=7, per_element=2),
    ),
    FLOAT: ElementSlots(
        "StaticSparseDenseElementWise_float_float.S",
        idle=21,
        one_vector_start=30,
        one_vector=PassSlots(per_row=5, per_element=2),
        two_vectors_start=30,
        two_vectors=PassSlots(per_row=6, per_element=3),
        start=33,
        per_row=12,
        full_pass=PassSlots(per_row=10, per_element=3),
        last_pass=PassSlots(per_row=11, per_element=2),
    ),
}


def estimated_cycles(dtype: np.dtype, rows: Any, elements: Any, z: Any) -> Any:
    """The cycles of vertices with so many rows and elements in all, for planners.

    It is exact if a vertex's rows all have the same length. The arguments may be columns.
    """
    z = meta_info.padded_z(z, dtype)
    teams = np.where(meta_info.halves_of_z(rows, z), 2, 1)
    worker_rows = ceil_div(rows, WORKERS // teams)
    worker_elements = ceil_div(elements * worker_rows, np.maximum(rows, 1))
    vectors = z // teams * dtype.itemsize // VECTOR_BYTES
    return WORKERS * SLOTS[dtype.itemsize].slots(worker_rows, worker_elements, vectors)


def cost(vertices: Vertices) -> Cost:
    meta, dtype = vertices["meta"], vertices["x"].data.dtype
    header = meta_info.decode_headers(meta)
    elements = meta_info.worker_elements(meta, header)
    vectors = header.z * dtype.itemsize // VECTOR_BYTES
    return Cost(
        slots=SLOTS[dtype.itemsize].slots(header.rows, elements, vectors)[:, None],
        busy_workers=np.count_nonzero(header.rows, axis=1),
        flops=2 * vertices["z"] * vertices["w"].sizes(),
        state_bytes=STATE_BYTES,
        counted=dtype == vertices["out"].data.dtype and meta_info.suits_poplibs(meta),
    )
