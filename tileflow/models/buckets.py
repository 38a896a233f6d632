"""Buckets: tensors packed side by side, so that one collective serves many of them.

A tensor first becomes a *strip*: a matrix with a row on each tile of its chip, which has the
elements in the order in which they lie in memory, and then zeros. That order saves a rearrangement,
and elementwise work does not depend on it. A *bucket* is so many columns of some strips.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Choice, Graph, Occasion, Operation, Regions, Result, Tensor
from tileflow.columns import ceil_div, expand
from tileflow.compiler.home_copies import CLEAR, MOVE, add_moves, homes_of
from tileflow.graph.boxes import Boxes

GRAIN = 2  # columns, so that every part of a row is whole words


def strip_columns(size: int, tiles: int) -> int:
    return int(ceil_div(size, tiles * GRAIN)) * GRAIN


@dataclass(frozen=True)
class ToStrip(Operation):
    """Its operand is a whole tensor."""

    tiles: int

    def result(self, x: Tensor) -> Result:
        return Result("strip", (self.tiles, strip_columns(x.size, self.tiles)), x.dtype)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> np.ndarray:
        (x,), strip = arrays, np.zeros(occasion.result.size)
        strip[: x.size] = x.ravel()[_indices_by_address(occasion.operands[0])]
        return strip.reshape(occasion.result.shape)

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        tile, homes = homes_of(x)
        flat, stretches = _in_memory_order(graph, x)
        strip = _with_row_on_each_tile(graph, "strip", self.result(x).shape, x.dtype)
        with graph.compute_set(f"flatten {x.name}") as step:
            add_moves(step, MOVE, tile, source=homes, destination=stretches)
        graph.copy(flat, strip.reshape(-1)[: x.size], f"spread {x.name}", method="plain")
        if strip.size > x.size:
            padding_tile, padding, _ = strip.reshape(-1)[x.size :].alongside(
                strip.reshape(-1)[x.size :]
            )
            with graph.compute_set(f"pad {x.name}") as step:
                add_moves(step, CLEAR, padding_tile, destination=padding)
        return strip


@dataclass(frozen=True)
class FromStrip(Operation):
    """It overwrites a whole tensor with its strip."""

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        x, strip = arrays
        x.flat[_indices_by_address(occasion.operands[0])] = strip.ravel()[: x.size]

    def emit(self, graph: Graph, choice: Choice, x: Tensor, strip: Tensor) -> None:
        tile, homes = homes_of(x)
        stretches = Regions(strip.variable, _addresses(x))
        with graph.compute_set(f"unpack {x.name}") as step:
            add_moves(step, MOVE, tile, source=stretches, destination=homes)


def _addresses(x: Tensor) -> Boxes:
    """Those of each home, as one run."""
    address = x.variable.layout.address
    return Boxes.packed(address.offset, address.size[:, None])


def _in_memory_order(graph: Graph, x: Tensor) -> tuple[Tensor, Regions]:
    """A vector whose indices are a tensor's addresses, and the stretch of it for each home."""
    flat = graph.tensor("flat", x.size, x.dtype)
    stretches = Regions(flat.variable, _addresses(x))
    graph.map(stretches, x.variable.layout.tile)
    return flat, stretches


def _indices_by_address(x: Tensor) -> np.ndarray:
    homes = x.variable.layout.index
    home, place = expand(homes.size)
    index = homes.offset[home]
    for axis in reversed(range(homes.rank)):
        place, along = np.divmod(place, homes.shape[home, axis])
        index += along * homes.strides[home, axis]
    return index


@dataclass(frozen=True)
class ToBucket(Operation):
    """Its operands are some columns of strips. It puts them side by side, and then zeros."""

    columns: int

    def result(self, *parts: Tensor) -> Result:
        return Result("bucket", (parts[0].shape[0], self.columns), parts[0].dtype)

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        joined = np.hstack(parts)
        return np.pad(joined, [(0, 0), (0, self.columns - joined.shape[1])])

    def emit(self, graph: Graph, choice: Choice, *parts: Tensor) -> Tensor:
        bucket = _with_row_on_each_tile(graph, "bucket", self.result(*parts).shape, parts[0].dtype)
        *places, padding = _side_by_side(bucket, parts)
        tile = np.arange(bucket.shape[0])
        with graph.compute_set("pack bucket") as step:
            for part, place in zip(parts, places, strict=True):
                step.add(MOVE, tile, source=_rows(part), destination=_rows(place))
            if padding.size:
                step.add(CLEAR, tile, destination=_rows(padding))
        return bucket


@dataclass(frozen=True)
class FromBucket(Operation):
    """It overwrites so many parts of strips, which are its first operands, from its last."""

    parts: int

    @property
    def updated(self) -> Sequence[int]:
        return range(self.parts)

    def reference(self, *arrays: np.ndarray) -> None:
        *parts, bucket = arrays
        places = np.hsplit(bucket, np.cumsum([part.shape[1] for part in parts]))
        for part, place in zip(parts, places, strict=False):
            part[...] = place

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> None:
        *parts, bucket = operands
        tile = np.arange(bucket.shape[0])
        with graph.compute_set("unpack bucket") as step:
            for part, place in zip(parts, _side_by_side(bucket, parts), strict=False):
                step.add(MOVE, tile, source=_rows(place), destination=_rows(part))


def _side_by_side(bucket: Tensor, parts: Sequence[Tensor]) -> list[Tensor]:
    """The columns of a bucket that each part has, and then those that are left."""
    stops = np.cumsum([part.shape[1] for part in parts]).tolist()
    return [bucket[:, a:b] for a, b in zip([0, *stops], [*stops, None], strict=True)]


def _rows(matrix: Tensor) -> Regions:
    rows, columns = matrix.shape
    offset = matrix.offset + np.arange(rows) * matrix.strides[0]
    return Regions(matrix.variable, Boxes.packed(offset, np.full((rows, 1), columns)))


def _with_row_on_each_tile(
    graph: Graph, name: str, shape: tuple[int, ...], dtype: np.dtype
) -> Tensor:
    matrix = graph.tensor(name, shape, dtype)
    graph.map(_rows(matrix), np.arange(shape[0]))
    return matrix
