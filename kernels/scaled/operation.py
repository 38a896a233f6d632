"""The scaled add kernel, and its operation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from tileflow import Backward, Choice, Graph, Operation, Replication, Tensor, TileflowError
from tileflow.kernels.arguments import check_same_shape, floating
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.scalars import Numbers, Scalar, checked_scalar, merged, separated
from tileflow.kernels.scaled.arithmetic import SCALED_ADD
from tileflow.kernels.scaled.gradients import of_scaled_add
from tileflow.kernels.vectors import is_overwritten_early, on_tiles_of
from tileflow.parameters import convert

# These are in the order in which costs.py numbers them.
Form = Literal["x-ax+by", "x+by", "ax+by"]
Path = Literal["fast", "checked", "slow"]


def scaled_add(
    graph: Graph,
    x: Tensor,
    y: Tensor,
    *,
    a: Scalar = 1.0,
    b: Scalar = 1.0,
    form: Form = "x-ax+by",
    path: Path = "fast",
) -> Tensor:
    """Update `x` in place, where it lives.

    The scales are numbers or one-element tensors, and are rounded to the type of `x`.

    The fast loop needs x and y in different memory banks. With `path="fast"` they are known to be.
    Otherwise the codelet tests each row, and finds that they are (`checked`) or are not (`slow`).
    """
    dtype = floating("scaled_add", x, y)
    form, path = convert("form", form, Form), convert("path", path, Path)
    if form == "x-ax+by" and dtype != np.float16:
        raise TileflowError("x-ax+by exists only in float16; in float32, use the form ax+by")
    if form == "x+by" and (isinstance(a, Tensor) or convert("a", a, float) != 1):
        raise TileflowError(f"the form x+by has no a, but a is {a}")
    numbers, scales = separated(checked_scalar("a", a, dtype), checked_scalar("b", b, dtype))
    check_same_shape(x, y)
    graph.apply(ScaledAdd(numbers, form, path), x, y, *scales)
    return x


@dataclass(frozen=True)
class ScaledAdd(Operation):
    """Its operands are x, y, and those of the scales a and b that are tensors."""

    numbers: Numbers
    form: Form
    path: Path

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference(self, x: np.ndarray, y: np.ndarray, *scales: np.ndarray) -> None:
        a, b = merged(self.numbers, scales)
        x[...] = (1 - a if self.form == "x-ax+by" else a) * x + b * y

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return of_scaled_add(self.numbers, self.form == "x-ax+by", backward)

    def replication(self, chips: int, x: Tensor, y: Tensor, *scales: Tensor) -> Replication:
        return Replication(is_cut=(True, True, *(False for _ in scales)))

    def emit(self, graph: Graph, choice: Choice, x: Tensor, y: Tensor, *scales: Tensor) -> None:
        a, b = merged(self.numbers, scales)
        form, path = get_args(Form).index(self.form), get_args(Path).index(self.path)
        y = readable_beside(graph, y, x)
        codelet = replace(SCALED_ADD, gathers=("y",)) if is_overwritten_early(y, x) else SCALED_ADD
        tile, fields = on_tiles_of(graph, x, x=x, y=y)
        with graph.compute_set(f"scaled add to {x.name}") as step:
            step.add(codelet, tile, a=a, b=b, form=form, path=path, **fields)
