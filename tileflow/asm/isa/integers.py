"""Integer and bit instructions. A result is cut to the width of its register."""

import numpy as np

from tileflow.asm.isa.definitions import Bits, Record, instruction, signed
from tileflow.asm.machine import LOWER, UPPER
from tileflow.numerics import inline, simd

WORD = 0xFFFFFFFF


@instruction("mov =m m|a", "mov =a a", "mov =A A", "atom =m a", "setzi =m|a label", "zero =m|a|A 0")
def move(a: Bits) -> Bits:
    return a


# A final z or s asks for the form whose immediate is extended with zeros or with its sign.
@instruction("add =m m m|i16", "addz =m m u16", "adds =m m s16")
def add(a: Bits, b: Bits) -> Bits:
    return a + b


@instruction("sub =m m|i16 m", "sub =m m i16", "subz =m u16 m", "subs =m s16 m")
def subtract(a: Bits, b: Bits) -> Bits:
    return a - b


@instruction("mul =m m m|s16")
def multiply(a: Bits, b: Bits) -> Bits:
    return a * b


@instruction("min =m m m|i16", "minz =m m u16", "mins =m m s16")
def minimum(a: Bits, b: Bits) -> Bits:
    return min(signed(a), signed(b))


@instruction("max =m m m|i16", "maxz =m m u16", "maxs =m m s16")
def maximum(a: Bits, b: Bits) -> Bits:
    return max(signed(a), signed(b))


@instruction("abs =m m")
def absolute(a: Bits) -> Bits:
    return abs(signed(a)) & WORD >> 1


@instruction("and =m m m|u12", "and =a a a|u12|t12", "and64 =A A A")
def both(a: Bits, b: Bits) -> Bits:
    return a & b


@instruction("andc =m m m|u12", "andc =a a a|u12|t12", "andc64 =A A A")
def without(a: Bits, b: Bits) -> Bits:
    return a & ~b


@instruction("or =m m m|u12|t12", "or =a a a|u12|t12", "or64 =A A A")
def either(a: Bits, b: Bits) -> Bits:
    return a | b


@instruction("xor =m m m")
def differ(a: Bits, b: Bits) -> Bits:
    return a ^ b


@instruction("xnor =m m m", "not =a a 0", "not64 =A A 0")
def agree(a: Bits, b: Bits) -> Bits:
    return ~(a ^ b)


@instruction("shl =m m m|u12")
def shift_left(a: Bits, b: Bits) -> Bits:
    return a << (b & 31)


@instruction("shr =m m m|u12")
def shift_right(a: Bits, b: Bits) -> Bits:
    return a >> (b & 31)


@instruction("shrs =m m m|u12")
def shift_signed(a: Bits, b: Bits) -> Bits:
    return signed(a) >> (b & 31)


@instruction("cmpeq =m m m|i16", "cmpeqz =m m u16", "cmpeqs =m m s16")
def equal(a: Bits, b: Bits) -> Bits:
    return a == b


@instruction("cmpne =m m m")
def unequal(a: Bits, b: Bits) -> Bits:
    return a != b


@instruction("cmpult =m m m|u16")
def below(a: Bits, b: Bits) -> Bits:
    return a < b


@instruction("cmpslt =m m m|s16")
def less(a: Bits, b: Bits) -> Bits:
    return signed(a) < signed(b)


@instruction("movz/movnz =m m m")
def move_if(c: Record, i: Record, condition: Bits, a: Bits) -> Bits:
    """Whatever its name, it moves if the condition is not zero."""
    return a if condition else np.int64(c.registers[i.low[0]])


@inline
def _broadcast(i: Record, bits: Bits) -> Bits:
    """A first source that is written with `:BL` or `:BU` has that half in both places."""
    if i.format[1] == LOWER:
        return (bits & 0xFFFF) * 0x10001
    if i.format[1] == UPPER:
        return (bits >> 16) * 0x10001
    return bits


@instruction("sort4x16lo =m m m", "sort4x16lo =a h2* a")
def low_halves(i: Record, a: Bits, b: Bits) -> Bits:
    return _broadcast(i, a) & 0xFFFF | b << 16


@instruction("sort4x16hi =m m m", "sort4x16hi =a h2* a")
def high_halves(i: Record, a: Bits, b: Bits) -> Bits:
    return _broadcast(i, a) >> 16 | b & 0xFFFF0000


@instruction("roll16 =m m m", "roll16 =a a a")
def roll_halves(a: Bits, b: Bits) -> Bits:
    return a >> 16 | b << 16


@instruction("swap16 =m m", "swap16 =a a")
def swap_halves(a: Bits) -> Bits:
    return a >> 16 | a << 16


@instruction("sort4x32lo =A A A")
def low_words(a: Bits, b: Bits) -> Bits:
    return a & WORD | b << 32


@instruction("sort4x32hi =A A A")
def high_words(a: Bits, b: Bits) -> Bits:
    return a >> 32 & WORD | b & ~WORD


@instruction("roll32 =A A A")
def roll_words(a: Bits, b: Bits) -> Bits:
    return a >> 32 & WORD | b << 32


@instruction(
    "shuf8x8lo =m m m 5140", "shuf8x8hi =m m m 7362", "sort8x8lo =m m m 6420",
    "sort8x8hi =m m m 7531", "roll8l =m m m 6543", "roll8r =m m m 4321", "sort8 =m m 0 3120",
    "swap8 =m m 0 2301",
)  # fmt: skip
def pick_bytes(a: Bits, b: Bits, order: int) -> Bits:
    """The decimal digits of `order` are the result's bytes, among those of a and then of b."""
    result = 0
    for k in range(4):
        result |= ((a | b << 32) >> 8 * (order // 10**k % 10) & 0xFF) << 8 * k
    return result


@instruction("bitrev8 =m m")
def reverse_bits(a: Bits) -> Bits:
    result = 0
    for k in range(32):
        result |= (a >> k & 1) << (k ^ 7)
    return result


@instruction("popc =m m")
def count_ones(a: Bits) -> Bits:
    count = 0
    while a:
        a, count = a & a - 1, count + 1
    return count


@instruction("clz =m m")
def count_zeros(a: Bits) -> Bits:
    count = 32
    while a:
        a, count = a >> 1, count - 1
    return count


@instruction("cms =m m")
def count_signs(a: Bits) -> Bits:
    return count_zeros((a ^ signed(a) >> 31) & WORD) - 1


@instruction("urand32 =a", "urand64 =A")
def random_bits(c: Record) -> Bits:
    return np.int64(simd.advance(c)[0])


@instruction("f16v4rmask =A A a 16", "f32v2rmask =A A a 32")
def random_mask(c: Record, a: Bits, keep: Bits, width: int) -> Bits:
    word = random_bits(c)
    for lane in range(0, 64, width):
        if not keep >> 16 & 1 and word >> lane & 0xFFFF >= keep & 0xFFFF:
            a &= ~((1 << width) - 1 << lane)
    return a
