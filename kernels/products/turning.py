"""Turning an operand of a product, so that the axis that is summed lies innermost in memory."""

import numpy as np

from tileflow import Codelet, Cost, Graph, Tensor, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.rearrangement.costs import worker_slots
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, joined, on_tiles_of, writes_joined

SIDE = 16  # of the square matrices in which a tile is taken to transpose what it holds


def laid_along(graph: Graph, x: Tensor, axis: int) -> Tensor:
    """`x` with an axis innermost, which is how the AMP unit takes the axis that it sums.

    If `x` lives the other way, each tile transposes what it holds into a copy. tileflow does not
    lay memory out, so the copy has the same order, and only its cost shows the transpose.
    """
    if graph.may_place(x) or x.strides[axis] == 1 or x.shape[axis] == 1:
        return x
    memory_order = np.argsort(np.negative(x.strides), kind="stable")
    stored = x.transpose(*memory_order)
    turned = graph.clone(f"{x.name} turned", stored)
    tile, fields = on_tiles_of(graph, turned, out=turned, x=stored)
    with graph.compute_set(f"turn {x.name}") as step:
        step.add(TURN, tile, **fields)
    return turned.transpose(*np.argsort(memory_order))


def has_innermost(x: Tensor, axis: int) -> bool:
    """Whether most of a mapped tensor lies along an axis in memory, a vector or more at a time."""
    if x.shape[axis] == 1:
        return True
    _, _, shape, axes = x.homes_by_address()
    sizes = np.take_along_axis(shape, axes, axis=1)
    is_inside = np.arange(x.ndim) > np.argmax(axes == axis, axis=1)[:, None]
    is_innermost = np.where(is_inside, sizes, 1).prod(axis=1) == 1
    is_long = shape[:, axis] >= min(VECTOR_BYTES // x.dtype.itemsize, x.shape[axis])
    return bool(2 * shape[is_innermost & is_long].prod(axis=1).sum() > x.size)


@writes_joined
def _turn(vertices: Vertices) -> None:
    x, x_starts = joined(vertices["x"])
    out, out_starts = joined(vertices["out"])
    for x_at, out_at, size in zip(x_starts, out_starts, vertices["out"].sizes(), strict=True):
        out[out_at : out_at + size] = x[x_at : x_at + size]


def _turn_cost(vertices: Vertices) -> Cost:
    """An estimate: PopLibs' fast transposes of as many elements."""
    out = vertices["out"]
    matrices = dealt(ceil_div(out.sizes(), SIDE * SIDE))
    slots = worker_slots(out.data.itemsize, True, matrices, SIDE, SIDE)
    return Cost(slots[:, None], busy_workers=np.count_nonzero(matrices, axis=1))


TURN = Codelet("Turn", _turn, _turn_cost, writes=("out",), aligned=("x", "out"), reference=_turn)
