"""The AMP unit's arithmetic, which every matrix product shares.

In a launch, the supervisor loads a small matrix of weights, and each worker streams its rows of `x`
through them, adding to the partial sums in `out`. Those are rounded whenever they are stored.

The ISA leaves open the inside of the unit's four-term dot product of halves. The stand-in here adds
the exact products in float64, in order, and rounds the sum to float32.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Vertices, numerics
from tileflow.numerics import WORKERS, inline, jit, simd

LANES = 16  # the most inputs and outputs of a launch
DOT_TERMS = 4  # the products of halves that the unit adds up before it rounds
BEFORE, AFTER = 0, 1  # the last axis of `Schedule.discards`


class Launches(NamedTuple):
    """Columns with a row for each launch, in order. Places and strides are in elements."""

    vertex: Any
    w: Any  # where its weights begin
    w_in: Any  # from one input's weight to the next
    w_out: Any  # from one output's weight to the next; this or `w_in` is 1
    x: Any  # where its first row of inputs begins
    x_pitch: Any  # from one row to the next
    out: Any  # where its first row of sums begins
    out_pitch: Any
    ins: Any  # that there are, before any padding with zeros
    outs: Any
    is_first: Any  # the sums start from +0


class Schedule(NamedTuple):
    """How a codelet drives the unit."""

    ins: int  # of a launch
    outs: int
    lanes: int  # the halves that one instruction gives
    edges: np.ndarray  # [vertex, 7]: the bounds of six runs of rows, one for each worker
    # [vertex, run, is_first, 2]: instructions with unused results, before and after the rest
    discards: np.ndarray
    takers: np.ndarray = np.arange(WORKERS)[None]  # [vertex or 1, run]: the worker of each run
    has_idle_phases: bool = False  # after the inputs; they add +0, which turns a sum of -0 into +0


_LAUNCH = np.dtype([(name, np.int64) for name in Launches._fields])


def _records(launches: Launches) -> np.ndarray:
    """A record for each launch, with the fields of `Launches`."""
    table = np.stack(np.broadcast_arrays(*launches), axis=1, dtype=np.int64)
    return np.ascontiguousarray(table).view(_LAUNCH)[:, 0]


def _run_workers(vertices: Vertices, schedule: Schedule) -> np.ndarray:
    """For each vertex and each run of its rows, the worker's place in `vertices.workers`."""
    return np.asarray(vertices.worker[:, None] + schedule.takers)


def launch(x: np.ndarray, w: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The specification: `sums + x @ w` in float32."""
    terms = DOT_TERMS if x.dtype == np.float16 else 1
    total = numerics.operand(sums)
    with np.errstate(all="ignore"):
        products = numerics.operand(x).T[:, :, None] * numerics.operand(w)[:, None]
        exact = numerics.to_float(products).astype(np.float64)
        for first, *rest in exact.reshape(-1, terms, *sums.shape):
            total = numerics.to_float(total + numerics.to_float(sum(rest, first)))
    return total


def run_numpy(vertices: Vertices, fields: str, launches: Launches, schedule: Schedule) -> None:
    """Run launches in plain NumPy. `fields` names those that hold `x`, the weights and `out`."""
    x_data, w_data, out_data = (vertices[name].data for name in fields.split())
    for each in map(Launches._make, _records(launches).tolist()):
        rows = schedule.edges[each.vertex, -1]
        x = _matrix(x_data, each.x, (rows, each.ins), (each.x_pitch, 1))
        w = _matrix(w_data, each.w, (each.ins, each.outs), (each.w_in, each.w_out))
        out = _matrix(out_data, each.out, (rows, each.outs), (each.out_pitch, 1))
        spare_ins, spare_outs = (0, schedule.ins - each.ins), (0, schedule.outs - each.outs)
        total = launch(
            np.pad(x, [(0, 0), spare_ins]),
            np.pad(w, [spare_ins, spare_outs]),
            np.pad(np.zeros_like(out) if each.is_first else out, [(0, 0), spare_outs]),
        )
        if schedule.has_idle_phases:
            total = total + np.float32(0)
        if out.dtype == np.float16:
            _round_by_worker(total, vertices, each, schedule)
        out[...] = total[:, : each.outs]


def _matrix(
    data: np.ndarray, start: int, shape: tuple[int, int], strides: tuple[int, int]
) -> np.ndarray:
    return as_strided(data[start:], shape, np.multiply(strides, data.itemsize))


def _round_by_worker(
    total: np.ndarray, vertices: Vertices, each: Launches, schedule: Schedule
) -> None:
    """Round one launch's sums to halves, in place. Each worker's rows take its own noise."""
    run_worker = _run_workers(vertices, schedule)[each.vertex]
    for nth, sums in enumerate(np.split(total, schedule.edges[each.vertex, 1:-1])):
        worker = vertices.workers[run_worker[nth]]
        before, after = schedule.discards[each.vertex, nth, each.is_first]
        used = sums.size // schedule.lanes
        noise = numerics.noise(worker, before + used + after)
        noise = noise[before : before + used, : schedule.lanes]
        sums[...] = numerics.to_half(sums, worker, noise.reshape(sums.shape))


class _Memory(NamedTuple):
    """What the compiled form works on. Halves are given as their bits."""

    x: np.ndarray
    w: np.ndarray
    out: np.ndarray
    weights: np.ndarray  # those in the unit, as float64 [in, out]
    inputs: np.ndarray  # the row of `x` that is passing through it, as float64
    scratch: np.ndarray  # a row of float32


def run(vertices: Vertices, fields: str, launches: Launches, schedule: Schedule) -> None:
    """Run launches in SIMD, with the same bits as `run_numpy`."""
    x, w, out = (vertices[name].raw.data for name in fields.split())
    memory = _Memory(x, w, out, np.empty(LANES**2), np.empty(LANES), np.empty(LANES, np.float32))
    _run(_records(launches), schedule, memory, vertices.workers, _run_workers(vertices, schedule))


@jit
def _run(
    launches: np.ndarray,
    schedule: Schedule,
    memory: _Memory,
    workers: np.ndarray,
    run_worker: np.ndarray,
) -> None:
    makes_halves = memory.out.itemsize == 2  # only then does a result draw any noise
    for k in range(len(launches)):
        each = launches[k]
        vertex, is_first = each.vertex, each.is_first
        _load_weights(each, memory)
        for nth in range(WORKERS):
            worker = workers[run_worker[vertex, nth]]
            simd.discard(worker, makes_halves * schedule.discards[vertex, nth, is_first, BEFORE])
            for row in range(schedule.edges[vertex, nth], schedule.edges[vertex, nth + 1]):
                _multiply_row(each, row, schedule, memory, worker)
            simd.discard(worker, makes_halves * schedule.discards[vertex, nth, is_first, AFTER])


@inline
def _multiply_row(each: Any, row: int, schedule: Schedule, memory: _Memory, worker: Any) -> None:
    out, scratch, at = memory.out, memory.scratch, each.out + row * each.out_pitch
    values = _load(memory.x, each.x + row * each.x_pitch, each.ins, scratch)
    simd.store(memory.inputs, 0, simd.astype(values, np.float64))
    total = simd.full(np.float32(0), LANES) if each.is_first else _load(out, at, each.outs, scratch)
    if schedule.ins == LANES:  # as a constant, it unrolls the loop
        total = _added(total, memory, LANES, True)
    else:
        total = _added(total, memory, schedule.ins, memory.x.itemsize == 2)
    if schedule.has_idle_phases:
        total = total + np.float32(0)

    # Storing a half rounds it to the nearest, which is right unless there is noise or overflow.
    if out.itemsize == 2 and (worker.stochastic or not simd.all_finite(simd.nearest_half(total))):
        total = _rounded(total, schedule, worker, scratch)
    if each.outs == LANES:
        simd.store(out, at, total)
    else:
        simd.store(scratch, 0, total)
        simd.narrow(scratch, LANES, out, at, 1, each.outs)


@inline
def _load_weights(each: Any, memory: _Memory) -> None:
    """Fill the unit, row by row or column by column as the weights lie. The rest is zeros."""
    is_by_row = each.w_out == 1
    for i in range(LANES):
        count = each.outs if is_by_row and i < each.ins else 0
        values = _load(memory.w, each.w + i * each.w_in, count, memory.scratch)
        simd.store(memory.weights, i * LANES, simd.astype(values, np.float64))
    if not is_by_row:
        for j in range(each.outs):
            column = _load(memory.w, each.w + j * each.w_out, each.ins, memory.scratch)
            for i in range(LANES):
                memory.weights[np.uint64(i * LANES + j)] = simd.scalar(column, i)


@inline
def _load(array: np.ndarray, at: int, count: int, scratch: np.ndarray) -> Any:
    """So many elements as a vector of float32, padded with zeros."""
    if count == LANES:
        return simd.operand(array, at, LANES)
    simd.widen(array, at, 1, count, scratch, LANES)
    return simd.load(scratch, 0, LANES)


@inline
def _added(total: Any, memory: _Memory, ins: int, takes_halves: bool) -> Any:
    """The sums, with the unit's inputs times its weights added."""
    inputs, weights = memory.inputs, memory.weights
    for i in range(0, ins, DOT_TERMS if takes_halves else 1):
        dot = simd.load(weights, i * LANES, LANES) * simd.item(inputs, i)
        if takes_halves:  # these sums are never denormal
            for k in range(i + 1, i + DOT_TERMS):
                dot += simd.load(weights, k * LANES, LANES) * simd.item(inputs, k)
            total += simd.astype(dot, np.float32)
        else:
            total = simd.to_float(total + simd.to_float(simd.astype(dot, np.float32)))
    return simd.to_float(total)


@inline
def _rounded(total: Any, schedule: Schedule, worker: Any, scratch: np.ndarray) -> Any:
    """The sums as halves, four at a time, with a draw for each instruction that gives them."""
    simd.store(scratch, 0, total)
    for j in range(0, schedule.outs, 4):
        sums = simd.load(scratch, j, 4)
        if schedule.lanes == 4:
            simd.store(scratch, j, simd.to_half(sums, worker))
        else:
            simd.store(scratch, j, simd.to_half_in_pairs(sums, worker))
    return simd.load(scratch, 0, LANES)
