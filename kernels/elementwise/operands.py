"""The forms in which an operand can reach a vertex, and how the vertex reads each of them."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Vertices
from tileflow.columns import expand, starts
from tileflow.kernels.scalars import scalar_column
from tileflow.kernels.vectors import joined
from tileflow.numerics import jit

LANES = 4  # the elements that a worker takes in one turn
FIELDS = "x", "y"  # of the operands, in order


class Form(Enum):
    UPDATED = auto()  # it is the field `out` itself, in place
    FULL = auto()  # its regions match those of `out`
    SCALAR = auto()  # a number, or a tensor of one element
    BROADCAST = auto()  # a smaller tensor, of which the vertex has just the regions that it needs


@dataclass(frozen=True)
class Operands:
    """What a vertex's operands are like."""

    forms: tuple[Form, ...]
    dtype: np.dtype  # of the tensors. A scalar is rounded to it.

    def items(self) -> list[tuple[str, Form]]:
        """Each operand's field and form."""
        named = zip(FIELDS, self.forms, strict=False)
        return [("out" if form is Form.UPDATED else name, form) for name, form in named]


class Walks(NamedTuple):
    """How to walk through a broadcast operand, with a row for each region of `out`."""

    region: np.ndarray  # the operand's region that has all the elements needed
    offset: np.ndarray  # of the first one, within that region
    strides: np.ndarray  # [regions, rank], along the axes of `out`'s region: 0 where it repeats

    @staticmethod
    def field_of(operand: str) -> str:
        """The field that holds an operand's walks, as a table with these columns side by side."""
        return f"{operand}_walks"

    @staticmethod
    def of(vertices: Vertices, operand: str) -> "Walks":
        """Read the table. There, regions are numbered within each vertex, and here through all."""
        out, table = vertices["out"], vertices[Walks.field_of(operand)]
        vertex, nth = expand(np.diff(out.first))
        width = 2 + out.shape.shape[1]
        row_start = table.offset[vertex] + nth * width
        rows = table.data[row_start[:, None] + np.arange(width)].astype(np.int64)
        return Walks(vertices[operand].first[vertex] + rows[:, 0], rows[:, 1], rows[:, 2:])


def values_of_vertices(vertices: Vertices, operands: Operands) -> list[list[np.ndarray]]:
    """The specification: for each operand and vertex, a value for each element of `out`."""
    sizes = vertices["out"].sizes()
    values = []
    for name, form in operands.items():
        if form is Form.SCALAR:
            flat = np.repeat(scalar_column(vertices, name, operands.dtype), sizes)
        elif form is Form.BROADCAST:
            flat = np.concatenate(_walked_views(vertices, name), axis=None)
        else:
            regions = [each for k in range(len(vertices)) for each in vertices[name].arrays(k)]
            flat = np.concatenate(regions, axis=None)
        values.append(np.split(flat, np.cumsum(sizes)[:-1]))
    return values


def _walked_views(vertices: Vertices, name: str) -> list[np.ndarray]:
    field, walks = vertices[name], Walks.of(vertices, name)
    first = field.offset[walks.region] + walks.offset
    rows = zip(first, vertices["out"].shape, walks.strides * field.data.itemsize, strict=True)
    return [as_strided(field.data[start:], shape, strides) for start, shape, strides in rows]


class Source(NamedTuple):
    """An operand as the compiled loop reads it. Halves are given as their bits."""

    data: np.ndarray
    begin: np.ndarray  # [vertices]
    stride: int  # 1, or 0 if every turn reads the same lanes


def source_of(vertices: Vertices, name: str, form: Form, dtype: np.dtype) -> Source:
    """Every form gives arrays of the same types, so that one compiled loop serves them all."""
    if form is Form.SCALAR:
        data = np.repeat(scalar_column(vertices, name, dtype), LANES)
        begin = LANES * np.arange(len(vertices))
    elif form is Form.BROADCAST:
        data, begin = _expanded(vertices, name)
    else:
        data, begin = joined(vertices[name])
    data = data.view(np.uint16 if dtype == np.float16 else dtype)
    data.flags.writeable = False
    return Source(data, np.array(begin), 0 if form is Form.SCALAR else 1)


def _expanded(vertices: Vertices, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A broadcast operand at full size, and where each vertex begins. Only the host holds this."""
    out, field, walks = vertices["out"], vertices[name].raw, Walks.of(vertices, name)
    bounds = starts(out.sizes())
    expanded = np.empty(bounds[-1], field.data.dtype)
    first = field.offset[walks.region] + walks.offset
    _walk(field.data, first, np.array(out.shape), np.ascontiguousarray(walks.strides), expanded)
    return expanded, bounds[:-1]


@jit
def _walk(
    data: np.ndarray, first: np.ndarray, shape: np.ndarray, strides: np.ndarray, out: np.ndarray
) -> None:
    """Copy strided boxes of `data` to `out`, one after another and row by row."""
    written = 0
    for box in range(len(first)):
        length, stride = shape[box, -1], strides[box, -1]
        for row in range(shape[box, :-1].prod()):
            start, rest = first[box], row
            for axis in range(shape.shape[1] - 2, -1, -1):
                rest, index = divmod(rest, shape[box, axis])
                start += index * strides[box, axis]
            for k in range(length):
                out[np.uint64(written + k)] = data[np.uint64(start + k * stride)]
            written += length
