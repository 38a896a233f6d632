"""The elementwise operators, and the matrix products."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.models.operators.calls import NodeCall, operator
from tileflow.models.orders import StorageOrder

# Each operator's kernel, and the attributes that it passes on with their defaults.
KERNELS: dict[str, tuple[str, dict[str, float]]] = {
    "Abs": ("absolute", {}),
    "Add": ("add", {}),
    "And": ("logical_and", {}),
    "Ceil": ("ceil", {}),
    "Cos": ("cos", {}),
    "Div": ("divide", {}),
    "Equal": ("equal", {}),
    "Erf": ("erf", {}),
    "Exp": ("exp", {}),
    "Floor": ("floor", {}),
    "Greater": ("greater", {}),
    "GreaterOrEqual": ("greater_equal", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "IsNaN": ("is_nan", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Less": ("less", {}),
    "LessOrEqual": ("less_equal", {}),
    "Log": ("log", {}),
    "Mul": ("multiply", {}),
    "Neg": ("negative", {}),
    "Not": ("logical_not", {}),
    "Or": ("logical_or", {}),
    "Reciprocal": ("reciprocal", {}),
    "Relu": ("relu", {}),
    "Sigmoid": ("sigmoid", {}),
    "Sign": ("sign", {}),
    "Sin": ("sin", {}),
    "Sqrt": ("sqrt", {}),
    "Sub": ("subtract", {}),
    "Tanh": ("tanh", {}),
    "Xor": ("logical_xor", {}),
}
OF_ANY_NUMBER = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


def elementwise(function: Callable[..., Tensor], shape: tuple[int, ...], *operands: Any) -> Tensor:
    """`function(*operands)`, worked in the order in which its largest operand is stored."""
    aligned = [x[(None,) * (len(shape) - x.ndim)] if isinstance(x, Tensor) else x for x in operands]
    order = StorageOrder(max((x for x in aligned if isinstance(x, Tensor)), key=lambda x: x.size))
    result = function(*(order.stored(x) if isinstance(x, Tensor) else x for x in aligned))
    return order.restored(result)


def _operands(call: NodeCall) -> list[Any]:
    return [call.number_or_tensor(position) for position in range(len(call.node.inputs))]


def _kernel(call: NodeCall, name: str, **options: Any) -> Callable[..., Tensor]:
    return partial(getattr(kernels, name), call.graph, **options)


@operator(*KERNELS)
def _plain(call: NodeCall) -> Tensor:
    name, defaults = KERNELS[call.node.operator]
    dtype = call.nodes.values[call.node.outputs[0]].dtype
    if dtype.kind in "iu" and dtype.name not in ("int32", "int64"):  # int32 would not wrap alike
        raise TileflowError(f"arithmetic on {dtype} is not supported; cast it first")
    options = {key: call.attribute(key, default) for key, default in defaults.items()}
    return elementwise(_kernel(call, name, **options), call.shape, *_operands(call))


@operator(*OF_ANY_NUMBER)
def _of_any_number(call: NodeCall) -> Tensor:
    kernel = _kernel(call, OF_ANY_NUMBER[call.node.operator])
    tensors_first = sorted(_operands(call), key=lambda x: not isinstance(x, Tensor))
    return elementwise(lambda *each: reduce(kernel, each), call.shape, *tensors_first)


@operator("Pow")
def _power(call: NodeCall) -> Tensor:
    """The exponent may have another type than the base."""
    operands = [
        kernels.cast(call.graph, x, call.dtype) if isinstance(x, Tensor) else x
        for x in _operands(call)
    ]
    return elementwise(_kernel(call, "power"), call.shape, *operands)


@operator("Where")
def _where(call: NodeCall) -> Tensor:
    choices = call.number_or_tensor(1), call.number_or_tensor(2)
    has_tensor = any(isinstance(each, Tensor) for each in choices)
    kernel = _kernel(call, "where", **({} if has_tensor else {"dtype": call.dtype}))
    return elementwise(kernel, call.shape, call.tensor(0), *choices)


@operator("Clip")
def _clip(call: NodeCall) -> Tensor:
    low, high = (call.number_or_tensor(k) if call.has(k) else None for k in (1, 2))
    return elementwise(_kernel(call, "clip", low=low, high=high), call.shape, call.tensor(0))


@operator("Gelu")
def _gelu(call: NodeCall) -> Tensor:
    gelu = partial(call.network.gelu, approximate=call.attribute("approximate", "none"))
    return elementwise(gelu, call.shape, call.tensor(0))


@operator("Swish")
def _swish(call: NodeCall) -> Tensor:
    def with_alpha(x: Tensor) -> Tensor:
        return kernels.multiply(call.graph, x, kernels.sigmoid(call.graph, alpha * x))

    alpha = call.attribute("alpha", 1)
    function = _kernel(call, "swish") if alpha == 1 else with_alpha
    return elementwise(function, call.shape, call.tensor(0))


@operator("Cast", "CastLike")
def _cast(call: NodeCall) -> Tensor:
    """Every float is the network's type, and every integer int32, so most casts change nothing."""
    source, result = call.value(0).dtype, call.nodes.values[call.node.outputs[0]].dtype
    is_plain_float = result.name in ("float16", "bfloat16", "float32", "float64")
    is_plain_integer = result.name in ("bool", "int32", "int64")
    if not (
        is_plain_float or is_plain_integer or (result.kind in "iu" and np.can_cast(source, result))
    ):
        raise TileflowError(f"a cast from {source} to {result} is not supported")
    return elementwise(_kernel(call, "cast", dtype=call.dtype), call.shape, call.untyped(0))


@operator("MatMul")
def _matmul(call: NodeCall) -> Tensor:
    return _product(call, call.tensor(0), is_b_transposed=False)


@operator("Gemm")
def _gemm(call: NodeCall) -> Tensor:
    a = call.tensor(0)
    if call.attribute("transA") and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), -1, -2)
    product: Tensor = _product(call, a, bool(call.attribute("transB")))
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    if alpha != 1:
        product *= alpha
    if call.has(2) and beta:
        bias = call.tensor(2)
        product += bias if beta == 1 else beta * bias
    return product


def _product(call: NodeCall, a: Tensor, is_b_transposed: bool) -> Tensor:
    """A product with a constant matrix is a linear layer."""
    network, weights = call.network, call.constant(1)
    if weights and weights.ndim == 2:
        weights = weights.transpose(1, 0) if is_b_transposed else weights
        return network.linear(a, call.node.inputs[1], weights)
    b = call.tensor(1).T if is_b_transposed else call.tensor(1)
    return kernels.product(call.graph, a, b, partials=network.partials)
