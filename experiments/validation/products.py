"""Benchmarks of dense products.

PopSparse's benchmarks multiply a square matrix W by a batch of columns. Here they are written as
a layer is, `x @ w`, so that the square matrix is the one that the AMP unit holds as its weights.
"""

from collections import Counter

from common import blank, on_slowest_tiles, rate_without_syncs, vertex_cycles

import tileflow as tfl
from tileflow.plan.footprints import always_live


def dense(side: int, batch: int, dtype: str) -> float:
    """The TFLOP/s of a product on a Bow, with partials of the operands' type."""
    graph = tfl.Graph("bow")
    x, w = blank(graph, "x", (batch, side), dtype), blank(graph, "w", (side, side), dtype)
    graph.output("y", x @ w)
    return rate_without_syncs(graph.plan().profile)


def dense_loop(side: int, batch: int, credit: int) -> float:
    """The TFLOP/s of one turn of x = x @ w on a Bow, over `credit` as the source reports it."""
    graph = tfl.Graph("bow")
    x = blank(graph, "x", (batch, side))
    graph.copy(x @ blank(graph, "w", (side, side)), x, method="plain")
    profile = graph.plan().profile
    return float(profile.flops / profile.seconds) / 1e12 / credit


def amp_cycles(m: int, k: int, n: int) -> float:
    """The cycles of a product's AMP vertices on a C600."""
    profile = _on_c600(m, k, n).plan().profile
    multiplies = profile.step_name.str.startswith("matmul")
    return on_slowest_tiles(vertex_cycles(profile)[multiplies])


def operand_code(m: int, k: int, n: int) -> float:
    """The bytes of the exchange code that brings a product's operands, on the fullest tile.

    A profile's code would include that of the sum, so this looks at the plan's first step alone.
    """
    multiplying = _on_c600(m, k, n).compile().schedule.steps[0].superstep
    return float(always_live(Counter([multiplying]))["exchange code"].max())


def _on_c600(m: int, k: int, n: int) -> tfl.Graph:
    return tfl.build("matmul", target="c600", m=m, k=k, n=n)
