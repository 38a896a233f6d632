"""The xarray labels of inputs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from tileflow.errors import TileflowError

# In a file, these attributes would say how the values are encoded.
_ENCODING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "calendar", "dtype"}


def storable(coords: Mapping[Any, Any]) -> dict[str, Any]:
    """Coordinates as netCDF and Zarr can keep them. What they cannot keep becomes text."""
    kept = {}
    for name, coord in coords.items():
        values = np.asarray(coord.data, object if hasattr(coord.dtype, "tz") else None)
        if isinstance(next(values.flat, 0), tuple):  # a MultiIndex, whose levels are there too
            continue
        if values.dtype.hasobject:
            values = np.array([*map(str, values.flat)], object).reshape(values.shape)
        attrs = {}
        for key, value in coord.attrs.items():
            encodes = key in _ENCODING or " since " in str(value)
            is_number = type(value) in (int, float) or isinstance(value, np.number)
            attrs[f"source_{key}" if encodes else key] = value if is_number else str(value)
        kept[str(name)] = coord.dims, values, attrs
    return kept


def check_aligned(a: Any, b: Any) -> None:
    """Tensors meet by position, so where they share a dimension, their labels must agree."""
    for dim in {*(a.dims or ())} & {*(b.dims or ())}:
        if a.dims.index(dim) != b.dims.index(dim):
            raise TileflowError(f"{a!r} is {a.dims} and {b!r} is {b.dims}: transpose one")
        both_labelled = dim in a.coords and dim in b.coords
        if both_labelled and not np.array_equal(a.coords[dim][1], b.coords[dim][1]):
            raise TileflowError(f"{a!r} and {b!r} have other labels along {dim}: align them first")


class Deferred:
    """A coordinate that depends on a tile mapping, and so is worked out only when it is read."""

    ndim = 1

    def __init__(self, compute: Callable[[], np.ndarray]) -> None:
        self._compute = cache(compute)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._compute(), dtype)

    def __getitem__(self, key: Any) -> Any:
        """A part of the coordinate, which is deferred too."""
        return self._compute()[key]

    def __len__(self) -> int:
        return len(self._compute())


def resolved(coords: Mapping[str, Any]) -> dict[str, Any]:
    """Coordinates with the deferred ones worked out."""
    return {
        name: (dims, np.asarray(values) if isinstance(values, Deferred) else values, *attrs)
        for name, (dims, values, *attrs) in coords.items()
    }
