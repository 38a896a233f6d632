"""Instructions on the accumulators, among them AMP and SLIC.

Each of a set's eight units has an even accumulator and an odd one. The manual leaves open the
inside of a dot product of halves. Here the exact products are added in float64, and rounded once.

Adding to an accumulator raises no flag, even for opposite infinities, and an overflow shows only
when it is read. Weights and $TAS are operands like any other, so they can signal.
"""

import numpy as np

from tileflow.asm.isa.definitions import Bits, Lanes, Record, instruction
from tileflow.asm.isa.integers import WORD
from tileflow.asm.isa.lanes import (
    bits_of,
    flag_invalid,
    flushed,
    four,
    read_halves,
    read_singles,
    singles,
)
from tileflow.asm.machine import DRAINED
from tileflow.numerics import inline, simd
from tileflow.numerics.simd import scalar
from tileflow.numerics.vectors import magnitude

ODD, SET = 8, 16  # places in `c.accumulators`
AMP, SLIC, FLOAT_AMP, FLOAT_SLIC = range(4)


@inline
def _add(c: Record, first: int, x: Lanes, lanes: int) -> None:
    old = simd.load(c.accumulators, first, 4)
    new = simd.to_float(simd.to_float(old) + simd.to_float(x))
    simd.store(c.accumulators, first, simd.where(four(0, 1, 2, 3) < np.float32(lanes), new, old))


@inline
def _multiply(c: Record, x: Lanes, y: Lanes) -> Lanes:
    """Products on their way to accumulators. Infinity times zero is invalid."""
    products = x * y
    if not simd.all_finite(products):
        flag_invalid(c, products, x, y)
    return simd.to_float(products)


@instruction("f16v4acc h4 0", "f16v8acc h8", "f32v4acc f4 0")
def accumulate(c: Record, i: Record, x: Lanes, y: Lanes) -> None:
    _add(c, 0, x, 4)
    _add(c, 4, y, i.lanes[2])


@instruction("f16v4absacc h4 0", "f16v8absacc h8", "f32v4absacc f4 0")
def accumulate_magnitudes(c: Record, i: Record, x: Lanes, y: Lanes) -> None:
    for k in range(4 + i.lanes[2]):
        c.accumulators[k] = abs(c.accumulators[k])
    accumulate(c, i, magnitude(x), magnitude(y))


@instruction("f16v8sqacc h8", "f32v4sqacc f4 0")
def accumulate_squares(c: Record, i: Record, x: Lanes, y: Lanes) -> None:
    accumulate(c, i, x * x, y * y)


@instruction("f32mac f1 f1", "f32v2mac f2 f2")
def accumulate_products(c: Record, i: Record, x: Lanes, y: Lanes) -> None:
    _add(c, 0, _multiply(c, x, y), i.lanes[1])


@instruction("f16v2cmac h2 h2", "f16v4cmac h4 h4")
def accumulate_pairs(c: Record, i: Record, x: Lanes, y: Lanes) -> None:
    p = x * y
    sums = four(scalar(p, 0) + scalar(p, 1), scalar(p, 2) + scalar(p, 3), 0, 0)
    _add(c, 0, sums, i.lanes[1] // 2)


@instruction("f32v2aop f2 f2 u12")
def accumulate_outer(c: Record, x: Lanes, y: Lanes) -> None:
    a, b, p, q = scalar(x, 0), scalar(x, 1), scalar(y, 0), scalar(y, 1)
    _add(c, 0, _multiply(c, four(a, b, a, b), four(p, p, q, q)), 4)


@instruction("f16v4gacc =h4", finish=DRAINED)
def read(c: Record) -> Lanes:
    return simd.load(c.accumulators, 0, 4)


@instruction("f16v2gina =h2 h2 u12", "f32v2gina =f2 f2 u12", finish=DRAINED)
def read_and_shift(c: Record, x: Lanes, flags: Bits) -> Lanes:
    """Bit 0 picks the odd accumulators. That bit 1 picks the second set is a guess."""
    first = ODD * (flags & 3)
    result, x = simd.load(c.accumulators, first, 4), simd.to_float(x)
    for k in range(first, first + 8):
        c.accumulators[k] = c.accumulators[k + 2] if k < first + 6 else scalar(x, k & 1)
    return result


@instruction("f16v4mix =h4 h4 h4", finish=DRAINED)
def mix(c: Record, x: Lanes, y: Lanes) -> Lanes:
    result, scales = read(c), read_halves(c, c.tas, True)
    simd.store(c.accumulators, 0, simd.to_float(x * scalar(scales, 0) + y * scalar(scales, 1)))
    return result


@instruction("f32v2axpy =f2 f2 f2", finish=DRAINED)
def axpy(c: Record, x: Lanes, y: Lanes) -> Lanes:
    scale = scalar(read_singles(c, c.tas, 0), 0)
    result, new = read(c), _multiply(c, x, four(scale, scale, 0, 0)) + y
    c.accumulators[0], c.accumulators[1] = flushed(scalar(new, 0)), flushed(scalar(new, 1))
    return result


@instruction("f16v4stacc =A u12")
def transpose_out(c: Record, phase: Bits) -> Bits:
    a = c.accumulators
    result = bits_of(simd.load(a, ODD * (phase & 1), 4))
    for unit in range(4 if phase & 1 else 6):
        a[ODD + unit] = a[ODD * (phase & 1) + unit + 2]
    return result


@instruction("f16v4istacc =A A A u12")
def transpose_in(c: Record, x: Bits, y: Bits, phase: Bits) -> Bits:
    a = c.accumulators
    result = bits_of(simd.load(a, ODD, 4))
    for k in range(4):
        pair = x >> 16 * k & 0xFFFF | (y >> 16 * k & 0xFFFF) << 16
        a[2 * k + (phase & 1)] = scalar(singles(pair, 0), 0)
    if not phase & 1:
        a[ODD], a[ODD + 1] = a[ODD + 2], a[ODD + 3]
    return result


@inline
def _product(c: Record, t: Record, unit: int, phase: int, x: Lanes, kind: int) -> np.float32:
    """Of the input and the weights that a unit uses in this phase. Only those can signal."""
    if kind >= FLOAT_AMP:
        weight = t.weights[4 * unit + phase // 2] >> 32 * (phase & 1) & WORD
        return scalar(_multiply(c, x, read_singles(c, weight, 0)), 0)
    p = simd.astype(x * read_halves(c, t.weights[4 * unit + phase % 4], True), np.float64)
    return np.float32(scalar(p, 0) + scalar(p, 1) + scalar(p, 2) + scalar(p, 3))


@inline
def _pass(c: Record, t: Record, which: int, x: Lanes, sums: Lanes, flags: Bits, kind: int) -> Lanes:
    """One set takes a step. Partial sums enter at its last engine, and leave from its first."""
    a, even, units, phase = c.accumulators, SET * which, 2 + (flags >> 2 & 6), flags & 7
    is_slic, moves = kind in (SLIC, FLOAT_SLIC), kind < FLOAT_AMP or not phase & 1
    leaving = even + ODD * (phase > 0 and not is_slic)
    result, sums = four(a[leaving], a[leaving + 1], 0, 0), simd.to_float(sums)
    for u in range(units):
        arriving = a[leaving + u + 2] if u + 2 < units else scalar(sums, u & 1)
        total = a[even + u]
        if moves and is_slic:
            total = arriving
        elif moves:
            total = total if phase else a[even + ODD + u]
            a[even + ODD + u] = arriving
        a[even + u] = flushed(flushed(total) + _product(c, t, 8 * which + u, phase, x, kind))
    return result


@instruction(
    f"f16v4sisoamp =f2 h4 f2 u6 {AMP}", f"f16v4hihoamp =h2 h4 h2 u6 {AMP}",
    f"f16v4sihoamp =h2 h4 f2 u6 {AMP}", f"f32sisoamp =f2 f1 f2 u6 {FLOAT_AMP}",
    f"f16v4sisoslic =f2 h4 f2 u6 {SLIC}", f"f16v4hihoslic =h2 h4 h2 u6 {SLIC}",
    f"f16v4sihoslic =h2 h4 f2 u6 {SLIC}", f"f32sisoslic =f2 f1 f2 u6 {FLOAT_SLIC}", finish=DRAINED,
)  # fmt: skip
def one_set(c: Record, t: Record, x: Lanes, sums: Lanes, flags: Bits, kind: int) -> Lanes:
    return _pass(c, t, 0, x, sums, flags, kind)


@instruction(
    f"f16v4hihov4amp =h4 h4 h4 u6 {AMP}", f"f16v4hihov4slic =h4 h4 h4 u6 {SLIC}",
    finish=DRAINED, generation=2,
)  # fmt: skip
def both_sets(c: Record, t: Record, x: Lanes, sums: Lanes, flags: Bits, kind: int) -> Lanes:
    low = _pass(c, t, 0, x, sums, flags, kind)
    high = _pass(c, t, 1, x, four(scalar(sums, 2), scalar(sums, 3), 0, 0), flags, kind)
    return singles(bits_of(low), bits_of(high))


@instruction(
    f"f32sisov2amp =f2 f1 f2 u6 {FLOAT_AMP}", f"f32sisov2slic =f2 f1 f2 u6 {FLOAT_SLIC}",
    finish=DRAINED, generation=2,
)  # fmt: skip
def sets_in_turn(c: Record, t: Record, x: Lanes, sums: Lanes, flags: Bits, kind: int) -> Lanes:
    """The second set is a phase behind, and takes its input from $TAS."""
    earlier = flags ^ 1 if kind == FLOAT_SLIC else flags & ~7 | flags - 1 & 7
    first = _pass(c, t, 0, x, sums, flags, kind)
    second = _pass(c, t, 1, read_singles(c, c.tas, 0), sums, earlier, kind)
    c.tas = bits_of(x) & WORD
    return second if flags & 1 else first
