"""What every operation shares whose kernel slides over images [batch, *field, channels].

The work is cut as a grid with those same axes, where the channels count in groups. A vertex reads
a *window* of the images: the inputs that its cell meets. The windows of neighbours overlap, and
those *halos* come through the exchange.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tileflow import Choice, Field, Graph, Regions, Tensor
from tileflow.columns import ceil_div, distinct, expand, starts
from tileflow.kernels.depthwise.axes import Axis, Parts
from tileflow.kernels.grids import Cells, Grid
from tileflow.numerics import WORKERS

BATCH = 0  # the grid's first axis. Its last is the channels.
REMEDY = "use more tiles, or a smaller batch"


@dataclass(frozen=True)
class Channels:
    """The runs of channels of all the vertices, a row for each. Each has regions of its own."""

    counts: np.ndarray  # [vertex]: how many it has
    vertex: np.ndarray
    tile: np.ndarray
    first: np.ndarray  # its first channel
    width: np.ndarray

    @staticmethod
    def by_group(cells: Cells, channels: int, lanes: int) -> "Channels":
        """A run for each of a cell's groups of so many lanes."""
        counts = cells.stop[:, -1] - cells.start[:, -1]
        vertex, nth = expand(counts)
        first = (cells.start[vertex, -1] + nth) * lanes
        width = np.minimum(lanes, channels - first)
        return Channels(counts, vertex, cells.tile[vertex], first, width)

    @staticmethod
    def by_cell(cells: Cells, channels: int, lanes: int) -> "Channels":
        """One run for all of a cell's groups."""
        vertex = np.arange(len(cells.tile))
        first, stop = cells.start[:, -1] * lanes, np.minimum(cells.stop[:, -1] * lanes, channels)
        return Channels(np.ones_like(vertex), vertex, cells.tile, first, stop - first)

    def regions(self, tensor: Tensor, start: np.ndarray, stop: np.ndarray) -> Regions:
        """A field of a tensor, from each vertex's bounds [vertex, axis] on its other axes."""
        first = np.column_stack([start[self.vertex], self.first])
        shape = np.column_stack([(stop - start)[self.vertex], self.width])
        return tensor.boxes(first, shape).grouped(self.counts)

    def in_cells(self, tensor: Tensor, cells: Cells) -> Regions:
        """A field of a tensor that has the grid's own sizes."""
        return self.regions(tensor, cells.start[:, :-1], cells.stop[:, :-1])

    def of_kernel(self, w: Tensor) -> Regions:
        """A field of weights [*field, channels], of which each vertex reads every tap."""
        corner = np.zeros((len(self.counts), w.ndim - 1), np.int64)
        return self.regions(w, corner, corner + w.shape[:-1])


@dataclass(frozen=True)
class Windows:
    """What each vertex reads of the images, and the geometry in which it does so."""

    cells: Cells
    parts: Sequence[Parts]  # of each axis of the field

    @staticmethod
    def of_outputs(grid: Grid, cells: Cells, axes: Sequence[Axis]) -> "Windows":
        """The windows of a grid that cuts the outputs."""
        parts = [axis.cut_outputs(part_bounds(grid, k)) for k, axis in enumerate(axes, 1)]
        return Windows(cells, parts)

    @property
    def images(self) -> np.ndarray:
        """How many each vertex has."""
        return np.asarray(self.cells.stop[:, BATCH] - self.cells.start[:, BATCH])

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each window's start and stop [vertex, axis] in the batch and the field."""
        start, stop = self.cells.start[:, :-1].copy(), self.cells.stop[:, :-1].copy()
        for k, parts in enumerate(self.parts, 1):
            place = self.cells.place[:, k]
            start[:, k], stop[:, k] = parts.start[place], parts.stop[place]
        return start, stop

    def tables(self, batch: np.ndarray, build: Callable[..., np.ndarray]) -> Field:
        """Each vertex's `build(batch, *axes)`. Vertices that are alike share a table."""
        kinds = [parts.kind[self.cells.place[:, k]] for k, parts in enumerate(self.parts, 1)]

        def table_of(vertex: int) -> np.ndarray:
            axes = (each.kinds[kind[vertex]] for each, kind in zip(self.parts, kinds, strict=True))
            return build(int(batch[vertex]), *axes)

        return shared_tables([batch, *kinds], table_of)

    def in_slices(self, choice: Choice, name: str) -> Iterator[tuple[str, "Windows"]]:
        """The name and the windows of each slice, in which every cell does some of its images."""
        for part in choice.split(name, self.images):
            start, stop = self.cells.start.copy(), self.cells.stop.copy()
            stop[:, BATCH] = start[:, BATCH] + part.stop
            start[:, BATCH] += part.start
            cells = self.cells._replace(start=start, stop=stop)
            yield part.name, replace(self, cells=cells).only(part.stop > part.start)

    def only(self, is_kept: np.ndarray) -> "Windows":
        return replace(self, cells=Cells(*(column[is_kept] for column in self.cells)))


def part_bounds(grid: Grid, which: int) -> np.ndarray:
    """Where the grid's parts of one axis begin, and where the last ends."""
    return np.asarray(np.arange(grid.parts[which] + 1) * grid.sizes[which] // grid.parts[which])


def shared_tables(keys: Sequence[np.ndarray], table_of: Callable[[int], np.ndarray]) -> Field:
    """A table for each vertex, built once for all those that agree in these columns."""
    examples, table_of_vertex = distinct(*keys)
    tables = [table_of(vertex) for vertex in examples]
    lengths = np.array([len(table) for table in tables])
    offsets = starts(lengths)
    return Field.table(np.concatenate(tables), lengths[table_of_vertex], offsets[table_of_vertex])


def for_each_table(tables: Field, function: Callable[[np.ndarray], Sequence[object]]) -> np.ndarray:
    """A function's value [vertex, ...] for each vertex's table. It is called once for each."""
    examples, table_of_vertex = distinct(tables.offset)
    values = [function(tables.arrays(vertex)[0]) for vertex in examples]
    return np.asarray(np.array(values)[table_of_vertex])


def map_images(graph: Graph, x: Tensor, grid: Grid, cells: Cells, channels: Channels) -> None:
    """Cut a free `x` by the same grid, which puts each part on the tile that uses it most."""
    if graph.may_place(x):
        place, parts = cells.place[:, :-1], grid.parts[:-1]
        start = place * x.shape[:-1] // parts
        stop = (place + 1) * x.shape[:-1] // parts
        graph.map(channels.regions(x, start, stop), channels.tile)


def refuse_if_hopeless(graph: Graph, inputs: Regions, channels: Channels) -> None:
    """A large kernel's windows hold each input many times over, which may be too much to plan."""
    held, _ = distinct(channels.tile, inputs.index.offset)
    graph.expect(int(inputs.index.size[held].sum()) * inputs.variable.dtype.itemsize)


def with_replicas(grid: Grid, replicas: int) -> Grid:
    """The whole machine's grid, where one chip was planned for so many equal parts of the batch."""
    factors = np.ones_like(grid.chips)
    factors[BATCH] = replicas
    return replace(grid, sizes=grid.sizes * factors, chips=grid.chips * factors)


class Stretches(NamedTuple):
    """A vertex's outputs as its workers share them. A *stretch* is one worker's part of a line."""

    worker: np.ndarray
    line: np.ndarray  # counted through the batch and all of the field's axes but the last
    start: np.ndarray  # along that last axis
    stop: np.ndarray

    @staticmethod
    def of(lines: int, width: int) -> "Stretches":
        """Each worker takes an even run of the outputs, as in PopLibs."""
        bounds = np.arange(WORKERS + 1) * (lines * width) // WORKERS
        first_line = bounds[:-1] // width
        touched = np.where(np.diff(bounds) > 0, ceil_div(bounds[1:], width) - first_line, 0)
        worker, nth = expand(touched)
        line = first_line[worker] + nth
        start = np.maximum(bounds[worker] - line * width, 0)
        return Stretches(worker, line, start, np.minimum(bounds[worker + 1] - line * width, width))


def most_stretches(lines: np.ndarray, width: np.ndarray) -> np.ndarray:
    """How many stretches the busiest worker has, at most."""
    share = ceil_div(lines * width, WORKERS)
    # Runs begin a whole number of sixths into a line, and the latest start reaches furthest.
    latest_start = width * (WORKERS - np.gcd(lines, WORKERS)) // WORKERS
    most = np.minimum(ceil_div(latest_start + share, width), share)
    return np.asarray(np.where(WORKERS % lines == 0, 1, most))


def labelled_like(out: Tensor, image: Tensor, axes: Sequence[Axis]) -> Tensor:
    """An axis that keeps its size and its stride keeps its labels. Any other gets a new name."""
    if not image.dims:
        return out
    is_unchanged = [axis.inputs == axis.outputs and axis.stride == 1 for axis in axes]
    kept = np.flatnonzero([True, *is_unchanged, True]).tolist()
    dims = [dim if axis in kept else f"out_{dim}" for axis, dim in enumerate(image.dims)]
    return out.labelled(dims, image.coords_along(*kept))
