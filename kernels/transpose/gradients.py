"""The gradient of the block transpose."""

from tileflow import Backward, Tensor


def transpose_gradient(backward: Backward) -> Tensor:
    """The pieces are copied back into a matrix, whose padding is left out."""
    blocks, chunks, block, depth = backward.grad.shape
    batch, cols = backward.operands[0].shape
    padded: Tensor = backward.grad.transpose(1, 3, 0, 2).reshape(chunks * depth, blocks * block)
    return padded[:batch, :cols]
