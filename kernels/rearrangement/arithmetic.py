"""The codelet that transposes matrices within a tile.

A vertex has one region in each of `x` and `out`. Whatever their shapes, `x` holds matrices of
`rows` x `columns` back to back, and `out` gets the transpose of each.
"""

from dataclasses import replace

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices
from tileflow.kernels.rearrangement import costs
from tileflow.numerics import jit


def compute_numpy(vertices: Vertices) -> None:
    sizes = zip(vertices["rows"], vertices["columns"], strict=True)
    for vertex, (rows, columns) in enumerate(sizes):
        (x,), (out,) = vertices["x"].arrays(vertex), vertices["out"].arrays(vertex)
        out[...] = x.reshape(-1, rows, columns).transpose(0, 2, 1).reshape(out.shape)


def compute(vertices: Vertices) -> None:
    x, out = _as_bits(vertices["x"]), _as_bits(vertices["out"])
    _transpose(x, out, vertices["rows"], vertices["columns"])


def _as_bits(field: Field) -> Field:
    """All the types of one size share a compiled loop, which cannot disturb a NaN."""
    return field._replace(data=field.data.view(f"u{field.data.itemsize}"))


@jit
def _transpose(x: Field, out: Field, rows: np.ndarray, columns: np.ndarray) -> None:
    """Write each vertex's output in order. Unsigned indices spare Numba its test for negatives."""
    for vertex in range(len(x.offset)):
        height, width = rows[vertex], columns[vertex]
        for matrix in range(0, x.shape[vertex].prod(), height * width):
            read, written = x.offset[vertex] + matrix, out.offset[vertex] + matrix
            for column in range(width):
                for row in range(height):
                    value = x.data[np.uint64(read + row * width + column)]
                    out.data[np.uint64(written + column * height + row)] = value


def _cost(vertices: Vertices) -> Cost:
    out, rows, columns = vertices["out"], vertices["rows"], vertices["columns"]
    slots = costs.vertex_slots(out.data.itemsize, out.sizes() // (rows * columns), rows, columns)
    return Cost(
        slots=slots[:, None],
        busy_workers=np.count_nonzero(slots, axis=1),
        state_bytes=costs.STATE_BYTES,
    )


TRANSPOSE = Codelet("Transpose", compute, _cost, writes=("out",), reference=compute_numpy)
# For an `x` that `out` may overlap. The vertex reads a copy of it.
TRANSPOSE_A_COPY = replace(TRANSPOSE, gathers=("x",))
