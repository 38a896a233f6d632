"""PopLibs' own regression benchmarks, whose cycles are IPUModel's estimates for a Mk2."""

from common import blank

import tileflow as tfl
from tileflow import kernels


def gemm(m: int, k: int, n: int) -> float:
    """The cycles of c += a @ b on halves, with float partials."""
    graph = tfl.Graph("gc200")
    a, b, c = blank(graph, "a", (m, k)), blank(graph, "b", (k, n)), blank(graph, "c", (m, n))
    product = kernels.matmul(graph, a, b, partials="float32")
    graph.map_like(c, product)
    kernels.scaled_add(graph, c, product, form="x+by")
    return _cycles(graph)


def depthwise(side: int, channels: int, stride: int = 1, padding: int | str = 1) -> float:
    """The cycles of a 3 x 3 layer's forward pass and both its gradients, at batch 4."""
    sizes = {"batch": 4, "height": side, "width": side, "channels": channels}
    options = {"stride": stride, "padding": padding, "partials": "float32"}
    return _cycles(tfl.build("conv", direction="all", **sizes, **options))


def sum_over_axes(shape: str, axes: str, tiles: int) -> float:
    """The cycles of a sum of halves that are mapped linearly. Lists are spelt as 16x4x8."""
    graph = tfl.Graph(tfl.target("gc200", tiles=tiles))
    kernels.sum(graph, _linear(graph, shape), _numbers(axes))
    return _cycles(graph)


def sum_of_squares(shape: str, axis: int) -> float:
    """The cycles of a multiply and a sum, where PopLibs has one vertex that does both."""
    graph = tfl.Graph("gc200")
    x = _linear(graph, shape)
    kernels.sum(graph, x * x, axis)
    return _cycles(graph)


def _linear(graph: tfl.Graph, shape: str) -> tfl.Tensor:
    x = blank(graph, "x", _numbers(shape))
    graph.map_linear(x)
    return x


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))


def _cycles(graph: tfl.Graph) -> float:
    return float(graph.plan().profile.total_cycles)
