"""Depthwise convolution (cross-correlation, as in PyTorch) and its two gradients.

Images are [batch, height, width, channels] and weights [height, width, channels], all float16.
`stride` and `dilation` are a number or a pair. `padding` is a number, a pair, or (top, bottom,
left, right). `partition` pins the grid of vertices: parts of the batch, height, width and channels.
`method` is `vmac`, `slic`, or `auto` for the faster of those that can run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    Variant,
)
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise import slic_candidates, slic_spreading
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.candidates import (
    allowed_grids,
    check_limits,
    estimated,
    least_cycles,
)
from tileflow.kernels.depthwise.correlation import GROUPS, Correlation
from tileflow.kernels.depthwise.gradients import depthwise_gradients
from tileflow.kernels.depthwise.options import (
    IMAGE_DIMS,
    KERNEL_DIMS,
    Method,
    Options,
    check_channels,
    check_gradient,
    check_operand,
    pair,
)
from tileflow.kernels.depthwise.spreading import correlate
from tileflow.kernels.depthwise.windows import labelled_like
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.grids import replicas
from tileflow.kernels.reduction.collectives import all_reduce
from tileflow.kernels.reduction.operation import sum as sum_along
from tileflow.kernels.reduction.partials import collective_method, sum_partials, summing_steps
from tileflow.parameters import Count, convert

HALF = np.dtype("float16")


def conv(graph: Graph, x: Tensor, w: Tensor, **options: Any) -> Tensor:
    """The depthwise cross-correlation of `x` [batch, height, width, channels], in float16.

    `w` is [height, width, channels], a kernel for each channel. `convolution` is the general form.

    The options are `stride`, `padding`, `dilation`, `partials`, `partition` and `method`.
    """
    check_operand("x", x, IMAGE_DIMS)
    check_operand("w", w, KERNEL_DIMS)
    check_channels(x, w)
    checked = Options.checked(options)
    forward = checked.forward_axes(x.shape[1:3], w.shape[:2])

    correlation = _correlation(graph, "y", forward, checked, x)
    y = _convolved(graph, correlation, checked.method, x, w)
    return _labelled(y, x, forward, ("batch", "out_height", "out_width", "channel"))


def conv_grad_input(
    graph: Graph, grad_y: Tensor, w: Tensor, size: tuple[int, int], **options: Any
) -> Tensor:
    """The gradient for an `x` of this height and width, with the options of the forward pass."""
    check_operand("grad_y", grad_y, IMAGE_DIMS)
    check_operand("w", w, KERNEL_DIMS)
    check_channels(grad_y, w)
    checked = Options.checked(options)
    forward = checked.forward_axes(convert("size", size, tuple[Count, Count]), w.shape[:2])
    check_gradient(grad_y, forward)

    axes = [axis.for_input_gradient() for axis in forward]
    correlation = _correlation(graph, "grad_x", axes, checked, grad_y)
    grad_x = _convolved(graph, correlation, checked.method, grad_y, w)
    return _labelled(grad_x, grad_y, forward, IMAGE_DIMS)


def conv_grad_weight(
    graph: Graph, x: Tensor, grad_y: Tensor, kernel: int | tuple[int, int], **options: Any
) -> Tensor:
    """The gradient for weights of this size, with the options of the forward pass."""
    check_operand("x", x, IMAGE_DIMS)
    check_operand("grad_y", grad_y, IMAGE_DIMS)
    check_channels(x, grad_y)
    batch = x.shape[0]
    if grad_y.shape[0] != batch:
        raise TileflowError(f"{x!r} and {grad_y!r} must have the same batch")
    checked = Options.checked(options)
    forward = checked.forward_axes(x.shape[1:3], pair("kernel", kernel))
    check_gradient(grad_y, forward)

    axes = [axis.for_weight_gradient() for axis in forward]
    correlation = _correlation(graph, "grad_w", axes, checked, x, sums_batch=True)
    _usable_method(graph, correlation, checked.method, x)
    if replicas(graph, batch) > 1:
        by_chip = graph.apply(WeightGradientByChip(correlation), x, grad_y)
        method = collective_method(is_pinned=correlation.partition is not None)
        grad_w = all_reduce(graph, by_chip, HALF, method=method)[0]
    else:
        grad_w = graph.apply(WeightGradient(correlation), x, grad_y)
    dims = "kernel_height", "kernel_width", (x.dims or IMAGE_DIMS)[3]
    return grad_w.labelled(dims, x.coords_along(3))


@dataclass(frozen=True)
class Convolution(Operation):
    """The forward pass or the input gradient, in the type of the partials."""

    correlation: Correlation
    method: Method = "vmac"

    @property
    def name(self) -> str:
        return "conv grad input" if self.correlation.down.flip else "conv"

    def result(self, x: Tensor, w: Tensor) -> Result:
        correlation = self.correlation
        return Result(correlation.name, correlation.result_shape(x), correlation.partials)

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return self.correlation.reference(x, w)

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return depthwise_gradients(self, backward)

    def replication(self, chips: int, x: Tensor, w: Tensor) -> Replication:
        return Replication(is_cut=(True, False))

    def variants(self, graph: Graph, x: Tensor, w: Tensor) -> Sequence[Variant]:
        if self.method != "auto":
            return [Variant(self)]
        vmac_bound = least_cycles(self.correlation, x, graph.target)
        return [
            Variant(replace(self, method="slic")),
            Variant(replace(self, method="vmac"), vmac_bound),
        ]

    def candidates(self, graph: Graph, x: Tensor, w: Tensor) -> Candidates:
        if self.method == "slic":
            return slic_candidates.estimated(graph, self.correlation, x)
        grids = allowed_grids(graph, self.correlation, x)
        return estimated(grids, self.correlation, x, graph.target)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, w: Tensor) -> Tensor:
        if self.method == "slic":
            return slic_spreading.correlate(graph, self.correlation, choice, x, w)
        return correlate(graph, self.correlation, choice, x, w)


@dataclass(frozen=True)
class WeightGradient(Operation):
    """The weight gradient, where the chips do not cut the batch."""

    correlation: Correlation

    @property
    def name(self) -> str:
        return "conv grad weight"

    def result(self, x: Tensor, grad_y: Tensor) -> Result:
        return Result(self.correlation.name, self.correlation.result_shape(x), HALF)

    def reference(self, x: np.ndarray, grad_y: np.ndarray) -> np.ndarray:
        return self.correlation.reference(x, grad_y)

    def candidates(self, graph: Graph, x: Tensor, grad_y: Tensor) -> Candidates:
        """Each grid's time includes the sum of its partial results."""
        correlation = self.correlation
        grids = allowed_grids(graph, correlation, x)
        chip_channels = ceil_div(x.shape[-1], grids.chips[GROUPS])
        summing = summing_steps(
            graph,
            count=grids.on_chip[:, :GROUPS].prod(axis=1),
            size=math.prod(correlation.outputs) * chip_channels,
            partials=correlation.partials,
            dtype=self.result(x, grad_y).dtype,
            chips=int(grids.chips[:GROUPS].prod()),
        )
        return replace(estimated(grids, correlation, x, graph.target), others=summing)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, grad_y: Tensor) -> Tensor:
        partials = correlate(graph, self.correlation, choice, x, grad_y)
        return sum_partials(graph, partials, HALF, is_pinned=self.correlation.partition is not None)


@dataclass(frozen=True)
class WeightGradientByChip(WeightGradient):
    """The weight gradient [chips, ...] of each data-parallel chip's part of the batch."""

    def result(self, x: Tensor, grad_y: Tensor) -> Result:
        correlation = self.correlation
        chips = correlation.chips * x.shape[0] // correlation.batch  # 1 for one chip's part
        return Result(correlation.name, (chips, *correlation.result_shape(x)), correlation.partials)

    def reference(self, x: np.ndarray, grad_y: np.ndarray) -> np.ndarray:
        chips = self.correlation.chips
        bounds = np.arange(1, chips) * self.correlation.batch // chips
        parts = zip(np.split(x, bounds), np.split(grad_y, bounds), strict=True)
        return np.stack([self.correlation.reference(*part) for part in parts])

    def replication(self, chips: int, x: Tensor, grad_y: Tensor) -> Replication:
        return Replication(is_cut=(True, True))

    def emit(self, graph: Graph, choice: Choice, x: Tensor, grad_y: Tensor) -> Tensor:
        partials = correlate(graph, self.correlation, choice, x, grad_y)
        return sum_along(graph, partials, axis=0) if partials.shape[0] > 1 else partials[0]


def _correlation(
    graph: Graph,
    name: str,
    axes: Sequence[Axis],
    options: Options,
    x: Tensor,
    sums_batch: bool = False,
) -> Correlation:
    """A correlation over `x`. One whose result could not be held is refused now."""
    down, across = axes
    correlation = Correlation(
        name=name,
        down=down,
        across=across,
        sums_batch=sums_batch,
        partials=options.partials,
        partition=options.partition,
        chips=len(graph.chips),
        batch=x.shape[0],
    )
    graph.expect(math.prod(correlation.result_shape(x)) * correlation.partials.itemsize)
    return correlation


def _usable_method(graph: Graph, correlation: Correlation, method: Method, x: Tensor) -> Method:
    """`auto` becomes `vmac` where SLIC cannot run. What could not be planned is refused now."""
    if method != "vmac":
        reason = slic_candidates.obstacle(graph, correlation, x)
        if reason is None:
            return method
        if method == "slic":
            raise TileflowError(f"method=slic cannot take {reason}; use method=auto or method=vmac")
    check_limits(graph, correlation, x)
    return "vmac"


def _convolved(
    graph: Graph, correlation: Correlation, method: Method, x: Tensor, w: Tensor
) -> Tensor:
    """The forward pass or the input gradient, in half."""
    convolution = Convolution(correlation, _usable_method(graph, correlation, method, x))
    return elementwise.cast(graph, graph.apply(convolution, x, w), HALF)


def _labelled(
    out: Tensor, image: Tensor, forward: Sequence[Axis], default: Sequence[str]
) -> Tensor:
    return labelled_like(out, image, forward) if image.dims else out.labelled(default)
