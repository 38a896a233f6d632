"""The gradient of a convolution's weights, which sums over the batch and the field.

As in PopLibs, it is a convolution whose kernel is the gradient of the outputs. That kernel slides
along the first field axis only. The other axes are *expanded*: their taps are copied side by side,
like further channels, and their positions join the batch to make the axis that the AMP unit sums.
If the first axis is expanded too, what remains is a matrix product.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tileflow import Graph, Tensor, kernels
from tileflow.kernels.convolution.layers import Window
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.grids import replicas
from tileflow.kernels.products.dense.operation import Matmul
from tileflow.kernels.vectors import VECTOR_BYTES

if TYPE_CHECKING:
    from tileflow.kernels.convolution.operation import Convolution


def weight_gradient(
    graph: Graph, forward: "Convolution", x: Tensor, w: Tensor, grad: Tensor
) -> Tensor:
    """Data-parallel chips take the product, since only that can sum over the links."""
    axes = forward.axes(x, w)
    by_group = x.reshape(*x.shape[:-1], forward.groups, -1)
    can_slide = len(axes) > 1 and axes[0].taps > 1 and replicas(graph, x.shape[0]) == 1
    method = _by_convolution if can_slide else _by_product
    grad_w = method(graph, forward, by_group, grad, axes)
    return grad_w.reshape(*w.shape[:-2], -1, w.shape[-1])[..., : w.shape[-2], :]


def _by_convolution(
    graph: Graph, forward: "Convolution", x: Tensor, grad: Tensor, axes: Sequence[Axis]
) -> Tensor:
    """[1, taps down, other taps x channels, outputs], in which the middle two are the field."""
    down, groups = axes[0], forward.groups
    reach = down.span(down.outputs, down.taps) + 1
    rows = x[:, : max(reach - down.pad, 1)].transpose(1, 0, *range(2, x.ndim))
    windows = _windows(graph, rows, axes[1:], first_axis=2)
    height, width = windows.shape[0], windows.shape[-1]
    by_position = windows.reshape(height, -1, groups, width)
    images = by_position.transpose(0, 3, 2, 1).reshape(1, height, width, -1)
    kernel = grad.transpose(1, 0, *range(2, grad.ndim)).reshape(down.outputs, 1, -1, grad.shape[-1])

    window = Window(
        stride=(down.dilation, 1), padding=(down.padding_met, (0, 0)), dilation=(down.stride, 1)
    )
    grad_w: Tensor = graph.apply(replace(forward, window=window, turns_kernel=True), images, kernel)
    return grad_w[:, : down.taps]


def _by_product(
    graph: Graph, forward: "Convolution", x: Tensor, grad: Tensor, axes: Sequence[Axis]
) -> Tensor:
    """[taps x channels, group, outputs], from one product for each group."""
    groups, positions = forward.groups, math.prod(grad.shape[:-1])
    windows = _windows(graph, x, axes, first_axis=1).reshape(positions, groups, -1)
    grad = grad.reshape(positions, groups, -1)
    product = Matmul(forward.partials, partition=None, sharded=True)
    grad_w: Tensor
    if groups == 1:
        grad_w = graph.apply(product, windows[:, 0].T, grad[:, 0])
        return grad_w
    grad_w = graph.apply(product, windows.transpose(1, 2, 0), grad.transpose(1, 0, 2))
    return grad_w.transpose(1, 0, 2)


def _windows(graph: Graph, x: Tensor, axes: Sequence[Axis], first_axis: int) -> Tensor:
    """`x` [..., *field, group, channels] as [..., *outputs, group, taps x channels].

    With several taps, zeros make the channels whole vectors, since ragged runs are slow to copy.
    """
    has_taps = any(axis.taps > 1 for axis in axes)
    more_channels = -x.shape[-1] % (VECTOR_BYTES // x.dtype.itemsize) if has_taps else 0
    of_field = [axis.padding_met for axis in axes]
    padding = [*[(0, 0)] * first_axis, *of_field, (0, 0), (0, more_channels)]
    if any(map(any, padding)):
        x = kernels.pad(graph, x, padding)
    for nth, axis in reversed(list(enumerate(axes, first_axis))):
        taps = _taps(graph, x, axis, nth)
        x = kernels.concatenate(graph, taps, axis=-1) if len(taps) > 1 else taps[0]
    return x


def _taps(graph: Graph, x: Tensor, axis: Axis, nth: int) -> list[Tensor]:
    """The inputs that each tap meets along the nth axis of `x`, which has its padding.

    Where a position has just one vector, a stride would leave very short runs to copy. So the taps
    within one stride are taken together, since between them they meet all of a row.
    """
    is_one_vector = x.shape[nth + 1 :] == (1, VECTOR_BYTES // x.dtype.itemsize)
    together = axis.stride if is_one_vector and axis.dilation == 1 else 1
    joined = axis.taps // together * together if together > 1 else 0
    joined_shape = *x.shape[:nth], axis.outputs, 1, -1
    taps = [
        kernels.slice(graph, x, k, k + axis.outputs * together, 1, nth).reshape(joined_shape)
        for k in range(0, joined, together)
    ]
    reach = axis.span(axis.outputs, 1) + 1
    starts = range(joined * axis.dilation, axis.taps * axis.dilation, axis.dilation)
    return taps + [kernels.slice(graph, x, k, k + reach, axis.stride, nth) for k in starts]
