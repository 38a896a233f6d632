"""A dense product as a box of work with four axes, and how the chips divide it.

The axes are the *entries* of the batch, each of which is one product of two matrices, and then m,
k and n. A plain product has one entry. Work is counted in *grains*, which cannot be cut: an entry,
a row, the inputs of one launch of the AMP unit, and the outputs of one launch.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.grids import among_chips
from tileflow.kernels.products.costs import ProductCodelet, codelet_for

ENTRY, M, K, N = range(4)


@dataclass(frozen=True)
class DenseWork:
    """The product of `a` [..., m, k] and `b` [..., k, n] on the chips of a graph.

    The operands have one rank, unless `a` is a matrix and `b` has a copy for each chip.
    """

    graph: Graph
    a: Tensor
    b: Tensor
    partials: np.dtype
    sharded: bool

    @property
    def has_copies(self) -> bool:
        """Whether `b` is [chips, k, n]."""
        return self.b.ndim > self.a.ndim

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        return batch_shape(self.a, self.b)

    @cached_property
    def codelet(self) -> ProductCodelet:
        return codelet_for(self.graph.target, self.a.dtype, self.partials)

    @cached_property
    def shape(self) -> np.ndarray:
        """The four axes, in elements."""
        return np.array([math.prod(self.batch_shape), *self.a.shape[-2:], self.b.shape[-1]])

    @cached_property
    def grain(self) -> np.ndarray:
        """The elements in a grain, along each axis."""
        return np.array([1, 1, self.codelet.ins, self.codelet.outs])

    @cached_property
    def grains(self) -> np.ndarray:
        """The four axes, in grains."""
        return np.asarray(ceil_div(self.shape, self.grain))

    @cached_property
    def chips(self) -> np.ndarray:
        """The parts into which the chips cut each axis.

        Entries are independent, so if there are enough of them, nothing else is cut.
        """
        chips, grains = np.ones(4, np.int64), self.grains
        ipus = len(self.graph.chips)
        if grains[ENTRY] >= ipus:
            chips[ENTRY] = ipus
        elif self.graph.settings["parallel"] == "data":
            chips[self.data_axis] = min(ipus, grains[self.data_axis])
        else:
            # Of equally even cuts, `among_chips` prefers the one that cuts the last axis most.
            axes = [M, K, N, ENTRY] if self.batch_shape else [M, K, N]
            chips[axes] = among_chips(self.graph, grains[axes], axes.index(self.data_axis))
        return chips

    @property
    def data_axis(self) -> int:
        """The axis of the samples, which a weight gradient sums."""
        return K if self.sharded else M

    def repeats(self, operand: Tensor) -> int:
        """How many entries use each of an operand's matrices, by broadcasting."""
        return max(1, math.prod(self.batch_shape) // math.prod(operand.shape[:-2]))


def batch_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    """The axes of the result that come before m and n."""
    return () if a.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
