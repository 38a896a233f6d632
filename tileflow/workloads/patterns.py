"""A layer's block mask from a matrix in a file, whose entries are elements or whole blocks."""

import warnings
from typing import Any, Literal

import numpy as np
import scipy.sparse

from tileflow.errors import TileflowError, TileflowWarning, reading
from tileflow.kernels.masks import block_mask
from tileflow.parameters import File
from tileflow.workloads.matrix_files import read_matrix

Level = Literal["element", "block"]
Sizes = tuple[int | None, int | None]


def read_pattern(
    file: File, block: int, level: Level | None, density: float | None, sizes: Sizes
) -> tuple[np.ndarray, tuple[int, int], Level]:
    """A file's mask, the rows and columns that it implies, and its level. `sizes` are known."""
    with reading(f"the pattern {file}"):
        matrix = read_matrix(file)
        if matrix.ndim != 2 or not min(matrix.shape) or matrix.dtype.kind not in "biufc":
            raise ValueError(f"it is {matrix.dtype} {list(matrix.shape)}, not a matrix of numbers")
    level = _level(file, matrix, block, level, sizes)
    unit = block if level == "block" else 1
    high, wide = matrix.shape
    if density is not None and unit > 1 and _is_flat(matrix):
        raise TileflowError(f"the blocks of {file} are all alike, so there is nothing to prune by")
    mask = block_mask(matrix, block // unit, density)
    if density is not None and mask.sum() < round(density * mask.size):
        message = f"only {mask.mean():.1%} of the blocks of {file} are non-zero, and all are kept"
        warnings.warn(message, TileflowWarning, stacklevel=2)
    return mask, (high * unit, wide * unit), level


def _is_flat(matrix: Any) -> bool:
    values = matrix.data if scipy.sparse.issparse(matrix) else matrix
    return bool((values[values != 0] == values[values != 0][:1]).all())


def _level(file: str, matrix: Any, block: int, asked: Level | None, sizes: Sizes) -> Level:
    """The layer's sizes decide. Without them, values that differ can only be weights."""

    def fitting(shape: tuple[int, ...]) -> list[Level]:
        units: dict[Level, int] = {"element": 1, "block": block}
        return [
            level
            for level, unit in units.items()
            if asked in (None, level)
            and all(not size or -(-size // unit) == n for size, n in zip(sizes, shape, strict=True))
        ]

    (high, wide), levels = matrix.shape, fitting(matrix.shape)
    if not levels:
        rows, cols = (size or "any" for size in sizes)
        raise TileflowError(
            f"the pattern {file} is {high} x {wide}, which does not fit a layer of {rows} rows and "
            f"{cols} cols as {f'{asked}s' if asked else f'elements or as blocks of {block}'}"
            + "; it would if it were transposed"
            * bool(fitting((wide, high)))
        )
    if len(levels) > 1 and block > 1 and _is_flat(matrix):
        raise TileflowError(
            f"the pattern {file} is {high} x {wide}. Are those elements, or blocks of {block} x "
            f"{block}? Add level=element or level=block, or give rows and cols"
        )
    return levels[0]
