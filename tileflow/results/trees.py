"""A run as a DataTree: its outputs, its profile, and enough to repeat it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError
from tileflow.graph.host_work import Labelled, is_raw
from tileflow.plan.schedules import Schedule
from tileflow.results.migrations import stamp
from tileflow.results.profiles import SCHEMA


def blank_outputs(schedule: Schedule) -> dict[str, Labelled]:
    """The labels of the outputs that are tensors, on arrays that take no memory."""
    blanks = {}
    for name, output in schedule.outputs.items():
        tensor = output.tensor
        dims = tensor.dims or [f"{name}_dim_{axis}" for axis in range(tensor.ndim)]
        nothing = np.broadcast_to(tensor.dtype.type(0), tensor.shape)
        if not is_raw(name):
            blanks[name] = Labelled(nothing, dims, tensor.coords, tensor.attrs)
    return blanks


def joined_outputs(outputs: Mapping[str, Labelled]) -> xr.Dataset:
    """All the outputs in one Dataset.

    A label that means something else in an earlier output, or is the name of one, gains its own
    output's name as a prefix.
    """
    joined = xr.Dataset()
    for name, output in outputs.items():
        attrs = {"tile_dtype": output.values.dtype.name, **output.attrs}
        try:
            own = xr.Dataset({"/": (output.dims, output.values, attrs)}, output.coords)
        except (TypeError, ValueError) as error:
            raise TileflowError(f"the labels of the output {name!r} are wrong: {error}") from None
        clashes = {dim for dim, size in own.sizes.items() if joined.sizes.get(dim, size) != size}
        clashes |= {*own.dims, *own.coords} & outputs.keys()
        clashes |= {*own.dims} & joined.coords.keys() - {*joined.dims}
        clashes |= {*joined.dims} & own.coords.keys() - {*own.dims}
        for label, coord in own.coords.items():
            if label in joined.coords and not coord.variable.equals(joined[label].variable):
                clashes |= {label, *(dim for dim in coord.dims if dim in joined.dims)}
        clashes |= {label for label, coord in own.coords.items() if clashes & {*coord.dims}}
        renamed = {label: f"{name}_{label}" for label in clashes}
        # An attribute such as `row_dim` names a dimension.
        own["/"].attrs |= {k: renamed.get(v, v) for k, v in attrs.items() if k.endswith("_dim")}
        joined.update(own.rename(renamed | {"/": name}))
    return joined


def run_tree(
    schedule: Schedule, groups: Mapping[str, xr.Dataset], dask_tasks: int, **records: Any
) -> xr.DataTree:
    """Each of `records` becomes a JSON attribute, since netCDF has no nested ones."""
    records["target"] = dataclasses.asdict(schedule.target)
    attrs = stamp() | {"dask_tasks": dask_tasks}
    attrs |= {name: json.dumps(record, default=str) for name, record in records.items()}
    return widen_for_netcdf(xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups}))


def lacking(run: xr.DataTree) -> list[str]:
    """The parts that every run has, and this one has not."""
    held = {*run.attrs, *run.children, *run.children.get("profile", ())}
    needed = "target", "parameters", "choices", "advice", "outputs", "profile", *SCHEMA
    return [name for name in needed if name not in held]


def widen_for_netcdf(tree: xr.DataTree) -> xr.DataTree:
    """Mark halves to be stored as float32, which loses nothing. netCDF has no half."""
    for node in tree.subtree:
        for variable in node.variables.values():
            if variable.dtype == np.float16:
                variable.encoding["dtype"] = "float32"
    return tree
