"""The windows of a pooling along each axis of the field, from a kernel's arguments."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from tileflow import TileflowError
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.axes import Axis
from tileflow.parameters import Range, convert

_Step = Annotated[int, Range(1, 2**15 - 1)]
_Pad = Annotated[int, Range(0, 2**15 - 1)]


@dataclass(frozen=True)
class PooledAxis:
    """One axis of the field, with the padding that was asked for at its end."""

    axis: Axis
    pad_after: int  # in ceil mode, the last window may reach further

    def divisors(self, count_padding: bool) -> np.ndarray:
        """How many of each output's taps count towards its average."""
        axis = self.axis
        if count_padding:
            axis = replace(axis, inputs=axis.pad + axis.inputs + self.pad_after, pad=0)
        return axis.dot_products().terms


def pooled_axes(
    field: tuple[int, ...], kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> tuple[PooledAxis, ...]:
    """The axes of a field of this shape. Arguments that make no sense for it are refused."""
    rank = len(field)
    kernel = _steps("kernel", kernel, rank)
    stride = kernel if stride is None else _steps("stride", stride, rank)
    dilation = _steps("dilation", dilation, rank)
    padding = [_sides(each) for each in _for_each_axis("padding", padding, rank)]
    ceil_mode = convert("ceil_mode", ceil_mode, bool)

    axes = []
    for k, (before, after) in enumerate(padding):
        sliding = Axis(field[k], kernel[k], 1, stride[k], dilation[k], pad=before)
        axis = replace(sliding, outputs=_outputs(sliding, after, ceil_mode, number=k + 1))
        if not axis.dot_products().terms.all():
            raise TileflowError(f"a window along axis {k + 1} would hold nothing but padding")
        axes.append(PooledAxis(axis, after))
    return tuple(axes)


def _outputs(axis: Axis, pad_after: int, ceil_mode: bool, number: int) -> int:
    padded, span = axis.pad + axis.inputs + pad_after, axis.span(1, axis.taps) + 1
    moves = ceil_div(padded - span, axis.stride) if ceil_mode else (padded - span) // axis.stride
    if moves < 0:
        raise TileflowError(f"the kernel spans {span}, but the padded axis {number} only {padded}")
    starts_in_end_padding = moves * axis.stride >= axis.pad + axis.inputs
    return int(moves if ceil_mode and starts_in_end_padding else moves + 1)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _for_each_axis(name: str, value: Any, rank: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise TileflowError(
            f"{name} must be a number, or have an entry for each of the field's axes, of which "
            f"there are {rank}; not {value!r}"
        )
    return list(value)


def _steps(name: str, value: Any, rank: int) -> list[int]:
    return [convert(name, each, _Step) for each in _for_each_axis(name, value, rank)]


def _sides(padding: Any) -> tuple[int, int]:
    sides = convert("an axis's padding", padding, _Pad | tuple[_Pad, _Pad])
    return sides if isinstance(sides, tuple) else (sides, sides)
