"""X - aX + bY, as PopLibs' ScaledAdd2DXminusaXPlusbY_half.S does it, and its siblings.

On the chip a tile runs up to six one-worker vertices, each with a list of rows. Here those are one
six-worker vertex, which cuts its regions into the same rows.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Graph, Tensor, TileflowError, Vertices, numerics
from tileflow.columns import ceil_div, expand, occurring, starts, total
from tileflow.kernels import scaled_costs
from tileflow.kernels.arguments import floating, scalar
from tileflow.kernels.scaled_costs import SLOW, X_MINUS_AX
from tileflow.kernels.vectors import VECTOR_BYTES, on_tiles_of
from tileflow.numerics import WORKERS, inline, jit, simd
from tileflow.parameters import convert

Form = Literal["x-ax+by", "x+by", "ax+by"]
Path = Literal["fast", "checked", "slow"]

ROW_MAX = 4092  # a row's length has 12 bits, and rows are cut at whole vectors


def scaled_add(
    graph: Graph,
    x: Tensor,
    y: Tensor,
    *,
    a: float = 1.0,
    b: float = 1.0,
    form: Form = "x-ax+by",
    path: Path = "fast",
) -> Tensor:
    """Update `x` in place, where it lives. The scales are rounded to its type.

    The fast loop needs x and y in different memory banks. With `path="fast"` they are known to be.
    Otherwise the codelet tests each row, and finds that they are (`checked`) or are not (`slow`).
    """
    dtype = floating("scaled_add", x, y)
    form, path = convert("form", form, Form), convert("path", path, Path)
    if form == "x-ax+by" and dtype != np.float16:
        raise TileflowError("x-ax+by exists only in float16; in float32, use the form ax+by")
    if form == "x+by" and a != 1:
        raise TileflowError(f"the form x+by has no a, but a is {a}")
    a, b = scalar("a", a, dtype), scalar("b", b, dtype)
    tile, fields = on_tiles_of(graph, x, x=x, y=y)
    codes = {"form": Form.__args__.index(form), "path": Path.__args__.index(path)}  # type: ignore[attr-defined]
    with graph.compute_set(f"scaled add to {x.name}") as step:
        step.add(SCALED_ADD, tile, a=a, b=b, **codes, **fields)
    return x


class Spans(NamedTuple):
    """What one worker takes of one region: a row for each, in order of vertex and worker."""

    vertex: np.ndarray
    worker: np.ndarray
    region: np.ndarray
    start: np.ndarray  # within the region
    length: np.ndarray


def worker_spans(x: Field) -> Spans:
    """A tile's regions are laid end to end, and shared evenly in runs of two or more vectors."""
    lanes, region_starts = VECTOR_BYTES // x.data.itemsize, starts(x.shape.prod(axis=1))
    vectors = ceil_div(x.sizes(), lanes)
    largest_share = ceil_div(vectors, np.clip(vectors // 2, 1, WORKERS))
    workers = ceil_div(vectors, largest_share)
    vertex, worker = expand(workers)
    first_vector = worker * vectors[vertex] // workers[vertex]
    share_starts = region_starts[x.first[vertex]] + first_vector * lanes

    edges = occurring(np.append(region_starts, share_starts))
    share = np.searchsorted(share_starts, edges[:-1], "right") - 1
    region = np.searchsorted(region_starts, edges[:-1], "right") - 1
    start = edges[:-1] - region_starts[region]
    return Spans(vertex[share], worker[share], region, start, np.diff(edges))


def cut_rows(x: Field) -> np.ndarray:
    """The spans cut into rows that the codelet can take, as a table with the same columns."""
    spans = worker_spans(x)
    span, nth = expand(ceil_div(spans.length, ROW_MAX))
    start = spans.start[span] + nth * ROW_MAX
    length = np.minimum(spans.length[span] - nth * ROW_MAX, ROW_MAX)
    return np.column_stack(
        [spans.vertex[span], spans.worker[span], spans.region[span], start, length]
    )


def row_update(
    x: np.ndarray, y: np.ndarray, a: float, b: float, form: int, path: int, worker: Any
) -> Any:
    """The specification, for one row. Products of halves are exact, and there is one rounding."""
    wide_x, wide_y = numerics.operand(x), numerics.operand(y)
    with np.errstate(all="ignore"):
        ax = numerics.to_float(np.float32(-a if form == X_MINUS_AX else a) * wide_x)
        result = numerics.to_float(ax + numerics.to_float(np.float32(b) * wide_y))
    if x.dtype == np.float32:
        return result
    # One instruction starts a sum and returns the one before. Only the fast loop of X - aX + bY
    # uses both halves of that; elsewhere every other result is discarded, but still draws.
    vectors, tail = divmod(len(x), 4)
    if form == X_MINUS_AX and path != SLOW:
        noise = [numerics.noise(worker, vectors + (vectors > 0))[1:]]
    else:
        noise = [numerics.noise(worker, 2 * vectors)[1::2]]
    if tail >= 2:
        noise.append(numerics.noise(worker, 2)[1, :2])
    if tail % 2:
        noise.append(numerics.noise(worker, 2)[1, 1:2])  # a single element comes out of lane 1
    result = result + wide_x if form == X_MINUS_AX else result
    return numerics.to_half(result, worker, np.concatenate(noise, axis=None))


def compute_numpy(vertices: Vertices) -> None:
    x, y, started = vertices["x"], vertices["y"], set()
    for vertex, w, region, start, length in cut_rows(x):
        a, b, form, path = (vertices[name][vertex] for name in ("a", "b", "form", "path"))
        worker = vertices.workers[vertices.worker[vertex] + w]
        if form == X_MINUS_AX and (vertex, w) not in started:
            numerics.noise(worker, 1)  # a is negated by a multiplication
            started.add((vertex, w))
        old, other = (f.data[f.offset[region] + start :][:length] for f in (x, y))
        old[:] = row_update(old, other, a, b, form, path, worker)


def compute(vertices: Vertices) -> None:
    x, y = vertices["x"], vertices["y"]
    columns = (vertices[name] for name in ("a", "b", "form", "path"))
    _rows(cut_rows(x), x.raw, y.raw, *columns, vertices.worker, vertices.workers)


@jit
def _rows(
    rows: np.ndarray, x: Field, y: Field, a: np.ndarray, b: np.ndarray, form: np.ndarray,
    path: np.ndarray, first_worker: np.ndarray, workers: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(rows)):
        v, region, length = rows[row, 0], rows[row, 2], rows[row, 4]
        i, j = x.offset[region] + rows[row, 3], y.offset[region] + rows[row, 3]
        minus = form[v] == X_MINUS_AX
        p, q = np.float32(-a[v] if minus else a[v]), np.float32(b[v])
        if x.data.itemsize == 4:
            for k in range(0, length, 4):
                ax = simd.to_float(p * simd.to_float(simd.load_some(x.data, i + k, length - k)))
                by = simd.to_float(q * simd.to_float(simd.load_some(y.data, j + k, length - k)))
                simd.store_some(x.data, i + k, simd.to_float(ax + by), length - k)
            continue
        worker = workers[first_worker[v] + rows[row, 1]]
        first_row = row == 0 or v != rows[row - 1, 0] or rows[row, 1] != rows[row - 1, 1]
        simd.discard(worker, minus and first_row)
        k = 0
        while not worker.stochastic and k + 16 <= length:
            wide = _mix(simd.load(x.data, i + k, 16), simd.load(y.data, j + k, 16), p, q, minus)
            if not simd.all_finite(simd.nearest_half(wide)):
                break
            simd.store(x.data, i + k, wide)
            k += 16
        while k < length:
            count = 4 if length - k >= 4 else min(length - k, 2)
            simd.discard(worker, k == 0 or count < 4 or not minus or path[v] == SLOW)
            old, other = simd.load_some(x.data, i + k, count), simd.load_some(y.data, j + k, count)
            exact = _mix(simd.infinity_is_nan(old), simd.infinity_is_nan(other), p, q, minus)
            if count == 1:
                result = simd.to_half(simd.with_lane(exact, 1, exact), worker)
                simd.store(x.data, i + k, simd.full(simd.scalar(result, 1), 1))
            else:
                simd.store_some(x.data, i + k, simd.to_half(exact, worker), count)
            k += count


@inline
def _mix(x: Any, y: Any, p: float, q: float, minus: bool) -> Any:
    return p * x + q * y + x if minus else p * x + q * y


def _cost(vertices: Vertices) -> Cost:
    x, form, path = vertices["x"], int(vertices["form"][0]), int(vertices["path"][0])
    counted = scaled_costs.SCALED_ADD[form, x.data.itemsize]
    spans, lanes = worker_spans(x), VECTOR_BYTES // x.data.itemsize
    full_rows, rest = np.divmod(spans.length, ROW_MAX)
    per_span = full_rows * counted.row_slots(ROW_MAX // lanes, 0, path)
    per_span += (rest > 0) * counted.row_slots(rest // lanes, rest % lanes, path)
    worker = spans.vertex * WORKERS + spans.worker
    slots = total(worker, per_span, len(vertices) * WORKERS).reshape(-1, WORKERS)
    rows = total(spans.vertex, full_rows + (rest > 0), len(vertices))
    busy = np.count_nonzero(slots, axis=1)
    return Cost(
        slots=(slots + counted.paths[path].start * (slots > 0))[:, None],
        supervisor_cycles=(busy - 1) * vertices.target.vertex_cycles,
        busy_workers=busy,
        flops=x.sizes() * np.take([4, 2, 3], form),
        state_bytes=20 * busy + 8 * rows,  # five words, and two for each row
        counted=True,
    )


SCALED_ADD = Codelet("ScaledAdd", compute, _cost, updates=("x",), reference=compute_numpy)
