"""The steps of a correlation by SLIC on a chosen grid: its mappings and its vertices."""

from functools import partial

import numpy as np

from tileflow import Choice, Graph, Tensor
from tileflow.columns import distinct
from tileflow.kernels.depthwise.correlation import COLS, ROWS, Correlation
from tileflow.kernels.depthwise.slic_arithmetic import SLIC
from tileflow.kernels.depthwise.slic_candidates import grid_sizes
from tileflow.kernels.depthwise.slic_worklists import padded_height, padded_width, worklists
from tileflow.kernels.depthwise.windows import (
    BATCH,
    REMEDY,
    Channels,
    Windows,
    map_images,
    refuse_if_hopeless,
    with_replicas,
)
from tileflow.kernels.grids import Grid, among_chips


def correlate(
    graph: Graph, correlation: Correlation, choice: Choice, x: Tensor, w: Tensor
) -> Tensor:
    """Emit the steps, and return their result in the type of the partials."""
    down, across, group_width = correlation.down, correlation.across, int(choice["group_width"])
    sizes = np.array(grid_sizes(correlation, x, group_width))
    grid = Grid(sizes, among_chips(graph, sizes, BATCH), np.array(choice["partition"]))
    cells = grid.cells(graph.target.tiles)
    windows = Windows.of_outputs(grid, cells, (down, across))
    channels = Channels.by_group(cells, x.shape[-1], group_width)
    if not choice.fits:
        refuse_if_hopeless(graph, channels.regions(x, *windows.bounds), channels)

    out = graph.tensor(correlation.name, correlation.result_shape(x), correlation.partials)
    graph.map(channels.in_cells(out, cells), channels.tile)
    map_images(graph, x, grid, cells, channels)
    if graph.may_place(w):  # each group goes to the first tile that uses it
        first_uses, _ = distinct(channels.first)
        graph.map(channels.of_kernel(w)[first_uses], channels.tile[first_uses])

    name = f"conv {correlation.name}"
    for step_name, part in windows.in_slices(choice, name):
        channels = Channels.by_group(part.cells, x.shape[-1], group_width)
        extent = part.cells.stop - part.cells.start
        with graph.compute_set(step_name, REMEDY) as step:
            step.add(
                SLIC,
                part.cells.tile,
                x=channels.regions(x, *part.bounds),
                w=channels.of_kernel(w),
                out=channels.in_cells(out, part.cells),
                lists=part.tables(part.images, partial(worklists, group_width=group_width)),
                top=_padding_before(part, ROWS),
                left=_padding_before(part, COLS),
                height=padded_height(down, extent[:, ROWS]),
                width=padded_width(across, extent[:, COLS]),
                stride=across.stride,
                dilation=down.dilation,
                flip=down.flip,
                group_width=group_width,
            )
    whole = with_replicas(grid, correlation.batch // x.shape[0])
    whole.record(graph, name, method="slic", group_width=group_width, slices=choice.slices)
    return out


def _padding_before(windows: Windows, which: int) -> np.ndarray:
    """The zeros before each vertex's first input, along the rows or the columns."""
    parts = windows.parts[which - 1]
    by_kind = np.array([axis.pad for axis in parts.kinds])
    return np.asarray(by_kind[parts.kind[windows.cells.place[:, which]]])
