"""Depthwise convolution by SLIC, as PopLibs' ConvPartial1x4SLIC_*.S.

The fields `x`, `w` and `out` have a region for each of a vertex's *groups* of `group_width`
channels, of which the last may have fewer. `x` is [batch, height, width, channels], and lies at
(`top`, `left`) in padded images of `height` and `width`. `lists` is the table of
`slic_worklists.py`, `stride` is that along a line, and `dilation` that between the kernel's rows.
With `flip`, the kernel is read backwards.

The unit multiplies four channels by a 4 x 4 matrix for each tap, which here is diagonal. Its zeros
take part in the arithmetic, so a NaN reaches all four channels.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise import slic_costs
from tileflow.kernels.depthwise.slic_worklists import (
    ENTRY_WORDS,
    FIRST_INPUT,
    FIRST_OUTPUT,
    LANES,
    LENGTH,
    TAPS,
    lists_of,
)
from tileflow.kernels.depthwise.windows import for_each_table
from tileflow.numerics import WORKERS, inline, jit, simd

LATENCY = 4  # the instructions of a stretch that issue before its first result leaves the unit


def compute_numpy(vertices: Vertices) -> None:
    """The specification.

    Each sub-kernel in turn adds its four exact products to the partials, in float32, and the sums
    are rounded into the partials. Within it, a group's channels run four at a time, from the last.
    """
    for vertex, width in enumerate(vertices["width"]):
        lists = lists_of(vertices["lists"].arrays(vertex)[0])
        workers = vertices.workers[vertices.worker[vertex] :][:WORKERS]
        stride, dilation = vertices["stride"][vertex], vertices["dilation"][vertex]
        regions = [vertices[name].arrays(vertex) for name in ("x", "w", "out")]
        for x, w, out in zip(*regions, strict=True):
            images, kernel = _padded(vertices, vertex, x, w)
            partials = np.zeros((out[..., 0].size, kernel.shape[-1]), out.dtype)
            for row, nth in np.ndindex(len(kernel), kernel.shape[1] // TAPS):
                shifted = images[row * dilation * width + nth * TAPS :]
                for first in reversed(range(0, kernel.shape[-1], LANES)):
                    lanes = slice(first, first + LANES)
                    operands = shifted[:, lanes], kernel[row, nth * TAPS :][:TAPS, lanes]
                    for entries, worker in zip(lists, workers, strict=True):
                        _slide(operands, entries, stride, partials[:, lanes], worker)
            out[...] = partials[:, : out.shape[-1]].reshape(out.shape)


def _padded(
    vertices: Vertices, vertex: int, x: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A group's images [position, channel] and its kernel [row, tap, channel], in float32."""
    top, left, height, width = (vertices[n][vertex] for n in ("top", "left", "height", "width"))
    lanes = 0, vertices["group_width"][vertex] - x.shape[-1]
    sides = (top, height - top - x.shape[1]), (left, width - left - x.shape[2])
    images = np.pad(numerics.operand(x), [(0, 0), *sides, lanes])
    kernel = numerics.operand(w[::-1, ::-1] if vertices["flip"][vertex] else w)
    kernel = np.pad(kernel, [(0, 0), (0, -w.shape[1] % TAPS), lanes])
    return images.reshape(-1, images.shape[-1]), kernel


def _slide(
    operands: tuple[np.ndarray, np.ndarray],
    entries: np.ndarray,
    stride: int,
    partials: np.ndarray,
    worker: Any,
) -> None:
    """Add one sub-kernel's products to the outputs of a worker's entries."""
    images, taps = operands
    for first_input, first_output, length in entries:
        outputs = slice(first_output, first_output + length)
        totals = numerics.operand(partials[outputs])
        for tap, weights in enumerate(taps):
            values = images[first_input + tap :: stride][:length]
            terms = values[:, None] * np.diag(weights)
            totals = totals + (terms[..., 0] + terms[..., 1] + terms[..., 2] + terms[..., 3])
        if partials.dtype == np.float32:
            partials[outputs] = numerics.to_float(totals)
        else:  # Every instruction draws noise, whether or not its result is kept.
            noise = numerics.noise(worker, LATENCY + stride * (length - 1) + 1)
            partials[outputs] = numerics.to_half(totals, worker, noise[LATENCY::stride])


class _Work(NamedTuple):
    """The fields of some vertices, and their workers."""

    x: Field
    w: Field
    out: Field
    lists: Field
    top: np.ndarray
    left: np.ndarray
    height: np.ndarray
    width: np.ndarray
    stride: np.ndarray
    dilation: np.ndarray
    flip: np.ndarray
    group_width: np.ndarray
    first_worker: np.ndarray
    workers: np.ndarray


class _Scratch(NamedTuple):
    """Room for one group at a time, in float32, with `group_width` lanes at each position."""

    values: np.ndarray  # the padded images
    strays: np.ndarray  # for each of those, what the matrix's zeros make of the other three lanes
    weights: np.ndarray  # one sub-kernel, for four channels
    partials: np.ndarray


def compute(vertices: Vertices) -> None:
    x, w, out = (vertices[name].raw for name in ("x", "w", "out"))
    columns = "top", "left", "height", "width", "stride", "dilation", "flip", "group_width"
    work = _Work(
        x=x,
        w=w,
        out=out,
        lists=vertices["lists"],
        first_worker=vertices.worker,
        workers=vertices.workers,
        **{name: vertices[name].astype(np.int64) for name in columns},
    )
    lanes = work.group_width.max()
    inputs = _padded_positions(vertices).max() * lanes
    scratch = _Scratch(
        values=np.empty(inputs, np.float32),
        strays=np.empty(inputs, np.float32),
        weights=np.empty(TAPS * LANES, np.float32),
        partials=np.empty(out.shape[:, :-1].prod(axis=1).max() * lanes, np.float32),
    )
    _run_vertices(work, scratch)


def _padded_positions(vertices: Vertices) -> np.ndarray:
    out = vertices["out"]
    return np.asarray(out.shape[out.first[:-1], 0] * vertices["height"] * vertices["width"])


@jit
def _run_vertices(work: _Work, scratch: _Scratch) -> None:
    out = work.out
    for vertex in range(len(work.top)):
        pitch = work.group_width[vertex]
        for group in range(out.first[vertex], out.first[vertex + 1]):
            outputs = out.shape[group, 0] * out.shape[group, 1] * out.shape[group, 2]
            _pad_images(work, vertex, group, scratch)
            for index in range(outputs * pitch):
                scratch.partials[np.uint64(index)] = 0
            for row in range(work.w.shape[group, 0]):
                for col in range(0, work.w.shape[group, 1], TAPS):
                    shift = row * work.dilation[vertex] * work.width[vertex] + col
                    for lane in range(pitch - LANES, -1, -LANES):
                        _load_weights(work, vertex, group, (row, col, lane), scratch.weights)
                        _run_lists(work, vertex, shift, lane, scratch)
            channels = out.shape[group, 3]
            simd.narrow(scratch.partials, pitch, out.data, out.offset[group], outputs, channels)


@inline
def _pad_images(work: _Work, vertex: int, group: int, scratch: _Scratch) -> None:
    x, pitch = work.x, work.group_width[vertex]
    height, width, channels = work.height[vertex], work.width[vertex], x.shape[group, 3]
    for index in range(x.shape[group, 0] * height * width * pitch):
        scratch.values[np.uint64(index)] = 0
        scratch.strays[np.uint64(index)] = 0
    at = x.offset[group]
    for image in range(x.shape[group, 0]):
        for row in range(x.shape[group, 1]):
            first = (image * height + work.top[vertex] + row) * width + work.left[vertex]
            for position in range(first, first + x.shape[group, 2]):
                for lane in range(0, channels, LANES):
                    value = simd.infinity_is_nan(simd.load_some(x.data, at + lane, channels - lane))
                    simd.store(scratch.values, position * pitch + lane, value)
                    simd.store(scratch.strays, position * pitch + lane, _strays(value))
                at += channels


@inline
def _strays(value: Any) -> Any:
    """For each lane, the sum of zero times each other lane: NaN, or a zero of either sign."""
    zeros, neutral = value * np.float32(0), simd.full(np.float32(-0.0), 1)
    total = simd.full(np.float32(-0.0), LANES)
    for lane in range(LANES):
        total += simd.with_lane(simd.full(simd.scalar(zeros, lane), LANES), lane, neutral)
    return total


@inline
def _load_weights(
    work: _Work, vertex: int, group: int, place: tuple[int, int, int], weights: np.ndarray
) -> None:
    """The sub-kernel that begins at this row, column and channel of the padded kernel."""
    w, (row, col, lane) = work.w, place
    rows, cols, channels = w.shape[group, 0], w.shape[group, 1], w.shape[group, 2]
    for nth in range(TAPS):
        tap = row * cols + col + nth
        tap = rows * cols - 1 - tap if work.flip[vertex] else tap
        count = channels - lane if col + nth < cols else 0
        loaded = simd.load_some(w.data, w.offset[group] + tap * channels + lane, count)
        simd.store(weights, nth * LANES, simd.infinity_is_nan(loaded))


@inline
def _run_lists(work: _Work, vertex: int, shift: int, lane: int, scratch: _Scratch) -> None:
    """Run each worker's list for the loaded sub-kernel, whose inputs lie `shift` positions on."""
    words, table = work.lists.data, work.lists.offset[vertex]
    pitch, stride = work.group_width[vertex], work.stride[vertex]
    entry = table + WORKERS
    for number in range(WORKERS):
        worker = work.workers[work.first_worker[vertex] + number]
        for _ in range(words[table + number]):
            index = (simd.item(words, entry + FIRST_INPUT) + shift) * pitch + lane
            output = simd.item(words, entry + FIRST_OUTPUT) * pitch + lane
            for nth in range(simd.item(words, entry + LENGTH)):
                total = _with_products(
                    simd.load(scratch.partials, output, LANES), scratch, index, pitch
                )
                if work.out.data.itemsize == 2:
                    simd.discard(worker, stride - 1 if nth else LATENCY)
                    total = simd.to_half(total, worker)
                else:
                    total = simd.to_float(total)
                simd.store(scratch.partials, output, total)
                index += stride * pitch
                output += pitch
            entry += ENTRY_WORDS


@inline
def _with_products(total: Any, scratch: _Scratch, index: int, pitch: int) -> Any:
    for tap in range(TAPS):
        at = index + tap * pitch
        product = simd.load(scratch.values, at, LANES) * simd.load(
            scratch.weights, tap * LANES, LANES
        )
        total += product + simd.load(scratch.strays, at, LANES)
    return total


def _cost(vertices: Vertices) -> Cost:
    """A step's vertices all have one kernel, one stride and one width of group."""
    x, w, out = (vertices[name] for name in ("x", "w", "out"))
    rows, cols, _ = w.shape[0].tolist()
    kind = slic_costs.Kind(
        partial_bytes=out.data.itemsize,
        group_width=int(vertices["group_width"][0]),
        stride=int(vertices["stride"][0]),
        sub_kernels=rows * ceil_div(cols, TAPS),
    )

    def of_table(table: np.ndarray) -> list[Any]:
        lengths = [entries[:, LENGTH] for entries in lists_of(table)]
        return [table[:WORKERS], *np.transpose([kind.list_slots(each) for each in lengths])]

    entries, first_pass, later_pass = for_each_table(vertices["lists"], of_table).swapaxes(0, 1)
    groups, first_group = np.diff(out.first), out.first[:-1]
    outputs = out.shape[first_group, :-1].prod(axis=1)
    all_lanes = groups * kind.group_width
    zeros = all_lanes * (_padded_positions(vertices) + kind.sub_kernels * TAPS)
    zeros -= x.sizes() + w.sizes()
    unused_partials = all_lanes * outputs - out.sizes()
    lines = groups * x.shape[first_group, :2].prod(axis=1)
    padding_cycles = slic_costs.padding_cycles(vertices.target, zeros, lines)
    return Cost(
        slots=kind.vertex_slots(first_pass, later_pass, groups[:, None]).swapaxes(0, 1),
        supervisor_cycles=kind.supervisor_cycles(groups) + padding_cycles,
        busy_workers=np.count_nonzero(entries, axis=1),
        flops=2 * rows * cols * out.sizes(),
        state_bytes=kind.state_bytes(groups, entries.sum(axis=1)),
        scratch_bytes=kind.buffer_bytes(outputs)
        + zeros * x.data.itemsize
        + unused_partials * kind.partial_bytes,
        counted=True,
    )


# Even an image that is already on its tile has to be copied, to make room for its padding.
SLIC = Codelet("Slic", compute, _cost, writes=("out",), gathers=("x",), reference=compute_numpy)
