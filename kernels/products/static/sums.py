"""The steps that make the result from the partials, as `groups.py` plans them.

1. A sum of one term is only moved to its place.
2. All the others are added up in one compute set, in which rows without blocks are cleared too.
3. What a vertex could not write straight to the result is moved there.

PopLibs would take two stages over a group that is more than 64 deep. Here it takes one.
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Graph, Regions, Tensor, Vertices
from tileflow.columns import starts, total
from tileflow.kernels.elementwise.arithmetic import FILL
from tileflow.kernels.products.static.groups import (
    SumVertices,
    Terms,
    groups_of,
    summing_vertices,
)
from tileflow.kernels.products.static.layouts import Panels
from tileflow.kernels.products.static.ranges import Ranges, interval_of
from tileflow.kernels.reduction.strided import STRIDED_SUM
from tileflow.kernels.vectors import joined, writes_joined


def add_sums(graph: Graph, terms: Terms, samples: np.ndarray, result: Panels, advice: str) -> None:
    """Add the steps, for shares of so many `samples`. `advice` is for a refusal."""
    groups, first_empty_row = groups_of(terms, samples, result), int(terms.row.max()) + 1
    if groups[0].depth == 1:
        single = groups[0]
        with graph.compute_set("move single partials", advice) as step:
            _move(
                step, terms.partials, single.term_start[:, 0], single.position, single.size, result
            )
    if groups[-1].depth > 1:
        vertices = summing_vertices(graph.target, groups, result)
        _sum(graph, vertices, terms.partials, result, first_empty_row, advice)
    elif first_empty_row < len(result.order):
        with graph.compute_set("clear empty rows", advice) as step:
            _clear(step, result, first_empty_row)


def _sum(
    graph: Graph,
    vertices: SumVertices,
    partials: Tensor,
    result: Panels,
    first_empty_row: int,
    advice: str,
) -> None:
    tile, reads, makes = vertices.tile, vertices.reads, vertices.makes
    in_place = _are_in_place(vertices, result)
    away = makes[~in_place[makes.owner]]
    sizes = total(away.owner, away.size, len(tile))[~in_place]
    sums = graph.tensor("sums", (sizes.sum(),), partials.dtype)
    to_move = sums.boxes(starts(sizes)[:-1, None], sizes[:, None])
    graph.map(to_move, tile[~in_place])

    with graph.compute_set("sum partials", advice) as step:
        for chosen, out in (
            (in_place, result.field(makes[in_place[makes.owner]])),
            (~in_place, to_move),
        ):
            terms = _field(partials, reads[chosen[reads.owner]])
            step.add(STRIDED_SUM, tile[chosen], terms=terms, out=out)
        _clear(step, result, first_empty_row)
    if len(away):
        with graph.compute_set("move sums", advice) as step:
            _move(step, sums, starts(away.size)[:-1], away.start, away.size, result)


def _are_in_place(vertices: SumVertices, result: Panels) -> np.ndarray:
    """Whether each vertex makes one run of the result, which lives on its own tile."""
    makes = vertices.makes
    first_home, last_home = (interval_of(result.bounds, at) for at in (makes.start, makes.stop - 1))
    is_at_home = (first_home == vertices.tile[makes.owner]) & (last_home == first_home)
    return np.asarray((np.bincount(makes.owner) == 1) & (np.bincount(makes.owner, is_at_home) == 1))


def _move(step: Any, source: Tensor, start: Any, position: Any, size: Any, result: Panels) -> None:
    """Add vertices to a compute set that bring runs of a vector to positions in the result."""
    order = np.argsort(position)
    run, held = result.held(position[order], (position + size)[order])
    shift = (start - position)[order[run]]
    reads = Ranges(held.owner, held.start + shift, held.stop + shift)
    x, out = _field(source, reads.merged()), result.field(held.merged())
    step.add(DELIVER, np.unique(held.owner), x=x, out=out)


def _clear(step: Any, result: Panels, first_row: int) -> None:
    """Add vertices to a compute set that clear the result's last panels, which have no blocks.

    PopSparse means to do so, but leaves the step out of its program.
    """
    start, stop = first_row * result.panel_size, result.tensor.size
    if start < stop:
        _, held = result.held(np.array([start]), np.array([stop]))
        step.add(FILL, held.owner, value=0.0, out=result.field(held))


def _field(vector: Tensor, ranges: Ranges) -> Regions:
    """For vertices that each own some consecutive ranges of a vector."""
    counts = np.bincount(ranges.owner)
    return vector.boxes(ranges.start[:, None], ranges.size[:, None]).grouped(counts[counts > 0])


@writes_joined
def _deliver(vertices: Vertices) -> None:
    (x, x_starts), (out, out_starts) = joined(vertices["x"]), joined(vertices["out"])
    for x_at, out_at, size in zip(x_starts, out_starts, vertices["out"].sizes(), strict=True):
        out[out_at : out_at + size] = x[x_at : x_at + size]


def _delivery_cost(vertices: Vertices) -> Cost:
    """It stands for a plain copy, so its whole cost is that of gathering `x`."""
    return Cost(slots=0, busy_workers=0)


DELIVER = Codelet(
    "Deliver", _deliver, _delivery_cost, writes=("out",), gathers=("x",), reference=_deliver
)
