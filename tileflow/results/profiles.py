"""The schema of a profile."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError
from tileflow.folded import Folded, Lifetimes
from tileflow.numerics import NAN, OVERFLOW
from tileflow.plan.memory import CATEGORIES, Memory
from tileflow.plan.schedules import Schedule
from tileflow.plan.totals import PHASES, Findings, tiles_per_bin, totals
from tileflow.results import lazy
from tileflow.results.codelet_names import codelet_names

# Each variable's dimensions, units and meaning.
SCHEMA = {
    "cycles": ("step tile phase", "cycles", "cycles"),
    "total_cycles": ("", "cycles", "length of the program"),
    "seconds": ("", "s", "time on the emulated machine"),
    "flops": ("", "FLOP", "useful floating-point operations"),
    "step_flops": ("step", "FLOP", "useful floating-point operations"),
    "count": ("step", "1", "times that the step runs"),
    "counted": ("step", "1", "slots are counted, not estimated"),
    "slots": ("step tile worker", "slots", "issue slots"),
    "supervisor_cycles": ("step tile", "cycles", "the supervisor's part of compute"),
    "copy_cycles": ("step tile", "cycles", "the part of compute in copies within the tile"),
    "pack_cycles": ("step tile", "cycles", "the part of exchange in copies that pack messages"),
    "busy_workers": ("step tile", "workers", "workers with work"),
    "bytes_sent": ("step tile", "bytes", "sent, a multicast once for each chip"),
    "bytes_received": ("step tile", "bytes", "received"),
    "interchip_bytes_sent": ("step tile", "bytes", "the part sent to other chips"),
    "interchip_bytes_received": ("step tile", "bytes", "the part received from other chips"),
    "link_bytes": ("step link", "bytes", "carried by a bundle of links"),
    "link_cycles": ("step", "cycles", "the links' part of exchange"),
    "host_cycles": ("step", "cycles", "the host's part of exchange"),
    "messages_sent": ("step tile", "messages", "sent, a multicast once for each chip"),
    "messages_received": ("step tile", "messages", "received"),
    "link_bound_seconds": ("", "s", "least time in which the links can carry their bytes"),
    "traffic_bytes": ("edge", "bytes", "delivered from source to destination"),
    "memory_bytes": ("tile category", "bytes", "memory at the tile's fullest"),
    "tile_bytes": ("step tile", "bytes", "live memory"),
    "live_bytes": ("step tensor", "bytes", "live memory over all tiles"),
    "host_bytes": ("", "bytes", "inputs and outputs"),
    "host_seconds": ("", "s", "their transfers, not part of seconds"),
}
# The units and meaning of `samples_per_second`, which only a program with `samples` has.
SAMPLE_RATE = "1/s", "samples in the steady state, without host transfers"
# Known only from values: where a half result was too large, and where one was NaN.
EXCEPTIONS = {"overflowed": OVERFLOW, "became_nan": NAN}


def profile_of(result: xr.DataTree | xr.Dataset, timed: bool = False) -> xr.Dataset:
    """The whole profile that a run has, or is. If `timed`, its cycles must be known."""
    if isinstance(result, xr.DataTree):
        result = result.children.get("profile", result).to_dataset()
    if "sweep" in result.attrs:
        raise TileflowError("this needs a run, not a sweep; tileflow.rerun gives one of its points")
    if missing := SCHEMA.keys() - result.keys():
        raise TileflowError(f"this is not a tileflow run or its profile: it has no {min(missing)}")
    whole: dict[str, Sequence[object]] = {"phase": PHASES, "category": CATEGORIES}
    whole |= {dim: range(result.attrs[f"{dim}s"]) for dim in ("step", "tile")}
    if any(np.atleast_1d(result[dim]).tolist() != [*labels] for dim, labels in whole.items()):
        raise TileflowError("this needs a whole profile, in its own order, and not a selection")
    if timed and (words := unknown_cycles(result)):
        raise TileflowError(words)
    return result


def folded(profile: xr.Dataset, name: str) -> Folded:
    """A variable along steps and tiles, in the form that every view works from.

    A row holds the tiles that keep one clock. Those are a chip's, except in results of schema 1,
    where the whole machine went in step.
    """
    tiles = profile.sizes["tile"]
    clocks = tiles // int(profile.attrs.get("tiles_per_clock", tiles))
    return lazy.as_folded(profile.variables[name], clocks)


def unknown_cycles(profile: xr.Dataset) -> str:
    """Which cycles are unknown, if any are."""
    is_unknown = np.isnan(folded(profile, "cycles").by_chip(np.max)).any(axis=(1, 2))
    names = profile.step_name.values[is_unknown]
    if not len(names):
        return ""
    until = "until it runs with values, or its codelet has slots"
    return f"The cycles of '{names[0]}' are unknown {until}."


def step_names(profile: xr.Dataset) -> list[str]:
    """Each step's name, with its count unless it runs just once."""
    steps = zip(profile.step_name.values, profile["count"].values, strict=True)
    return [str(name) if count == 1 else f"{name} (x {count:,})" for name, count in steps]


def unnumbered(name: str) -> str:
    """What the names of a repeated layer's parts have in common: `sum` for `sum_2` and `sum_3`."""
    return re.sub(r"[_ ]\d+", "", name)


def with_exceptions(profile: xr.Dataset, flags: Folded) -> xr.Dataset:
    """The profile of a run with values, which also says where halves overflowed or became NaN."""
    variables = {}
    for name, flag in EXCEPTIONS.items():
        raised = Folded(flags.rows & flag > 0, flags.index)
        variables[name] = _variable("step tile", raised, {"units": "1"}, profile.sizes["tile"])
    return profile.assign(variables)


def _variable(dims: str, values: Any, attrs: dict[str, str], tiles: int) -> xr.Variable:
    if isinstance(values, Folded | Lifetimes):
        return lazy.variable(dims.split(), values, attrs, tiles)
    return xr.Variable(dims.split(), values, attrs)


def profile(schedule: Schedule, memory: Memory, findings: Findings) -> xr.Dataset:
    """Cycles, traffic and memory. A repeated step appears once, with its totals and its count."""
    target, values = schedule.target, totals(schedule, memory, findings)
    tile, links = np.arange(target.total_tiles), target.links
    dataset = xr.Dataset(
        {
            name: _variable(dims, values[name], {"units": units, "long_name": meaning}, len(tile))
            for name, (dims, units, meaning) in SCHEMA.items()
        },
        coords={
            "step": np.arange(len(schedule.steps)),
            "step_name": ("step", [step.name for step in schedule.steps]),
            "scope": ("step", [step.scope for step in schedule.steps]),
            "operation": ("step", [step.operation for step in schedule.steps]),
            "codelet": ("step", [codelet_names(step.calls) for step in schedule.steps]),
            "tile": tile,
            "ipu": ("tile", tile // target.tiles),
            "worker": np.arange(target.workers),
            "phase": list(PHASES),
            "category": list(CATEGORIES),
            "tensor": values["tensor"],
            "source": ("edge", values["source"]),
            "destination": ("edge", values["destination"]),
            **{
                f"link_{name}": ("link", getattr(links, name))
                for name in ("source", "destination", "use", "width")
            },
        },
        attrs={
            "steps": len(schedule.steps),
            "tiles": target.total_tiles,
            "tiles_per_clock": target.tiles,
            "tiles_per_bin": tiles_per_bin(target),
            **{name: getattr(target, name) for name in ("tile_memory", "clock", "flops_per_cycle")},
            "receive_bandwidth": target.exchange_bandwidth * (1 + target.paired_receive),
        },
    )
    if schedule.samples is not None:
        attrs = dict(zip(("units", "long_name"), SAMPLE_RATE, strict=True))
        dataset["samples_per_second"] = (), values["samples_per_second"], attrs
    if len(values["counter"]):
        attrs = {"units": "1", "long_name": "what the codelets counted"}
        dataset["counters"] = ("step", "counter"), values["counters"], attrs
        dataset.coords["counter"] = values["counter"]
    return dataset


def mean_counters(profile: xr.Dataset) -> dict[str, float]:
    """Each counter's mean, over all the runs of the steps that have it."""
    if "counters" not in profile:
        return {}
    runs = (profile["count"] * profile.counters.notnull()).sum("step")
    means = profile.counters.sum("step") / np.maximum(runs, 1)
    return dict(zip(map(str, profile.counter.values), means.values.tolist(), strict=True))
