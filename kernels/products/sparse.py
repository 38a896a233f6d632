"""A static block-sparse product, spread over the tiles as `cuts` chooses.

A tile receives its blocks and the panels of the dense operand that they meet, and the bands'
partial results are summed afterwards.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Field, Graph, Regions, Tensor, TileflowError
from tileflow.columns import distinct, expand, pick, spaced, split_bounds, starts
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.grids import remedy, spelt
from tileflow.kernels.masks import as_mask
from tileflow.kernels.products.cuts import Cut, Option, Product
from tileflow.kernels.products.static import STATIC
from tileflow.kernels.products.steps import (
    laid_along,
    on_each_chip,
    slices_to_plan,
    summed,
)
from tileflow.kernels.transpose import Block
from tileflow.parameters import Count, Flag, convert


def sparse_matmul(
    graph: Graph,
    w: Tensor,
    s: Tensor,
    mask: Any,
    *,
    transposed: bool = False,
    width: int | None = None,
    partials: DTypeLike | None = None,
    batch_split: int | None = None,
    batch_parallel: int | str = "auto",
    partition: tuple[int, int] | str | None = None,
) -> Tensor:
    """`s @ W.T`, which is a layer's forward pass, or if `transposed`, its input gradient `s @ W`.

    `w` is W's blocks [block, row, col] in row-major order, or [ipus, ...] if each chip has a copy.
    `width` is the result's, if its last block is cut short. The other options are as for
    `sparse_gradw`, but here the batch's shares and slices do not change the sums.
    """
    partials, mask = partial_type("sparse_matmul", partials, w, s), as_mask(mask)
    transposed = bool(convert("transposed", transposed, Flag))
    if w.ndim not in (3, 4) or w.shape[-3:-1] != (mask.sum(), w.shape[-1]):
        raise TileflowError(f"w must be the mask's {mask.sum():,} square blocks, not {w!r}")
    block, w = convert("the block", w.shape[-1], Block), on_each_chip(graph, w, 3)
    row, col = np.nonzero(mask)
    number, (high, wide) = np.arange(len(row)), mask.shape[:: -1 if transposed else 1]
    width = convert("width", width, Count | None) or high * block
    if s.ndim != 2 or not s.size or (-(-width // block), -(-s.shape[1] // block)) != (high, wide):
        raise TileflowError(
            f"a mask of {high} x {wide} blocks of {block} cannot take {s!r} to a width of {width}"
        )
    graph.expect(s.shape[0] * width * partials.itemsize)
    if transposed:
        number = np.lexsort((row, col))
        row, col = col[number], row[number]

    operands = laid_along(graph, w, -2 if transposed else -1), laid_along(graph, s, 1)
    product = Product(graph, *operands, row, col, (high, wide), partials)
    shape = convert("partition", partition, tuple[Count, Count] | None)
    shares = convert("batch_parallel", batch_parallel, Count | Literal["auto"])
    slices = convert("batch_split", batch_split, Count | None)
    option = product.choose(shape, shares, slices)
    cut = product.cut(*option.shape)
    regions = int(cut.panels.sum()) * option.shares * product.replicas
    count = slices_to_plan(graph, option.slices, regions, bool(slices) or not option.excess)
    advice = remedy(partition=shape, batch_parallel=shares != "auto", batch_split=slices)
    out = _spread(product, cut, option._replace(slices=count), number, width, transposed, advice)
    batch = (s.dims or ["batch"])[0]
    feature = "col" if transposed else "row"
    return out.labelled([batch, "feature" if batch == feature else feature], s.coords_along(0))


def _spread(
    product: Product, cut: Cut, option: Option, number: np.ndarray, width: int, flip: bool,
    advice: str,
) -> Tensor:  # fmt: skip
    """`number` has each block's place in `w`."""
    graph, w, s, block = product.graph, product.w, product.s, product.block
    tiles, (runs, bands), shares, slices = graph.target.tiles, *option[2:]
    across, cells, all_shares = runs * product.chips, len(cut.blocks), shares * product.replicas

    # Columns by vertex, which is a share's cell.
    share, cell = np.divmod(np.arange(all_shares * cells), cells)
    (replica, place), (band, run) = np.divmod(share, shares), np.divmod(cell, across)
    chip = replica + run // runs
    tile = chip * tiles + (place * bands + band) * runs + run % runs
    bounds = np.arange(all_shares + 1) * s.shape[0] // all_shares
    top, bottom = bounds[share], bounds[share + 1]
    left, right = (np.minimum(cut.edges[band, run + k] * block, width) for k in (0, 1))

    # Columns by block, in order of cell.
    order = np.argsort(cut.cell, kind="stable")
    owner, row, col, number = (x[order] for x in (cut.cell, product.row, product.col, number))
    pairs, panel = distinct(owner, col)
    words = np.c_[row - cut.edges[:, :-1].ravel()[owner], panel - starts(cut.panels)[owner]]
    if words.max(initial=0) >= 2**16 and not option.excess:  # a misfit's refusal says more
        raise TileflowError(
            f"a tile has more block rows or columns than 16-bit meta-info can address; {advice}"
        )

    if graph.may_place(w) and w.shape[0] == 1:  # a cell's blocks, among the shares' tiles
        user = expand(cut.blocks)[1] * all_shares // cut.blocks[owner] * cells + owner
        first = _run_starts(number, user)
        graph.map(_runs(w, 0, number, first), tile[user[first]])
    if graph.may_place(s):  # each share's panels, over the chips that have the share
        nth, index = np.indices((all_shares, product.shape[1])).reshape(2, -1)
        home = nth // shares + index * product.chips // product.shape[1]
        graph.map(_panels(s, block, bounds[nth], bounds[nth + 1], index), spaced(home, tiles))
    out = graph.tensor("product", (bands, 1, s.shape[0], width), product.partials)

    def sums(low: np.ndarray, high: np.ndarray) -> Regions:
        size = np.insert(np.c_[high - low, right - left], [0, 0], 1, axis=1)
        return out.boxes(np.c_[band, 0 * band, low, left], size)

    graph.map(sums(top, bottom), tile)

    busy = np.flatnonzero(right > left)
    mine, first = cell[busy], _run_starts(number, owner)
    held = np.bincount(owner[first], minlength=cells)
    vertex, rows = pick(held, mine)
    weights = _runs(w, chip[busy][vertex] % w.shape[0], number, first, rows).grouped(held[mine])
    table = words.ravel().astype(np.uint16)
    meta = Field.table(table, 2 * cut.blocks[mine], 2 * starts(cut.blocks)[mine])
    vertex, rows = pick(cut.panels, mine)
    wanted, user = col[pairs][rows], busy[vertex]
    edges = top[:, None] + split_bounds(bottom - top, slices)
    name = "sparse matmul" + " (transposed)" * flip
    for k in range(slices):
        low, high = edges[:, k], edges[:, k + 1]
        x = _panels(s, block, low[user], high[user], wanted).grouped(cut.panels[mine])
        with graph.compute_set(name + f" slice {k}" * (slices > 1), advice) as step:
            fields = {"w": weights, "out": sums(low, high)[busy], "x": x, "meta": meta}
            step.add(STATIC, tile[busy], **fields, block=block, flip=flip)
    graph.record(name, partition=spelt(cut.shape), batch_split=slices, batch_parallel=shares)

    # The bands' runs differ, so their sum is cut into even ones.
    low, high = (np.minimum((run + k) * product.shape[0] // across * block, width) for k in (0, 1))
    return summed(graph, out, s.dtype, (tile, band, np.c_[top, low], np.c_[bottom, high]))


def _panels(s: Tensor, block: int, top: np.ndarray, bottom: np.ndarray, panel: Any) -> Regions:
    left = panel * block
    return s.boxes(np.c_[top, left], np.c_[bottom - top, np.minimum(block, s.shape[1] - left)])


def _run_starts(number: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Where runs of a group's consecutive blocks begin."""
    return np.flatnonzero((np.diff(number, prepend=-2) != 1) | (np.diff(group, prepend=-1) != 0))


def _runs(w: Tensor, copy: Any, number: np.ndarray, first: np.ndarray, rows: Any = ...) -> Regions:
    """Some of those runs, in a copy of the weights."""
    start, size = np.zeros((2, len(first[rows]), 4), np.int64)
    start[:, 0], start[:, 1], size[:] = copy, number[first][rows], (1, 1, *w.shape[2:])
    size[:, 1] = np.diff(first, append=len(number))[rows]
    return w.boxes(start, size)
