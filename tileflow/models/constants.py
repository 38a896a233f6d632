"""A network's weights and other constants, which are read or worked out only when they are needed.

A plan needs only their shapes, so it can be made without the weights, and quickly.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import TileflowError, TileflowWarning

SMALL = 1024  # elements; a constant of up to so many is worked out at once, and kept
MOST_ELEMENTS = 2**29  # of any array that the host makes
MOST_GROWN_ELEMENTS = 2**27  # of one that is larger than all that it is made from
HALF_MAX = 65504
MASKING = -1e9  # what is at least so far below zero is taken to mean minus infinity
BOUNDLESS = 1e30  # and this, infinity


@dataclass(frozen=True)
class Training:
    """What marks a constant as a weight that training changes."""

    name: str  # in the model
    is_statistic: bool = False  # a running mean or variance, which no gradient changes
    restore: Callable[[np.ndarray], np.ndarray] = np.asarray  # to the form that the model has


@dataclass(eq=False)
class Constant:
    """An array that is made on demand. NumPy can convert it, so it can be an input of a graph."""

    shape: tuple[int, ...]
    dtype: np.dtype
    make: Callable[..., Any]  # from the arrays of its sources
    is_absent: bool = False  # it depends on a file that is not there
    is_random: bool = False  # its values mean nothing
    largest: int = 0  # the elements of the largest array that making it takes
    is_kept: bool = False  # once it has been made
    transposed: "tuple[Constant, tuple[int, ...]] | None" = None  # if it is so of another, and how
    training: Training | None = None
    sources: Sequence["Constant"] = field(default=(), repr=False)
    _array: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.dtype, self.largest = np.dtype(self.dtype), max(self.largest, self.size)
        self.is_kept |= self.size <= SMALL

    @staticmethod
    def of(values: Any) -> "Constant":
        array = np.asarray(values)
        return Constant(array.shape, array.dtype, partial(np.asarray, array))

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
            make=function,
            sources=tuple(sources),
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
        return self.largest <= SMALL and not self.is_absent and not self.origin[0].training

    def array(self) -> np.ndarray:
        """Each constant that it depends on is made once, and dropped after its last use."""
        if self._array is not None:
            return self._array
        needs = self._needs()
        uses = Counter(source for sources in needs.values() for source in sources)
        arrays: dict[Constant, np.ndarray] = {}
        for constant in TopologicalSorter(needs).static_order():
            arrays[constant] = constant._made_from([arrays[each] for each in needs[constant]])
            for source in needs[constant]:
                uses[source] -= 1
                if not uses[source]:
                    del arrays[source]
        return arrays[self]

    def _needs(self) -> "dict[Constant, Sequence[Constant]]":
        """This and every constant behind it, each with the sources that making it still needs."""
        needs, pending = {}, [self]
        while pending:
            if (constant := pending.pop()) not in needs:
                constant._check_size()
                needs[constant] = constant.sources if constant._array is None else ()
                pending.extend(needs[constant])
        return needs

    def _check_size(self) -> None:
        has_grown = self.sources and all(each.size < self.size for each in self.sources)
        limit = MOST_GROWN_ELEMENTS if has_grown else MOST_ELEMENTS
        if self.size > limit:
            raise TileflowError(
                f"a constant needs {self.size:,} elements, and the limit is {limit:,}"
            )

    def _made_from(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        if (kept := self._array) is not None:
            return kept
        array = np.asarray(self.make(*arrays), self.dtype)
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

    def as_held(self, name: str, dtype: DTypeLike) -> "Constant":
        """In a type that tiles hold. A plan keeps it once it is made, for further runs."""
        held = Constant.computed(partial(rounded, name, dtype), [self], self.shape, dtype)
        held.is_kept = True
        return held


def rounded(name: str, dtype: DTypeLike, array: np.ndarray) -> np.ndarray:
    """An array in a tile's type, and in row-major order.

    Halves saturate, and so do infinities, which a tile would take for NaN. Models use both for the
    masks of attention.
    """
    if np.dtype(dtype) == np.float16:
        array = array.astype(np.float32, copy=False)
        _warn_if_lost(name, array)
        array = np.clip(array, -HALF_MAX, HALF_MAX)
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype, order="C", copy=False)
    if narrow.dtype.kind in "iu" and (narrow != array).any():
        raise TileflowError(f"{array[narrow != array][0]} is too large for a tile's {narrow.dtype}")
    return narrow


def _warn_if_lost(name: str, array: np.ndarray) -> None:
    """Of a value that a half cannot hold, unless it stands for an infinity or is one of many."""
    if array.size == 1 and 0 < abs(array.item()) <= 2**-25:
        lost = array.ravel()
    elif max(array.max(initial=0), -array.min(initial=0)) > HALF_MAX:
        lost = array[(np.abs(array) > HALF_MAX) & (array > MASKING) & (array < BOUNDLESS)]
    else:
        return
    if lost.size:
        message = (
            f"the constant {name!r} has the value {lost[0]:g}, which a half cannot hold; keep the "
            "layer that reads it in float32, with the parameter float32"
        )
        warnings.warn(message, TileflowWarning, stacklevel=2)
