"""The codelets of a convolution: PopLibs' ConvPartialnx1 in SIMD, and its ConvPartial1x1Out.

`shapes.py` describes their fields, and `reference.py` says more plainly what the first computes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Vertices
from tileflow.kernels.amp.unit import LANES, Memory, Mode, compiled, load, multiply_row
from tileflow.kernels.convolution.costs import LEADS, codelet_and_shapes, cost
from tileflow.kernels.convolution.reference import compute_numpy
from tileflow.kernels.convolution.shapes import ACROSS, DOWN, MIDDLE
from tileflow.kernels.products.dense.arithmetic import CONTINUING, STARTING
from tileflow.numerics import WORKERS, inline, simd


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
    sizes: Any, axes: Any, grains: _Grains, mode: Mode, memory: Memory, workers: Any
) -> None:
    """Make a launch at each position of the unit in the kernel."""
    for down in range(0, axes[DOWN].taps, sizes.height):
        for middle in range(axes[MIDDLE].taps):
            for across in range(axes[ACROSS].taps):
                tap = down, middle, across
                _load_weights(sizes, axes, grains, tap, mode, memory)
                _launch(sizes, axes, grains, tap, mode, memory, workers)


@inline
def _load_weights(
    sizes: Any, axes: Any, grains: _Grains, tap: Any, mode: Mode, memory: Memory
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
def _only_block(row: Any, first: int, count: int, scratch: np.ndarray) -> Any:
    """The row with zeros in all but so many lanes from the first."""
    simd.store(scratch, 0, row)
    for lane in range(LANES):
        if not first <= lane < first + count:
            scratch[lane] = 0
    return simd.load(scratch, 0, LANES)


@inline
def _reach(axis: Any, tap: int, skips_padding: bool) -> _Reach:
    shift = axis.pad - tap * axis.dilation
    first, stop = 0, axis.outputs
    if skips_padding:
        first = max((shift + axis.stride - 1) // axis.stride, first)
        stop = min((shift + axis.inputs + axis.stride - 1) // axis.stride, stop)
    return _Reach(first, max(stop - first, 0), first * axis.stride - shift)


@inline
def _launch(
    sizes: Any, axes: Any, grains: _Grains, tap: Any, mode: Mode, memory: Memory, workers: Any
) -> None:
    """Each worker takes its runs from the last to the first."""
    down, middle, across = axes[DOWN], axes[MIDDLE], axes[ACROSS]
    rows = _reach(down, tap[DOWN], sizes.height == 1)
    layers, columns = _reach(middle, tap[MIDDLE], True), _reach(across, tap[ACROSS], True)
    outputs = sizes.batch * rows.outputs * layers.outputs * columns.outputs
    x_pitch, out_pitch = sizes.groups * sizes.ins, sizes.groups * sizes.outs
    for nth in range(WORKERS):
        worker = workers[nth]
        first, stop = nth * outputs // WORKERS, (nth + 1) * outputs // WORKERS
        while stop > first:
            line = (stop - 1) // columns.outputs
            start = max(first, line * columns.outputs)
            column = start - line * columns.outputs
            rest, layer = divmod(line, layers.outputs)
            image, row = divmod(rest, rows.outputs)

            x_row = rows.input + row * down.stride
            x_line = (image * down.inputs + x_row) * middle.inputs
            x_line += layers.input + layer * middle.stride
            x_pixel = x_line * across.inputs + columns.input + column * across.stride
            out_line = (image * down.outputs + rows.first + row) * middle.outputs
            out_pixel = (out_line + layers.first + layer) * across.outputs + columns.first + column
            x_at = sizes.x + x_pixel * x_pitch + grains.x
            out_at = sizes.out + out_pixel * out_pitch + grains.out

            simd.discard(worker, LEADS * (memory.out.itemsize == 2))
            for _ in range(stop - start):
                if sizes.height == 1:
                    inputs = load(memory.x, x_at, grains.ins, memory.scratch)
                else:
                    inputs = _stacked(sizes, axes, grains, tap[DOWN], x_row, x_at, mode, memory)
                multiply_row(inputs, out_at, grains.outs, False, mode, memory, worker)
                x_at += across.stride * x_pitch
                out_at += out_pitch
            stop = start


@inline
def _stacked(
    sizes: Any, axes: Any, grains: _Grains, tap: int, row: int, at: int, mode: Mode, memory: Memory
) -> Any:
    """The inputs of several taps down, of which the first lie in `row` and begin `at` a place."""
    down, width = axes[DOWN], mode.ins // sizes.height
    row_pitch = axes[MIDDLE].inputs * axes[ACROSS].inputs * sizes.groups * sizes.ins
    simd.store(memory.scratch, 0, simd.full(np.float32(0), LANES))
    for nth in range(min(sizes.height, down.taps - tap)):
        if 0 <= row + nth * down.dilation < down.inputs:
            first = at + nth * down.dilation * row_pitch
            for i in range(grains.ins):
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
