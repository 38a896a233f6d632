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
    rank = rng.standard_exponential(shape)  # the blocks with the lowest are kept
    if structure == "banded":
        # The distance is a whole number, and chance, being below 1, only breaks its ties.
        rank = _distance_from_diagonal(rows, cols) + rank / (1 + rank)
    elif structure == "powerlaw":
        rank *= 1 + rng.permutation(rows)[:, None]
    kept = round(density * rows * cols)
    mask = np.zeros(shape, bool)
    mask.flat[np.argpartition(rank, kept - 1, axis=None)[:kept]] = True
    return mask


def _distance_from_diagonal(rows: int, cols: int) -> np.ndarray:
    """How far each block's centre is from the diagonal, scaled so as to be a whole number."""
    across = (2 * np.arange(cols) + 1) * rows
    down = (2 * np.arange(rows) + 1) * cols
    return np.asarray(np.abs(across - down[:, None]))
