"""The kernel `convolution`, and the operation that it records."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Backward, Candidates, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.convolution.candidates import convolution_candidates
from tileflow.kernels.convolution.gradients import convolution_gradients
from tileflow.kernels.convolution.layers import Layer, Window, check_shapes, correlate
from tileflow.kernels.convolution.spreading import spread
from tileflow.kernels.convolution.work import ConvolutionWork
from tileflow.kernels.depthwise import operation as depthwise
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.grids import replicas
from tileflow.kernels.products.dense.operation import Matmul
from tileflow.kernels.products.turning import laid_along
from tileflow.parameters import Count, convert


def convolution(
    graph: Graph,
    x: Tensor,
    w: Tensor,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    partials: DTypeLike | None = None,
) -> Tensor:
    """`x` [batch, *field, channels] correlated with `w` [*kernel, channels // groups, outputs].

    The field has 1, 2 or 3 axes, and the result is [batch, *field, outputs]. `stride` and
    `dilation` are a number, or one for each axis. `padding` is a number, or for each axis a number
    or a (before, after) pair. Sums are kept as `partials`, by default in the type of the operands.
    """
    partials = partial_type("convolution", partials, x, w)
    groups = convert("groups", groups, Count)
    check_shapes(x, w, groups)
    operation = Convolution(Window.checked(x.ndim - 2, stride, padding, dilation), groups, partials)
    graph.expect(math.prod(operation.result(x, w).shape) * partials.itemsize)
    replicas(graph, x.shape[0])  # refuses too few samples for the chips

    if x.dtype == np.float16 and w.shape[2:] == (1, groups) and groups > 1:
        result = _depthwise(graph, operation, x, w)
    else:
        result = graph.apply(operation, x, w)
    return _labelled(result, x, operation.axes(x, w))


@dataclass(frozen=True)
class Convolution(Operation):
    """A dense or grouped convolution. One that is a matrix product is planned as that."""

    window: Window
    groups: int
    partials: np.dtype
    # Whether `w` is an activation. Unlike weights, that is not stored as the AMP unit loads it.
    turns_kernel: bool = False

    def axes(self, x: Tensor | np.ndarray, w: Tensor | np.ndarray) -> list[Axis]:
        return self.window.axes(x.shape[1:-1], w.shape[:-2])

    def result(self, x: Tensor, w: Tensor) -> Result:
        field = (axis.outputs for axis in self.axes(x, w))
        return Result("convolution", (x.shape[0], *field, w.shape[-1]), x.dtype)

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return correlate(x, w, self.axes(x, w), self.groups)

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return convolution_gradients(self, backward)

    def replication(self, chips: int, x: Tensor, w: Tensor) -> Replication:
        return Replication(is_cut=(True, False))

    def candidates(self, graph: Graph, x: Tensor, w: Tensor) -> Candidates:
        layer = self._layer(x, w)
        if matrices := layer.as_matrices():
            return self._product.candidates(graph, *matrices)
        return convolution_candidates(ConvolutionWork(graph, layer, self.partials))

    def emit(self, graph: Graph, choice: Choice, x: Tensor, w: Tensor) -> Tensor:
        layer = self._layer(x, w)
        if matrices := layer.as_matrices():
            result = self._product.emit(graph, choice, *matrices)
        else:
            channel_axis = -1 if layer.x.shape[-1] > 1 else -2  # a group may have only one
            turned = replace(layer, x=laid_along(graph, layer.x, channel_axis))
            if self.turns_kernel:
                turned = replace(turned, w=laid_along(graph, layer.w, -3))
            result = spread(ConvolutionWork(graph, turned, self.partials), choice)
        return result.reshape(self.result(x, w).shape)

    @property
    def _product(self) -> Matmul:
        return Matmul(self.partials, partition=None, sharded=False)

    def _layer(self, x: Tensor, w: Tensor) -> Layer:
        return Layer.of(x, w, self.axes(x, w), self.groups)


def _depthwise(graph: Graph, operation: Convolution, x: Tensor, w: Tensor) -> Tensor:
    """Half images with a filter for each channel have codelets of their own, VMAC and SLIC."""
    window = operation.window
    return depthwise.conv(
        graph,
        x,
        w[:, :, 0],
        stride=window.stride,
        padding=(*window.padding[0], *window.padding[1]),
        dilation=window.dilation,
        partials=operation.partials,
        method="auto",
    )


def _labelled(result: Tensor, x: Tensor, axes: list[Axis]) -> Tensor:
    """The batch keeps its labels, and so does an axis with the same size and no stride."""
    if not x.dims:
        return result[...]
    is_kept = [True, *(axis.inputs == axis.outputs and axis.stride == 1 for axis in axes), False]
    dims = [dim if kept else f"out_{dim}" for dim, kept in zip(x.dims, is_kept, strict=True)]
    return result.labelled(dims, x.coords_along(*np.flatnonzero(is_kept).tolist()))
