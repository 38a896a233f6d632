"""All the elementwise kernels. Their operands broadcast, as operation.py describes."""

from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.elementwise.arguments import common_type, element_type, number, one_element
from tileflow.kernels.elementwise.functions import FUNCTIONS, INT32
from tileflow.kernels.elementwise.operation import (
    add,
    apply_checked,
    apply_function,
    cast,
    divide,
    fill,
    greater,
    multiply,
    relu,
    subtract,
)
from tileflow.kernels.scalars import Scalar
from tileflow.parameters import convert

__all__ = [
    "absolute", "add", "cast", "ceil", "clip", "cos", "divide", "equal", "erf", "exp", "fill",
    "floor", "gelu", "greater", "greater_equal", "hard_sigmoid", "hard_swish", "is_nan",
    "leaky_relu", "less", "less_equal", "log", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "multiply", "negative", "not_equal", "power", "reciprocal",
    "relu", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "square", "subtract", "swish", "tanh",
    "where",
]  # fmt: skip

Approximation = Literal["tanh", "none"]


def negative(graph: Graph, x: Tensor) -> Tensor:
    """`-x`, exactly."""
    return apply_function(graph, "negative", x=x)


def absolute(graph: Graph, x: Tensor) -> Tensor:
    """The magnitude of `x`, exactly."""
    return apply_function(graph, "absolute", x=x)


def square(graph: Graph, x: Tensor) -> Tensor:
    """`x * x`."""
    return apply_function(graph, "square", x=x)


def exp(graph: Graph, x: Tensor) -> Tensor:
    """e to the power of `x`. A half is rounded to nearest, even under stochastic rounding."""
    return apply_function(graph, "exp", x=x)


def log(graph: Graph, x: Tensor) -> Tensor:
    """The natural logarithm, rounded as `exp` is. That of a half zero saturates at -65504."""
    return apply_function(graph, "log", x=x)


def sqrt(graph: Graph, x: Tensor) -> Tensor:
    """The square root. Halves are computed in float32, and then rounded."""
    return apply_function(graph, "sqrt", x=x)


def rsqrt(graph: Graph, x: Tensor) -> Tensor:
    """`1 / sqrt(x)`, rounded once. Halves are computed in float32, so that 0 gives NaN."""
    return apply_function(graph, "rsqrt", x=x)


def reciprocal(graph: Graph, x: Tensor) -> Tensor:
    """`1 / x`. Halves are computed in float32, so that 0 gives NaN."""
    return apply_function(graph, "reciprocal", x=x)


def erf(graph: Graph, x: Tensor) -> Tensor:
    """The error function. For halves it is Hastings' approximation, as in PopLibs."""
    return apply_function(graph, "erf", x=x)


def tanh(graph: Graph, x: Tensor) -> Tensor:
    """The hyperbolic tangent, rounded as `exp` is."""
    return apply_function(graph, "tanh", x=x)


def sigmoid(graph: Graph, x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`, rounded once, as `exp` is."""
    return apply_function(graph, "sigmoid", x=x)


def sin(graph: Graph, x: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return apply_function(graph, "sin", x=x)


def cos(graph: Graph, x: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return apply_function(graph, "cos", x=x)


def floor(graph: Graph, x: Tensor) -> Tensor:
    """The largest whole number that is at most `x`, in the type of `x`."""
    return apply_function(graph, "floor", x=x)


def ceil(graph: Graph, x: Tensor) -> Tensor:
    """The least whole number that is at least `x`, in the type of `x`."""
    return apply_function(graph, "ceil", x=x)


def sign(graph: Graph, x: Tensor) -> Tensor:
    """1 where `x` is positive, -1 where it is negative, and 0 where it is zero or NaN."""
    return apply_function(graph, "sign", x=x)


def is_nan(graph: Graph, x: Tensor) -> Tensor:
    """Whether `x` is NaN, as a tensor of bool."""
    return apply_function(graph, "is_nan", x=x)


def logical_not(graph: Graph, x: Tensor) -> Tensor:
    """`not x`, for a tensor of bool."""
    return apply_function(graph, "logical_not", x=x)


def swish(graph: Graph, x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, also known as SiLU."""
    return apply_function(graph, "swish", x=x)


def hard_swish(graph: Graph, x: Tensor) -> Tensor:
    """`x * hard_sigmoid(x, 1 / 6, 0.5)`."""
    return apply_function(graph, "hard_swish", x=x)


def gelu(graph: Graph, x: Tensor, approximate: Approximation = "tanh") -> Tensor:
    """`x` times the normal distribution function of `x`, by tanh or, with "none", by erf."""
    by_tanh = convert("approximate", approximate, Approximation) == "tanh"
    return apply_function(graph, "gelu" if by_tanh else "gelu_erf", x=x)


def hard_sigmoid(graph: Graph, x: Tensor, alpha: Scalar = 0.2, beta: Scalar = 0.5) -> Tensor:
    """`alpha * x + beta`, clipped to the range from 0 to 1."""
    return _with_parameters(graph, "hard_sigmoid", x, alpha=alpha, beta=beta)


def leaky_relu(graph: Graph, x: Tensor, alpha: Scalar = 0.01) -> Tensor:
    """`alpha * x` where `x` is negative, and `x` elsewhere."""
    return _with_parameters(graph, "leaky_relu", x, alpha=alpha)


def clip(graph: Graph, x: Tensor, low: Scalar | None = None, high: Scalar | None = None) -> Tensor:
    """`minimum(maximum(x, low), high)`, so that `high` wins if it is below `low`."""
    check_tensors("clip", x)
    least, most = (-np.inf, np.inf) if x.dtype.kind == "f" else (INT32.min, INT32.max)
    return _with_parameters(
        graph, "clip", x, low=least if low is None else low, high=most if high is None else high
    )


def _with_parameters(graph: Graph, function: str, x: Tensor, **parameters: Any) -> Tensor:
    check_tensors(function, x)
    scalars = {name: one_element(name, value) for name, value in parameters.items()}
    return apply_function(graph, function, x=x, **scalars)


def maximum(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """The larger of `x` and `y`, or NaN if either is."""
    return apply_function(graph, "maximum", x=x, y=y)


def minimum(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """The smaller of `x` and `y`, or NaN if either is."""
    return apply_function(graph, "minimum", x=x, y=y)


def equal(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x == y` as a tensor of bool. NaN equals nothing."""
    return apply_function(graph, "equal", x=x, y=y)


def not_equal(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x != y` as a tensor of bool. NaN gives True."""
    return apply_function(graph, "not_equal", x=x, y=y)


def less(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x < y` as a tensor of bool. NaN gives False."""
    return apply_function(graph, "less", x=x, y=y)


def less_equal(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x <= y` as a tensor of bool. NaN gives False."""
    return apply_function(graph, "less_equal", x=x, y=y)


def greater_equal(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x >= y` as a tensor of bool. NaN gives False."""
    return apply_function(graph, "greater_equal", x=x, y=y)


def logical_and(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x and y`, for tensors of bool."""
    return apply_function(graph, "logical_and", x=x, y=y)


def logical_or(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x or y`, for tensors of bool."""
    return apply_function(graph, "logical_or", x=x, y=y)


def logical_xor(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """Whether just one of `x` and `y` is true, for tensors of bool."""
    return apply_function(graph, "logical_xor", x=x, y=y)


# The exponents for which PopLibs has something far cheaper than a power.
_CHEAP_POWERS = {
    2.0: square,
    1.0: lambda graph, x: multiply(graph, x, 1),
    -1.0: reciprocal,
    0.5: sqrt,
    -0.5: rsqrt,
}


def power(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x ** y`. It is slow on the tile, unless `y` is one of the numbers 2, 1, -1, 0.5 and -0.5."""
    if isinstance(x, Tensor) and isinstance(y, Real) and y in _CHEAP_POWERS:
        common_type(FUNCTIONS["power"], [x])
        return _CHEAP_POWERS[float(y)](graph, x)
    return apply_function(graph, "power", x=x, y=y)


def where(
    graph: Graph, condition: Tensor, x: Scalar, y: Scalar, *, dtype: DTypeLike | None = None
) -> Tensor:
    """`x` where `condition` is true, and `y` elsewhere. Infinities and NaNs pass untouched.

    All three broadcast. If both `x` and `y` are numbers, `dtype` gives their type.
    """
    check_tensors("where", condition)
    if condition.dtype != bool:
        raise TileflowError(f"the condition of where must be a tensor of bool, not {condition!r}")
    chosen = _type_of_choices([each for each in (x, y) if isinstance(each, Tensor)], dtype)
    choices = [
        value if isinstance(value, Tensor) else number(name, value, chosen, must_be_finite=False)
        for name, value in {"x": x, "y": y}.items()
    ]
    return apply_checked(graph, "where", [*choices, condition], chosen, chosen)


def _type_of_choices(tensors: list[Tensor], dtype: DTypeLike | None) -> np.dtype:
    if not tensors:
        if dtype is None:
            raise TileflowError("where needs a dtype if both x and y are numbers")
        return element_type("dtype", dtype)
    common = common_type(FUNCTIONS["where"], tensors)
    if dtype is not None and element_type("dtype", dtype) != common:
        raise TileflowError(f"where cannot give {dtype} from {tensors[0]!r}: cast it first")
    return common
