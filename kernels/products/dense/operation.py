"""The kernels `product` and `matmul`, and the operation that both record."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Backward, Candidates, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.grids import remedy, replicas
from tileflow.kernels.products.dense import shapes
from tileflow.kernels.products.dense.candidates import check_partition, dense_candidates
from tileflow.kernels.products.dense.gradients import product_gradients
from tileflow.kernels.products.dense.spreading import spread
from tileflow.kernels.products.dense.work import DenseWork, batch_shape
from tileflow.kernels.products.operands import check_copy_for_each_chip
from tileflow.parameters import Count, Flag, convert

Partition = tuple[Count, Count, Count]


def product(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    *,
    partials: DTypeLike | None = None,
    partition: tuple[int, int, int] | str | None = None,
) -> Tensor:
    """`a @ b`, with the meaning that it has in NumPy. The operator `@` calls this.

    The last two axes are the matrices, and any before them are a batch, which is broadcast. A 1-D
    operand is a vector. Sums are kept as `partials`, by default in the type of the operands.
    `partition` pins the grid of tiles for each product in the batch, as parts of m, k and n.
    """
    return _product(graph, _operation("product", a, b, partials, partition), a, b)


def matmul(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    *,
    partials: DTypeLike | None = None,
    partition: tuple[int, int, int] | str | None = None,
    sharded: bool = False,
) -> Tensor:
    """`a @ b`, for `a` [m, k] and `b` [k, n], or [ipus, k, n] if each chip has a copy of it.

    Operands of any other ranks are multiplied as by `product`, which has the same options. With
    `parallel="data"` the chips divide m. For a `sharded` weight gradient they divide k instead,
    and each ends with a part of the result.
    """
    operation = _operation("matmul", a, b, partials, partition, sharded)
    if a.ndim != 2 or b.ndim not in (2, 3):
        return _product(graph, operation, a, b)
    m, n = shapes.result_shape(a, b)[-2:]
    if b.ndim == 3:
        check_copy_for_each_chip(graph, b)
    graph.expect(m * n * operation.partials.itemsize)
    work = operation.work(graph, a, b)
    replicas(graph, work.grains[work.data_axis])  # refuses too few samples for the chips
    return shapes.labelled_matrix(_apply(graph, operation, a, b), a, b)


@dataclass(frozen=True)
class Matmul(Operation):
    """The product of `a` [..., m, k] and `b` [..., k, n], whose batches are broadcast.

    The operands have one rank, unless `a` is a matrix and `b` has a copy for each chip.
    """

    partials: np.dtype
    partition: tuple[int, int, int] | None
    sharded: bool

    def work(self, graph: Graph, a: Tensor, b: Tensor) -> DenseWork:
        return DenseWork(graph, a, b, self.partials, self.sharded)

    def result(self, a: Tensor, b: Tensor) -> Result:
        return Result("product", (*batch_shape(a, b), a.shape[-2], b.shape[-1]), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a @ (b[0] if b.ndim > a.ndim else b))

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return product_gradients(self, backward)

    def replication(self, chips: int, a: Tensor, b: Tensor) -> Replication | None:
        if batch := batch_shape(a, b):
            is_cut = a.shape[0] == batch[0], b.shape[0] == batch[0]
            return Replication(is_cut, is_preferred=True)
        if self.sharded:
            return None
        return Replication(is_cut=(True, b.ndim > a.ndim))

    def candidates(self, graph: Graph, a: Tensor, b: Tensor) -> Candidates:
        return dense_candidates(self.work(graph, a, b), self.partition)

    def emit(self, graph: Graph, choice: Choice, a: Tensor, b: Tensor) -> Tensor:
        advice, is_pinned = remedy(partition=self.partition), self.partition is not None
        return spread(self.work(graph, a, b), choice, advice, is_pinned)


def _operation(
    name: str, a: Tensor, b: Tensor, partials: object, partition: object, sharded: bool = False
) -> Matmul:
    return Matmul(
        partials=partial_type(name, partials, a, b),
        partition=convert("partition", partition, Partition | None),
        sharded=bool(convert("sharded", sharded, Flag)),
    )


def _product(graph: Graph, operation: Matmul, a: Tensor, b: Tensor) -> Tensor:
    shape = shapes.result_shape(a, b)
    graph.expect(math.prod(shape) * operation.partials.itemsize)
    result = _apply(graph, operation, *shapes.as_batches(a, b))
    return shapes.labelled_product(result.reshape(shape), a, b)


def _apply(graph: Graph, operation: Matmul, a: Tensor, b: Tensor) -> Tensor:
    if operation.partition:
        check_partition(operation.work(graph, a, b), operation.partition)
    result: Tensor = graph.apply(operation, a, b)
    return result
