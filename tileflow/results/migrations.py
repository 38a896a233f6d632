"""The schema's versions, and how a result of an earlier one is brought up to date as it loads.

To change what a run or a sweep stores, write a function that gives an older result the same
change, and append it to `MIGRATIONS`. That raises the schema's version.

A migration spells out its names and labels, since the schema's constants will move on. What an
older release did not record is NaN or empty text, unless it is known to have been zero.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from tileflow.versions import __version__

T = TypeVar("T")

_LINK_BOUND = {"units": "s", "long_name": "least time in which the links can carry their bytes"}


def _unchanged(part: T) -> T:
    return part


@dataclass(frozen=True)
class Migration:
    """The step from one version to the next: a function for each part of a result that changed."""

    # A run's profile.
    profile: Callable[[xr.Dataset], xr.Dataset] = _unchanged
    # The whole run, after its profile. This is for its attributes and its outputs.
    run: Callable[[xr.DataTree], xr.DataTree] = _unchanged
    # A sweep, finished or not.
    sweep: Callable[[xr.Dataset], xr.Dataset] = _unchanged
    # One point in a sweep's journal. A variable that it lacks reads as NaN with no help.
    record: Callable[[dict[str, Any]], dict[str, Any]] = _unchanged


def _add_labels_and_clocks(profile: xr.Dataset) -> xr.Dataset:
    """Schema 1 gave steps only their names, and all the tiles of its machine kept one clock."""
    steps = profile.sizes["step"]
    blanks = {name: ("step", np.full(steps, "")) for name in ("scope", "operation", "codelet")}
    return profile.assign_coords(blanks).assign_attrs(tiles_per_clock=profile.attrs["tiles"])


def _add_code_and_streams(profile: xr.Dataset) -> xr.Dataset:
    """Schema 1 had no streams, packed no message, and left all code and stacks to the reserve."""
    *earlier, reserve = profile.category.values.tolist()
    categories = [*earlier, "exchange code", "control code", "stacks", reserve]
    profile = profile.reindex(category=categories, fill_value=0)
    packing = xr.zeros_like(profile.copy_cycles).assign_attrs(
        long_name="the part of exchange in copies that pack messages"
    )
    streaming = xr.zeros_like(profile.link_cycles).assign_attrs(
        long_name="the host's part of exchange, in a stream"
    )
    return profile.assign(pack_cycles=packing, host_cycles=streaming)


def _profile_in_schema_2(profile: xr.Dataset) -> xr.Dataset:
    return _add_code_and_streams(_add_labels_and_clocks(profile))


def _add_link_bound(run: xr.DataTree) -> xr.DataTree:
    """A run of schema 1 has the bytes on each bundle of links, and its target their bandwidth."""
    profile, target = run.children["profile"].to_dataset(), json.loads(run.attrs["target"])
    on_one_link = profile["link_bytes"].sum("step") / profile["link_width"]
    seconds = on_one_link.values.max(initial=0) / target["link_bandwidth"]
    run["profile"] = xr.DataTree(profile.assign(link_bound_seconds=((), seconds, _LINK_BOUND)))
    return run


def _add_sweep_variables(sweep: xr.Dataset) -> xr.Dataset:
    """A sweep of schema 1 kept too little of each point to work these out."""
    added = {
        "link_bound_seconds": _LINK_BOUND,
        "busy_ipus": {"units": "IPUs", "long_name": "chips with work"},
    }
    dims, shape = sweep["key"].dims, sweep["key"].shape
    blanks = {name: (dims, np.full(shape, np.nan), attrs) for name, attrs in added.items()}
    return sweep.assign({name: blank for name, blank in blanks.items() if name not in sweep})


# The first leads from version 1 to version 2, and so on.
MIGRATIONS: list[Migration] = [
    Migration(profile=_profile_in_schema_2, run=_add_link_bound, sweep=_add_sweep_variables)
]


def schema_version() -> int:
    """The version that this tileflow writes."""
    return 1 + len(MIGRATIONS)


def stamp() -> dict[str, Any]:
    """The attributes that mark a new result as ours."""
    return {"schema_version": schema_version(), "tileflow_version": __version__}


def is_readable(version: object) -> bool:
    return isinstance(version, Integral) and 1 <= int(version) <= schema_version()


def upgrade_run(run: xr.DataTree) -> xr.DataTree:
    """The run in today's schema. Its `tileflow_version` stays that of the release that made it."""
    for migration in _since(run.attrs["schema_version"]):
        profile = run.children["profile"].to_dataset()
        run["profile"] = xr.DataTree(migration.profile(profile))
        run = migration.run(run)
    run.attrs["schema_version"] = schema_version()
    return run


def upgrade_sweep(sweep: xr.Dataset) -> xr.Dataset:
    for migration in _since(sweep.attrs["schema_version"]):
        sweep = migration.sweep(sweep)
    return sweep.assign_attrs(schema_version=schema_version())


def upgrade_record(record: dict[str, Any], version: int) -> dict[str, Any]:
    for migration in _since(version):
        record = migration.record(record)
    return record


def _since(version: int) -> list[Migration]:
    return MIGRATIONS[version - 1 :]
