"""A model's inputs: their sizes, the arrays that were given for them, and random ones."""

import math
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Generated, TileflowError, TileflowWarning
from tileflow.casting import as_array, cast
from tileflow.models.constants import HALF_MAX, Constant, rounded


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    dtype: np.dtype | None
    dims: tuple[int | str, ...] | None  # a size, a symbol, or "" for a size that is left open

    @property
    def label(self) -> str:
        """Its name in tileflow, where a slash would mean a group."""
        return self.name.replace("/", ".")


def given_array(name: str, values: Any, dims: Sequence[int | str] | None = None) -> np.ndarray:
    """Unlike other inputs, a model's may be empty. One labelled with `dims` is turned to them."""
    if dims and sorted(getattr(values, "dims", ()), key=str) == sorted(dims, key=str):
        values = values.transpose(*dims)
    is_empty = isinstance(values, np.ndarray) and not values.size
    return values if is_empty else np.asarray(as_array(name, values))


def with_batch(name: str, array: np.ndarray, batch: int) -> np.ndarray:
    """The first so many samples of an input, which start again if they run out."""
    if len(array) in (0, batch):
        return array
    how = "the others are left out" if len(array) > batch else "they are repeated"
    message = f"batch={batch}, but {name} has {len(array):,} samples, so {how}"
    warnings.warn(message, TileflowWarning, stacklevel=2)
    return array[np.arange(batch) % len(array)]


class InputSizes:
    """The shape of each input. A symbol's size comes from a parameter, or the inputs, or is 1."""

    def __init__(
        self,
        ports: list[Port],
        arrays: Mapping[str, np.ndarray],
        batch: int | None,
        symbols: Mapping[str, int],
    ) -> None:
        self.batch_symbol = batch_symbol(ports)
        self.symbols = dict(symbols)
        if batch and self.batch_symbol is not None:
            self._learn(self.batch_symbol, batch, "batch")
        for port in ports:
            if port.label in arrays:
                self._check(port, arrays[port.label].shape, is_batch_fixed=bool(batch))
        self.shapes = {port.name: self._shape(port, arrays.get(port.label)) for port in ports}
        first_sizes = (shape[0] for shape in self.shapes.values() if shape)
        self.batch = self.symbols.get(self.batch_symbol or "") or next(first_sizes, None)
        if batch and batch != self.batch:
            raise TileflowError(
                f"batch={batch}, but the model's inputs have no symbolic first dimension; export "
                "it with a dynamic batch"
            )

    def is_batched(self, port: Port) -> bool:
        return bool(port.dims and port.dims[0] == self.batch_symbol)

    def _learn(self, symbol: str, size: int, source: str) -> None:
        if self.symbols.setdefault(symbol, size) != size:
            raise TileflowError(
                f"the shapes do not match: {symbol or 'the batch'} is {self.symbols[symbol]}, but "
                f"{size} in {source}"
            )

    def _check(self, port: Port, shape: tuple[int, ...], is_batch_fixed: bool) -> None:
        if port.dims is None:
            return
        pairs = list(zip(port.dims, shape, strict=False))
        if len(shape) != len(port.dims) or any(type(dim) is int and dim != n for dim, n in pairs):
            declared = ", ".join(str(dim) or "?" for dim in port.dims)
            raise TileflowError(f"{port.label} must be [{declared}], not {list(shape)}")
        for axis, (dim, size) in enumerate(pairs):
            is_batch = axis == 0 and self.is_batched(port)
            if isinstance(dim, str) and (not is_batch_fixed if is_batch else dim):
                self._learn(dim, size, port.label)

    def _shape(self, port: Port, array: np.ndarray | None) -> tuple[int, ...]:
        if port.dims is None:
            if array is None:
                raise TileflowError(f"the model gives {port.label} no shape, so give that input")
            return array.shape
        shape = [1] * len(port.dims) if array is None else list(array.shape)
        for axis, dim in enumerate(port.dims):
            if isinstance(dim, int):
                shape[axis] = dim
            elif dim or (axis == 0 and self.is_batched(port)):
                shape[axis] = self.symbols.setdefault(dim, 1)
        return tuple(shape)


def batch_symbol(ports: list[Port]) -> str | None:
    """That of the first input whose first dimension is symbolic."""
    first_dims = (port.dims[0] for port in ports if port.dims)
    return next((dim for dim in first_dims if isinstance(dim, str)), None)


def as_held(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        held = np.asarray(cast(name, array, dtype))
        # A tile would take an infinite half, as in a mask, for NaN.
        return np.asarray(np.clip(held, -HALF_MAX, HALF_MAX)) if dtype == np.float16 else held
    try:
        if dtype.kind == "b" and not np.isin(array, (0, 1)).all():
            raise TileflowError("it has values other than 0 and 1")
        if array.dtype.kind == "f" and (array != np.round(array)).any():
            raise TileflowError("it has numbers that are not whole")
        return rounded(name, dtype, array)
    except TileflowError as error:
        raise TileflowError(f"{name} cannot be held as {dtype}: {error}") from None


def checked(name: str, array: np.ndarray, dtype: np.dtype, limit: int | None) -> Constant:
    """A given input as the tiles hold it. Indices must be below their `limit`."""
    if limit is not None:
        _check_indices(name, array, limit)
    return Constant.of(as_held(name, array, dtype))


@dataclass(frozen=True)
class Batches:
    """What the host streams of one input."""

    name: str
    shape: tuple[int, ...]  # [turn, sample, ...]
    dtype: np.dtype
    limit: int | None

    def cycled(self, samples: Constant) -> Generated:
        """From samples that start again when they run out."""
        if not samples.size:
            raise TileflowError(f"{self.name} has no samples")
        return Generated(self.shape, self.dtype, partial(_wrapped, samples))

    def anew(self, values: Any) -> dict[str, Generated]:
        """The same from the samples that a later run of the plan is given."""
        array = given_array(self.name, values)
        if not array.ndim or array.shape[1:] != self.shape[2:]:
            wanted = ["samples", *self.shape[2:]]
            raise TileflowError(f"{self.name} must be {wanted}, not {list(array.shape)}")
        return {self.name: self.cycled(checked(self.name, array, self.dtype, self.limit))}


def _wrapped(samples: Constant, indices: np.ndarray) -> np.ndarray:
    return samples.array().take(indices % samples.size)


def _check_indices(name: str, array: np.ndarray, limit: int) -> None:
    if (outside := (array < -limit) | (array >= limit)).any():
        place = [int(k) for k in np.argwhere(outside)[0]]
        raise TileflowError(
            f"the index {name}{place} is {array[outside][0]}, which is out of range for a table "
            f"of {limit:,} entries"
        )


def random_input(
    name: str, shape: tuple[int, ...], dtype: np.dtype, seed: int, limit: int | None = None
) -> Constant:
    """Normal floats, indices below their `limit`, or any bytes. Masks and the like are all ones."""

    def draw() -> np.ndarray:
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        if dtype.kind == "f":
            return rng.standard_normal(math.prod(shape), np.float32).reshape(shape)
        if limit or dtype == np.uint8:
            return rng.integers(limit or 256, size=shape)
        return np.ones(shape, dtype)

    return Constant(shape, dtype, draw, is_random=True, is_kept=True)
