"""A problem is an operation with all that its spreading depends on, and nothing else.

Names, values and the place in the program are left out, so equal layers pose equal problems, and
so do equal chips. Each problem is solved once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tileflow.graph.layouts import Layout
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Operation
from tileflow.graph.tensors import Tensor


@dataclass(frozen=True)
class Formal:
    """Stands for a variable that the operands are views of."""

    shape: tuple[int, ...]
    dtype: np.dtype
    layout: Layout | None  # or None if the operation is free to choose it


@dataclass(frozen=True)
class View:
    """Stands for an operand."""

    formal: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Problem:
    operation: Operation
    ipus: int
    formals: tuple[Formal, ...]
    views: tuple[View, ...]
    spelling: str = field(init=False)  # tells apart options that compare equal, as 0.0 and -0.0 do

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.operation))

    @property
    def kind(self) -> object:
        """What equal layers have in common, even where their operands' layouts differ."""
        return self.operation, self.ipus, tuple(view.shape for view in self.views)

    @property
    def operand_bytes(self) -> int:
        return sum(math.prod(each.shape) * each.dtype.itemsize for each in self.formals)


def pose(
    operation: Operation, ipus: int, operands: Sequence[Tensor], layouts: Sequence[Layout | None]
) -> Problem:
    """`layouts` has that of each operand's variable. Operands may share a variable."""
    formals: list[Formal] = []
    numbers: dict[Variable, int] = {}
    views = []
    for operand, layout in zip(operands, layouts, strict=True):
        variable = operand.variable
        if variable not in numbers:
            numbers[variable] = len(formals)
            formals.append(Formal(variable.shape, variable.dtype, layout))
        views.append(View(numbers[variable], operand.shape, operand.strides, operand.offset))
    return Problem(operation, ipus, tuple(formals), tuple(views))
