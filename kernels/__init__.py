"""Operations. Each has its arithmetic, its cycle count and its spreading over tiles."""

from tileflow.kernels import rearrangement as rearrangement  # `graph.copy` looks it up here
from tileflow.kernels.convolution.operation import convolution
from tileflow.kernels.depthwise.operation import conv, conv_grad_input, conv_grad_weight
from tileflow.kernels.dynamic.layer import DynamicLayer
from tileflow.kernels.elementwise.kernels import (
    absolute,
    ceil,
    clip,
    cos,
    equal,
    erf,
    exp,
    floor,
    gelu,
    greater_equal,
    hard_sigmoid,
    hard_swish,
    is_nan,
    leaky_relu,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    negative,
    not_equal,
    power,
    reciprocal,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    swish,
    tanh,
    where,
)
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
from tileflow.kernels.elementwise.user_codelets import spread
from tileflow.kernels.gradw.operation import sparse_gradw
from tileflow.kernels.indexing.kernels import (
    broadcast_to,
    concatenate,
    gather,
    gather_elements,
    gather_nd,
    pad,
    slice,
)
from tileflow.kernels.masks import block_mask
from tileflow.kernels.pooling.operation import average_pool, max_pool
from tileflow.kernels.products.dense.operation import matmul, product
from tileflow.kernels.products.sparse.operation import sparse_matmul
from tileflow.kernels.random.operation import dropout
from tileflow.kernels.reduction.collectives import all_gather, all_reduce, reduce_scatter
from tileflow.kernels.reduction.operation import sum
from tileflow.kernels.scaled.operation import scaled_add
from tileflow.kernels.statistics.kernels import (
    batch_norm,
    batch_statistics_norm,
    group_norm,
    layer_norm,
    log_softmax,
    reduce,
    rms_norm,
    softmax,
)
from tileflow.kernels.statistics.losses import cross_entropy, mean_squared_error
from tileflow.kernels.transpose import block_transpose

__all__ = [
    "DynamicLayer", "absolute", "add", "all_gather", "all_reduce", "average_pool", "batch_norm",
    "batch_statistics_norm", "block_mask", "block_transpose", "broadcast_to", "cast", "ceil",
    "clip", "concatenate", "conv", "conv_grad_input", "conv_grad_weight", "convolution", "cos",
    "cross_entropy", "divide", "dropout", "equal", "erf", "exp", "fill", "floor", "gather",
    "gather_elements", "gather_nd", "gelu", "greater", "greater_equal", "group_norm",
    "hard_sigmoid", "hard_swish", "is_nan", "layer_norm", "leaky_relu", "less", "less_equal", "log",
    "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "max_pool",
    "maximum", "mean_squared_error", "minimum", "multiply", "negative", "not_equal", "pad", "power",
    "product", "reciprocal", "reduce", "reduce_scatter", "relu", "rms_norm", "rsqrt", "scaled_add",
    "sigmoid", "sign", "sin", "slice", "softmax", "sparse_gradw", "sparse_matmul", "spread", "sqrt",
    "square", "subtract", "sum", "swish", "tanh", "where",
]  # fmt: skip
