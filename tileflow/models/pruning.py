"""A linear layer's weights [in, out], pruned to their strongest blocks."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tileflow import kernels
from tileflow.columns import ceil_div
from tileflow.kernels.masks import kept_blocks, limited, sparse_weights
from tileflow.models.constants import Constant


@dataclass(frozen=True)
class Pruned:
    mask: np.ndarray  # of the blocks, [out, in]
    blocks: Constant


def pruned(weights: Constant, block: int, density: float, seed: int) -> Pruned:
    mask = _mask(weights, block, density, seed)
    shape = int(np.count_nonzero(mask)), block, block
    blocks = Constant.computed(partial(_kept, mask, block), [weights], shape, weights.dtype)
    original, axes = weights.origin
    if original.training:
        restore = partial(_with_zeros, mask, weights.shape, axes)
        blocks.training = replace(original.training, restore=restore)
    return Pruned(mask, blocks)


def _mask(weights: Constant, block: int, density: float, seed: int) -> np.ndarray:
    """Where the weights' values are absent or mean nothing, layers of a size share a random one."""
    shape = limited(tuple(ceil_div(size, block) for size in weights.shape[::-1]))
    blocks = shape[0] * shape[1]
    kept = max(round(density * blocks), 1)
    if weights.is_absent or weights.is_random:
        return np.random.default_rng(seed).permutation(blocks).reshape(shape) < kept
    return kernels.block_mask(weights.array().T.astype(np.float32), block, kept / blocks)


def _kept(mask: np.ndarray, block: int, weights: np.ndarray) -> np.ndarray:
    return kept_blocks(weights.T, mask, block)


def _with_zeros(
    mask: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...], blocks: np.ndarray
) -> np.ndarray:
    """The whole matrix again, as the model has it. The weights were that, transposed by `axes`."""
    ins, outs = shape
    dense = sparse_weights(blocks.astype(np.float32), mask).toarray()[:outs, :ins]
    return np.asarray(dense.T.transpose(np.argsort(axes)), blocks.dtype)
