"""From registers to float32 lanes and back, with the roundings and the exceptions.

Every lane raises its own flags, in three places. `unpack` flags signalling operands. An instruction
flags what its arithmetic does, mostly through `checked`. `pack` flags what the result's format
cannot hold. Lanes that an operand lacks are zero.
"""

from typing import Any

import numpy as np

from tileflow.asm import machine as m
from tileflow.asm.isa.definitions import Bits, Lanes, Record
from tileflow.numerics import OVERFLOW, inline, simd
from tileflow.numerics.formats import HALF_NAN
from tileflow.numerics.halves import decode, encode
from tileflow.numerics.vectors import all_lanes, magnitude

Mask = Any  # a truth value for each lane

# Without their signs, signalling NaNs lie between infinity and the first quiet NaN.
_HALF_INFINITY, _FIRST_QUIET_HALF = 0x7C00, 0x7E00
_INFINITY, _FIRST_QUIET = 0x7F800000, 0x7FC00000


@inline
def four(a: float, b: float, c: float, d: float) -> Lanes:
    x = simd.with_lane(simd.full(np.float32(a), 4), 1, simd.full(np.float32(b), 1))
    x = simd.with_lane(x, 2, simd.full(np.float32(c), 1))
    return simd.with_lane(x, 3, simd.full(np.float32(d), 1))


@inline
def flushed(value: float) -> float:
    return simd.scalar(simd.to_float(simd.full(np.float32(value), 1)), 0)


@inline
def singles(low: Bits, high: Bits) -> Lanes:
    return simd.bitcast(simd.with_lane(simd.full(low, 2), 1, simd.full(high, 1)), np.float32)


@inline
def bits_of(x: Lanes) -> Bits:
    """Of the first two lanes."""
    return simd.scalar(simd.bitcast(x, np.int64), 0)


@inline
def is_nan(x: Lanes) -> Mask:
    return simd.bitcast(magnitude(x), np.uint32) > _INFINITY


@inline
def is_signalling(x: Lanes) -> Mask:
    return is_nan(x) & (simd.bitcast(magnitude(x), np.uint32) < _FIRST_QUIET)


@inline
def flag(c: Record, exception: int, lanes: Mask) -> None:
    """Raise an exception if it happened in any lane."""
    if not all_lanes(lanes ^ 1):
        c.signals |= exception


@inline
def flag_invalid(c: Record, result: Lanes, x: Lanes, y: Lanes) -> None:
    """An operation is invalid in a lane where it makes a NaN out of numbers."""
    were_numbers = (magnitude(x) >= 0.0) & (magnitude(y) >= 0.0)
    flag(c, m.INVALID, is_nan(result) & were_numbers)


@inline
def checked(c: Record, result: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """Flag the lanes in which arithmetic on `x` and `y` was invalid, or overflowed float32."""
    if not simd.all_finite(result):
        flag_invalid(c, result, x, y)
        were_finite = (magnitude(x) < np.inf) & (magnitude(y) < np.inf)
        flag(c, m.OVERFLOWED, (magnitude(result) >= np.inf) & were_finite)
    return result


@inline
def read_singles(c: Record, low: Bits, high: Bits) -> Lanes:
    """Four float32 operands. Denormals count as zero, and NaNs keep their bits."""
    x = singles(low, high)
    if simd.all_finite(x):
        return simd.to_float(x)
    flag(c, m.INVALID, is_signalling(x))
    return simd.where(is_nan(x), x, simd.to_float(x))


@inline
def read_halves(c: Record, bits: Bits, is_arithmetic: bool) -> Lanes:
    """Four half operands. To arithmetic, an infinite one is a signalling NaN."""
    halves = simd.bitcast(simd.full(bits, 1), np.uint16)
    x = decode(halves)
    if simd.all_finite(x):
        return x
    size, least = halves & 0x7FFF, _HALF_INFINITY if is_arithmetic else _HALF_INFINITY + 1
    signals = (size >= least) & (size < _FIRST_QUIET_HALF)
    flag(c, m.INVALID, signals)
    # The host's conversion may have made them quiet.
    return simd.bitcast(simd.where(signals, _INFINITY + 1, simd.bitcast(x, np.uint32)), np.float32)


@inline
def unpack(c: Record, i: Record, slot: int, bits: Bits) -> Lanes:
    """The lanes of a source operand, given the bits of its first two registers."""
    layout, count = i.format[slot], i.lanes[slot]
    if layout == m.SINGLES:
        k = i.low[slot] + 2 & 30
        high = np.int64(c.registers[k]) | np.int64(c.registers[k + 1]) << 32 if count == 4 else 0
        return read_singles(c, bits, high)
    if layout > m.SINGLES:
        bits = (bits >> 16 * (layout - m.LOWER) & 0xFFFF) * 0x0001_0001_0001_0001
    bits &= (1 << 8 * count << 8 * count) - 1
    return read_halves(c, bits, i.finish != m.SELECTED and i.finish != m.TRUTH)


@inline
def pack(c: Record, i: Record, x: Lanes) -> Bits:
    """The bits of a result. A single half fills both halves of its register."""
    count, is_half = i.lanes[0], i.format[0] == m.HALVES
    x = simd.where(four(0, 1, 2, 3) < np.float32(count), x, 0.0)
    if i.finish == m.TRUTH:
        masks = simd.where(x > 0.0, simd.full(np.uint32(0xFFFFFFFF), 4), 0)
        if is_half:
            return simd.scalar(simd.bitcast(simd.astype(masks, np.uint16), np.int64), 0)
        return simd.scalar(simd.bitcast(masks, np.int64), 0)
    if i.finish == m.DRAINED:
        # Accumulators overflow unseen, so the tile takes any infinity that it reads for one.
        flag(c, m.OVERFLOWED, magnitude(x) >= np.inf)
    if not is_half:
        return bits_of(simd.to_float(x))
    if i.finish != m.SELECTED:
        x = _round_to_half(c, x, i.finish != m.NEAREST)
    words = simd.where(is_nan(x), HALF_NAN, encode(x))
    bits = simd.scalar(simd.bitcast(words, np.int64), 0)
    return bits * 0x10001 if count == 1 else bits


@inline
def _round_to_half(c: Record, x: Lanes, may_be_stochastic: bool) -> Lanes:
    flag(c, m.INVALID, magnitude(x) >= np.inf)
    stochastic, c.flags = c.stochastic, 0
    c.stochastic &= may_be_stochastic
    rounded = simd.to_half(x, c)
    c.stochastic, c.raised = stochastic, c.raised | c.flags
    # The logarithm of zero is out of range too, but it only counts as a division by zero.
    if c.flags & OVERFLOW and not c.signals & m.DIVIDED_BY_ZERO:
        c.signals |= m.OVERFLOWED | m.INVALID * c.nan_on_overflow
    return rounded
