"""Poplar's sixth tutorial on a GC200: a matrix of floats, streamed from the host, times a vector.

Each row's dot product is cut in seven, with a vertex for each part and another for their sum.
Vertices, and the elements that they write, are dealt evenly to the tiles.
"""

from functools import cache

import numpy as np
import xarray as xr
from common import loop_codelet, on_chip_exchange

import tileflow as tfl

ROWS, COLUMNS, PARTS = 10_000, 1_000, 7
DOT_SLOTS, SUM_SLOTS = 5, 3  # guessed from the C++, for each element


def mean_cycles(name: str) -> float:
    """A tile's mean cycles in "compute", in "exchange" on the chip, or in that with the "host"."""
    profile = _profile()
    phases = {
        "compute": profile.cycles.sel(phase="compute"),
        "exchange": on_chip_exchange(profile),
        "host": profile.host_cycles,
    }
    return float(phases[name].sum("step").mean())


def total_cycles() -> float:
    return float(_profile().total_cycles)


@cache
def _profile() -> xr.Dataset:
    graph = tfl.Graph("gc200")
    vector, matrix = _stream(graph, "vector", COLUMNS), _stream(graph, "matrix", ROWS, COLUMNS)
    _deal(graph, vector.boxes(np.arange(COLUMNS)[:, None], [1]))
    partials = _multiply(graph, matrix, vector)
    graph.output("result", _add_up(graph, partials))
    return graph.plan().profile


def _multiply(graph: tfl.Graph, matrix: tfl.Tensor, vector: tfl.Tensor) -> tfl.Tensor:
    """The dot products [part, row]. Each part of a row lives on the tile that multiplies it."""
    part, row = np.indices((PARTS, ROWS)).reshape(2, -1)
    left = part * COLUMNS // PARTS
    length = (part + 1) * COLUMNS // PARTS - left
    partials = graph.tensor("partials", (PARTS, ROWS), "float32")
    a = matrix.boxes(np.column_stack([row, left]), np.column_stack([np.ones_like(row), length]))
    b = vector.boxes(left[:, None], length[:, None])
    out = partials.boxes(np.column_stack([part, row]), [1, 1])
    _deal(graph, a)
    tile = _deal(graph, out)
    with graph.compute_set("dot") as step:
        step.add(loop_codelet(DOT_SLOTS, writes=("out",)), tile, a=a, b=b, out=out, turns=length)
    return partials


def _add_up(graph: tfl.Graph, partials: tfl.Tensor) -> tfl.Tensor:
    row = np.arange(ROWS)
    result = graph.tensor("result", ROWS, "float32")
    terms = partials.boxes(np.column_stack([np.zeros_like(row), row]), [PARTS, 1])
    out = result.boxes(row[:, None], [1])
    tile = _deal(graph, out)
    with graph.compute_set("sum") as step:
        step.add(loop_codelet(SUM_SLOTS, writes=("out",)), tile, terms=terms, out=out, turns=PARTS)
    return result


def _stream(graph: tfl.Graph, name: str, *shape: int) -> tfl.Tensor:
    return graph.stream(name, tfl.Generated((1, *shape), "float32", np.zeros_like))


def _deal(graph: tfl.Graph, regions: tfl.Regions) -> np.ndarray:
    """Map even runs of regions to the tiles, and return the tile of each region."""
    tile = np.arange(len(regions)) * graph.target.tiles // len(regions)
    graph.map(regions, tile)
    return tile
