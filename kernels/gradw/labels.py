"""The labels of a tensor of blocks, from which the dense matrix can be rebuilt."""

from functools import partial
from typing import Any

import numpy as np

from tileflow import Deferred, Tensor

DIMS = ("block", "row", "col")


def labelled_blocks(blocks: Tensor, q: Tensor, s: Tensor, mask: np.ndarray) -> Tensor:
    """Give each block its place in the mask and its tile.

    The dense matrix's rows are labelled as the columns of `q`, and its columns as those of `s`.
    Those labels are kept too: sizes and names as attributes, and coordinates as coordinates.
    """
    block_row, block_col = np.nonzero(mask)
    coords: dict[str, Any] = {
        "block_row": ("block", block_row),
        "block_col": ("block", block_col),
        "tile": ("block", Deferred(partial(_tiles, blocks))),
    }
    attrs: dict[str, Any] = {}
    for axis, operand in ("row", q), ("col", s):
        taken = {*DIMS, *coords, *attrs.values()} if operand.dims else set()
        dim, dense_coords = _dense_labels(operand, axis, taken)
        coords |= dense_coords
        attrs |= {f"{axis}s": operand.shape[1], f"{axis}_dim": dim}
    return blocks.labelled(DIMS, coords, **attrs)


def _dense_labels(operand: Tensor, axis: str, taken: set[Any]) -> tuple[str, dict[str, Any]]:
    """The name and the coordinates of an operand's columns. Names in use get `axis` in front."""

    def unique(name: str) -> str:
        return f"{axis}_{name}" if name in taken else name

    dim = unique(operand.dims[1] if operand.dims else axis)
    coords: dict[str, Any] = {}
    for name, (dims, *values_and_attrs) in operand.coords_along(1).items():
        if dims:
            coords[unique(name)] = dim, *values_and_attrs
        elif name not in taken:  # a scalar, which is kept once if both operands have it
            coords[name] = (), *values_and_attrs
    return dim, coords


def _tiles(blocks: Tensor) -> np.ndarray:
    """The tile that holds the first element of each block."""
    tile, start, shape = blocks[:, 0, 0].homes()
    order = np.argsort(start[:, 0])
    return np.repeat(tile[order], shape[order, 0])
