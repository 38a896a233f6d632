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
    return float(graph.plan().profile.total_cycles)
