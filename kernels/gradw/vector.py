"""The vector GradW codelets' arithmetic, as in Block16x16SparseDenseMatMulGradW_half_half.S.

`q` and `s` have a row for each z, which counts the rows of the batch. A *panel* is the columns that
one block takes. Each is a region of its own, or else one region has them all side by side. The last
panel of a matrix may be narrower, and is padded with zeros.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Field, Vertices, numerics
from tileflow.kernels.gradw import metainfo
from tileflow.numerics import inline, jit, simd
from tileflow.numerics.formats import HALF_MAX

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


class _Panels(NamedTuple):
    """For each block, where its panel lies in one operand's data. The units are elements."""

    at: np.ndarray
    pitch: np.ndarray  # from one z to the next
    width: np.ndarray


class _Products(NamedTuple):
    """Columns with a row for each block, in the order of the workers' work."""

    worker: np.ndarray  # in `vertices.workers`
    batch: np.ndarray
    q: _Panels
    s: _Panels
    r_at: np.ndarray
    is_first: np.ndarray  # its sums start from +0


def _products(vertices: Vertices, side: int, matches: metainfo.Matches) -> _Products:
    q, r = vertices["q"], vertices["r"]
    work = metainfo.list_work(vertices["meta"], side, matches)
    vertex = matches.vertex[work.match]
    return _Products(
        worker=vertices.worker[vertex] + work.worker,
        batch=q.shape[q.first[vertex], 0],
        q=_panels(q, vertex, work.row, side),
        s=_panels(vertices["s"], vertex, work.col, side),
        r_at=r.offset[r.first[vertex]] + work.element,
        is_first=vertices["zero"][vertex].astype(bool),
    )


def _panels(field: Field, vertex: np.ndarray, panel: np.ndarray, side: int) -> _Panels:
    region, within = metainfo.locate_panels(field, vertex, panel)
    pitch, first_column = field.shape[region, 1], within * side
    width = np.clip(pitch - first_column, 0, side)
    return _Panels(field.offset[region] + first_column, pitch, width)


def run_numpy(vertices: Vertices, side: int, matches: metainfo.Matches) -> None:
    products, r = _products(vertices, side, matches), vertices["r"]
    for k, block_at in enumerate(products.r_at):
        q = _padded(vertices["q"].data, products.q, k, products.batch[k], side)
        s = _padded(vertices["s"].data, products.s, k, products.batch[k], side)
        block = r.data[block_at : block_at + side**2].reshape(side, side)
        if products.is_first[k]:
            block[...] = 0
        block[...] = block_product(q, s, block, vertices.workers[products.worker[k]])


def _padded(data: np.ndarray, panels: _Panels, k: int, batch: int, side: int) -> np.ndarray:
    strides = panels.pitch[k] * data.itemsize, data.itemsize
    panel = as_strided(data[panels.at[k] :], (batch, panels.width[k]), strides)
    return np.pad(panel, [(0, 0), (0, side - panels.width[k])])


class _Memory(NamedTuple):
    """The fields' data, as the compiled loop takes them. Halves are given as their bits."""

    q: np.ndarray
    s: np.ndarray
    r: np.ndarray


class _Wide(NamedTuple):
    """One block's operands and sums in float32, in rows of `LANES` elements."""

    q: np.ndarray
    s: np.ndarray
    q_sizes: np.ndarray  # absolute values
    s_sizes: np.ndarray  # the same, times `simd.HALF_SHIFT`
    old: np.ndarray  # the sums before this slice
    new: np.ndarray


def run(vertices: Vertices, side: int, matches: metainfo.Matches) -> None:
    """Work through the matches in SIMD, with the same bits as `run_numpy`."""
    products = _products(vertices, side, matches)
    memory = _Memory(*(vertices[name].raw.data for name in _Memory._fields))
    panels = simd.aligned(4 * products.batch.max(initial=0) * LANES, np.float32).reshape(4, -1)
    sums = simd.aligned(2 * side * LANES, np.float32).reshape(2, -1)
    _blocks(products, side, memory, _Wide(*panels, *sums), vertices.workers)


@jit
def _blocks(
    products: _Products, side: int, memory: _Memory, wide: _Wide, workers: np.ndarray
) -> None:
    has_half_sums = memory.r.itemsize == 2
    widened = -1, 0, 0, 0  # the panel of q, which the blocks of one row share
    largest_q = 0.0
    for k in range(len(products.r_at)):
        worker, batch, block_at = workers[products.worker[k]], products.batch[k], products.r_at[k]
        q_panel = products.q.at[k], products.q.pitch[k], products.q.width[k], batch
        if q_panel != widened:
            _widen_panel(memory.q, products.q, k, batch, wide.q)
            widened, largest_q = q_panel, _measure(wide.q, batch, wide.q_sizes, 1.0)
        _widen_panel(memory.s, products.s, k, batch, wide.s)
        largest_s = _measure(wide.s, batch, wide.s_sizes, simd.HALF_SHIFT)
        is_ordinary = not worker.stochastic and largest_q * largest_s <= HALF_MAX
        old_width = 0 if products.is_first[k] else side  # a width of 0 is padded to all zeros
        simd.widen(memory.r, block_at, side, old_width, wide.old, LANES)

        if memory.q.itemsize == 4:
            _float_block(wide, batch, side)
        elif not (is_ordinary and _ordinary_block(wide, batch, side, has_half_sums)):
            _any_block(wide, batch, side, has_half_sums, worker)
        simd.narrow(wide.new, LANES, memory.r, block_at, side, side)


@inline
def _widen_panel(data: np.ndarray, panels: _Panels, k: int, batch: int, out: np.ndarray) -> None:
    """Read one block's panel into rows of `LANES` floats, padded with zeros."""
    at, pitch, width = panels.at[k], panels.pitch[k], panels.width[k]
    if width == LANES:
        for z in range(batch):
            simd.store(out, z * LANES, simd.operand(data, at + z * pitch, LANES))
        return
    whole = width - width % 4
    for z in range(batch):
        simd.store(out, z * LANES, simd.full(np.float32(0), LANES))
        for column in range(0, whole, 4):
            simd.store(out, z * LANES + column, simd.operand(data, at + z * pitch + column, 4))
        for column in range(whole, width):
            simd.store(out, z * LANES + column, simd.operand(data, at + z * pitch + column, 1))


@inline
def _measure(panel: np.ndarray, batch: int, sizes: np.ndarray, scale: float) -> float:
    """Store a wide panel's absolute values times `scale`, and return the largest of them before."""
    largest = simd.full(np.float32(0), LANES)
    for z in range(batch):
        size = simd.magnitude(simd.load(panel, z * LANES, LANES))
        simd.store(sizes, z * LANES, size * scale)
        largest = simd.where(size > largest, size, largest)
    result = 0.0
    for lane in range(LANES):
        result = max(result, simd.scalar(largest, lane))
    return result


@inline
def _ordinary_block(wide: _Wide, batch: int, side: int, has_half_sums: bool) -> bool:
    """The hot loop, four rows at a time, for operands whose products cannot overflow.

    It gives up, and says so, if a sum is not finite.
    """
    q, q_sizes, old, add = wide.q, wide.q_sizes, wide.old, simd.add_half_products
    for top in range(0, side, 4):
        # Adding to +0, as the accumulators do, turns an old value of -0 into +0.
        row_0 = 0.0 + simd.load(old, top * LANES, LANES)
        row_1 = 0.0 + simd.load(old, (top + 1) * LANES, LANES)
        row_2 = 0.0 + simd.load(old, (top + 2) * LANES, LANES)
        row_3 = 0.0 + simd.load(old, (top + 3) * LANES, LANES)
        for z in range(batch):
            s, at = simd.load(wide.s, z * LANES, LANES), z * LANES + top
            shifted = simd.load(wide.s_sizes, z * LANES, LANES)
            row_0 = add(row_0, s, shifted, simd.item(q, at), simd.item(q_sizes, at))
            row_1 = add(row_1, s, shifted, simd.item(q, at + 1), simd.item(q_sizes, at + 1))
            row_2 = add(row_2, s, shifted, simd.item(q, at + 2), simd.item(q_sizes, at + 2))
            row_3 = add(row_3, s, shifted, simd.item(q, at + 3), simd.item(q_sizes, at + 3))
        for nth, total in enumerate((row_0, row_1, row_2, row_3)):
            if not (simd.all_fit_halves(total) if has_half_sums else simd.all_finite(total)):
                return False
            simd.store(wide.new, (top + nth) * LANES, total)
    return True


@inline
def _any_block(wide: _Wide, batch: int, side: int, has_half_sums: bool, worker: Any) -> None:
    """The same block instruction by instruction, for special values and stochastic rounding.

    A pass has a low and a high group of four elements. In a 4 x 4 block, those are two rows.
    """
    q, s, old, new = wide.q, wide.s, wide.old, wide.new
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
    q, s, old, new = wide.q, wide.s, wide.old, wide.new
    for row in range(side):
        total = 0.0 + simd.load(old, row * LANES, LANES)
        for z_at in range(0, batch * LANES, LANES):
            products = simd.to_float(simd.load(s, z_at, LANES) * simd.item(q, z_at + row))
            total = simd.to_float(total + products)
        simd.store(new, row * LANES, total)
