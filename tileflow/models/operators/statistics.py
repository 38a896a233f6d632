"""Reductions, softmax and the norms."""

from typing import Any

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.models.constants import Constant
from tileflow.models.operators.calls import NodeCall, channels_last, channels_second, operator
from tileflow.models.orders import StorageOrder

FUNCTIONS: dict[str, Any] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_of_squares",
}


@operator(*FUNCTIONS, "ReduceL2", static=[1])
def _reduce(call: NodeCall) -> Tensor:
    graph, x = call.graph, call.tensor(0)
    function = FUNCTIONS.get(call.node.operator, "sum_of_squares")
    named = np.ravel(call.static(1, [])).tolist()
    axes = named or ([] if call.attribute("noop_with_empty_axes") else range(x.ndim))
    if not x.size:
        nothing = np.full(call.shape, _of_nothing(function, x.dtype), x.dtype)
        return call.network.weight(call.node.outputs[0], Constant.of(nothing))
    if axes:
        order = StorageOrder(x)
        stored_axes = tuple({order.axes.index(axis % x.ndim) for axis in axes})
        total = _reduced(call, order.stored(x), function, stored_axes)
        result = order.restored(total).reshape(call.shape)
    else:
        result = kernels.square(graph, x) if function == "sum_of_squares" else x
    return kernels.sqrt(graph, result) if call.node.operator == "ReduceL2" else result


def _of_nothing(function: str, dtype: np.dtype) -> float:
    """What a reduction of no elements gives."""
    if dtype.kind == "f":
        return {"max": -np.inf, "min": np.inf, "mean": np.nan}.get(function, 0)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"max": least, "min": most}.get(function, 0)


def _reduced(call: NodeCall, x: Tensor, function: Any, axes: tuple[int, ...]) -> Tensor:
    """Masks and counts go through float32, which holds whole numbers up to 2^24."""
    graph = call.graph
    floats = x if x.dtype.kind == "f" else kernels.cast(graph, x, np.float32)
    return kernels.cast(
        graph, kernels.reduce(graph, floats, function, axes, keepdims=True), x.dtype
    )


@operator("Softmax")
def _softmax(call: NodeCall) -> Tensor:
    return kernels.softmax(call.graph, call.tensor(0), call.axis(-1))


@operator("LogSoftmax")
def _log_softmax(call: NodeCall) -> Tensor:
    return kernels.log_softmax(call.graph, call.tensor(0), call.axis(-1))


def _epsilon(call: NodeCall) -> float:
    return float(call.attribute("epsilon", 1e-5))


@operator("LayerNormalization")
def _layer_norm(call: NodeCall) -> list[Tensor]:
    graph, x, axis, epsilon = call.graph, call.tensor(0), call.axis(-1), _epsilon(call)
    y = kernels.layer_norm(graph, x, call.optional(1), call.optional(2), axis=axis, epsilon=epsilon)
    readers = call.nodes.readers() if any(call.node.outputs[1:]) else {}
    if not any(readers.get(name) for name in call.node.outputs[1:] if name):
        return [y]
    axes = tuple(range(axis, x.ndim))
    mean = kernels.reduce(graph, x, "mean", axes, keepdims=True)
    variance = kernels.reduce(graph, kernels.square(graph, x - mean), "mean", axes, keepdims=True)
    return [y, mean, kernels.rsqrt(graph, variance + epsilon)]


@operator("RMSNormalization")
def _rms_norm(call: NodeCall) -> Tensor:
    x, gamma = call.tensor(0), call.optional(1)
    return kernels.rms_norm(call.graph, x, gamma, axis=call.axis(-1), epsilon=_epsilon(call))


@operator("GroupNormalization", "InstanceNormalization")
def _group_norm(call: NodeCall) -> Tensor:
    x, gamma, beta = channels_last(call.tensor(0)), call.tensor(1), call.tensor(2)
    groups = call.attribute("num_groups", x.shape[-1])
    if (
        gamma.shape == (groups,) != x.shape[-1:]
    ):  # before opset 21, they have an entry for each group
        shape = groups, x.shape[-1] // groups
        gamma, beta = (
            kernels.broadcast_to(call.graph, each[:, None], shape).reshape(-1)
            for each in (gamma, beta)
        )
    y = kernels.group_norm(call.graph, x, gamma, beta, groups=groups, epsilon=_epsilon(call))
    return channels_second(y)


@operator("BatchNormalization")
def _batch_norm(call: NodeCall) -> Tensor:
    is_training = call.network.options.is_training
    if call.attribute("training_mode") and not is_training:
        raise TileflowError("training_mode needs mode=train; or export the model for inference")
    x, gamma, beta = (call.tensor(position) for position in range(3))
    images = channels_last(x if x.ndim > 1 else x[:, None])
    if is_training:
        running, decay = [call.untyped(3), call.untyped(4)], call.attribute("momentum", 0.9)
        y = call.network.batch_norm(images, gamma, beta, running, _epsilon(call), decay)
    else:
        mean, variance = call.tensor(3), call.tensor(4)
        y = kernels.batch_norm(
            call.graph, images, gamma, beta, mean, variance, epsilon=_epsilon(call)
        )
    return channels_second(y).reshape(x.shape)
