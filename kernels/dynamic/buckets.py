"""Tensors that have a row for each bucket."""

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Field, Graph, Regions, Tensor
from tileflow.kernels.dynamic.partitions import Seating


def rows_of(tensor: Tensor, first: np.ndarray, count: int = 1) -> Regions:
    """So many entries along a tensor's first axis, from each of `first` on."""
    start = np.zeros((len(first), tensor.ndim), np.int64)
    start[:, 0] = first
    return tensor.boxes(start, (count, *tensor.shape[1:]))


def known_rows(values: np.ndarray, first: np.ndarray, count: int = 1) -> Field:
    """The same of a matrix on the host, as the field that vertices would see."""
    shape = np.broadcast_to([count, values.shape[1]], (len(first), 2))
    return Field(values.ravel(), first * values.shape[1], shape, np.arange(len(first) + 1))


def home_buckets(graph: Graph, seating: Seating, *tensors: Tensor) -> None:
    """Put each bucket on its own tile, in those of the tensors that have no mapping yet."""
    for tensor in tensors:
        if graph.may_place(tensor):
            graph.map(rows_of(tensor, seating.bucket()), seating.tile)


def new_buckets(
    graph: Graph, seating: Seating, name: str, shape: tuple[int, ...], dtype: DTypeLike
) -> Tensor:
    """A tensor with an entry of some shape on each tile."""
    tensor = graph.tensor(name, (len(seating.tile), *shape), dtype)
    graph.map(rows_of(tensor, seating.bucket()), seating.tile)
    return tensor


def like_buckets(graph: Graph, seating: Seating, like: Tensor, word: str = "on its way") -> Tensor:
    return new_buckets(graph, seating, f"{like.name} {word}", like.shape[1:], like.dtype)
