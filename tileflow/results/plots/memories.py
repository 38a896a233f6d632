"""How full the tiles' memories are."""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes

from tileflow.results.plots import bars, canvas
from tileflow.results.plots.bars import Bars
from tileflow.results.plots.canvas import BLUE, MEMORY_COLOURS, MOST_BINS, ORANGE, Result
from tileflow.results.profiles import folded, profile_of
from tileflow.results.selections import (
    By,
    Grouping,
    Groups,
    Numbers,
    Scopes,
    among,
    chosen_steps,
    chosen_tiles,
    telling_tiles,
)
from tileflow.results.timing import chip_times

NEARLY_FULL = 0.6  # of the capacity; below it, the axes end at the fullest tile


def memory(
    result: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each tile's memory at its fullest, by category, against its capacity.

    With `steps` or `scopes` it is each tile's peak in those, which the profile does not divide into
    categories. With `by` or `depth`, each group of steps has a bar for its fullest tile.
    """
    profile = profile_of(result)
    chosen = chosen_steps(profile, steps, scopes)
    if Grouping.checked(by, depth):
        grouping = Grouping.of(profile, chosen, by, depth)
        groups = grouping.groups(profile, chosen)
        return _by_group(ax, profile, groups, chosen_tiles(profile, tiles), grouping.by)

    shown, note = telling_tiles(profile, tiles)
    if len(chosen) == profile.sizes["step"]:
        held = profile.memory_bytes.values
        colours = {name: MEMORY_COLOURS[name] for name in profile.category.values.tolist()}
    else:
        tile_bytes = folded(profile, "tile_bytes")
        held = replace(tile_bytes, index=tile_bytes.index[chosen]).max_over_steps()[:, None]
        colours = {"peak in these steps": BLUE}
    ax = canvas.axes(ax, f"Memory at each tile's fullest{note}", "", "")
    _by_tile(ax, shown, held[shown], colours, profile.attrs["tile_memory"])
    return ax


def _by_tile(
    ax: Axes, tiles: np.ndarray, held: np.ndarray, colours: dict[str, str], capacity: int
) -> None:
    """Stack the bytes [tile, series], with the first series on top."""
    width, peak = -(-len(held) // MOST_BINS), held.sum(axis=1).max()
    unit, units = canvas.size_unit(capacity)
    bins = np.pad(held, [(0, -len(held) % width), (0, 0)]).reshape(-1, width, held.shape[1])
    fullest = bins[np.arange(len(bins)), bins.sum(axis=2).argmax(axis=1)] / unit
    edges = np.minimum(np.arange(len(bins) + 1) * width, len(held)) - 0.5
    layers, from_the_top = fullest.T[::-1].repeat(2, axis=1), [*colours.values()]
    ax.stackplot(edges.repeat(2)[1:-1], layers, colors=from_the_top[::-1], lw=0)
    line = ax.axhline(capacity / unit, color=rcParams["text.color"], linestyle="--")
    ax.set(xlim=edges[[0, -1]], ylim=(0, _limit(peak, capacity) / unit), ylabel=f"memory ({units})")
    ax.set_xlabel(f"tile (the fullest of each {width:,})" if width > 1 else "tile")
    canvas.count_among(ax.xaxis, tiles)
    labels = [_capacity_in_words(peak, capacity), *colours]
    canvas.legend(ax, [line, *canvas.swatches(from_the_top)], labels)


def _by_group(
    ax: Axes | None, profile: xr.Dataset, groups: Groups, tiles: np.ndarray, by: By
) -> Axes:
    """A step's bar is of the chips that run it, since the others hold what other steps left."""
    tile_bytes, capacity = folded(profile, "tile_bytes"), profile.attrs["tile_memory"]
    takes_part = ~(chip_times(profile).length == 0)  # which a step of unknown length does
    fullest = (among(tile_bytes, tiles, np.max) * takes_part).max(axis=1)
    counts = np.bincount(tiles // tile_bytes.rows.shape[1], minlength=takes_part.shape[1])
    totals = (among(tile_bytes, tiles, np.sum) * takes_part).sum(axis=1)
    mean = totals / np.maximum(takes_part @ counts, 1)
    parts = np.column_stack([mean, fullest - mean])[groups.peak_steps(fullest)]
    peaks = Bars(groups.names, parts).largest(bars.room(ax), are_peaks=True)

    (unit, units), peak = canvas.size_unit(capacity), parts.sum(axis=1).max()
    ax = peaks.axes(ax, f"Memory at each {by}'s fullest", f"memory of a tile ({units})")
    series, colours = ["the mean tile", "more on the fullest"], [BLUE, ORANGE]
    peaks.draw(ax, series, colours, unit)
    line = ax.axvline(capacity / unit, color=rcParams["text.color"], linestyle="--")
    ax.set_xlim(0, _limit(peak, capacity) / unit)
    labels = [_capacity_in_words(peak, capacity), *series]
    canvas.legend(ax, [line, *canvas.swatches(colours)], labels)
    return ax


def _limit(peak: float, capacity: int) -> float:
    is_roomy = 0 < peak < NEARLY_FULL * capacity
    return 1.05 * (peak if is_roomy else max(peak, capacity))


def _capacity_in_words(peak: float, capacity: int) -> str:
    unit, units = canvas.size_unit(capacity)
    place = " (off the axes)" if _limit(peak, capacity) < capacity else ""
    used = canvas.percent(peak / capacity)
    return f"capacity, {capacity / unit:,.0f} {units}{place}; the fullest tile uses {used}"
