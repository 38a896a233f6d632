"""Folded arrays as xarray variables that expand when they are read, and the way back.

A variable takes one of three forms, by its size. A small one is a NumPy array. One that a release
could have held acts as a NumPy array, but expands only when it is read. A larger one is a Dask
array, so that a reduction takes it a chunk at a time.
"""

import math
import uuid
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from tileflow.folded import Folded, Lifetimes

Source = Folded | Lifetimes

MOST_EAGER_VALUES = 2**15  # in a variable that is expanded at once
MOST_PLAIN_TILE_STEPS = 2**26  # steps times tiles, as far as release 0.1.0 went
MOST_PLAIN_LIVE_VALUES = 2**28  # steps times tensors
CHUNK_VALUES = 2**22
CHUNK_WIDTH = 2048  # tiles or tensors: a list of a few expands only the chunks that hold them
_SOURCE = "tileflow_source"  # in a Dask variable's encoding: the array's name, and its source


def is_large(steps: int, tiles: int) -> bool:
    """Whether a profile is too large to hold or to store as plain arrays."""
    return steps * tiles > MOST_PLAIN_TILE_STEPS


def stays_folded(source: Source, tiles: int) -> bool:
    """Whether a variable of a profile with so many tiles is never expanded as a whole."""
    if isinstance(source, Lifetimes) and math.prod(source.shape) > MOST_PLAIN_LIVE_VALUES:
        return True
    return is_large(source.shape[0], tiles)


def variable(
    dims: Sequence[Hashable], source: Source, attrs: Mapping[Any, Any], tiles: int
) -> xr.Variable:
    """The variable that a source expands to, in a profile with so many tiles."""
    size = math.prod(source.shape)
    if size and stays_folded(source, tiles):
        return _chunked(streamed(dims, source, attrs), source)
    if size <= MOST_EAGER_VALUES:
        return xr.Variable(dims, source.expanded(), attrs)
    return xr.Variable(dims, _LazyArray(_Expander(source)), attrs)


def streamed(dims: Sequence[Hashable], source: Source, attrs: Mapping[Any, Any]) -> xr.Variable:
    """A variable that is only for reading, and keeps nothing that it expands."""
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Expander(source)), attrs)


def source_of(array: xr.Variable) -> Source | None:
    """What a variable expands from, unless it is a selection or its values may have changed."""
    data = array._data
    if isinstance(data, _LazyArray):
        return data.array.source if data.is_whole and data.array.values is None else None
    # Dask gives an array a new name whenever it is selected from, assigned to or computed with.
    name, source = array.encoding.get(_SOURCE, (None, None))
    return source if array.chunks and array.data.name == name else None


def as_folded(array: xr.Variable, chips: int) -> Folded:
    """Any variable along steps and tiles as a `Folded`, expanding a few steps at a time."""
    if array.dims[:2] != ("step", "tile"):
        array = array.transpose("step", "tile", ...)
    source = source_of(array)
    if isinstance(source, Folded) and source.index.shape[1] == chips:
        return source
    if not array.chunks:
        return Folded.viewing(array.values, chips)
    steps = _steps_per_chunk(array.shape)
    blocks = (array[first : first + steps].values for first in range(0, len(array), steps))
    return Folded.from_blocks(blocks, chips)


def _steps_per_chunk(shape: tuple[int, ...]) -> int:
    return max(1, CHUNK_VALUES // math.prod(shape[1:]))


def _chunked(array: xr.Variable, source: Source) -> xr.Variable:
    name = f"profile-{uuid.uuid4().hex}"  # or Dask would hash the whole source for one
    steps, columns, *rest = array.shape
    width = min(columns, CHUNK_WIDTH)
    chunks = _steps_per_chunk((steps, width, *rest)), width, *rest
    array = array.chunk(chunks, from_array_kwargs={"name": name})
    array.encoding[_SOURCE] = name, source
    return array


class _Expander(BackendArray):
    """Expands whatever part of a source xarray asks for, as a backend reads part of a file."""

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.values: np.ndarray | None = None  # once set, these take the place of the source

    def expand(self) -> None:
        if self.values is None:
            self.values = self.source.expanded()

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if self.values is not None:
            return indexing.apply_indexer(indexing.as_indexable(self.values), key)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple[Any, ...]) -> np.ndarray:
        """The key has a number, a slice or an array of numbers for each axis."""
        chosen = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        values = self.source.select(np.atleast_1d(chosen[0]), np.atleast_1d(chosen[1]))
        for axis in range(2, len(chosen)):
            if not np.array_equal(chosen[axis], np.arange(self.shape[axis])):
                values = values.take(np.atleast_1d(chosen[axis]), axis)
        return values.reshape([len(part) for part in chosen if part.ndim])


class _LazyArray(indexing.LazilyIndexedArray):
    """All or part of an `_Expander`, which can be assigned to as a NumPy array can.

    The wrappers that xarray puts around its own backends would not do. With them, a slice is no
    view, and a deep copy can share its values with the original.
    """

    _part: np.ndarray | None = None  # a selection's own values, once they have been read

    @property
    def is_whole(self) -> bool:
        return all(
            isinstance(part, slice) and range(size)[part] == range(size)
            for size, part in zip(self.array.shape, self.key.tuple, strict=True)
        )

    @property
    def _is_view(self) -> bool:
        """In NumPy, numbers and slices give a view, and arrays of numbers a copy."""
        return isinstance(self.key, indexing.BasicIndexer)

    def get_duck_array(self) -> Any:
        if self._is_view and self.is_whole:
            self.array.expand()
        if self._is_view and self.array.values is not None:
            return super().get_duck_array()
        if self._part is None:
            self._part = super().get_duck_array()
        return self._part

    def transpose(self, order: Any) -> Any:
        return self.get_duck_array().transpose(order)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if self._part is None else self._in_memory()[key]

    def _oindex_get(self, key: Any) -> Any:
        if self._part is None and self.array.values is None:
            return super()._oindex_get(key)._detached()
        return self._in_memory().oindex[key]

    def _vindex_get(self, key: Any) -> Any:
        if self._part is None and self.array.values is None:
            return super()._vindex_get(key).get_duck_array()
        return self._in_memory().vindex[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._writable()[key] = value

    def _oindex_set(self, key: Any, value: Any) -> None:
        self._writable().oindex[key] = value

    def _vindex_set(self, key: Any, value: Any) -> None:
        self._writable().vindex[key] = value

    def _detached(self) -> "_LazyArray":
        """The same selection, with values of its own that later assignments do not reach."""
        return _LazyArray(_Expander(self.array.source), self.key)

    def _in_memory(self) -> Any:
        return indexing.as_indexable(self.get_duck_array())

    def _writable(self) -> Any:
        if self._is_view:
            self.array.expand()
        return self._in_memory()
