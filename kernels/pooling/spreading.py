"""The steps of a pooling on a chosen grid: its mappings and its vertices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tileflow import Choice, Field, Graph, Tensor, numerics
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.windows import (
    BATCH,
    REMEDY,
    Channels,
    Windows,
    map_images,
    part_bounds,
    refuse_if_hopeless,
    shared_tables,
)
from tileflow.kernels.grids import Cells, Grid, among_chips
from tileflow.kernels.pooling.arithmetic import MAX_POOLING, SUM_POOLING
from tileflow.kernels.pooling.candidates import grid_sizes, lanes_of
from tileflow.kernels.pooling.division import DIVISION
from tileflow.kernels.pooling.worklists import worklists


@dataclass(frozen=True)
class Divisors:
    """An average's divisors. That of an output is the product of a count along each axis."""

    counts: Sequence[np.ndarray]  # for each axis, an entry for each output
    grid: Grid
    dtype: np.dtype

    def common(self, cells: Cells) -> np.ndarray:
        """The divisor that all of a cell's outputs share, or 0 if they differ."""
        common = np.ones(len(cells.tile), np.int64)
        for k, counts in enumerate(self.counts, 1):
            first = part_bounds(self.grid, k)[:-1]
            least, most = np.minimum.reduceat(counts, first), np.maximum.reduceat(counts, first)
            common *= np.where(least == most, most, 0)[cells.place[:, k]]
        return common

    def scales(self, cells: Cells) -> np.ndarray:
        """What each cell multiplies its inputs by, which is 1 if it must divide afterwards."""
        return self._rounded(1 / np.maximum(self.common(cells), 1)).astype(np.float32)

    def tables(self, cells: Cells) -> Field:
        """Each cell's divisors for one image."""
        pieces, kinds = [], []
        for k, counts in enumerate(self.counts, 1):
            parts = np.split(counts, part_bounds(self.grid, k)[1:-1])
            _, kind = np.unique([part.tobytes() for part in parts], return_inverse=True)
            pieces.append(parts)
            kinds.append(kind[cells.place[:, k]])

        def table_of(cell: int) -> np.ndarray:
            counts = (parts[cells.place[cell, k]] for k, parts in enumerate(pieces, 1))
            return self._rounded(reduce(np.multiply.outer, counts).ravel())

        return shared_tables(kinds, table_of)

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return numerics.to_half(values) if self.dtype == np.float16 else numerics.to_float(values)


def chosen_grid(graph: Graph, choice: Choice, axes: Sequence[Axis], x: Tensor) -> Grid:
    sizes = np.array(grid_sizes(axes, x))
    return Grid(sizes, among_chips(graph, sizes, BATCH), np.array(choice["partition"]))


def pool(
    graph: Graph,
    choice: Choice,
    axes: Sequence[Axis],
    x: Tensor,
    out: Tensor,
    counts: Sequence[np.ndarray] | None,
) -> None:
    """Map `out`, and fill it with averages that have these `counts`, or else with maxima."""
    grid = chosen_grid(graph, choice, axes, x)
    divisors = None if counts is None else Divisors(counts, grid, x.dtype)
    cells = grid.cells(graph.target.tiles)
    windows, channels = Windows.of_outputs(grid, cells, axes), _channels(cells, x)
    if not choice.fits:
        refuse_if_hopeless(graph, channels.regions(x, *windows.bounds), channels)
    map_images(graph, x, grid, cells, channels)
    graph.map(channels.in_cells(out, cells), channels.tile)

    for name, part in windows.in_slices(choice, out.name):
        channels = _channels(part.cells, x)
        with graph.compute_set(name, REMEDY) as step:
            step.add(
                SUM_POOLING if divisors else MAX_POOLING,
                part.cells.tile,
                x=channels.regions(x, *part.bounds),
                out=channels.in_cells(out, part.cells),
                lists=part.tables(part.images, worklists),
                stride=axes[-1].stride,
                **({"scale": divisors.scales(part.cells)} if divisors else {}),
            )
    if divisors:
        _divide(graph, windows.only(divisors.common(cells) == 0).cells, divisors, out)


def _divide(graph: Graph, cells: Cells, divisors: Divisors, out: Tensor) -> None:
    """Finish the cells that could not scale their inputs, if there are any."""
    if len(cells.tile):
        sums = _channels(cells, out).in_cells(out, cells)
        with graph.compute_set(f"{out.name} division") as step:
            step.add(DIVISION, cells.tile, out=sums, divisors=divisors.tables(cells))


def _channels(cells: Cells, images: Tensor) -> Channels:
    return Channels.by_cell(cells, images.shape[-1], lanes_of(images))
