"""The operations: reductions, softmax and the norms, each with PopLibs' passes and roundings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.elementwise import kernels as elementwise
from tileflow.kernels.elementwise.operation import apply_function
from tileflow.kernels.statistics import gradients
from tileflow.kernels.statistics.deviation import inverse_deviation
from tileflow.kernels.statistics.jobs import Combine
from tileflow.kernels.statistics.joint import by_first_axis, term_count, whitening
from tileflow.kernels.statistics.spreading import Statistic, reduced, stacked

FLOAT32 = np.dtype(np.float32)

Function = Literal["sum", "mean", "max", "min", "sum_of_squares"]

# For each function: how terms are combined, and what it means.
_FUNCTIONS: dict[str, tuple[Combine, Callable[..., Any]]] = {
    "sum": (Combine.ADD, np.sum),
    "mean": (Combine.ADD, np.mean),
    "max": (Combine.MAX, np.max),
    "min": (Combine.MIN, np.min),
    "sum_of_squares": (Combine.ADD_SQUARE, lambda x, axis: np.square(x).sum(axis)),
}


@dataclass(frozen=True)
class Reduce(Operation):
    function: str
    axes: tuple[int, ...]  # ascending
    dtype: np.dtype

    @property
    def name(self) -> str:
        return f"reduce {self.function}"

    def result(self, x: Tensor) -> Result:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        return Result(self.function, shape, self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        _, meaning = _FUNCTIONS[self.function]
        return np.asarray(meaning(x, self.axes))

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_reduce(self.function, self.axes, backward)

    def replication(self, chips: int, x: Tensor) -> Replication | None:
        return by_first_axis(self.axes, x)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        combine, _ = _FUNCTIONS[self.function]
        scale = 1 / term_count(x, self.axes) if self.function == "mean" else 1.0
        dtype = self.dtype if combine.is_sum else x.dtype
        (total,) = reduced(graph, x, self.axes, [Statistic(self.function, combine, dtype, scale)])
        return elementwise.cast(graph, total.reshape(self.result(x).shape), self.dtype)


@dataclass(frozen=True)
class Softmax(Operation):
    """The stable softmax along an axis, or its logarithm."""

    axis: int
    is_log: bool

    @property
    def name(self) -> str:
        return "log softmax" if self.is_log else "softmax"

    def result(self, x: Tensor) -> Result:
        return Result(self.name, x.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = x - x.max(self.axis, keepdims=True)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return np.asarray(shifted - np.log(total) if self.is_log else np.exp(shifted) / total)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_softmax(self.axis, self.is_log, backward)

    def replication(self, chips: int, x: Tensor) -> Replication | None:
        return by_first_axis((self.axis,), x)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        axes = (self.axis,)
        _place_in_whole_rows(graph, x, axes)
        (largest,) = reduced(graph, x, axes, [Statistic("max", Combine.MAX, x.dtype)])
        shifted = elementwise.subtract(graph, x, largest)
        powers = elementwise.exp(graph, shifted)
        (total,) = reduced(graph, powers, axes, [Statistic("sum", Combine.ADD, FLOAT32)])
        if self.is_log:
            logarithm = elementwise.cast(graph, elementwise.log(graph, total), x.dtype)
            return elementwise.subtract(graph, shifted, logarithm, in_place=True)
        factor = elementwise.cast(graph, elementwise.reciprocal(graph, total), x.dtype)
        return elementwise.multiply(graph, powers, factor, in_place=True)


@dataclass(frozen=True)
class LogSumExp(Operation):
    """`log(sum(exp(x)))` of each row of a matrix, in float32. The maximum is subtracted first."""

    def result(self, x: Tensor) -> Result:
        return Result(self.name, x.shape[:1], FLOAT32)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.logaddexp.reduce(x, axis=1))

    def replication(self, chips: int, x: Tensor) -> Replication | None:
        return by_first_axis((1,), x)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        _place_in_whole_rows(graph, x, (1,))
        (largest,) = reduced(graph, x, (1,), [Statistic("max", Combine.MAX, x.dtype)])
        powers = elementwise.subtract(graph, x, largest)
        apply_function(graph, "exp", x=powers, in_place=True)
        (total,) = reduced(graph, powers, (1,), [Statistic("sum", Combine.ADD, FLOAT32)])
        logarithm, largest = (
            elementwise.log(graph, total),
            elementwise.cast(graph, largest, FLOAT32),
        )
        return elementwise.add(graph, logarithm, largest, in_place=True).reshape(-1)


@dataclass(frozen=True)
class Norm(Operation):
    """`x` scaled to a variance of 1 along some axes. Its further operands are gamma and beta."""

    kind: str  # for the profile
    axes: tuple[int, ...]
    epsilon: float
    is_centred: bool  # or else the mean is taken to be 0
    has_gamma: bool
    has_beta: bool

    @property
    def name(self) -> str:
        return self.kind

    def result(self, x: Tensor, *parameters: Tensor) -> Result:
        return Result(self.kind, x.shape, x.dtype)

    def reference(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        centred = x - x.mean(self.axes, keepdims=True) if self.is_centred else x
        y = centred / np.sqrt(np.square(centred).mean(self.axes, keepdims=True) + self.epsilon)
        if self.has_gamma:
            y = y * parameters[0]
        return np.asarray(y + parameters[-1] if self.has_beta else y)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_norm(self, backward)

    def replication(self, chips: int, x: Tensor, *parameters: Tensor) -> Replication | None:
        return by_first_axis(self.axes, x, parameters)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, *parameters: Tensor) -> Tensor:
        if not x.size:
            return graph.clone(self.kind, x)
        _place_in_whole_rows(graph, x, self.axes)
        y = self._whitened(graph, x)
        if self.has_gamma:
            elementwise.multiply(graph, y, parameters[0], in_place=True)
        if self.has_beta:
            elementwise.add(graph, y, parameters[-1], in_place=True)
        return y

    def _whitened(self, graph: Graph, x: Tensor) -> Tensor:
        mean, factor = whitening(graph, x, self.axes, self.epsilon, self.is_centred)
        if mean is None:
            return elementwise.multiply(graph, x, factor)
        centred = elementwise.subtract(graph, x, mean)
        return elementwise.multiply(graph, centred, factor, in_place=True)


@dataclass(frozen=True)
class BatchNorm(Operation):
    """Its operands are `x`, and gamma, beta, the mean and the variance of each channel."""

    epsilon: float

    def result(self, x: Tensor, *parameters: Tensor) -> Result:
        return Result("batch norm", x.shape, x.dtype)

    def reference(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        gamma, beta, mean, variance = parameters
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * gamma + beta)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_batch_norm(self.epsilon, backward)

    def replication(self, chips: int, x: Tensor, *parameters: Tensor) -> Replication | None:
        return by_first_axis((x.ndim - 1,), x, parameters)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, *parameters: Tensor) -> Tensor:
        """As PopART does, it folds the parameters into a factor and an offset for each channel."""
        gamma, beta, mean, variance = parameters
        factor = inverse_deviation(graph, variance, None, self.epsilon, x.dtype)
        elementwise.multiply(graph, factor, gamma, in_place=True)
        mean = elementwise.cast(graph, mean, x.dtype)
        offset = elementwise.subtract(graph, beta, elementwise.multiply(graph, factor, mean))
        return elementwise.add(graph, elementwise.multiply(graph, x, factor), offset, in_place=True)


@dataclass(frozen=True)
class BatchStatisticsNorm(BatchNorm):
    """The same, where the mean and the variance are the float32 `Moments` of `x` itself."""

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_batch_statistics_norm(self.epsilon, backward)


@dataclass(frozen=True)
class Moments(Operation):
    """The mean and the biased variance of each channel of `x`, as [2, channels] in float32."""

    def result(self, x: Tensor) -> Result:
        return Result("moments", (2, x.shape[-1]), FLOAT32)

    def reference(self, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1])
        return np.stack([rows.mean(axis=0), rows.var(axis=0)])

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        axes = tuple(range(x.ndim - 1))
        scale = 1 / term_count(x, axes)
        of_terms = Statistic("moments", Combine.ADD, FLOAT32, scale)
        of_squares = Statistic("mean square", Combine.ADD_SQUARE, FLOAT32, scale)
        moments = stacked(graph, [x, x], axes, [of_terms, of_squares]).reshape(2, -1)
        mean, power = moments[0], moments[1]
        elementwise.subtract(graph, power, elementwise.square(graph, mean), in_place=True)
        apply_function(graph, "relu", x=power, in_place=True)
        return moments


def _place_in_whole_rows(graph: Graph, x: Tensor, axes: tuple[int, ...]) -> None:
    """Map an unmapped `x` so that nothing need be exchanged, if it has a row for every tile."""
    length, tiles = term_count(x, axes), graph.target.total_tiles
    are_last = axes[0] == x.ndim - len(axes)
    is_packed = all(x.strides[k] == math.prod(x.shape[k + 1 :]) for k in range(x.ndim))
    if graph.may_place(x) and are_last and is_packed and x.size // length >= tiles:
        graph.map_blocked(x.reshape(-1, length), (tiles, 1))
