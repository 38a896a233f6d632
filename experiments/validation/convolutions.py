"""PopLibs' benchmarks of dense convolutions, whose cycles are IPUModel's estimates for a Mk2.

Each figure is the sum of a layer's three passes. Only the forward pass is one operation here. The
other two are rebuilt as PopLibs plans them: a convolution with the turned weights, and a product.
"""

import numpy as np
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

    grad_y, turned = blank(graph, "grad_y", y.shape), w[::-1, ::-1].transpose(0, 1, 3, 2)
    kernels.convolution(graph, grad_y, turned, padding=kernel - 1 - padding, partials=PARTIALS)

    windows = _windows(graph, x, kernel, padding)
    grad_w = kernels.product(graph, windows.T, grad_y.reshape(-1, outputs), partials=PARTIALS)
    kernels.scaled_add(graph, w, grad_w.reshape(w.shape), form="x+by")
    return float(graph.plan().profile.total_cycles)


def _windows(graph: tfl.Graph, x: tfl.Tensor, kernel: int, padding: int) -> tfl.Tensor:
    """A row for each output position, with all the inputs that it meets."""
    if padding:
        x = kernels.pad(graph, x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    if kernel > 1:
        side = x.shape[1] - kernel + 1
        taps = [x[:, i : i + side, j : j + side] for i, j in np.ndindex(kernel, kernel)]
        x = kernels.concatenate(graph, taps, axis=-1)
    return x.reshape(-1, x.shape[-1])
