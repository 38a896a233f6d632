"""Vertical multiply-accumulate, as PopLibs' conv_vmac_half_half.S and conv_vmac_half_float.S.

A vector is four channels, each with a convolution of its own. `x`, `w` and `out` have a region for
each such group, with the channels last; the last group may have fewer. `x` and `w` are `depth`
equal parts, whose results are added. `in_step` and `tap_step` are the strides of a dot product.
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.kernels.depthwise import costs
from tileflow.kernels.depthwise.worklists import ENTRY, lists_of
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS, inline, jit, simd

LANES = 4


def group_product(
    x: np.ndarray,
    w: np.ndarray,
    lists: list[np.ndarray],
    steps: tuple[int, int],
    out: np.ndarray,
    workers: Any,
) -> None:
    """The specification, for one group: `x` and `w` are [depth, vectors, 4], `out` [vectors, 4].

    Each worker has a buffer of its own. It rounds each product to half, sums an output's products
    in float32 with what the buffer held, and rounds that into the buffer. Then the buffers are
    summed.
    """

    def rounded(total: np.ndarray, worker: Any) -> np.ndarray:
        if out.dtype == np.float32:
            return numerics.to_float(total)
        noise = numerics.noise(worker, total.size // 2)[:, :2]  # read out two lanes at a time
        return numerics.to_half(total, worker, noise.reshape(total.shape))

    buffers = np.zeros((WORKERS, *out.shape), out.dtype)
    for values, weights in zip(numerics.operand(x), numerics.operand(w), strict=True):
        for worker, entries, buffer in zip(workers, lists, buffers, strict=True):
            outputs = np.cumsum(entries[:, 0])
            for output in np.unique(outputs):
                total = numerics.operand(buffer[output])
                for _, tap, at, last in entries[outputs == output]:
                    k = np.arange(last + 1)
                    exact = values[at + k * steps[0]] * weights[tap + k * steps[1]]
                    for product in numerics.to_half(exact, worker):
                        total += product
                buffer[output] = rounded(total, worker)
    totals: Any = sum(numerics.operand(buffers), np.float32(0))
    for worker, mine in zip(workers, np.array_split(np.arange(len(out)), WORKERS), strict=True):
        out[mine] = rounded(totals[mine], worker)


def compute_numpy(vertices: Vertices) -> None:
    for k, depth in enumerate(vertices["depth"]):
        lists = lists_of(vertices["lists"].arrays(k)[0])
        workers = vertices.workers[vertices.worker[k] :]
        steps = vertices["in_step"][k], vertices["tap_step"][k]
        for *operands, out in zip(
            *(vertices[name].arrays(k) for name in ("x", "w", "out")), strict=True
        ):
            width = out.shape[-1]
            x, w = (np.pad(a.reshape(-1, width), [(0, 0), (0, LANES - width)]) for a in operands)
            x, w = (a.reshape(depth, len(a) // depth, LANES) for a in (x, w))
            result = np.empty((out.size // width, LANES), out.dtype)
            group_product(x, w, lists, steps, result, workers[:WORKERS])
            out[...] = result[:, :width].reshape(out.shape)


def compute(vertices: Vertices) -> None:
    fields = [vertices[name].raw for name in ("x", "w", "out")]
    vectors = [_vectors(field) for field in fields]
    room = [n.max() * LANES * copies for n, copies in zip(vectors, (1, 1, WORKERS), strict=True)]
    columns = (vertices[name] for name in ("lists", "depth", "in_step", "tap_step"))
    scratch = (np.empty(n, np.float32) for n in room)
    _groups(*fields, *vectors, *columns, vertices.worker, vertices.workers, *scratch)


def _vectors(field: Field) -> np.ndarray:
    return field.shape[:, :-1].prod(axis=1)


@jit
def _groups(
    x: Field, w: Field, out: Field, x_size: np.ndarray, w_size: np.ndarray, out_size: np.ndarray,
    lists: Field, depth: np.ndarray, in_step: np.ndarray, tap_step: np.ndarray,
    first_worker: np.ndarray, workers: np.ndarray, values: np.ndarray, weights: np.ndarray,
    buffers: np.ndarray,
) -> None:  # fmt: skip
    halves = out.data.itemsize == 2
    for v in range(len(depth)):
        for g in range(out.first[v], out.first[v + 1]):
            width, size = out.shape[g, -1], out_size[g] * LANES
            simd.widen(x.data, x.offset[g], x_size[g], width, values, LANES)
            simd.widen(w.data, w.offset[g], w_size[g], width, weights, LANES)
            for k in range(WORKERS * size):
                buffers[np.uint64(k)] = 0
            for part in range(depth[v]):
                bases = part * (x_size[g] // depth[v]), part * (w_size[g] // depth[v])
                entry = lists.offset[v] + WORKERS
                for n in range(WORKERS):
                    end = entry + ENTRY * lists.data[lists.offset[v] + n]
                    worker, steps = workers[first_worker[v] + n], (in_step[v], tap_step[v])
                    _worklist(
                        lists.data, entry, end, values, weights, bases, steps, buffers, n * size,
                        halves, worker,
                    )  # fmt: skip
                    entry = end
            k = 0
            for n in range(WORKERS):
                worker = workers[first_worker[v] + n]
                for _ in range((out_size[g] + WORKERS - 1 - n) // WORKERS):
                    total = simd.load(buffers, k * LANES, LANES)
                    for other in range(1, WORKERS):
                        total += simd.load(buffers, other * size + k * LANES, LANES)
                    total = simd.to_half_in_pairs(total, worker) if halves else simd.to_float(total)
                    simd.store_some(out.data, out.offset[g] + k * width, total, width)
                    k += 1


@inline
def _worklist(
    words: np.ndarray, begin: int, end: int, values: np.ndarray, weights: np.ndarray,
    bases: tuple[int, int], steps: tuple[int, int], buffers: np.ndarray, at: int, halves: bool,
    worker: Any,
) -> None:  # fmt: skip
    entry = begin
    while entry < end:
        at += simd.item(words, entry) * LANES
        total = simd.load(buffers, at, LANES)
        while True:
            tap = bases[1] + simd.item(words, entry + 1)
            index = bases[0] + simd.item(words, entry + 2)
            for _ in range(simd.item(words, entry + 3) + 1):
                value = simd.load(values, index * LANES, LANES)
                total += simd.to_half(value * simd.load(weights, tap * LANES, LANES), worker)
                index, tap = index + steps[0], tap + steps[1]
            entry += ENTRY
            if entry == end or simd.item(words, entry):
                break
        simd.store(buffers, at, simd.to_half_in_pairs(total, worker) if halves else total)


def _cost(vertices: Vertices) -> Cost:
    out, table, depth = vertices["out"], vertices["lists"], vertices["depth"]
    halves, groups = out.data.dtype == np.float16, np.diff(out.first)
    outputs = _vectors(out)[out.first[:-1]]
    _, example, kind = np.unique(table.offset, return_index=True, return_inverse=True)
    counts = [
        [
            (len(e), (e[:, 3] + 1).sum(), np.count_nonzero(e[1:, 0]))
            for e in lists_of(table.arrays(k)[0])
        ]
        for k in example
    ]
    entries, terms, changes = np.array(counts)[kind].transpose(2, 0, 1)
    counted = costs.VMAC[out.data.itemsize]
    lists = counted.list_slots(entries, terms, changes)
    channels = out.sizes() // outputs
    unused = sum(  # lanes of the last group, which the tile holds as zeros
        _vectors(field)[out.first[:-1]] * (LANES * groups - channels) * field.data.itemsize
        for field in (vertices["x"], vertices["w"], out)
    )
    return Cost(
        slots=counted.vertex_slots(lists, outputs, groups, depth),
        supervisor_cycles=costs.supervisor_cycles(groups, depth),
        busy_workers=np.count_nonzero(entries, axis=1),
        flops=2 * terms.sum(axis=1) * depth * channels,
        state_bytes=40 + 2 * WORKERS + 4 * groups * (2 * depth + 1),  # with its pointers
        scratch_bytes=WORKERS * outputs * VECTOR_BYTES * (1 if halves else 2) + unused,
        counted=True,
    )


VMAC = Codelet("VerticalMac", compute, _cost, writes=("out",), reference=compute_numpy)
