"""Benchmarks of reductions, and of the softmax that is built on them."""

import numpy as np
from common import blank, on_slowest_tiles

import tileflow as tfl
from tileflow import kernels


def over_axes(function: str, shape: str, axes: str, tiles: int = 1472) -> float:
    """The cycles of a reduction of halves that are mapped linearly. Lists are spelt as 16x4x8."""
    graph = tfl.Graph(tfl.target("gc200", tiles=tiles))
    x = blank(graph, "x", _numbers(shape))
    graph.map_linear(x)
    kernels.reduce(graph, x, function, _numbers(axes))
    return float(graph.plan().profile.total_cycles)


def softmax(rows_on_tile: int, width: int, tiles: int) -> float:
    """The cycles of the compute sets of a softmax on a C600, where each tile has whole rows."""
    graph = tfl.Graph("c600")
    x = blank(graph, "x", (tiles * rows_on_tile, width))
    tile = np.arange(tiles)
    graph.map(x.boxes(tile[:, None] * [rows_on_tile, 0], [rows_on_tile, width]), tile)
    kernels.softmax(graph, x)
    return on_slowest_tiles(graph.plan().profile.cycles.sel(phase="compute"))


def _numbers(text: str | int) -> tuple[int, ...]:
    return tuple(map(int, str(text).split("x")))
