"""Users' values as arrays of real numbers, rounded to the types that tiles hold."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow.errors import TileflowError, TileflowWarning


def as_array(name: str, values: Any, axes: tuple[str, ...] | None = None) -> Any:
    """An input as an array of real numbers with these axes. Dask's and xarray's stay such."""
    if hasattr(values, "alongside"):
        raise TileflowError(f"{name} must be an array of values, not the tensor {values.name!r}")
    if hasattr(values, "toarray"):
        raise TileflowError(f"{name} must be a dense array: convert it with .toarray()")
    try:
        is_kept = hasattr(values, "map_blocks") or hasattr(values, "dims")
        array = values if is_kept else np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        hint = "; convert it with .detach().cpu().float().numpy()" * hasattr(values, "detach")
        raise TileflowError(f"{name} is not an array: {error}{hint}") from None
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise TileflowError(f"{name} must hold real numbers, not {array.dtype}")
    if axes is not None and array.ndim != len(axes):
        raise TileflowError(f"{name} must be [{', '.join(axes)}], not {list(array.shape)}")
    if np.isnan(array.size):
        raise TileflowError(f"{name} has chunks of unknown size: call compute_chunk_sizes()")
    if not array.size:
        raise TileflowError(f"{name} is empty: its shape is {list(array.shape)}")
    return array


def cast(name: str, array: Any, dtype: DTypeLike) -> Any:
    """Round an input to the tile's type, saturating. Warns if values overflow or vanish."""
    if array.dtype == dtype:
        return array
    if hasattr(array, "dims"):
        return array.copy(deep=False, data=cast(name, array.data, dtype))
    if hasattr(array, "map_blocks"):
        return array.map_blocks(partial(cast, f"a chunk of {name}", dtype=dtype), dtype=dtype)
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype)
    largest = float(np.finfo(narrow.dtype).max)
    overflow = np.isinf(narrow) & np.isfinite(array)
    narrow[overflow] = np.copysign(largest, narrow[overflow])
    for count, fate in [
        (np.count_nonzero(overflow), f"overflow {narrow.dtype} and saturate at ±{largest:g}"),
        (np.count_nonzero((narrow == 0) & (array != 0)), f"vanish to zero in {narrow.dtype}"),
    ]:
        if count:
            message = (
                f"{count:,} of the {array.size:,} values of {name} {fate}; consider scaling it"
            )
            warnings.warn(message, TileflowWarning, stacklevel=2)
    return narrow
