"""The gradient of a scaled add."""

from tileflow import Backward, Tensor
from tileflow.kernels.elementwise.gradients import summed_to
from tileflow.kernels.scalars import Numbers, Scalar, merged


def of_scaled_add(numbers: Numbers, is_a_removed: bool, backward: Backward) -> list[Tensor | None]:
    """With `is_a_removed`, the factor of x is `1 - a`.

    The gradient of `a` reads the value that x had before, so the graph refuses it.
    """
    graph, grad = backward.graph, backward.grad
    x, y, *scales = backward.operands
    a, b = merged(numbers, scales)

    def times(scale: Scalar) -> Tensor:
        return grad if not isinstance(scale, Tensor) and scale == 1 else grad * scale

    formulas = [lambda: grad - times(a) if is_a_removed else times(a), lambda: times(b)]
    if isinstance(a, Tensor):
        formulas.append(lambda: -x * grad if is_a_removed else x * grad)
    if isinstance(b, Tensor):
        formulas.append(lambda: y * grad)
    return [
        summed_to(graph, formula(), operand) if is_wanted else None
        for formula, operand, is_wanted in zip(
            formulas, backward.operands, backward.wanted, strict=True
        )
    ]
