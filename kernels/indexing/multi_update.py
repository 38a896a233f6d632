"""The codelet that adds rows into a table, after PopLibs' MultiUpdateOp.

A vertex has a float32 matrix `sums`, which is the rows from `first_row` on of one that has
`table_rows`. For each of its `offsets` in turn that names one of its own rows, it adds the matching
row of `updates` to that. The workers share the rows, so each of them examines every offset.
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.kernels.counted import HALF
from tileflow.kernels.elementwise.operands import LANES
from tileflow.kernels.vectors import dealt
from tileflow.numerics import WORKERS, jit, simd

STATE_BYTES = 32
# The figures of PopLibs' estimator, for float32 sums.
START_SLOTS, INDEX_SLOTS, HIT_SLOTS, ELEMENT_SLOTS = 37, 5, 3, 3


def busy_slots(indices: Any, hits: Any, width: Any) -> Any:
    """The slots of a worker that examines some indices, and adds a row for each of its hits."""
    return START_SLOTS + indices * INDEX_SLOTS + hits * (HIT_SLOTS + width * ELEMENT_SLOTS)


def compute_numpy(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        (sums,), (offsets,), (updates,) = (
            vertices[name].arrays(vertex) for name in ("sums", "offsets", "updates")
        )
        row = offsets - vertices["first_row"][vertex]
        with np.errstate(all="ignore"):
            for k in np.flatnonzero((row >= 0) & (row < len(sums))):
                sums[row[k]] = numerics.to_float(sums[row[k]] + numerics.operand(updates[k]))


def compute(vertices: Vertices) -> None:
    updates = vertices["updates"].raw
    _add_rows(vertices["sums"], vertices["offsets"], np.array(vertices["first_row"]), updates)


@jit
def _add_rows(sums: Field, offsets: Field, first_row: np.ndarray, updates: Field) -> None:
    for vertex in range(len(first_row)):
        rows, width = sums.shape[vertex]
        for k in range(offsets.shape[vertex, 0]):
            row = offsets.data[offsets.offset[vertex] + k] - first_row[vertex]
            if 0 <= row < rows:
                read, written = (
                    updates.offset[vertex] + k * width,
                    sums.offset[vertex] + row * width,
                )
                for col in range(0, width, LANES):
                    term = simd.load_some(updates.data, read + col, width - col)
                    if updates.data.itemsize == HALF:
                        term = simd.infinity_is_nan(term)
                    total = simd.load_some(sums.data, written + col, width - col)
                    total = simd.to_float(total + simd.to_float(term))
                    simd.store_some(sums.data, written + col, total, width - col)


def _cost(vertices: Vertices) -> Cost:
    """The indices are taken to be spread evenly over the table's rows."""
    (rows, width), indices = vertices["sums"].shape.T, vertices["offsets"].sizes()
    hits = dealt(rows) * (indices / vertices["table_rows"])[:, None]
    slots = np.where(hits > 0, busy_slots(indices[:, None], hits, width[:, None]), START_SLOTS)
    return Cost(
        slots=np.ceil(slots)[:, None],
        busy_workers=np.minimum(rows, WORKERS),
        flops=hits.sum(axis=1) * width,
        state_bytes=STATE_BYTES,
    )


MULTI_UPDATE_ADD = Codelet(
    "MultiUpdateAdd", compute, _cost, updates=("sums",), reference=compute_numpy
)
