"""The forward product and the input gradient of single elements. `Kit.product` lists their fields.

Every product is rounded to the operands' type, and then added in float32.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.kernels.dynamic.elements import metainfo as mi
from tileflow.kernels.dynamic.elements.costs import forward_cost, transposed_cost
from tileflow.kernels.dynamic.elements.matches import Matches, search
from tileflow.kernels.dynamic.elements.operands import check_places, clear, padded, widen
from tileflow.numerics import WORKERS, inline, jit, simd

QUAD = 4  # the halves that one instruction multiplies
SHORT_HALVES = 2 * QUAD  # up to this length of z, the half codelets add in another order
LANES = 16  # of the hot loops


def forward_row(weights: np.ndarray, x: np.ndarray, old: np.ndarray, worker: Any) -> np.ndarray:
    """The specification: `old + weights @ x` for one row, and for one worker's part of z.

    In halves, the worker sweeps along the row once for every two quads of z, and multiplies the
    higher quad first. The old sums come first, except in halves with a z of more than two quads.
    """
    elements, z = x.shape
    products = numerics.to_float(numerics.operand(weights)[:, None] * numerics.operand(x))
    if x.dtype == np.float16:
        for first in range(0, z, 2 * QUAD):
            sweep = products[:, first : first + 2 * QUAD]
            noise = numerics.noise(worker, sweep.size // QUAD).reshape(elements, -1, QUAD)
            sweep[...] = numerics.to_half(sweep, worker, noise[:, ::-1].reshape(sweep.shape))
    is_old_last = x.dtype == np.float16 and z > SHORT_HALVES
    old = numerics.operand(old)
    total = np.zeros(z, np.float32)
    for term in [*products, old] if is_old_last else [old, *products]:
        total = numerics.to_float(total + term)
    return total


def transposed_element(weight: Any, x: np.ndarray, old: np.ndarray, worker: Any) -> np.ndarray:
    """The specification: `old + weight * x` for one element.

    In halves with a short z, the sum passes through the accumulators, which start at +0.
    """
    products = numerics.to_float(numerics.operand(weight) * numerics.operand(x))
    if x.dtype == np.float16:
        products = numerics.to_half(products, worker).astype(np.float32)
        if len(x) <= SHORT_HALVES:
            products = 0 + products
    return numerics.to_float(products + numerics.operand(old))


class _Group(NamedTuple):
    """A sub-group and its vertex's operands, as the specification takes them."""

    words: np.ndarray  # of the meta-info, from its header on
    row: np.ndarray  # [element]
    col: np.ndarray
    weights: np.ndarray
    x: np.ndarray  # padded to z
    sums: np.ndarray
    workers: np.ndarray


def _forward_group(group: _Group) -> None:
    rows = np.unique(group.row)
    entries = group.words[mi.HEADER_WORDS :][: mi.ENTRY_WORDS * group.words[mi.ENTRIES]]
    for number, entry in enumerate(entries.reshape(-1, mi.ENTRY_WORDS).tolist()):
        own_z = slice(entry[mi.FIRST_Z], entry[mi.FIRST_Z] + entry[mi.OWN_Z])
        own_rows = rows[rows >= group.row[entry[mi.FIRST_ELEMENT]]][: entry[mi.OWN_LAST_ROW] + 1]
        for row in own_rows:
            weights, x = group.weights[group.row == row], group.x[group.col[group.row == row]]
            old = group.sums[row, own_z]
            old[...] = forward_row(weights, x[:, own_z], old, group.workers[number])


def _transposed_group(group: _Group) -> None:
    nth_in_row = np.arange(len(group.row)) - np.searchsorted(group.row, group.row)
    for row, col, weight, nth in zip(group.row, group.col, group.weights, nth_in_row, strict=True):
        worker = group.workers[nth % WORKERS]
        group.sums[col] = transposed_element(weight, group.x[row], group.sums[col], worker)


def _compute_numpy(vertices: Vertices, is_transposed: bool) -> None:
    clear(vertices, "out")
    meta, r = vertices["meta"].data, vertices["r"].data
    for vertex, at, values_at in zip(*search(vertices).matches, strict=True):
        (x,), (out,) = vertices["x"].arrays(vertex), vertices["out"].arrays(vertex)
        row, col = mi.places(meta, np.array([at]), r.itemsize)
        weights, z = r[values_at : values_at + len(row)], int(meta[at + mi.Z])
        workers = vertices.workers[vertices.worker[vertex] :]
        group = _Group(meta[at:], row, col, weights, padded(x, z), padded(out, z), workers)
        with np.errstate(all="ignore"):
            (_transposed_group if is_transposed else _forward_group)(group)
        out[...] = group.sums[:, : out.shape[1]]


def forward_numpy(vertices: Vertices) -> Cost:
    _compute_numpy(vertices, is_transposed=False)
    return forward_cost(vertices)


def transposed_numpy(vertices: Vertices) -> Cost:
    _compute_numpy(vertices, is_transposed=True)
    return transposed_cost(vertices)


def forward(vertices: Vertices) -> Cost:
    _compute(vertices, is_transposed=False)
    return forward_cost(vertices)


def transposed(vertices: Vertices) -> Cost:
    _compute(vertices, is_transposed=True)
    return transposed_cost(vertices)


class _Fields(NamedTuple):
    """The vertices' fields, as the compiled loop takes them."""

    meta: np.ndarray
    r: np.ndarray
    x: Field
    out: Field
    first_worker: np.ndarray  # [vertex]


class _Tile(NamedTuple):
    """What one vertex works on. `x` and `sums` are float32, in rows of z."""

    meta: np.ndarray
    r: np.ndarray
    x: np.ndarray
    sums: np.ndarray
    z: Any


def _compute(vertices: Vertices, is_transposed: bool) -> None:
    clear(vertices, "out")
    found, x, out = search(vertices), vertices["x"], vertices["out"]
    if not len(found.matches.vertex):
        return
    meta, (by_row, by_col) = vertices["meta"].data, (x, out) if is_transposed else (out, x)
    check_places(meta, found.matches, x.data.itemsize, by_row, by_col)
    wide_x, spare = (np.empty(f.shape[:, 0].max() * found.z.max(), np.float32) for f in (x, out))
    fields = _Fields(meta, vertices["r"].raw.data, x.raw, out, vertices.worker)
    _run_vertices(found.matches, fields, wide_x, spare, is_transposed, vertices.workers)


@jit
def _run_vertices(
    matches: Matches,
    fields: _Fields,
    wide_x: np.ndarray,
    spare: np.ndarray,
    is_transposed: bool,
    workers: np.ndarray,
) -> None:
    """Sums that are narrower than z are padded in `spare` for each launch."""
    out = fields.out
    for k, vertex in enumerate(matches.vertex):
        at, values_at, region = matches.header_at[k], matches.values_at[k], out.first[vertex]
        z, rows, width = (
            np.int64(fields.meta[at + mi.Z]),
            out.shape[region, 0],
            out.shape[region, 1],
        )
        if k == 0 or matches.vertex[k - 1] != vertex:
            widen(fields.x, vertex, wide_x, z)
        sums = out.data[out.offset[region] :]
        if width < z:
            spare[: rows * z] = 0
            _copy_rows(sums, width, spare, z, rows)

        tile = _Tile(fields.meta, fields.r, wide_x, spare if width < z else sums, z)
        own_workers = workers[fields.first_worker[vertex] :]
        if is_transposed:
            _transposed_launch(tile, at, values_at, own_workers)
        else:
            _forward_launch(tile, at, values_at, own_workers)
        if width < z:
            _copy_rows(spare, z, sums, width, rows)


@inline
def _copy_rows(source: np.ndarray, pitch: int, out: np.ndarray, out_pitch: int, rows: int) -> None:
    for row in range(rows):
        for k in range(min(pitch, out_pitch)):
            out[row * out_pitch + k] = source[row * pitch + k]


class _Row(NamedTuple):
    """A record of the meta-info."""

    dense_at: int  # where the row of the same number begins in a dense array
    elements: Any
    offsets_at: int  # in `meta`
    values_at: int  # in `r`


@inline
def _row(tile: _Tile, record_at: int, values_at: int) -> _Row:
    number, elements = tile.meta[record_at + mi.ROW], tile.meta[record_at + mi.ROW_ELEMENTS]
    return _Row(number * tile.z, np.int64(elements), record_at + mi.RECORD_WORDS, values_at)


@inline
def _element(tile: _Tile, row: _Row, nth: int) -> tuple[Any, Any]:
    """An element's weight, and where the row for its column begins in a dense array."""
    weight = simd.scalar(simd.operand(tile.r, row.values_at + nth, 1), 0)
    offset = np.int64(simd.item(tile.meta, row.offsets_at + nth))
    return weight, offset >> (1 if tile.r.itemsize == 2 else 2)


@inline
def _forward_launch(tile: _Tile, at: int, values_at: int, workers: np.ndarray) -> None:
    meta = tile.meta
    for number in range(meta[at + mi.ENTRIES]):
        entry_at = at + mi.HEADER_WORDS + mi.ENTRY_WORDS * number
        first_z = np.int64(meta[entry_at + mi.FIRST_Z])
        end_z = first_z + meta[entry_at + mi.OWN_Z]
        record_at = entry_at + meta[entry_at + mi.TO_RECORD]
        own_values_at = values_at + meta[entry_at + mi.FIRST_ELEMENT]
        for _ in range(meta[entry_at + mi.OWN_LAST_ROW] + 1):
            row = _row(tile, record_at, own_values_at)
            if tile.r.itemsize == 2:
                _forward_halves(tile, row, first_z, end_z, workers[number])
            else:
                _forward_floats(tile, row, first_z, end_z)
            record_at = row.offsets_at + row.elements
            own_values_at += row.elements


@inline
def _forward_halves(tile: _Tile, row: _Row, z: int, end_z: int, worker: Any) -> None:
    is_old_last = end_z - z > SHORT_HALVES
    while z + LANES <= end_z and not worker.stochastic and _ordinary_sweep(tile, row, z):
        z += LANES
    for first in range(z, end_z, 2 * QUAD):
        _any_sweep(tile, row, first, first + QUAD < end_z, is_old_last, worker)


@inline
def _ordinary_sweep(tile: _Tile, row: _Row, z: int) -> bool:
    """The hot loop. It gives up, and says so, if a sum is not finite."""
    total = simd.full(np.float32(0), LANES)
    for nth in range(row.elements):
        weight, x_at = _element(tile, row, nth)
        total += simd.nearest_half(simd.load(tile.x, x_at + z, LANES) * weight)
    if not simd.all_finite(total):
        return False
    old = simd.operand(tile.sums, row.dense_at + z, LANES)
    simd.store(tile.sums, row.dense_at + z, simd.to_float(total + old))
    return True


@inline
def _any_sweep(
    tile: _Tile, row: _Row, z: int, has_high: bool, is_old_last: bool, worker: Any
) -> None:
    """One quad or two, instruction by instruction, for special values and stochastic rounding."""
    low_at = row.dense_at + z
    high_at = low_at + QUAD * has_high
    old_low, old_high = (
        simd.operand(tile.sums, low_at, QUAD),
        simd.operand(tile.sums, high_at, QUAD),
    )
    low = high = simd.full(np.float32(0), QUAD)
    if not is_old_last:
        low, high = low + old_low, high + old_high
    for nth in range(row.elements):
        weight, x_at = _element(tile, row, nth)
        if has_high:
            high += simd.to_half(simd.load(tile.x, x_at + z + QUAD, QUAD) * weight, worker)
        low += simd.to_half(simd.load(tile.x, x_at + z, QUAD) * weight, worker)
    if is_old_last:
        low, high = low + old_low, high + old_high
    if has_high:
        simd.store(tile.sums, high_at, simd.to_float(high))
    simd.store(tile.sums, low_at, simd.to_float(low))


@inline
def _forward_floats(tile: _Tile, row: _Row, first_z: int, end_z: int) -> None:
    rest = end_z - (end_z - first_z) % LANES
    for z in range(first_z, rest, LANES):
        _float_sweep(tile, row, z, LANES)
    for z in range(rest, end_z, 2):
        _float_sweep(tile, row, z, 2)


@inline
def _float_sweep(tile: _Tile, row: _Row, z: int, lanes: int) -> None:
    total = 0.0 + simd.operand(tile.sums, row.dense_at + z, lanes)
    for nth in range(row.elements):
        weight, x_at = _element(tile, row, nth)
        products = simd.to_float(simd.load(tile.x, x_at + z, lanes) * weight)
        total = simd.to_float(total + products)
    simd.store(tile.sums, row.dense_at + z, total)


@inline
def _transposed_launch(tile: _Tile, at: int, values_at: int, workers: np.ndarray) -> None:
    record_at = at + tile.meta[at + mi.TO_RECORDS]
    for _ in range(tile.meta[at + mi.LAST_ROW] + 1):
        row = _row(tile, record_at, values_at)
        for nth in range(row.elements):
            weight, sums_at = _element(tile, row, nth)
            if tile.r.itemsize == 2:
                _add_halves(tile, weight, row.dense_at, sums_at, workers[nth % WORKERS])
            else:
                _add_floats(tile, weight, row.dense_at, sums_at)
        record_at = row.offsets_at + row.elements
        values_at += row.elements


@inline
def _add_halves(tile: _Tile, weight: Any, x_at: int, sums_at: int, worker: Any) -> None:
    z = 0
    while z + LANES <= tile.z and not worker.stochastic:
        products = simd.nearest_half(simd.load(tile.x, x_at + z, LANES) * weight)
        total = products + simd.operand(tile.sums, sums_at + z, LANES)
        if not simd.all_finite(total):
            break
        # A half is too coarse to cancel a normal float down to a denormal one.
        simd.store(tile.sums, sums_at + z, total)
        z += LANES
    for first in range(z, tile.z, QUAD):
        quad = simd.to_half(simd.load(tile.x, x_at + first, QUAD) * weight, worker)
        if tile.z <= SHORT_HALVES:
            quad = 0.0 + quad
        old = simd.operand(tile.sums, sums_at + first, QUAD)
        simd.store(tile.sums, sums_at + first, simd.to_float(quad + old))


@inline
def _add_floats(tile: _Tile, weight: Any, x_at: int, sums_at: int) -> None:
    rest = tile.z - tile.z % LANES
    for z in range(0, rest, LANES):
        _add_float_lanes(tile, weight, x_at + z, sums_at + z, LANES)
    for z in range(rest, tile.z, 2):
        _add_float_lanes(tile, weight, x_at + z, sums_at + z, 2)


@inline
def _add_float_lanes(tile: _Tile, weight: Any, x_at: int, sums_at: int, lanes: int) -> None:
    products = simd.to_float(simd.load(tile.x, x_at, lanes) * weight)
    simd.store(
        tile.sums, sums_at, simd.to_float(products + simd.operand(tile.sums, sums_at, lanes))
    )


FORWARD = Codelet("ElementMatMul", forward, forward_cost, updates=("out",), reference=forward_numpy)
TRANSPOSED = Codelet(
    "ElementMatMulTranspose",
    transposed,
    transposed_cost,
    updates=("out",),
    reference=transposed_numpy,
)
