"""Vertical multiply-accumulate, as PopLibs' conv_vmac_half_half.S and conv_vmac_half_float.S.

A *group* is four channels, each with a convolution of its own, and a *vector* is a group's values
at one place. The fields `x`, `w` and `out` have a region for each of a vertex's groups, with the
channels last. The last group may have fewer channels. `x` and `w` consist of `depth` equal parts,
whose results are added. `lists` is the table of `worklists.py`, and `in_step` and `tap_step` are
the strides of its dot products.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.kernels.depthwise import costs
from tileflow.kernels.depthwise.windows import for_each_table
from tileflow.kernels.depthwise.worklists import (
    ENTRY_WORDS,
    FIRST_INPUT,
    FIRST_WEIGHT,
    LAST_TERM,
    OUTPUT_STEP,
    lists_of,
)
from tileflow.numerics import WORKERS, inline, jit, simd

LANES = 4  # the channels of a group


def compute_numpy(vertices: Vertices) -> None:
    """The specification.

    Each worker adds its dot products into a buffer of its own, for each part of the depth in turn.
    The six buffers are then summed.
    """
    for vertex, depth in enumerate(vertices["depth"]):
        lists = lists_of(vertices["lists"].arrays(vertex)[0])
        workers = vertices.workers[vertices.worker[vertex] :][:WORKERS]
        steps = vertices["in_step"][vertex], vertices["tap_step"][vertex]
        regions = [vertices[name].arrays(vertex) for name in ("x", "w", "out")]
        for x, w, out in zip(*regions, strict=True):
            channels = out.shape[-1]
            buffers = np.zeros((WORKERS, out.size // channels, LANES), out.dtype)
            for operands in zip(_parts(x, depth), _parts(w, depth), strict=True):
                for entries, buffer, worker in zip(lists, buffers, workers, strict=True):
                    _accumulate(operands, entries, steps, buffer, worker)
            out[...] = _summed(buffers, workers)[:, :channels].reshape(out.shape)


def _parts(region: np.ndarray, depth: int) -> np.ndarray:
    """A group's operand as float32 [depth, vectors, 4], with zeros for any missing channels."""
    channels = region.shape[-1]
    vectors = np.pad(region.reshape(-1, channels), [(0, 0), (0, LANES - channels)])
    return numerics.operand(vectors.reshape(depth, len(vectors) // depth, LANES))


def _accumulate(
    operands: tuple[np.ndarray, np.ndarray],
    entries: np.ndarray,
    steps: tuple[int, int],
    buffer: np.ndarray,
    worker: Any,
) -> None:
    """Add the dot products of one worker's entries to its buffer.

    Each product is rounded to half. An output's products are summed in float32 with what the
    buffer held, and that sum is rounded into the buffer.
    """
    (x, w), (in_step, tap_step) = operands, steps
    outputs = np.cumsum(entries[:, OUTPUT_STEP])
    for output in np.unique(outputs):
        total = numerics.operand(buffer[output])
        for entry in entries[outputs == output]:
            term = np.arange(entry[LAST_TERM] + 1)
            values = x[entry[FIRST_INPUT] + term * in_step]
            weights = w[entry[FIRST_WEIGHT] + term * tap_step]
            for product in numerics.to_half(values * weights, worker):
                total += product
        buffer[output] = _rounded(total, buffer.dtype, worker)


def _summed(buffers: np.ndarray, workers: np.ndarray) -> np.ndarray:
    """The sum of the six buffers, in float32. Each worker rounds a run of the outputs."""
    totals: Any = sum(numerics.operand(buffers), np.float32(0))
    runs = zip(np.array_split(totals, WORKERS), workers, strict=True)
    return np.concatenate([_rounded(run, buffers.dtype, worker) for run, worker in runs])


def _rounded(totals: np.ndarray, dtype: np.dtype, worker: Any) -> np.ndarray:
    if dtype == np.float32:
        return numerics.to_float(totals)
    noise = numerics.noise(worker, totals.size // 2)[:, :2]  # two lanes are read out at a time
    return numerics.to_half(totals, worker, noise.reshape(totals.shape))


class _Groups(NamedTuple):
    """A field, with the count of vectors in each of its regions."""

    field: Field
    vectors: np.ndarray


class _Work(NamedTuple):
    """The other fields of some vertices, and their workers."""

    lists: Field
    depth: np.ndarray
    in_step: np.ndarray
    tap_step: np.ndarray
    first_worker: np.ndarray
    workers: np.ndarray


class _Scratch(NamedTuple):
    """Room for one group at a time, as whole vectors of float32."""

    values: np.ndarray
    weights: np.ndarray
    buffers: np.ndarray  # the six workers', one after another


class _Launch(NamedTuple):
    """What the six workers share while they multiply one part of a group's depth."""

    first_input: int  # of that part, in vectors
    first_weight: int
    in_step: int
    tap_step: int
    has_half_partials: bool


def compute(vertices: Vertices) -> None:
    x, w, out = (
        _Groups(vertices[name].raw, _vectors(vertices[name])) for name in ("x", "w", "out")
    )
    work = _Work(
        lists=vertices["lists"],
        depth=vertices["depth"],
        in_step=vertices["in_step"],
        tap_step=vertices["tap_step"],
        first_worker=vertices.worker,
        workers=vertices.workers,
    )
    scratch = _Scratch(
        values=np.empty(x.vectors.max() * LANES, np.float32),
        weights=np.empty(w.vectors.max() * LANES, np.float32),
        buffers=np.empty(WORKERS * out.vectors.max() * LANES, np.float32),
    )
    _run_vertices(x, w, out, work, scratch)


def _vectors(field: Field) -> np.ndarray:
    """The vectors in each region of a field."""
    return field.shape[:, :-1].prod(axis=1)


@jit
def _run_vertices(x: _Groups, w: _Groups, out: _Groups, work: _Work, scratch: _Scratch) -> None:
    for vertex in range(len(work.depth)):
        depth = work.depth[vertex]
        for group in range(out.field.first[vertex], out.field.first[vertex + 1]):
            channels, buffer_size = out.field.shape[group, -1], out.vectors[group] * LANES
            _widen(x, group, channels, scratch.values)
            _widen(w, group, channels, scratch.weights)
            for index in range(WORKERS * buffer_size):
                scratch.buffers[np.uint64(index)] = 0
            for part in range(depth):
                launch = _Launch(
                    part * (x.vectors[group] // depth),
                    part * (w.vectors[group] // depth),
                    work.in_step[vertex],
                    work.tap_step[vertex],
                    out.field.data.itemsize == 2,
                )
                _multiply(work, vertex, launch, scratch, buffer_size)
            _sum_buffers(work, vertex, scratch.buffers, out, group)


@inline
def _widen(operand: _Groups, group: int, channels: int, wide: np.ndarray) -> None:
    field = operand.field
    simd.widen(field.data, field.offset[group], operand.vectors[group], channels, wide, LANES)


@inline
def _multiply(
    work: _Work, vertex: int, launch: _Launch, scratch: _Scratch, buffer_size: int
) -> None:
    """Run each worker's list. A sum stays in float32 until the list moves to another output."""
    words, table = work.lists.data, work.lists.offset[vertex]
    entry = table + WORKERS
    for number in range(WORKERS):
        worker = work.workers[work.first_worker[vertex] + number]
        end = entry + ENTRY_WORDS * words[table + number]
        output = number * buffer_size
        while entry < end:
            output += simd.item(words, entry + OUTPUT_STEP) * LANES
            total = simd.load(scratch.buffers, output, LANES)
            while True:
                tap = launch.first_weight + simd.item(words, entry + FIRST_WEIGHT)
                index = launch.first_input + simd.item(words, entry + FIRST_INPUT)
                for _ in range(simd.item(words, entry + LAST_TERM) + 1):
                    value = simd.load(scratch.values, index * LANES, LANES)
                    weight = simd.load(scratch.weights, tap * LANES, LANES)
                    total += simd.to_half(value * weight, worker)
                    index += launch.in_step
                    tap += launch.tap_step
                entry += ENTRY_WORDS
                if entry == end or simd.item(words, entry + OUTPUT_STEP):
                    break
            if launch.has_half_partials:
                total = simd.to_half_in_pairs(total, worker)
            simd.store(scratch.buffers, output, total)


@inline
def _sum_buffers(work: _Work, vertex: int, buffers: np.ndarray, out: _Groups, group: int) -> None:
    """Write the sum of the six buffers. Each worker takes a run of the outputs."""
    data, channels, outputs = out.field.data, out.field.shape[group, -1], out.vectors[group]
    output = 0
    for number in range(WORKERS):
        worker = work.workers[work.first_worker[vertex] + number]
        for _ in range((outputs + WORKERS - 1 - number) // WORKERS):
            total = simd.load(buffers, output * LANES, LANES)
            for other in range(1, WORKERS):
                total += simd.load(buffers, (other * outputs + output) * LANES, LANES)
            if data.itemsize == 2:
                total = simd.to_half_in_pairs(total, worker)
            else:
                total = simd.to_float(total)
            simd.store_some(data, out.field.offset[group] + output * channels, total, channels)
            output += 1


def _cost(vertices: Vertices) -> Cost:
    out, depth = vertices["out"], vertices["depth"]
    groups, first_group = np.diff(out.first), out.first[:-1]
    outputs = _vectors(out)[first_group]
    channels = out.sizes() // outputs
    entries, terms, changes = _list_counts(vertices["lists"])

    # The tile holds zeros in the lanes that the last group lacks.
    fields = vertices["x"], vertices["w"], out
    lane_bytes = sum(_vectors(field)[first_group] * field.data.itemsize for field in fields)
    unused_bytes = (LANES * groups - channels) * lane_bytes
    buffer_bytes = outputs * LANES * out.data.itemsize

    counted = costs.VMAC[out.data.itemsize]
    list_slots = counted.list_slots(entries, terms, changes)
    return Cost(
        slots=counted.vertex_slots(list_slots, outputs, groups, depth),
        supervisor_cycles=costs.supervisor_cycles(groups, depth),
        busy_workers=np.count_nonzero(entries, axis=1),
        flops=2 * terms.sum(axis=1) * depth * channels,
        state_bytes=costs.state_bytes(groups, depth),
        scratch_bytes=WORKERS * buffer_bytes + unused_bytes,
        counted=True,
    )


def _list_counts(tables: Field) -> np.ndarray:
    """The entries, the terms and the changes of output in each list, each as [vertex, worker]."""

    def counts(entries: np.ndarray) -> tuple[int, int, int]:
        terms = len(entries) + entries[:, LAST_TERM].sum()
        return len(entries), terms, int(np.count_nonzero(entries[1:, OUTPUT_STEP]))

    return for_each_table(tables, lambda table: [*map(counts, lists_of(table))]).transpose(2, 0, 1)


VMAC = Codelet("VerticalMac", compute, _cost, writes=("out",), reference=compute_numpy)
