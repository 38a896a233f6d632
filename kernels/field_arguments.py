"""Arguments that have a value for each axis of a field, as strides and padding do."""

from typing import Any

import numpy as np

from tileflow import TileflowError
from tileflow.parameters import convert


def steps_by_axis(name: str, value: Any, rank: int, allowed: Any) -> tuple[int, ...]:
    """A number of the `allowed` type for each of so many axes."""
    return tuple(convert(name, each, allowed) for each in _by_axis(name, value, rank))


def padding_by_axis(padding: Any, rank: int, allowed: Any) -> tuple[tuple[int, int], ...]:
    """The padding before and after each axis, where one number stands for both sides."""
    one_or_both = allowed | tuple[allowed, allowed]
    given = (convert("padding", each, one_or_both) for each in _by_axis("padding", padding, rank))
    return tuple(sides if isinstance(sides, tuple) else (sides, sides) for sides in given)


def _by_axis(name: str, value: Any, rank: int) -> list[Any]:
    """A value for each axis, where one number stands for all."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, tuple | list):
        return [value] * rank
    if len(value) != rank:
        raise TileflowError(
            f"{name} must be a number, or have an entry for each of the {rank} field axes, "
            f"not {value!r}"
        )
    return list(value)
