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
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TileflowError(f"{name} takes tensors, not {type(tensor).__name__}")


def floating(name: str, *tensors: Any) -> np.dtype:
    """The type of an operation's operands, which must be all half or all float32."""
    check_tensors(name, *tensors)
    if {tensor.dtype.name for tensor in tensors} not in ({"float16"}, {"float32"}):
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
    rounded = cast(name, np.array([convert(name, value, float)]), dtype)
    return float(numerics.operand(rounded)[0])
