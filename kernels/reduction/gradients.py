"""The gradient of a sum."""

from tileflow import Backward, Tensor
from tileflow.kernels.elementwise import gradients as elementwise
from tileflow.kernels.reduction.axes import with_kept_axes


def of_sum(axes: tuple[int, ...], backward: Backward) -> list[Tensor]:
    (x,) = backward.operands
    grad = with_kept_axes(backward.grad, x, axes)
    return [elementwise.repeated_over(backward.graph, grad, x)]
