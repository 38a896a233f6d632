"""The steps of a convolution on a grid of tiles.

Each tile has a part of each of the eight axes, and one vertex. It receives its weights and the
inputs that its outputs meet, in slices if they do not fit at once. Where the taps or the input
channels are cut among tiles, those tiles sum their partial results afterwards.
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from tileflow import Choice, Tensor
from tileflow.columns import ceil_div, distinct
from tileflow.kernels.convolution.arithmetic import NX1, POINTWISE
from tileflow.kernels.convolution.work import (
    FIELD,
    GROUPS,
    INS,
    LEAST_INPUT_BYTES,
    LEAST_WEIGHT_BYTES,
    OUTS,
    PIXELS,
    RESULT,
    TAPS,
    ConvolutionWork,
    holder_count,
)
from tileflow.kernels.elementwise.kernels import cast
from tileflow.kernels.grids import Grid, remedy
from tileflow.kernels.pieces import (
    Extents,
    PieceRule,
    Users,
    piece_of_first_axes,
    place_among_users,
)
from tileflow.kernels.reduction.spreading import Makers, sum_among_makers


@dataclass(frozen=True)
class _Parts:
    """The parts of the work, with a row for each vertex."""

    tile: np.ndarray
    partial: np.ndarray  # which of the partial results it adds to
    start: np.ndarray  # [vertex, axis]: in elements
    stop: np.ndarray

    @staticmethod
    def of(work: ConvolutionWork, grid: Grid) -> "_Parts":
        tile, place, start, stop = grid.cells(work.graph.target.tiles)
        nth_sum = place[:, TAPS] * grid.parts[INS] + place[:, INS]
        return _Parts(tile, nth_sum, start * work.grain, np.minimum(stop * work.grain, work.shape))

    def only(self, rows: np.ndarray) -> "_Parts":
        return _Parts(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def box(self, axes: list[int]) -> Extents:
        return Extents(self.start[:, axes], self.stop[:, axes] - self.start[:, axes])


def spread(work: ConvolutionWork, choice: Choice) -> Tensor:
    """Add the steps of the chosen grid, and return the result in the layer's six axes."""
    graph, layer = work.graph, work.layer
    grid = Grid(work.grains, work.chips, np.array(choice["parts"]))
    parts = _Parts.of(work, grid)
    if graph.may_place(layer.x):
        users = _users(parts, _own_inputs(work, parts))
        place_among_users(graph, layer.x, users, _rule(layer.x, LEAST_INPUT_BYTES))
    if graph.may_place(layer.w):
        users = _users(parts, _weights(work, parts))
        place_among_users(graph, layer.w, users, _rule(layer.w, LEAST_WEIGHT_BYTES))

    count = int(grid.parts[TAPS] * grid.parts[INS])
    partials = graph.tensor("convolution", (count, *layer.result_shape), work.partials)
    graph.map(partials.boxes(*_sums(parts)), parts.tile)
    _convolve(work, parts, partials, choice)
    grid.record(graph, "convolution", slices=choice.slices)
    return _total(work, parts, partials)


def _convolve(work: ConvolutionWork, parts: _Parts, partials: Tensor, choice: Choice) -> None:
    axis, codelets = choice["sliced"], POINTWISE if work.layer.is_pointwise else NX1
    low, high, grain = parts.start[:, axis], parts.stop[:, axis], work.grain[axis]
    for serial in choice.split("convolution", ceil_div(high - low, grain)):
        sliced = replace(parts, start=parts.start.copy(), stop=parts.stop.copy())
        sliced.start[:, axis] = low + serial.start * grain
        sliced.stop[:, axis] = np.minimum(low + serial.stop * grain, high)
        busy = sliced.only(np.flatnonzero(serial.stop > serial.start))
        zero = serial.is_first or axis != INS
        with work.graph.compute_set(serial.name, remedy()) as step:
            step.add(codelets[zero], busy.tile, **_fields(work, busy, partials), zero=zero)


def _fields(work: ConvolutionWork, parts: _Parts, partials: Tensor) -> dict[str, Any]:
    """Each vertex gets the inputs that its outputs meet, and a window that is relative to them."""
    layer, weights = work.layer, _weights(work, parts)
    taps_start, taps = (columns[:, :3] for columns in weights)
    inputs, stride, dilation, pad = np.transpose(
        [(axis.inputs, axis.stride, axis.dilation, axis.pad) for axis in layer.axes]
    )
    first_output, outputs = parts.box(FIELD)
    first_met = first_output * stride + taps_start * dilation - pad
    last_met = first_met + (outputs - 1) * stride + (taps - 1) * dilation
    start, shape = parts.box([*PIXELS, GROUPS, INS])
    start[:, FIELD] = np.clip(first_met, 0, inputs)
    shape[:, FIELD] = np.clip(last_met + 1, 0, inputs) - start[:, FIELD]
    return {
        "x": layer.x.boxes(start, shape),
        "w": layer.w.boxes(*weights),
        "out": partials.boxes(*_sums(parts)),
        "stride": np.broadcast_to(stride, taps.shape),
        "dilation": np.broadcast_to(dilation, taps.shape),
        "pad": start[:, FIELD] - first_met,
        "height": work.packing.height,
        "combined": work.packing.combined,
    }


def _weights(work: ConvolutionWork, parts: _Parts) -> Extents:
    """Each vertex's box of the weights. Of the kernel's three axes, only the first is ever cut."""
    down, channels = parts.box([TAPS]), parts.box([INS, GROUPS, OUTS])
    middle_and_across = np.broadcast_to(work.layer.w.shape[1:3], (len(parts.tile), 2))
    return Extents(
        start=np.hstack([down.start, np.zeros_like(middle_and_across), channels.start]),
        shape=np.hstack([down.shape, middle_and_across, channels.shape]),
    )


def _sums(parts: _Parts) -> Extents:
    """Each vertex's box of the partial results."""
    start, shape = parts.box(RESULT)
    return Extents(np.c_[parts.partial, start], np.c_[np.ones_like(parts.partial), shape])


def _own_inputs(work: ConvolutionWork, parts: _Parts) -> Extents:
    """Boxes that divide `x` among the vertices' outputs, with no halos."""
    start, shape = parts.box([*PIXELS, GROUPS, INS])
    inputs, outputs = np.array(work.layer.x.shape[1:4]), work.shape[FIELD]
    start[:, FIELD] = parts.start[:, FIELD] * inputs // outputs
    shape[:, FIELD] = parts.stop[:, FIELD] * inputs // outputs - start[:, FIELD]
    return Extents(start, shape)


def _users(parts: _Parts, boxes: Extents) -> Users:
    """The vertices, as the readers of these boxes of an operand."""
    _, part = distinct(*boxes.start.T, *boxes.shape.T)
    return Users.in_order(parts.tile, part, boxes)


def _rule(operand: Tensor, least_bytes: int) -> PieceRule:
    """Pieces of an operand have about `least_bytes` or more, and its last axis is never cut."""

    def piece(boxes: Extents, nth: np.ndarray, users: np.ndarray) -> Extents:
        holders = holder_count(boxes.sizes() * operand.dtype.itemsize, users, least_bytes)
        return piece_of_first_axes(boxes, nth, holders, axes=operand.ndim - 1)

    return piece


def _total(work: ConvolutionWork, parts: _Parts, partials: Tensor) -> Tensor:
    """The sum of the partial results, in the type of the operands."""
    graph, dtype = work.graph, work.layer.x.dtype
    if partials.shape[0] == 1:  # there is nothing to add, but the partials may have a wider type
        return cast(graph, partials[0], dtype)
    makers = Makers(parts.tile, parts.partial, parts.start[:, RESULT], parts.stop[:, RESULT])
    by_pixels = partial(piece_of_first_axes, axes=len(PIXELS))
    return sum_among_makers(graph, partials, dtype, makers, by_pixels)
