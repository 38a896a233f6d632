"""The gradients of the elementwise functions, and the sums and repeats that undo broadcasting.

Where a formula reads a forward tensor, that comes first, so that the gradient lies where it does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tileflow import Backward, Graph, Tensor, TileflowError, kernels
from tileflow.kernels.elementwise import operation
from tileflow.kernels.gradient_tensors import blank_gradient
from tileflow.kernels.scalars import Numbers, Scalar, merged
from tileflow.kernels.vectors import VECTOR_BYTES

FEW_TERMS = 64  # of a sum, which a tile can receive in one stage


def summed_to(graph: Graph, grad: Tensor, operand: Tensor) -> Tensor:
    """A gradient in an operand's shape and type: its sum over the axes that were broadcast."""
    if grad.shape == operand.shape:
        return kernels.cast(graph, grad, operand.dtype)
    if grad.size == operand.size:
        return kernels.cast(graph, grad, operand.dtype).reshape(operand.shape)
    if not grad.size:
        return kernels.fill(graph, graph.clone("zeros", operand), 0)
    axes = broadcast_axes(grad, operand)
    # Where there are few terms and sums enough for every tile, a tile holds hardly two terms of one
    # sum. It then gains nothing by reducing what it holds, so the terms themselves are sent.
    is_wide = operand.size * operand.dtype.itemsize >= graph.target.tiles * VECTOR_BYTES
    if is_wide and grad.size // operand.size <= FEW_TERMS and axes[-1] < grad.ndim - 1:
        return kernels.sum(graph, grad, axes, operand.dtype).reshape(operand.shape)
    return kernels.reduce(graph, grad, "sum", axes, dtype=operand.dtype).reshape(operand.shape)


def broadcast_axes(grad: Tensor, operand: Tensor) -> tuple[int, ...]:
    """The axes of a gradient along which an operand was repeated."""
    its_shape = (1,) * (grad.ndim - operand.ndim) + operand.shape
    return tuple(axis for axis, size in enumerate(its_shape) if size != grad.shape[axis])


def repeated_over(graph: Graph, grad: Tensor, like: Tensor) -> Tensor:
    """A gradient, broadcast to the shape, type and mapping of a tensor that is not read."""
    repeated = blank_gradient(graph, like)
    if grad.size == 1:
        return kernels.fill(graph, repeated, grad)
    kernels.fill(graph, repeated, 0)
    return kernels.add(graph, repeated, kernels.cast(graph, grad, like.dtype), in_place=True)


def of_function(name: str, numbers: Numbers, backward: Backward) -> list[Tensor | None]:
    if name not in _FORMULAS:
        raise TileflowError(f"the operation {name} has no gradient")
    graph = backward.graph
    use = _Use(graph, merged(numbers, backward.operands), backward.result, backward.grad)
    places = [place for place, number in enumerate(numbers) if number is None]
    found: list[Tensor | None] = []
    for place, operand, is_wanted in zip(places, backward.operands, backward.wanted, strict=True):
        full = _FORMULAS[name][place](use) if is_wanted else None
        total = None if full is None else summed_to(graph, full, operand)
        found.append(-total if total is not None and (name, place) in _NEGATED else total)
    return found


def of_fill(backward: Backward) -> list[Tensor | None]:
    values = zip(backward.operands[1:], backward.wanted[1:], strict=True)
    graph, grad = backward.graph, backward.grad
    return [None, *(summed_to(graph, grad, x) if is_wanted else None for x, is_wanted in values)]


@dataclass(frozen=True)
class _Use:
    """One use of a function, on the way back."""

    graph: Graph
    arguments: Sequence[Any]  # tensors and numbers
    result: Tensor
    grad: Tensor

    @property
    def x(self) -> Any:
        return self.arguments[0]

    @property
    def y(self) -> Any:
        return self.arguments[1]

    @property
    def z(self) -> Any:
        return self.arguments[2]

    def one_pass(self, name: str, *forward: Scalar) -> Tensor:
        """One of the functions that take some forward values, and then the gradient."""
        dtype = self.grad.dtype
        arguments = [*forward, self.grad]
        return operation.apply_checked(self.graph, f"{name}_gradient", arguments, dtype, dtype)

    def only_where(self, condition: Tensor) -> Tensor:
        return kernels.where(self.graph, condition, self.grad, 0)

    def on_ramp(self) -> Tensor:
        """The gradient where a hard sigmoid is not saturated, and 0 elsewhere."""
        return self.one_pass("clip", self.result, 0.0, 1.0)


def _flat(use: _Use) -> None:
    """A function that only steps has a gradient of zero."""


# For each argument of a function, its gradient in the shape of the result.
_FORMULAS: dict[str, Sequence[Callable[[_Use], Tensor | None]]] = {
    "add": [lambda use: use.grad, lambda use: use.grad],
    "subtract": [lambda use: use.grad, lambda use: use.grad],
    "multiply": [lambda use: use.y * use.grad, lambda use: use.x * use.grad],
    "divide": [lambda use: use.grad / use.y, lambda use: use.result * use.grad / use.y],
    "cast": [lambda use: use.grad],
    "negative": [lambda use: use.grad],
    "absolute": [lambda use: kernels.sign(use.graph, use.x) * use.grad],
    "square": [lambda use: use.x * use.grad * 2],
    "reciprocal": [lambda use: use.result * use.grad * use.result],
    "sqrt": [lambda use: use.grad / (use.result * 2)],
    "rsqrt": [lambda use: use.result * use.grad * use.result * use.result * -0.5],
    "exp": [lambda use: use.result * use.grad],
    "log": [lambda use: use.grad / use.x],
    "sin": [lambda use: kernels.cos(use.graph, use.x) * use.grad],
    "cos": [lambda use: kernels.sin(use.graph, use.x) * use.grad],
    "power": [
        lambda use: use.one_pass("base", use.x, use.y),
        lambda use: use.one_pass("exponent", use.x, use.result),
    ],
    "relu": [lambda use: use.one_pass("relu", use.result)],
    "tanh": [lambda use: use.one_pass("tanh", use.result)],
    "sigmoid": [lambda use: use.one_pass("sigmoid", use.result)],
    "erf": [lambda use: use.one_pass("erf", use.x)],
    "gelu": [lambda use: use.one_pass("gelu", use.x)],
    "gelu_erf": [lambda use: use.one_pass("gelu_erf", use.x)],
    "swish": [lambda use: use.one_pass("swish", use.x)],
    "hard_swish": [lambda use: use.one_pass("hard_swish", use.x)],
    "hard_sigmoid": [
        lambda use: use.on_ramp() * use.y,
        lambda use: use.on_ramp() * use.x,
        lambda use: use.on_ramp(),
    ],
    "leaky_relu": [
        lambda use: use.one_pass("leaky_relu", use.x, use.y),
        lambda use: kernels.minimum(use.graph, use.x, 0) * use.grad,
    ],
    "maximum": [
        lambda use: use.one_pass("maximum", use.x, use.y),
        lambda use: use.one_pass("maximum", use.y, use.x),
    ],
    "minimum": [
        lambda use: use.one_pass("maximum", use.y, use.x),
        lambda use: use.one_pass("maximum", use.x, use.y),
    ],
    "clip": [
        lambda use: use.one_pass("clip", use.result, use.y, use.z),
        lambda use: use.only_where((use.result <= use.y) & (use.result < use.z)),
        lambda use: use.only_where(use.result >= use.z),
    ],
    "where": [
        lambda use: use.only_where(use.z),
        lambda use: kernels.where(use.graph, use.z, 0, use.grad),
    ],
    "sign": [_flat],
    "floor": [_flat],
    "ceil": [_flat],
}
# These arguments' formulas leave out a minus sign, which costs less after the sum.
_NEGATED = {("subtract", 1), ("divide", 1), ("negative", 0), ("reciprocal", 0), ("cos", 0)}
