"""The grids that a pooling can take, each with an estimate of its time and its memory.

A grid cuts the outputs, with the channels in vectors. Its vertices are judged as if they
were far from any edge of the image.
"""

import math
from collections.abc import Sequence

import numpy as np

from tileflow import Candidates, Estimate, Graph, Slicing, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.arrivals import (
    Arrivals,
    free_cell,
    lines_and_widths,
    usual_home,
    window_extents,
    with_few_cells,
)
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.windows import BATCH, most_stretches
from tileflow.kernels.grids import GridList, finest_grid, list_grids
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.worklists import ITEM_WORDS
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

WORD_MAX = 0xFFFF  # of an offset or a count in a worklist
MOST_CLEARED = 4095 * WORKERS  # vectors, beyond which the codelet's division by six may fail


def lanes_of(x: Tensor) -> int:
    """The channels in a vector."""
    return VECTOR_BYTES // x.dtype.itemsize


def grid_sizes(axes: Sequence[Axis], x: Tensor) -> list[int]:
    return [x.shape[0], *(axis.outputs for axis in axes), ceil_div(x.shape[-1], lanes_of(x))]


def check_limits(graph: Graph, axes: Sequence[Axis], x: Tensor) -> None:
    """Refuse a pooling that has no grid, without listing them all."""
    _within_limits(finest_grid(graph, grid_sizes(axes, x), BATCH, None), axes, graph)


def estimated(
    graph: Graph, axes: Sequence[Axis], x: Tensor, counted: costs.PoolingSlots, divides: bool
) -> Candidates:
    """The grids as candidates. If it `divides`, some vertices need a second step to do so."""
    grids = _within_limits(list_grids(graph, grid_sizes(axes, x), BATCH, None), axes, graph)
    grids = with_few_cells(grids, graph.target.tiles)
    turns, extents = grids.turns(graph.target.tiles), grids.extents
    images, vectors = extents[BATCH], extents[-1]
    outputs, taps = extents[:-1].prod(axis=0), math.prod(axis.taps for axis in axes)

    share = ceil_div(outputs, WORKERS)
    stretches = most_stretches(*lines_and_widths(grids)).max(axis=(0, 1))
    cleared = ceil_div(outputs * vectors, WORKERS)
    slots = counted.slots(cleared, stretches, stretches * taps, share * taps, vectors)
    arrivals = Arrivals(
        extents=window_extents(grids, axes),
        cell=free_cell(grids, x),
        channels=np.minimum(vectors * lanes_of(x), x.shape[-1]),
        regions=turns,
        itemsize=x.dtype.itemsize,
        home=usual_home(graph, x),
    )

    unused_bytes = vectors * VECTOR_BYTES - arrivals.channels * x.dtype.itemsize
    scratch_bytes = (arrivals.extents.prod(axis=0) + outputs) * unused_bytes
    table_bytes = WORKERS * stretches * (2 * ITEM_WORDS * taps + costs.BYTES_PER_STRETCH)
    division_cycles = turns * WORKERS * costs.division_slots(share * vectors, x.dtype.itemsize)
    return Candidates(
        options={"partition": grids.on_chip},
        main=arrivals.estimate(turns * WORKERS * slots, scratch_bytes=np.zeros_like(turns)),
        held_bytes=turns * (outputs * arrivals.channels * x.dtype.itemsize + table_bytes),
        slicing=Slicing(
            grains=images,
            bytes_per_grain=(arrivals.nbytes + scratch_bytes) // images,
            state_bytes=turns * costs.STATE_BYTES,
            regions=grids.on_chip.prod(axis=1),
        ),
        others=[Estimate(compute_cycles=division_cycles)] if divides else [],
    )


def _within_limits(grids: GridList, axes: Sequence[Axis], graph: Graph) -> GridList:
    """The grids whose lists, offsets and loops are short enough for the codelet."""
    extents = grids.extents
    stretches = most_stretches(lines=extents[:-2].prod(axis=0), width=extents[-2])
    items = stretches * float(math.prod(axis.taps for axis in axes))
    is_allowed = (
        (np.maximum(window_extents(grids, axes).prod(axis=0), items) <= WORD_MAX)
        & (extents.prod(axis=0) <= MOST_CLEARED)
        & (extents[-2] <= graph.target.max_repeat)
    )
    return grids.within_limits(is_allowed, None)
