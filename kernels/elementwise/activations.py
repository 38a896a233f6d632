"""The activation functions that take several instructions: each one's meaning, and its formula."""

import math
from typing import Any

import numpy as np

from tileflow import numerics
from tileflow.kernels.elementwise.rounding import Rounding

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
GELU_FLOAT_LIMIT = 12.0
# NonLinearity1D_gelu.S deliberately moves the two coefficients from the textbook's for halves.
GELU_HALF_LINEAR: float = np.uint16(0x3A6C).view(np.float16).item()
GELU_HALF_CUBIC: float = np.uint16(0x28A6).view(np.float16).item()

# Hastings' approximation, Abramowitz and Stegun 7.1.25, is PopLibs' erf for halves. It is written
# in powers of 1 / (offset + |x|). These are the offset, and the coefficients from the cube down.
ERF_OFFSET = 2.1255340576171875
ERF_COEFFICIENTS = 7.181612491607666, -0.43317505717277527, 0.7397372722625732
# The same for erf(x / sqrt(2)).
GELU_ERF_OFFSET = 3.005959067258476
GELU_ERF_COEFFICIENTS = 20.31266740574137, -0.8663501338893118, 1.046146442804559


def exact_erf(x: Any) -> Any:
    from scipy.special import erf  # which takes a while to import

    return erf(np.asarray(x, np.float64))


def exact_sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def exact_gelu(x: Any) -> Any:
    return x * exact_sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x))


def exact_gelu_erf(x: Any) -> Any:
    return x * (1 + exact_erf(x / math.sqrt(2))) / 2


def exact_hard_sigmoid(x: Any, alpha: Any, beta: Any) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def gelu(rounded: Rounding, x: np.ndarray) -> np.ndarray:
    if rounded.is_half:
        cube = rounded.saturating(x * rounded.saturating(x * x))
        inner = rounded.saturating(GELU_HALF_LINEAR * x + GELU_HALF_CUBIC * cube)
    else:
        limited = np.clip(x, -GELU_FLOAT_LIMIT, GELU_FLOAT_LIMIT)
        inner = rounded(GELU_SCALE * (1 + GELU_CUBIC * (limited * limited)) * limited)
    return _gated(rounded, x, rounded.transcendental("tanh", inner))


def gelu_erf(rounded: Rounding, x: np.ndarray) -> np.ndarray:
    if rounded.is_half:
        gate = _hastings(rounded, x, -x * x / 2, GELU_ERF_OFFSET, GELU_ERF_COEFFICIENTS)
    else:
        gate = erf(rounded, rounded(math.sqrt(0.5) * x))
    return _gated(rounded, x, gate)


def _gated(rounded: Rounding, x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """None of `x` where the gate is -1, and all of it where it is 1."""
    return rounded(x * rounded(0.5 * rounded(1 + gate)))


def erf(rounded: Rounding, x: np.ndarray) -> np.ndarray:
    if rounded.is_half:
        return _hastings(rounded, x, -x * x, ERF_OFFSET, ERF_COEFFICIENTS)
    return rounded(exact_erf(x))


def _hastings(
    rounded: Rounding,
    x: np.ndarray,
    exponent: np.ndarray,
    offset: float,
    coefficients: tuple[float, float, float],
) -> np.ndarray:
    """It is worked out in float32, and rounded to half once."""
    t = 1 / (offset + np.abs(x))
    cubic, quadratic, linear = coefficients
    polynomial = ((cubic * t + quadratic) * t + linear) * t
    size = 1 - polynomial * numerics.transcendental("exp", exponent, np.float32)
    return np.copysign(rounded(size), x)


def swish(rounded: Rounding, x: np.ndarray) -> np.ndarray:
    return rounded(x * rounded.transcendental("sigm", x))


def hard_sigmoid(rounded: Rounding, x: np.ndarray, alpha: Any, beta: Any) -> np.ndarray:
    line = rounded(rounded(alpha * x) + beta)
    return np.where(line <= 0, 0, np.minimum(line, 1))


def hard_swish(rounded: Rounding, x: np.ndarray) -> np.ndarray:
    sixth = float(rounded.dtype.type(1 / 6))
    return rounded(x * hard_sigmoid(rounded, x, sixth, 0.5))
