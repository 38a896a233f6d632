"""The gradients of pooling, which add to the inputs that the windows meet, one tap at a time."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from tileflow import Backward, Tensor, kernels
from tileflow.kernels.convolution.layers import meeting
from tileflow.kernels.depthwise.axes import Axis

if TYPE_CHECKING:
    from tileflow.kernels.pooling.operation import Pooling

Index = tuple[slice, ...]


def pooling_gradient(forward: "Pooling", backward: Backward) -> Tensor:
    (x,) = backward.operands
    grad_x: Tensor = backward.graph.clone(f"{x.name} gradient", x)
    grad_x[...] = 0
    (_add_to_maxima if forward.is_max else _add_to_all)(forward, backward, grad_x)
    return grad_x


def _add_to_maxima(forward: "Pooling", backward: Backward, grad_x: Tensor) -> None:
    graph, (x,), y = backward.graph, backward.operands, backward.result
    left = graph.clone("left", y)
    left[...] = backward.grad
    for outputs, inputs in _taps(forward.axes):
        taken = kernels.where(graph, kernels.equal(graph, y[outputs], x[inputs]), left[outputs], 0)
        left[outputs] -= taken
        grad_x[inputs] += taken


def _add_to_all(forward: "Pooling", backward: Backward, grad_x: Tensor) -> None:
    graph, grad = backward.graph, backward.grad
    counts = reduce(np.multiply.outer, forward.counts())
    if np.ptp(counts):
        shares = grad / graph.input("divisors", counts[..., None].astype(grad.dtype))
    else:
        shares = grad * (1 / int(counts.max()))
    for outputs, inputs in _taps(forward.axes):
        grad_x[inputs] += shares[outputs]


def _taps(axes: Sequence[Axis]) -> Iterator[tuple[Index, Index]]:
    by_axis = [[m for k in range(a.taps) if (m := meeting(a, k))[0].stop] for a in axes]
    for meetings in itertools.product(*by_axis):
        outputs, inputs = zip(*meetings, strict=True)
        yield (slice(None), *outputs), (slice(None), *inputs)
