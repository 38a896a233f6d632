"""Operations. Each has its arithmetic, its cycle count and its spreading over tiles."""

from tileflow.kernels import rearrangement as rearrangement  # `graph.copy` looks it up here
from tileflow.kernels.depthwise.operation import conv, conv_grad_input, conv_grad_weight
from tileflow.kernels.dynamic.layer import DynamicLayer
from tileflow.kernels.elementwise.operation import (
    add,
    cast,
    divide,
    fill,
    greater,
    multiply,
    relu,
    subtract,
)
from tileflow.kernels.elementwise.spread import spread
from tileflow.kernels.gradw.operation import sparse_gradw
from tileflow.kernels.masks import block_mask
from tileflow.kernels.products.dense.operation import matmul, product
from tileflow.kernels.products.sparse.operation import sparse_matmul
from tileflow.kernels.random.operation import dropout
from tileflow.kernels.reduction.collectives import all_gather, all_reduce, reduce_scatter
from tileflow.kernels.reduction.operation import sum
from tileflow.kernels.scaled.operation import scaled_add
from tileflow.kernels.transpose import block_transpose

__all__ = [
    "DynamicLayer",
    "add", "all_gather", "all_reduce", "block_mask", "block_transpose", "cast", "conv",
    "conv_grad_input", "conv_grad_weight", "divide", "dropout", "fill", "greater", "matmul",
    "multiply", "product", "reduce_scatter", "relu", "scaled_add", "sparse_gradw", "sparse_matmul",
    "spread", "subtract", "sum",
]  # fmt: skip
