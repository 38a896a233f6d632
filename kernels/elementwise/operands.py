"""The forms in which an operand can reach a vertex, and how the vertex reads each of them."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Vertices
from tileflow.columns import expand
from tileflow.kernels.scalars import scalar_column
from tileflow.kernels.vectors import joined

LANES = 4  # the elements that a worker takes in one turn
FIELDS = "x", "y", "z", "w"  # of the operands, in order


class Form(Enum):
    UPDATED = auto()  # it is the field `out` itself, in place
    FULL = auto()  # its regions match those of `out`
    SCALAR = auto()  # a number, or a tensor of one element
    BROADCAST = auto()  # a smaller tensor, of which the vertex has just the regions that it needs


@dataclass(frozen=True)
class Operands:
    """What a vertex's operands are like."""

    forms: tuple[Form, ...]
    dtype: np.dtype  # of the tensors, apart from a condition. A scalar is rounded to it.

    def items(self) -> list[tuple[str, Form]]:
        """Each operand's field and form."""
        named = zip(FIELDS, self.forms, strict=False)
        return [("out" if form is Form.UPDATED else name, form) for name, form in named]

    def broadcast(self) -> list[str]:
        """The fields of the operands that are broadcast along an axis."""
        return [name for name, form in self.items() if form is Form.BROADCAST]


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
    """An operand of any form, as strided boxes that have a value for each element of `out`."""

    data: np.ndarray  # read-only
    start: np.ndarray  # [boxes], in `data`
    shape: np.ndarray  # [boxes, rank], with a rank of at least 2
    strides: np.ndarray  # [boxes, rank]
    first: np.ndarray  # [vertices + 1]: each vertex's first box

    @property
    def raw(self) -> "Source":
        """The source for compiled code, which takes halves as their uint16 bits."""
        return self._replace(data=raw(self.data))

    def of_vertices(self, part: slice) -> "Source":
        return self._replace(first=self.first[part.start : part.stop + 1])


def raw(array: np.ndarray) -> np.ndarray:
    """Halves as their uint16 bits, and any other array as it is."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


def source_of(
    vertices: Vertices, name: str, form: Form, dtype: np.dtype, sizes: np.ndarray
) -> Source:
    """Every form gives arrays of the same types, so that one compiled loop serves them all."""
    if form is Form.BROADCAST:
        out, field, walks = vertices["out"], vertices[name], Walks.of(vertices, name)
        data, start, first = field.data, field.offset[walks.region] + walks.offset, out.first
        shape, strides = out.shape, walks.strides
    else:
        first, shape = np.arange(len(sizes) + 1), sizes[:, None]
        if form is Form.SCALAR:
            data, start, stride = scalar_column(vertices, name, dtype), first[:-1], 0
        else:
            (data, start), stride = joined(vertices[name]), 1
        strides = np.full(shape.shape, stride)
    data = data.view()
    data.flags.writeable = False
    start, first = np.array(start, np.int64), np.array(first, np.int64)
    return Source(data, start, _at_least_two_axes(shape), _at_least_two_axes(strides), first)


def _at_least_two_axes(by_axis: np.ndarray) -> np.ndarray:
    boxes, rank = by_axis.shape
    padded = np.ones((boxes, max(rank, 2)), np.int64)
    padded[:, padded.shape[1] - rank :] = by_axis
    return padded
