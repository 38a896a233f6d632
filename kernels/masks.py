"""Block masks: which blocks of a weight matrix are non-zero."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from tileflow import TileflowError
from tileflow.casting import as_array
from tileflow.parameters import Count, Fraction, convert

MAX_BLOCKS, MAX_SIDE = 2**26, 2**20  # of a mask, zero or not


@dataclass(frozen=True)
class FrozenMask:
    """A mask as a value, which can be a field of an operation. Make one with `FrozenMask.of`."""

    shape: tuple[int, int]  # in block rows and block columns
    count: int  # of non-zero blocks
    digest: str
    array: np.ndarray = field(compare=False, repr=False)  # a read-only copy

    @classmethod
    def of(cls, mask: Any) -> "FrozenMask":
        array = np.array(as_mask(mask), order="C")
        array.flags.writeable = False
        digest = hashlib.sha256(np.packbits(array).tobytes()).hexdigest()
        return cls((array.shape[0], array.shape[1]), int(np.count_nonzero(array)), digest, array)


def as_mask(mask: Any) -> np.ndarray:
    if scipy.sparse.issparse(mask) and limited((*mask.shape, 1)):
        mask = mask.toarray()
    array = np.asarray(as_array("mask", mask, ("block rows", "block columns")))
    limited(array.shape)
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
    shape = limited(tuple(-(-size // block) for size in matrix.shape))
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


def limited(shape: tuple[int, ...]) -> tuple[int, ...]:
    if shape[0] * shape[1] > MAX_BLOCKS or max(shape) > MAX_SIDE:
        raise TileflowError(
            f"a mask of {shape[0]:,} x {shape[1]:,} blocks is past the limit of {MAX_SIDE:,} along "
            f"a side and {MAX_BLOCKS:,} in all; use a smaller layer or larger blocks"
        )
    return shape


def fitted(mask: Any, rows: int, cols: int, block: int) -> np.ndarray:
    mask, needed = as_mask(mask), [-(-size // block) for size in (rows, cols)]
    if list(mask.shape) != needed:
        raise TileflowError(
            f"mask is {list(mask.shape)}, but {rows} rows and {cols} columns make {needed} blocks "
            f"of {block} x {block}"
        )
    return mask


def dense_weights(blocks: np.ndarray, mask: np.ndarray) -> np.ndarray:
    matrix = np.zeros((*mask.shape, *blocks.shape[1:]), blocks.dtype)
    matrix[mask] = blocks
    return matrix.swapaxes(1, 2).reshape(len(mask) * blocks.shape[1], -1)
