"""The statistics that norms and their gradients need. As in PopLibs, several share their steps.

An operation has one result, so these *stack* theirs along the first of the reduced axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.indexing.kernels import concatenate
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.statistics.deviation import inverse_deviation
from tileflow.kernels.statistics.jobs import Combine
from tileflow.kernels.statistics.spreading import Statistic, reduced, stacked

FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class JointSums(Operation):
    """The scaled sums, along some axes, of each of its operands. Those have one shape."""

    axes: tuple[int, ...]  # ascending
    dtype: np.dtype
    scale: float = 1.0

    def result(self, *sources: Tensor) -> Result:
        return Result(self.name, _stack_shape(sources[0], self.axes, len(sources)), self.dtype)

    def reference(self, *sources: np.ndarray) -> np.ndarray:
        sums = [self.scale * each.sum(self.axes, keepdims=True) for each in sources]
        return np.concatenate(sums, self.axes[0])

    def replication(self, chips: int, *sources: Tensor) -> Replication | None:
        return by_first_axis(self.axes, sources[0], sources[1:])

    def emit(self, graph: Graph, choice: Choice, *sources: Tensor) -> Tensor:
        first, *others = sources
        beside = [first, *(readable_beside(graph, each, first) for each in others)]
        total = Statistic("sums", Combine.ADD, self.dtype, self.scale)
        return stacked(graph, beside, self.axes, [total] * len(sources))


@dataclass(frozen=True)
class Whitening(Operation):
    """The mean along some axes, if the norm is centred, and then the inverse deviation."""

    axes: tuple[int, ...]  # ascending
    epsilon: float
    is_centred: bool

    def result(self, x: Tensor) -> Result:
        return Result(self.name, _stack_shape(x, self.axes, 1 + self.is_centred), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        mean = x.mean(self.axes, keepdims=True) if self.is_centred else 0
        factor = 1 / np.sqrt(np.square(x - mean).mean(self.axes, keepdims=True) + self.epsilon)
        return np.concatenate([mean, factor] if self.is_centred else [factor], self.axes[0])

    def replication(self, chips: int, x: Tensor) -> Replication | None:
        return by_first_axis(self.axes, x)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        mean, factor = whitening(graph, x, self.axes, self.epsilon, self.is_centred)
        return factor if mean is None else concatenate(graph, [mean, factor], self.axes[0])


@dataclass(frozen=True)
class InverseRoot(Operation):
    """`1 / sqrt(variance + epsilon)`, which is worked out in float32 and rounded once."""

    epsilon: float
    dtype: np.dtype

    def result(self, variance: Tensor) -> Result:
        return Result(self.name, variance.shape, self.dtype)

    def reference(self, variance: np.ndarray) -> np.ndarray:
        return np.asarray(1 / np.sqrt(variance + self.epsilon))

    def emit(self, graph: Graph, choice: Choice, variance: Tensor) -> Tensor:
        return inverse_deviation(graph, variance, None, self.epsilon, self.dtype)


def whitening(
    graph: Graph, x: Tensor, axes: tuple[int, ...], epsilon: float, is_centred: bool
) -> tuple[Tensor | None, Tensor]:
    """Emit the steps that find the mean, if the norm is centred, and the inverse deviation.

    The mean is kept in the type of `x`, and the mean of the squares in float32.
    """
    scale = 1 / term_count(x, axes)
    of_squares = Statistic("mean square", Combine.ADD_SQUARE, FLOAT32, scale)
    if not is_centred:
        (power,) = reduced(graph, x, axes, [of_squares])
        return None, inverse_deviation(graph, power, None, epsilon, x.dtype)
    of_terms = Statistic("mean", Combine.ADD, x.dtype, scale)
    mean, power = reduced(graph, x, axes, [of_terms, of_squares])
    return mean, inverse_deviation(graph, power, mean, epsilon, x.dtype)


def unstacked(stack: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    """The statistics of a stack, each of which has a size of 1 along the reduced axes."""
    before = (slice(None),) * axes[0]
    return [stack[*before, k : k + 1] for k in range(stack.shape[axes[0]])]


def _stack_shape(x: Tensor, axes: tuple[int, ...], count: int) -> tuple[int, ...]:
    sizes = dict.fromkeys(axes, 1) | {axes[0]: count}
    return tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))


def term_count(x: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def by_first_axis(
    axes: tuple[int, ...], x: Tensor, parameters: Sequence[Tensor] = ()
) -> Replication | None:
    """If the first axis is kept, chips that each hold a part of it need nothing of the rest."""
    if not x.ndim or 0 in axes:
        return None
    has_first_axis = (each.ndim == x.ndim and each.shape[0] == x.shape[0] for each in parameters)
    return Replication((True, *has_first_axis))
