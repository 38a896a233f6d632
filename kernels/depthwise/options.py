"""The options that the three convolutions share, and the checks of their arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Tensor, TileflowError
from tileflow.errors import unknown
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.depthwise.axes import Axis
from tileflow.parameters import Count, Range, convert

_Step = Annotated[int, Range(1, 2**15 - 1)]  # the vertex holds its strides in 16 signed bits
_Pad = Annotated[int, Range(0, 2**15 - 1)]
Pair = _Step | tuple[_Step, _Step]
Padding = _Pad | tuple[_Pad, _Pad] | tuple[_Pad, _Pad, _Pad, _Pad]
GridCounts = tuple[Count, Count, Count, Count]
Method = Literal["vmac", "slic", "auto"]

IMAGE_DIMS = ("batch", "height", "width", "channel")
KERNEL_DIMS = IMAGE_DIMS[1:]


@dataclass(frozen=True)
class Options:
    """The options of a forward pass. Each pair is for the height and for the width."""

    stride: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]]  # before and after
    dilation: tuple[int, int]
    partials: np.dtype
    partition: tuple[int, ...] | None
    method: Method

    @staticmethod
    def checked(given: dict[str, Any]) -> "Options":
        """The options from a kernel's keyword arguments."""
        names = [field.name for field in fields(Options)]
        if strays := given.keys() - set(names):
            raise unknown("option of a convolution", min(strays), names)
        return Options(
            stride=pair("stride", given.get("stride", 1)),
            padding=_four_sides(given.get("padding", 0)),
            dilation=pair("dilation", given.get("dilation", 1)),
            partials=np.dtype(convert("partials", given.get("partials", "float16"), Dtype)),
            partition=convert("partition", given.get("partition"), GridCounts | None),
            method=convert("method", given.get("method", "vmac"), Method),
        )

    def forward_axes(self, size: Sequence[int], kernel: Sequence[int]) -> tuple[Axis, Axis]:
        """The two axes of the forward pass, for images and a kernel of these sizes."""
        return self._axis(0, size[0], kernel[0]), self._axis(1, size[1], kernel[1])

    def _axis(self, which: int, inputs: int, taps: int) -> Axis:
        stride, dilation = self.stride[which], self.dilation[which]
        before, after = self.padding[which]
        padded, span = before + inputs + after, dilation * (taps - 1) + 1
        if span > padded:
            name = KERNEL_DIMS[which]
            raise TileflowError(f"the kernel spans {span}, but the padded {name} is only {padded}")
        outputs = (padded - span) // stride + 1
        return Axis(inputs, taps, outputs, stride, dilation, pad=before)


def pair(name: str, value: Any) -> tuple[int, int]:
    """A value for the height and one for the width, where one number stands for both."""
    value = convert(name, value, Pair)
    return value if isinstance(value, tuple) else (value, value)


def _four_sides(padding: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    given = np.atleast_1d(convert("padding", padding, Padding))
    top, bottom, left, right = given.repeat(4 // len(given)).tolist()
    return (top, bottom), (left, right)


def check_operand(name: str, tensor: Any, dims: Sequence[str]) -> None:
    is_halves = isinstance(tensor, Tensor) and tensor.dtype == np.float16
    if not is_halves or tensor.ndim != len(dims) or not tensor.size:
        raise TileflowError(f"{name} must be float16 [{', '.join(dims)}], not {tensor!r}")


def check_channels(a: Tensor, b: Tensor) -> None:
    if a.shape[-1] != b.shape[-1]:
        raise TileflowError(f"{a!r} and {b!r} must have the same channels")


def check_gradient(grad_y: Tensor, forward: tuple[Axis, Axis]) -> None:
    height, width = (axis.outputs for axis in forward)
    if grad_y.shape[1:3] != (height, width):
        raise TileflowError(f"the convolution's output is {height} x {width}, unlike {grad_y!r}")
