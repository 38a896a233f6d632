"""Where SLIC can run, and its grids, each with an estimate of its time and its memory.

A grid cuts the outputs, with the channels in groups of 4, 8 or 16. Wider groups take slightly more
slots, but arrive in fewer fragments.
"""

from functools import reduce

import numpy as np

from tileflow import Candidates, Graph, Slicing, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise import slic_costs
from tileflow.kernels.depthwise.arrivals import (
    Arrivals,
    free_cell,
    lines_and_widths,
    usual_home,
    window_extents,
    with_few_cells,
)
from tileflow.kernels.depthwise.correlation import Correlation
from tileflow.kernels.depthwise.slic_worklists import (
    ENTRY_WORDS,
    FAULTY_LENGTH,
    LANES,
    TAPS,
    padded_height,
    padded_width,
)
from tileflow.kernels.depthwise.windows import BATCH, most_stretches
from tileflow.kernels.grids import GridList, finest_grid, list_grids
from tileflow.numerics import WORKERS

GROUP_WIDTHS = 16, 8, 4
OFFSET_MAX = 0xFFFF  # in positions, since an entry's words have 16 bits
ENTRIES_MAX = 4095 // ENTRY_WORDS  # in one worker's list


def obstacle(graph: Graph, correlation: Correlation, x: Tensor) -> str | None:
    """Why SLIC cannot compute a correlation, or None if it can."""
    down, across = correlation.down, correlation.across
    if correlation.sums_batch:
        return "a weight gradient"
    if max(down.spread, across.spread) > 1:
        return "the input gradient of a convolution that has a stride"
    if across.stride > 2:
        return f"a stride of {across.stride} along the width, where it has only 1 and 2"
    if across.dilation > 1 and across.taps > 1:
        return "a dilation along the width"
    if correlation.partials == np.float16 and graph.target.generation == 1:
        return "half partials on a Mk1"
    finest = finest_grid(graph, grid_sizes(correlation, x, LANES), BATCH, correlation.partition)
    if not _is_within_limits(finest, correlation, graph).any():
        return "vertices with more work than the codelet's limits allow"
    return None


def grid_sizes(correlation: Correlation, x: Tensor, group_width: int) -> list[int]:
    return [x.shape[0], *correlation.outputs, ceil_div(x.shape[-1], group_width)]


def estimated(graph: Graph, correlation: Correlation, x: Tensor) -> Candidates:
    """The grids for each width of group. A pinned partition counts groups of four."""
    has_choice = correlation.partials == np.float16 and correlation.partition is None
    widths = [w for w in GROUP_WIDTHS if w == LANES or (has_choice and w < 2 * x.shape[-1])]
    home = usual_home(graph, x)
    return reduce(
        Candidates.followed_by, (_of_width(graph, correlation, x, home, w) for w in widths)
    )


def _of_width(
    graph: Graph, correlation: Correlation, x: Tensor, home: np.ndarray | None, group_width: int
) -> Candidates:
    down, across, target = correlation.down, correlation.across, graph.target
    grids = list_grids(graph, grid_sizes(correlation, x, group_width), BATCH, correlation.partition)
    grids = grids.within_limits(_is_within_limits(grids, correlation, graph), correlation.partition)
    grids = with_few_cells(grids, target.tiles)
    turns, (images, rows, cols, groups) = grids.turns(target.tiles), grids.extents
    kind = slic_costs.Kind(
        partial_bytes=correlation.partials.itemsize,
        group_width=group_width,
        stride=across.stride,
        sub_kernels=down.taps * ceil_div(across.taps, TAPS),
    )
    arrivals = Arrivals(
        extents=window_extents(grids, (down, across)),
        cell=free_cell(grids, x),
        channels=np.full(len(turns), min(group_width, x.shape[-1])),
        regions=turns * groups,
        itemsize=x.dtype.itemsize,
        home=home,
    )

    outputs, lanes = images * rows * cols, groups * group_width
    padded = lanes * images * padded_height(down, rows) * padded_width(across, cols)
    zeros = padded - arrivals.nbytes // (turns * x.dtype.itemsize)
    lines = groups * arrivals.extents[:-1].prod(axis=0)
    fixed_cycles, work_cycles = _vertex_cycles(kind, grids)
    cycles = work_cycles + slic_costs.padding_cycles(target, zeros, lines)
    entries = WORKERS * most_stretches(images * rows, cols)

    weight_bytes = turns * lanes * kind.sub_kernels * TAPS * x.dtype.itemsize
    scratch_bytes = turns * padded * x.dtype.itemsize + kind.buffer_bytes(outputs)
    return Candidates(
        options={"partition": grids.on_chip, "group_width": np.full(len(turns), group_width)},
        main=arrivals.estimate(turns * cycles, scratch_bytes=weight_bytes),
        held_bytes=turns * lanes * outputs * kind.partial_bytes,
        slicing=Slicing(
            grains=images,
            bytes_per_grain=ceil_div(scratch_bytes, images),
            state_bytes=turns * kind.state_bytes(groups, entries),
            cycles_per_slice=turns * fixed_cycles,
            received_per_slice=weight_bytes,
            regions=grids.on_chip.prod(axis=1) * groups,
        ),
    )


def _vertex_cycles(kind: slic_costs.Kind, grids: GridList) -> tuple[np.ndarray, np.ndarray]:
    """The slowest vertex's cycles to start its launches, and those to run its stretches.

    The busiest worker's stretches are taken to be of one length.
    """
    groups, (lines, width) = grids.extents[-1], lines_and_widths(grids)
    share, stretches = ceil_div(lines * width, WORKERS), most_stretches(lines, width)
    if kind.group_width > LANES and kind.stride == 1:
        stretches = np.where(share == FAULTY_LENGTH * stretches, 2 * stretches, stretches)
    length = ceil_div(share, stretches)
    first, later = (
        (stretches * kind.stretch_slots(length, is_first)).max(axis=(0, 1))
        for is_first in (True, False)
    )
    start = np.full_like(groups, kind.counted.start)
    starting = WORKERS * kind.vertex_slots(start, start, groups).sum(axis=0)
    in_all = WORKERS * kind.vertex_slots(start + first, start + later, groups).sum(axis=0)
    return starting + kind.supervisor_cycles(groups), in_all - starting


def _is_within_limits(grids: GridList, correlation: Correlation, graph: Graph) -> np.ndarray:
    """Whether each grid's lists, offsets and loops are short enough for the codelet."""
    images, rows, cols, _ = grids.extents
    padded = images * padded_height(correlation.down, rows) * padded_width(correlation.across, cols)
    most_entries = 2 * (ceil_div(images * rows, WORKERS) + 1)  # if each had to be cut in two
    return np.asarray(
        (padded <= OFFSET_MAX) & (most_entries <= ENTRIES_MAX) & (cols <= graph.target.max_repeat)
    )
