"""SGD and Adam, as PyTorch defines them. Their state lies on the tiles of its weight.

A half weight has no float32 copy, so a step of under half its spacing is lost unless the rounding
is stochastic. The gradients come multiplied by the loss scale.
"""

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, kernels
from tileflow.models.options import TrainingOptions

FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.999, 1e-8
HALF = np.finfo(np.float16)


def zeros_beside(graph: Graph, w: Tensor, name: str, dtype: DTypeLike) -> Tensor:
    """A tensor that starts as zeros, and keeps its values from turn to turn."""
    zeros = graph.zeros(f"{w.name} {name}", w.shape, dtype)
    graph.map_like(zeros, w)
    return zeros


def add_scaled(graph: Graph, x: Tensor, y: Tensor, *, a: float = 1, b: float = 1) -> None:
    """`x = a * x + b * y`. It is one scaled add, unless that would lose the range of `y` or `b`."""
    is_plain = x.dtype == y.dtype and (b == 0 or HALF.smallest_normal <= abs(b) <= HALF.max)
    wide_x, wide_y = (x, y) if is_plain else (as_type(graph, each, np.float32) for each in (x, y))
    if a == 1:
        kernels.scaled_add(graph, wide_x, wide_y, b=b, form="x+by")
    elif wide_x.dtype == np.float16:  # a half holds 1 - a much more exactly than an `a` near 1
        kernels.scaled_add(graph, wide_x, wide_y, a=1 - a, b=b, form="x-ax+by")
    else:
        kernels.scaled_add(graph, wide_x, wide_y, a=a, b=b, form="ax+by")
    if wide_x is not x:
        graph.copy(kernels.cast(graph, wide_x, x.dtype), x)


def as_type(graph: Graph, x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else kernels.cast(graph, x, dtype)


class Sgd:
    def __init__(self, graph: Graph, options: TrainingOptions) -> None:
        self._graph, self._options = graph, options

    @staticmethod
    def state_bytes(options: TrainingOptions) -> int:
        """For each element of the weights."""
        return np.dtype(options.state).itemsize if options.momentum else 0

    def update(self, w: Tensor, gradient: Tensor) -> None:
        graph, options, direction = self._graph, self._options, gradient
        if options.momentum:
            direction = zeros_beside(graph, w, "velocity", options.state)
            add_scaled(graph, direction, gradient, a=options.momentum)
        add_scaled(graph, w, direction, b=-options.learning_rate / options.loss_scale)


class Adam:
    """The moments keep the loss scale, which cancels in their quotient."""

    def __init__(self, graph: Graph, options: TrainingOptions) -> None:
        self._graph, self._options = graph, options
        step = np.arange(1, options.steps + 1)
        first_bias, second_bias = 1 - FIRST_DECAY**step, np.sqrt(1 - SECOND_DECAY**step)
        rates = -options.learning_rate * second_bias / first_bias
        epsilons = EPSILON * options.loss_scale * second_bias
        corrected = graph.stream("bias corrections", np.c_[rates, epsilons].astype(np.float32))
        self._rate, self._epsilon = corrected[0], corrected[1]

    @staticmethod
    def state_bytes(options: TrainingOptions) -> int:
        """For each element of the weights."""
        return np.dtype(options.state).itemsize + np.dtype(np.float32).itemsize

    def update(self, w: Tensor, gradient: Tensor) -> None:
        graph = self._graph
        first = zeros_beside(graph, w, "first moment", self._options.state)
        second = zeros_beside(graph, w, "second moment", np.float32)
        wide = as_type(graph, gradient, np.float32)
        add_scaled(graph, first, wide, a=FIRST_DECAY, b=1 - FIRST_DECAY)
        add_scaled(graph, second, kernels.square(graph, wide), a=SECOND_DECAY, b=1 - SECOND_DECAY)
        spread = kernels.sqrt(graph, second)
        spread += self._epsilon
        direction = as_type(graph, first, np.float32) / spread
        direction *= self._rate
        add_scaled(graph, w, direction)


Optimiser = Sgd | Adam
OPTIMISERS: dict[str, type[Optimiser]] = {"sgd": Sgd, "adam": Adam}
