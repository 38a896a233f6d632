"""The operators that only pick and arrange elements. Many are views, which cost nothing."""

import zlib
from functools import partial

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.columns import starts
from tileflow.models.constants import Constant
from tileflow.models.operators.arithmetic import elementwise
from tileflow.models.operators.calls import NodeCall, operator
from tileflow.models.orders import StorageOrder


@operator("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", static=[1])
def _reshape(call: NodeCall) -> Tensor:
    return call.untyped(0).reshape(call.shape)


@operator("Dropout", static=[1, 2])
def _dropout(call: NodeCall) -> list[Tensor]:
    if call.static(2, False) and (ratio := call.static(1, 0.5)):
        if not call.network.options.is_training:
            raise TileflowError("training_mode needs mode=train; or export the model for inference")
        # A loop adds its turn to the modifier, so those of different nodes must be far apart.
        modifier = zlib.crc32(call.node.outputs[0].encode()) // 2
        dropout = partial(kernels.dropout, call.graph, keep=1 - ratio, modifier=modifier)
        return [elementwise(dropout, call.shape, call.tensor(0))]
    if len(call.node.outputs) == 1 or not call.nodes.readers()[call.node.outputs[1]]:
        return [call.untyped(0)]
    all_kept = Constant.of(np.broadcast_to(True, call.shape))
    return [call.untyped(0), call.network.weight(call.node.outputs[1], all_kept)]


@operator("Transpose")
def _transpose(call: NodeCall) -> Tensor:
    return call.untyped(0).transpose(*call.attribute("perm", ()))


@operator("Expand", static=[1])
def _expand(call: NodeCall) -> Tensor:
    x = call.untyped(0)
    if x.size == np.prod(call.shape):
        return x.reshape(call.shape)
    return kernels.broadcast_to(call.graph, x, call.shape)


@operator("Slice", static=[1, 2, 3, 4])
def _slice(call: NodeCall) -> Tensor:
    x, first, stops = call.untyped(0), call.static(1), call.static(2)
    axes, steps = call.static(3, range(len(first))), call.static(4, [1] * len(first))
    for axis, start, stop, step in zip(axes, first, stops, steps, strict=True):
        if step < 0:  # ONNX then clamps the start to the first element, where Python goes past it
            start = max(start, -x.shape[axis])
        x = kernels.slice(call.graph, x, start, stop, step, axis=axis)
    return x


@operator("Split", static=[1])
def _split(call: NodeCall) -> list[Tensor]:
    x, axis = call.untyped(0), call.axis(0)
    if not all(call.node.outputs):
        raise TileflowError("each of its outputs needs a name")
    bounds = starts(np.array([call.nodes.values[name].shape[axis] for name in call.node.outputs]))
    parts = zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True)
    return [kernels.slice(call.graph, x, start, stop, axis=axis) for start, stop in parts]


@operator("Concat")
def _concatenate(call: NodeCall) -> Tensor:
    parts = [call.tensor(position) for position in range(len(call.node.inputs))]
    order = StorageOrder(max(parts, key=lambda part: part.size))
    stored, axis = [order.stored(part) for part in parts], order.axes.index(call.axis(0))
    return order.restored(kernels.concatenate(call.graph, stored, axis))


@operator("Pad", static=[1, 3])
def _pad(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[list(call.static(3, range(x.ndim)))] = np.reshape(call.static(1), (2, -1)).T
    cut = np.maximum(-widths, 0)  # a negative width crops
    if (cut.sum(axis=1) > x.shape).any():
        raise TileflowError("pads that crop more than the whole input are not supported")
    x = x[tuple(slice(a, size - b) for (a, b), size in zip(cut.tolist(), x.shape, strict=True))]
    if not (widths > 0).any():
        return x
    order, value = StorageOrder(x), call.number_or_tensor(2) if call.has(2) else 0
    stored_widths = np.maximum(widths, 0)[order.axes].tolist()
    mode = call.attribute("mode", "constant")
    return order.restored(kernels.pad(call.graph, order.stored(x), stored_widths, mode, value))


@operator("Gather")
def _gather(call: NodeCall) -> Tensor:
    """Constant indices that count up one by one make a view."""
    table, axis, indices = call.untyped(0), call.axis(0), call.constant(1)
    if indices and indices.is_at_hand and indices.size:
        picked, size = indices.array().ravel(), table.shape[axis]
        if (outside := (picked < -size) | (picked >= size)).any():
            raise TileflowError(
                f"the index {picked[outside][0]} is out of range for {size:,} entries"
            )
        if (np.diff(picked % size) == 1).all():
            start = int(picked[0] % size)
            view = kernels.slice(call.graph, table, start, start + len(picked), axis=axis)
            return view.reshape(call.shape)
    return kernels.gather(call.graph, table, call.tensor(1), axis)


@operator("GatherElements")
def _gather_elements(call: NodeCall) -> Tensor:
    return kernels.gather_elements(call.graph, call.untyped(0), call.tensor(1), call.axis(0))


@operator("GatherND")
def _gather_nd(call: NodeCall) -> Tensor:
    batch_dims = call.attribute("batch_dims", 0)
    return kernels.gather_nd(call.graph, call.untyped(0), call.tensor(1), batch_dims)


@operator("Range", static=[0, 1, 2])
@operator("ConstantOfShape", static=[0])
def _from_given_values(call: NodeCall) -> Tensor:
    """The host has worked it out, from the inputs that decide its shape."""
    name = call.node.outputs[0]
    values = call.nodes.values[name].known
    assert values is not None
    return call.network.weight(name, values)
