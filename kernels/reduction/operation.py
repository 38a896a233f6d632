"""`sum`: along some axes of a tensor, wherever the terms live."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.arguments import float_type, floating
from tileflow.kernels.reduction.axes import named_axes, with_kept_axes
from tileflow.kernels.reduction.gradients import of_sum
from tileflow.kernels.reduction.spreading import sum_evenly
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN
from tileflow.parameters import Count, Flag, convert


def sum(
    graph: Graph,
    x: Tensor,
    axis: int | Sequence[int] | None = 0,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    grain: int = DEFAULT_GRAIN,
) -> Tensor:
    """The sum along an axis, a tuple of axes, or all of them for `axis=None`.

    The result is `dtype`, by default that of `x`. With `keepdims`, the summed axes stay, with a
    size of 1. A stage adds in float32, in row-major order, and rounds once. Fewer than 16 terms
    take one stage, fewer than 125 two, and more three. Between stages the sums have the wider of
    the two types. The result is spread in whole runs of `grain` elements, over the chips that hold
    the first terms.
    """
    dtype, axes = sum_type("sum", x, dtype), named_axes(x, axis, "sum")
    keepdims, grain = bool(convert("keepdims", keepdims, Flag)), convert("grain", grain, Count)
    total: Tensor = graph.apply(Sum(axes, dtype, grain), x)
    return with_kept_axes(total, x, axes) if keepdims else total


def sum_type(name: str, x: Tensor, dtype: DTypeLike | None) -> np.dtype:
    """The type of the sum of `x`, which by default is that of its terms."""
    term_type = floating(name, x)
    return term_type if dtype is None else float_type("dtype", dtype)


@dataclass(frozen=True)
class Sum(Operation):
    axes: tuple[int, ...]  # ascending
    dtype: np.dtype
    grain: int

    def result(self, x: Tensor) -> Result:
        return Result("sum", tuple(x.shape[axis] for axis in self._kept_axes(x)), self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x.sum(axis=self.axes))

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return of_sum(self.axes, backward)

    def replication(self, chips: int, x: Tensor) -> Replication | None:
        """If the first axis is kept, chips that each hold a part of it need nothing of the rest."""
        return Replication((True,), is_preferred=True) if 0 in self._kept_axes(x) else None

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        term_count = math.prod(x.shape[axis] for axis in self.axes)
        summed_first = x.transpose(*self.axes, *self._kept_axes(x))
        rows = summed_first.reshape(term_count, x.size // term_count)
        return sum_evenly(graph, rows, self.dtype, self.grain).reshape(self.result(x).shape)

    def _kept_axes(self, x: Tensor) -> list[int]:
        return [axis for axis in range(x.ndim) if axis not in self.axes]
