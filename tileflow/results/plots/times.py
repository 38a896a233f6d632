"""Where the cycles go."""

import json
import textwrap
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from tileflow.results import points
from tileflow.results.plots import canvas, curves
from tileflow.results.plots.canvas import GREY, PALETTE, PHASE_COLOURS, Result
from tileflow.results.profiles import folded, profile_of, step_names, unnumbered
from tileflow.results.timing import chip_times, time_unit

MOST_STEPS = 60  # to have a bar each


def phases(result: Result, *, ax: Axes | None = None) -> Axes:
    """The phases of each step of a run, or of each point of a sweep, as a mean over tiles."""
    if points.is_sweep(result):
        return curves.phases(result, ax)
    profile = profile_of(result, timed=True)
    names, seconds = step_names(profile), _seconds(profile)
    if len(names) > MOST_STEPS:  # so many can only be alike, but for their numbers
        kinds = [unnumbered(name) for name in profile.step_name.values.tolist()]
        table = pd.DataFrame(seconds).groupby(kinds, sort=False).sum()
        names, seconds = [*table.index], table.to_numpy()
    return _bars(ax, "Phases", names, seconds)


def compare(result: Result, other: Result, *, ax: Axes | None = None) -> Axes:
    """Two runs on one time axis: each in all, and then its longest steps."""
    rows, seconds = [], []
    for letter, run in zip("AB", (result, other), strict=True):
        names, steps = step_names(profile_of(run)), _seconds(profile_of(run, timed=True))
        longest = np.sort(np.argsort(-steps.sum(axis=1))[: 6 * (len(steps) > 1)])
        rows += [f"run {letter}", *(names[k] for k in longest), ""]
        seconds += [steps.sum(axis=0), *steps[longest], 0 * steps[0]]
    a, b = (float(profile_of(run).seconds) for run in (result, other))
    title = f"B takes {b / a:.3g} times as long as A" if a else "Two runs"
    ax = _bars(ax, title, rows[:-1], np.array(seconds[:-1]))
    ax.tick_params(axis="y", length=0)
    for label in ax.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in ("run A", "run B") else "normal")
    keys = (f"{letter}: {name}" for letter, name in zip("AB", _names([result, other]), strict=True))
    lines = (textwrap.fill(key, int(canvas.inches(ax)[0] * 14)) for key in keys)
    ax.set_xlabel("\n".join([ax.get_xlabel(), *lines]), parse_math=False)
    return ax


def _seconds(profile: xr.Dataset) -> np.ndarray:
    return chip_times(profile).mean_phases() / profile.attrs["clock"]


def _bars(ax: Axes | None, title: str, rows: list[str], seconds: np.ndarray) -> Axes:
    scale, unit = time_unit(seconds.sum(axis=1).max())
    ax = canvas.axes(ax, title, f"time, mean over tiles ({unit})", "")
    canvas.stacked(ax, rows, seconds * scale, [*PHASE_COLOURS], PHASE_COLOURS.values())
    return ax


def _names(runs: list[Result]) -> list[str]:
    """What tells some runs apart: their workloads, or else every parameter that differs."""
    given = [json.loads(run.attrs.get("parameters", "{}")) for run in runs]
    keys = dict.fromkeys(key for each in given for key in each)
    for each, run in zip(given, runs, strict=True):
        target = json.loads(run.attrs.get("target", "{}"))
        each |= {f"target.{k}": v for k, v in target.items() if f"target.{k}" in keys}
        each |= {k: "x".join(map(str, v)) for k, v in each.items() if isinstance(v, list)}
        each["target"] = target.get("name")
    differ = [key for key in keys if any(each.get(key) != given[0].get(key) for each in given)]
    if "workload" in differ:
        differ = []
    return [
        " ".join(f"{key}={each[key]}" for key in differ if each.get(key) is not None)
        or each.get("workload", "program")
        for each in given
    ]


def roofline(result: Result, *others: Result, ax: Axes | None = None) -> Axes:
    """Work against traffic for each tile, under the first run's roof. One run shows its steps."""
    profiles = [profile_of(run, timed=True) for run in (result, *others)]
    xlabel, first = "FLOPs for each byte received (FLOP/byte)", profiles[0]
    ax = canvas.axes(ax, "Roofline", xlabel, "rate of a tile (FLOP/cycle)")
    columns = [_work(profile) for profile in profiles]
    marks = [*zip(_names([result, *others]), map(_whole_work, profiles, columns), strict=True)]
    if not others and len(columns[0]) > 1:
        names = step_names(first)
        marks += [(names[k], columns[0][k]) for k in np.argsort(-columns[0][:, 0])[:7]]
    marks = [(name, sums) for name, sums in marks if sums[0] and sums[2]]

    peak, bandwidth = first.attrs["flops_per_cycle"], first.attrs["receive_bandwidth"]
    known = [peak / bandwidth, *(flops / nbytes for _, (flops, nbytes, _) in marks if nbytes)]
    x = np.array([min(known) / 30, known[0], max(known) * 10])
    handles = ax.loglog(x, np.minimum(x * bandwidth, peak), color=GREY)
    labels = [f"{bandwidth:g} bytes, {peak:g} FLOPs a cycle"]
    for k, (name, (flops, nbytes, cycles)) in enumerate(marks):
        at, marker = (flops / nbytes, "osD^vPX*"[k % 8]) if nbytes else (x[-1], ">")
        style: Any = {"color": PALETTE[k % 8], "markersize": 10 if k == 0 else 6}
        handles += ax.plot(at, flops / cycles, marker, **style)
        labels.append(name if nbytes else f"{name} (no exchange)")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.3)
    canvas.legend(ax, handles, labels)
    return ax if marks else canvas.say(ax, "no floating-point work")


def _work(profile: xr.Dataset) -> np.ndarray:
    """Each step's FLOPs, bytes received and cycles [step, 3], summed over the chips that run it."""
    times = chip_times(profile)
    received = folded(profile, "bytes_received").by_chip(np.sum).sum(axis=1, dtype=float)
    tile_cycles = times.length.sum(axis=1, dtype=float) * times.tiles_on_chip
    return np.stack([profile.step_flops.values, received, tile_cycles], axis=1)


def _whole_work(profile: xr.Dataset, steps: np.ndarray) -> np.ndarray:
    """The same for a whole run, which has all its tiles for all its time, at work or not."""
    flops, received, _ = steps.sum(axis=0)
    return np.array([flops, received, float(profile.total_cycles) * profile.sizes["tile"]])
