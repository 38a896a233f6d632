"""The vector GradW codelets' arithmetic, as in Block16x16SparseDenseMatMulGradW_half_half.S.

`q` and `s` are panels [z, side], where z counts the rows of the batch. The last panel of a matrix
may be narrower, and is padded with zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Field, Vertices, numerics
from tileflow.kernels.gradw.metainfo import Work, decode
from tileflow.numerics import inline, jit, simd

LANES = 16  # smaller blocks are padded to this width, so that one loop serves every size
PASS_ELEMENTS = 8  # of a block, which a worker takes through all of z before the next ones
READ_OUTS = 4  # the instructions that read one pass's sums out as halves, two at a time


def block_product(q: np.ndarray, s: np.ndarray, r: np.ndarray, worker: Any) -> np.ndarray:
    """The specification: `r + q.T @ s` for one block, with the roundings of the assembly.

    Each product is rounded to the operands' type, and added in float32 to the old value, in order
    of z. The sum is rounded once. In halves, a pass has two instructions for each z and then its
    read-outs, and each of those draws its own noise.
    """
    batch, passes = len(q), r.size // PASS_ELEMENTS
    read_outs = READ_OUTS if r.dtype == np.float16 else 0
    with np.errstate(all="ignore"):
        products = numerics.to_float(numerics.operand(q)[:, :, None] * numerics.operand(s)[:, None])
        if q.dtype == np.float16:
            instructions = 2 * batch + read_outs
            noise = numerics.noise(worker, passes * instructions).reshape(passes, instructions, 4)
            by_z = noise[:, : 2 * batch].reshape(passes, batch, PASS_ELEMENTS).swapaxes(0, 1)
            products = numerics.to_half(products, worker, by_z.reshape(products.shape))
        total = 0 + numerics.operand(r)  # the accumulators start at +0
        for product in products:
            total = numerics.to_float(total + product)
    if not read_outs:
        return total
    return numerics.to_half(total, worker, noise[:, -read_outs:, :2].reshape(r.shape))


def compute_numpy(vertices: Vertices) -> None:
    side, r = int(vertices["block"][0]), vertices["r"]
    work = decode(vertices["meta"], side)
    for k, vertex in enumerate(work.vertex):
        q = _padded(vertices["q"].arrays(vertex)[work.q_panel[k]], side)
        s = _padded(vertices["s"].arrays(vertex)[work.s_panel[k]], side)
        block_at = r.offset[r.first[vertex]] + work.element[k]
        block = r.data[block_at : block_at + side**2].reshape(side, side)
        if vertices["zero"][vertex]:
            block[...] = 0
        worker = vertices.workers[vertices.worker[vertex] + work.worker[k]]
        block[...] = block_product(q, s, block, worker)


def _padded(panel: np.ndarray, side: int) -> np.ndarray:
    return np.pad(panel, [(0, 0), (0, side - panel.shape[1])])


class _Fields(NamedTuple):
    """The vertices' fields, as the compiled loop takes them."""

    q: Field
    s: Field
    r: Field
    zero: np.ndarray  # [vertex]
    first_worker: np.ndarray  # [vertex]
    side: int


class _Wide(NamedTuple):
    """One block's operands and sums in float32, in rows of `LANES` elements."""

    q: np.ndarray
    s: np.ndarray
    old: np.ndarray  # the sums before this slice
    new: np.ndarray


def compute(vertices: Vertices) -> None:
    q, s, r = vertices["q"].raw, vertices["s"].raw, vertices["r"].raw
    side = int(vertices["block"][0])
    wide_q, wide_s = np.empty((2, q.shape[:, 0].max() * LANES), np.float32)
    old, new = np.empty((2, side * LANES), np.float32)
    fields = _Fields(q, s, r, vertices["zero"], vertices.worker, side)
    work = decode(vertices["meta"], side)
    _blocks(work, fields, _Wide(wide_q, wide_s, old, new), vertices.workers)


@jit
def _blocks(work: Work, fields: _Fields, wide: _Wide, workers: np.ndarray) -> None:
    q, s, r, side = fields.q, fields.s, fields.r, fields.side
    has_half_sums = r.data.itemsize == 2
    widened_panel = -1  # of q, which the blocks of one row share
    for k in range(len(work.vertex)):
        vertex = work.vertex[k]
        worker = workers[fields.first_worker[vertex] + work.worker[k]]
        q_panel, s_panel = q.first[vertex] + work.q_panel[k], s.first[vertex] + work.s_panel[k]
        batch = q.shape[q_panel, 0]
        block_at = r.offset[r.first[vertex]] + work.element[k]

        if q_panel != widened_panel:
            simd.widen(q.data, q.offset[q_panel], batch, q.shape[q_panel, 1], wide.q, LANES)
            widened_panel = q_panel
        simd.widen(s.data, s.offset[s_panel], batch, s.shape[s_panel, 1], wide.s, LANES)
        old_width = 0 if fields.zero[vertex] else side  # a width of 0 is padded to all zeros
        simd.widen(r.data, block_at, side, old_width, wide.old, LANES)

        if q.data.itemsize == 4:
            _float_block(wide, batch, side)
        elif worker.stochastic or not _ordinary_block(wide, batch, side, has_half_sums):
            _any_block(wide, batch, side, has_half_sums, worker)
        simd.narrow(wide.new, LANES, r.data, block_at, side, side)


@inline
def _ordinary_block(wide: _Wide, batch: int, side: int, has_half_sums: bool) -> bool:
    """The hot loop, four rows at a time. It gives up, and says so, if a sum is not finite."""
    q, s, old, new = wide
    for top in range(0, side, 4):
        # Adding to +0, as the accumulators do, turns an old value of -0 into +0.
        row_0 = 0.0 + simd.load(old, top * LANES, LANES)
        row_1 = 0.0 + simd.load(old, (top + 1) * LANES, LANES)
        row_2 = 0.0 + simd.load(old, (top + 2) * LANES, LANES)
        row_3 = 0.0 + simd.load(old, (top + 3) * LANES, LANES)
        for z in range(batch):
            s_row, q_at = simd.load(s, z * LANES, LANES), z * LANES + top
            row_0 += simd.nearest_half(s_row * simd.item(q, q_at))
            row_1 += simd.nearest_half(s_row * simd.item(q, q_at + 1))
            row_2 += simd.nearest_half(s_row * simd.item(q, q_at + 2))
            row_3 += simd.nearest_half(s_row * simd.item(q, q_at + 3))
        for nth, total in enumerate((row_0, row_1, row_2, row_3)):
            if not simd.all_finite(simd.nearest_half(total) if has_half_sums else total):
                return False
            simd.store(new, (top + nth) * LANES, total)
    return True


@inline
def _any_block(wide: _Wide, batch: int, side: int, has_half_sums: bool, worker: Any) -> None:
    """The same block instruction by instruction, for special values and stochastic rounding.

    A pass has a low and a high group of four elements. In a 4 x 4 block, those are two rows.
    """
    q, s, old, new = wide
    for element in range(0, side * side, PASS_ELEMENTS):
        low_row, low_col = divmod(element, side)
        high_row, high_col = divmod(element + 4, side)
        low_at, high_at = low_row * LANES + low_col, high_row * LANES + high_col
        low = 0.0 + simd.load(old, low_at, 4)
        high = 0.0 + simd.load(old, high_at, 4)
        for z_at in range(0, batch * LANES, LANES):
            low_products = simd.load(s, z_at + low_col, 4) * simd.item(q, z_at + low_row)
            low += simd.to_half(low_products, worker)
            high_products = simd.load(s, z_at + high_col, 4) * simd.item(q, z_at + high_row)
            high += simd.to_half(high_products, worker)
        for at, total in (low_at, low), (high_at, high):
            if has_half_sums:
                simd.store(new, at, simd.to_half_in_pairs(total, worker))
            else:
                simd.store(new, at, simd.to_float(total))


@inline
def _float_block(wide: _Wide, batch: int, side: int) -> None:
    q, s, old, new = wide
    for row in range(side):
        total = 0.0 + simd.load(old, row * LANES, LANES)
        for z_at in range(0, batch * LANES, LANES):
            products = simd.to_float(simd.load(s, z_at, LANES) * simd.item(q, z_at + row))
            total = simd.to_float(total + products)
        simd.store(new, row * LANES, total)
