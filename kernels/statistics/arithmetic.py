"""The codelet that reduces, as PopLibs' continuous and strided reductions do.

`jobs.py` describes its fields. Sums are kept in float32 accumulators, one for each lane of a
vector. An output is multiplied by `scale`, and rounded once. In a maximum or a minimum, NaN loses
to any number, and the search begins at the furthest finite half, or at an infinite float32.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tileflow import Codelet, Vertices, numerics
from tileflow.kernels.reduction.arithmetic import LANES
from tileflow.kernels.statistics.costs import cost
from tileflow.kernels.statistics.jobs import Combine, Jobs
from tileflow.kernels.vectors import VECTOR_BYTES, joined, writes_joined
from tileflow.numerics import WORKERS, inline, jit, simd

ADD, ADD_SQUARE, MAX, MIN = map(int, Combine)


def _initial(combine: int, dtype: np.dtype) -> np.float32:
    furthest = np.finfo(dtype).max if dtype == np.float16 else np.inf
    return np.float32({MAX: -furthest, MIN: furthest}.get(combine, 0))


def _places(vertices: Vertices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data of the terms and of the outputs, and a table with a row for each job.

    Its columns are the job's first term and first output, its three sizes, its vertex's first
    worker, and the count of units before it.
    """
    (terms, term_starts), (out, out_starts) = joined(vertices["terms"]), joined(vertices["out"])
    jobs = Jobs.of(vertices)
    outputs = jobs.outer * jobs.inner
    columns = [
        term_starts[jobs.vertex] + jobs.before(outputs * jobs.depth),
        out_starts[jobs.vertex] + jobs.before(outputs),
        jobs.outer,
        jobs.depth,
        jobs.inner,
        vertices.worker[jobs.vertex],
        jobs.before(jobs.units(terms.itemsize)),
    ]
    return terms, out, np.column_stack(columns).astype(np.int64)


@writes_joined
def _reduce_numpy(vertices: Vertices) -> None:
    terms, out, table = _places(vertices)
    combine, scale = int(vertices["combine"][0]), np.float32(vertices["scale"][0])
    lanes = VECTOR_BYTES // terms.itemsize
    for terms_at, out_at, outer, depth, inner, first_worker, turn in table:
        block = terms[terms_at:][: outer * depth * inner].reshape(outer, depth, inner)
        with np.errstate(all="ignore"):
            totals = _along_rows(block[..., 0], combine) if inner == 1 else _fold(block, combine)
            totals = numerics.to_float(totals * scale)
        units = [row[k : k + lanes] for row in totals for k in range(0, inner, lanes)]
        if out.dtype == np.float16:
            workers = first_worker + (turn + np.arange(len(units))) % WORKERS
            units = [
                _rounded(unit, vertices.workers[worker], combine, lanes if inner > 1 else 1)
                for unit, worker in zip(units, workers, strict=True)
            ]
        out[out_at:][: outer * inner] = np.concatenate(units)


def _fold(terms: np.ndarray, combine: int, total: np.ndarray | None = None) -> np.ndarray:
    """The specification: combine [outer, depth, inner] along its depth, in order of index."""
    if total is None:
        total = np.full(terms.shape[::2], _initial(combine, terms.dtype))
    for term in numerics.to_float(terms).swapaxes(0, 1):
        total = _combined(total, term, combine)
    return total


def _combined(total: np.ndarray, term: np.ndarray, combine: int) -> np.ndarray:
    if combine in (ADD, ADD_SQUARE):
        return numerics.to_float(total + (term if combine == ADD else numerics.to_float(term**2)))
    if combine == MAX:
        wins = (term > total) | (term == total) & np.signbit(total)
    else:
        wins = (term < total) | (term == total) & np.signbit(term)
    return np.where(wins, term, total)


def _along_rows(rows: np.ndarray, combine: int) -> np.ndarray:
    """Each lane takes its terms of whole vectors, the first lane the rest, and then they meet."""
    lanes = VECTOR_BYTES // rows.itemsize
    whole = rows.shape[1] // lanes * lanes
    totals = _fold(rows[:, :whole].reshape(len(rows), -1, lanes), combine)
    totals[:, :1] = _fold(rows[:, whole:, None], combine, totals[:, :1])
    while totals.shape[1] > 1:
        low, high = np.hsplit(totals, 2)
        totals = _combined(low, high, Combine(combine).of_partials)
    return totals


def _rounded(unit: np.ndarray, worker: np.ndarray, combine: int, lanes: int) -> np.ndarray:
    """Four sums leave the accumulators in two pairs. Any other unit takes one instruction."""
    if lanes < LANES or not Combine(combine).is_sum:
        return numerics.to_half(unit, worker)
    return numerics.to_half(unit, worker, numerics.noise(worker, 2)[:, :2].ravel()[: len(unit)])


@writes_joined
def _reduce(vertices: Vertices) -> None:
    terms, out, table = _places(vertices)
    combine, scale = int(vertices["combine"][0]), np.float32(vertices["scale"][0])
    initial = _initial(combine, terms.dtype)
    terms, out = (x.view(np.uint16 if x.itemsize == 2 else x.dtype) for x in (terms, out))
    terms.flags.writeable = False  # or Numba would compile for both kinds of array
    _reduce_simd(terms, out, table, combine, initial, scale, vertices.workers)


@jit
def _reduce_simd(
    terms: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    combine: int,
    initial: float,
    scale: float,
    workers: np.ndarray,
) -> None:
    lanes = VECTOR_BYTES // terms.itemsize
    for job in range(len(table)):
        terms_at, out_at, outer, depth, inner, first_worker, turn = table[job]
        for row in range(outer):
            for column in range(0, inner, lanes):
                at, count = terms_at + row * depth * inner + column, min(inner - column, lanes)
                total = simd.full(initial, LANES)
                if inner == 1:
                    total = _along_row(total, terms, at, depth, combine)
                else:
                    total = _fold_lanes(total, terms, at, inner, depth, count, combine)
                # The unused lanes are cleared, so that they raise no flag.
                total = simd.to_float(simd.first_lanes(total, count) * scale)
                if out.itemsize == 2:
                    worker = workers[first_worker + turn % WORKERS]
                    if inner > 1 and lanes == LANES and combine < MAX:
                        total = simd.to_half_in_pairs(total, worker)
                    else:
                        total = simd.to_half(total, worker)
                simd.store_some(out, out_at + row * inner + column, total, count)
                turn += 1


@inline
def _fold_lanes(
    total: Any, terms: np.ndarray, at: int, stride: int, depth: int, count: int, combine: int
) -> Any:
    """Only the first `count` lanes of the result mean anything."""
    for k in range(depth):
        address = at + k * stride
        term = simd.load_some(terms, address, len(terms) - address if count > 1 else 1)
        if terms.itemsize == 2 and combine < MAX:
            # Neither the squares of halves nor any sums of them can be denormal.
            total = total + (term if combine == ADD else term * term)
        else:
            total = _combined_lanes(total, simd.to_float(term), combine)
    return total


@inline
def _combined_lanes(total: Any, term: Any, combine: int) -> Any:
    if combine < MAX:
        return simd.to_float(total + (term if combine == ADD else simd.to_float(term * term)))
    ours, theirs = simd.bitcast(total, np.uint32), simd.bitcast(term, np.uint32)
    if combine == MAX:
        kept = simd.where(term >= total, ours & theirs, ours)
        return simd.bitcast(simd.where(term > total, theirs, kept), np.float32)
    kept = simd.where(total >= term, ours | theirs, ours)
    return simd.bitcast(simd.where(term < total, theirs, kept), np.float32)


@inline
def _along_row(initial: Any, terms: np.ndarray, at: int, depth: int, combine: int) -> Any:
    lanes = VECTOR_BYTES // terms.itemsize
    vectors, rest = divmod(depth, lanes)
    totals = _fold_lanes(initial, terms, at, lanes, vectors, lanes, combine)
    first = _fold_lanes(totals, terms, at + vectors * lanes, 1, rest, 1, combine)
    second, meet = _lane(totals, 1), ADD if combine < MAX else combine
    if lanes == LANES:
        first = _combined_lanes(first, _lane(totals, 2), meet)
        second = _combined_lanes(second, _lane(totals, 3), meet)
    return _combined_lanes(first, second, meet)


@inline
def _lane(vector: Any, lane: int) -> Any:
    return simd.full(simd.scalar(vector, lane), LANES)


REDUCE = Codelet("Reduce", _reduce, cost, writes=("out",), reference=_reduce_numpy)
# For partial results, which come from several tiles and must land side by side.
REDUCE_GATHERED = replace(REDUCE, gathers=("terms",))
