"""The slots of each elementwise function: counted from PopLibs' assembly, or else estimated."""

from dataclasses import dataclass, replace

import numpy as np

from tileflow.kernels.counted import FLOAT, HALF
from tileflow.kernels.elementwise import broadcast_costs
from tileflow.kernels.elementwise.vertex_costs import (
    FLOAT_CAST,
    BinarySlots,
    EstimatedSlots,
    MapSlots,
    Slots,
    UnarySlots,
)


@dataclass(frozen=True)
class ByKind:
    """A function's slots for each kind of operand that it takes."""

    floats: Slots | None = None
    integers: Slots | None = None
    truths: Slots | None = None

    def of(self, dtype: np.dtype) -> Slots:
        slots = {"f": self.floats, "b": self.truths}.get(dtype.kind, self.integers)
        assert slots is not None  # the kernels check their operands' types
        return slots

    def type_names(self) -> list[str]:
        kinds = {"float16": self.floats, "float32": self.floats}
        kinds |= {"int32": self.integers, "bool": self.truths}
        return [name for name, slots in kinds.items() if slots]


# The keys are the bytes of an element. Add, subtract and multiply differ in one instruction.
TWO_TENSORS = {
    HALF: MapSlots(
        "binaryOps1D.S",
        idle=(38, 38),
        start=(41, 41),
        per_vector=3,
        tails=(4, 11, 10, 17),
    ),
    FLOAT: MapSlots(
        "binaryOps1D.S",
        idle=(35, 35),
        start=(38, 38),
        per_vector=3,
        tails=(0, 6),
        tail_search=4,
    ),
}
TENSOR_AND_NUMBER = {
    HALF: MapSlots(
        "binaryOps1D.S",
        idle=(41, 41),
        start=(44, 44),
        per_vector=2,
        tails=(4, 10, 9, 15),
    ),
    FLOAT: MapSlots(
        "binaryOps1D.S",
        idle=(38, 38),
        start=(41, 41),
        per_vector=2,
        tails=(0, 5),
        tail_search=4,
    ),
}
# In place, there is no test for the faster loop.
NUMBER_IN_PLACE = {
    HALF: replace(TENSOR_AND_NUMBER[HALF], idle=(38, 38), start=(41, 41)),
    FLOAT: replace(TENSOR_AND_NUMBER[FLOAT], idle=(35, 35), start=(38, 38)),
}
RELU_LOOP = {
    HALF: MapSlots(
        "unaryOps1DNonLinearity.S",
        idle=(25, 24),
        start=(28, 27),
        per_vector=2,
        tails=(2, 6, 5, 9),
    ),
    FLOAT: MapSlots(
        "unaryOps1DNonLinearity.S",
        idle=(25, 24),
        start=(28, 27),
        per_vector=2,
        tails=(0, 3),
    ),
}
# A transcendental instruction takes several slots. These tables have the manual's worst cases.
TANH_LOOP = {HALF: RELU_LOOP[HALF], FLOAT: replace(RELU_LOOP[FLOAT], per_vector=10, tails=(0, 7))}
SIGMOID_LOOP = {
    HALF: replace(RELU_LOOP[HALF], per_vector=4, tails=(2, 7, 6, 11)),
    FLOAT: TANH_LOOP[FLOAT],
}
# PopLibs has GELU only in place.
GELU_LOOP = {
    HALF: MapSlots(
        "NonLinearity1D_gelu.S",
        idle=(31, 31),
        start=(45, 45),
        per_vector=8,
        tails=(2, 15, 13, 26),
        lone_saving=9,
    ),
    FLOAT: MapSlots(
        "NonLinearity1D_gelu.S",
        idle=(35, 35),
        start=(35, 35),
        per_vector=21,
        tails=(0, 17),
    ),
}
SWISH_LOOP = {
    HALF: MapSlots(
        "NonLinearity1DSwish.S",
        idle=(24, 24),
        start=(27, 27),
        per_vector=5,
        tails=(2, 9, 7, 14),
    ),
    FLOAT: MapSlots(
        "NonLinearity1DSwish.S",
        idle=(24, 24),
        start=(27, 27),
        per_vector=11,
        tails=(0, 8),
    ),
}
SIGN_LOOP = {
    HALF: MapSlots(
        "unaryOps1D.S",
        idle=(27, 27),
        start=(29, 29),
        per_vector=5,
        tails=(4, 13, 12, 21),
    ),
}

# A loop in C++ starts about as the assembly for as many operands does.
UNARY_START, BINARY_START = 24, 38


def _floats(start: int, half: int, single: int) -> EstimatedSlots:
    """A loop with so many slots for four elements of each float type."""
    return EstimatedSlots(start, {HALF: half, FLOAT: single})


def _whole(start: int, per_turn: int) -> EstimatedSlots:
    """A loop over integers or truths."""
    return EstimatedSlots(start, dict.fromkeys((1, 2, 4), per_turn), flops=0)


_INTEGER_ARITHMETIC = _whole(BINARY_START, 28)
_SUBTRACT = BinarySlots(
    TWO_TENSORS,
    TENSOR_AND_NUMBER,
    NUMBER_IN_PLACE,
    inner=broadcast_costs.INNER_ADD,
    inner_in_place=broadcast_costs.INNER_ADD,
    outer=broadcast_costs.OUTER,
    is_commutative=False,
)
_ADD = replace(_SUBTRACT, inner_in_place=broadcast_costs.INNER_ADD_IN_PLACE, is_commutative=True)
_MULTIPLY = replace(
    _ADD,
    inner=broadcast_costs.INNER_MULTIPLY,
    inner_in_place=broadcast_costs.INNER_MULTIPLY_IN_PLACE,
)
ADD: ByKind = ByKind(_ADD, _INTEGER_ARITHMETIC)
SUBTRACT: ByKind = ByKind(_SUBTRACT, _INTEGER_ARITHMETIC)
MULTIPLY: ByKind = ByKind(_MULTIPLY, _INTEGER_ARITHMETIC)
RELU: ByKind = ByKind(UnarySlots(RELU_LOOP))
TANH: ByKind = ByKind(UnarySlots(TANH_LOOP))
SIGMOID: ByKind = ByKind(UnarySlots(SIGMOID_LOOP))
GELU: ByKind = ByKind(UnarySlots(GELU_LOOP))
SWISH: ByKind = ByKind(UnarySlots(SWISH_LOOP))
SIGN: ByKind = ByKind(UnarySlots(SIGN_LOOP, otherwise=_floats(UNARY_START, 5, 10)))

# These loops are from PopLibs' estimators, in popopsCycleEstimators.hpp and .cpp.
SIGN_BIT: ByKind = ByKind(_floats(UNARY_START, 2, 4), _whole(UNARY_START, 8))
SQUARE: ByKind = ByKind(_floats(UNARY_START, 2, 4))
EXP: ByKind = ByKind(_floats(UNARY_START, 4, 12))
LOG: ByKind = ByKind(_floats(UNARY_START, 4, 24))
RECIPROCAL: ByKind = ByKind(_floats(UNARY_START, 15, 12))
SQRT: ByKind = ByKind(_floats(UNARY_START, 23, 20))
RSQRT: ByKind = ByKind(_floats(UNARY_START, 19, 16))
ERF: ByKind = ByKind(_floats(UNARY_START, 52, 164))
GELU_ERF: ByKind = ByKind(_floats(UNARY_START, 64, 88))
SINE: ByKind = ByKind(_floats(UNARY_START, 100, 9200))
WHOLE: ByKind = ByKind(_floats(UNARY_START, 2, 4))
IS_NAN: ByKind = ByKind(_floats(UNARY_START, 3, 6))
DIVIDE: ByKind = ByKind(_floats(BINARY_START, 21, 20), _whole(BINARY_START, 1108))
QUOTIENT: ByKind = ByKind(integers=DIVIDE.integers)
POWER: ByKind = ByKind(_floats(BINARY_START, 1300, 1248))
EXTREME: ByKind = ByKind(_floats(BINARY_START, 4, 6), _INTEGER_ARITHMETIC)
EQUAL: ByKind = ByKind(
    _floats(BINARY_START, 9, 14), _whole(BINARY_START, 22), _whole(BINARY_START, 6)
)
NOT_EQUAL: ByKind = ByKind(
    _floats(BINARY_START, 11, 20), _whole(BINARY_START, 22), _whole(BINARY_START, 5)
)
STRICT_ORDER: ByKind = ByKind(_floats(BINARY_START, 9, 14), _whole(BINARY_START, 22))
WEAK_ORDER: ByKind = ByKind(_floats(BINARY_START, 9, 14), _whole(BINARY_START, 26))
LOGICAL: ByKind = ByKind(truths=_whole(BINARY_START, 5))
CLIP: ByKind = ByKind(_floats(BINARY_START, 2, 4), _whole(BINARY_START, 28))
WHERE: ByKind = ByKind(
    _floats(BINARY_START, 20, 20), _whole(BINARY_START, 20), _whole(BINARY_START, 20)
)

# PopLibs generates a loop for each of these. It has a slot for each instruction on a vector, and
# one more to load and store it.
HARD_SIGMOID: ByKind = ByKind(_floats(BINARY_START, 4, 8))
HARD_SWISH: ByKind = ByKind(_floats(BINARY_START, 5, 10))
LEAKY_RELU: ByKind = ByKind(_floats(BINARY_START, 6, 12))

# Gradients. The first three have the loops of NonLinearityGrad1D.S, NonLinearityGradLoop_gelu.S and
# PopLibs' estimator. The others are generated expressions, priced by their slowest parts.
OUTPUT_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 3, 6))
GELU_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 15, 48))
SWISH_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 9, 30))
PIECEWISE_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 7, 14))
ERF_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 10, 24))
GELU_ERF_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 74, 112))
EXPONENT_GRADIENT: ByKind = ByKind(_floats(BINARY_START, 10, 36))

# A cast from or to another kind is taken to load, convert and store one element at a time.
CAST: ByKind = ByKind(FLOAT_CAST, _whole(UNARY_START, 12), _whole(UNARY_START, 12))
CAST_TO_WHOLE: ByKind = ByKind(*[_whole(UNARY_START, 16)] * 3)
