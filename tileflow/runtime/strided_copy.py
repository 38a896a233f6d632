"""Copying strided boxes between flat arrays.

A *copy table* is an integer array with a row for each box. A row holds the offset at which the box
is read and the offset at which it is written. Then it holds three numbers for each axis, from the
outermost: the size, the stride for reading and the stride for writing. All are in elements.
"""

from collections.abc import Sequence

import numpy as np

from tileflow.graph.boxes import Boxes, simplify
from tileflow.graph.codelets import frozen
from tileflow.numerics import jit

# The columns of a copy table, and those of each of its axes.
READ_OFFSET, WRITE_OFFSET, FIRST_AXIS = 0, 1, 2
SIZE, READ_STRIDE, WRITE_STRIDE = 0, 1, 2
AXIS_COLUMNS = 3


def copy_table(read: Boxes, write: Boxes) -> np.ndarray:
    """The table that copies each box of `read` to the same box of `write`."""
    write, read = simplify(write, read)
    axes = np.stack([write.shape, read.strides, write.strides], axis=2)
    return np.column_stack([read.offset, write.offset, axes.reshape(-1, AXIS_COLUMNS * write.rank)])


def box_sizes(table: np.ndarray) -> np.ndarray:
    """The elements in each box."""
    return np.asarray(_by_axis(table, SIZE).prod(axis=1))


def constant_shift(table: np.ndarray) -> int | None:
    """If every element is read at one distance from where it is written, that distance."""
    distance = table[:, READ_OFFSET] - table[:, WRITE_OFFSET]
    has_equal_strides = _by_axis(table, READ_STRIDE) == _by_axis(table, WRITE_STRIDE)
    keeps_distance = has_equal_strides | (_by_axis(table, SIZE) == 1)
    return int(distance[0]) if keeps_distance.all() and (distance == distance[0]).all() else None


def _by_axis(table: np.ndarray, column: int) -> np.ndarray:
    """One of the axes' three columns, as [box, axis]."""
    return table[:, FIRST_AXIS + column :: AXIS_COLUMNS]


def copy(source: np.ndarray, destination: np.ndarray, table: np.ndarray) -> None:
    """Copy the boxes as plain bits, so that one compiled loop serves all types of one size."""
    bits = f"u{source.itemsize}"
    _copy(frozen(source.view(bits)), destination.view(bits), frozen(table))


def pack(source: np.ndarray, table: np.ndarray, size: int, dtype: np.dtype) -> np.ndarray:
    """A new array, filled with boxes of another."""
    packed = np.empty(size, dtype)
    copy(np.ascontiguousarray(source, dtype).ravel(), packed, table)
    return packed


def assemble(tables: Sequence[np.ndarray], sources: Sequence[np.ndarray]) -> np.ndarray:
    """A new array, filled with all of several others, each by its own table."""
    whole = np.empty(sum(map(len, sources)), sources[0].dtype)
    for table, source in zip(tables, sources, strict=True):
        copy(source, whole, table)
    return whole


def indices(table: np.ndarray, size: int) -> np.ndarray:
    """What `pack` would make of an array that holds its own indices."""
    packed = np.empty(size, np.int64)
    _copy(None, packed, frozen(table))
    return packed


@jit
def _copy(source: np.ndarray | None, destination: np.ndarray, table: np.ndarray) -> None:
    """Copy each box plane by plane and line by line. With no source, write the indices read.

    A line runs along the innermost axis, and a plane along the innermost two. Only a plane's place
    is found by division, which would be slow for every short line.
    """
    line_axis = table.shape[1] - AXIS_COLUMNS
    plane_axis = line_axis - AXIS_COLUMNS
    for box in range(len(table)):
        length = table[box, line_axis + SIZE]
        read_stride = table[box, line_axis + READ_STRIDE]
        write_stride = table[box, line_axis + WRITE_STRIDE]
        lines, read_pitch, write_pitch = 1, 0, 0
        if plane_axis >= FIRST_AXIS:
            lines = table[box, plane_axis + SIZE]
            read_pitch = table[box, plane_axis + READ_STRIDE]
            write_pitch = table[box, plane_axis + WRITE_STRIDE]
        planes = 1
        for axis in range(FIRST_AXIS, plane_axis, AXIS_COLUMNS):
            planes *= table[box, axis + SIZE]

        for plane in range(planes):
            read, write, rest = table[box, READ_OFFSET], table[box, WRITE_OFFSET], plane
            for axis in range(plane_axis - AXIS_COLUMNS, FIRST_AXIS - 1, -AXIS_COLUMNS):
                rest, index = divmod(rest, table[box, axis + SIZE])
                read += index * table[box, axis + READ_STRIDE]
                write += index * table[box, axis + WRITE_STRIDE]
            for _ in range(lines):
                # Unsigned indices spare Numba its check for negative ones, so this vectorises.
                if source is None:
                    for k in range(length):
                        destination[np.uint64(write + k * write_stride)] = read + k * read_stride
                elif read_stride == 1 and write_stride == 1:
                    for k in range(length):
                        destination[np.uint64(write + k)] = source[np.uint64(read + k)]
                else:
                    for k in range(length):
                        value = source[np.uint64(read + k * read_stride)]
                        destination[np.uint64(write + k * write_stride)] = value
                read += read_pitch
                write += write_pitch
