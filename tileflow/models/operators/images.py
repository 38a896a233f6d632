"""Convolution, pooling and local response normalisation."""

from collections.abc import Sequence
from typing import Any

from tileflow import Tensor, TileflowError, kernels
from tileflow.columns import ceil_div
from tileflow.models.operators.calls import NodeCall, channels_last, channels_second, operator


def _window(call: NodeCall, kernel: Sequence[int]) -> dict[str, Any]:
    """The stride, the dilation and the padding of each axis of the field."""
    field, rank = call.value(0).shape[2:], len(kernel)
    stride, dilation = (
        call.attribute("strides", [1] * rank),
        call.attribute("dilations", [1] * rank),
    )
    pads, automatic = call.attribute("pads", [0] * 2 * rank), call.attribute("auto_pad", "NOTSET")
    if min(*stride, *dilation) < 1:
        raise TileflowError("strides and dilations must be at least 1")
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if automatic.startswith("SAME"):
        for axis, size in enumerate(field):
            reach = (ceil_div(size, stride[axis]) - 1) * stride[axis] + 1
            total = max(reach + (kernel[axis] - 1) * dilation[axis] - size, 0)
            before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
            padding[axis] = before, total - before
    return {"stride": tuple(stride), "dilation": tuple(dilation), "padding": tuple(padding)}


@operator("Conv")
def _convolution(call: NodeCall) -> Tensor:
    network, shape = call.network, call.value(1).shape
    outputs_last = *range(2, len(shape)), 1, 0
    if weights := call.constant(1):
        w = network.weight(call.node.inputs[1], weights.transpose(*outputs_last))
    else:
        w = call.tensor(1).transpose(*outputs_last)
    options = {"groups": call.attribute("group", 1), "partials": network.partials}
    x = channels_last(call.tensor(0))
    y = kernels.convolution(call.graph, x, w, **_window(call, shape[2:]), **options)
    if call.has(2):
        y += call.tensor(2)
    return channels_second(y)


@operator("MaxPool", "AveragePool")
def _pool(call: NodeCall) -> Tensor:
    kernel, x = tuple(call.attribute("kernel_shape")), channels_last(call.tensor(0))
    is_automatic = call.attribute("auto_pad", "NOTSET") != "NOTSET"
    ceil_mode = bool(call.attribute("ceil_mode")) and not is_automatic
    options = {**_window(call, kernel), "ceil_mode": ceil_mode}
    if call.node.operator == "MaxPool":
        return channels_second(kernels.max_pool(call.graph, x, kernel, **options))
    counts = bool(call.attribute("count_include_pad"))
    if counts and ceil_mode and max(options["dilation"]) > 1:
        raise TileflowError(
            "ceil_mode with count_include_pad and dilations is not supported, since ONNX's own "
            "tests and ONNX Runtime disagree on what the last window is divided by"
        )
    return channels_second(
        kernels.average_pool(call.graph, x, kernel, count_padding=counts, **options)
    )


@operator("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: NodeCall) -> Tensor:
    x = channels_last(call.tensor(0))
    function: Any = "max" if call.node.operator == "GlobalMaxPool" else "mean"
    field = tuple(range(1, x.ndim - 1))
    return channels_second(kernels.reduce(call.graph, x, function, field, keepdims=True))


@operator("LRN")
def _local_response_norm(call: NodeCall) -> Tensor:
    """The squares of neighbouring channels are summed by shifted adds, as PopART does."""
    graph, x, size = call.graph, channels_last(call.tensor(0)), call.attribute("size")
    channels, squares = x.shape[-1], kernels.square(graph, x)
    if size < 1:
        raise TileflowError("size must be at least 1")
    scale = call.attribute("alpha", 1e-4) / size
    squares *= scale
    total = squares + call.attribute("bias", 1.0)
    for shift in range(1, min(size // 2, channels - 1) + 1):
        total[..., :-shift] += squares[..., shift:]
        if shift <= (size - 1) // 2:
            total[..., shift:] += squares[..., :-shift]
    return channels_second(x * kernels.power(graph, total, -call.attribute("beta", 0.75)))
