"""The step of a correlation by VMAC on a chosen grid: its mappings and its vertices."""

import numpy as np

from tileflow import Choice, Graph, Regions, Tensor
from tileflow.kernels.depthwise.arithmetic import LANES, VMAC
from tileflow.kernels.depthwise.axes import Axis, Parts
from tileflow.kernels.depthwise.correlation import BATCH, COLS, GROUPS, ROWS, Correlation
from tileflow.kernels.depthwise.windows import (
    REMEDY,
    Channels,
    Windows,
    map_images,
    part_bounds,
    refuse_if_hopeless,
    with_replicas,
)
from tileflow.kernels.depthwise.worklists import worklists
from tileflow.kernels.grids import Cells, Grid, among_chips


def correlate(
    graph: Graph, correlation: Correlation, choice: Choice, x: Tensor, w: Tensor
) -> Tensor:
    """Emit the step, and return its result in the type of the partials.

    If the batch is summed, that is the partial sums [on each chip, chips, height, width, channels].
    """
    sizes = np.array(correlation.grid_sizes(x))
    grid = Grid(sizes, among_chips(graph, sizes, BATCH), np.array(choice["partition"]))
    cells = grid.cells(graph.target.tiles)
    channels = Channels.by_group(cells, x.shape[-1], LANES)
    rows = _cut(correlation, correlation.down, grid, ROWS)
    cols = _cut(correlation, correlation.across, grid, COLS)
    windows = Windows(cells, (rows, cols))
    inputs = channels.regions(x, *windows.bounds)
    if not choice.fits:
        refuse_if_hopeless(graph, inputs, channels)

    images = windows.images
    if correlation.sums_batch:
        batch, depth = np.ones_like(images), images
        weights = channels.in_cells(w, cells)
        out, results = _partial_sums(graph, correlation, grid, cells, channels, x)
    else:
        batch, depth = images, np.ones_like(images)
        weights = channels.of_kernel(w)
        out = graph.tensor(correlation.name, correlation.result_shape(x), correlation.partials)
        results = channels.in_cells(out, cells)

    map_images(graph, x, grid, cells, channels)
    if graph.may_place(w):  # each part goes to the first tile that uses it
        first_uses, _ = weights.index.distinct()
        graph.map(weights[first_uses], channels.tile[first_uses])
    graph.map(results, channels.tile)

    in_step, tap_step = correlation.across.steps
    with graph.compute_set(f"conv {correlation.name}", REMEDY) as step:
        step.add(
            VMAC,
            cells.tile,
            x=inputs,
            w=weights,
            out=results,
            lists=windows.tables(batch, worklists),
            depth=depth,
            in_step=in_step,
            tap_step=tap_step,
        )
    with_replicas(grid, correlation.batch // x.shape[0]).record(graph, step.name)
    return out


def _cut(correlation: Correlation, axis: Axis, grid: Grid, which: int) -> Parts:
    """The rows or the columns, in the parts that the grid has along that axis."""
    bounds = part_bounds(grid, which)
    return axis.cut_taps(bounds) if correlation.sums_batch else axis.cut_outputs(bounds)


def _partial_sums(
    graph: Graph, correlation: Correlation, grid: Grid, cells: Cells, channels: Channels, x: Tensor
) -> tuple[Tensor, Regions]:
    """A tensor with a partial sum for each place in the grid but the groups, and its regions."""
    on_chip, chips = grid.on_chip[:GROUPS], grid.chips[:GROUPS]
    chip_place, local_place = np.divmod(cells.place[:, :GROUPS], on_chip)
    shape = on_chip.prod(), chips.prod(), *correlation.result_shape(x)
    partials = graph.tensor(f"{correlation.name} partials", shape, correlation.partials)

    start = np.zeros((len(cells.tile), 4), np.int64)
    start[:, 0] = np.ravel_multi_index(local_place.T, on_chip)
    start[:, 1] = np.ravel_multi_index(chip_place.T, chips)
    stop = start + np.array([1, 1, *correlation.outputs])
    return partials, channels.regions(partials, start, stop)
