"""The checks of the elementwise kernels' arguments, and the types and shapes that follow."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, Literal

import numpy as np

from tileflow import Tensor, TileflowError
from tileflow.kernels.arguments import check_labels, floating, scalar
from tileflow.kernels.elementwise.functions import INT32, Function
from tileflow.parameters import convert

ElementType = Literal["float16", "float32", "int32", "bool"]


def element_type(name: str, given: Any) -> np.dtype:
    """A parameter that names a type that the kernels can make, in any way that NumPy would."""
    with suppress(TypeError, ValueError):
        given = given if given is None else np.dtype(given).name
    return np.dtype(convert(name, given, ElementType))


def common_type(function: Function, tensors: Sequence[Tensor], in_place: bool = False) -> np.dtype:
    """The type of the arithmetic. One-element floats decide it only if there are no others."""
    names = {tensor.dtype.name for tensor in tensors}
    allowed = function.slots.type_names()
    are_floats = names <= {"float16", "float32"}
    if not names <= set(allowed) or not (are_floats or len(names) == 1):
        given = " and ".join(map(repr, tensors))
        raise TileflowError(
            f"{function.name} needs {' or '.join(allowed)}, the same throughout, not {given}"
        )
    if are_floats and (larger := [tensor for tensor in tensors if tensor.size != 1]):
        return floating(function.name, *larger)
    return tensors[0].dtype if in_place else np.result_type(*names)


def common_shape(tensors: Sequence[Tensor], in_place: bool = False) -> tuple[int, ...]:
    """The shape of the result, once the operands' shapes and labels are known to agree."""
    for a, b in combinations(tensors, 2):
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            raise TileflowError(
                f"{a!r} and {b!r} must have the same shape, or shapes that broadcast together"
            ) from None
        check_labels(a, b)
        if in_place and b.size != 1 and shape != a.shape:
            raise TileflowError(f"{a!r} cannot hold a result of shape {list(shape)} in place")
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))


def number(name: str, value: Any, dtype: np.dtype, must_be_finite: bool) -> float:
    """A constant in the operands' type. A float is rounded, and any other must fit exactly."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if dtype.kind != "f":
        return _whole_number(name, value, dtype)
    if not must_be_finite and isinstance(value, float) and not math.isfinite(value):
        return float(value)
    return scalar(name, value, dtype)


def _whole_number(name: str, value: Any, dtype: np.dtype) -> int:
    low, high = (0, 1) if dtype.kind == "b" else (INT32.min, INT32.max)
    if not (isinstance(value, int | float) and low <= value <= high and value == int(value)):
        raise TileflowError(
            f"{name} must be a tensor or a number that {dtype} can hold exactly, not {value!r}"
        )
    return int(value)


def one_element(name: str, value: Any) -> Any:
    """A parameter that is a number, or a tensor of one element, which then loses its axes."""
    if not isinstance(value, Tensor):
        return value
    if value.size != 1:
        raise TileflowError(f"{name} must be a number or a tensor of one element, not {value!r}")
    return value.reshape(())
