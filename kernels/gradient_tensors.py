"""New tensors for gradients, which lie on the tiles of the tensor that they belong to.

They take only its shape, its type and its mapping. It is not read, so it need not stay live.
"""

from tileflow import Graph, Tensor


def blank_gradient(graph: Graph, like: Tensor) -> Tensor:
    """A gradient that is still to be written."""
    return graph.clone(f"{like.name} gradient", like)


def zero_gradient(graph: Graph, like: Tensor) -> Tensor:
    """A gradient of zeros, of which parts may then be replaced or added to."""
    zeros = blank_gradient(graph, like)
    zeros[...] = 0
    return zeros


def copied_beside(graph: Graph, grad: Tensor, like: Tensor) -> Tensor:
    """A copy that may be changed in place, and that later passes need not fetch again."""
    copy = blank_gradient(graph, like)
    graph.copy(grad, copy)
    return copy
