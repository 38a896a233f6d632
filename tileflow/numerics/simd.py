"""The tile's arithmetic on vectors of float32, for use inside compiled functions.

`operand`, `to_float` and `to_half` give the bits of their NumPy twins. `nearest_half` is plain
IEEE rounding and much cheaper. Where its result is finite it equals `to_half`'s nearest rounding,
so a hot loop can use it and redo the work with `to_half` only if something was not finite.

`HALF_SHIFT` is the factor by which `add_half_products` wants one operand scaled.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from tileflow.numerics.compiler import inline
from tileflow.numerics.formats import FLOAT_MIN, FLOAT_NAN, HALF_MAX
from tileflow.numerics.halves import decode, encode, nearest_half
from tileflow.numerics.vectors import (
    all_lanes,
    astype,
    bitcast,
    first_lanes,
    full,
    magnitude,
    multiply_add,
    read,
    scalar,
    where,
    with_lane,
    write,
)
from tileflow.numerics.workers import NAN, OVERFLOW, advance

__all__ = [
    "HALF_SHIFT",
    "add_half_products",
    "advance",
    "aligned",
    "all_finite",
    "all_fit_halves",
    "astype",
    "bitcast",
    "discard",
    "first_lanes",
    "full",
    "infinity_is_nan",
    "item",
    "load",
    "load_some",
    "magnitude",
    "multiply_add",
    "narrow",
    "nearest_half",
    "operand",
    "scalar",
    "store",
    "store_some",
    "to_float",
    "to_half",
    "to_half_in_pairs",
    "where",
    "widen",
    "with_lane",
]

_SIGN = 0x80000000
_HALF_NAN = 0x7FD9C000  # the float32 that narrows to the tile's half NaN
HALF_SHIFT = 2.0**13  # a float32's significand has 13 more bits than a half's
_HALF_OVERFLOW = 65520.0  # the least number that rounds to an infinite half
_SUBNORMAL_SHIFTED = 0.75  # the floats around it have the spacing of subnormal halves
_CACHE_LINE = 64
_OPTIONS = {"forceinline": True, "_nrt": False}


def aligned(size: int, dtype: Any) -> np.ndarray:
    """An empty array in which no whole vector straddles two cache lines. It is for Python code."""
    nbytes = size * np.dtype(dtype).itemsize
    spare = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % _CACHE_LINE
    return spare[start : start + nbytes].view(dtype)


def load(array: np.ndarray, index: int, lanes: int) -> Any:
    """`lanes` (a constant) values of an array of float32, or of halves viewed as uint16."""
    raise TypeError("load works only in compiled code")


@overload(load, prefer_literal=True, jit_options=_OPTIONS)
def _load(array, index, lanes):  # type: ignore[no-untyped-def]  # Numba compares signatures
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    if array.dtype == types.uint16:
        return lambda array, index, lanes: decode(read(array, index, lanes))
    return lambda array, index, lanes: read(array, index, lanes)


def store(array: np.ndarray, index: int, x: Any) -> None:
    """Write a vector to an array of float32, or to one of halves with IEEE rounding."""
    raise TypeError("store works only in compiled code")


@overload(store, jit_options=_OPTIONS)
def _store(array, index, x):  # type: ignore[no-untyped-def]
    if array.dtype == types.uint16:
        return lambda array, index, x: write(array, index, encode(x))
    return lambda array, index, x: write(array, index, x)


def operand(array: np.ndarray, index: int, lanes: int) -> Any:
    """`load`, as an arithmetic instruction reads it: see `numerics.operand`."""
    raise TypeError("operand works only in compiled code")


@overload(operand, prefer_literal=True, jit_options=_OPTIONS)
def _operand(array, index, lanes):  # type: ignore[no-untyped-def]
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    rule = infinity_is_nan if array.dtype == types.uint16 else to_float
    return lambda array, index, lanes: rule(load(array, index, lanes))


@inline
def item(array: np.ndarray, index: int) -> Any:
    """`array[index]`, without Numba's test for a negative index."""
    return array[np.uint64(index)]


@inline
def widen(array: np.ndarray, at: int, rows: int, width: int, out: np.ndarray, pitch: int) -> None:
    """Read a [rows, width] matrix as operands into rows of `pitch` floats, padded with zeros."""
    size = rows * width
    if width == pitch:
        for k in range(0, size - 15, 16):
            store(out, k, operand(array, at + k, 16))
        for k in range(size - size % 16, size):
            store(out, k, operand(array, at + k, 1))
        return
    for k in range(rows * pitch):
        out[np.uint64(k)] = 0
    for row in range(rows):
        for k in range(0, width - 3, 4):
            store(out, row * pitch + k, operand(array, at + row * width + k, 4))
        for k in range(width - width % 4, width):
            store(out, row * pitch + k, operand(array, at + row * width + k, 1))


@inline
def narrow(wide: np.ndarray, pitch: int, out: np.ndarray, at: int, rows: int, width: int) -> None:
    """The reverse of `widen`: store the first `width` floats of each row."""
    for row in range(rows):
        for k in range(0, width, 4):
            store_some(out, at + row * width + k, load(wide, row * pitch + k, 4), width - k)


@inline
def load_some(array: np.ndarray, index: int, count: int) -> Any:
    """Four lanes, of which the first `count` are loaded and the others are zero."""
    if count >= 4:
        return load(array, index, 4)
    x = full(np.float32(0), 4)
    for lane in range(count):
        x = with_lane(x, lane, load(array, index + lane, 1))
    return x


@inline
def store_some(array: np.ndarray, index: int, x: Any, count: int) -> None:
    """Store the first `count` of four lanes."""
    if count >= 4:
        store(array, index, x)
    else:
        for lane in range(count):
            store(array, index + lane, full(scalar(x, lane), 1))


@inline
def infinity_is_nan(x: Any) -> Any:
    """Loaded halves as operands."""
    return where(magnitude(x) < np.inf, x, np.nan)


@inline
def all_finite(x: Any) -> bool:
    """Whether no lane is infinite or NaN."""
    return all_lanes(magnitude(x) < np.inf)


@inline
def all_fit_halves(x: Any) -> bool:
    """Whether the nearest half to every lane is finite."""
    return all_lanes(magnitude(x) < _HALF_OVERFLOW)


@inline
def add_half_products(total: Any, x: Any, x_shifted: Any, y: float, y_size: float) -> Any:
    """`total + nearest_half(x * y)` for halves, without the conversions, which are slow.

    `x_shifted` is `HALF_SHIFT * magnitude(x)`, and `y_size` is `abs(y)`. Adding a number 2^13 times
    as large rounds away the 13 bits that a half lacks, and subtracting it again is exact. A product
    that would overflow stays finite here, and one that is -0 becomes +0.
    """
    large = x_shifted * y_size
    large = where(large > _SUBNORMAL_SHIFTED, large, _SUBNORMAL_SHIFTED)
    return total + (multiply_add(x, y, large) - large)


@inline
def to_float(x: Any) -> Any:
    """A float32 result: see `numerics.to_float`."""
    bits, size = bitcast(x, np.uint32), magnitude(x)
    flushed = where(size < FLOAT_MIN, bits & _SIGN, bits)
    return bitcast(where(size >= 0.0, flushed, FLOAT_NAN), np.float32)


@inline
def to_half(x: Any, worker: Any) -> Any:
    """The half results of one instruction on four lanes, as float32: see `numerics.to_half`."""
    if worker.stochastic:
        r0, r1 = advance(worker)
        return _checked(x, nearest_half(_truncate_noisily(x, r0, r1)), worker)
    return _checked(x, nearest_half(x), worker)


@inline
def to_half_in_pairs(x: Any, worker: Any) -> Any:
    """The same from two instructions of two lanes each, which is how accumulators are read."""
    if worker.stochastic:
        (a0, a1), (b0, b1) = advance(worker), advance(worker)
        r0, r1 = a0 & np.uint64(2**32 - 1) | b0 << np.uint64(32), a1 & 0xFFFF | b1 << np.uint64(16)
        return _checked(x, nearest_half(_truncate_noisily(x, r0, r1)), worker)
    return _checked(x, nearest_half(x), worker)


@inline
def discard(worker: Any, instructions: int) -> None:
    """Instructions whose half results go unused still draw, under stochastic rounding."""
    if worker.stochastic:
        for _ in range(instructions):
            advance(worker)


@inline
def _checked(x: Any, rounded: Any, worker: Any) -> Any:
    if all_finite(rounded):
        return rounded
    finite = magnitude(x) < np.inf
    if not all_finite(where(finite, rounded, 0.0)):
        worker.flags |= OVERFLOW
    if not worker.nan_on_overflow:
        rounded = where(rounded > HALF_MAX, HALF_MAX, rounded)
        rounded = where(rounded < -HALF_MAX, -HALF_MAX, rounded)
    valid = finite & (magnitude(rounded) < np.inf)
    if not all_lanes(valid):
        worker.flags |= NAN
    return bitcast(where(valid, bitcast(rounded, np.uint32), _HALF_NAN), np.float32)


@inline
def _truncate_noisily(x: Any, r0: int, r1: int) -> Any:
    low = astype(bitcast(full(r0, 1), np.uint16), np.uint32)
    high = astype(bitcast(full(np.uint32(r1), 1), np.uint8), np.uint32)
    noise = low | high << 16
    size = bitcast(magnitude(x), np.uint32)
    exponent = size >> 23
    # A normal half lacks 13 bits of the significand, and a subnormal one up to all 24.
    lacks = where(exponent > 112, 13, where(exponent < 102, 24, 126 - exponent))
    lost = (1 << lacks) - 1
    significand = (size & 0x7FFFFF | 0x800000) + (noise & lost) & (lost ^ 0xFFFFFFFF)
    rounded = where(significand < 1, 0, (exponent - 1 << 23) + significand)
    rounded = where(exponent < 102, 0, where(exponent > 142, size, rounded))
    return bitcast(rounded | bitcast(x, np.uint32) & _SIGN, np.float32)
