"""What the AMP unit does with rows of inputs, in NumPy and in SIMD.

A *launch* passes rows through one matrix of weights. The caller fills `Memory.weights`, feeds some
rows, and calls `multiply_rows`. For halves, a launch's inputs are a multiple of `DOT_TERMS`.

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
ROWS_AT_ONCE = 64  # that the host passes through the unit together; no bit depends on it


class Mode(NamedTuple):
    """The shape in which a codelet uses the unit."""

    ins: int  # of a launch
    outs: int
    lanes: int  # the halves that one of the tile's instructions gives: 2 or 4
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
    inputs: np.ndarray  # the rows of `x` that were fed to it, as float64 [row, in]
    totals: np.ndarray  # their sums, as float32 [row, out]
    scratch: np.ndarray  # a row of float32

    @staticmethod
    def of(vertices: Vertices, fields: str, rows: int = ROWS_AT_ONCE) -> "Memory":
        """`fields` names those that hold `x`, the weights and `out`. So many rows can be fed."""
        x, w, out = (vertices[name].raw.data for name in fields.split())
        return Memory(
            x,
            w,
            out,
            weights=simd.aligned(LANES * LANES, np.float64),
            inputs=simd.aligned(rows * LANES, np.float64),
            totals=simd.aligned(ROWS_AT_ONCE * LANES, np.float32),
            scratch=simd.aligned(LANES, np.float32),
        )


class Sums(NamedTuple):
    """Where the sums of some rows lie in `out`, in elements."""

    at: int
    pitch: int  # from one row to the next
    rows: int  # at most `ROWS_AT_ONCE`
    outs: int
    first_fed: int  # the first of them, among the rows of inputs that were fed


@inline
def feed(inputs: Any, row: int, memory: Memory) -> None:
    """Give the unit one of the rows of inputs that `multiply_rows` is about to take."""
    simd.store(memory.inputs, row * LANES, simd.astype(inputs, np.float64))


@inline
def feed_rows(at: int, pitch: int, rows: int, ins: int, memory: Memory) -> None:
    """Feed the unit evenly spaced rows of `x`. Whole rows have a faster loop of their own."""
    if ins == LANES:
        for row in range(rows):
            feed(simd.operand(memory.x, at + row * pitch, LANES), row, memory)
    else:
        for row in range(rows):
            feed(load(memory.x, at + row * pitch, ins, memory.scratch), row, memory)


@inline
def multiply_rows(sums: Sums, is_first: bool, mode: Mode, memory: Memory, worker: Any) -> None:
    """Add the rows that were fed, times the unit's weights, to their sums, or to +0 if `is_first`.

    Adding and storing are loops of their own, so that the host works on several rows at once.
    """
    if mode.ins == LANES and sums.outs == LANES:
        # The usual shape is compiled apart, where its loops unroll.
        _add_products(sums, LANES, LANES, is_first, memory)
    else:
        _add_products(sums, mode.ins, sums.outs, is_first, memory)
    if _needs_only_storing(sums, mode, memory, worker):
        for row in range(sums.rows):
            total = simd.load(memory.totals, row * LANES, LANES)
            simd.store(memory.out, sums.at + row * sums.pitch, total)
    else:
        for row in range(sums.rows):
            total = simd.load(memory.totals, row * LANES, LANES)
            _store_row(total, sums.at + row * sums.pitch, sums.outs, mode, memory, worker)


@inline
def load(array: np.ndarray, at: int, count: int, scratch: np.ndarray) -> Any:
    """So many elements as a vector of float32, padded with zeros."""
    if count == LANES:
        return simd.operand(array, at, LANES)
    if at + LANES <= len(array):
        return simd.first_lanes(simd.operand(array, at, LANES), count)
    simd.widen(array, at, 1, count, scratch, LANES)
    return simd.load(scratch, 0, LANES)


@inline
def _add_products(sums: Sums, ins: int, outs: int, is_first: bool, memory: Memory) -> None:
    """The hot loop, which leaves each row's new sums in `memory.totals`."""
    zeros = simd.full(np.float32(0), LANES)
    for row in range(sums.rows):
        at = sums.at + row * sums.pitch
        total = zeros if is_first else load(memory.out, at, outs, memory.scratch)
        if memory.x.itemsize == 2:
            total = _plus_dots_of_halves(total, sums.first_fed + row, ins, memory)
        else:
            total = _plus_products_of_floats(total, sums.first_fed + row, ins, memory)
        simd.store(memory.totals, row * LANES, total)


@inline
def _plus_dots_of_halves(total: Any, row: int, ins: int, memory: Memory) -> Any:
    for first in range(0, ins, DOT_TERMS):
        dot = _weights(first, memory) * _input(row, first, memory)
        for i in range(first + 1, first + DOT_TERMS):
            dot = simd.multiply_add(_weights(i, memory), _input(row, i, memory), dot)
        # A dot of halves is a multiple of 2^-48, so it is never denormal and needs no flushing.
        total = total + simd.astype(dot, np.float32)
    return total


@inline
def _plus_products_of_floats(total: Any, row: int, ins: int, memory: Memory) -> Any:
    for i in range(ins):
        exact = _weights(i, memory) * _input(row, i, memory)
        total = simd.to_float(total + simd.to_float(simd.astype(exact, np.float32)))
    return total


@inline
def _weights(i: int, memory: Memory) -> Any:
    return simd.load(memory.weights, i * LANES, LANES)


@inline
def _input(row: int, i: int, memory: Memory) -> Any:
    return simd.item(memory.inputs, row * LANES + i)


@inline
def _needs_only_storing(sums: Sums, mode: Mode, memory: Memory, worker: Any) -> bool:
    """Whether the totals are whole rows of halves that round to the nearest and stay finite."""
    if memory.out.itemsize != 2 or sums.outs < LANES or mode.has_idle_phases or worker.stochastic:
        return False
    # The bits of magnitudes are in the order of their values, with NaN above infinity.
    largest = simd.full(np.uint32(0), LANES)
    for row in range(sums.rows):
        bits = simd.bitcast(simd.magnitude(simd.load(memory.totals, row * LANES, LANES)), np.uint32)
        largest = simd.where(bits > largest, bits, largest)
    return bool(simd.all_fit_halves(simd.bitcast(largest, np.float32)))


@inline
def _store_row(total: Any, at: int, outs: int, mode: Mode, memory: Memory, worker: Any) -> None:
    out, scratch = memory.out, memory.scratch
    if mode.has_idle_phases:
        total = total + np.float32(0)
    # Storing a half rounds it to the nearest, which is right unless there is noise or overflow.
    if out.itemsize != 2:
        total = simd.to_float(total)
    elif worker.stochastic or not simd.all_fit_halves(total):
        total = _rounded(simd.to_float(total), mode, worker, scratch)
    if outs == LANES:
        simd.store(out, at, total)
    else:
        simd.store(scratch, 0, total)
        simd.narrow(scratch, LANES, out, at, 1, outs)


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
