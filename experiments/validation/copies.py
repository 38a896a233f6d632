"""Benchmarks in which Poplar's plain Copy changes a tensor's layout."""

from functools import cache

import numpy as np
import xarray as xr
from common import blank, copy_cycles, on_chip_exchange, on_slowest_tiles

import tileflow as tfl

HEADS, TOKENS, PADDED_TOKENS = 16, 729, 736  # of a vision transformer's attention scores


def launch() -> float:
    """The cycles of the shortest copy within a tile, which is of one 8-byte vector."""
    graph = tfl.Graph(tfl.target("c600", tiles=1))
    x = blank(graph, "x", (4,))
    graph.copy(x, graph.clone("y", x), method="plain")
    return copy_cycles(graph.plan().profile)


def scores_cycles(name: str) -> float:
    """The cycles of the "copies" or of the "exchange" that rearrange the attention scores."""
    profile = _scores()
    phases = {
        "copies": copy_cycles(profile),
        "exchange": on_slowest_tiles(on_chip_exchange(profile)),
    }
    return phases[name]


def scores_code(over: str) -> float:
    """The "max" or the "mean", over the tiles, of the bytes of that exchange's code."""
    code = _scores().memory_bytes.sel(category="exchange code")
    return float({"max": code.max(), "mean": code.mean()}[over])


@cache
def _scores() -> xr.Dataset:
    """A copy of attention scores from the blocks that a product left, to 8 whole rows a tile."""
    graph = tfl.Graph("c600")
    scores = blank(graph, "scores", (HEADS, TOKENS, TOKENS))
    _map_in_blocks(graph, scores)
    rows = graph.tensor("rows", (HEADS, TOKENS, PADDED_TOKENS))
    graph.map_blocked(rows.reshape(-1, PADDED_TOKENS), (HEADS * TOKENS // 8, 1))
    graph.copy(scores, rows[:, :, :TOKENS], method="plain")
    return graph.plan().profile


def _map_in_blocks(graph: tfl.Graph, scores: tfl.Tensor) -> None:
    """Give each tile 16 columns of the upper or the lower half of one head's rows.

    The order within a tile is not published. The profile's copy vertices move two bytes at a time,
    so each block is taken to be stored column by column.
    """
    head, half, band = np.indices((HEADS, 2, PADDED_TOKENS // 16)).reshape(3, -1)
    upper_rows = (TOKENS + 1) // 2
    top, height = half * upper_rows, np.where(half, TOKENS - upper_rows, upper_rows)
    left, width = 16 * band, np.minimum(16, TOKENS - 16 * band)
    blocks = scores.transpose(0, 2, 1).boxes(
        np.column_stack([head, left, top]), np.column_stack([np.ones_like(head), width, height])
    )
    graph.map(blocks, np.arange(len(blocks)))
