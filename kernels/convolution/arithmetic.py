"""The codelets of a convolution: PopLibs' ConvPartialnx1 in SIMD, and its ConvPartial1x1Out.

`shapes.py` describes their fields, and `reference.py` says more plainly what the first computes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Vertices
from tileflow.kernels.amp.unit import (
    LANES,
    ROWS_AT_ONCE,
    Memory,
    Mode,
    Sums,
    compiled,
    feed,
    feed_rows,
    load,
    multiply_rows,
)
from tileflow.kernels.convolution.costs import LEADS, codelet_and_shapes, cost
from tileflow.kernels.convolution.reference import compute_numpy
from tileflow.kernels.convolution.shapes import ACROSS, DOWN, MIDDLE, AxisRecord, SizesRecord
from tileflow.kernels.products.dense.arithmetic import CONTINUING, STARTING
from tileflow.numerics import WORKERS, inline, simd

Axes = Sequence[AxisRecord]  # down, middle and across
Tap = tuple[int, int, int]  # a position in the kernel, along the same axes
Vector = Any  # a row of SIMD lanes, which exists only in compiled code


class _Grains(NamedTuple):
    """The channels of a launch. `x` and `out` count through all the vertex's groups."""

    x: int  # the first that it takes
    ins: int  # how many it takes at each tap
    out: int  # the first that it makes
    outs: int


class _Reach(NamedTuple):
    """The outputs that a launch makes along one field axis."""

    first: int
    outputs: int
    input: int  # that the first of them meets


class _Launch(NamedTuple):
    """What passes through the unit while it holds one set of weights."""

    grains: _Grains
    tap: Tap
    rows: _Reach
    layers: _Reach
    columns: _Reach


class _Pixel(NamedTuple):
    """A position in a vertex's inputs, in its outputs, or in the outputs that a launch makes."""

    image: int
    row: int
    layer: int
    column: int


class _Run(NamedTuple):
    """Outputs of one worker that lie side by side across."""

    outputs: int
    x: int  # where the inputs of the first of them begin in memory
    x_row: int  # the row of those inputs, which may be one of the padding
    out: int  # where its sums begin in memory


def compute(vertices: Vertices) -> None:
    codelet, shapes = codelet_and_shapes(vertices)
    records = np.asarray(shapes.sizes), np.asarray(shapes.axes)
    memory = Memory.of(vertices, "x w out")
    _convolve(*records, codelet.mode, memory, vertices.workers, np.array(vertices.worker))


@compiled
def _convolve(
    all_sizes: np.ndarray,
    all_axes: np.ndarray,
    mode: Mode,
    memory: Memory,
    all_workers: np.ndarray,
    first_worker: np.ndarray,
) -> None:
    for vertex in range(len(all_sizes)):
        sizes, axes = all_sizes[vertex], all_axes[vertex]
        workers = all_workers[first_worker[vertex] :]
        pixels = sizes.batch * axes[DOWN].outputs * axes[MIDDLE].outputs * axes[ACROSS].outputs
        for k in range(sizes.zero * pixels * sizes.groups * sizes.outs):
            memory.out[np.uint64(sizes.out + k)] = 0
        for group in range(0, sizes.groups, sizes.combined):
            groups = min(sizes.combined, sizes.groups - group)
            ins, outs, width = groups * sizes.ins, groups * sizes.outs, mode.ins // sizes.height
            for first_in in range(0, ins, width):
                for first_out in range((outs - 1) // mode.outs * mode.outs, -1, -mode.outs):
                    grains = _Grains(
                        group * sizes.ins + first_in,
                        min(width, ins - first_in),
                        group * sizes.outs + first_out,
                        min(mode.outs, outs - first_out),
                    )
                    _slide(sizes, axes, grains, mode, memory, workers)


@inline
def _slide(
    sizes: SizesRecord, axes: Axes, grains: _Grains, mode: Mode, memory: Memory, workers: np.ndarray
) -> None:
    """Make a launch at each position of the unit in the kernel."""
    for down in range(0, axes[DOWN].taps, sizes.height):
        for middle in range(axes[MIDDLE].taps):
            for across in range(axes[ACROSS].taps):
                tap = down, middle, across
                _load_weights(sizes, axes, grains, tap, mode, memory)
                launch = _Launch(
                    grains,
                    tap,
                    _reach(axes[DOWN], down, sizes.height == 1),
                    _reach(axes[MIDDLE], middle, True),
                    _reach(axes[ACROSS], across, True),
                )
                _launch(sizes, axes, launch, mode, memory, workers)


@inline
def _load_weights(
    sizes: SizesRecord, axes: Axes, grains: _Grains, tap: Tap, mode: Mode, memory: Memory
) -> None:
    """Fill the unit with a row of weights for each of its inputs. The rest is zeros."""
    width, pitch = mode.ins // sizes.height, sizes.groups * sizes.outs
    first_in = grains.x % sizes.ins
    for nth in range(sizes.height):
        down = tap[DOWN] + nth
        matrix = (down * axes[MIDDLE].taps + tap[MIDDLE]) * axes[ACROSS].taps + tap[ACROSS]
        at = sizes.w + matrix * sizes.ins * pitch + grains.out
        for i in range(width):
            outs = grains.outs if i < grains.ins and down < axes[DOWN].taps else 0
            if sizes.combined == 1:
                row = load(memory.w, at + (first_in + i) * pitch, outs, memory.scratch)
            else:
                row = load(memory.w, at + i % sizes.ins * pitch, outs, memory.scratch)
                row = _only_block(row, i // sizes.ins * sizes.outs, sizes.outs, memory.scratch)
            simd.store(memory.weights, (nth * width + i) * LANES, simd.astype(row, np.float64))


@inline
def _only_block(row: Vector, first: int, count: int, scratch: np.ndarray) -> Vector:
    """The row with zeros in all but so many lanes from the first."""
    simd.store(scratch, 0, row)
    for lane in range(LANES):
        if not first <= lane < first + count:
            scratch[lane] = 0
    return simd.load(scratch, 0, LANES)


@inline
def _reach(axis: AxisRecord, tap: int, skips_padding: bool) -> _Reach:
    shift = axis.pad - tap * axis.dilation
    first, stop = 0, axis.outputs
    if skips_padding:
        first = max((shift + axis.stride - 1) // axis.stride, first)
        stop = min((shift + axis.inputs + axis.stride - 1) // axis.stride, stop)
    return _Reach(first, max(stop - first, 0), first * axis.stride - shift)


@inline
def _launch(
    sizes: SizesRecord, axes: Axes, launch: _Launch, mode: Mode, memory: Memory, workers: np.ndarray
) -> None:
    """Each worker has an even share of the outputs, and takes its runs from last to first."""
    width = launch.columns.outputs
    outputs = sizes.batch * launch.rows.outputs * launch.layers.outputs * width
    for nth in range(WORKERS):
        first, stop = nth * outputs // WORKERS, (nth + 1) * outputs // WORKERS
        while stop > first:
            line = (stop - 1) // width
            start = max(first, line * width)
            pixel = _pixel_in_line(launch, line, start - line * width)
            run = _run_from(sizes, axes, launch, pixel, stop - start)
            _multiply_run(sizes, axes, launch, run, mode, memory, workers[nth])
            stop = start


@inline
def _pixel_in_line(launch: _Launch, line: int, column: int) -> _Pixel:
    """The lines of a launch run across, and are counted through its images, rows and layers."""
    rest, layer = divmod(line, launch.layers.outputs)
    image, row = divmod(rest, launch.rows.outputs)
    return _Pixel(image, row, layer, column)


@inline
def _run_from(sizes: SizesRecord, axes: Axes, launch: _Launch, pixel: _Pixel, outputs: int) -> _Run:
    """The run that begins at a pixel of the launch."""
    down, middle, across = axes[DOWN], axes[MIDDLE], axes[ACROSS]
    met = _Pixel(
        pixel.image,
        launch.rows.input + pixel.row * down.stride,
        launch.layers.input + pixel.layer * middle.stride,
        launch.columns.input + pixel.column * across.stride,
    )
    made = _Pixel(
        pixel.image,
        launch.rows.first + pixel.row,
        launch.layers.first + pixel.layer,
        launch.columns.first + pixel.column,
    )
    inputs_before = _pixels_before(met, down.inputs, middle.inputs, across.inputs)
    outputs_before = _pixels_before(made, down.outputs, middle.outputs, across.outputs)
    return _Run(
        outputs=outputs,
        x=sizes.x + inputs_before * sizes.groups * sizes.ins + launch.grains.x,
        x_row=met.row,
        out=sizes.out + outputs_before * sizes.groups * sizes.outs + launch.grains.out,
    )


@inline
def _pixels_before(pixel: _Pixel, rows: int, layers: int, columns: int) -> int:
    """A pixel's place in row-major order, among images of this size."""
    return ((pixel.image * rows + pixel.row) * layers + pixel.layer) * columns + pixel.column


@inline
def _multiply_run(
    sizes: SizesRecord,
    axes: Axes,
    launch: _Launch,
    run: _Run,
    mode: Mode,
    memory: Memory,
    worker: np.ndarray,
) -> None:
    """Pass the inputs of a run through the unit, and add the products to its sums."""
    x_step, out_step = axes[ACROSS].stride * sizes.groups * sizes.ins, sizes.groups * sizes.outs
    simd.discard(worker, LEADS * (memory.out.itemsize == 2))
    for first in range(0, run.outputs, ROWS_AT_ONCE):
        rows = min(ROWS_AT_ONCE, run.outputs - first)
        if sizes.height == 1:
            feed_rows(run.x + first * x_step, x_step, rows, launch.grains.ins, memory)
        else:
            for row in range(rows):
                x_at = run.x + (first + row) * x_step
                feed(_stacked(sizes, axes, launch, run.x_row, x_at, mode, memory), row, memory)
        sums = Sums(run.out + first * out_step, out_step, rows, launch.grains.outs, 0)
        multiply_rows(sums, False, mode, memory, worker)


@inline
def _stacked(
    sizes: SizesRecord, axes: Axes, launch: _Launch, row: int, at: int, mode: Mode, memory: Memory
) -> Vector:
    """The inputs of several taps down, of which the first lie in `row` and begin `at` a place."""
    down, width = axes[DOWN], mode.ins // sizes.height
    row_pitch = axes[MIDDLE].inputs * axes[ACROSS].inputs * sizes.groups * sizes.ins
    simd.store(memory.scratch, 0, simd.full(np.float32(0), LANES))
    for nth in range(min(sizes.height, down.taps - launch.tap[DOWN])):
        if 0 <= row + nth * down.dilation < down.inputs:
            first = at + nth * down.dilation * row_pitch
            for i in range(launch.grains.ins):
                simd.store(memory.scratch, nth * width + i, simd.operand(memory.x, first + i, 1))
    return simd.load(memory.scratch, 0, LANES)


def _on_matrices(function: Callable[[Vertices], Any]) -> Callable[[Vertices], Any]:
    """A dense product's function, for vertices with one group whose pixels are its rows."""

    def wrapped(vertices: Vertices) -> Any:
        fields = dict(vertices.fields)
        for name in "x", "w", "out":
            shape = fields[name].shape
            matrices = np.column_stack([shape[:, :-1].prod(axis=1), shape[:, -1]])
            fields[name] = fields[name]._replace(shape=matrices)
        return function(replace(vertices, fields=fields))

    return wrapped


def _pointwise(codelet: Codelet) -> Codelet:
    assert codelet.reference is not None
    return replace(
        codelet,
        compute=_on_matrices(codelet.compute),
        cost=_on_matrices(codelet.cost),
        reference=_on_matrices(codelet.reference),
    )


# Each codelet has two roles, whose keys say whether the vertex starts its sums from zero.
NX1 = {
    True: Codelet(
        "ConvPartialnx1", compute, cost, writes=("out",), any_order=("x", "w"),
        reference=compute_numpy,
    ),
    False: Codelet(
        "ConvPartialnx1", compute, cost, updates=("out",), any_order=("x", "w"),
        reference=compute_numpy,
    ),
}  # fmt: skip
POINTWISE = {True: _pointwise(STARTING), False: _pointwise(CONTINUING)}
