"""The elementwise functions. To add one, declare it here, and give it a kernel in kernels.py."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tileflow.kernels.elementwise import activations, slopes, slot_tables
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
    slots: slot_tables.ByKind  # for each kind of operand that it takes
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


def _arithmetic(name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind) -> Function:
    """A function that rounds once."""
    return Function(name, meaning, slots, _rounded_once(meaning), Reading.ARITHMETIC)


def _widened(name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind) -> Function:
    """The same, where the tile has no instruction for halves, and so computes them in float32."""
    return Function(name, meaning, slots, _rounded_once(meaning))


def _rounded_once(meaning: Callable[..., Any]) -> Formula:
    return lambda rounded, *values: rounded(meaning(*values))


def _through_float64(name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind) -> Function:
    """A function of the tile's library. Its stand-in is the float32 nearest to the exact value."""

    def formula(rounded: Rounding, *values: np.ndarray) -> np.ndarray:
        return rounded(rounded.to_float(meaning(*(each.astype(np.float64) for each in values))))

    return Function(name, meaning, slots, formula)


def _instruction(
    name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind, mnemonic: str
) -> Function:
    """A function for which the tile has a transcendental instruction."""
    return _steps(name, meaning, slots, lambda rounded, x: rounded.transcendental(mnemonic, x))


def _steps(
    name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind, steps: Formula
) -> Function:
    return Function(name, meaning, slots, steps, Reading.ARITHMETIC)


def _gradient(
    name: str, slope: Callable[..., Any], slots: slot_tables.ByKind, formula: Formula | None = None
) -> Function:
    """A slope times the last operand. By default the slope is rounded once, and the product too."""

    def meaning(*values: Any) -> Any:
        return slope(*values[:-1]) * values[-1]

    def rounded_twice(rounded: Rounding, *values: np.ndarray) -> np.ndarray:
        exact = slope(*(each.astype(np.float64) for each in values[:-1]))
        return rounded(rounded(rounded.to_float(exact)) * values[-1])

    return Function(f"{name}_gradient", meaning, slots, formula or rounded_twice)


def _test(name: str, meaning: Callable[..., Any], slots: slot_tables.ByKind) -> Function:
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
    _arithmetic("add", np.add, slot_tables.ADD),
    _arithmetic("subtract", np.subtract, slot_tables.SUBTRACT),
    _arithmetic("multiply", np.multiply, slot_tables.MULTIPLY),
    _arithmetic("square", np.square, slot_tables.SQUARE),
    _widened("divide", np.divide, slot_tables.DIVIDE),
    _widened("reciprocal", lambda x: 1 / x, slot_tables.RECIPROCAL),
    _widened("sqrt", np.sqrt, slot_tables.SQRT),
    _through_float64("rsqrt", lambda x: 1 / np.sqrt(x), slot_tables.RSQRT),
    _through_float64("power", np.power, slot_tables.POWER),
    _through_float64("sin", np.sin, slot_tables.SINE),
    _through_float64("cos", np.cos, slot_tables.SINE),
    _instruction("exp", np.exp, slot_tables.EXP, "exp"),
    _instruction("log", np.log, slot_tables.LOG, "ln"),
    _instruction("tanh", np.tanh, slot_tables.TANH, "tanh"),
    _instruction("sigmoid", activations.exact_sigmoid, slot_tables.SIGMOID, "sigm"),
    Function("erf", activations.exact_erf, slot_tables.ERF, activations.erf),
    _steps("gelu", activations.exact_gelu, slot_tables.GELU, activations.gelu),
    _steps("gelu_erf", activations.exact_gelu_erf, slot_tables.GELU_ERF, activations.gelu_erf),
    _steps(
        "swish", lambda x: x * activations.exact_sigmoid(x), slot_tables.SWISH, activations.swish
    ),
    _steps(
        "hard_sigmoid",
        activations.exact_hard_sigmoid,
        slot_tables.HARD_SIGMOID,
        activations.hard_sigmoid,
    ),
    _steps(
        "hard_swish",
        lambda x: x * activations.exact_hard_sigmoid(x, 1 / 6, 0.5),
        slot_tables.HARD_SWISH,
        activations.hard_swish,
    ),
    _arithmetic(
        "leaky_relu", lambda x, alpha: np.where(x < 0, alpha * x, x), slot_tables.LEAKY_RELU
    ),
    Function("relu", lambda x: np.where(x <= 0, 0, x), slot_tables.RELU),
    Function("negative", np.negative, slot_tables.SIGN_BIT),
    Function("absolute", np.abs, slot_tables.SIGN_BIT),
    Function("sign", _sign, slot_tables.SIGN),
    Function("floor", np.floor, slot_tables.WHOLE),
    Function("ceil", np.ceil, slot_tables.WHOLE),
    Function("maximum", _maximum, slot_tables.EXTREME),
    Function("minimum", _minimum, slot_tables.EXTREME),
    Function("clip", lambda x, low, high: _minimum(_maximum(x, low), high), slot_tables.CLIP),
    Function("quotient", _truncated_quotient, slot_tables.QUOTIENT),
    _test("equal", np.equal, slot_tables.EQUAL),
    _test("not_equal", np.not_equal, slot_tables.NOT_EQUAL),
    _test("less", np.less, slot_tables.STRICT_ORDER),
    _test("greater", np.greater, slot_tables.STRICT_ORDER),
    _test("less_equal", np.less_equal, slot_tables.WEAK_ORDER),
    _test("greater_equal", np.greater_equal, slot_tables.WEAK_ORDER),
    _test("is_nan", np.isnan, slot_tables.IS_NAN),
    _test("logical_and", np.logical_and, slot_tables.LOGICAL),
    _test("logical_or", np.logical_or, slot_tables.LOGICAL),
    _test("logical_xor", np.logical_xor, slot_tables.LOGICAL),
    _test("logical_not", np.logical_not, slot_tables.LOGICAL),
    Function(
        "where",
        lambda x, y, condition: np.where(condition, x, y),
        slot_tables.WHERE,
        reading=Reading.UNTOUCHED,
    ),
    _widened("cast", lambda x: x, slot_tables.CAST),
    Function("cast_to_int32", _truncated, slot_tables.CAST_TO_WHOLE),
    _test("cast_to_bool", lambda x: x != 0, slot_tables.CAST_TO_WHOLE),
    Function(
        "relu_gradient", lambda y, grad: np.where(y > 0, grad, 0), slot_tables.OUTPUT_GRADIENT
    ),
    Function(
        "clip_gradient",
        lambda y, low, high, grad: np.where((low < y) & (y < high), grad, 0),
        slot_tables.PIECEWISE_GRADIENT,
    ),
    _gradient("tanh", slopes.of_tanh, slot_tables.OUTPUT_GRADIENT),
    _gradient("sigmoid", slopes.of_sigmoid, slot_tables.OUTPUT_GRADIENT),
    _gradient("gelu", slopes.of_gelu, slot_tables.GELU_GRADIENT, slopes.gelu_gradient),
    _gradient("gelu_erf", slopes.of_gelu_erf, slot_tables.GELU_ERF_GRADIENT),
    _gradient("erf", slopes.of_erf, slot_tables.ERF_GRADIENT),
    _gradient("swish", slopes.of_swish, slot_tables.SWISH_GRADIENT),
    _gradient("hard_swish", slopes.of_hard_swish, slot_tables.PIECEWISE_GRADIENT),
    _gradient("leaky_relu", slopes.of_leaky_relu, slot_tables.PIECEWISE_GRADIENT),
    _gradient("maximum", slopes.of_larger, slot_tables.PIECEWISE_GRADIENT),
    _gradient("base", slopes.of_base, slot_tables.POWER),
    _gradient("exponent", slopes.of_exponent, slot_tables.EXPONENT_GRADIENT),
]
FUNCTIONS = {function.name: function for function in _DECLARED}
