"""Benchmarks of the links between chips. The blur on several chips is in blur.py."""

from functools import cache

from common import blank

import tileflow as tfl
from tileflow import kernels


@cache
def all_reduce(size: int, ipus: int) -> float:
    """The cycles of PopLibs' ring on GC2s, each with `size` halves that are mapped linearly."""
    graph = tfl.Graph(tfl.target("gc2", ipus=ipus))
    x = blank(graph, "x", (ipus, size))
    for chip in range(ipus):
        with graph.on(ipus=chip):
            linear = graph.tensor("layout", size)
            graph.map_linear(linear)
        graph.map_like(x[chip], linear)
    graph.output("sum", kernels.all_reduce(graph, x, method="ring"))
    return float(graph.plan().profile.total_cycles)


def link_rate() -> float:
    """The Gbit/s, both ways together, at which two GC200s swap 256 KiB of every tile."""
    graph = tfl.Graph(tfl.target("gc200", ipus=2))
    grid = 2, graph.target.tiles, 1
    x = blank(graph, "x", (2, graph.target.tiles, 2**16), "float32")
    graph.map_blocked(x, grid)
    swapped = graph.clone("swapped", x)
    graph.copy(x[::-1], swapped, method="plain")
    return x.size * 32 / float(graph.plan().profile.seconds) / 1e9
