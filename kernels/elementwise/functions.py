"""The elementwise functions. To add one, declare it here, and give it a kernel in kernels.py."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tileflow.kernels.elementwise import activations, prices, slopes
from tileflow.kernels.elementwise.rounding import Rounding

# It takes a `Rounding`, and then each operand as a flat array of float32.
Formula = Callable[..., np.ndarray]
INT32 = np.iinfo(np.int32)


class Reading(Enum):
    """How a function reads operands that are floats."""

    ARITHMETIC = auto()  # an infinite half counts as NaN, and a denormal float32 as zero
    KEEPING_INFINITIES = auto()  # as in comparisons, and where halves are widened first
    UNTOUCHED = auto()  # it only moves their bits


@dataclass(frozen=True)
class Function:
    """A function of one to four operands."""

    name: str
    meaning: Callable[..., Any]  # on float64. It also computes whatever needs no rounding.
    slots: prices.ByKind  # for each kind of operand that it takes
    formula: Formula | None = None  # how the tile computes a float, if it rounds
    reading: Reading = Reading.KEEPING_INFINITIES
    gives_truth: bool = False  # so that its result is bool

    def apply(self, rounded: Rounding, *stored: np.ndarray) -> np.ndarray:
        """The results in `rounded.dtype`, from operands in the types in which they are stored."""
        with np.errstate(all="ignore"):
            values = [self._read(rounded, each) for each in stored]
            if rounded.dtype.kind != "f" or self.reading is Reading.UNTOUCHED:
                return np.asarray(self.meaning(*values), rounded.dtype)
            results = self.formula(rounded, *values) if self.formula else self.meaning(*values)
            return rounded.stored(results)

    def _read(self, rounded: Rounding, stored: np.ndarray) -> np.ndarray:
        if stored.dtype.kind != "f" or self.reading is Reading.UNTOUCHED:
            return stored
        is_arithmetic = self.reading is Reading.ARITHMETIC
        return rounded.operand(stored) if is_arithmetic else rounded.to_float(stored)


def _arithmetic(name: str, meaning: Callable[..., Any], slots: prices.ByKind) -> Function:
    """A function that rounds once."""
    return Function(name, meaning, slots, _rounded_once(meaning), Reading.ARITHMETIC)


def _widened(name: str, meaning: Callable[..., Any], slots: prices.ByKind) -> Function:
    """The same, where the tile has no instruction for halves, and so computes them in float32."""
    return Function(name, meaning, slots, _rounded_once(meaning))


def _rounded_once(meaning: Callable[..., Any]) -> Formula:
    return lambda rounded, *values: rounded(meaning(*values))


def _through_float64(name: str, meaning: Callable[..., Any], slots: prices.ByKind) -> Function:
    """A function of the tile's library. Its stand-in is the float32 nearest to the exact value."""

    def formula(rounded: Rounding, *values: np.ndarray) -> np.ndarray:
        return rounded(rounded.to_float(meaning(*(each.astype(np.float64) for each in values))))

    return Function(name, meaning, slots, formula)


def _instruction(
    name: str, meaning: Callable[..., Any], slots: prices.ByKind, mnemonic: str
) -> Function:
    """A function for which the tile has a transcendental instruction."""
    return _steps(name, meaning, slots, lambda rounded, x: rounded.transcendental(mnemonic, x))


def _steps(
    name: str, meaning: Callable[..., Any], slots: prices.ByKind, steps: Formula
) -> Function:
    return Function(name, meaning, slots, steps, Reading.ARITHMETIC)


def _gradient(
    name: str, slope: Callable[..., Any], slots: prices.ByKind, formula: Formula | None = None
) -> Function:
    """A slope times the last operand. By default the slope is rounded once, and the product too."""

    def meaning(*values: Any) -> Any:
        return slope(*values[:-1]) * values[-1]

    def rounded_twice(rounded: Rounding, *values: np.ndarray) -> np.ndarray:
        exact = slope(*(each.astype(np.float64) for each in values[:-1]))
        return rounded(rounded(rounded.to_float(exact)) * values[-1])

    return Function(f"{name}_gradient", meaning, slots, formula or rounded_twice)


def _test(name: str, meaning: Callable[..., Any], slots: prices.ByKind) -> Function:
    return Function(name, meaning, slots, gives_truth=True)


def _maximum(x: Any, y: Any) -> Any:
    """NumPy leaves open which of two zeros it takes. On the tile, +0 is the larger."""
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


def _minimum(x: Any, y: Any) -> Any:
    return np.where((x == 0) & (y == 0), -(-x - y), np.minimum(x, y))


def _sign(x: Any) -> Any:
    return np.subtract(x > 0, x < 0, dtype=x.dtype)


def _truncated_quotient(x: Any, y: Any) -> Any:
    """Float64 divides any two int32 closely enough to truncate. Division by zero gives 0."""
    quotient = np.divide(x, np.where(y == 0, np.inf, y))
    return quotient.astype(np.int64).astype(np.int32)


def _truncated(x: Any) -> Any:
    """As on the tile, NaN and whatever is out of range give the least integer."""
    whole = np.trunc(np.asarray(x, np.float64))
    return np.where((whole >= INT32.min) & (whole <= INT32.max), whole, INT32.min)


_DECLARED = [
    _arithmetic("add", np.add, prices.ADD),
    _arithmetic("subtract", np.subtract, prices.SUBTRACT),
    _arithmetic("multiply", np.multiply, prices.MULTIPLY),
    _arithmetic("square", np.square, prices.SQUARE),
    _widened("divide", np.divide, prices.DIVIDE),
    _widened("reciprocal", lambda x: 1 / x, prices.RECIPROCAL),
    _widened("sqrt", np.sqrt, prices.SQRT),
    _through_float64("rsqrt", lambda x: 1 / np.sqrt(x), prices.RSQRT),
    _through_float64("power", np.power, prices.POWER),
    _through_float64("sin", np.sin, prices.SINE),
    _through_float64("cos", np.cos, prices.SINE),
    _instruction("exp", np.exp, prices.EXP, "exp"),
    _instruction("log", np.log, prices.LOG, "ln"),
    _instruction("tanh", np.tanh, prices.TANH, "tanh"),
    _instruction("sigmoid", activations.exact_sigmoid, prices.SIGMOID, "sigm"),
    Function("erf", activations.exact_erf, prices.ERF, activations.erf),
    _steps("gelu", activations.exact_gelu, prices.GELU, activations.gelu),
    _steps("gelu_erf", activations.exact_gelu_erf, prices.GELU_ERF, activations.gelu_erf),
    _steps("swish", lambda x: x * activations.exact_sigmoid(x), prices.SWISH, activations.swish),
    _steps(
        "hard_sigmoid",
        activations.exact_hard_sigmoid,
        prices.HARD_SIGMOID,
        activations.hard_sigmoid,
    ),
    _steps(
        "hard_swish",
        lambda x: x * activations.exact_hard_sigmoid(x, 1 / 6, 0.5),
        prices.HARD_SWISH,
        activations.hard_swish,
    ),
    _arithmetic("leaky_relu", lambda x, alpha: np.where(x < 0, alpha * x, x), prices.LEAKY_RELU),
    Function("relu", lambda x: np.where(x <= 0, 0, x), prices.RELU),
    Function("negative", np.negative, prices.SIGN_BIT),
    Function("absolute", np.abs, prices.SIGN_BIT),
    Function("sign", _sign, prices.SIGN),
    Function("floor", np.floor, prices.WHOLE),
    Function("ceil", np.ceil, prices.WHOLE),
    Function("maximum", _maximum, prices.EXTREME),
    Function("minimum", _minimum, prices.EXTREME),
    Function("clip", lambda x, low, high: _minimum(_maximum(x, low), high), prices.CLIP),
    Function("quotient", _truncated_quotient, prices.QUOTIENT),
    _test("equal", np.equal, prices.EQUAL),
    _test("not_equal", np.not_equal, prices.NOT_EQUAL),
    _test("less", np.less, prices.STRICT_ORDER),
    _test("greater", np.greater, prices.STRICT_ORDER),
    _test("less_equal", np.less_equal, prices.WEAK_ORDER),
    _test("greater_equal", np.greater_equal, prices.WEAK_ORDER),
    _test("is_nan", np.isnan, prices.IS_NAN),
    _test("logical_and", np.logical_and, prices.LOGICAL),
    _test("logical_or", np.logical_or, prices.LOGICAL),
    _test("logical_xor", np.logical_xor, prices.LOGICAL),
    _test("logical_not", np.logical_not, prices.LOGICAL),
    Function(
        "where",
        lambda x, y, condition: np.where(condition, x, y),
        prices.WHERE,
        reading=Reading.UNTOUCHED,
    ),
    _widened("cast", lambda x: x, prices.CAST),
    Function("cast_to_int32", _truncated, prices.CAST_TO_WHOLE),
    _test("cast_to_bool", lambda x: x != 0, prices.CAST_TO_WHOLE),
    Function("relu_gradient", lambda y, grad: np.where(y > 0, grad, 0), prices.OUTPUT_GRADIENT),
    Function(
        "clip_gradient",
        lambda y, low, high, grad: np.where((low < y) & (y < high), grad, 0),
        prices.PIECEWISE_GRADIENT,
    ),
    _gradient("tanh", slopes.of_tanh, prices.OUTPUT_GRADIENT),
    _gradient("sigmoid", slopes.of_sigmoid, prices.OUTPUT_GRADIENT),
    _gradient("gelu", slopes.of_gelu, prices.GELU_GRADIENT, slopes.gelu_gradient),
    _gradient("gelu_erf", slopes.of_gelu_erf, prices.GELU_ERF_GRADIENT),
    _gradient("erf", slopes.of_erf, prices.ERF_GRADIENT),
    _gradient("swish", slopes.of_swish, prices.SWISH_GRADIENT),
    _gradient("hard_swish", slopes.of_hard_swish, prices.PIECEWISE_GRADIENT),
    _gradient("leaky_relu", slopes.of_leaky_relu, prices.PIECEWISE_GRADIENT),
    _gradient("maximum", slopes.of_larger, prices.PIECEWISE_GRADIENT),
    _gradient("base", slopes.of_base, prices.POWER),
    _gradient("exponent", slopes.of_exponent, prices.EXPONENT_GRADIENT),
]
FUNCTIONS = {function.name: function for function in _DECLARED}
