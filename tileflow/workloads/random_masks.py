"""Random block masks."""

import math
import zlib
from typing import Literal

import numpy as np

from tileflow.kernels.masks import limited

Structure = Literal["uniform", "banded", "powerlaw"]

SAMPLE_STEP = 101  # a prime, so that it seldom falls in step with the rows
SAMPLE_MARGIN = 3  # square roots of the sample's size, which is six standard deviations or more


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
        rank /= 1 + rank
        rank += _distance_from_diagonal(rows, cols)
    elif structure == "powerlaw":
        rank *= 1 + rng.permutation(rows)[:, None]
    return _lowest(rank.ravel(), round(density * rows * cols)).reshape(shape)


def _lowest(rank: np.ndarray, count: int) -> np.ndarray:
    """Which are the lowest so many. A sample narrows the search, as a mask may have millions."""
    sample = np.sort(rank[::SAMPLE_STEP])
    margin = SAMPLE_MARGIN * math.isqrt(len(sample))
    low, high = sample.take(count // SAMPLE_STEP + np.array([-margin, margin]), mode="clip")
    is_kept = rank < low
    unsure = np.flatnonzero(~is_kept & (rank <= high))
    missing = count - int(np.count_nonzero(is_kept))
    if not 0 <= missing <= len(unsure):  # the sample has misled
        is_kept, unsure, missing = np.zeros(len(rank), bool), np.arange(len(rank)), count
    is_kept[unsure[np.argpartition(rank[unsure], missing - 1)[:missing]]] = True
    return np.asarray(is_kept)


def _distance_from_diagonal(rows: int, cols: int) -> np.ndarray:
    """How far each block's centre is from the diagonal, scaled so as to be a whole number."""
    across = (2 * np.arange(cols) + 1) * rows
    down = (2 * np.arange(rows) + 1) * cols
    return np.asarray(np.abs(across - down[:, None]))
