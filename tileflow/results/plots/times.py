"""Where the cycles go."""

import textwrap
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from tileflow.errors import TileflowError
from tileflow.results import points
from tileflow.results.plots import bars, canvas, curves
from tileflow.results.plots.bars import Bars
from tileflow.results.plots.canvas import PHASE_COLOURS, Result
from tileflow.results.plots.run_names import run_names
from tileflow.results.profiles import profile_of
from tileflow.results.selections import (
    By,
    Grouping,
    Numbers,
    Scopes,
    among,
    chosen_steps,
    chosen_tiles,
)
from tileflow.results.timing import WAIT, chip_times, time_unit

OTHER_CHIPS = "(waiting for other chips)"
MOST_COMPARED = 8  # groups of steps in each of two runs


def phases(
    result: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The phases of each group of a run's steps, or of a sweep's points, as a mean over tiles."""
    if points.is_sweep(result):
        if any(option is not None for option in (by, depth, steps, scopes, tiles)):
            raise TileflowError(
                "a sweep has no steps, scopes or tiles; select its points with .sel"
            )
        return curves.phases(result, ax)
    profile = profile_of(result, timed=True)
    chosen = chosen_steps(profile, steps, scopes)
    grouping = Grouping.of(profile, chosen, by, depth, bars.room(ax))
    seconds = _seconds(profile, grouping, chosen, chosen_tiles(profile, tiles))
    return _draw(ax, f"Phases by {grouping.by}", seconds.largest(bars.room(ax)))


def _seconds(profile: xr.Dataset, grouping: Grouping, steps: np.ndarray, tiles: np.ndarray) -> Bars:
    """The seconds [group, phase], as a mean over these tiles.

    A chip's wait for other chips is no fault of the step before it, where the profile counts it.
    So those waits have a bar of their own, which only the whole program has.
    """
    times, groups = chip_times(profile), grouping.groups(profile, steps)
    cycles = among(times.cycles, tiles, partial(np.sum, dtype=float)).sum(axis=1)
    idle = times.idle.astype(float) @ np.bincount(
        tiles // times.tiles_on_chip, minlength=times.chips
    )
    cycles[:, WAIT] -= idle
    names, totals = groups.names, groups.sums(cycles)
    if idle.any() and len(steps) == len(idle):
        waiting = np.zeros(totals.shape[1])
        waiting[WAIT] = idle.sum()
        names, totals = [*names, OTHER_CHIPS], np.vstack([totals, waiting])
    return Bars(names, totals / (len(tiles) * profile.attrs["clock"]))


def _draw(ax: Axes | None, title: str, seconds: Bars) -> Axes:
    scale, unit = time_unit(seconds.values.sum(axis=1).max())
    ax = seconds.axes(ax, title, f"time, mean over tiles ({unit})")
    seconds.draw(ax, [*PHASE_COLOURS], PHASE_COLOURS.values(), 1 / scale)
    return ax


def compare(
    result: Result,
    other: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Two runs on one time axis: each in all, and then its longest groups of steps.

    If the runs have mostly the same groups, each group's two bars are together.
    """
    runs, most = [], max(2, min(MOST_COMPARED, bars.room(ax) // 2 - 2))
    for profile in (profile_of(run, timed=True) for run in (result, other)):
        chosen = chosen_steps(profile, steps, scopes)
        grouping = Grouping.of(profile, chosen, by, depth, most)
        runs.append(_seconds(profile, grouping, chosen, chosen_tiles(profile, tiles)))
    first, second = runs
    shared = {*first.names} & {*second.names}
    is_alike = 2 * len(shared) > max(len(first.names), len(second.names))
    rows = _in_pairs(first, second, most) if is_alike else _in_turn(first, second, most)

    a, b = first.values.sum(), second.values.sum()
    ax = _draw(ax, f"B takes {b / a:.3g} times as long as A" if a else "Two runs", rows)
    ax.tick_params(axis="y", length=0)
    for label in ax.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in ("run A", "run B") else "normal")
    keys = (
        f"{letter}: {name}" for letter, name in zip("AB", run_names([result, other]), strict=True)
    )
    lines = (textwrap.fill(key, int(canvas.inches(ax)[0] * 11)) for key in keys)
    ax.set_xlabel("\n".join([ax.get_xlabel(), *lines]), parse_math=False)
    return ax


def _in_turn(first: Bars, second: Bars, most: int) -> Bars:
    """The first run and its groups, and below those the second and its groups."""
    names, values = [], []
    for letter, run in ("A", first), ("B", second):
        names.append(f"run {letter}")
        values.append(run.values.sum(axis=0))
        if len(run.names) > 1:
            longest = run.largest(most)
            names += [f"{name}: {letter}" for name in longest.names]
            values += [*longest.values]
    return Bars(names, np.array(values))


def _in_pairs(first: Bars, second: Bars, most: int) -> Bars:
    """Both runs, and then each group in both. A run that lacks a group has no time in it."""
    groups = list(dict.fromkeys([*first.names, *second.names]))
    both = np.zeros((len(groups), 2, len(PHASE_COLOURS)))
    for k, run in enumerate([first, second]):
        both[[groups.index(name) for name in run.names], k] = run.values
    names, values = ["run A", "run B"], [*both.sum(axis=0)]
    if len(groups) > 1:
        longest = Bars(groups, both.reshape(len(groups), -1)).largest(most)
        names += [f"{name}: {letter}" for name in longest.names for letter in "AB"]
        values += [*longest.values.reshape(-1, len(PHASE_COLOURS))]
    return Bars(names, np.array(values))
