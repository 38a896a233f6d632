"""The gradients of pooling. That of a maximum has an operation of its own."""

import itertools
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from tileflow import Backward, Graph, Tensor, kernels
from tileflow.kernels.convolution.layers import meeting
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.gradient_tensors import zero_gradient
from tileflow.kernels.pooling.max_gradient import MaxPoolGradient

if TYPE_CHECKING:
    from tileflow.kernels.pooling.operation import Pooling


def pooling_gradient(forward: "Pooling", backward: Backward) -> Tensor:
    graph, grad, (x,) = backward.graph, backward.grad, backward.operands
    grad_x: Tensor
    if forward.is_max:
        grad_x = graph.apply(MaxPoolGradient(tuple(forward.axes)), x, backward.result, grad)
        return grad_x
    shares = _divided(graph, grad, reduce(np.multiply.outer, forward.counts()))
    grad_x = zero_gradient(graph, x)
    for meetings in itertools.product(*map(_meetings, forward.axes)):
        outputs, inputs = zip(*meetings, strict=True)
        grad_x[:, *inputs] += shares[:, *outputs]
    return grad_x


def _divided(graph: Graph, grad: Tensor, counts: np.ndarray) -> Tensor:
    """What each input of a window gets, where `counts` has the divisors of one image."""
    if not np.ptp(counts):
        return kernels.divide(graph, grad, int(counts.max()))
    divisors = graph.input("divisors", counts[..., None].astype(grad.dtype))
    return kernels.divide(graph, grad, divisors)


def _meetings(axis: Axis) -> list[tuple[slice, slice]]:
    """For each tap, some outputs and the inputs that they meet.

    A lone output, as of a global average, is broadcast to all its inputs at once.
    """
    meetings = [meeting(axis, tap) for tap in range(axis.taps)]
    meetings = [(outputs, inputs) for outputs, inputs in meetings if outputs.stop]
    if axis.outputs > 1:
        return meetings
    (_, first), (_, last) = meetings[0], meetings[-1]
    return [(slice(None), slice(first.start, last.stop, axis.dilation))]
