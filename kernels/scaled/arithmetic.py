"""X - aX + bY, as PopLibs' ScaledAdd2DXminusaXPlusbY_half.S does it, and its siblings.

Products of halves are exact in float32, so a half result is rounded only once. One instruction
starts a sum and returns the one before. Only the fast loop of X - aX + bY uses both halves of that.
Elsewhere every other result is discarded, but under stochastic rounding it still draws.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Field, Vertices, numerics
from tileflow.kernels.scalars import scalar_column
from tileflow.kernels.scaled import costs
from tileflow.kernels.scaled.costs import SLOW, X_MINUS_AX
from tileflow.kernels.scaled.rows import Spans, cut_rows
from tileflow.numerics import inline, jit, simd


class Formula(NamedTuple):
    """The sum `x_scale * x + y_scale * y`, and how it is made: as columns, or for one vertex."""

    x_scale: Any  # float32. It is -a in X - aX + bY.
    y_scale: Any
    adds_x: Any  # x itself is then added, as in X - aX + bY
    is_pipelined: Any  # the loop over whole vectors discards only its first result


def _formulas(vertices: Vertices) -> Formula:
    dtype = vertices["x"].data.dtype
    a, b = (numerics.operand(scalar_column(vertices, name, dtype)) for name in ("a", "b"))
    adds_x = vertices["form"] == X_MINUS_AX
    return Formula(np.where(adds_x, -a, a), b, adds_x, adds_x & (vertices["path"] != SLOW))


def _opens_share(rows: Spans) -> np.ndarray:
    """Whether each row is the first that its worker takes."""
    owner = rows.vertex * numerics.WORKERS + rows.worker
    return np.diff(owner, prepend=-1) != 0


def updated_row(x: np.ndarray, y: np.ndarray, formula: Formula, worker: Any) -> np.ndarray:
    """The specification, for one row."""
    wide_x, wide_y = numerics.operand(x), numerics.operand(y)
    with np.errstate(all="ignore"):
        scaled_x = numerics.to_float(formula.x_scale * wide_x)
        scaled_y = numerics.to_float(formula.y_scale * wide_y)
        result = numerics.to_float(scaled_x + scaled_y)
    if x.dtype == np.float32:
        return result
    noise = _row_noise(len(x), formula.is_pipelined, worker)
    return numerics.to_half(result + wide_x if formula.adds_x else result, worker, noise)


def _row_noise(length: int, is_pipelined: bool, worker: Any) -> np.ndarray:
    """The noise that rounds each element of a row: whole vectors, then a pair, then one more."""
    vectors, tail = divmod(length, 4)
    if is_pipelined:
        noise = [numerics.noise(worker, vectors + (vectors > 0))[1:]]
    else:
        noise = [numerics.noise(worker, 2 * vectors)[1::2]]
    if tail >= 2:
        noise.append(numerics.noise(worker, 2)[1, :2])
    if tail % 2:
        noise.append(numerics.noise(worker, 2)[1, 1:2])  # a single element comes out of lane 1
    return np.concatenate(noise, axis=None)


def compute_numpy(vertices: Vertices) -> None:
    x, y = vertices["x"], vertices["y"]
    formulas, rows = _formulas(vertices), cut_rows(x)
    for columns, opens_share in zip(zip(*rows, strict=True), _opens_share(rows), strict=True):
        row = Spans(*columns)
        formula = Formula(*(column[row.vertex] for column in formulas))
        worker = vertices.workers[vertices.worker[row.vertex] + row.worker]
        if formula.adds_x and opens_share:
            numerics.noise(worker, 1)  # a is negated by a multiplication
        x_row = x.data[x.offset[row.region] + row.start :][: row.length]
        y_row = y.data[y.offset[row.region] + row.start :][: row.length]
        x_row[:] = updated_row(x_row, y_row, formula, worker)


class _Rows(NamedTuple):
    """The rows as the compiled loop takes them."""

    vertex: np.ndarray
    worker: np.ndarray  # among all the task's workers
    opens_share: np.ndarray
    x_start: np.ndarray  # in the field's data
    y_start: np.ndarray
    length: np.ndarray


def compute(vertices: Vertices) -> None:
    x: Field = vertices["x"]
    y: Field = vertices["y"]
    spans = cut_rows(x)
    rows = _Rows(
        vertex=spans.vertex,
        worker=vertices.worker[spans.vertex] + spans.worker,
        opens_share=_opens_share(spans),
        x_start=x.offset[spans.region] + spans.start,
        y_start=y.offset[spans.region] + spans.start,
        length=spans.length,
    )
    _update_rows(x.raw.data, y.raw.data, rows, _formulas(vertices), vertices.workers)


@jit
def _update_rows(
    x: np.ndarray, y: np.ndarray, rows: _Rows, formulas: Formula, workers: np.ndarray
) -> None:
    for row in range(len(rows.vertex)):
        vertex, length = rows.vertex[row], rows.length[row]
        formula = Formula(
            formulas.x_scale[vertex],
            formulas.y_scale[vertex],
            formulas.adds_x[vertex],
            formulas.is_pipelined[vertex],
        )
        x_row = x[rows.x_start[row] : rows.x_start[row] + length]
        y_row = y[rows.y_start[row] : rows.y_start[row] + length]
        if x.itemsize == 4:
            _update_floats(x_row, y_row, formula)
        else:
            worker = workers[rows.worker[row]]
            simd.discard(worker, formula.adds_x and rows.opens_share[row])
            done = 0 if worker.stochastic else _update_finite_halves(x_row, y_row, formula)
            _update_halves(x_row, y_row, done, formula, worker)


@inline
def _update_floats(x: np.ndarray, y: np.ndarray, formula: Formula) -> None:
    for k in range(0, len(x), 4):
        count = len(x) - k
        scaled_x = simd.to_float(formula.x_scale * simd.to_float(simd.load_some(x, k, count)))
        scaled_y = simd.to_float(formula.y_scale * simd.to_float(simd.load_some(y, k, count)))
        simd.store_some(x, k, simd.to_float(scaled_x + scaled_y), count)


@inline
def _update_finite_halves(x: np.ndarray, y: np.ndarray, formula: Formula) -> int:
    """Round to nearest, 16 at a time, until a result is not finite. Return how many are done."""
    done = 0
    while done + 16 <= len(x):
        exact = _evaluate(formula, simd.load(x, done, 16), simd.load(y, done, 16))
        if not simd.all_finite(simd.nearest_half(exact)):
            break
        simd.store(x, done, exact)
        done += 16
    return done


@inline
def _update_halves(x: np.ndarray, y: np.ndarray, done: int, formula: Formula, worker: Any) -> None:
    """The rest of a row, with the codelet's own instructions and draws."""
    while done < len(x):
        left = len(x) - done
        count = 4 if left >= 4 else min(left, 2)
        simd.discard(worker, done == 0 or count < 4 or not formula.is_pipelined)
        x_lanes = simd.infinity_is_nan(simd.load_some(x, done, count))
        y_lanes = simd.infinity_is_nan(simd.load_some(y, done, count))
        exact = _evaluate(formula, x_lanes, y_lanes)
        if count == 1:
            rounded = simd.to_half(simd.with_lane(exact, 1, exact), worker)
            simd.store(x, done, simd.full(simd.scalar(rounded, 1), 1))
        else:
            simd.store_some(x, done, simd.to_half(exact, worker), count)
        done += count


@inline
def _evaluate(formula: Formula, x: Any, y: Any) -> Any:
    mixed = formula.x_scale * x + formula.y_scale * y
    return mixed + x if formula.adds_x else mixed


SCALED_ADD = Codelet(
    "ScaledAdd", compute, costs.cost, updates=("x",), aligned=("x", "y"), reference=compute_numpy
)
