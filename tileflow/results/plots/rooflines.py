"""Work against traffic, under the roof that the machine sets."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from tileflow.errors import TileflowError
from tileflow.results.plots import canvas
from tileflow.results.plots.canvas import GREY, PALETTE, Result
from tileflow.results.plots.run_names import run_names
from tileflow.results.profiles import folded, profile_of
from tileflow.results.selections import (
    By,
    Grouping,
    Numbers,
    Scopes,
    chosen_steps,
)
from tileflow.results.timing import chip_times


def roofline(
    result: Result,
    *others: Result,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Work against traffic for each tile, under the first run's roof.

    One run also shows the groups of steps that have the most FLOPs.
    """
    marks = _marks([result, *others], by, depth, steps, scopes)
    first = profile_of(result)

    xlabel = "FLOPs for each byte received (FLOP/byte)"
    ax = canvas.axes(ax, "Roofline", xlabel, "rate of a tile (FLOP/cycle)")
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


def _marks(
    runs: list[Result],
    by: By | None,
    depth: int | None,
    steps: Numbers | None,
    scopes: Scopes | None,
) -> list[tuple[str, np.ndarray]]:
    """The name and the work of each run, and of a single run's groups, if they have FLOPs."""
    profiles = [profile_of(run, timed=True) for run in runs]
    chosen = [chosen_steps(profile, steps, scopes) for profile in profiles]
    if len(runs) > 1 and Grouping.checked(by, depth):
        raise TileflowError("a roofline of several runs has a mark for each, and groups no steps")
    names = run_names(runs)
    if len({*names}) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    marks = [*zip(names, map(_whole_work, profiles, chosen), strict=True)]
    if len(runs) == 1:
        marks += _busiest_groups(profiles[0], chosen[0], by, depth)
    return [(name, sums) for name, sums in marks if sums[0] and sums[2]]


def _work(profile: xr.Dataset) -> np.ndarray:
    """Each step's FLOPs, bytes received and cycles [step, 3], summed over the chips that run it."""
    times = chip_times(profile)
    received = folded(profile, "bytes_received").by_chip(np.sum).sum(axis=1, dtype=float)
    tile_cycles = times.length.sum(axis=1, dtype=float) * times.tiles_on_chip
    return np.stack([profile.step_flops.values, received, tile_cycles], axis=1)


def _whole_work(profile: xr.Dataset, steps: np.ndarray) -> np.ndarray:
    """The sums for some steps. A whole run has all its tiles for all its time, at work or not."""
    flops, received, tile_cycles = _work(profile)[steps].sum(axis=0)
    if len(steps) == profile.sizes["step"]:
        tile_cycles = float(profile.total_cycles) * profile.sizes["tile"]
    return np.array([flops, received, tile_cycles])


def _busiest_groups(
    profile: xr.Dataset, steps: np.ndarray, by: By | None, depth: int | None
) -> list[tuple[str, np.ndarray]]:
    """The name and the work of as many groups as there are colours left, if there are several."""
    grouping = Grouping.of(profile, steps, by, depth, room=len(PALETTE) - 1)
    if grouping.by == "scope" and not Grouping.checked(by, depth):
        grouping = Grouping("operation")  # since a network's layers are alike, and would coincide
    groups = grouping.groups(profile, steps)
    work = groups.sums(_work(profile))
    busiest = np.argsort(-work[:, 0], kind="stable")[: len(PALETTE) - 1]
    return [(groups.names[k], work[k]) for k in busiest] if len(work) > 1 else []
