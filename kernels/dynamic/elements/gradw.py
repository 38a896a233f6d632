"""The weight gradient of single elements. `Kit.gradw` lists its fields.

`q` and `s` may also have several regions for a vertex, which then lie one below the other.

Each element is a dot product along z, in two float32 accumulators. No result is a half, so nothing
is rounded stochastically, and it does not matter which worker has an element.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.kernels.dynamic.elements import metainfo as mi
from tileflow.kernels.dynamic.elements.costs import gradw_cost
from tileflow.kernels.dynamic.elements.matches import Matches, search
from tileflow.kernels.dynamic.elements.operands import (
    check_places,
    clear,
    padded,
    row_counts,
    widen,
)
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import inline, jit, simd

SHORT_VECTORS = 2  # up to this length of z, the old value is added last
TOGETHER = 16  # the elements whose accumulators lie side by side in the hot loop
LANES = 2 * TOGETHER


def dot_products(q: np.ndarray, s: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The specification: `old + (q * s).sum(axis=1)`, in the order of the assembly.

    Each vector of z adds a term to each accumulator: one product of floats, or the sum of two exact
    products of halves. Floats of just one vector do without the accumulators, which start at +0.
    """
    terms = numerics.to_float(numerics.operand(q) * numerics.operand(s))
    if q.dtype == np.float16:
        terms = terms[:, 0::2] + terms[:, 1::2]
    terms, old = terms.reshape(len(q), -1, 2).swapaxes(0, 1), numerics.operand(old)
    is_short = len(terms) <= SHORT_VECTORS
    sums = np.zeros((len(q), 2), np.float32)
    if not is_short:
        sums[:, 0] += old
    for term in terms:
        sums = numerics.to_float(sums + term)
    if q.dtype == np.float32 and len(terms) == 1:
        sums = terms[0]
    total = numerics.to_float(sums[:, 0] + sums[:, 1])
    return numerics.to_float(total + old) if is_short else total


def accumulate_numpy(vertices: Vertices) -> None:
    clear(vertices, "r")
    meta = vertices["meta"].data
    for vertex, at, values_at in zip(*search(vertices).matches, strict=True):
        z = int(meta[at + mi.Z])
        q, s = (padded(np.vstack(vertices[name].arrays(vertex)), z) for name in "qs")
        row, col = mi.places(meta, np.array([at]), q.itemsize)
        values = vertices["r"].data[values_at : values_at + len(row)]
        with np.errstate(all="ignore"):
            values[...] = dot_products(q[row], s[col], values)


class _Fields(NamedTuple):
    """The vertices' fields, as the compiled loop takes them."""

    meta: np.ndarray
    r: np.ndarray
    q: Field
    s: Field


class _Scratch(NamedTuple):
    """Room for one vertex, in float32."""

    q: np.ndarray  # in rows of z
    s: np.ndarray
    terms: np.ndarray  # [vectors of z, TOGETHER, 2 accumulators]
    sums: np.ndarray  # [TOGETHER, 2]


def accumulate(vertices: Vertices) -> None:
    clear(vertices, "r")
    found, q, s, meta = search(vertices), vertices["q"], vertices["s"], vertices["meta"].data
    if len(found.matches.vertex):
        check_places(meta, found.matches, q.data.itemsize, q, s)
        z = found.z.max()
        sizes = row_counts(q).max() * z, row_counts(s).max() * z, z * TOGETHER, LANES
        scratch = _Scratch(*(np.zeros(size, np.float32) for size in sizes))
        _run_vertices(found.matches, _Fields(meta, vertices["r"].data, q.raw, s.raw), scratch)


@jit
def _run_vertices(matches: Matches, fields: _Fields, scratch: _Scratch) -> None:
    for k, vertex in enumerate(matches.vertex):
        at = matches.header_at[k]
        z = np.int64(fields.meta[at + mi.Z])
        if k == 0 or matches.vertex[k - 1] != vertex:
            widen(fields.q, vertex, scratch.q, z)
            widen(fields.s, vertex, scratch.s, z)
        _launch(fields, scratch, at, matches.values_at[k], z)


@inline
def _launch(fields: _Fields, scratch: _Scratch, at: int, values_at: int, z: int) -> None:
    """The order of the additions is fixed, so they are done for many elements at once."""
    meta, is_half = fields.meta, fields.q.data.itemsize == 2
    vectors = z * fields.q.data.itemsize // VECTOR_BYTES
    record_at, waiting = at + meta[at + mi.TO_RECORDS], 0
    for _ in range(meta[at + mi.LAST_ROW] + 1):
        q_at, elements = meta[record_at + mi.ROW] * z, meta[record_at + mi.ROW_ELEMENTS]
        for nth in range(elements):
            offset = np.int64(simd.item(meta, record_at + mi.RECORD_WORDS + nth))
            if is_half:
                _half_terms(scratch, q_at, offset >> 1, waiting, vectors)
            else:
                _float_terms(scratch, q_at, offset >> 2, waiting, vectors)
            waiting += 1
            if waiting == TOGETHER:
                _add_up(scratch, fields.r[values_at : values_at + waiting], vectors, is_half)
                values_at, waiting = values_at + waiting, 0
        record_at += mi.RECORD_WORDS + elements
    if waiting:
        _add_up(scratch, fields.r[values_at : values_at + waiting], vectors, is_half)


@inline
def _half_terms(scratch: _Scratch, q_at: int, s_at: int, place: int, vectors: int) -> None:
    for vector in range(vectors):
        q = simd.load(scratch.q, q_at + 4 * vector, 4)
        s = simd.load(scratch.s, s_at + 4 * vector, 4)
        simd.store(scratch.terms, vector * LANES + 2 * place, _pair_sums(q * s))


@inline
def _pair_sums(x: Any) -> Any:
    """The sums of neighbouring lanes, which are the two words of one 64-bit lane."""
    pairs = simd.bitcast(x, np.uint64)
    even, odd = simd.astype(pairs, np.uint32), simd.astype(pairs >> 32, np.uint32)
    return simd.bitcast(even, np.float32) + simd.bitcast(odd, np.float32)


@inline
def _float_terms(scratch: _Scratch, q_at: int, s_at: int, place: int, vectors: int) -> None:
    for vector in range(vectors):
        q = simd.load(scratch.q, q_at + 2 * vector, 2)
        s = simd.load(scratch.s, s_at + 2 * vector, 2)
        simd.store(scratch.terms, vector * LANES + 2 * place, q * s)


@inline
def _add_up(scratch: _Scratch, values: np.ndarray, vectors: int, is_half: bool) -> None:
    """Add the waiting terms to so many values."""
    is_short, sums = vectors <= SHORT_VECTORS, scratch.sums
    # Adding to -0 changes nothing, which stands for doing without the accumulators.
    start = simd.full(np.float32(-0.0 if vectors == 1 and not is_half else 0.0), LANES)
    simd.store(sums, 0, start)
    if not is_short:
        for k in range(len(values)):
            simd.store(sums, 2 * k, 0.0 + simd.operand(values, k, 1))

    total = simd.load(sums, 0, LANES)
    for vector in range(vectors):
        terms = simd.load(scratch.terms, vector * LANES, LANES)
        # Products of halves are too coarse to cancel a normal float down to a denormal one.
        total = total + terms if is_half else simd.to_float(total + simd.to_float(terms))

    simd.store(sums, 0, simd.to_float(_pair_sums(total)))
    for k in range(len(values)):
        value = simd.load(sums, k, 1)
        if is_short:
            value = simd.to_float(value + simd.operand(values, k, 1))
        simd.store(values, k, value)


def compute(vertices: Vertices) -> Cost:
    accumulate(vertices)
    return gradw_cost(vertices)


def compute_numpy(vertices: Vertices) -> Cost:
    accumulate_numpy(vertices)
    return gradw_cost(vertices)


GRADW = Codelet("ElementGradW", compute, gradw_cost, updates=("r",), reference=compute_numpy)
