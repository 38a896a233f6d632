"""The slots of PopLibs' two-dimensional scaled add codelets, each of which runs on one worker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Vertices
from tileflow.columns import total
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.scalars import needs_conversion
from tileflow.kernels.scaled.rows import ROW_MAX, worker_spans
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

X_MINUS_AX, X_ALONE, AX = range(3)  # the forms, by what bY is added to
FAST, CHECKED, SLOW = range(3)  # the paths

FLOPS = {X_MINUS_AX: 4, X_ALONE: 2, AX: 3}  # for each element
VERTEX_BYTES, ROW_BYTES = 20, 8  # of state: five words for each worker, and two for each row


@dataclass(frozen=True)
class PathSlots:
    """What depends on the path: the vertex's start, and the loop over a row's whole vectors."""

    start: int
    one_vector: int  # a row of one vector may skip the loop
    base: int
    per_vector: int


@dataclass(frozen=True)
class ScaledAddSlots(Counted):
    """A codelet that takes a list of rows."""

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


def cost(vertices: Vertices) -> Cost:
    """Each worker that has a share is charged as a vertex of its own."""
    x, form, path = vertices["x"], int(vertices["form"][0]), int(vertices["path"][0])
    table, lanes = SCALED_ADD[form, x.data.itemsize], VECTOR_BYTES // x.data.itemsize
    spans = worker_spans(x)
    full_rows, last_length = np.divmod(spans.length, ROW_MAX)
    has_short_row = last_length > 0
    span_slots = full_rows * table.row_slots(ROW_MAX // lanes, 0, path)
    span_slots += has_short_row * table.row_slots(last_length // lanes, last_length % lanes, path)

    owner = spans.vertex * WORKERS + spans.worker
    row_slots = total(owner, span_slots, len(vertices) * WORKERS).reshape(-1, WORKERS)
    is_busy = row_slots > 0
    busy_workers = is_busy.sum(axis=1)
    rows = total(spans.vertex, full_rows + has_short_row, len(vertices))
    return Cost(
        slots=(row_slots + table.paths[path].start * is_busy)[:, None],
        supervisor_cycles=(busy_workers - 1) * vertices.target.vertex_cycles,
        busy_workers=busy_workers,
        flops=x.sizes() * FLOPS[form],
        state_bytes=VERTEX_BYTES * busy_workers + ROW_BYTES * rows,
        counted=not any(needs_conversion(vertices[name], x.data.dtype) for name in ("a", "b")),
    )
