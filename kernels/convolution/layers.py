"""The sizes of a convolution, its meaning in float64, and the views in which it is planned.

Every convolution is planned with three field axes: *down*, *middle* and *across*. Rows run across,
and the AMP unit can take several taps down at once. An image has no middle axis, and a sequence has
only the last. The missing ones get a size of 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from tileflow import Tensor, TileflowError
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.field_arguments import padding_by_axis, steps_by_axis
from tileflow.parameters import Count, Range

_Pad = Annotated[int, Range(0, 2**31 - 1)]
# For each count of field axes, their places among the three.
_PLACES = {1: (2,), 2: (0, 2), 3: (0, 1, 2)}


@dataclass(frozen=True)
class Window:
    """How a kernel slides over a field. Each tuple has an entry for each field axis."""

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]  # before and after
    dilation: tuple[int, ...]

    @staticmethod
    def checked(rank: int, stride: Any, padding: Any, dilation: Any) -> "Window":
        """The window from a kernel's arguments, for a field with so many axes."""
        return Window(
            stride=steps_by_axis("stride", stride, rank, Count),
            padding=padding_by_axis(padding, rank, _Pad),
            dilation=steps_by_axis("dilation", dilation, rank, Count),
        )

    def axes(self, field: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
        """The geometry of each field axis. A kernel that has no room is refused."""
        axes = []
        for nth, (inputs, taps) in enumerate(zip(field, kernel, strict=True)):
            stride, dilation = self.stride[nth], self.dilation[nth]
            before, after = self.padding[nth]
            padded, span = before + inputs + after, dilation * (taps - 1) + 1
            if span > padded:
                raise TileflowError(
                    f"the kernel spans {span:,} along field axis {nth}, "
                    f"which has only {padded:,} with its padding"
                )
            axes.append(Axis(inputs, taps, (padded - span) // stride + 1, stride, dilation, before))
        return axes


def check_shapes(x: Tensor, w: Tensor, groups: int) -> None:
    """Refuse operands that do not make a convolution in so many groups."""
    if x.ndim - 2 not in _PLACES or w.ndim != x.ndim or not (x.size and w.size):
        raise TileflowError(
            "x and w must be [batch, *field, channels] and [*kernel, channels // groups, outputs], "
            f"with 1, 2 or 3 field axes, and not empty, not {x!r} and {w!r}"
        )
    if x.shape[-1] != groups * w.shape[-2]:
        raise TileflowError(
            f"with groups={groups}, {w!r} takes {groups * w.shape[-2]} channels, unlike {x!r}"
        )
    if w.shape[-1] % groups:
        raise TileflowError(f"the outputs of {w!r} cannot be divided into {groups} groups")


def correlate(x: np.ndarray, w: np.ndarray, axes: Sequence[Axis], groups: int) -> np.ndarray:
    """The meaning of a convolution: for each tap, a matrix product in every group."""
    ins, outs = w.shape[-2], w.shape[-1] // groups
    out = np.zeros((len(x), *(axis.outputs for axis in axes), groups * outs))
    for tap in np.ndindex(w.shape[:-2]):
        written, read = zip(*map(meeting, axes, tap), strict=True)
        inputs, sums = x[:, *read], out[:, *written]
        by_group = inputs.reshape(-1, groups, ins).swapaxes(0, 1)
        products = by_group @ w[tap].reshape(ins, groups, outs).swapaxes(0, 1)
        sums += products.swapaxes(0, 1).reshape(sums.shape)
    return out


def meeting(axis: Axis, tap: int) -> tuple[slice, slice]:
    """The outputs for which a tap misses the padding, and the inputs that it meets there."""
    met = np.arange(axis.outputs) * axis.stride + tap * axis.dilation - axis.pad
    first, stop = np.searchsorted(met, [0, axis.inputs]).tolist()
    if first == stop:
        return slice(0), slice(0)
    return slice(first, stop), slice(met[first], met[stop - 1] + 1, axis.stride)


@dataclass(frozen=True)
class Layer:
    """A convolution with three field axes, and with its groups on axes of their own."""

    x: Tensor  # [batch, down, middle, across, group, in]
    w: Tensor  # [down, middle, across, in, group, out]
    axes: tuple[Axis, ...]

    @staticmethod
    def of(x: Tensor, w: Tensor, axes: Sequence[Axis], groups: int) -> "Layer":
        """The simplest layer that views of the operands give."""
        given = dict(zip(_PLACES[len(axes)], axes, strict=True))
        three = tuple(given.get(place, Axis(1, 1, 1)) for place in range(3))
        x = x.reshape(x.shape[0], *(axis.inputs for axis in three), groups, -1)
        w = w.reshape(*(axis.taps for axis in three), w.shape[-2], groups, -1)
        return Layer(x, w, three)._with_patches_as_channels()._subsampled()

    @property
    def groups(self) -> int:
        return self.x.shape[-2]

    @property
    def result_shape(self) -> tuple[int, ...]:
        """[batch, down, middle, across, group, out]."""
        return self.x.shape[0], *(axis.outputs for axis in self.axes), *self.w.shape[-2:]

    @property
    def is_pointwise(self) -> bool:
        """Whether it multiplies the channels of every position by one matrix."""
        return self.groups == 1 and all(map(_is_pointwise, self.axes))

    def as_matrices(self) -> tuple[Tensor, Tensor] | None:
        """The operands of the matrix product that it is, if it is one and they need no copy."""
        if not (self.is_pointwise and _can_join(self.x, range(4))):
            return None
        ins, _, outs = self.w.shape[-3:]
        return self.x.reshape(math.prod(self.x.shape[:4]), ins), self.w.reshape(ins, outs)

    def _subsampled(self) -> "Layer":
        """Along an axis with one tap and no padding, a view skips the inputs that are not used."""
        x, axes = self.x, list(self.axes)
        for nth, axis in enumerate(self.axes):
            reach = axis.span(axis.outputs, 1) + 1
            if axis.taps == 1 and not axis.pad and reach <= axis.inputs:
                x = x[(slice(None),) * (1 + nth) + (slice(0, reach, axis.stride),)]
                axes[nth] = Axis(axis.outputs, 1, axis.outputs)
        return Layer(x, self.w, tuple(axes))

    def _with_patches_as_channels(self) -> "Layer":
        """If the windows lie side by side across, the inputs in each are taken as its channels."""
        x, w, across = self.x, self.w, self.axes[-1]
        has_patches = across.stride == across.taps > 1 == across.dilation and not across.pad
        is_exact = across.inputs == across.outputs * across.taps
        can_join = _can_join(x, [3, 5]) and _can_join(w, [2, 3])
        if not (has_patches and is_exact and can_join and self.groups == 1):
            return self
        return replace(
            self,
            x=x.reshape(*x.shape[:3], across.outputs, 1, -1),
            w=w.reshape(*w.shape[:2], 1, -1, *w.shape[-2:]),
            axes=(*self.axes[:2], Axis(across.outputs, 1, across.outputs)),
        )


def _is_pointwise(axis: Axis) -> bool:
    return axis == Axis(axis.inputs, 1, axis.inputs)


def _can_join(x: Tensor, axes: Sequence[int]) -> bool:
    """Whether these axes can be made one without a copy."""
    long = [axis for axis in axes if x.shape[axis] > 1]
    pairs = pairwise(long)
    return all(x.strides[outer] == x.strides[inner] * x.shape[inner] for outer, inner in pairs)
