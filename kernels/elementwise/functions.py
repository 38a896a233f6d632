"""The elementwise functions. To add one, declare it here, and give it a kernel in operation.py."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tileflow.kernels.elementwise import costs
from tileflow.kernels.elementwise.operands import LANES
from tileflow.numerics import inline, simd


class Outcome(Enum):
    """What becomes of a function's float32 value."""

    ROUNDED = auto()  # a half is rounded by the worker's rules, with a draw for every four
    EXACT = auto()  # the result's type can hold it as it is, so nothing is drawn or flagged
    TRUTH = auto()  # it is 1 or 0, and is stored as a bool


@dataclass(frozen=True)
class Function:
    """A function of one or two operands."""

    name: str
    on_arrays: Callable[..., Any]  # on float64 it is the meaning, and on float32 the specification
    on_lanes: Callable[..., Any]  # the same on four lanes of float32, for Numba to compile
    slots: costs.Slots
    outcome: Outcome = Outcome.ROUNDED
    keeps_infinities: bool = False  # or else an infinite half counts as NaN, as in arithmetic


def _divide_lanes(x: Any, y: Any) -> Any:
    """The tile divides only float32, one at a time. Halves are widened, and rounded afterwards."""
    for lane in range(LANES):
        quotient = simd.scalar(x, lane) / simd.scalar(y, lane)
        x = simd.with_lane(x, lane, simd.full(quotient, 1))
    return x


@inline
def _truth(holds: Any) -> Any:
    return simd.where(holds, simd.full(np.float32(1), LANES), 0.0)


_DECLARED = [
    Function("add", np.add, lambda x, y: x + y, costs.COMMUTATIVE),
    Function("subtract", np.subtract, lambda x, y: x - y, costs.SUBTRACT),
    Function("multiply", np.multiply, lambda x, y: x * y, costs.COMMUTATIVE),
    Function("divide", np.divide, _divide_lanes, costs.DIVIDE, keeps_infinities=True),
    Function(
        "greater",
        np.greater,
        lambda x, y: _truth(x > y),
        costs.COMPARE,
        Outcome.TRUTH,
        keeps_infinities=True,
    ),
    Function(
        "relu",
        lambda x: np.where(x <= 0, 0, x),
        lambda x: simd.where(x > 0.0, x, simd.where(x < 1.0, 0.0, x)),  # NaN fails both tests
        costs.RELU,
        Outcome.EXACT,
        keeps_infinities=True,
    ),
    Function("cast", lambda x: x, lambda x: x, costs.CAST, keeps_infinities=True),
]
FUNCTIONS = {function.name: function for function in _DECLARED}
