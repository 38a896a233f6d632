"""Max and average pooling of images [batch, *field, channels], as in ONNX and PyTorch.

The field has one, two or three axes. `kernel`, `stride` and `dilation` are a number, or one for
each of those axes, and the stride is by default the kernel. `padding` is a number, or for each axis
a number or a pair (before, after). With `ceil_mode`, the last window may reach past the padding,
as long as it does not start in it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import (
    Backward,
    Candidates,
    Choice,
    Graph,
    Operation,
    Replication,
    Result,
    Tensor,
    TileflowError,
)
from tileflow.kernels.arguments import floating
from tileflow.kernels.depthwise.axes import PADDING, Axis
from tileflow.kernels.depthwise.windows import labelled_like, with_replicas
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.candidates import check_limits, estimated
from tileflow.kernels.pooling.geometry import PooledAxis, pooled_axes
from tileflow.kernels.pooling.gradients import pooling_gradient
from tileflow.kernels.pooling.spreading import chosen_grid, pool
from tileflow.parameters import convert

Steps = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


def max_pool(
    graph: Graph,
    x: Tensor,
    kernel: Steps,
    *,
    stride: Steps | None = None,
    padding: Padding = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest input in each window. Padding never wins.

    `x` is [batch, *field, channels], and the options are those of ONNX. The stride is by default
    the kernel.

    Of tied inputs, the first gets the gradient, as in PyTorch.
    """
    field = pooled_axes(_field_of("max_pool", x), kernel, stride, padding, dilation, ceil_mode)
    return _applied(graph, Pooling(field, x.shape[0], is_max=True), x)


def average_pool(
    graph: Graph,
    x: Tensor,
    kernel: Steps,
    *,
    stride: Steps | None = None,
    padding: Padding = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The mean of the inputs in each window. With `count_padding`, the padding counts as zeros.

    `x` and the other options are as for `max_pool`.
    """
    field = pooled_axes(_field_of("average_pool", x), kernel, stride, padding, dilation, ceil_mode)
    count_padding = convert("count_padding", count_padding, bool)
    return _applied(graph, Pooling(field, x.shape[0], is_max=False, count_padding=count_padding), x)


@dataclass(frozen=True)
class Pooling(Operation):
    """The maximum or the average of each window."""

    field: tuple[PooledAxis, ...]
    batch: int  # of all the chips together
    is_max: bool
    count_padding: bool = False

    @property
    def name(self) -> str:
        return "max pool" if self.is_max else "average pool"

    @property
    def axes(self) -> list[Axis]:
        return [pooled.axis for pooled in self.field]

    def counts(self) -> list[np.ndarray]:
        """For each axis, the taps by which an average divides each output."""
        return [pooled.divisors(self.count_padding) for pooled in self.field]

    def result(self, x: Tensor) -> Result:
        shape = x.shape[0], *(axis.outputs for axis in self.axes), x.shape[-1]
        return Result(self.name, shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        """A window is a box, so it can be pooled along one axis after another."""
        for k, (axis, counts) in enumerate(zip(self.axes, self.counts(), strict=True), 1):
            lines = np.moveaxis(x, k, -1)
            if self.is_max:
                pooled = _folded(lines, axis, np.maximum, -np.inf)
            else:
                pooled = _folded(lines, axis, np.add, 0.0) / counts
            x = np.moveaxis(pooled, -1, k)
        return x

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return [pooling_gradient(self, backward)]

    def replication(self, chips: int, x: Tensor) -> Replication:
        return Replication(is_cut=(True,))

    def candidates(self, graph: Graph, x: Tensor) -> Candidates:
        if self.is_max:
            return estimated(graph, self.axes, x, costs.MAX, divides=False)
        divisors_differ = any(np.ptp(counts) for counts in self.counts())
        return estimated(graph, self.axes, x, costs.SUM, divides=divisors_differ)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        out = graph.tensor(self.name, self.result(x).shape, x.dtype)
        pool(graph, choice, self.axes, x, out, None if self.is_max else self.counts())
        grid = chosen_grid(graph, choice, self.axes, x)
        with_replicas(grid, self.batch // x.shape[0]).record(graph, self.name, slices=choice.slices)
        return out


def _folded(lines: np.ndarray, axis: Axis, fold: Callable[..., Any], first: float) -> np.ndarray:
    """Fold the inputs that each output meets along the last axis."""
    out = np.full((*lines.shape[:-1], axis.outputs), first)
    for tap in range(axis.taps):
        met = axis.input_met(np.arange(axis.outputs), tap)
        is_met = met != PADDING
        out[..., is_met] = fold(out[..., is_met], lines[..., met[is_met]])
    return out


def _field_of(name: str, x: Tensor) -> tuple[int, ...]:
    floating(name, x)
    if not 3 <= x.ndim <= 5 or not x.size:
        raise TileflowError(
            f"{name} needs images [batch, *field, channels] with 1, 2 or 3 field axes, and no "
            f"empty one, not {x!r}"
        )
    return x.shape[1:-1]


def _applied(graph: Graph, pooling: Pooling, x: Tensor) -> Tensor:
    graph.expect(math.prod(pooling.result(x).shape) * x.dtype.itemsize)
    check_limits(graph, pooling.axes, x)
    return labelled_like(graph.apply(pooling, x), x, pooling.axes)
