"""A run as a DataTree: its outputs, its profile, and enough to repeat it."""

import dataclasses
import json
from typing import Any

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError
from tileflow.plan.schedules import Schedule
from tileflow.results.migrations import stamp
from tileflow.results.profiles import SCHEMA


def blank_outputs(schedule: Schedule) -> xr.Dataset:
    """The outputs' labels, on arrays that take no memory.

    One Dataset holds them all, so a label that means something else in an earlier output, or is the
    name of one, gains its own output's name as a prefix.
    """
    blanks = xr.Dataset()
    for name, output in schedule.outputs.items():
        tensor = output.tensor
        dims = tensor.dims or [f"{name}_dim_{axis}" for axis in range(tensor.ndim)]
        nothing = np.broadcast_to(tensor.dtype.type(0), tensor.shape)
        attrs = {"tile_dtype": tensor.dtype.name, **tensor.attrs}
        try:
            own = xr.Dataset({"/": (dims, nothing, attrs)}, tensor.coords)
        except (TypeError, ValueError) as error:
            raise TileflowError(f"the labels of the output {name!r} are wrong: {error}") from None
        clashes = {dim for dim, size in own.sizes.items() if blanks.sizes.get(dim, size) != size}
        clashes |= {*own.dims, *own.coords} & schedule.outputs.keys()
        clashes |= {*own.dims} & blanks.coords.keys() - {*blanks.dims}
        clashes |= {*blanks.dims} & own.coords.keys() - {*own.dims}
        for label, coord in own.coords.items():
            if label in blanks.coords and not coord.variable.equals(blanks[label].variable):
                clashes |= {label, *(dim for dim in coord.dims if dim in blanks.dims)}
        clashes |= {label for label, coord in own.coords.items() if clashes & {*coord.dims}}
        renamed = {label: f"{name}_{label}" for label in clashes}
        # An attribute such as `row_dim` names a dimension.
        own["/"].attrs |= {k: renamed.get(v, v) for k, v in attrs.items() if k.endswith("_dim")}
        blanks.update(own.rename(renamed | {"/": name}))
    return blanks


def run_tree(
    schedule: Schedule, profile: xr.Dataset, outputs: xr.Dataset, dask_tasks: int, **records: Any
) -> xr.DataTree:
    """Each of `records` becomes a JSON attribute, since netCDF has no nested ones."""
    records["target"] = dataclasses.asdict(schedule.target)
    attrs = stamp() | {"dask_tasks": dask_tasks}
    attrs |= {name: json.dumps(record, default=str) for name, record in records.items()}
    groups = {"/": xr.Dataset(attrs=attrs), "outputs": outputs, "profile": profile}
    return widen_for_netcdf(xr.DataTree.from_dict(groups))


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
