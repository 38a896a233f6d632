"""Pooling on a tile, as PopLibs' Pooling.S.

The fields `x` and `out` are one region each, with the channels last. A *vector* is eight bytes of
channels at one position, and the tile holds zeros in the lanes that the last one lacks. `lists` is
the table of `worklists.py`, and `stride` is the step between an item's inputs. A sum multiplies
each input by `scale`.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.windows import for_each_table
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.worklists import (
    FIRST_INPUT,
    FIRST_OUTPUT,
    HEADER_WORDS,
    ITEM_WORDS,
    LENGTH,
    lists_of,
)
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS, inline, jit, simd

LANES = 4  # that the host computes at once, which are a vector of halves


def lowest(dtype: np.dtype) -> float:
    """What a maximum starts from. The tile's halves have no infinity."""
    return float(np.finfo(dtype).min) if dtype == np.float16 else -np.inf


def max_numpy(vertices: Vertices) -> None:
    """The specification of the maximum, in which NaN loses to a number, and -0 to +0."""
    for vertex in range(len(vertices.tile)):
        x, out = (by_position(vertices[name], vertex) for name in ("x", "out"))
        values = x if x.dtype == np.float16 else numerics.operand(x)
        out[...] = lowest(out.dtype)
        for _, outputs, inputs in _items(vertices, vertex):
            old, new = out[outputs], values[inputs]
            wins = (new > old) | ((new == old) & ~np.signbit(new))
            out[outputs] = np.where(wins, new, old)


def sum_numpy(vertices: Vertices) -> None:
    """The specification of the sum, in which each product and each addition is rounded."""
    for vertex, scale in enumerate(vertices["scale"]):
        x, out = (by_position(vertices[name], vertex) for name in ("x", "out"))
        values = as_vectors(numerics.operand(x))
        totals = np.zeros((len(values), len(out), LANES), np.float32)
        for worker, outputs, inputs in _items(vertices, vertex):
            # The vectors of an item run from the last to the first.
            products = values[::-1, inputs] * np.float32(scale)
            totals[::-1, outputs] = _added(totals[::-1, outputs], products, out.dtype, worker)
        out[...] = np.hstack(list(totals))[:, : out.shape[1]]


def by_position(field: Field, vertex: int) -> np.ndarray:
    """A vertex's region as [position, channel]."""
    (region,) = field.arrays(vertex)
    return region.reshape(-1, region.shape[-1])


def as_vectors(values: np.ndarray) -> np.ndarray:
    """[position, channel] as [vector, position, lane]."""
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % LANES)])
    return padded.reshape(len(values), -1, LANES).swapaxes(0, 1)


def _items(vertices: Vertices, vertex: int) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Each item's worker, and the positions of its outputs and of its inputs."""
    workers = vertices.workers[vertices.worker[vertex] :][:WORKERS]
    for worker, items in zip(workers, lists_of(vertices["lists"].arrays(vertex)[0]), strict=True):
        for first_output, first_input, length in items:
            nth = np.arange(length)
            yield worker, first_output + nth, first_input + nth * vertices["stride"][vertex]


def _added(totals: np.ndarray, products: np.ndarray, dtype: np.dtype, worker: Any) -> np.ndarray:
    if dtype == np.float32:
        return numerics.to_float(totals + numerics.to_float(products))
    noise = numerics.noise(worker, 2 * totals.size // LANES).reshape(*totals.shape[:2], 2, LANES)
    rounded = numerics.to_half(products, worker, noise[:, :, 0])
    return numerics.to_half(totals + rounded, worker, noise[:, :, 1])


class _Work(NamedTuple):
    """The fields of some vertices, and their workers."""

    x: Field
    out: Field
    inputs: np.ndarray  # [vertex]: the positions in its `x`
    outputs: np.ndarray
    lists: Field
    stride: np.ndarray
    scale: np.ndarray
    first_worker: np.ndarray
    workers: np.ndarray
    is_max: bool
    first_value: float


class _Item(NamedTuple):
    """An item for one vector. It counts in the floats of the widened operands."""

    output: int
    input: int
    length: int
    output_step: int
    input_step: int


def _compute(vertices: Vertices, is_max: bool) -> None:
    x, out = vertices["x"], vertices["out"]
    scale = np.ones(len(vertices.tile)) if is_max else vertices["scale"]
    work = _Work(
        x=x.raw,
        out=out.raw,
        inputs=positions(x),
        outputs=positions(out),
        lists=vertices["lists"],
        stride=vertices["stride"],
        scale=scale.astype(np.float32),
        first_worker=vertices.worker,
        workers=vertices.workers,
        is_max=is_max,
        first_value=lowest(out.data.dtype) if is_max else 0.0,
    )
    pitch = ceil_div(out.shape[:, -1], LANES) * LANES
    values = np.empty((work.inputs * pitch).max(), np.float32)
    totals = np.empty((work.outputs * pitch).max(), np.float32)
    _run_vertices(work, values, totals)


def positions(field: Field) -> np.ndarray:
    """How many each region has."""
    return np.asarray(field.shape[:, :-1].prod(axis=1))


@jit
def _run_vertices(work: _Work, values: np.ndarray, totals: np.ndarray) -> None:
    for vertex in range(len(work.inputs)):
        channels, outputs = work.out.shape[vertex, -1], work.outputs[vertex]
        pitch = (channels + LANES - 1) // LANES * LANES
        _widen(work, vertex, values, pitch)
        for index in range(outputs * pitch):
            totals[np.uint64(index)] = work.first_value
        _run_lists(work, vertex, values, totals, pitch)
        simd.narrow(totals, pitch, work.out.data, work.out.offset[vertex], outputs, channels)


@inline
def _widen(work: _Work, vertex: int, values: np.ndarray, pitch: int) -> None:
    """A maximum is not arithmetic, so to it an infinite half is not NaN."""
    data, channels = work.x.data, work.x.shape[vertex, -1]
    for position in range(work.inputs[vertex]):
        at = work.x.offset[vertex] + position * channels
        for lane in range(0, pitch, LANES):
            value = simd.load_some(data, at + lane, channels - lane)
            if data.itemsize == 4:
                value = simd.to_float(value)
            elif not work.is_max:
                value = simd.infinity_is_nan(value)
            simd.store(values, position * pitch + lane, value)


@inline
def _run_lists(
    work: _Work, vertex: int, values: np.ndarray, totals: np.ndarray, pitch: int
) -> None:
    words, table = work.lists.data, work.lists.offset[vertex]
    scale, is_half = work.scale[vertex], work.x.data.itemsize == 2
    at = table + HEADER_WORDS
    for number in range(WORKERS):
        worker = work.workers[work.first_worker[vertex] + number]
        for _ in range(words[table + WORKERS + number]):
            for lane in range(pitch - LANES, -1, -LANES):
                item = _Item(
                    simd.item(words, at + FIRST_OUTPUT) * pitch + lane,
                    simd.item(words, at + FIRST_INPUT) * pitch + lane,
                    simd.item(words, at + LENGTH),
                    pitch,
                    pitch * work.stride[vertex],
                )
                if work.is_max:
                    _take_larger(item, values, totals)
                else:
                    _add(item, values, totals, scale, is_half, worker)
            at += ITEM_WORDS


@inline
def _take_larger(item: _Item, values: np.ndarray, totals: np.ndarray) -> None:
    for nth in range(item.length):
        output = item.output + nth * item.output_step
        old = simd.load(totals, output, LANES)
        new = simd.load(values, item.input + nth * item.input_step, LANES)
        tied = simd.bitcast(simd.bitcast(old, np.uint32) & simd.bitcast(new, np.uint32), np.float32)
        simd.store(totals, output, simd.where(new > old, new, simd.where(new >= old, tied, old)))


@inline
def _add(
    item: _Item, values: np.ndarray, totals: np.ndarray, scale: float, is_half: bool, worker: Any
) -> None:
    for nth in range(item.length):
        output = item.output + nth * item.output_step
        total = simd.load(totals, output, LANES)
        product = simd.load(values, item.input + nth * item.input_step, LANES) * scale
        if is_half:
            total = simd.to_half(total + simd.to_half(product, worker), worker)
        else:
            total = simd.to_float(total + simd.to_float(product))
        simd.store(totals, output, total)


def _cost(vertices: Vertices, counted: costs.PoolingSlots, flops_per_term: int) -> Cost:
    x, out = vertices["x"], vertices["out"]
    channels, itemsize = out.shape[:, -1], out.data.itemsize
    vectors = ceil_div(channels * itemsize, VECTOR_BYTES)
    stretches, items, terms = for_each_table(vertices["lists"], _list_counts).swapaxes(0, 1)
    cleared = dealt(positions(out) * vectors)
    unused_bytes = vectors * VECTOR_BYTES - channels * itemsize
    return Cost(
        slots=counted.slots(cleared, stretches, items, terms, vectors[:, None])[:, None],
        busy_workers=np.count_nonzero(items, axis=1),
        flops=flops_per_term * terms.sum(axis=1) * channels,
        state_bytes=costs.STATE_BYTES + costs.BYTES_PER_STRETCH * stretches.sum(axis=1),
        scratch_bytes=(positions(x) + positions(out)) * unused_bytes,
        counted=True,
    )


def _list_counts(table: np.ndarray) -> list[Any]:
    """Each worker's stretches, its items, and the positions in those."""
    terms = [items[:, LENGTH].sum() for items in lists_of(table)]
    return [table[:WORKERS], table[WORKERS:HEADER_WORDS], terms]


def _max_cost(vertices: Vertices) -> Cost:
    return _cost(vertices, costs.MAX, flops_per_term=1)


def _sum_cost(vertices: Vertices) -> Cost:
    return _cost(vertices, costs.SUM, flops_per_term=2)


MAX_POOLING = Codelet(
    "MaxPooling", partial(_compute, is_max=True), _max_cost, writes=("out",), reference=max_numpy
)
SUM_POOLING = Codelet(
    "SumPooling", partial(_compute, is_max=False), _sum_cost, writes=("out",), reference=sum_numpy
)
