"""ONNX's GatherElements and GatherND. Each flattens its indices, and is then a lookup of rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.columns import row_major_strides
from tileflow.kernels.indexing import gradients, offsets
from tileflow.kernels.indexing.gather import Gather

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Addressing:
    """How tuples of indices name rows of a matrix. The fields are those of `flat_offsets`."""

    sizes: Shape
    strides: Shape
    places: Shape
    place_strides: Shape


@dataclass(frozen=True)
class Flatten(Operation):
    """The number of the row that each tuple of indices names."""

    addressing: Addressing

    def result(self, indices: Tensor) -> Result:
        return Result(self.name, (indices.size // len(self.addressing.sizes),), np.int32)

    def reference(self, indices: np.ndarray) -> np.ndarray:
        tuples = indices.reshape(-1, len(self.addressing.sizes))
        return offsets.flat_offsets(tuples, np.arange(len(tuples)), **asdict(self.addressing))

    def emit(self, graph: Graph, choice: Choice, indices: Tensor) -> Tensor:
        return _flattened(graph, indices, self.addressing)


class FlatGather(Operation, ABC):
    """A gather in which each tuple of indices names one row of the operand, seen as a matrix."""

    @abstractmethod
    def row_shape(self, x: Shape, indices: Shape) -> Shape:
        """The last axes of the operand, which one tuple takes whole."""

    @abstractmethod
    def result_shape(self, x: Shape, indices: Shape) -> Shape: ...

    @abstractmethod
    def addressing(self, x: Shape, indices: Shape) -> Addressing: ...

    def result(self, x: Tensor, indices: Tensor) -> Result:
        return Result(self.name, self.result_shape(x.shape, indices.shape), x.dtype)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        shapes = [operand.shape for operand in backward.operands]
        flattening = Flatten(self.addressing(*shapes))
        return gradients.of_flat_gather(flattening, self.row_shape(*shapes), backward)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, indices: Tensor) -> Tensor:
        shape = self.result_shape(x.shape, indices.shape)
        if not math.prod(shape):
            return graph.tensor(self.name, shape, x.dtype)
        matrix = x.reshape(-1, math.prod(self.row_shape(x.shape, indices.shape)))
        rows = _flattened(graph, indices, self.addressing(x.shape, indices.shape))
        gathered: Tensor = graph.apply(Gather(axis=0), matrix, rows)
        return gathered.reshape(shape)


@dataclass(frozen=True)
class GatherElements(FlatGather):
    """Each index replaces its own coordinate along `axis`."""

    axis: int

    def row_shape(self, x: Shape, indices: Shape) -> Shape:
        return ()

    def result_shape(self, x: Shape, indices: Shape) -> Shape:
        return indices

    def addressing(self, x: Shape, indices: Shape) -> Addressing:
        strides = _strides(x)
        others = tuple(0 if axis == self.axis else each for axis, each in enumerate(strides))
        return Addressing((x[self.axis],), (strides[self.axis],), indices, others)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        coordinates: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
        coordinates[self.axis] = offsets.checked_indices(indices, x.shape[self.axis])
        return np.asarray(x[tuple(coordinates)])

    def replication(self, chips: int, x: Tensor, indices: Tensor) -> Replication | None:
        if self.axis == 0:
            return Replication(is_cut=(False, True))
        return Replication(is_cut=(True, True)) if x.shape[0] == indices.shape[0] else None


@dataclass(frozen=True)
class GatherNd(FlatGather):
    """The indices end in an axis of coordinates, along the axes after the first `batch_dims`."""

    batch_dims: int

    def row_shape(self, x: Shape, indices: Shape) -> Shape:
        return x[self.batch_dims + indices[-1] :]

    def result_shape(self, x: Shape, indices: Shape) -> Shape:
        return indices[:-1] + self.row_shape(x, indices)

    def addressing(self, x: Shape, indices: Shape) -> Addressing:
        batch, named = self.batch_dims, self.batch_dims + indices[-1]
        strides = _strides(x[:named])
        tuples_in_a_sample = math.prod(indices[batch:-1])
        return Addressing(
            sizes=x[batch:named],
            strides=strides[batch:],
            places=(*indices[:batch], tuples_in_a_sample),
            place_strides=(*strides[:batch], 0),
        )

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        batch = self.batch_dims
        named = offsets.checked_indices(indices, x.shape[batch : batch + indices.shape[-1]])
        samples = np.indices(indices.shape[:-1], sparse=True)[:batch]
        return np.asarray(x[(*samples, *np.moveaxis(named, -1, 0))])

    def replication(self, chips: int, x: Tensor, indices: Tensor) -> Replication | None:
        return Replication(is_cut=(self.batch_dims > 0, True)) if indices.ndim > 1 else None


def _strides(shape: Shape) -> Shape:
    return tuple(row_major_strides(np.array([shape]))[0].tolist())


def _flattened(graph: Graph, indices: Tensor, addressing: Addressing) -> Tensor:
    """Add the step that turns each tuple of indices into the number of a row."""
    tuples = indices.reshape(-1, len(addressing.sizes))
    rows = graph.tensor(f"{indices.name} flattened", tuples.shape[0], np.int32)
    tile, first, count = rows.homes()
    its_tuples = tuples.boxes(first * [1, 0], count * [1, 0] + [0, tuples.shape[1]])
    if graph.may_place(tuples):
        graph.map(its_tuples, tile)
    axes = {name: np.tile(each, (len(tile), 1)) for name, each in asdict(addressing).items()}
    with graph.compute_set(f"flatten {indices.name}") as step:
        written = rows.boxes(first, count)
        step.add(
            offsets.FLATTEN, tile, tuples=its_tuples, offsets=written, first=first[:, 0], **axes
        )
    return rows
