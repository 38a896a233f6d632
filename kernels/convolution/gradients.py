"""The gradients of a convolution. That of its input is made of further convolutions.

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
from tileflow.kernels.convolution.weight_gradient import weight_gradient
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.gradient_tensors import blank_gradient, zero_gradient

if TYPE_CHECKING:
    from tileflow.kernels.convolution.operation import Convolution


def convolution_gradients(forward: "Convolution", backward: Backward) -> list[Tensor | None]:
    graph, grad, (x, w) = backward.graph, backward.grad, backward.operands
    wants_x, wants_w = backward.wanted
    return [
        _input_gradient(graph, forward, x, w, grad) if wants_x else None,
        weight_gradient(graph, forward, x, w, grad) if wants_w else None,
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
    has_gaps = any(len(phases) < axis.stride for phases, axis in zip(by_axis, axes, strict=True))
    grad_x = zero_gradient(graph, x) if has_gaps else blank_gradient(graph, x)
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
