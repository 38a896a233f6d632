"""`spread`: a user's one-vertex codelet on every tile that holds a tensor, and on all workers."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileflow import Choice, Codelet, Graph, Occasion, Operation, Replication, Tensor, TileflowError
from tileflow.columns import split_bounds, total
from tileflow.kernels.arguments import check_labels, check_same_shape
from tileflow.kernels.elementwise.shares import Sharing
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.vectors import VECTOR_BYTES, first_placed, on_tiles_of, shares_elements
from tileflow.parameters import convert

WORD_BYTES = 4  # the least that a worker can store


def spread(graph: Graph, codelet: Codelet, *, whole_rows: bool = False, **fields: Any) -> None:
    """Run a one-worker codelet over whole tensors, on all the tiles and workers that hold them.

    Tensors of the same shape are cut alike, and each vertex sees its piece of each as a flat array.
    The pieces follow the mapping of the first tensor that is written, or if that has none yet, of
    the first that has one. One-element tensors and plain values go whole to every vertex.

    With `whole_rows`, the last axis is never cut, and a vertex sees arrays of [rows, width]. The
    tensors may then differ in width, and one with fewer axes, such as a bias, goes whole.

    The float64 reference calls the function once, on all the elements.
    """
    if not isinstance(codelet, Codelet):
        raise TileflowError(f"spread needs a codelet, as @tileflow.codelet makes, not {codelet!r}")
    whole_rows = convert("whole_rows", whole_rows, bool)
    tensors = _written_first(codelet, fields)
    cut = _fields_to_cut(codelet, tensors, whole_rows)
    values = tuple(_Plain.of(name, fields[name]) for name in fields if name not in tensors)
    graph.apply(Spread(codelet, tuple(tensors), cut, values, whole_rows), *tensors.values())


def _written_first(codelet: Codelet, fields: dict[str, Any]) -> dict[str, Tensor]:
    """The fields that are tensors, beginning with those that the codelet writes."""
    written = codelet.writes + codelet.updates
    if not written:
        raise TileflowError(f"{codelet.name} writes no field, so there is nothing to spread")
    for name in written:
        if not isinstance(fields.get(name), Tensor):
            raise TileflowError(f"{codelet.name} needs a tensor for its field {name!r}")
    tensors = {name: value for name, value in fields.items() if isinstance(value, Tensor)}
    return {name: tensors[name] for name in sorted(tensors, key=lambda name: name not in written)}


def _fields_to_cut(
    codelet: Codelet, tensors: dict[str, Tensor], whole_rows: bool
) -> tuple[str, ...]:
    """The names of the tensors that are cut, once their shapes are known to agree."""
    first = next(iter(tensors.values()))
    if whole_rows and not first.ndim:
        raise TileflowError(f"{first!r} has no rows to keep whole")
    cut = []
    for name, tensor in tensors.items():
        is_scalar = tensor.size == 1 and tensor.shape != first.shape
        is_small = is_scalar or (whole_rows and tensor.ndim < first.ndim)
        if is_small and name not in codelet.writes + codelet.updates:
            continue
        if not whole_rows:
            check_same_shape(first, tensor)
        elif (tensor.ndim, tensor.shape[:-1]) != (first.ndim, first.shape[:-1]):
            raise TileflowError(f"{first!r} and {tensor!r} may differ only in their last axis")
        elif first.size and not tensor.size:
            raise TileflowError(f"the rows of {tensor!r} are empty")
        check_labels(first, tensor)
        cut.append(name)
    return tuple(cut)


@dataclass(frozen=True)
class _Plain:
    """A plain value or array, in a form that can be hashed."""

    name: str
    content: bytes
    dtype: np.dtype
    shape: tuple[int, ...]

    @staticmethod
    def of(name: str, value: Any) -> "_Plain":
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.hasobject:
            raise TileflowError(f"{name} must be a tensor, a number or an array, not {value!r}")
        return _Plain(name, array.tobytes(), array.dtype, array.shape)

    def array(self) -> np.ndarray:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Spread(Operation):
    """Its operands are the codelet's tensor fields, beginning with those that it writes."""

    codelet: Codelet = field(repr=False)
    names: tuple[str, ...]  # of the operands
    cut: tuple[str, ...]  # those that are cut, while the others go whole to every vertex
    values: tuple[_Plain, ...]
    whole_rows: bool

    @property
    def name(self) -> str:
        return self.codelet.name

    @property
    def updated(self) -> Sequence[int]:
        return range(len({*self.codelet.writes, *self.codelet.updates}))

    def replication(self, chips: int, *tensors: Tensor) -> Replication | None:
        if self.whole_rows and tensors[0].ndim == 1:
            return None
        return Replication(is_cut=tuple(name in self.cut for name in self.names))

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        function = self.codelet.function
        parameters = inspect.signature(function).parameters.keys() if function else set()
        if function is None or {"tile", "worker"} & parameters:
            raise NotImplementedError  # what it does depends on the machine
        if not arrays[0].size:
            return
        arguments: dict[str, Any] = {}
        if "iteration" in parameters:
            arguments["iteration"] = occasion.iteration
        for value in self.values:
            arguments[value.name] = value.array() if value.shape else value.array().item()
        for name, array in zip(self.names, arrays, strict=True):
            shape = (-1, *self._unit(array)) if name in self.cut else array.shape or (1,)
            arguments[name] = np.array(array, order="C").reshape(shape)
        function(**arguments)
        for place in self.updated:
            arrays[place][...] = arguments[self.names[place]].reshape(arrays[place].shape)

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> None:
        if not operands[0].size:
            return
        tensors = dict(zip(self.names, operands, strict=True))
        cut = {name: tensors[name] for name in self.cut}
        home = first_placed(graph, list(cut.values()))
        if self.whole_rows:
            tile, fields = _on_tiles_of_rows(graph, home, cut)
        else:
            for name in self.cut:
                if name not in self.codelet.writes + self.codelet.updates:
                    cut[name] = tensors[name] = readable_beside(graph, cut[name], home)
            tile, fields = on_tiles_of(graph, home, **cut)
        for name, tensor in tensors.items():
            fields.setdefault(name, tensor if tensor.ndim else tensor[None])
        for value in self.values:
            fields[value.name] = np.broadcast_to(value.array(), (len(tile), *value.shape))
        with graph.compute_set(self.codelet.name) as step:
            step.add(self._six_worker_codelet(tensors), tile, **fields)

    def _six_worker_codelet(self, tensors: dict[str, Tensor]) -> Codelet:
        units = {name: self._unit(tensors[name]) for name in self.cut}
        written = {self.names[place]: tensors[self.names[place]] for place in self.updated}
        # Flat pieces begin at whole vectors. Rows need only keep the workers' stores apart.
        alignment, aligned = (WORD_BYTES, written) if self.whole_rows else (VECTOR_BYTES, units)
        unit_bytes = [math.prod(units[name]) * tensors[name].dtype.itemsize for name in aligned]
        grain = alignment // math.gcd(alignment, *unit_bytes)
        copied = tuple(
            name
            for name, tensor in tensors.items()
            if name not in written and any(shares_elements(tensor, x) for x in written.values())
        )
        return Sharing(self.codelet, tuple(units.items()), grain).codelet(copied)

    def _unit(self, tensor: Tensor | np.ndarray) -> tuple[int, ...]:
        """The shape of what cannot be cut: a row, or an element."""
        return tensor.shape[-1:] if self.whole_rows else ()


def _on_tiles_of_rows(
    graph: Graph, home: Tensor, tensors: dict[str, Tensor]
) -> tuple[np.ndarray, dict[str, Any]]:
    """As `on_tiles_of`, but each tile gets whole rows of every tensor."""
    tile, start, shape = _row_homes(graph, home)
    tiles, counts = np.unique(tile, return_counts=True)
    fields = {}
    for name, tensor in tensors.items():
        shape[:, -1] = tensor.shape[-1]
        regions = tensor.boxes(start, shape)
        if graph.may_place(tensor):
            graph.map(regions, tile)
        fields[name] = regions.grouped(counts)
    return tiles, fields


def _row_homes(graph: Graph, home: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tile, start and shape of boxes of the first column, which say where each row goes.

    A row goes to the tile that has its first element. If that would crowd the rows on a few of the
    tiles, or the tensor has no mapping, they are dealt evenly.
    """
    tiles, width = graph.target.total_tiles, home.shape[-1]
    first_column = home[..., :1]
    if not graph.may_place(home):
        home_tile, _, home_shape = home.homes()
        tile, start, shape = first_column.homes()
        most_elements = total(home_tile, home_shape.prod(axis=1), tiles).max()
        most_rows = total(tile, shape.prod(axis=1), tiles).max()
        if (most_rows - 1) * width <= most_elements:
            return tile, start, shape
    # No step uses this tensor. It only turns runs of rows into boxes.
    rows = graph.tensor("rows", first_column.shape, np.uint8)
    bounds = split_bounds(rows.size, min(tiles, rows.size))[:, None]
    graph.map(rows.reshape(-1).boxes(bounds[:-1], np.diff(bounds, axis=0)), range(len(bounds) - 1))
    return rows.homes()
