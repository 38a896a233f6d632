"""The gradients of gathering, joining and padding."""

import math
from collections.abc import Iterator

import numpy as np

from tileflow import Backward, Graph, Operation, Tensor, kernels
from tileflow.columns import starts
from tileflow.kernels.elementwise.gradients import summed_to
from tileflow.kernels.gradient_tensors import copied_beside
from tileflow.kernels.indexing.copying import Mode, source_index
from tileflow.kernels.indexing.scatter import ScatterAdd

Widths = tuple[tuple[int, int], ...]


def of_gather(axis: int, backward: Backward) -> list[Tensor | None]:
    graph, (table, indices), grad = backward.graph, backward.operands, backward.grad
    if not grad.size:
        return [None, None]
    index_axes = range(axis, axis + indices.ndim)
    updates = grad.transpose(*index_axes, *(k for k in range(grad.ndim) if k not in index_axes))
    sums = _scattered(graph, updates, indices.reshape(-1), table.shape[axis])
    sums = sums.reshape(table.shape[axis], *table.shape[:axis], *table.shape[axis + 1 :])
    sums = sums.transpose(*range(1, axis + 1), 0, *range(axis + 1, table.ndim))
    return [copied_beside(graph, sums, table), None]


def of_flat_gather(
    flattening: Operation, row_shape: tuple[int, ...], backward: Backward
) -> list[Tensor | None]:
    """`flattening` is the operation that turns the indices into numbers of rows."""
    graph, (x, indices), grad = backward.graph, backward.operands, backward.grad
    if not grad.size:
        return [None, None]
    rows = graph.apply(flattening, indices)
    sums = _scattered(graph, grad, rows, x.size // math.prod(row_shape))
    return [copied_beside(graph, sums.reshape(x.shape), x), None]


def _scattered(graph: Graph, updates: Tensor, indices: Tensor, rows: int) -> Tensor:
    sums: Tensor = graph.apply(ScatterAdd(rows), updates.reshape(indices.size, -1), indices)
    return sums


def of_concatenate(axis: int, backward: Backward) -> list[Tensor]:
    bounds = starts(np.array([part.shape[axis] for part in backward.operands])).tolist()
    return [_along(backward.grad, axis, slice(*bounds[k : k + 2])) for k in range(len(bounds) - 1)]


def of_broadcast(backward: Backward) -> list[Tensor]:
    return [summed_to(backward.graph, backward.grad, backward.operands[0])]


def of_pad(widths: Widths, mode: Mode, backward: Backward) -> list[Tensor | None]:
    graph, grad, (x, *constant) = backward.graph, backward.grad, backward.operands
    borders = []
    for axis, (before, after) in enumerate(widths):
        end = before + x.shape[axis]
        if mode == Mode.CONSTANT:
            borders += [_along(grad, axis, slice(before)), _along(grad, axis, slice(end, None))]
            grad = _along(grad, axis, slice(before, end))
        elif before or after:
            grad = _folded(graph, grad, axis, range(before, end), mode)
    if not constant:
        return [grad]
    if not backward.wanted[1]:
        return [grad, None]
    totals = [summed_to(graph, border, constant[0]) for border in borders if border.size]
    return [grad, sum(totals[1:], totals[0]) if totals else None]


def _folded(graph: Graph, grad: Tensor, axis: int, inside: range, mode: Mode) -> Tensor:
    """The part of a gradient that is `inside` along an axis, plus that of each copy outside."""
    middle = _along(grad, axis, slice(inside.start, inside.stop))
    total = copied_beside(graph, middle, middle)
    for outside in range(inside.start), range(inside.stop, grad.shape[axis]):
        source = source_index(mode, np.array(outside) - inside.start, np.array(len(inside)))
        for first, stop in _runs(source):
            copies = _along(grad, axis, slice(outside.start + first, outside.start + stop))
            ends = int(source[first]), int(source[stop - 1])
            originals = _along(total, axis, slice(min(ends), max(ends) + 1))
            if ends[0] > ends[1]:
                copies = _along(copies, axis, slice(None, None, -1))
            kernels.add(graph, originals, summed_to(graph, copies, originals), in_place=True)
    return total


def _runs(indices: np.ndarray) -> Iterator[tuple[int, int]]:
    """The bounds of runs that each stay at one index, or rise or fall by one at every step."""
    first = 0
    while first < len(indices):
        steps = np.diff(indices[first:])
        is_in_run = (steps == steps[:1]) & (np.abs(steps) <= 1)
        stop = first + 1 + int(np.cumprod(is_in_run).sum())
        yield first, stop
        first = stop


def _along(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(slice(None),) * axis + (part,)]
