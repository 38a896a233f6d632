"""The compiled loops that all the elementwise functions share. They take halves as their bits."""

from typing import Any

import numpy as np

from tileflow.kernels.elementwise.operands import LANES, Source
from tileflow.numerics import WORKERS, inline, jit, simd

WIDE = 8  # the lanes of the loops that draw nothing. Panels of activations are a multiple as wide.
ADD, SUBTRACT, MULTIPLY, SUBTRACT_FROM = range(4)  # what `combine` can do
NO_ENTRY = 0xFFFF  # in a table of results. The tile never makes a NaN with these bits.


@jit
def combine(
    how: int,
    x: Source,
    y: Source,
    out: np.ndarray,
    out_start: np.ndarray,
    first_worker: np.ndarray,
    workers: np.ndarray,
) -> None:
    """Add, subtract or multiply in one pass, rounding to nearest. Only `y` may be broadcast."""
    for vertex in range(len(out_start)):
        x_at, out_at, done = x.start[vertex], out_start[vertex], 0
        for box in range(y.first[vertex], y.first[vertex + 1]):
            length, step = y.shape[box, -1], y.strides[box, -1]
            rows, row_step = y.shape[box, -2], y.strides[box, -2]
            for plane in range(_planes(y, box)):
                y_at = _start_of_plane(y, box, plane)
                for _ in range(rows):
                    wide = _combine_wide(
                        how, x.data, x_at + done, y.data, y_at, step, out, out_at + done, length
                    )
                    for k in range(wide, length):
                        a, b = _one(x.data, x_at + done + k), _one(y.data, y_at + k * step)
                        result = simd.to_float(_combined(how, a, b))
                        if out.itemsize == 2:
                            turn = (done + k) // LANES % WORKERS
                            result = simd.to_half(result, workers[first_worker[vertex] + turn])
                        simd.store(out, out_at + done + k, simd.full(simd.scalar(result, 0), 1))
                    done, y_at = done + length, y_at + row_step


@inline
def _combine_wide(
    how: int,
    x: np.ndarray,
    x_at: int,
    y: np.ndarray,
    y_at: int,
    step: int,
    out: np.ndarray,
    out_at: int,
    length: int,
) -> int:
    """Do a row's whole vectors, up to the first that raises a flag. Returns the elements done."""
    if step != 0 and step != 1:
        return 0
    b = simd.full(simd.scalar(simd.operand(y, y_at, 1), 0), WIDE)
    for k in range(0, length - WIDE + 1, WIDE):
        if step:
            b = simd.operand(y, y_at + k, WIDE)
        result = _combined(how, simd.operand(x, x_at + k, WIDE), b)
        if out.itemsize == 4:
            result = simd.to_float(result)
        elif not simd.all_finite(simd.nearest_half(result)):
            return k
        simd.store(out, out_at + k, result)
    return length - length % WIDE


@inline
def _combined(how: int, a: Any, b: Any) -> Any:
    if how == ADD:
        return a + b
    if how == MULTIPLY:
        return a * b
    return a - b if how == SUBTRACT else b - a


@inline
def _one(data: np.ndarray, index: int) -> Any:
    """One operand, in every lane."""
    return simd.full(simd.scalar(simd.operand(data, index, 1), 0), LANES)


@inline
def _planes(source: Source, box: int) -> int:
    """A plane is a box's last two axes."""
    planes = 1
    for axis in range(source.shape.shape[1] - 2):
        planes *= source.shape[box, axis]
    return planes


@inline
def _start_of_plane(source: Source, box: int, plane: int) -> int:
    start: int = source.start[box]
    for axis in range(source.shape.shape[1] - 3, -1, -1):
        plane, index = divmod(plane, source.shape[box, axis])
        start += index * source.strides[box, axis]
    return start


@jit
def gather(source: Source, out: np.ndarray) -> None:
    """Copy the boxes of a source to `out`, one after another."""
    done, data = 0, source.data
    for box in range(source.first[0], source.first[-1]):
        length, step = source.shape[box, -1], source.strides[box, -1]
        for plane in range(_planes(source, box)):
            at = _start_of_plane(source, box, plane)
            for _ in range(source.shape[box, -2]):
                # The compiler vectorises each of the first two loops.
                if step == 1:
                    for k in range(length):
                        out[np.uint64(done + k)] = simd.item(data, at + k)
                elif step == 0:
                    value = simd.item(data, at)
                    for k in range(length):
                        out[np.uint64(done + k)] = value
                else:
                    for k in range(length):
                        out[np.uint64(done + k)] = simd.item(data, at + k * step)
                done, at = done + length, at + source.strides[box, -2]


@jit
def scatter(values: np.ndarray, bounds: np.ndarray, out: np.ndarray, start: np.ndarray) -> None:
    """Copy the values between each two bounds to their place in `out`."""
    for vertex in range(len(start)):
        at, out_at = bounds[vertex], start[vertex]
        for k in range(bounds[vertex + 1] - at):
            out[np.uint64(out_at + k)] = simd.item(values, at + k)


@jit
def convert(values: np.ndarray, out: np.ndarray, infinity_is_nan: bool) -> None:
    """Copy between arrays of either float type, by the rules of `numerics.to_float`."""
    size = len(values)
    for k in range(0, size - WIDE + 1, WIDE):
        simd.store(out, k, _converted(simd.load(values, k, WIDE), infinity_is_nan))
    for k in range(size - size % WIDE, size):
        simd.store(out, k, _converted(simd.load(values, k, 1), infinity_is_nan))


@inline
def _converted(lanes: Any, infinity_is_nan: bool) -> Any:
    return simd.to_float(simd.infinity_is_nan(lanes) if infinity_is_nan else lanes)


@jit
def round_to_half(
    values: np.ndarray,
    bounds: np.ndarray,
    first_worker: np.ndarray,
    workers: np.ndarray,
    draws: bool,
) -> None:
    """Round in place. Each vertex has the values between two bounds, for its workers in turn."""
    for vertex in range(len(first_worker)):
        begin, end = bounds[vertex], bounds[vertex + 1]
        is_stochastic = workers[first_worker[vertex]].stochastic
        k = begin if is_stochastic and draws else _round_wide(values, begin, end)
        for at in range(k, end, LANES):
            worker = workers[first_worker[vertex] + (at - begin) // LANES % WORKERS]
            worker.stochastic = is_stochastic and draws
            rounded = simd.to_half(simd.load_some(values, at, end - at), worker)
            worker.stochastic = is_stochastic
            simd.store_some(values, at, rounded, end - at)


@inline
def _round_wide(values: np.ndarray, at: int, end: int) -> int:
    """Round whole vectors to nearest, up to the first that raises a flag. Returns where that is."""
    while at + WIDE <= end:
        rounded = simd.nearest_half(simd.load(values, at, WIDE))
        if not simd.all_finite(rounded):
            break
        simd.store(values, at, rounded)
        at += WIDE
    return at


@jit
def look_up(table: np.ndarray, x: Source, out: np.ndarray, out_start: np.ndarray) -> bool:
    """Replace each half by its entry in a table. Returns whether they all had one."""
    largest = np.uint16(0)
    for vertex in range(len(out_start)):
        at, out_at = x.start[vertex], out_start[vertex]
        for k in range(x.shape[vertex, -1]):
            entry = simd.item(table, simd.item(x.data, at + k))
            out[np.uint64(out_at + k)] = entry
            largest = max(largest, entry)
    return bool(largest != NO_ENTRY)
