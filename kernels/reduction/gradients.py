"""The gradient of a sum."""

from tileflow import Backward, Tensor
from tileflow.kernels.elementwise import gradients as elementwise


def of_sum(axes: tuple[int, ...], backward: Backward) -> list[Tensor]:
    (x,) = backward.operands
    grad = elementwise.with_kept_axes(backward.grad, x, axes)
    return [elementwise.repeated_over(backward.graph, grad, x)]
