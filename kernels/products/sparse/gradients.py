"""The gradients of a sparse product: the transposed product for its input, and GradW."""

from typing import TYPE_CHECKING

from tileflow import Backward, Tensor, kernels
from tileflow.kernels.products.operands import for_first_copy

if TYPE_CHECKING:
    from tileflow.kernels.products.sparse.product import SparseProduct


def sparse_gradients(forward: "SparseProduct", backward: Backward) -> list[Tensor | None]:
    """Both are left to tileflow's planner, since what was pinned suits only the forward pass."""
    wants_w, wants_s = backward.wanted
    grad_s = _input_gradient(forward, backward) if wants_s else None
    return [_weight_gradient(forward, backward) if wants_w else None, grad_s]


def _input_gradient(forward: "SparseProduct", backward: Backward) -> Tensor:
    w, s = backward.operands
    return kernels.sparse_matmul(
        backward.graph,
        w,
        backward.grad,
        forward.mask.array,
        transposed=not forward.transposed,
        width=s.shape[1],
        partials=forward.partials,
    )


def _weight_gradient(forward: "SparseProduct", backward: Backward) -> Tensor:
    graph, grad, (w, s) = backward.graph, backward.grad, backward.operands
    of_rows, of_cols = (s, grad) if forward.transposed else (grad, s)
    block = w.shape[-1]
    grad_w = kernels.sparse_gradw(
        graph,
        of_rows[...],  # a view has no labels, which need not agree
        of_cols[...],
        forward.mask.array,
        block=block,
        partials="float32" if block == 1 else forward.partials,
        method=forward.gradw_method,
        batch_parallel="auto",
        sharded=True,
    )
    return for_first_copy(graph, grad_w, w) if w.ndim == 4 else grad_w
