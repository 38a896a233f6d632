"""The steps of a convolution on a grid of tiles.

Each tile has a part of each of the eight axes, and one vertex. It receives its weights and the
inputs that its outputs meet, in slices if they do not fit at once. Where the taps or the input
channels are cut among tiles, those tiles sum their partial results afterwards.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tileflow import Choice, Tensor
from tileflow.columns import ceil_div, distinct, expand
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
)
from tileflow.kernels.grids import Grid, remedy
from tileflow.kernels.reduction.partials import sum_partials
from tileflow.kernels.reduction.stages import Assignment, stage_depths, sum_in_stages

Box = tuple[np.ndarray, np.ndarray]  # the starts and the shapes [box, axis] of some boxes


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
        partial = place[:, TAPS] * grid.parts[INS] + place[:, INS]
        return _Parts(tile, partial, start * work.grain, np.minimum(stop * work.grain, work.shape))

    def only(self, rows: np.ndarray) -> "_Parts":
        return _Parts(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def box(self, axes: list[int]) -> Box:
        return self.start[:, axes], self.stop[:, axes] - self.start[:, axes]


def spread(work: ConvolutionWork, choice: Choice) -> Tensor:
    """Add the steps of the chosen grid, and return the result in the layer's six axes."""
    graph, layer = work.graph, work.layer
    grid = Grid(work.grains, work.chips, np.array(choice["parts"]))
    parts = _Parts.of(work, grid)
    if graph.may_place(layer.x):
        _place(work, layer.x, parts.tile, _own_inputs(work, parts), LEAST_INPUT_BYTES)
    if graph.may_place(layer.w):
        _place(work, layer.w, parts.tile, _weights(work, parts), LEAST_WEIGHT_BYTES)

    count = int(grid.parts[TAPS] * grid.parts[INS])
    partials = graph.tensor("convolution", (count, *layer.result_shape), work.partials)
    graph.map(partials.boxes(*_sums(parts)), parts.tile)
    _convolve(work, parts, partials, choice)
    grid.record(graph, "convolution", slices=choice.slices)
    if count == 1:
        return sum_partials(graph, partials[:, None], layer.x.dtype)
    return _sum_among_makers(work, parts, partials)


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


def _weights(work: ConvolutionWork, parts: _Parts) -> Box:
    """Each vertex's box of the weights, which has all the taps but those down."""
    start, shape = parts.box([TAPS, TAPS, TAPS, INS, GROUPS, OUTS])
    start[:, 1:3], shape[:, 1:3] = 0, work.layer.w.shape[1:3]
    return start, shape


def _sums(parts: _Parts) -> Box:
    """Each vertex's box of the partial results."""
    start, shape = parts.box(RESULT)
    return np.c_[parts.partial, start], np.c_[np.ones_like(parts.partial), shape]


def _own_inputs(work: ConvolutionWork, parts: _Parts) -> Box:
    """Boxes that divide `x` among the vertices' outputs, with no halos."""
    start, shape = parts.box([*PIXELS, GROUPS, INS])
    inputs, outputs = np.array(work.layer.x.shape[1:4]), work.shape[FIELD]
    start[:, FIELD] = parts.start[:, FIELD] * inputs // outputs
    shape[:, FIELD] = parts.stop[:, FIELD] * inputs // outputs - start[:, FIELD]
    return start, shape


def _place(work: ConvolutionWork, operand: Tensor, tile: np.ndarray, box: Box, least: int) -> None:
    """Deal each box of an operand among the tiles that use it, in pieces of `least` bytes or so."""
    start, shape = box
    _, part = distinct(*start.T, *shape.T)
    in_order = np.argsort(part, kind="stable")
    start, shape, tile = start[in_order], shape[in_order], tile[in_order]
    users = np.bincount(part)
    part, nth = expand(users)
    holders = np.clip(shape.prod(axis=1) * operand.dtype.itemsize // least, 1, users[part])
    start, shape = _piece((start, shape), nth, holders, axes=operand.ndim - 1)
    has_some = shape.all(axis=1)
    work.graph.map(operand.boxes(start[has_some], shape[has_some]), tile[has_some])


def _piece(box: Box, nth: np.ndarray, most: np.ndarray, axes: int) -> Box:
    """The nth of at most so many pieces of each box, which is empty if the box has fewer.

    Only so many of the first axes are cut. An axis is cut only once those before it are down to
    single indices, so every piece is one run of its box.
    """
    start, shape = box[0].copy(), box[1].copy()
    for axis in range(axes):
        size = shape[:, axis]
        count = np.clip(size, 1, most)
        # The takers are dealt evenly to the parts of this axis. The rest, if any, get nothing.
        each = most // count
        part, nth, most = np.minimum(nth // each, count), nth % each, each
        low, high = size * part // count, np.minimum(size * (part + 1) // count, size)
        start[:, axis] += low
        shape[:, axis] = high - low
    shape[nth > 0] = 0
    return start, shape


def _sum_among_makers(work: ConvolutionWork, parts: _Parts, partials: Tensor) -> Tensor:
    """The tiles that made the same box of the result each sum some of its pixels."""
    count = partials.shape[0]

    def assign(terms: Tensor, depth: int) -> Assignment:
        section = parts.partial * depth // count
        first_maker = ceil_div(section * count, depth)
        makers = ceil_div((section + 1) * count, depth) - first_maker
        start, shape = _piece(parts.box(RESULT), parts.partial - first_maker, makers, len(PIXELS))
        has_work = np.flatnonzero(shape.all(axis=1))
        return Assignment(parts.tile, section, start, shape).only(has_work)

    return sum_in_stages(
        work.graph, "sum", partials, work.layer.x.dtype, stage_depths(count), assign
    )
