"""Block masks: which blocks of a weight matrix are non-zero."""

import zlib
from typing import Any, Literal

import numpy as np
import scipy.sparse

from tileflow import TileflowError
from tileflow.kernels.inputs import as_array
from tileflow.parameters import Count, Fraction, convert

MAX_BLOCKS, MAX_SIDE = 2**26, 2**20  # of a mask, zero or not

Structure = Literal["uniform", "banded", "powerlaw"]


def as_mask(mask: Any) -> np.ndarray:
    if scipy.sparse.issparse(mask) and _limited((*mask.shape, 1)):
        mask = mask.toarray()
    array = np.asarray(as_array("mask", mask, ("block rows", "block columns")))
    _limited(array.shape)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise TileflowError("mask must hold only true and false, or 1 and 0")
    return array.astype(bool, copy=False)


def block_mask(matrix: Any, block: int = 16, density: float | None = None) -> np.ndarray:
    """The blocks of a dense or SciPy matrix that are not all zero.

    With a `density`, only that share of all blocks is kept: those with the largest Frobenius norms.
    """
    block, density = convert("block", block, Count), convert("density", density, Fraction | None)
    is_complex = getattr(getattr(matrix, "dtype", None), "kind", "") == "c"
    if not scipy.sparse.issparse(matrix) and not (is_complex and matrix.ndim == 2):
        matrix = as_array("matrix", matrix, ("rows", "cols"))
    shape = _limited(tuple(-(-size // block) for size in matrix.shape))
    if scipy.sparse.issparse(matrix):
        (entries := matrix.tocoo(copy=True)).sum_duplicates()
        (row, col), values = entries.coords, entries.data
    else:
        row, col = np.nonzero(matrix := np.asarray(matrix))
        values = matrix[row, col]
    place, size = np.ravel_multi_index((row // block, col // block), shape), np.abs(values * 1.0)
    mask = np.zeros(shape, bool)
    if density is None:
        mask.flat[place[size != 0]] = True
        return mask
    if not np.isfinite(size).all():
        raise TileflowError("a matrix with infinite or NaN values cannot be pruned by magnitude")
    norms = np.bincount(place, size.astype(float) ** 2)
    kept = np.argsort(-norms, kind="stable")[: round(density * mask.size)]
    mask.flat[kept] = norms[kept] > 0
    return mask


def _limited(shape: tuple[int, ...]) -> tuple[int, ...]:
    if shape[0] * shape[1] > MAX_BLOCKS or max(shape) > MAX_SIDE:
        raise TileflowError(
            f"a mask of {shape[0]:,} x {shape[1]:,} blocks is past the limit of {MAX_SIDE:,} along "
            f"a side and {MAX_BLOCKS:,} in all; use a smaller layer or larger blocks"
        )
    return shape


def random_mask(
    shape: tuple[int, int], density: float, structure: Structure, seed: int
) -> np.ndarray:
    """A mask with exactly `density` of its blocks, rounded to a whole number of them.

    `banded` keeps the blocks nearest the diagonal. `powerlaw` draws from each block row with a
    weight of 1/k, where k is the row's place in a random order.
    """
    rows, cols = _limited(shape)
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
