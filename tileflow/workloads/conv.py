"""The workload `conv`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tileflow import Graph, Tensor, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.depthwise.options import GridCounts, Method, Options, Padding, Pair, pair
from tileflow.parameters import Count, Meaning
from tileflow.workloads.inputs import agreed, all_or_none, given_input

_IMAGE_DIMS = ("batch", "height", "width", "channels")
_DIMS = {"x": _IMAGE_DIMS, "w": _IMAGE_DIMS[1:], "grad_y": _IMAGE_DIMS}
# The inputs that each direction reads.
_INPUTS = {
    "forward": ("x", "w"),
    "grad_input": ("w", "grad_y"),
    "grad_weight": ("x", "grad_y"),
    "all": ("x", "w", "grad_y"),
}


@dataclass(frozen=True)
class _Sizes:
    """The sizes of the forward pass."""

    batch: int
    image: tuple[int, int]  # the height and the width of x
    channels: int
    kernel: tuple[int, int]

    def shapes(self, options: Options) -> dict[str, tuple[int, ...]]:
        """The shape of each input."""
        down, across = options.forward_axes(self.image, self.kernel)
        return {
            "x": (self.batch, *self.image, self.channels),
            "w": (*self.kernel, self.channels),
            "grad_y": (self.batch, down.outputs, across.outputs, self.channels),
        }


def conv(
    graph: Graph,
    x: Annotated[Any, Meaning("The images [batch, height, width, channels].")] = None,
    w: Annotated[Any, Meaning("The kernels [height, width, channels].")] = None,
    grad_y: Annotated[
        Any, Meaning("The gradient of the result [batch, height, width, channels].")
    ] = None,
    *,
    batch: Annotated[
        Count | None, Meaning("The number of images.", default="from the inputs, else 2")
    ] = None,
    height: Annotated[
        Count | None, Meaning("The height of `x`.", default="from the inputs, else 32")
    ] = None,
    width: Annotated[
        Count | None, Meaning("The width of `x`.", default="from the inputs, else 32")
    ] = None,
    channels: Annotated[
        Count | None,
        Meaning(
            "The channels, each of which has its own kernel.", default="from the inputs, else 16"
        ),
    ] = None,
    kernel: Annotated[
        Pair | None,
        Meaning(
            "The kernel's side, or its height and width, as in `3x5`.",
            default="from the inputs, else 3",
        ),
    ] = None,
    stride: Annotated[Pair, Meaning("The step between windows, or those down and across.")] = 1,
    padding: Annotated[
        Padding,
        Meaning(
            "The zeros around an image: a number, a pair, or top, bottom, left and right, as in "
            "`0x1x0x1`."
        ),
    ] = 0,
    dilation: Annotated[
        Pair, Meaning("The step between a kernel's taps, or those down and across.")
    ] = 1,
    partials: Annotated[Dtype, Meaning("The type of the partial sums.")] = "float16",
    direction: Annotated[
        Literal["forward", "grad_input", "grad_weight", "all"],
        Meaning(
            "`forward` gives `y`, `grad_input` gives `grad_x`, `grad_weight` gives `grad_w`, "
            "and `all` gives all three."
        ),
    ] = "forward",
    partition: Annotated[
        GridCounts | None,
        Meaning(
            "The parts of the batch, the height, the width and the groups of four channels, as "
            "in `2x4x4x1`.",
            default="fastest by estimate",
        ),
    ] = None,
    method: Annotated[
        Method, Meaning("The codelet. `slic` is faster where it can run, and `auto` chooses.")
    ] = "vmac",
) -> dict[str, Any]:
    """A depthwise convolution, either of its gradients, or all three."""
    given = {"x": x, "w": w, "grad_y": grad_y}
    all_or_none(**{name: given[name] for name in _INPUTS[direction]})
    arrays = {
        name: None if values is None else as_array(name, values, _DIMS[name])
        for name, values in given.items()
    }
    sizes = _Sizes(
        batch=agreed("batch", 2, batch, 0, x=arrays["x"], grad_y=arrays["grad_y"]),
        channels=agreed("channels", 16, channels, -1, **arrays),
        kernel=_kernel_size(kernel, arrays),
        image=_image_size(height, width, arrays),
    )
    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "partials": partials,
        "partition": partition,
        "method": method,
    }
    shapes = sizes.shapes(Options.checked(options))
    inputs = {
        name: given_input(graph, name, arrays[name], shapes[name], "float16")
        for name in _INPUTS[direction]
    }
    _add_passes(graph, inputs, sizes, options)
    return {
        "batch": sizes.batch,
        "height": sizes.image[0],
        "width": sizes.image[1],
        "channels": sizes.channels,
        "kernel": sizes.kernel,
    }


def _kernel_size(kernel: Any, arrays: dict[str, Any]) -> tuple[int, int]:
    w = arrays["w"]
    if w is None and arrays["grad_y"] is not None and kernel is None:
        raise TileflowError("give the kernel's size, or the input w")
    height, width = (None, None) if kernel is None else pair("kernel", kernel)
    return agreed("kernel height", 3, height, 0, w=w), agreed("kernel width", 3, width, 1, w=w)


def _image_size(height: int | None, width: int | None, arrays: dict[str, Any]) -> tuple[int, int]:
    x = arrays["x"]
    if x is None and arrays["grad_y"] is not None and None in (height, width):
        raise TileflowError("give height and width, or the input x: grad_y does not fix its size")
    return agreed("height", 32, height, 1, x=x), agreed("width", 32, width, 2, x=x)


def _add_passes(
    graph: Graph, inputs: dict[str, Tensor], sizes: _Sizes, options: dict[str, Any]
) -> None:
    """Add each pass whose two operands are among the inputs."""
    x, w, grad_y = inputs.get("x"), inputs.get("w"), inputs.get("grad_y")
    if x is not None and w is not None:
        graph.output("y", kernels.conv(graph, x, w, **options))
    if grad_y is not None and w is not None:
        grad_x = kernels.conv_grad_input(graph, grad_y, w, sizes.image, **options)
        graph.output("grad_x", _labelled_as(grad_x, x))
    if x is not None and grad_y is not None:
        grad_w = kernels.conv_grad_weight(graph, x, grad_y, sizes.kernel, **options)
        graph.output("grad_w", _labelled_as(grad_w, w))


def _labelled_as(gradient: Tensor, operand: Tensor | None) -> Tensor:
    """A gradient takes the labels of its operand, if that is an input and has some."""
    return gradient.labelled_as(operand) if operand is not None and operand.dims else gradient
