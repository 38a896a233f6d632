"""The steps of PopSparse's static product: one compute set that multiplies, and then the sums.

A tile gathers the panels that its cell meets, and makes a partial result for each row that the cell
has blocks in.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Choice, Codelet, Cost, Graph, Regions, Tensor, Vertices
from tileflow.columns import pick, starts
from tileflow.kernels.elementwise.operation import fill
from tileflow.kernels.grids import spelt
from tileflow.kernels.products.elements import meta_info as element_tables
from tileflow.kernels.products.elements.arithmetic import STATIC_ELEMENTS
from tileflow.kernels.products.sparse import meta_info
from tileflow.kernels.products.sparse.arithmetic import STATIC
from tileflow.kernels.products.static import layouts
from tileflow.kernels.products.static.dealing import Dealing
from tileflow.kernels.products.static.groups import Terms
from tileflow.kernels.products.static.sums import add_sums
from tileflow.kernels.products.static.work import StaticWork

NAME = "sparse matmul"


@dataclass(frozen=True)
class _WithoutPadding:
    """A codelet's cost, with only the FLOPs of its `real` samples, of so many `padded` ones."""

    codelet: Codelet

    def cost(self, vertices: Vertices) -> Cost:
        cost = self.codelet.cost(vertices)
        return replace(cost, flops=cost.flops // vertices["padded"] * vertices["real"])


def spread(
    graph: Graph, work: StaticWork, choice: Choice, w: Tensor, s: Tensor, advice: str
) -> Tensor:
    """Add the steps, and return the result with its padding. `advice` is for a refusal."""
    shares, bands = choice["shares"], choice["bands"]
    graph.record(NAME, planner="static", partition=spelt((1, bands)), batch_parallel=shares)
    shape = work.padded_batch, len(work.rows) * work.block
    product = graph.tensor("product", shape, work.dtype)
    result = layouts.Panels.mapped(graph, work, product, work.rows.order)
    if not work.blocks:
        return fill(graph, product, 0)

    dealing = Dealing.of(work, shares, bands)
    w, s = layouts.weights(graph, work, dealing, w), layouts.dense_operand(graph, work, s)
    terms = _multiply(graph, work, dealing, w, s, advice)
    add_sums(graph, terms, dealing.shares.samples, result, advice)
    return product


def _multiply(
    graph: Graph, work: StaticWork, dealing: Dealing, w: Tensor, s: Tensor, advice: str
) -> Terms:
    cells, cell = dealing.cells, dealing.cell
    row_size = dealing.samples * work.block
    sizes = cells.rows.count[cell] * row_size
    first = starts(sizes)[:-1]
    partials = graph.tensor("partials", (sizes.sum(),), work.dtype)
    out = partials.boxes(first[:, None], sizes[:, None])
    graph.map(out, dealing.tile)

    codelet, fields = _by_elements(work, dealing) if work.block == 1 else _by_blocks(work, dealing)
    if work.padded_batch > work.batch:
        codelet = replace(codelet, cost=_WithoutPadding(codelet).cost)
        real = np.minimum(dealing.samples, work.batch - dealing.first_sample)
        fields |= {"padded": dealing.samples, "real": real}
    with graph.compute_set(NAME, advice) as step:
        x, blocks = _panels(work, dealing, s), _blocks(dealing, w)
        step.add(codelet, dealing.tile, x=x, w=blocks, out=out, **fields)
    maker, used = pick(cells.rows.count, cell)
    return Terms(
        partials=partials,
        start=starts(row_size[maker])[:-1],
        tile=dealing.tile[maker],
        share=dealing.share[maker],
        row=cells.rows.line[used],
    )


def _by_blocks(work: StaticWork, dealing: Dealing) -> tuple[Codelet, dict[str, Any]]:
    """The codelet, and those of its fields that are not tensors."""
    cells = dealing.cells
    meta = meta_info.encode(cells.rows.of_block, cells.cols.of_block, cells.blocks, dealing.cell)
    return STATIC, {"meta": meta, "samples": dealing.samples, "block": work.block, "flip": False}


def _by_elements(work: StaticWork, dealing: Dealing) -> tuple[Codelet, dict[str, Any]]:
    cells = dealing.cells
    rows = element_tables.CellRows(cells.rows.count, cells.rows.blocks, cells.cols.of_block)
    meta = element_tables.encode(rows, cells.samples, work.dtype, dealing.cell)
    return STATIC_ELEMENTS, {"meta": meta, "z": dealing.samples}


def _panels(work: StaticWork, dealing: Dealing, s: Tensor) -> Regions:
    """For each tile, its share's samples of the panels that it needs."""
    cells = dealing.cells
    user, used = pick(cells.cols.count, dealing.cell)
    left = work.cols.order[cells.cols.line[used]] * work.block
    corner = np.column_stack([dealing.first_sample[user], left])
    shape = np.column_stack([dealing.samples[user], np.full_like(left, work.block)])
    return s.boxes(corner, shape).grouped(cells.cols.count[dealing.cell])


def _blocks(dealing: Dealing, w: Tensor) -> Regions:
    """For each tile, its blocks, in runs of [1, blocks, block, block]."""
    stretches = dealing.banded.stretches(dealing.cells.first, dealing.cells.blocks)
    corner = np.zeros((len(stretches.run), 4), np.int64)
    shape = np.tile(w[None].shape, (len(corner), 1))
    corner[:, 1], shape[:, 1] = stretches.stored_at, stretches.blocks
    in_cell = np.bincount(stretches.run)
    _, stretch = pick(in_cell, dealing.cell)
    return w[None].boxes(corner, shape)[stretch].grouped(in_cell[dealing.cell])
