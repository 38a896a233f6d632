"""Scalars: wherever a kernel takes a number, it also takes a tensor of one element.

An operation keeps the numbers among its arguments as a field, with None in the place of each
tensor, and takes the tensors as its operands.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Field, Tensor, TileflowError, Vertices, numerics
from tileflow.kernels.arguments import floating, scalar

Scalar = float | Tensor
Numbers = tuple[float | None, ...]


def checked_scalar(name: str, value: Any, dtype: DTypeLike) -> Scalar:
    """A finite number rounded to the tile's type, or a one-element tensor of either float type."""
    if not isinstance(value, Tensor):
        return scalar(name, value, dtype)
    if value.size != 1:
        raise TileflowError(f"{name} must be a number or a tensor of one element, not {value!r}")
    floating(name, value)
    return value.reshape(())


def separated(*arguments: Scalar) -> tuple[Numbers, list[Tensor]]:
    """The numbers among some arguments, with None for each tensor, and the tensors."""
    numbers = tuple(None if isinstance(each, Tensor) else each for each in arguments)
    return numbers, [each for each in arguments if isinstance(each, Tensor)]


def merged(numbers: Numbers, operands: Iterable[Any]) -> list[Any]:
    """The reverse of `separated`. The operands are tensors, or in a reference their arrays."""
    remaining = iter(operands)
    return [next(remaining) if number is None else number for number in numbers]


def needs_conversion(field: Any, dtype: np.dtype) -> bool:
    """Whether a scalar field is a tensor of the other type, which a vertex must first convert."""
    return isinstance(field, Field) and field.data.dtype != dtype


def scalar_column(vertices: Vertices, name: str, dtype: DTypeLike) -> np.ndarray:
    """Each vertex's value of a scalar field, rounded to nearest in this type, as a number is."""
    field = vertices[name]
    if not isinstance(field, Field):
        return np.array(field, dtype)
    values = field.data[field.offset]
    return values if values.dtype == dtype else rounded_column(vertices, values, dtype)


def rounded_column(vertices: Vertices, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A value for each vertex, in this type. One that overflows saturates, and raises the flag."""
    largest = np.finfo(dtype).max
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype)
    overflows = np.isinf(rounded) & np.isfinite(values)
    vertices.workers["flags"][vertices.worker[overflows]] |= numerics.OVERFLOW
    return np.where(overflows, np.copysign(largest, rounded), rounded)
