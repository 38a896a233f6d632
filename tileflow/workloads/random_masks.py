"""Random block masks."""

import zlib
from typing import Literal

import numpy as np

from tileflow.kernels.masks import limited

Structure = Literal["uniform", "banded", "powerlaw"]


def random_mask(
    shape: tuple[int, int], density: float, structure: Structure, seed: int
) -> np.ndarray:
    """A mask with exactly `density` of its blocks, rounded to a whole number of them.

    `banded` keeps the blocks nearest the diagonal. `powerlaw` draws from each block row with a
    weight of 1/k, where k is the row's place in a random order.
    """
    rows, cols = limited(shape)
    rng = np.random.default_rng([zlib.crc32(b"mask"), 0, seed])
    rank = rng.standard_exponential(shape)
    if structure == "banded":
        # The distance from the diagonal is a whole number, and chance only breaks its ties.
        along, down = (2 * np.arange(cols) + 1) * rows, (2 * np.arange(rows) + 1) * cols
        rank = np.abs(along - down[:, None]) + rank / (1 + rank)
    elif structure == "powerlaw":
        rank *= 1 + rng.permutation(rows)[:, None]
    mask, kept = np.zeros(shape, bool), round(density * rows * cols)
    mask.flat[np.argpartition(rank, kept - 1, axis=None)[:kept]] = True
    return mask
