"""The labels of a tensor of blocks, from which the dense matrix can be rebuilt."""

from functools import partial
from typing import Any

import numpy as np

from tileflow import Deferred, Tensor

DIMS = ("block", "row", "col")
PLACES = ("block_row", "block_col", "tile")


def labelled_blocks(blocks: Tensor, q: Tensor, s: Tensor, mask: np.ndarray) -> Tensor:
    """Give each block its place in the mask and its tile, and keep the dense matrix's labels."""
    coords, attrs = dense_labels(q, s)
    places = block_coords(mask, Deferred(partial(_tiles, blocks)))
    return blocks.labelled(DIMS, places | coords, **attrs)


def block_coords(mask: np.ndarray, tile: Any) -> dict[str, Any]:
    columns = *np.nonzero(mask), tile
    return {name: ("block", column) for name, column in zip(PLACES, columns, strict=True)}


def dense_labels(q: Tensor, s: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """The dense matrix's coordinates, and its sizes and the names of its axes as attributes.

    Its rows are labelled as the columns of `q`, and its columns as those of `s`.
    """
    coords: dict[str, Any] = {}
    attrs: dict[str, Any] = {}
    for axis, operand in ("row", q), ("col", s):
        taken = {*DIMS, *PLACES, *coords, *attrs.values()} if operand.dims else set()
        dim, dense_coords = _axis_labels(operand, axis, taken)
        coords |= dense_coords
        attrs |= {f"{axis}s": operand.shape[1], f"{axis}_dim": dim}
    return coords, attrs


def _axis_labels(operand: Tensor, axis: str, taken: set[Any]) -> tuple[str, dict[str, Any]]:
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
