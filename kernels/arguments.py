"""The checks of arguments that the kernels share."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Tensor, TileflowError, numerics
from tileflow.casting import cast
from tileflow.parameters import convert

Dtype = Literal["float16", "float32"]


def check_tensors(name: str, *tensors: Any) -> None:
    """Refuse anything but tensors, in the name of a kernel."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TileflowError(f"{name} takes tensors, not {type(tensor).__name__}")


def check_same_shape(a: Tensor, b: Tensor) -> None:
    """Refuse two tensors whose elements cannot be paired one to one."""
    if a.shape != b.shape:
        raise TileflowError(f"{a!r} and {b!r} must have the same shape")
    check_labels(a, b)


def check_labels(a: Tensor, b: Tensor) -> None:
    """Axes meet by position, counted from the last, so labels that two tensors share must agree."""
    if a.dims is None or b.dims is None:
        return
    for dim in sorted({*a.dims} & {*b.dims}):
        axis = a.dims.index(dim) - a.ndim
        if axis != b.dims.index(dim) - b.ndim:
            raise TileflowError(f"{a!r} is {a.dims} and {b!r} is {b.dims}: transpose one")
        is_broadcast = a.shape[axis] != b.shape[axis]
        if is_broadcast or dim not in a.coords or dim not in b.coords:
            continue
        ours, theirs = a.coords[dim][1], b.coords[dim][1]
        if ours is not theirs and not np.array_equal(ours, theirs):
            raise TileflowError(f"{a!r} and {b!r} have other labels along {dim}: align them first")


def floating(name: str, *tensors: Any) -> np.dtype:
    """The type of an operation's operands, which must be all half or all float32."""
    check_tensors(name, *tensors)
    types = {tensor.dtype.name for tensor in tensors}
    if types not in ({"float16"}, {"float32"}):
        given = " and ".join(map(repr, tensors))
        raise TileflowError(f"{name} needs float16 or float32, the same throughout, not {given}")
    return tensors[0].dtype


def float_type(name: str, given: Any) -> np.dtype:
    """A parameter that names half or float32, in any way that NumPy or a person would."""
    with suppress(TypeError, ValueError):
        given = np.dtype(given).name
    return np.dtype(convert(name, given, Dtype))


def partial_type(name: str, partials: Any, *operands: Tensor) -> np.dtype:
    """The type of a product's sums, which by default is that of its operands."""
    dtype = floating(name, *operands)
    partials = np.dtype(convert("partials", dtype if partials is None else partials, Dtype))
    if partials.itemsize < dtype.itemsize:
        raise TileflowError("float32 operands need float32 partials")
    return partials


def scalar(name: str, value: Any, dtype: DTypeLike) -> float:
    """A finite constant, rounded to the tile's type."""
    if getattr(value, "size", 1) > 1 and not isinstance(value, Tensor):
        raise TileflowError(
            f"{name} must be a number or a tensor; put an array on the tiles with graph.input first"
        )
    rounded = cast(name, np.array([convert(name, value, float)]), dtype)
    return float(numerics.operand(rounded)[0])
