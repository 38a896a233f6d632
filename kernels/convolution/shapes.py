"""The shapes of nx1 vertices, which their arithmetic and their cost both follow.

A vertex has `x` [batch, down, middle, across, group, in], `w` [down, middle, across, in, group,
out] and `out` [batch, down, middle, across, group, out]. Its columns `stride`, `dilation` and `pad`
have an entry for each field axis. If `zero` is true, it clears `out` before it adds to it.
Any further axes in front of `out` have one index.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tileflow import Vertices
from tileflow.columns import ceil_div, distinct

DOWN, MIDDLE, ACROSS = range(3)
Records = Any  # a NumPy record array, whose fields are read as attributes

HEIGHTS = 1, 2, 4  # the counts of taps down that the unit can take at once


@dataclass(frozen=True)
class Packing:
    """How a kernel's weights fill the AMP unit. The fields are numbers or columns."""

    height: Any  # the taps down that share the unit's inputs
    combined: Any  # the thin groups that make one block-diagonal *bundle*

    @staticmethod
    def best(unit_ins: int, unit_outs: int, taps_down: int, channels: tuple[int, ...]) -> "Packing":
        """The one with the fewest launches. `channels` is the last three sizes of the weights."""
        ins, groups, outs = channels
        combined = max(1, min(groups, unit_ins // ins, unit_outs // outs))

        def launches(height: int) -> int:
            return int(ceil_div(combined * ins, unit_ins // height) * ceil_div(taps_down, height))

        heights = [n for n in HEIGHTS if combined == 1 or combined * ins * n <= unit_ins]
        return Packing(min(heights, key=launches), combined)


class AxisRecord(Protocol):
    """One record of `VertexShapes.axes`, as compiled code reads it."""

    inputs: int
    taps: int
    outputs: int
    stride: int
    dilation: int
    pad: int  # before the first input


class SizesRecord(Protocol):
    """The fields of one record of `VertexShapes.sizes` that compiled code reads."""

    x: int  # where the vertex's inputs begin in the field's data, and likewise the next two
    w: int
    out: int
    batch: int
    groups: int
    ins: int  # the channels of one group
    outs: int
    height: int  # as in `Packing`
    combined: int


def _table(**columns: Any) -> Records:
    """Records with these fields, in the shape of the columns."""
    table = np.stack(np.broadcast_arrays(*columns.values()), axis=-1, dtype=np.int64)
    dtype = np.dtype([(name, np.int64) for name in columns])
    return np.ascontiguousarray(table).view(dtype)[..., 0].view(np.recarray)


@dataclass(frozen=True)
class VertexShapes:
    """Some vertices as records, which NumPy and compiled code can both read."""

    vertices: Vertices
    unit_ins: int
    unit_outs: int

    @cached_property
    def axes(self) -> Records:
        """[vertex, field axis]. Output o and tap k meet input o * stride + k * dilation - pad."""
        vertices = self.vertices
        return _table(
            inputs=vertices["x"].shape[:, 1:4],
            taps=vertices["w"].shape[:, :3],
            outputs=vertices["out"].shape[:, -5:-2],
            stride=vertices["stride"],
            dilation=vertices["dilation"],
            pad=vertices["pad"],
        )

    @cached_property
    def sizes(self) -> Records:
        """[vertex]. A *grain* is the channels of a bundle that one launch takes, or makes."""
        vertices = self.vertices
        ins, groups, outs = vertices["w"].shape[:, 3:].T
        height, combined = vertices["height"], vertices["combined"]
        return _table(
            x=vertices["x"].offset,
            w=vertices["w"].offset,
            out=vertices["out"].offset,
            batch=vertices["x"].shape[:, 0],
            groups=groups,
            ins=ins,
            outs=outs,
            height=height,
            combined=combined,
            zero=vertices["zero"],
            bundles=ceil_div(groups, combined),
            in_grains=ceil_div(combined * ins, self.unit_ins // height),
            out_grains=ceil_div(combined * outs, self.unit_outs),
        )

    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """One vertex for each kind that has the same runs, and every vertex's place among those."""
        of_axes = np.asarray(self.axes).view(np.int64).reshape(len(self.axes), -1)
        return distinct(*of_axes.T, self.sizes.batch, self.sizes.height)


def reached(axis: Any, tap: Any) -> tuple[Any, Any]:
    """The first output for which a tap misses the padding, and how many such outputs there are."""
    shift = axis.pad - tap * axis.dilation
    first = np.maximum((shift + axis.stride - 1) // axis.stride, 0)
    stop = np.minimum((shift + axis.inputs + axis.stride - 1) // axis.stride, axis.outputs)
    return first, np.maximum(stop - first, 0)
