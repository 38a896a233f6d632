"""The gradient of a dropout, which is the same dropout again. No mask is stored."""

from typing import TYPE_CHECKING

from tileflow import Backward, Tensor, TileflowError
from tileflow.kernels.gradient_tensors import copied_beside

if TYPE_CHECKING:
    from tileflow.kernels.random.operation import Dropout


def dropout_gradients(forward: "Dropout", backward: Backward) -> list[Tensor | None]:
    """The seed and the modifier make the mask again, in each turn of a loop that holds both."""
    graph, (_, _, *scalars) = backward.graph, backward.operands
    if any(backward.wanted[2:]):
        raise TileflowError("a dropout has no gradient for its keep or its scale")
    others = [None] * (1 + len(scalars))
    if not backward.wanted[0]:
        return [None, *others]
    if forward.uses_running_generators:
        raise TileflowError(
            f"the dropout {backward.result.name!r} has no gradient, since its mask cannot be drawn "
            'again: give it a modifier, or stream="portable"'
        )
    grad = backward.grad
    if not (forward.portable or forward.only_copies):
        # A hardware mask follows the tile mapping. Naming a forward tensor for that would keep it
        # live, so the gradient moves to a tensor that only lies as the result does.
        grad = copied_beside(graph, grad, backward.result)
    return [graph.apply(forward, grad, grad, *scalars), *others]
