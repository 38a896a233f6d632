"""The codelets that copy regions, as they are or with padding.

Poplar's copies are not in PopLibs, so their time is an estimate from the target's rates for copies
within a tile. The result is taken to be laid out so that its runs begin at whole vectors.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices
from tileflow.columns import expand, row_major_strides, starts
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS, jit

STATE_BYTES = 12
# The axes of the table `frames` [region, 3, axis], which says where a padded region lies.
POSITION = 0  # of the first element of `out`, counted from the first of the whole unpadded tensor
SOURCE_START = 1  # the position of the first element of `x`
SIZE = 2  # of the whole unpadded tensor


class Mode(IntEnum):
    """What the padding holds, under NumPy's names."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    WRAP = 3


def as_bits(field: Field) -> Field:
    """A field as unsigned integers, so that one compiled loop serves all types of a size."""
    return field._replace(data=field.data.view(f"u{field.data.itemsize}"))


def period(mode: int, size: Any) -> Any:
    """The distance after which reflected or wrapped padding repeats."""
    return np.maximum(2 * size - 2, 1) if mode == Mode.REFLECT else size


def source_index(mode: int, position: Any, size: Any) -> Any:
    """The element that a position of a padded axis holds. For a constant, it is the nearest."""
    if mode in (Mode.CONSTANT, Mode.EDGE):
        return np.clip(position, 0, size - 1)
    phase = position % period(mode, size)
    return np.where(phase < size, phase, period(mode, size) - phase)


def _cost_of_runs(vertices: Vertices, runs: np.ndarray, run_length: np.ndarray) -> Cost:
    """The cost of writing each region of `out` in so many runs of so many elements."""
    target, out = vertices.target, vertices["out"]
    run_bytes = run_length * out.data.itemsize
    end_bytes = run_bytes % VECTOR_BYTES
    run_cycles = (
        target.copy_run_cycles
        + (run_bytes - end_bytes) / target.copy_bandwidth
        + end_bytes / target.subword_copy_bandwidth
    )
    slots = np.add.reduceat(runs * run_cycles, out.first[:-1]) / WORKERS
    return Cost(np.repeat(slots[:, None, None], WORKERS, axis=2), state_bytes=STATE_BYTES)


def _copy_numpy(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        for x, out in zip(
            vertices["x"].arrays(vertex), vertices["out"].arrays(vertex), strict=True
        ):
            out[...] = x


def _copy(vertices: Vertices) -> None:
    x, out = as_bits(vertices["x"]), as_bits(vertices["out"])
    _copy_runs(x.data, x.offset, out.data, out.offset, out.shape.prod(axis=1))


@jit
def _copy_runs(
    x: np.ndarray, read: np.ndarray, out: np.ndarray, written: np.ndarray, length: np.ndarray
) -> None:
    for run in range(len(length)):
        source, destination = read[run], written[run]
        for k in range(length[run]):
            out[np.uint64(destination + k)] = x[np.uint64(source + k)]


def _copy_cost(vertices: Vertices) -> Cost:
    sizes = vertices["out"].shape.prod(axis=1)
    return _cost_of_runs(vertices, np.ones_like(sizes), sizes)


COPY = Codelet("Copy", _copy, _copy_cost, writes=("out",), reference=_copy_numpy)


def _frames(vertices: Vertices) -> np.ndarray:
    table, rank = vertices["frames"], vertices["out"].shape.shape[1]
    vertex, nth = expand(table.shape[:, 0])
    return np.asarray(table.data[table.offset[vertex] + nth], np.int64).reshape(-1, 3, rank)


def _pad_numpy(vertices: Vertices) -> None:
    """Each region of `x` has all that the same region of `out` needs."""
    frames, values = iter(_frames(vertices)), _values(vertices)
    for vertex, mode in enumerate(vertices["mode"]):
        for x, out in zip(
            vertices["x"].arrays(vertex), vertices["out"].arrays(vertex), strict=True
        ):
            frame, is_inside, index = next(frames), np.True_, []
            for axis, along in enumerate(np.indices(out.shape, sparse=True)):
                position, size = frame[POSITION, axis] + along, frame[SIZE, axis]
                is_inside = is_inside & (position >= 0) & (position < size)
                index.append(source_index(mode, position, size) - frame[SOURCE_START, axis])
            out[...] = x[tuple(index)]
            if mode == Mode.CONSTANT:
                out[~is_inside] = values[vertex]


def _values(vertices: Vertices) -> np.ndarray:
    """Each vertex's constant. It is a number or a tensor, and already has the result's type."""
    value = vertices["value"]
    return np.asarray(value.data[value.offset] if isinstance(value, Field) else value)


def _pad(vertices: Vertices) -> None:
    x, out = as_bits(vertices["x"]), as_bits(vertices["out"])
    values = np.repeat(_values(vertices).view(out.data.dtype), np.diff(out.first))
    distances = _distances(vertices)
    _gather_boxes(x, distances, starts(out.shape.ravel()), values, out)


def _distances(vertices: Vertices) -> np.ndarray:
    """For each region of `out`, each axis and each index along it: how far into `x` that leads.

    The distance is negative wherever the constant belongs.
    """
    x, out, mode = vertices["x"], vertices["out"], int(vertices["mode"][0])
    frames = _frames(vertices).transpose(1, 0, 2).reshape(3, -1)
    strides = row_major_strides(x.shape)
    axis, along = expand(out.shape.ravel())
    position = frames[POSITION, axis] + along
    index = source_index(mode, position, frames[SIZE, axis])
    distance = (index - frames[SOURCE_START, axis]) * strides.ravel()[axis]
    return np.where((mode == Mode.CONSTANT) & (index != position), -1, distance)


@jit
def _gather_boxes(
    x: Field, distances: np.ndarray, first: np.ndarray, values: np.ndarray, out: Field
) -> None:
    """Write each region row by row. `first` is where each of its axes begins in `distances`."""
    rank = out.shape.shape[1]
    for region in range(len(out.offset)):
        length, last_axis = out.shape[region, -1], first[(region + 1) * rank - 1]
        rows = 1
        for axis in range(rank - 1):
            rows *= out.shape[region, axis]
        for row in range(rows):
            read, rest, is_inside = x.offset[region], row, True
            for axis in range(rank - 2, -1, -1):
                rest, index = divmod(rest, out.shape[region, axis])
                distance = distances[first[region * rank + axis] + index]
                read += distance
                is_inside &= distance >= 0
            written = out.offset[region] + row * length
            for k in range(length):
                distance = distances[np.uint64(last_axis + k)]
                if is_inside and distance >= 0:
                    out.data[np.uint64(written + k)] = x.data[np.uint64(read + distance)]
                else:
                    out.data[np.uint64(written + k)] = values[region]


def _pad_cost(vertices: Vertices) -> Cost:
    """A run is the innermost axes that are copied whole, and the next one unless it repeats them.

    One element that is repeated along an axis is stored a vector at a time, as a run is.
    """
    x, out = vertices["x"].shape, vertices["out"].shape
    is_whole = np.logical_and.accumulate((x == out)[:, ::-1], axis=1)[:, ::-1]
    inner = np.where(is_whole, out, 1).prod(axis=1)
    region, next_axis = np.arange(len(out)), np.maximum((~is_whole).sum(axis=1) - 1, 0)
    extends = ~is_whole[:, 0] & ((x[region, next_axis] > 1) | (inner == 1))
    run_length = inner * np.where(extends, out[region, next_axis], 1)
    return _cost_of_runs(vertices, out.prod(axis=1) // run_length, run_length)


PAD = Codelet("Pad", _pad, _pad_cost, writes=("out",), reference=_pad_numpy)
