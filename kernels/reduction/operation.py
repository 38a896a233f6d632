"""`sum`: along some axes of a tensor, wherever the terms live."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Choice, Graph, Operation, Result, Tensor, TileflowError
from tileflow.kernels.arguments import float_type, floating
from tileflow.kernels.reduction.spreading import DEFAULT_GRAIN, sum_evenly
from tileflow.parameters import Count, convert


def sum(
    graph: Graph,
    x: Tensor,
    axis: int | None = 0,
    dtype: DTypeLike | None = None,
    *,
    grain: int = DEFAULT_GRAIN,
) -> Tensor:
    """The sum along an axis, or of everything for `axis=None`, wherever the terms live.

    The result is `dtype`, by default that of `x`. A stage adds in float32, in order of index, and
    rounds once. Fewer than 16 terms take one stage, fewer than 125 two, and more three. Between
    stages the sums have the wider of the two types. The result is spread in whole runs of `grain`
    elements, over the chips that hold the first terms.
    """
    dtype = sum_type("sum", x, dtype)
    axis, grain = convert("axis", axis, int | None), convert("grain", grain, Count)
    if axis is None:
        x, axis = x.reshape(x.size), 0
    if not -x.ndim <= axis < x.ndim or not x.shape[axis]:
        raise TileflowError(f"{x!r} has no axis {axis} with terms to sum")
    total: Tensor = graph.apply(Sum(axis % x.ndim, dtype, grain), x)
    return total


def sum_type(name: str, x: Tensor, dtype: DTypeLike | None) -> np.dtype:
    """The type of the sum of `x`, which by default is that of its terms."""
    term_type = floating(name, x)
    return term_type if dtype is None else float_type("dtype", dtype)


@dataclass(frozen=True)
class Sum(Operation):
    axis: int
    dtype: np.dtype
    grain: int

    def result(self, x: Tensor) -> Result:
        return Result("sum", x.shape[: self.axis] + x.shape[self.axis + 1 :], self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x.sum(axis=self.axis))

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        terms = x.transpose(self.axis, *(k for k in range(x.ndim) if k != self.axis))
        return sum_evenly(graph, terms, self.dtype, self.grain)
