"""The workload `conv`."""

from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.depthwise import operation
from tileflow.kernels.depthwise.operation import Grid, Padding, Pair, forward_axes, pair
from tileflow.parameters import Count
from tileflow.workloads.inputs import agreed, all_or_none, given_input

_NEEDS = {"forward": ("x", "w"), "grad_input": ("grad_y", "w"), "grad_weight": ("x", "grad_y")}
_IMAGE = ("batch", "height", "width", "channels")


def conv(
    graph: Graph,
    x: Any = None,
    w: Any = None,
    grad_y: Any = None,
    *,
    batch: Count | None = None,
    height: Count | None = None,
    width: Count | None = None,
    channels: Count | None = None,
    kernel: Pair | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    partials: Dtype = "float16",
    direction: Literal["forward", "grad_input", "grad_weight", "all"] = "forward",
    partition: Grid | None = None,
) -> dict[str, Any]:
    """A depthwise convolution, either of its gradients, or all three."""
    passes = list(_NEEDS) if direction == "all" else [direction]
    given = {"x": x, "w": w, "grad_y": grad_y}
    needed = [name for name in given if any(name in _NEEDS[each] for each in passes)]
    all_or_none(**{name: given[name] for name in needed})
    x, w, grad_y = arrays = [
        None if values is None else as_array(name, values, _IMAGE[name == "w" :])
        for name, values in given.items()
    ]
    batch = agreed("batch", 2, batch, 0, x=x, grad_y=grad_y)
    channels = agreed("channels", 16, channels, -1, x=x, w=w, grad_y=grad_y)
    asked = (None, None) if kernel is None else pair("kernel", kernel)
    taps = agreed("kernel height", 3, asked[0], 0, w=w), agreed("kernel width", 3, asked[1], 1, w=w)
    if w is None and grad_y is not None and kernel is None:
        raise TileflowError("give the kernel's size, or the input w")
    if x is None and grad_y is not None and None in (height, width):
        raise TileflowError("give height and width, or the input x: grad_y does not fix its size")
    size = agreed("height", 32, height, 1, x=x), agreed("width", 32, width, 2, x=x)

    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    axes = forward_axes(size, taps, **geometry)
    outputs = (axis.outputs for axis in axes)
    shapes = (batch, *size, channels), (*taps, channels), (batch, *outputs, channels)
    t = {
        name: given_input(graph, name, a, shape, "f2")
        for name, a, shape in zip(given, arrays, shapes, strict=True)
        if name in needed
    }
    options: dict[str, Any] = geometry | {"partials": partials, "partition": partition}
    exact = {
        name: partial(_exact, name, axes, shape) for name, shape in zip(given, shapes, strict=True)
    }
    if "forward" in passes:
        graph.output("y", operation.conv(graph, t["x"], t["w"], **options), exact["grad_y"])
    if "grad_input" in passes:
        grad = operation.conv_grad_input(graph, t["grad_y"], t["w"], size, **options)
        graph.output("grad_x", _as(grad, t.get("x")), exact["x"])
    if "grad_weight" in passes:
        grad = operation.conv_grad_weight(graph, t["x"], t["grad_y"], taps, **options)
        graph.output("grad_w", _as(grad, t.get("w")), exact["w"])
    return {
        "batch": batch,
        "height": size[0],
        "width": size[1],
        "channels": channels,
        "kernel": taps,
    }


def _as(grad: Tensor, operand: Tensor | None) -> Tensor:
    return grad.labelled_as(operand) if operand and operand.dims else grad


def _exact(like: str, axes: Any, shape: tuple[int, ...], inputs: dict[str, Any]) -> np.ndarray:
    """The output that is shaped as the input `like`, which is a product of the other two."""
    out = np.zeros(shape)
    x, w, y = (out if name == like else inputs[name] for name in ("x", "w", "grad_y"))
    for (i, rows), (j, cols) in product(*(enumerate(axis.meetings().T) for axis in axes)):
        at_y: Any = slice(None), *np.ix_(rows >= 0, cols >= 0)
        at_x: Any = slice(None), *np.ix_(rows[rows >= 0], cols[cols >= 0])
        if like == "w":
            w[i, j] = (x[at_x] * y[at_y]).sum(axis=(0, 1, 2))
        elif like == "x":
            x[at_x] += y[at_y] * w[i, j]
        else:
            y[at_y] += x[at_x] * w[i, j]
    return out
