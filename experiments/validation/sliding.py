"""PopLibs' benchmarks of depthwise and pooling layers, whose cycles are IPUModel's for a Mk2."""

from common import blank

import tileflow as tfl
from tileflow import kernels


def depthwise(side: int, channels: int, stride: int = 1, padding: int | str = 1) -> float:
    """The cycles of a 3 x 3 layer's three passes at batch 4, each by its faster method."""
    sizes = {"batch": 4, "height": side, "width": side, "channels": channels}
    options = {"stride": stride, "padding": padding, "partials": "float32", "method": "auto"}
    graph = tfl.build("conv", direction="all", **sizes, **options)
    return float(graph.plan().profile.total_cycles)


def max_pool_forward(side: int, channels: int, stride: int, padding: int = 0) -> float:
    """The cycles of a 3 x 3 layer at batch 1. PopLibs' figures also include its gradient."""
    graph = tfl.Graph("gc200")
    x = blank(graph, "x", (1, side, side, channels))
    graph.map_linear(x.reshape((side * side, channels // 8, 8)).transpose(1, 0, 2))
    kernels.max_pool(graph, x, 3, stride=stride, padding=padding)
    return float(graph.plan().profile.total_cycles)
