"""How a large profile is stored: each folded variable as the few small arrays that make it up.

docs/results.md describes the format. The parts of the variable `x` are named `x.rows` and so on.
"""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError
from tileflow.folded import Folded, Lifetimes
from tileflow.results import lazy

_FOLDED = "folded"  # an attribute with the dimensions of each folded variable, by name, as JSON


def for_storage(group: xr.Dataset, is_in_a_run: bool) -> xr.Dataset:
    """A group of a result as it is to be written. Only a profile changes."""
    if "tiles_per_clock" not in group.attrs:
        return group
    stored: dict[str, xr.Variable] = {}
    folded_dims = {}
    for name in map(str, group.data_vars):
        array = group.variables[name]
        if (source := _source_to_store(group, array)) is not None:
            stored |= _parts(name, array, source)
            folded_dims[name] = array.dims
        elif (source := lazy.source_of(array)) is not None:
            stored[name] = lazy.streamed(array.dims, source, array.attrs)
        else:
            stored[name] = array.compute() if array.chunks else array
    if folded_dims and not is_in_a_run:
        raise TileflowError(
            "a profile this large is stored only as part of its run: save plan.run(values=False)"
        )
    marks = {_FOLDED: json.dumps(folded_dims)} if folded_dims else {}
    return xr.Dataset(stored, group.coords, group.attrs | marks)


def _source_to_store(profile: xr.Dataset, array: xr.Variable) -> lazy.Source | None:
    """A variable's folded form, if it is to be stored in that form."""
    steps, tiles = profile.sizes.get("step", 1), profile.sizes.get("tile", 1)
    if isinstance(source := lazy.source_of(array), Lifetimes):
        return source if lazy.stays_folded(source, tiles) else None
    can_fold = {"step", "tile"} <= {*array.dims} and array.size and array.dtype.kind in "biufc"
    if not can_fold or not lazy.is_large(steps, tiles):
        return None
    chips, left_over = divmod(tiles, int(profile.attrs["tiles_per_clock"]))
    return lazy.as_folded(array, 1 if left_over else chips)


def _parts(name: str, array: xr.Variable, source: lazy.Source) -> dict[str, xr.Variable]:
    if isinstance(source, Lifetimes):
        return {
            f"{name}.value": xr.Variable(array.dims[1:], source.value, array.attrs),
            f"{name}.first": xr.Variable(array.dims[1:], source.first),
            f"{name}.stop": xr.Variable(array.dims[1:], source.stop),
        }
    others = [dim for dim in array.dims if dim not in ("step", "tile")]
    row_dims = f"{name}.row", "tile_on_chip", *others
    return {
        f"{name}.rows": xr.Variable(row_dims, source.rows, array.attrs),
        f"{name}.index": xr.Variable(("step", "chip"), source.index),
    }


def from_storage(group: xr.Dataset) -> xr.Dataset:
    """The inverse of `for_storage`. It raises ValueError if the parts do not go together."""
    if _FOLDED not in group.attrs:
        return group
    attrs = dict(group.attrs)
    stored = {name: group.variables[name] for name in group.data_vars}
    for name, dims in json.loads(attrs.pop(_FOLDED)).items():
        try:
            array = _joined(name, dims, stored, group)
        except KeyError as error:
            raise ValueError(f"its part {error.args[0]} is missing") from None
        stored[name] = array if [*array.dims] == dims else array.transpose(*dims)
    return xr.Dataset(stored, group.coords, attrs)


def _joined(
    name: str, dims: list[str], stored: dict[Hashable, xr.Variable], group: xr.Dataset
) -> xr.Variable:
    """Take a variable's parts out of `stored`, and give the variable that they make."""
    tiles = group.sizes.get("tile", 1)
    if "tile" not in dims:
        first, stop, value = (stored.pop(f"{name}.{part}") for part in ("first", "stop", "value"))
        lifetimes = Lifetimes(group.sizes["step"], first.values, stop.values, value.values)
        return lazy.variable(dims, lifetimes, value.attrs, tiles)
    rows, index = stored.pop(f"{name}.rows"), stored.pop(f"{name}.index").values
    if index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= len(rows):
        raise ValueError(f"its part {name}.index is damaged")
    source = Folded(rows.values, index.astype(np.int64, copy=False))
    return lazy.variable(("step", "tile", *rows.dims[2:]), source, rows.attrs, tiles)
