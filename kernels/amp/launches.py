"""Launches that are listed one by one, each with evenly spaced rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Vertices
from tileflow.kernels.amp.unit import (
    LANES,
    ROWS_AT_ONCE,
    Memory,
    Mode,
    Sums,
    compiled,
    feed_rows,
    launch,
    load,
    multiply_rows,
    round_rows,
)
from tileflow.numerics import WORKERS, inline, simd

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
        round_rows(sums, worker, schedule.lanes, before, after)


def run(vertices: Vertices, fields: str, launches: Launches, schedule: Schedule) -> None:
    """Run launches in SIMD, with the same bits as `run_numpy`."""
    memory = Memory.of(vertices, fields, int(schedule.edges.max(initial=0)))
    _run(_records(launches), schedule, memory, vertices.workers, _run_workers(vertices, schedule))


@compiled
def _run(
    launches: np.ndarray,
    schedule: Schedule,
    memory: Memory,
    workers: np.ndarray,
    run_worker: np.ndarray,
) -> None:
    makes_halves = memory.out.itemsize == 2  # only then does a result draw any noise
    mode = Mode(schedule.ins, schedule.outs, schedule.lanes, schedule.has_idle_phases)
    for k in range(len(launches)):
        each = launches[k]
        vertex, is_first = each.vertex, each.is_first
        _load_weights(each, memory)
        if k == 0 or not _has_same_inputs(each, launches[k - 1]):
            feed_rows(each.x, each.x_pitch, schedule.edges[vertex, WORKERS], each.ins, memory)
        for nth in range(WORKERS):
            worker = workers[run_worker[vertex, nth]]
            simd.discard(worker, makes_halves * schedule.discards[vertex, nth, is_first, BEFORE])
            stop = schedule.edges[vertex, nth + 1]
            for first in range(schedule.edges[vertex, nth], stop, ROWS_AT_ONCE):
                at, rows = each.out + first * each.out_pitch, min(ROWS_AT_ONCE, stop - first)
                sums = Sums(at, each.out_pitch, rows, each.outs, first)
                multiply_rows(sums, is_first, mode, memory, worker)
            simd.discard(worker, makes_halves * schedule.discards[vertex, nth, is_first, AFTER])


@inline
def _has_same_inputs(a: Any, b: Any) -> bool:
    """Whether two launches stream the same rows, as those for several groups of outputs do."""
    return bool(a.vertex == b.vertex and a.x == b.x and a.x_pitch == b.x_pitch and a.ins == b.ins)


@inline
def _load_weights(each: Any, memory: Memory) -> None:
    """Fill the unit, row by row or column by column as the weights lie. The rest is zeros."""
    is_by_row = each.w_out == 1
    for i in range(LANES):
        count = each.outs if is_by_row and i < each.ins else 0
        values = load(memory.w, each.w + i * each.w_in, count, memory.scratch)
        simd.store(memory.weights, i * LANES, simd.astype(values, np.float64))
    if not is_by_row:
        for j in range(each.outs):
            column = load(memory.w, each.w + j * each.w_out, each.ins, memory.scratch)
            for i in range(LANES):
                memory.weights[np.uint64(i * LANES + j)] = simd.scalar(column, i)
