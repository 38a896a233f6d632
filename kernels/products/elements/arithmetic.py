"""The codelet of a static element-wise sparse product, as StaticSparseDenseElementWise_*.S.

A vertex multiplies a sparse matrix by `x`. It has these fields:

- `x`: the dense operand, [features, z].
- `w`: the matrix's non-zero elements, row by row.
- `meta`: where each element belongs, and what each worker does; see `meta_info.encode`.
- `out`: the result, [rows, z]. It has the type of `x`, or is float32.
- `z`: the length of a row of `x` and of `out`. It is padded with zeros to that of the table.

Each tensor may come in any number of regions of any shapes, which are read one after another. A
region of `x` or of `out` holds whole rows.

Each product is rounded to the operands' type and added in float32, in the order of `w`. The sum is
rounded once.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Field, Vertices, numerics
from tileflow.kernels.products.elements.costs import cost
from tileflow.kernels.products.elements.meta_info import HEADER_WORDS, Header, decode_headers
from tileflow.numerics import WORKERS, inline, jit, simd

LANES = 16  # of the hot loops, which read and write up to so many floats past the end of a row
QUAD = 4  # the halves of one instruction
PASS = 2 * QUAD  # the halves of z that a worker takes through a row together

# Where z has several passes, instructions with unused half results clear the accumulators.
CLEARS_AFTER_PASS, CLEARS_AFTER_QUAD, CLEARS_AFTER_ROW = 2, 1, 1


def row_product(x: np.ndarray, w: np.ndarray, partials: np.dtype, worker: Any) -> np.ndarray:
    """The specification: `w @ x` for one row's elements, and a worker's part of their rows of x."""
    with np.errstate(all="ignore"):
        products = numerics.to_float(numerics.operand(w)[:, None] * numerics.operand(x))
    if x.dtype == np.float32:
        return _sum_in_order(products)
    z = x.shape[1]
    passes = np.split(products, range(PASS, z, PASS), axis=1)
    clears = partials == np.float16 and len(passes) > 1
    sums = []
    for its_products in passes:
        sums.append(_half_pass(its_products, partials, worker))
        is_whole = its_products.shape[1] == PASS
        numerics.noise(worker, clears * (CLEARS_AFTER_PASS if is_whole else CLEARS_AFTER_QUAD))
    numerics.noise(worker, clears * CLEARS_AFTER_ROW)
    return np.concatenate(sums)


def _half_pass(products: np.ndarray, partials: np.dtype, worker: Any) -> np.ndarray:
    """Of two quads, the high one is multiplied first. The low one is read out first, in pairs."""
    elements, lanes = products.shape
    noise = numerics.noise(worker, products.size // QUAD).reshape(elements, lanes // QUAD, QUAD)
    total = _sum_in_order(numerics.to_half(products, worker, noise[:, ::-1].reshape(-1, lanes)))
    if partials == np.float32:
        return total
    in_pairs = numerics.noise(worker, (lanes - QUAD) // 2)[:, :2]
    return numerics.to_half(total, worker, np.append(in_pairs, numerics.noise(worker, 1)))


def _sum_in_order(products: np.ndarray) -> np.ndarray:
    total = np.zeros(products.shape[1], np.float32)
    with np.errstate(all="ignore"):
        for product in products:
            total = numerics.to_float(total + product)
    return total


def compute_numpy(vertices: Vertices) -> None:
    headers = np.stack(decode_headers(vertices["meta"]), axis=-1)
    for vertex, z in enumerate(vertices["z"]):
        its_headers = [Header(*words) for words in headers[vertex].tolist()]
        sums = _vertex_product(vertices, vertex, its_headers)[:, :z].ravel()
        for region in vertices["out"].arrays(vertex):
            region.flat, sums = sums[: region.size], sums[region.size :]


def _vertex_product(vertices: Vertices, vertex: int, headers: list[Header]) -> np.ndarray:
    last, partials = headers[-1], vertices["out"].data.dtype
    z, pitch = vertices["z"][vertex], last.first_z + last.z
    x = np.pad(_flat(vertices["x"], vertex).reshape(-1, z), [(0, 0), (0, pitch - z)])
    w, table = _flat(vertices["w"], vertex), _flat(vertices["meta"], vertex)
    lengths_at = (table + table.dtype.type(x.dtype == np.float16)).tolist()  # -1 wraps round to 0
    sums = np.empty((last.first_row + last.rows, pitch), partials)
    for nth, header in enumerate(headers):
        worker = vertices.workers[vertices.worker[vertex] + nth]
        word, weight = header.first_word, header.first_weight
        its_z = slice(header.first_z, header.first_z + header.z)
        for row in range(header.first_row, header.first_row + header.rows):
            length = lengths_at[word]
            features = table[word + 1 :][:length].astype(np.int64) // (pitch * x.itemsize)
            weights = w[weight:][:length]
            sums[row, its_z] = row_product(x[features, its_z], weights, partials, worker)
            word, weight = word + 1 + length, weight + length
    return sums


def _flat(field: Field, vertex: int) -> np.ndarray:
    return np.concatenate([field.data[:0], *field.arrays(vertex)], axis=None)


class _Fields(NamedTuple):
    """The vertices' fields, as the compiled loop takes them. Every region is flat."""

    x: Field
    w: Field
    out: Field
    meta: Field
    header: Header
    z: np.ndarray  # [vertex]
    first_worker: np.ndarray  # [vertex]


class _Wide(NamedTuple):
    """One vertex's tensors in float32, with their rows padded as on the tile."""

    x: np.ndarray
    w: np.ndarray
    sums: np.ndarray


def compute(vertices: Vertices) -> None:
    x, w, out = (_flattened(vertices[name]) for name in ("x", "w", "out"))
    header, z = decode_headers(vertices["meta"]), vertices["z"].astype(np.int64)
    pitch = header.first_z[:, -1] + header.z[:, -1]
    sizes = x.sizes() // z * pitch, w.sizes(), out.sizes() // z * pitch
    wide = _Wide(*(np.zeros(size.max() + LANES, np.float32) for size in sizes))
    fields = _Fields(x, w, out, vertices["meta"], header, z, vertices.worker)
    _products(fields, wide, vertices.workers)


def _flattened(field: Field) -> Field:
    return field.raw._replace(shape=field.shape.prod(axis=1, keepdims=True))


@jit
def _products(fields: _Fields, wide: _Wide, workers: np.ndarray) -> None:
    header, has_half_sums = fields.header, fields.out.data.itemsize == 2
    for vertex in range(len(fields.z)):
        z, pitch = fields.z[vertex], header.first_z[vertex, -1] + header.z[vertex, -1]
        rows = header.first_row[vertex, -1] + header.rows[vertex, -1]
        table = fields.meta.data[fields.meta.offset[vertex] :]
        its_workers = workers[fields.first_worker[vertex] :]
        _widen(fields.x, vertex, z, pitch, wide.x)
        _widen(fields.w, vertex, 1, 1, wide.w)
        if fields.x.data.itemsize == 4:
            _float_rows(wide, table, rows, pitch)
        elif its_workers[0].stochastic or not _ordinary_rows(
            wide, table, rows, pitch, has_half_sums
        ):
            for nth in range(WORKERS):
                its_header = _header_of(header, vertex, nth)
                _any_rows(wide, table, its_header, pitch, has_half_sums, its_workers[nth])
        _narrow(wide.sums, pitch, fields.out, vertex, z)


@inline
def _header_of(header: Header, vertex: int, nth: int) -> Header:
    return Header(
        header.rows[vertex, nth],
        header.first_word[vertex, nth],
        header.first_weight[vertex, nth],
        header.z[vertex, nth],
        header.first_z[vertex, nth],
        header.first_row[vertex, nth],
    )


@inline
def _widen(field: Field, vertex: int, z: int, pitch: int, wide: np.ndarray) -> None:
    at = 0
    for region in range(field.first[vertex], field.first[vertex + 1]):
        rows = field.shape[region, 0] // z
        simd.widen(field.data, field.offset[region], rows, z, wide[at:], pitch)
        at += rows * pitch


@inline
def _narrow(sums: np.ndarray, pitch: int, out: Field, vertex: int, z: int) -> None:
    at = 0
    for region in range(out.first[vertex], out.first[vertex + 1]):
        rows = out.shape[region, 0] // z
        simd.narrow(sums[at:], pitch, out.data, out.offset[region], rows, z)
        at += rows * pitch


@inline
def _half_length(table: np.ndarray, word: int) -> int:
    """The elements in a row of halves. Its word is one less, which wraps round if it has none."""
    return (np.int64(table[word]) + 1) & ((1 << 8 * table.itemsize) - 1)  # type: ignore[return-value]


@inline
def _float_rows(wide: _Wide, table: np.ndarray, rows: int, pitch: int) -> None:
    word, weight = HEADER_WORDS, 0
    for row in range(rows):
        length = int(table[word])
        for z in range(0, pitch, LANES):
            total = simd.full(np.float32(0), LANES)
            for k in range(length):
                line = simd.load(wide.x, (simd.item(table, word + 1 + k) >> 2) + z, LANES)
                total = simd.to_float(total + simd.to_float(line * simd.item(wide.w, weight + k)))
            simd.store(wide.sums, row * pitch + z, total)
        word, weight = word + 1 + length, weight + length


@inline
def _ordinary_rows(
    wide: _Wide, table: np.ndarray, rows: int, pitch: int, has_half_sums: bool
) -> bool:
    """The hot loop for halves. It gives up, and says so, if a sum is not finite."""
    word, weight = HEADER_WORDS, 0
    for row in range(rows):
        length = _half_length(table, word)
        for z in range(0, pitch, LANES):
            total = simd.full(np.float32(0), LANES)
            for k in range(length):
                line = simd.load(wide.x, (simd.item(table, word + 1 + k) >> 1) + z, LANES)
                total += simd.nearest_half(line * simd.item(wide.w, weight + k))
            if not simd.all_finite(simd.nearest_half(total) if has_half_sums else total):
                return False
            simd.store(wide.sums, row * pitch + z, total)
        word, weight = word + 1 + length, weight + length
    return True


@inline
def _any_rows(
    wide: _Wide, table: np.ndarray, header: Header, pitch: int, has_half_sums: bool, worker: Any
) -> None:
    """A worker's halves instruction by instruction, for special values and stochastic rounding."""
    word, weight = header.first_word, header.first_weight
    clears = has_half_sums and header.z > PASS
    for row in range(header.first_row, header.first_row + header.rows):
        length = _half_length(table, word)
        offsets, weights = table[word + 1 : word + 1 + length], wide.w[weight:]
        for done in range(0, header.z, PASS):
            z, is_whole = header.first_z + done, header.z - done >= PASS
            sums = wide.sums[row * pitch + z :]
            _any_pass(wide.x[z:], offsets, weights, sums, is_whole, has_half_sums, worker)
            simd.discard(worker, clears * (CLEARS_AFTER_PASS if is_whole else CLEARS_AFTER_QUAD))
        simd.discard(worker, clears * CLEARS_AFTER_ROW)
        word, weight = word + 1 + length, weight + length


@inline
def _any_pass(
    x: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    is_whole: bool,
    has_half_sums: bool,
    worker: Any,
) -> None:
    low = high = simd.full(np.float32(0), QUAD)
    for k in range(len(offsets)):
        at, weight = simd.item(offsets, k) >> 1, simd.item(weights, k)
        if is_whole:
            high += simd.to_half(simd.load(x, at + QUAD, QUAD) * weight, worker)
        low += simd.to_half(simd.load(x, at, QUAD) * weight, worker)
    if not has_half_sums:
        low, high = simd.to_float(low), simd.to_float(high)
    elif is_whole:
        low = simd.to_half_in_pairs(low, worker)
        high = simd.to_half(high, worker)
    else:
        low = simd.to_half(low, worker)
    simd.store(sums, 0, low)
    if is_whole:
        simd.store(sums, QUAD, high)


STATIC_ELEMENTS = Codelet(
    "StaticElementMatMul",
    compute,
    cost,
    writes=("out",),
    aligned=("x", "out"),
    reference=compute_numpy,
)
