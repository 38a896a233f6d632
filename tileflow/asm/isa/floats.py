"""Floating-point instructions that do not use the accumulators."""

import math

import numpy as np

from tileflow.asm import machine as m
from tileflow.asm.isa.definitions import Bits, Lanes, Record, instruction, signed
from tileflow.asm.isa.lanes import checked, flag, flushed, four, is_nan, is_signalling
from tileflow.asm.machine import NEAREST, SELECTED, TRUTH
from tileflow.numerics import inline, simd, transcendentals
from tileflow.numerics.formats import FLOAT_MIN
from tileflow.numerics.simd import scalar
from tileflow.numerics.transcendentals import FAR_OUT, TRANSCENDENTALS
from tileflow.numerics.vectors import magnitude

_FORMATS = {"f16v2": "h2", "f16v4": "h4", "f32": "f1", "f32v2": "f2"}


def _all(operation: str, operands: str) -> list[str]:
    """The form in each format, which takes the place of x."""
    return [f"{name}{operation} {operands.replace('x', x)}" for name, x in _FORMATS.items()]


@instruction(*_all("add", "=x x* x"))
def add(c: Record, x: Lanes, y: Lanes) -> Lanes:
    return checked(c, x + y, x, y)


@instruction(*_all("sub", "=x x* x"))
def subtract(c: Record, x: Lanes, y: Lanes) -> Lanes:
    return checked(c, x - y, x, y)


@instruction(*_all("mul", "=x x* x"))
def multiply(c: Record, x: Lanes, y: Lanes) -> Lanes:
    return checked(c, x * y, x, y)


@instruction(*_all("absadd", "=x x x"))
def add_magnitudes(c: Record, x: Lanes, y: Lanes) -> Lanes:
    return add(c, magnitude(x), magnitude(y))


@instruction("f16v2sum =f1 h2", "f16v4sum =f2 h4")
def add_pairs(x: Lanes) -> Lanes:
    return four(scalar(x, 0) + scalar(x, 1), scalar(x, 2) + scalar(x, 3), 0, 0)


@instruction(*_all("max", "=x x x"), finish=SELECTED)
def maximum(x: Lanes, y: Lanes) -> Lanes:
    """A quiet NaN loses to a number, and -0 to +0. A signalling NaN makes its own lane NaN."""
    tied = simd.bitcast(simd.bitcast(x, np.uint32) & simd.bitcast(y, np.uint32), np.float32)
    larger = simd.where((x > y) | is_nan(y), x, simd.where((y > x) | is_nan(x), y, tied))
    return simd.where(is_signalling(x) | is_signalling(y), np.nan, larger)


@inline
def _negated(x: Lanes) -> Lanes:
    """Only the sign changes. Multiplying by -1 would also make a signalling NaN quiet."""
    return simd.bitcast(simd.bitcast(x, np.uint32) ^ 0x80000000, np.float32)


@instruction(*_all("min", "=x x x"), finish=SELECTED)
def minimum(x: Lanes, y: Lanes) -> Lanes:
    return _negated(maximum(_negated(x), _negated(y)))


@instruction(*_all("absmax", "=x x x"), finish=SELECTED)
def maximum_magnitude(x: Lanes, y: Lanes) -> Lanes:
    return maximum(magnitude(x), magnitude(y))


@instruction("f16v2maxc =h2 h2", "f16v4maxc =h2 h4", finish=SELECTED)
def maximum_of_pairs(x: Lanes) -> Lanes:
    even, odd = four(scalar(x, 0), scalar(x, 2), 0, 0), four(scalar(x, 1), scalar(x, 3), 0, 0)
    return maximum(even, odd)


@instruction(
    "f16v2clamp =h2 h2 h2", "f16v4clamp =h4 h4 h2", "f32clamp =f1 f1 f2", "f32v2clamp =f2 f2 f2",
    finish=SELECTED,
)  # fmt: skip
def clamp(x: Lanes, limits: Lanes) -> Lanes:
    """Any NaN gives NaN. The lower limit acts as in `maximum`, so it can turn -0 into +0."""
    low, high = simd.full(scalar(limits, 0), 4), simd.full(scalar(limits, 1), 4)
    clamped = simd.where(x > high, high, maximum(x, low))
    return simd.where(is_nan(x) | is_nan(low) | is_nan(high), np.nan, clamped)


_ORDERS = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ge": 6, "ne": 13}


@instruction(
    *(f for name, n in _ORDERS.items() for f in _all(f"cmp{name}", f"=x x* x {n}")), finish=TRUTH
)
def compare(c: Record, x: Lanes, y: Lanes, cases: int) -> Lanes:
    """`cases` has a bit each for less, equal, greater and unordered. Quiet NaNs signal too."""
    flag(c, m.INVALID, is_nan(x) | is_nan(y))
    case = simd.where(x >= y, simd.where(x > y, 4, simd.full(np.uint32(2), 4)), 8)
    return simd.where(simd.where(x < y, 1, case) & cases > 0, four(1, 1, 1, 1), 0.0)


@instruction("f16tof32 =f1 h1", "f16v2tof32 =f2 h2", finish=SELECTED)
def widen(x: Lanes) -> Lanes:
    return x


@instruction("f32tof16 =h1 f1", "f32v2tof16 =h2 f2", "f32v4tof16 =h4 f4")
def narrow(x: Lanes) -> Lanes:
    return x


@instruction("f32int =f1 f1 u12")
def to_whole(x: Lanes, mode: Bits) -> Lanes:
    a = np.float64(scalar(x, 0))
    away = math.copysign(np.floor(abs(a) + 0.5), a)
    ways = np.rint(a), np.ceil(a), np.floor(a), np.trunc(a), away
    return four(ways[mode & 7 if mode & 7 < 5 else 0], 0, 0, 0)


@instruction("f32toi32 =a a 2147483648", "f32toui32 =a a 0")
def to_integer(c: Record, bits: Bits, bias: int) -> Bits:
    """To nearest. What is out of range gives the least integer."""
    whole = np.rint(np.float64(flushed(scalar(simd.bitcast(simd.full(bits, 1), np.float32), 0))))
    if not 0 <= whole + bias < 2**32:
        c.signals |= m.INVALID
        return bias
    return np.int64(whole)


@instruction("f32fromi32 =f1 a 32", "f32fromui32 =f1 a 64")
def from_integer(bits: Bits, width: int) -> Lanes:
    return four(signed(bits, width), 0, 0, 0)


@instruction(
    "f16v2sufromui =h2 a 16", "f16v4sufromui =h4 A 16", "f32sufromui =f1 a 32",
    "f32v2sufromui =f2 A 32", finish=NEAREST,
)  # fmt: skip
def uniform(bits: Bits, width: int) -> Lanes:
    """Evenly between -1/2 and 1/2."""
    x, most = four(0, 0, 0, 0), (1 << width) - 1
    for k in range(64 // width):
        value = (2 * (bits >> k * width & most) - most) / (2 * most + 2)
        x = simd.with_lane(x, k, simd.full(np.float32(value), 1))
    return x


@instruction("f16v2grand =h2", "f32v2grand =f2", finish=NEAREST)
def nearly_normal(c: Record) -> Lanes:
    (r0, r1), a, b = simd.advance(c), np.int64(-186), np.int64(-186)
    for field in range(0, 60, 5):
        a, b = a + (np.int64(r0) >> field & 31), b + (np.int64(r1) >> field & 31)
    return four(a / 32, b / 32, 0, 0)


@instruction("f32div =f1 f1 f1")
def divide(c: Record, x: Lanes, y: Lanes) -> Lanes:
    a, b = scalar(x, 0), scalar(y, 0)
    quotient = four(a / b, 0, 0, 0)
    if b == 0 and 0 < abs(a) < np.inf:
        c.signals |= m.DIVIDED_BY_ZERO
        return quotient
    return checked(c, quotient, x, y)


_function = inline(transcendentals.exact)
_WITH_POLES = 4  # so many of the first functions are infinite at zero


@instruction(
    *(f"f32{name} =f1 f1 {k}" for k, name in enumerate(TRANSCENDENTALS)),
    *(f"f16v2{name} =h2 h2 {k}" for k, name in enumerate(TRANSCENDENTALS) if not 2 <= k <= 4),
    finish=NEAREST,
)
def transcendental(c: Record, i: Record, x: Lanes, which: int) -> Lanes:
    """Correctly rounded. For `sigm`, and most of float32's, the manual only bounds the error."""
    result = x
    for k in range(i.lanes[0]):
        exact = _function(np.float64(scalar(x, k)), which)
        value = _for_half(exact) if i.lanes[0] > 1 else np.float32(exact)
        result = simd.with_lane(result, k, simd.full(value, 1))
    is_present = four(0, 1, 2, 3) < np.float32(i.lanes[0])
    is_pole = is_present & (magnitude(x) < FLOAT_MIN) & np.uint8(which < _WITH_POLES)
    flag(c, m.DIVIDED_BY_ZERO, is_pole)
    checked(c, simd.where(is_pole, 0.0, result), x, x)  # a pole's infinity is no overflow
    return result


@inline
def _for_half(exact: float) -> np.float32:
    """Finite, and with an odd last bit if it is inexact, so that rounding it again is safe."""
    near = np.float32(-FAR_OUT if exact < -FAR_OUT else FAR_OUT if exact > FAR_OUT else exact)
    bits = scalar(simd.bitcast(simd.full(near, 1), np.uint32), 0)
    if near != exact and not bits & 1 and not np.isnan(near):
        bits = np.uint32(bits + 1 if abs(exact) > abs(near) else bits - 1)
    return scalar(simd.bitcast(simd.full(bits, 1), np.float32), 0)
