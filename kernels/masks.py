"""Block masks: which blocks of a weight matrix are non-zero."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.sparse

from tileflow import TileflowError
from tileflow.casting import as_array
from tileflow.columns import ceil_div, starts
from tileflow.parameters import Count, Fraction, convert

MAX_BLOCKS, MAX_SIDE = 2**26, 2**20  # of a mask, zero or not

SparseBlock = Literal[1, 4, 8, 16]  # the side of a block of a sparse layer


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
    """A mask that a user gave, dense or from SciPy, as a matrix of booleans."""
    if scipy.sparse.issparse(mask):
        limited((*mask.shape, 1))  # before it takes memory; the 1 is for a SciPy vector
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
    shape = limited(tuple(ceil_div(size, block) for size in matrix.shape))
    row, col, magnitude = _entries(matrix)
    block_of_entry = np.ravel_multi_index((row // block, col // block), shape)

    mask = np.zeros(shape, bool)
    if density is None:
        mask.flat[block_of_entry[magnitude != 0]] = True
    else:
        mask.flat[_largest_blocks(block_of_entry, magnitude, round(density * mask.size))] = True
    return mask


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the magnitude of each entry that may be other than zero."""
    if scipy.sparse.issparse(matrix):
        entries = matrix.tocoo(copy=True)
        entries.sum_duplicates()
        (row, col), values = entries.coords, entries.data
    else:
        matrix = np.asarray(matrix)
        row, col = np.nonzero(matrix)
        values = matrix[row, col]
    # As floats, since the most negative integer has no magnitude of its own type.
    return row, col, np.abs(values * 1.0)


def _largest_blocks(block_of_entry: np.ndarray, magnitude: np.ndarray, most: int) -> np.ndarray:
    """At most so many blocks that are not zero, by their norms. Of equal ones, the first wins."""
    if not np.isfinite(magnitude).all():
        raise TileflowError("a matrix with infinite or NaN values cannot be pruned by magnitude")
    squared_norms = np.bincount(block_of_entry, magnitude.astype(float) ** 2)
    largest = np.argsort(-squared_norms, kind="stable")[:most]
    return np.asarray(largest[squared_norms[largest] > 0])


def limited(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a mask, unless it is past the limits."""
    if shape[0] * shape[1] > MAX_BLOCKS or max(shape) > MAX_SIDE:
        raise TileflowError(
            f"a mask of {shape[0]:,} x {shape[1]:,} blocks is past the limit of {MAX_SIDE:,} along "
            f"a side and {MAX_BLOCKS:,} in all; use a smaller layer or larger blocks"
        )
    return shape


def fitted(mask: Any, rows: int, cols: int, block: int) -> np.ndarray:
    """A user's mask, which must cover a matrix of so many rows and columns."""
    array, needed = as_mask(mask), [ceil_div(rows, block), ceil_div(cols, block)]
    if list(array.shape) != needed:
        raise TileflowError(
            f"mask is {list(array.shape)}, but {rows} rows and {cols} columns make {needed} blocks "
            f"of {block} x {block}"
        )
    return array


def kept_blocks(matrix: np.ndarray, mask: np.ndarray, block: int) -> np.ndarray:
    """The blocks of a matrix that a mask keeps, padded with zeros, in row-major order."""
    padded = np.pad(matrix, [(0, -size % block) for size in matrix.shape])
    return np.asarray(padded.reshape(len(mask), block, -1, block).swapaxes(1, 2)[mask])


def sparse_weights(blocks: np.ndarray, mask: np.ndarray) -> scipy.sparse.bsr_array:
    """The matrix that has these blocks, in row-major order, where the mask is true."""
    side = blocks.shape[-1]
    _, block_col = np.nonzero(mask)
    first_in_row = starts(np.count_nonzero(mask, axis=1))
    shape = side * mask.shape[0], side * mask.shape[1]
    return scipy.sparse.bsr_array((blocks, block_col, first_in_row), shape=shape)
