"""The axes that a reduction takes away."""

from collections.abc import Sequence

from tileflow import Tensor, TileflowError
from tileflow.parameters import convert


def named_axes(x: Tensor, axis: int | Sequence[int] | None, verb: str) -> tuple[int, ...]:
    """The axes that the user named, counted from the first and in ascending order."""
    if axis is None:
        axis = tuple(range(x.ndim))
    named = axis if isinstance(axis, tuple | list) else [axis]
    axes = set()
    for number in (convert("axis", each, int) for each in named):
        if not -x.ndim <= number < x.ndim or not x.shape[number]:
            raise TileflowError(f"{x!r} has no axis {number} with terms to {verb}")
        if number % x.ndim in axes:
            raise TileflowError(f"axis={axis} names axis {number % x.ndim} of {x!r} twice")
        axes.add(number % x.ndim)
    return tuple(sorted(axes))


def with_kept_axes(reduced: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """What a reduction of `x` gave, with a size of 1 along the axes that it took away."""
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
