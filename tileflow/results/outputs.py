"""An output's numerical error, and a sparse one's other forms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import bsr_array

from tileflow.columns import starts
from tileflow.errors import TileflowError


def errors(array: xr.DataArray, coords: Mapping[Any, xr.DataArray], reference: Any) -> xr.Dataset:
    """A ULP is the spacing of the tile's type at the reference. Sparse outputs take dense ones."""
    for dims in array.dims, (array.attrs.get("row_dim"), array.attrs.get("col_dim")):
        if hasattr(reference, "dims") and {*reference.dims} == {*dims}:
            labels = {
                dim: coords[dim].values for dim in dims if dim in coords and dim in reference.coords
            }
            reference = reference.transpose(*dims).reindex(labels)
    exact = np.asarray(reference.toarray() if hasattr(reference, "toarray") else reference)
    if exact.dtype.kind not in "biuf":
        raise TileflowError(f"the reference must hold real numbers, not {exact.dtype}")
    exact = exact.astype(float)
    if "rows" in array.attrs and exact.ndim == 2:
        side, (row, col) = array.shape[-1], _places(array)
        size = np.array([array.attrs["rows"], array.attrs["cols"]])
        if exact.shape in (tuple(size), tuple(size + -size % side)):
            padded = np.pad(exact, [(0, -n % side) for n in np.array(exact.shape)])
            exact = padded.reshape(len(padded) // side, side, -1, side)[row, :, col]
    if exact.shape != array.shape:
        raise TileflowError(
            f"the reference is {list(exact.shape)}, and {array.name} is {list(array.shape)}"
        )
    spacing, dtype = np.ones(()), np.dtype(array.attrs["tile_dtype"])
    if dtype.kind == "f":
        kind = np.finfo(dtype)
        _, exponent = np.frexp(np.maximum(np.abs(exact), float(kind.smallest_normal)))
        spacing = np.ldexp(1.0, exponent - 1 - kind.nmant)
    with np.errstate(all="ignore"):
        error = np.where(array.values == exact, 0, array.values - exact)
        relative = np.where(error == 0, 0, np.abs(error / exact))
        norm = np.linalg.norm(error.ravel()) / np.linalg.norm(exact.ravel()) if error.any() else 0.0
    variables = {
        "error": (error, {"long_name": "output less reference"}),
        "relative": (relative, {"units": "1", "long_name": "relative error"}),
        "ulps": (error / spacing, {"units": "ULP", "long_name": "signed error"}),
        "norm": (norm, {"units": "1", "long_name": "relative error in the Frobenius norm"}),
    }
    clashes = {
        name: f"{array.name}_{name}" for name in variables if name in (*array.coords, *array.dims)
    }
    like = array.rename(clashes)
    return xr.Dataset(
        {k: (like.dims[: np.ndim(v)], v, a) for k, (v, a) in variables.items()}, like.coords
    )


def to_bsr(array: xr.DataArray) -> bsr_array:
    (row, col), side = _places(array), array.shape[-1]
    high, wide = (-(-int(array.attrs[size]) // side) for size in ("rows", "cols"))
    parts = array.values.astype(np.float32), col, starts(np.bincount(row, minlength=high))
    return bsr_array(parts, (high * side, wide * side))


def to_dense(array: xr.DataArray, coords: Mapping[Any, xr.DataArray]) -> xr.DataArray:
    matrix = to_bsr(array).toarray()[: array.attrs["rows"], : array.attrs["cols"]]
    dims = array.attrs["row_dim"], array.attrs["col_dim"]
    labels = {name: x.variable for name, x in coords.items() if {*x.dims} <= {*dims}}
    return xr.DataArray(matrix.astype(array.attrs["tile_dtype"]), labels, dims, array.name)


def _places(array: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's row and column, whose names may have gained a prefix."""
    if "rows" not in array.attrs:
        raise TileflowError(f"{array.name} is not block-sparse")
    row, col = (
        array.coords[own if (own := f"{array.name}_{name}") in array.coords else name].values
        for name in ("block_row", "block_col")
    )
    return row, col
