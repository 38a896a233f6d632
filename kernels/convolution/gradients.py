"""The gradients of a convolution: more convolutions for its input, and a product for its weights.

The inputs whose indices leave the same remainder, when they are divided by the stride, make a
*phase*. Each phase meets only some of the taps, so its gradient is a smaller convolution with a
stride of 1, and no arithmetic is spent on zeros between the outputs.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tileflow import Backward, Graph, Tensor, kernels
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.gradient_tensors import zero_gradient
from tileflow.kernels.products.dense.operation import Matmul
from tileflow.kernels.vectors import VECTOR_BYTES

if TYPE_CHECKING:
    from tileflow.kernels.convolution.operation import Convolution


def convolution_gradients(forward: "Convolution", backward: Backward) -> list[Tensor | None]:
    graph, grad, (x, w) = backward.graph, backward.grad, backward.operands
    wants_x, wants_w = backward.wanted
    return [
        _input_gradient(graph, forward, x, w, grad) if wants_x else None,
        _weight_gradient(graph, forward, x, w, grad) if wants_w else None,
    ]


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the convolution that gives the gradient of a phase."""

    inputs: slice  # of the forward pass, as are the taps and the outputs
    taps: slice  # from the last to the first
    outputs: slice
    padding: tuple[int, int]
    dilation: int


def _phase(axis: Axis, remainder: int) -> _Phase | None:
    """None if no output meets any of its inputs."""
    place = remainder + axis.pad
    taps = [k for k in range(axis.taps) if (place - k * axis.dilation) % axis.stride == 0]
    inputs = range(remainder, axis.inputs, axis.stride)
    if not taps or not inputs:
        return None
    common = math.gcd(axis.stride, axis.dilation)
    dilation = axis.dilation // common
    # The outputs that it would meet, if they went on in both directions.
    first = (place - taps[-1] * axis.dilation) // axis.stride
    stop = first + len(inputs) + (len(taps) - 1) * dilation
    if stop <= 0 or first >= axis.outputs:
        return None
    return _Phase(
        inputs=slice(remainder, None, axis.stride),
        taps=slice(taps[-1], None, -(axis.stride // common)),
        outputs=slice(max(first, 0), stop),
        padding=(max(-first, 0), max(stop - axis.outputs, 0)),
        dilation=dilation,
    )


def _input_gradient(
    graph: Graph, forward: "Convolution", x: Tensor, w: Tensor, grad: Tensor
) -> Tensor:
    axes, turned = forward.axes(x, w), _with_channels_swapped(w, forward.groups)
    by_axis = [[p for k in range(axis.stride) if (p := _phase(axis, k))] for axis in axes]

    def gradient_of(phases: Sequence[_Phase]) -> Tensor:
        return kernels.convolution(
            graph,
            grad[:, *(phase.outputs for phase in phases)],
            turned[tuple(phase.taps for phase in phases)],
            padding=[phase.padding for phase in phases],
            dilation=[phase.dilation for phase in phases],
            groups=forward.groups,
            partials=forward.partials,
        )

    if all(by_axis) and all(axis.stride == 1 for axis in axes):
        return gradient_of([phase for (phase,) in by_axis])
    grad_x = zero_gradient(graph, x)
    for phases in itertools.product(*by_axis):
        grad_x[:, *(phase.inputs for phase in phases)] = gradient_of(phases)
    return grad_x


def _with_channels_swapped(w: Tensor, groups: int) -> Tensor:
    """The weights that take each group's outputs to its inputs."""
    *kernel, ins, _ = w.shape
    rank = len(kernel)
    by_group = w.reshape(*kernel, ins, groups, -1)
    swapped = by_group.transpose(*range(rank), rank + 2, rank + 1, rank)
    return swapped.reshape(*kernel, -1, groups * ins)


def _weight_gradient(
    graph: Graph, forward: "Convolution", x: Tensor, w: Tensor, grad: Tensor
) -> Tensor:
    """For each group, one product that sums over the batch and the field, as in PopLibs."""
    groups, positions = forward.groups, math.prod(grad.shape[:-1])
    windows = _windows(graph, x, forward.axes(x, w), groups).reshape(positions, groups, -1)
    grad = grad.reshape(positions, groups, -1)
    product = Matmul(forward.partials, partition=None, sharded=True)
    grad_w: Tensor
    if groups == 1:
        grad_w = graph.apply(product, windows[:, 0].T, grad[:, 0])
    else:
        by_group = graph.apply(product, windows.transpose(1, 2, 0), grad.transpose(1, 0, 2))
        grad_w = by_group.transpose(1, 0, 2)
    return grad_w.reshape(*w.shape[:-2], -1, w.shape[-1])[..., : w.shape[-2], :]


def _windows(graph: Graph, x: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """[batch, *outputs, group, taps x channels]: all the inputs that each output meets.

    With several taps, zeros make the channels whole vectors, since ragged runs are slow to copy.
    """
    x = x.reshape(*x.shape[:-1], groups, -1)
    has_taps = any(axis.taps > 1 for axis in axes)
    more_channels = -x.shape[-1] % (VECTOR_BYTES // x.dtype.itemsize) if has_taps else 0
    padding = [(0, 0), *(axis.padding_met for axis in axes), (0, 0), (0, more_channels)]
    if any(map(any, padding)):
        x = kernels.pad(graph, x, padding)
    for nth, axis in reversed(list(enumerate(axes, 1))):
        starts = range(0, axis.taps * axis.dilation, axis.dilation)
        reach = axis.span(axis.outputs, 1) + 1
        taps = [kernels.slice(graph, x, k, k + reach, axis.stride, nth) for k in starts]
        x = kernels.concatenate(graph, taps, axis=-1) if len(taps) > 1 else taps[0]
    return x
