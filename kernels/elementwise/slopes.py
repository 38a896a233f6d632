"""The gradients that take one pass, as PopLibs' NonLinearityGrad and PopART's expressions do.

A *slope* is a function's derivative, from the function's operand `x` or from its result `y`.
"""

import math
from typing import Any

import numpy as np

from tileflow.kernels.elementwise.activations import (
    GELU_CUBIC,
    GELU_FLOAT_LIMIT,
    GELU_SCALE,
    exact_erf,
    exact_sigmoid,
)
from tileflow.kernels.elementwise.rounding import Rounding

# For halves, NonLinearityGradLoop_gelu.S has coefficients of its own.
GELU_HALF_LINEAR: float = np.uint16(0x3A62).view(np.float16).item()
GELU_HALF_CUBIC: float = np.uint16(0x2891).view(np.float16).item()


def of_tanh(y: Any) -> Any:
    return 1 - y * y


def of_sigmoid(y: Any) -> Any:
    return y * (1 - y)


def of_erf(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


def of_swish(x: Any) -> Any:
    gate = exact_sigmoid(x)
    return gate * (1 + x * (1 - gate))


def of_hard_swish(x: Any) -> Any:
    return np.select([x <= -3, x >= 3], [0, 1], x / 3 + 0.5)


def of_gelu_erf(x: Any) -> Any:
    density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return (1 + exact_erf(x / math.sqrt(2))) / 2 + x * density


def of_gelu(x: Any) -> Any:
    linear, cubic = GELU_SCALE, GELU_SCALE * GELU_CUBIC
    return _gelu_slope(x, np.tanh(x * (linear + cubic * x * x)), linear, cubic)


def gelu_gradient(rounded: Rounding, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """The formula on the tile. Beyond the limit, the slope is exactly 0 or 1."""
    linear, cubic = GELU_SCALE, GELU_SCALE * GELU_CUBIC
    if rounded.is_half:
        linear, cubic = GELU_HALF_LINEAR, GELU_HALF_CUBIC
    x = np.clip(x, -GELU_FLOAT_LIMIT, GELU_FLOAT_LIMIT)
    gate = rounded.transcendental("tanh", rounded(x * (linear + cubic * x * x)))
    return rounded(rounded(_gelu_slope(x, gate, linear, cubic)) * grad)


def _gelu_slope(x: Any, gate: Any, linear: float, cubic: float) -> Any:
    return 0.5 * (1 + gate + (1 - gate * gate) * x * (linear + 3 * cubic * x * x))


def of_leaky_relu(x: Any, alpha: Any) -> Any:
    return np.where(x > 0, 1, alpha)


def of_larger(x: Any, other: Any) -> Any:
    """That of `maximum(x, other)`. As in PyTorch, two equal operands each get half."""
    return np.where(x == other, 0.5, x > other)


def of_base(x: Any, exponent: Any) -> Any:
    return np.where(exponent == 0, 0, exponent * np.power(x, exponent - 1))


def of_exponent(base: Any, y: Any) -> Any:
    return np.where(base == 0, 0, y * np.log(base))
