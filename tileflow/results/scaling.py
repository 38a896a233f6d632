"""A sweep's speed-up and efficiency, against its baseline."""

import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from tileflow import targets
from tileflow.errors import TileflowError


def scaling_dims(study: Mapping[str, Any]) -> list[str]:
    """The dimensions along which points share a baseline."""
    return [*dict.fromkeys([*study["machine_dims"], *study["baseline"]])]


def scaling(
    sweep: xr.Dataset, study: Mapping[str, Any], is_pending: xr.DataArray
) -> dict[str, xr.DataArray]:
    """The baseline is the smallest machine that fits, of those that the user's choice leaves."""
    if not (dims := scaling_dims(study)):
        return {}
    is_candidate = xr.ones_like(is_pending)
    for dim, label in study["baseline"].items():
        is_candidate = is_candidate & (sweep[dim] == label)

    tiles = sweep["total_tiles"].where(sweep["fits"])
    smallest = tiles.where(is_candidate).fillna(np.inf).min(dims)
    is_baseline = is_candidate & (tiles == smallest)
    rate = sweep.get("weak_size", 1) / sweep["seconds"]
    baseline_rate = rate.where(is_baseline, 0).max(dims)
    is_known = baseline_rate > 0
    if is_pending.any():
        is_known &= ~_may_change(sweep, is_baseline, is_candidate & is_pending, dims)

    speedup, baseline_tiles = rate / baseline_rate.where(is_known), smallest.where(is_known)
    derived = {
        "speedup": (speedup, "1", "speed-up"),
        "efficiency": (speedup * baseline_tiles / tiles, "1", "speed-up for each tile added"),
        "baseline_tiles": (baseline_tiles, "tiles", "tiles of the baseline"),
    }
    return {
        name: array.drop_attrs(deep=False).assign_attrs(units=units, long_name=meaning)
        for name, (array, units, meaning) in derived.items()
    }


def _may_change(
    sweep: xr.Dataset, is_baseline: xr.DataArray, is_awaited: xr.DataArray, dims: list[str]
) -> xr.DataArray:
    """Whether a point that is still awaited could take the place of the baseline so far."""
    parameters = sweep["parameters"]
    try:
        sizes = [float(tiles_asked_for(json.loads(text))) for text in parameters.values.flat]
    except (TileflowError, TypeError, ValueError):  # a user's function has its own idea of `tiles`
        return is_awaited.any(dims)
    asked = parameters.copy(data=np.reshape(sizes, parameters.shape))
    return (is_awaited & (asked <= asked.where(is_baseline, 0).max(dims))).any(dims)


def tiles_asked_for(point: Mapping[str, Any]) -> int:
    """The tiles of a point's machine over all its chips, from its parameters alone."""
    machine = _machine(json.dumps(point.get("target") or "gc200"))
    return math.prod(
        point.get(name) or point.get(f"target.{name}") or getattr(machine, name)
        for name in ("ipus", "tiles")
    )


@cache
def _machine(as_json: str) -> targets.Target:
    return targets.target(json.loads(as_json))
