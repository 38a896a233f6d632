"""A network's weights and other constants, which are read or worked out only when they are needed.

A plan needs only their shapes, so it can be made without the weights, and quickly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import TileflowError

SMALL = 1024  # elements; a constant of up to so many is worked out at once, and kept
MOST_ELEMENTS = 2**29  # of any array that the host makes


@dataclass(eq=False)
class Constant:
    """An array that is made on demand. NumPy can convert it, so it can be an input of a graph."""

    shape: tuple[int, ...]
    dtype: np.dtype
    make: Callable[[], Any]
    is_absent: bool = False  # it depends on a file that is not there
    is_random: bool = False  # its values mean nothing
    largest: int = 0  # the elements of the largest array that making it takes
    is_kept: bool = False  # once it has been made
    transposed: "tuple[Constant, tuple[int, ...]] | None" = None  # if it is so of another, and how
    _array: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.dtype, self.largest = np.dtype(self.dtype), max(self.largest, self.size)
        self.is_kept |= self.size <= SMALL

    @staticmethod
    def of(values: Any) -> "Constant":
        array = np.asarray(values)
        return Constant(array.shape, array.dtype, lambda: array)

    @staticmethod
    def computed(
        function: Callable[..., Any],
        sources: Sequence["Constant"],
        shape: Sequence[int],
        dtype: DTypeLike,
    ) -> "Constant":
        """`function(*arrays)`, which will have this shape and type."""
        return Constant(
            shape=tuple(shape),
            dtype=np.dtype(dtype),
            make=lambda: function(*(source.array() for source in sources)),
            is_absent=any(source.is_absent for source in sources),
            is_random=any(source.is_random for source in sources),
            largest=max((source.largest for source in sources), default=0),
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_at_hand(self) -> bool:
        """Whether its values are so cheap that a plan may look at them."""
        return self.largest <= SMALL and not self.is_absent

    def array(self) -> np.ndarray:
        if self._array is not None:
            return self._array
        if self.largest > MOST_ELEMENTS:
            raise TileflowError(
                f"a constant needs {self.largest:,} elements, and the limit is {MOST_ELEMENTS:,}"
            )
        array = np.asarray(self.make(), self.dtype)
        if array.shape != self.shape:
            raise TileflowError(f"a constant is {list(array.shape)}, and not {list(self.shape)}")
        self._array = array if self.is_kept else None
        return array

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.array(), dtype, copy=copy)

    def transpose(self, *axes: int) -> "Constant":
        shape = [self.shape[axis] for axis in axes]
        result = Constant.computed(lambda x: x.transpose(axes), [self], shape, self.dtype)
        original, order = self.origin
        result.transposed = original, tuple(order[axis] for axis in axes)
        return result

    @property
    def origin(self) -> "tuple[Constant, tuple[int, ...]]":
        """The constant that it is a transpose of, or else itself, and its axes there."""
        return self.transposed or (self, tuple(range(self.ndim)))

    def as_held(self, dtype: DTypeLike) -> "Constant":
        """In a type that tiles hold. A plan keeps it once it is made, for further runs."""
        held = Constant.computed(lambda x: rounded(x, dtype), [self], self.shape, dtype)
        held.is_kept = True
        return held


def rounded(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """An array in a tile's type, and in row-major order.

    Halves saturate, and so do infinities, which a tile would take for NaN. Models use both for the
    masks of attention.
    """
    if np.dtype(dtype) == np.float16:
        largest = np.finfo(np.float16).max
        array = np.clip(array.astype(np.float32, copy=False), -largest, largest)
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype, order="C", copy=False)
    if narrow.dtype.kind in "iu" and (narrow != array).any():
        raise TileflowError(f"{array[narrow != array][0]} is too large for a tile's {narrow.dtype}")
    return narrow
