"""The codelet that looks rows up: PopLibs' MultiSlice.

A vertex has a matrix `table`, which is the rows from `first_row` on of one that has `table_rows`.
For each of its `offsets` that names one of its own rows, a *hit*, it copies that row to the same
place in `out`. It leaves the other rows of `out` as they were.
"""

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.indexing import costs
from tileflow.kernels.indexing.copying import as_bits
from tileflow.numerics import WORKERS, jit

STATE_BYTES = 32
MOST_WIDTH = 2**16 - 1  # the elements of a row are counted in 16 bits
WORD_BYTES = 4


def compute_numpy(vertices: Vertices) -> Cost | None:
    for vertex in range(len(vertices)):
        (table,), (offsets,), (out,) = (
            vertices[name].arrays(vertex) for name in ("table", "offsets", "out")
        )
        table = table.reshape(-1, table.shape[-1])
        row = offsets - vertices["first_row"][vertex]
        is_hit = (row >= 0) & (row < len(table))
        out.reshape(len(row), -1)[is_hit] = table[row[is_hit]]
    return _measured(vertices)


def compute(vertices: Vertices) -> Cost | None:
    table, out = as_bits(vertices["table"]), as_bits(vertices["out"])
    _copy_rows(table, vertices["offsets"], vertices["first_row"], _rows(vertices), out)
    return _measured(vertices)


@jit
def _copy_rows(
    table: Field, offsets: Field, first_row: np.ndarray, rows: np.ndarray, out: Field
) -> None:
    """Unsigned indices spare Numba its test for negatives."""
    for vertex in range(len(first_row)):
        width = table.shape[vertex, -1]
        for k in range(offsets.shape[vertex, 0]):
            row = offsets.data[offsets.offset[vertex] + k] - first_row[vertex]
            if 0 <= row < rows[vertex]:
                read, written = table.offset[vertex] + row * width, out.offset[vertex] + k * width
                for col in range(width):
                    out.data[np.uint64(written + col)] = table.data[np.uint64(read + col)]


def indices_per_worker(indices: np.ndarray, row_bytes: np.ndarray) -> np.ndarray:
    """A sixth of the indices, rounded up until no two workers write to one word."""
    grain = WORD_BYTES // np.gcd(row_bytes, WORD_BYTES)
    return np.asarray(ceil_div(indices, WORKERS * grain) * grain)


def _rows(vertices: Vertices) -> np.ndarray:
    return np.asarray(vertices["table"].shape[:, :-1].prod(axis=1))


def _has_all_rows(vertices: Vertices) -> bool:
    return bool((_rows(vertices) == vertices["table_rows"]).all())


def _measured(vertices: Vertices) -> Cost | None:
    """The cost with the real hits, unless the plan knew them."""
    return None if _has_all_rows(vertices) else _cost(vertices)


def _cost(vertices: Vertices) -> Cost:
    """A plan has no indices, so it takes them to be spread evenly over the table's rows."""
    table, offsets, rows = vertices["table"], vertices["offsets"], _rows(vertices)
    itemsize, width, count = table.data.itemsize, table.shape[:, -1], offsets.shape[:, 0]
    share = indices_per_worker(count, width * itemsize)
    bounds = np.minimum(share[:, None] * np.arange(WORKERS + 1), count[:, None])
    indices = np.diff(bounds)  # [vertex, worker]

    has_values = offsets.data.size > 0
    if has_values:
        hits = _count_hits(offsets, np.array(vertices["first_row"]), rows, share)
    else:
        hits = indices * (rows / vertices["table_rows"])[:, None]
    busy_slots = costs.busy_slots(itemsize, indices, hits, width[:, None])
    return Cost(
        slots=np.where(indices > 0, busy_slots, costs.MULTI_SLICE[itemsize].idle)[:, None],
        busy_workers=np.count_nonzero(indices, axis=1),
        state_bytes=STATE_BYTES,
        counted=bool(vertices["is_aligned"].all()) and (has_values or _has_all_rows(vertices)),
    )


@jit
def _count_hits(
    offsets: Field, first_row: np.ndarray, rows: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """The hits [vertex, worker], where each worker in turn takes `share` of the offsets."""
    hits = np.zeros((len(rows), WORKERS), np.int64)
    for vertex in range(len(rows)):
        low, high = first_row[vertex], first_row[vertex] + rows[vertex]
        for worker in range(WORKERS):
            begin, found = worker * share[vertex], 0
            for k in range(begin, min(begin + share[vertex], offsets.shape[vertex, 0])):
                row = offsets.data[np.uint64(offsets.offset[vertex] + k)]
                found += (low <= row) & (row < high)
            hits[vertex, worker] = found
    return hits


MULTI_SLICE = Codelet("MultiSlice", compute, _cost, writes=("out",), reference=compute_numpy)
