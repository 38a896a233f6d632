"""IEEE conversions between vectors of float32 and of halves, which Numba holds as uint16 bits.

LLVM's own conversions crash the process on a CPU that has no instruction for them, so such a CPU
gets the same results from integer arithmetic.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from tileflow.numerics.compiler import inline
from tileflow.numerics.vectors import Vector, astype, bitcast, magnitude, where

_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL = (127 - 14) << 23
_EXPONENT = 0x7F800000
_SIGN = 0x80000000


@intrinsic
def _native_decode(typing: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], ir.VectorType(ir.HalfType(), bits.lanes))
        return builder.fpext(halves, ir.VectorType(ir.FloatType(), bits.lanes))

    return Vector(types.float32, bits.lanes)(bits), lower


@intrinsic
def _native_encode(typing: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = builder.fptrunc(args[0], ir.VectorType(ir.HalfType(), x.lanes))
        return builder.bitcast(halves, ir.VectorType(ir.IntType(16), x.lanes))

    return Vector(types.uint16, x.lanes)(x), lower


@inline
def _native_nearest(x: Any) -> Any:
    """Float32 lanes rounded to the nearest half, as float32. Overflow gives infinity."""
    return _native_decode(_native_encode(x))


@inline
def _portable_decode(bits: Any) -> Any:
    wide = astype(bits, np.uint32)
    size = wide & 0x7FFF
    # 0.5 has the spacing of subnormal halves, so its significand can hold one.
    subnormal = bitcast(bitcast(size | 0x3F000000, np.float32) - 0.5, np.uint32)
    normal = where(size < 0x7C00, (size << 13) + _REBIAS, size << 13 | _EXPONENT)
    return bitcast(where(size < 0x0400, subnormal, normal) | (wide & 0x8000) << 16, np.float32)


@inline
def _portable_nearest(x: Any) -> Any:
    """Float32 lanes rounded to the nearest half, as float32. Overflow gives infinity."""
    bits, size = bitcast(x, np.uint32), magnitude(x)
    exponent = bits & _EXPONENT
    # Adding a number 2^13 times as large rounds away the 13 bits that a half lacks.
    large = where(exponent < _SMALLEST_NORMAL, _SMALLEST_NORMAL, exponent) + (13 << 23)
    rounded = size + bitcast(large, np.float32) - bitcast(large, np.float32)
    rounded = where(size < 65520.0, rounded, size * np.inf)
    return bitcast(bitcast(rounded, np.uint32) | bits & _SIGN, np.float32)


@inline
def _portable_encode(x: Any) -> Any:
    rounded = magnitude(_portable_nearest(x))
    size = bitcast(rounded, np.uint32)
    subnormal = bitcast(rounded + 0.5, np.uint32) & 0x03FF
    normal = where(size < _EXPONENT, size - _REBIAS >> 13, size >> 13 & 0x7FFF)
    sign = bitcast(x, np.uint32) >> 16 & 0x8000
    return astype(where(size < _SMALLEST_NORMAL, subnormal, normal) | sign, np.uint16)


_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
NATIVE = "+f16c" in _features or _triple.startswith(("aarch64", "arm64"))

decode: Any = _native_decode if NATIVE else _portable_decode
encode: Any = _native_encode if NATIVE else _portable_encode
nearest_half: Any = _native_nearest if NATIVE else _portable_nearest  # overflows to infinity
