"""PopLibs' benchmarks of dense convolutions, whose cycles are IPUModel's estimates for a Mk2.

Each figure is the sum of a layer's three passes, with the update of its weights.
"""

from common import blank

import tileflow as tfl
from tileflow import kernels

BATCH = 4
PARTIALS = "float32"


def three_passes(side: int, kernel: int, inputs: int, outputs: int, padding: int = 0) -> float:
    """The cycles of a square layer with a stride of 1, of both its gradients and of its update."""
    graph = tfl.Graph("gc200")
    x = blank(graph, "x", (BATCH, side, side, inputs))
    w = blank(graph, "w", (kernel, kernel, inputs, outputs))
    y = kernels.convolution(graph, x, w, padding=padding, partials=PARTIALS)
    _, grad_w = graph.gradients(y, [x, w], blank(graph, "grad_y", y.shape))
    kernels.scaled_add(graph, w, grad_w, form="x+by")
    return float(graph.plan().profile.total_cycles)
