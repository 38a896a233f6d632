"""The gradients of a depthwise convolution, which are the other two kernels of its family."""

from typing import TYPE_CHECKING, Any

from tileflow import Backward, Tensor, TileflowError, kernels

if TYPE_CHECKING:
    from tileflow.kernels.depthwise.operation import Convolution


def depthwise_gradients(forward: "Convolution", backward: Backward) -> list[Tensor | None]:
    graph, (x, w) = backward.graph, backward.operands
    down, across = forward.correlation.down, forward.correlation.across
    if down.flip:
        raise TileflowError(f"the operation {forward.name} has no gradient")
    options: dict[str, Any] = {
        "stride": (down.stride, across.stride),
        "padding": (*down.padding_met, *across.padding_met),
        "dilation": (down.dilation, across.dilation),
        "partials": forward.correlation.partials,
    }
    grad = kernels.cast(graph, backward.grad, x.dtype)  # it has the type of the partials
    grad_x = grad_w = None
    if backward.wanted[0]:
        method = "vmac" if forward.method == "vmac" else "auto"  # SLIC cannot take every gradient
        size = down.inputs, across.inputs
        grad_x = kernels.conv_grad_input(graph, grad, w, size, method=method, **options)
    if backward.wanted[1]:
        grad_w = kernels.conv_grad_weight(graph, x, grad, (down.taps, across.taps), **options)
    return [grad_x, grad_w]
