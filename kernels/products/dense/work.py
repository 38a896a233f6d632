"""A dense product as a box of work with four axes.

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
from tileflow.kernels.products.costs import ProductCodelet, codelet_for

ENTRY, M, K, N = range(4)
# A part of an operand that several chips share has very many users. It is dealt to fewer of them,
# in pieces of at least so many bytes, since only long messages can be received in pairs.
SHARED_PIECE_BYTES = 1024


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
