"""The steps on either side of a product: transposing an operand, and summing partial results."""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Graph, Target, Tensor, TileflowError, Vertices
from tileflow.kernels import reduction, transpose
from tileflow.kernels.collectives import sum_partials
from tileflow.kernels.grids import check_slices
from tileflow.kernels.reduction_costs import GROUP_BYTES, REDUCE_ADD
from tileflow.kernels.transpose.costs import TRANSPOSE
from tileflow.kernels.vectors import dealt, joined, on_tiles_of, writes_joined
from tileflow.numerics import WORKERS

# Regions in all of a product's slices, at about 80 bytes of the host's memory each.
MAX_REGIONS, MISFIT_REGIONS = 2**27, 2**22
MISFIT_SLICES = 256
TILE_REGIONS = 10  # what a tile adds to the plan of each step, in regions


def slices_to_plan(graph: Graph, slices: int, regions: int, fits: bool) -> int:
    """Those slices of so many regions each, or fewer where the plan will only be a refusal."""
    regions += TILE_REGIONS * graph.target.total_tiles
    if not fits:
        return int(np.clip(MISFIT_REGIONS // regions, 1, min(slices, MISFIT_SLICES)))
    check_slices(graph, slices)
    if slices > (most := max(1, MAX_REGIONS // regions)):
        raise TileflowError(
            f"{slices:,} slices of this product are past the limit of {most:,} that can be "
            "planned; use a smaller product, or a larger target.tile_memory"
        )
    return slices


def on_each_chip(graph: Graph, weights: Tensor, ndim: int) -> Tensor:
    """Weights as [copies, ...]: either the only one, or one for each chip."""
    if weights.ndim == ndim + 1 and weights.shape[0] != graph.target.ipus:
        raise TileflowError(f"the first axis of {weights!r} must be the {graph.target.ipus} chips")
    return weights[None] if weights.ndim == ndim else weights


def laid_along(graph: Graph, x: Tensor, axis: int) -> Tensor:
    """`x` with the axis that a product sums innermost, as the unit takes it.

    If it lives the other way, each tile transposes what it holds into a copy. tileflow does not lay
    memory out, so only the cost shows that.
    """
    if graph.may_place(x) or x.strides[axis] == 1 or x.shape[axis] == 1:
        return x
    order = np.argsort(np.negative(x.strides), kind="stable")
    x = x.transpose(*order)
    out = graph.clone(f"{x.name} turned", x)
    tile, fields = on_tiles_of(graph, out, out=out, x=x)
    with graph.compute_set(f"turn {x.name}") as step:
        step.add(TURN, tile, **fields)
    return out.transpose(*np.argsort(order))


@writes_joined
def _turn(vertices: Vertices) -> None:
    (x, x_at), (out, out_at) = joined(vertices["x"]), joined(vertices["out"])
    for source, at, size in zip(x_at, out_at, vertices["out"].sizes(), strict=True):
        out[at : at + size] = x[source : source + size]


def _turn_cost(vertices: Vertices) -> Cost:
    """An estimate: the cost of block transposes of as many elements."""
    out = vertices["out"]
    pieces = dealt(-(-out.sizes() // (4 * transpose.depth(out.data.dtype))))
    slots = TRANSPOSE[out.data.itemsize].slots(blocks=1, chunks=pieces, block=4)
    return Cost(slots[:, None], busy_workers=np.count_nonzero(pieces, axis=1))


TURN = Codelet("Turn", _turn, _turn_cost, writes=("out",), reference=_turn)


def summed(
    graph: Graph, partials: Tensor, dtype: Any, cells: tuple[np.ndarray, ...], sharded: bool = False
) -> Tensor:
    """The sum of partials [on each chip, chips, rows, cols].

    `cells` are the tiles that made them, which partial each made, and the start and stop of its
    box. The tiles that share a box each sum some of its rows.
    """
    count, chips, *shape = partials.shape
    if chips > 1 or count == 1:
        return sum_partials(graph, partials, dtype, sharded=sharded)
    (tile, nth, start, stop), x = cells, partials[:, 0]
    for depth in reduction.stage_depths(count):
        # Those tiles are dealt evenly to the sums of this stage.
        section = nth * depth // count
        first, last = (-(-(section + k) * count // depth) for k in (0, 1))
        low, high = share_of(start, stop, nth - first, last - first)
        kept = (high > low).all(axis=1)
        section, low, size = section[kept], low[kept], (high - low)[kept]
        top, bottom = ((section + k) * x.shape[0] // depth for k in (0, 1))
        out = graph.tensor("sum", (depth, *shape), dtype if depth == 1 else x.dtype)
        graph.map(sums := out.boxes(np.c_[section, low], np.insert(size, 0, 1, axis=1)), tile[kept])
        with graph.compute_set(out.name) as step:
            terms = x.boxes(np.c_[top, low], np.c_[bottom - top, size])
            step.add(reduction.SUM, tile[kept], terms=terms, out=sums)
        x = out
    return x[0]


def share_of(start: np.ndarray, stop: np.ndarray, nth: Any, parts: Any) -> tuple[np.ndarray, ...]:
    """The start and stop of the nth of so many even parts of each box's rows."""
    low, high = start.copy(), stop.copy()
    low[:, 0], high[:, 0] = (
        start[:, 0] + (stop - start)[:, 0] * (nth + k) // parts for k in (0, 1)
    )
    return low, high


def summing_cycles(target: Target, depth: Any, rows: Any, cols: Any, itemsize: int) -> Any:
    """An estimate for `summed`, where each tile has made a box of so many rows and columns."""
    cycles, left = 0, depth
    for stages in 3, 2, 1:
        is_run = (depth > 1) & (reduction.stage_count(depth) >= stages)
        after = np.where(is_run, np.ceil(left ** (1 - 1 / stages)), left)
        terms, nbytes = np.ceil(left / after), np.ceil(rows / (depth // after)) * cols * itemsize
        groups = np.ceil(nbytes / (GROUP_BYTES * WORKERS))
        work = WORKERS * REDUCE_ADD[itemsize, itemsize].slots(groups, terms, target.generation)
        fixed = target.sync_cycles + target.vertex_cycles + target.copy_time(nbytes)
        cycles = cycles + is_run * (fixed + target.exchange_time(nbytes * terms, terms) + work)
        left = after
    return cycles
