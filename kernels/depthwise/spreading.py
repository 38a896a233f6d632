"""The step of a correlation on a chosen grid: its mappings, its vertices and their worklists.

A vertex reads a *window* of `x`: the inputs that its cell meets. The windows of neighbours overlap,
and those *halos* come through the exchange.
"""

from dataclasses import dataclass, replace

import numpy as np

from tileflow import Choice, Field, Graph, Regions, Tensor
from tileflow.columns import distinct, expand, starts
from tileflow.kernels.depthwise.arithmetic import LANES, VMAC
from tileflow.kernels.depthwise.axes import Axis, Parts
from tileflow.kernels.depthwise.correlation import BATCH, COLS, GROUPS, ROWS, Correlation
from tileflow.kernels.depthwise.worklists import worklists
from tileflow.kernels.grids import Cells, Grid, among_chips


@dataclass(frozen=True)
class _Channels:
    """The groups of channels of all the vertices, a row for each. Each has regions of its own."""

    counts: np.ndarray  # [vertex]: how many it has
    vertex: np.ndarray
    tile: np.ndarray
    first: np.ndarray  # its first channel
    width: np.ndarray

    @staticmethod
    def of(cells: Cells, channels: int) -> "_Channels":
        counts = cells.stop[:, GROUPS] - cells.start[:, GROUPS]
        vertex, nth = expand(counts)
        first = (cells.start[vertex, GROUPS] + nth) * LANES
        width = np.minimum(LANES, channels - first)
        return _Channels(counts, vertex, cells.tile[vertex], first, width)

    def regions(self, tensor: Tensor, start: np.ndarray, stop: np.ndarray) -> Regions:
        """A field of a tensor, from each vertex's bounds [vertex, axis] on its other axes."""
        first = np.column_stack([start[self.vertex], self.first])
        shape = np.column_stack([(stop - start)[self.vertex], self.width])
        return tensor.boxes(first, shape).grouped(self.counts)


@dataclass(frozen=True)
class _Windows:
    """What each vertex reads of `x`, and the geometry in which it does so."""

    cells: Cells
    rows: Parts
    cols: Parts

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each window's start and stop [vertex, axis] in the batch, the rows and the columns."""
        cells, rows, cols = self.cells, self.rows, self.cols
        row, col = cells.place[:, ROWS], cells.place[:, COLS]
        start = np.column_stack([cells.start[:, BATCH], rows.start[row], cols.start[col]])
        stop = np.column_stack([cells.stop[:, BATCH], rows.stop[row], cols.stop[col]])
        return start, stop

    def tables(self, batch: np.ndarray) -> Field:
        """Each vertex's worklists, for so many images. Vertices that are alike share a table."""
        down = self.rows.kind[self.cells.place[:, ROWS]]
        across = self.cols.kind[self.cells.place[:, COLS]]
        examples, table_of_vertex = distinct(batch, down, across)
        tables = [
            worklists(batch[vertex], self.rows.kinds[down[vertex]], self.cols.kinds[across[vertex]])
            for vertex in examples
        ]
        lengths = np.array([len(table) for table in tables])
        offsets = starts(lengths)
        return Field.table(
            np.concatenate(tables), lengths[table_of_vertex], offsets[table_of_vertex]
        )


def correlate(
    graph: Graph, correlation: Correlation, choice: Choice, x: Tensor, w: Tensor
) -> Tensor:
    """Emit the step, and return its result in the type of the partials.

    If the batch is summed, that is the partial sums [on each chip, chips, height, width, channels].
    """
    sizes = np.array(correlation.grid_sizes(x))
    grid = Grid(sizes, among_chips(graph, sizes, BATCH), np.array(choice["partition"]))
    cells = grid.cells(graph.target.tiles)
    channels = _Channels.of(cells, x.shape[-1])
    windows = _Windows(
        cells,
        rows=_cut(correlation, correlation.down, grid, ROWS),
        cols=_cut(correlation, correlation.across, grid, COLS),
    )
    inputs = channels.regions(x, *windows.bounds)
    if not choice.fits:
        _refuse_if_hopeless(graph, inputs, channels)

    images = cells.stop[:, BATCH] - cells.start[:, BATCH]
    in_cells = cells.start[:, :GROUPS], cells.stop[:, :GROUPS]
    if correlation.sums_batch:
        batch, depth = np.ones_like(images), images
        weights = channels.regions(w, *in_cells)
        out, results = _partial_sums(graph, correlation, grid, cells, channels, x)
    else:
        batch, depth = images, np.ones_like(images)
        corner = np.zeros((len(images), 2), np.int64)
        weights = channels.regions(w, corner, corner + w.shape[:2])
        out = graph.tensor(correlation.name, correlation.result_shape(x), correlation.partials)
        results = channels.regions(out, *in_cells)

    _map_images(graph, x, grid, cells, channels)
    if graph.may_place(w):  # each part goes to the first tile that uses it
        first_uses, _ = weights.index.distinct()
        graph.map(weights[first_uses], channels.tile[first_uses])
    graph.map(results, channels.tile)

    in_step, tap_step = correlation.across.steps
    remedy = "use more tiles, or a smaller batch"
    with graph.compute_set(f"conv {correlation.name}", remedy) as step:
        step.add(
            VMAC,
            cells.tile,
            x=inputs,
            w=weights,
            out=results,
            lists=windows.tables(batch),
            depth=depth,
            in_step=in_step,
            tap_step=tap_step,
        )
    _with_replicas(grid, correlation.batch // x.shape[0]).record(graph, step.name)
    return out


def _refuse_if_hopeless(graph: Graph, inputs: Regions, channels: _Channels) -> None:
    """A large kernel's windows hold each input many times over, which may be too much to plan."""
    held, _ = distinct(channels.tile, inputs.index.offset)
    graph.expect(int(inputs.index.size[held].sum()) * inputs.variable.dtype.itemsize)


def _cut(correlation: Correlation, axis: Axis, grid: Grid, which: int) -> Parts:
    """The rows or the columns, in the parts that the grid has along that axis."""
    bounds = np.arange(grid.parts[which] + 1) * grid.sizes[which] // grid.parts[which]
    return axis.cut_taps(bounds) if correlation.sums_batch else axis.cut_outputs(bounds)


def _partial_sums(
    graph: Graph, correlation: Correlation, grid: Grid, cells: Cells, channels: _Channels, x: Tensor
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


def _map_images(graph: Graph, x: Tensor, grid: Grid, cells: Cells, channels: _Channels) -> None:
    """Cut a free `x` by the same grid, which puts each part on the tile that uses it most."""
    if graph.may_place(x):
        place, parts = cells.place[:, :GROUPS], grid.parts[:GROUPS]
        start = place * x.shape[:GROUPS] // parts
        stop = (place + 1) * x.shape[:GROUPS] // parts
        graph.map(channels.regions(x, start, stop), channels.tile)


def _with_replicas(grid: Grid, replicas: int) -> Grid:
    """The whole machine's grid, where one chip was planned for so many equal parts of the batch."""
    factors = np.ones_like(grid.chips)
    factors[BATCH] = replicas
    return replace(grid, sizes=grid.sizes * factors, chips=grid.chips * factors)
