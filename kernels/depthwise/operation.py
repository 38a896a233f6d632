"""Depthwise convolution (cross-correlation, as in PyTorch) and its two gradients.

Images are [batch, height, width, channels] and weights [height, width, channels], all float16.
`stride` and `dilation` are a number or a pair. `padding` is a number, a pair, or (top, bottom,
left, right). `partition` pins the grid of vertices: parts of the batch, height, width and channels.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.errors import unknown
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.depthwise.spreading import Correlation, correlate
from tileflow.kernels.depthwise.worklists import Axis
from tileflow.parameters import Count, Range, convert

_Step = Annotated[int, Range(1, 2**15 - 1)]  # the vertex holds its strides in 16 signed bits
_Pad = Annotated[int, Range(0, 2**15 - 1)]
Pair = _Step | tuple[_Step, _Step]
Padding = _Pad | tuple[_Pad, _Pad] | tuple[_Pad, _Pad, _Pad, _Pad]
Grid = tuple[Count, Count, Count, Count]

_OPTIONS = ("stride", "padding", "dilation", "partials", "partition")
_IMAGE = ("batch", "height", "width", "channel")


def conv(graph: Graph, x: Tensor, w: Tensor, **options: Any) -> Tensor:
    """`x` convolved with `w`. Options: `stride`, `padding`, `dilation`, `partials`, `partition`."""
    _check(x=(x, 4), w=(w, 3))
    axes, partials, grid = _options(x.shape[1:3], w.shape[:2], **options)
    y = correlate(graph, x, w, Correlation("y", axes, partials, False), grid)
    return _labelled(y, x, axes, ("batch", "out_height", "out_width", "channel"))


def conv_grad_input(
    graph: Graph, grad_y: Tensor, w: Tensor, size: tuple[int, int], **options: Any
) -> Tensor:
    """The gradient for an `x` of this height and width, with the options of the forward pass."""
    _check(grad_y=(grad_y, 4), w=(w, 3))
    forward, partials, grid = _options(
        convert("size", size, tuple[Count, Count]), w.shape[:2], **options
    )
    _check_gradient(grad_y, forward)
    down, across = (
        Axis(
            inputs=a.outputs, taps=a.taps, outputs=a.inputs, dilation=a.dilation,
            pad=a.dilation * (a.taps - 1) - a.pad, spread=a.stride, flip=True,
        )
        for a in forward
    )  # fmt: skip
    job = Correlation("grad_x", (down, across), partials, False)
    return _labelled(correlate(graph, grad_y, w, job, grid), grad_y, forward, _IMAGE)


def conv_grad_weight(
    graph: Graph, x: Tensor, grad_y: Tensor, kernel: int | tuple[int, int], **options: Any
) -> Tensor:
    """The gradient for weights of this size, with the options of the forward pass."""
    _check(x=(x, 4), grad_y=(grad_y, 4))
    if x.shape[0] != grad_y.shape[0]:
        raise TileflowError(f"{x!r} and {grad_y!r} must have the same batch")
    forward, partials, grid = _options(x.shape[1:3], pair("kernel", kernel), **options)
    _check_gradient(grad_y, forward)
    down, across = (Axis(a.inputs, a.outputs, a.taps, a.dilation, a.stride, a.pad) for a in forward)
    job = Correlation("grad_w", (down, across), partials, True)
    dims = "kernel_height", "kernel_width", (x.dims or _IMAGE)[3]
    return correlate(graph, x, grad_y, job, grid).labelled(dims, x.coords_along(3))


def _labelled(out: Tensor, image: Tensor, axes: Sequence[Axis], default: Sequence[str]) -> Tensor:
    """An axis that keeps its size keeps its labels. Any other has a name of its own."""
    if not image.dims:
        return out.labelled(default)
    kept = [0, 3, *(k for k, a in enumerate(axes, 1) if (a.inputs, a.stride) == (a.outputs, 1))]
    dims = [dim if k in kept else f"out_{dim}" for k, dim in enumerate(image.dims)]
    return out.labelled(dims, image.coords_along(*kept))


def pair(name: str, value: Any) -> tuple[int, int]:
    value = convert(name, value, Pair)
    return value if isinstance(value, tuple) else (value, value)


def forward_axes(
    size: Sequence[int], kernel: Sequence[int], stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> tuple[Axis, Axis]:
    sides = np.atleast_1d(convert("padding", padding, Padding))
    pads = sides.repeat(4 // len(sides)).reshape(2, 2).tolist()
    axes = []
    steps, gaps = pair("stride", stride), pair("dilation", dilation)
    columns = zip(("height", "width"), size, kernel, steps, gaps, pads, strict=True)
    for name, inputs, taps, step, gap, pad in columns:
        padded, span = inputs + sum(pad), gap * (taps - 1) + 1
        if span > padded:
            raise TileflowError(f"the kernel spans {span}, but the padded {name} is only {padded}")
        axes.append(Axis(inputs, taps, (padded - span) // step + 1, step, gap, pad[0]))
    return axes[0], axes[1]


def _options(
    size: Sequence[int],
    kernel: Sequence[int],
    *,
    partials: Any = "float16",
    partition: Any = None,
    **geometry: Any,
) -> tuple[tuple[Axis, Axis], np.dtype, Any]:
    if stray := geometry.keys() - {*_OPTIONS}:
        raise unknown("option of a convolution", min(stray), _OPTIONS)
    dtype, grid = convert("partials", partials, Dtype), convert("partition", partition, Grid | None)
    return forward_axes(size, kernel, **geometry), np.dtype(dtype), grid


def _check(**operands: tuple[Tensor, int]) -> None:
    for name, (tensor, ndim) in operands.items():
        if (
            not isinstance(tensor, Tensor)
            or tensor.ndim != ndim
            or tensor.dtype != np.float16
            or not tensor.size
        ):
            raise TileflowError(
                f"{name} must be float16 [{', '.join(_IMAGE[-ndim:])}], not {tensor!r}"
            )
    (a, _), (b, _) = operands.values()
    if a.shape[-1] != b.shape[-1]:
        raise TileflowError(f"{a!r} and {b!r} must have the same channels")


def _check_gradient(grad_y: Tensor, forward: tuple[Axis, Axis]) -> None:
    if grad_y.shape[1:3] != (expected := tuple(axis.outputs for axis in forward)):
        raise TileflowError(
            f"the convolution's output is {expected[0]} x {expected[1]}, unlike {grad_y!r}"
        )
