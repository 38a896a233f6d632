"""Variables, and the tile mappings that programs give them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileflow.errors import TileflowError
from tileflow.graph.boxes import Boxes
from tileflow.graph.layouts import Layout, Placement
from tileflow.graph.overlaps import clash


@dataclass(frozen=True)
class Generated:
    """An input that the tiles' own tasks make: `function` turns row-major indices into values."""

    shape: tuple[int, ...]
    dtype: Any
    function: Callable[[np.ndarray], np.ndarray]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        values = self.function(np.arange(math.prod(self.shape)))
        return np.asarray(np.asarray(values, self.dtype), dtype).reshape(self.shape)


@dataclass(frozen=True)
class Zeros(Generated):
    """An input that takes no transfer from the host."""

    function: Callable[[np.ndarray], np.ndarray] = np.zeros_like


def batch_of(batches: Any, turn: int) -> np.ndarray:
    """What a stream gives in a turn. It starts again when its batches run out."""
    number, shape = turn % batches.shape[0], batches.shape[1:]
    if not isinstance(batches, Generated):
        return np.asarray(batches[number])
    size = math.prod(shape)
    return np.asarray(batches.function(number * size + np.arange(size)), batches.dtype).reshape(
        shape
    )


@dataclass(eq=False)
class Variable:
    """The storage behind a tensor and all its views."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    graph: Any = field(default=None, repr=False)  # that it belongs to
    chips: tuple[int, ...] = (0,)  # those in use when it was made, which are its default home
    values: Any = None  # of an input
    is_resident: bool = False  # it stays on its tiles for the whole program
    is_written: bool = False  # by any step so far
    is_derived: bool = False  # an operation or `map_like` gives it its mapping
    first_use: int | None = None  # the first of the graph's operations that may decide its mapping
    mapped: list[tuple[np.ndarray, Boxes]] = field(default_factory=list)  # by `graph.map`
    placement: Placement | None = None  # once it is final

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_open(self) -> bool:
        """Whether nothing has given it a mapping yet."""
        return not self.mapped and not self.is_derived and self.placement is None

    @property
    def layout(self) -> Layout:
        """Its mapping, in the machine's tile numbers. Asking for it makes it final."""
        if self.placement is None:
            self.graph.settle(self)
        assert self.placement is not None
        return self.placement.on_machine

    def element(self, index: int) -> str:
        return f"{self.name}{[int(k) for k in np.unravel_index(index, self.shape)]}"

    def map(self, tile: np.ndarray, index: Boxes) -> None:
        if self.is_derived or self.placement is not None:
            raise TileflowError(
                f"{self.name!r} already has its tile mapping; copy it to a new tensor to move it"
            )
        self.mapped.append((tile, index))

    def mapped_layout(self) -> Layout:
        """The layout that the calls of `map` add up to. It must give each element one home."""
        tiles, parts = zip(*self.mapped, strict=True)
        tile, index = np.concatenate(tiles), Boxes.concatenate(parts)
        not_empty = np.flatnonzero(index.size)
        order = not_empty[np.argsort(tile[not_empty], kind="stable")]
        tile, index = tile[order], index[order]
        if found := clash(index):
            first, second, element = found
            raise TileflowError(
                f"{self.element(element)} is mapped twice: to tiles {tile[[first, second]]}"
            )
        if missing := self.size - index.size.sum():
            raise TileflowError(
                f"{missing:,} of the {self.size:,} elements of {self.name!r} are mapped to no tile"
            )
        return Layout(tile, index)
