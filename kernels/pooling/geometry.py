"""The windows of a pooling along each axis of the field, from a kernel's arguments."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from tileflow import TileflowError
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.field_arguments import padding_by_axis, steps_by_axis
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
    kernel = steps_by_axis("kernel", kernel, rank, _Step)
    stride = kernel if stride is None else steps_by_axis("stride", stride, rank, _Step)
    dilation = steps_by_axis("dilation", dilation, rank, _Step)
    padding = padding_by_axis(padding, rank, _Pad)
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
