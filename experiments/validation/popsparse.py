"""Benchmarks of PopSparse's static and dynamic products, on a Bow.

They multiply a square matrix W, with blocks at random places, by a batch of columns. Here they are
written as a layer is, with the batch in rows.
"""

from functools import cache

import numpy as np
from common import blank, random_mask, rate_without_syncs
from figures import figures

import tileflow as tfl
from tileflow import kernels

BATCHES = [4**power for power in range(1, 9)]  # the grid's, continued to 65,536


@cache
def rate(side: int, batch: int, one_in: int, block: int, planner: str = "static") -> float:
    """The TFLOP/s, in non-zeros, of halves that the product places itself.

    It raises `OutOfTileMemory` if there is no plan, or if the plan does not fit.
    """
    graph = tfl.Graph("bow")
    graph.output("y", _product(graph, blank(graph, "x", (batch, side)), one_in, block, planner))
    return rate_without_syncs(graph.plan().run(values=False)["profile"].dataset)


def gain(side: int, batch: int, one_in: int, block: int) -> float:
    """The published time of the dense product, over tileflow's time for the sparse one.

    The dense time is the hardware's on both sides of the comparison, so it cancels in the error.
    """
    dense_rate = figures()[f"popsparse-dense-fp16-m{side}-n{batch}"].value
    return one_in * rate(side, batch, one_in, block) / dense_rate


def rate_at_largest_batch(side: int, one_in: int, block: int, planner: str = "static") -> float:
    """The rate at the largest of the batches that has a plan and fits."""
    for batch in reversed(BATCHES[1:]):
        try:
            return rate(side, batch, one_in, block, planner)
        except tfl.OutOfTileMemory:
            continue
    return rate(side, BATCHES[0], one_in, block, planner)


def loop(
    side: int, batch: int, one_in: int, block: int, dtype: str = "float16", planner: str = "static"
) -> float:
    """The TFLOP/s, in non-zeros, of one turn of PopART's loop X = W X.

    PopART keeps X [side, batch] row-major. A turn multiplies, copies the result to a clone, and
    copies that back to X. Unless the blocks are single elements, PopSparse has another layout. So
    the product first regroups X, and the last copy transposes, which takes most of the time.
    """
    graph = tfl.Graph("bow")
    x = blank(graph, "x", (side, batch), dtype)
    graph.map_linear(x)
    product = _product(graph, x.T, one_in, block, planner)
    clone = graph.clone("clone", product)
    graph.copy(product, clone, "to the clone", method="plain")
    graph.copy(clone, x.T, "back to x", method="plain")
    profile = graph.plan().profile
    return float(profile.flops / profile.seconds) / 1e12


def _product(graph: tfl.Graph, x: tfl.Tensor, one_in: int, block: int, planner: str) -> tfl.Tensor:
    mask = random_mask(x.shape[1] // block, one_in)
    (batch, side), shape = x.shape, (mask.sum(), block, block)
    if planner == "static":
        w = blank(graph, "w", shape, x.dtype.name)
        return kernels.sparse_matmul(graph, w, x, mask, planner="static")
    sizes = {"rows": side, "cols": side, "batch": batch, "density": 1 / one_in, "block": block}
    layer = kernels.DynamicLayer(graph, **sizes, dtype=x.dtype, has_gradw=False)
    return layer.forward(layer.buckets(mask, tfl.Generated(shape, x.dtype, np.zeros_like)), x)
