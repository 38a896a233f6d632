"""The gradients of a dense product, each of which is another product."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tileflow import Backward, Graph, Tensor, kernels
from tileflow.kernels.products.operands import for_first_copy

if TYPE_CHECKING:
    from tileflow.kernels.products.dense.operation import Matmul


def product_gradients(forward: "Matmul", backward: Backward) -> list[Tensor | None]:
    """They keep the forward pass's partials. A pinned partition suits only its shapes."""
    graph, grad, (a, b) = backward.graph, backward.grad, backward.operands
    has_copies = b.ndim > a.ndim
    matrix = b[0] if has_copies else b
    plain = replace(forward, partition=None, sharded=False)
    grad_a = grad_b = None
    if backward.wanted[0] and a.ndim == 2:
        # The samples stay the rows, which data-parallel chips divide.
        grad_a = graph.apply(plain, grad, _transposed(b))
    elif backward.wanted[0]:
        grad_a = _product_like(graph, plain, grad, _transposed(b), like=a)
    if backward.wanted[1]:
        over_samples = replace(plain, sharded=a.ndim == 2)
        grad_b = _product_like(graph, over_samples, _transposed(a), grad, like=matrix)
        grad_b = for_first_copy(graph, grad_b, b) if has_copies else grad_b
    return [grad_a, grad_b]


def _product_like(graph: Graph, product: "Matmul", a: Tensor, b: Tensor, like: Tensor) -> Tensor:
    """`a @ b`, summed over the axes along which `like` was broadcast, and stored as it is."""
    is_turned = min(like.shape[-2:]) > 1 and abs(like.strides[-2]) < abs(like.strides[-1])
    if is_turned:
        a, b = _transposed(b), _transposed(a)
    result: Tensor = graph.apply(product, a, b)
    if repeated := [k for k in range(like.ndim - 2) if like.shape[k] < result.shape[k]]:
        result = kernels.sum(graph, result, repeated, keepdims=True)
    return _transposed(result) if is_turned else result


def _transposed(x: Tensor) -> Tensor:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
