"""What the unit does with one row of inputs, in NumPy and in SIMD.

The ISA leaves open the inside of the unit's four-term dot product of halves. The stand-in here adds
the exact products in float64, in order, and rounds the sum to float32.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tileflow import Vertices, numerics
from tileflow.numerics import inline, jit, simd

LANES = 16  # the most inputs and outputs of a launch
DOT_TERMS = 4  # the products of halves that the unit adds up before it rounds


class Mode(NamedTuple):
    """The shape in which a codelet uses the unit."""

    ins: int  # of a launch
    outs: int
    lanes: int  # the halves that one instruction gives
    has_idle_phases: bool = False  # after the inputs; they add +0, which turns a sum of -0 into +0


def launch(x: np.ndarray, w: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The specification: `sums + x @ w` in float32."""
    terms = DOT_TERMS if x.dtype == np.float16 else 1
    total = numerics.operand(sums)
    with np.errstate(all="ignore"):
        products = numerics.operand(x).T[:, :, None] * numerics.operand(w)[:, None]
        exact = numerics.to_float(products).astype(np.float64)
        for first, *rest in exact.reshape(-1, terms, *sums.shape):
            total = numerics.to_float(total + numerics.to_float(sum(rest, first)))
    return total


def round_rows(sums: np.ndarray, worker: Any, lanes: int, before: int, after: int = 0) -> None:
    """Round a worker's rows to halves, in place. Unused results before and after draw noise too."""
    used = sums.size // lanes
    noise = numerics.noise(worker, before + used + after)[before : before + used, :lanes]
    sums[...] = numerics.to_half(sums, worker, noise.reshape(sums.shape))


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that inlines this module, so that an edit here compiles it again."""
    return jit(loop, Path(__file__).parent)


class Memory(NamedTuple):
    """What a compiled loop works on. Halves are given as their bits."""

    x: np.ndarray
    w: np.ndarray
    out: np.ndarray
    weights: np.ndarray  # those in the unit, as float64 [in, out]
    inputs: np.ndarray  # the row of `x` that is passing through it, as float64
    scratch: np.ndarray  # a row of float32

    @staticmethod
    def of(vertices: Vertices, fields: str) -> "Memory":
        """`fields` names those that hold `x`, the weights and `out`."""
        x, w, out = (vertices[name].raw.data for name in fields.split())
        return Memory(x, w, out, np.empty(LANES**2), np.empty(LANES), np.empty(LANES, np.float32))


@inline
def multiply_row(
    inputs: Any, at: int, outs: int, is_first: bool, mode: Mode, memory: Memory, worker: Any
) -> None:
    """Add the inputs times the unit's weights to so many sums in `out`, or to +0 if `is_first`."""
    out, scratch = memory.out, memory.scratch
    simd.store(memory.inputs, 0, simd.astype(inputs, np.float64))
    total = simd.full(np.float32(0), LANES) if is_first else load(out, at, outs, scratch)
    if mode.ins == LANES:  # as a constant, it unrolls the loop
        total = _added(total, memory, LANES, True)
    else:
        total = _added(total, memory, mode.ins, memory.x.itemsize == 2)
    if mode.has_idle_phases:
        total = total + np.float32(0)

    # Storing a half rounds it to the nearest, which is right unless there is noise or overflow.
    if out.itemsize == 2 and (worker.stochastic or not simd.all_finite(simd.nearest_half(total))):
        total = _rounded(total, mode, worker, scratch)
    if outs == LANES:
        simd.store(out, at, total)
    else:
        simd.store(scratch, 0, total)
        simd.narrow(scratch, LANES, out, at, 1, outs)


@inline
def load(array: np.ndarray, at: int, count: int, scratch: np.ndarray) -> Any:
    """So many elements as a vector of float32, padded with zeros."""
    if count == LANES:
        return simd.operand(array, at, LANES)
    simd.widen(array, at, 1, count, scratch, LANES)
    return simd.load(scratch, 0, LANES)


@inline
def _added(total: Any, memory: Memory, ins: int, takes_halves: bool) -> Any:
    """The sums, with the unit's inputs times its weights added."""
    inputs, weights = memory.inputs, memory.weights
    for i in range(0, ins, DOT_TERMS if takes_halves else 1):
        dot = simd.load(weights, i * LANES, LANES) * simd.item(inputs, i)
        if takes_halves:  # these sums are never denormal
            for k in range(i + 1, i + DOT_TERMS):
                dot += simd.load(weights, k * LANES, LANES) * simd.item(inputs, k)
            total += simd.astype(dot, np.float32)
        else:
            total = simd.to_float(total + simd.to_float(simd.astype(dot, np.float32)))
    return simd.to_float(total)


@inline
def _rounded(total: Any, mode: Mode, worker: Any, scratch: np.ndarray) -> Any:
    """The sums as halves, four at a time, with a draw for each instruction that gives them."""
    simd.store(scratch, 0, total)
    for j in range(0, mode.outs, 4):
        sums = simd.load(scratch, j, 4)
        if mode.lanes == 4:
            simd.store(scratch, j, simd.to_half(sums, worker))
        else:
            simd.store(scratch, j, simd.to_half_in_pairs(sums, worker))
    return simd.load(scratch, 0, LANES)
