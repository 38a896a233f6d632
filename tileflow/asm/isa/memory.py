"""Loads and stores, and the faults that they raise."""

import numpy as np

from tileflow.asm import machine as m
from tileflow.asm.isa.definitions import Bits, Record, fault, instruction, signed, write
from tileflow.asm.isa.integers import WORD
from tileflow.numerics import inline

ADDRESS = 2**21 - 1
_SIGNED, _TWICE = 1, 2  # what fills the rest of a register, if not zeros

# Each load's result, bytes and filling.
_LOADS = {
    "ldz8": ("m", 1, 0), "lds8": ("m", 1, _SIGNED), "ldz16": ("m", 2, 0),
    "lds16": ("m", 2, _SIGNED), "ldb16": ("a", 2, _TWICE), "ld32": ("m|a", 4, 0),
    "ld64": ("A", 8, 0), "ld128": ("Q", 16, 0),
}  # fmt: skip


@inline
def _may_access(t: Record, address: Bits, size: int) -> bool:
    if address < t.interleaved:
        element = (address - t.base) // m.ELEMENT
    else:  # its banks alternate, 8 bytes at a time
        element = 16 + (address - t.interleaved) // (2 * m.ELEMENT) * 2 + (address >> 3 & 1)
    if address & size - 1:
        fault(t, m.MISALIGNED, address)
    elif not t.data <= address < t.top:
        fault(t, m.CODE if t.base <= address < t.data else m.OUTSIDE, address)
    elif size == 16 and address < t.interleaved:
        fault(t, m.LINEAR, address)
    elif t.touched >> element & 1:
        fault(t, m.CONFLICT, address)
    t.touched |= 1 << (element & 63)
    return not t.fault


@inline
def _pair(t: Record, address: Bits) -> Bits:
    k = np.uint64(address >> 3 << 1)
    return np.int64(t.memory[k]) | np.int64(t.memory[k + np.uint64(1)]) << 32


@inline
def _load(t: Record, address: Bits, size: int) -> Bits:
    """The first 8 bytes of them."""
    if not _may_access(t, address, size):
        return 0
    bits = _pair(t, address)
    return bits if size >= 8 else bits >> 8 * (address & 7) & (1 << 8 * size) - 1


@inline
def _store(t: Record, address: Bits, size: int, bits: Bits) -> None:
    if _may_access(t, address, size):
        for k in range(size // 4):
            t.memory[np.uint64(address // 4 + k)] = bits >> 32 * k


@instruction(*(f"{name} ={d} m m? m|u12 {size} {fill}" for name, (d, size, fill) in _LOADS.items()))
def load(
    c: Record, t: Record, i: Record, base: Bits, delta: Bits, offset: Bits, size: int, fill: int
) -> Bits:
    address = base + delta + size * offset & WORD
    bits = _load(t, address, size)
    if size == 16 and not t.fault:
        write(c, i.low[0] + 2, 2, _pair(t, address + 8))
    return signed(bits, 8 * size) if fill == _SIGNED else bits * 0x10001 if fill else bits


@instruction(*(f"{name}step ={d} m m+= m|s8 {n} {fill}" for name, (d, n, fill) in _LOADS.items()))
def load_and_step(
    c: Record, t: Record, i: Record, base: Bits, delta: Bits, step: Bits, size: int, fill: int
) -> Bits:
    write(c, i.low[2], 1, delta + size * step)
    return load(c, t, i, base, delta, 0, size, fill)


@instruction("st32 m m m? u12 4", "st32 a m m? m|u12 4", "st64 A m m? m|u12 8", "stm32 m m 0 m 4")
def store(t: Record, bits: Bits, base: Bits, delta: Bits, offset: Bits, size: int) -> None:
    _store(t, base + delta + size * offset & WORD, size, bits)


@instruction(
    "st32step m m m+= s8 4", "st32step a m m+= m|s8 4", "st64step A m m+= m|s8 8",
    "stm32step m 0 m+= m 4",
)  # fmt: skip
def store_and_step(
    c: Record, t: Record, i: Record, bits: Bits, base: Bits, delta: Bits, step: Bits, size: int
) -> None:
    write(c, i.low[3], 1, delta + size * step)
    _store(t, base + delta & WORD, size, bits)


@instruction(
    "ldd16b16 =a m++ m m@ 2 2", "ldd16a32 =a m++ m m@ 4 2", "ldd16a64 =A m++ m m@ 8 2",
    "ldd16v2a32 =a m++ m m@ 4 4",
)  # fmt: skip
def load_by_delta(
    c: Record, t: Record, i: Record, deltas: Bits, base: Bits, delta: Bits, size: int, width: int
) -> Bits:
    """It also loads the next delta, or the next two, of which it uses the upper."""
    write(c, i.low[1], 1, deltas + width)
    write(c, i.low[3], 1, _load(t, deltas, width))
    delta = delta >> 16 if width == 4 else delta & 0xFFFF
    return load(c, t, i, base, delta, 0, size, _TWICE * (size == 2))


@instruction("ld64putcs u8 8", "ld128putcs u8 16", supervisor_only=True)
def load_weights(t: Record, index: Bits, size: int) -> None:
    if index >= 32 * t.generation or index % (size // 8):
        fault(t, m.NO_CSR, index)
    elif _may_access(t, t.weights_pointer, size):
        for k in range(size // 8):
            t.weights[index + k] = _pair(t, t.weights_pointer + 8 * k)
    t.weights_pointer += size


@instruction("tapack =M m m m", workers_only=True)
def pack(x: Bits, y: Bits, z: Bits) -> Bits:
    """Three addresses of 21 bits: two to load from, and one to store to."""
    return x & ADDRESS | (z & 0x7FF) << 21 | (y & ADDRESS | (z >> 11 & 0x3FF) << 21) << 32


@inline
def _unpack(packed: Bits) -> tuple[Bits, Bits, Bits]:
    return (
        packed & ADDRESS,
        packed >> 32 & ADDRESS,
        packed >> 21 & 0x7FF | (packed >> 53 & 0x3FF) << 11,
    )


@inline
def _pace(strides: Bits, selector: Bits) -> int:
    """One, or any of three signed strides of 10 bits."""
    return signed(strides >> 10 * ((selector & 3) - 1), 10) if selector & 3 else 1


@instruction(
    "ld2x64pace =A A M+= m u4 8", "ld64a32pace =A a M+= m u4 4", "ld64b16pace =A a M+= m u4 2",
    writes=1,
)  # fmt: skip
def load_twice(
    c: Record,
    t: Record,
    i: Record,
    second: Bits,
    packed: Bits,
    strides: Bits,
    steps: Bits,
    size: int,
) -> Bits:
    x, y, z = _unpack(packed)
    stepped = pack(x + 8 * _pace(strides, steps), y + size * _pace(strides, steps >> 2), z)
    write(c, i.low[2], 2, stepped)
    first = _load(t, x, 8)
    write(c, i.low[1], 1 + size // 8, load(c, t, i, y, 0, 0, size, _TWICE * (size == 2)))
    return first


# The manual gives the selector two bits. PopLibs writes four in one file, as for `ldst64pace`.
@instruction("st64pace A M+= m u4")
def store_paced(
    c: Record, t: Record, i: Record, bits: Bits, packed: Bits, strides: Bits, step: Bits
) -> None:
    x, y, z = _unpack(packed)
    write(c, i.low[2], 2, pack(x, y, z + 8 * _pace(strides, step)))
    _store(t, z, 8, bits)


@instruction("ldst64pace =A A M+= m u4 1", "ld2xst64pace =Q A M+= m u6 2")
def load_and_store(
    c: Record,
    t: Record,
    i: Record,
    bits: Bits,
    packed: Bits,
    strides: Bits,
    steps: Bits,
    loads: int,
) -> Bits:
    x, y, z = _unpack(packed)
    first = _load(t, x, 8)
    if loads == 2:
        if y < t.interleaved:
            fault(t, m.LINEAR, y)
        write(c, i.low[0] + 2, 2, _load(t, y, 8))
        y += 8 * _pace(strides, steps >> 2)
    _store(t, z, 8, bits)
    x, z = x + 8 * _pace(strides, steps), z + 8 * _pace(strides, steps >> 2 * loads)
    write(c, i.low[2], 2, pack(x, y, z))
    return first
