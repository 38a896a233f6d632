"""How PopSparse stores and maps the operands and the result.

A dense tensor [batch, features] is stored a *panel* after another, where a panel is all the samples
of the features of one block. That order is dealt evenly to all the tiles, whatever the plan. The
blocks are stored band by band.
"""

import math
from dataclasses import dataclass

import numpy as np

from tileflow import Graph, Regions, Tensor
from tileflow.columns import ceil_div, split_evenly
from tileflow.kernels.elementwise.operation import fill
from tileflow.kernels.products.static.dealing import Dealing
from tileflow.kernels.products.static.ranges import Ranges, cut_at, interval_of
from tileflow.kernels.products.static.work import StaticWork


@dataclass(frozen=True)
class Panels:
    """A dense tensor in PopSparse's layout. An element's *position* is its place in that order."""

    tensor: Tensor  # [batch, features], both padded
    block: int
    order: np.ndarray  # of the panels
    bounds: np.ndarray  # [tiles in use + 1]: the positions that each tile holds

    @staticmethod
    def mapped(graph: Graph, work: StaticWork, tensor: Tensor, order: np.ndarray) -> "Panels":
        """Give a tensor the layout."""
        grain = work.sample_grain * work.feature_grain
        bounds = split_evenly(tensor.size, grain, graph.target.tiles, minimum=1)
        panels = Panels(tensor, work.block, order, bounds)
        tile, regions = panels.regions(bounds[:-1], bounds[1:])
        graph.map(regions, tile)
        return panels

    @property
    def panel_size(self) -> int:
        return self.tensor.shape[0] * self.block

    def held(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, Ranges]:
        """Ranges of positions as tiles hold them, and the range that each piece is part of."""
        parent, start, stop = cut_at(self.bounds, start, stop)
        return parent, Ranges(interval_of(self.bounds, start), start, stop)

    def field(self, ranges: Ranges) -> Regions:
        """For vertices that each own some consecutive ranges of positions."""
        parent, regions = self.regions(ranges.start, ranges.stop)
        return regions.grouped(np.unique(ranges.owner[parent], return_counts=True)[1])

    def regions(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, Regions]:
        """Ranges of positions as boxes, in order, and the range that each box is part of."""
        panel_bounds = np.arange(len(self.order) + 1) * self.panel_size
        parent, start, stop = cut_at(panel_bounds, start, stop)
        piece, start, stop = _in_whole_lines(start, stop, self.block)
        panel, within = np.divmod(start, self.panel_size)
        sample, feature = np.divmod(within, self.block)
        corner = np.column_stack([sample, self.order[panel] * self.block + feature])
        size = stop - start
        shape = np.column_stack([ceil_div(size, self.block), np.minimum(size, self.block)])
        return parent[piece], self.tensor.boxes(corner, shape)


def _in_whole_lines(start: np.ndarray, stop: np.ndarray, line: int) -> tuple[np.ndarray, ...]:
    """Cut each range into a part of a line, whole lines, and a part of a line, as `cut_at` does."""
    head_stop = np.minimum(ceil_div(start, line) * line, stop)
    tail_start = np.maximum(stop // line * line, head_stop)
    bounds = np.column_stack([start, head_stop, tail_start, stop])
    parent, part = np.nonzero(np.diff(bounds))
    return parent, bounds[parent, part], bounds[parent, part + 1]


def dense_operand(graph: Graph, work: StaticWork, s: Tensor) -> Tensor:
    """`s` in panels, and padded with zeros to whole blocks and whole vectors of samples."""
    shape, order = (work.padded_batch, len(work.cols) * work.block), np.arange(len(work.cols))
    if s.shape == shape and graph.may_place(s):
        return Panels.mapped(graph, work, s, order).tensor
    panels = graph.tensor(f"{s.name} in panels", shape, s.dtype)
    Panels.mapped(graph, work, panels, order)
    if s.shape == shape and _lie_alike(s, panels):
        return s
    batch, features = s.shape
    if graph.may_place(s):
        graph.map_like(s, panels[:batch, :features])
    for padding in panels[batch:], panels[:batch, features:]:
        if padding.size:
            fill(graph, padding, 0)
    graph.copy(s, panels[:batch, :features], f"regroup {s.name}")
    return panels


def weights(graph: Graph, work: StaticWork, dealing: Dealing, w: Tensor) -> Tensor:
    """`w` [blocks, block, block], in order of band."""
    if graph.may_place(w):
        _map_weights(graph, work, dealing, w)
        return w
    banded = graph.tensor(f"{w.name} in bands", w.shape, w.dtype)
    _map_weights(graph, work, dealing, banded)
    if _lie_alike(w, banded):
        return w
    graph.copy(w, banded, f"regroup {w.name}")
    return banded


def _map_weights(graph: Graph, work: StaticWork, dealing: Dealing, w: Tensor) -> None:
    """With one share, blocks live where they are used. Otherwise they are dealt evenly."""
    block, area = work.block, work.block**2
    if len(dealing.shares.samples) == 1:
        tile, bounds = dealing.tile, np.append(dealing.cells.first * area, w.size)
    else:
        bounds = split_evenly(w.size, math.lcm(work.sample_grain, block), graph.target.tiles, 1)
        tile = np.arange(len(bounds) - 1)
    home, start, stop = _in_whole_lines(bounds[:-1], bounds[1:], area)
    stretches = dealing.banded.stretches(start // area, ceil_div(stop - start, area))
    first_line = (start % area // block)[stretches.run]
    lines = (np.minimum(stop - start, area) // block)[stretches.run]
    corner = np.column_stack([stretches.stored_at, first_line, np.zeros_like(lines)])
    shape = np.column_stack([stretches.blocks, lines, np.full_like(lines, block)])
    graph.map(w.boxes(corner, shape), tile[home[stretches.run]])


def _lie_alike(a: Tensor, b: Tensor) -> bool:
    """Whether each element of two tensors has the same tile, and the same order there."""
    return all(map(np.array_equal, a.homes_by_address(), b.homes_by_address()))
