"""What each tile does, holds and sends."""

import json
import math
from collections import defaultdict

import numpy as np
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes

from tileflow.errors import TileflowError, unknown
from tileflow.folded import Lifetimes
from tileflow.plan.totals import PHASES
from tileflow.results import lazy
from tileflow.results.plots import canvas
from tileflow.results.plots.canvas import MEMORY_COLOURS, MOST_BINS, PALETTE, SHADES, Result
from tileflow.results.profiles import folded, profile_of, step_names, unnumbered

_PEAKS = ("tile_bytes", "busy_workers", "overflowed", "became_nan")  # the others add up over steps
_MOST_TENSORS = 60  # to be told apart from others of the same name but for its number
_MOST_CELLS = 384  # along a side of a mask


def chip(
    result: Result, variable: str | xr.DataArray = "compute", *, ax: Axes | None = None
) -> Axes:
    """The tiles in their order, row by row and chip by chip, which is not their floor plan.

    `variable` is a phase, a variable of the profile, or an array with the dimension `tile`.
    """
    profile = profile_of(result)
    array = _per_tile(profile, variable) if isinstance(variable, str) else variable
    if getattr(array, "sizes", None) != {"tile": profile.sizes["tile"]}:
        raise TileflowError("the array must have a value for each tile, and no other dimension")
    array = array.sortby("tile") if "tile" in array.coords else array
    ipus = int(profile.ipu[-1]) + 1
    tiles = profile.sizes["tile"] // ipus
    (high, wide), (down, across) = _sides(tiles), _sides(ipus)
    ipu, tile = np.divmod(np.arange(ipus * tiles), tiles)
    gap = 1 + wide // 16
    image = np.full((down * (high + gap) - gap, across * (wide + gap) - gap), np.nan)
    rows, cols = ipu // across * (high + gap), ipu % across * (wide + gap)
    image[rows + tile // wide, cols + tile % wide] = array.values

    name, units = array.name or "value", array.attrs.get("units", "1")
    ax = canvas.axes(ax, f"{name} by tile", "tile in its row", "first tile of the row")
    low = np.nanmin(image, initial=0)
    shown = ax.imshow(image, SHADES, vmin=low, vmax=max(np.nanmax(image), low) or 1)
    label = str(name) if units == "1" else f"{name} ({units})"
    canvas.colour_bar(ax, shown, label, array.dtype.kind != "f")
    if ipus == 1:
        canvas.count_along(ax.xaxis, ax.yaxis)
        ax.yaxis.set_major_formatter(lambda row, _: f"{row * wide:,.0f}")
        return ax
    ax.set(xlabel=f"IPU in its row, each of {high} x {wide} tiles", ylabel="first IPU of the row")
    col, row = (np.arange(0, n, -(-n // 8)) for n in (across, down))
    ax.set_xticks(col * (wide + gap) + (wide - 1) / 2, col.astype(str))
    ax.set_yticks(row * (high + gap) + (high - 1) / 2, (row * across).astype(str))
    return ax


def _per_tile(profile: xr.Dataset, name: str) -> xr.DataArray:
    """A phase or a variable, with every dimension but `tile` reduced."""
    known = [str(key) for key, array in profile.data_vars.items() if "tile" in array.dims]
    if name not in (*known, *PHASES):
        raise unknown("variable by tile", name, [*known, *PHASES])
    if name in ("cycles", "slots", "compute", "wait"):
        profile_of(profile, timed=True)
    variable = "cycles" if name in PHASES else name
    array = profile.variables[variable]
    if "step" in array.dims:
        source = folded(profile, variable)
        values = source.max_over_steps() if name in _PEAKS else source.sum_over_steps()
    else:
        values = array.transpose("tile", ...).values
    if name in PHASES:
        values = values[:, PHASES.index(name)]
    if values.ndim > 1:
        values = np.nansum(values.reshape(len(values), -1), axis=1)
    return xr.DataArray(values, dims="tile", name=name, attrs=array.attrs)


def _sides(count: int) -> tuple[int, int]:
    """Nearly square, and exact where that can be had: 32 x 46 for 1,472."""
    root = math.isqrt(count)
    high = next((k for k in range(root, root * 2 // 3, -1) if count % k == 0), root)
    return high, -(-count // high)


def memory(result: Result, *, ax: Axes | None = None) -> Axes:
    """Each tile's memory at its fullest, by category, against its capacity."""
    profile = profile_of(result)
    held, capacity = profile.memory_bytes.values[:, ::-1], profile.attrs["tile_memory"]
    width, (unit, units) = -(-len(held) // MOST_BINS), canvas.size_unit(capacity)
    bins = np.pad(held, [(0, -len(held) % width), (0, 0)]).reshape(-1, width, held.shape[1])
    fullest = bins[np.arange(len(bins)), bins.sum(axis=2).argmax(axis=1)] / unit
    xlabel = f"tile (the fullest of each {width:,})" if width > 1 else "tile"
    ax = canvas.axes(ax, "Memory at each tile's fullest", xlabel, f"memory ({units})")
    edges = np.minimum(np.arange(len(bins) + 1) * width, len(held)) - 0.5
    colours = [MEMORY_COLOURS[category] for category in profile.category.values]
    ax.stackplot(edges.repeat(2)[1:-1], fullest.T.repeat(2, axis=1), colors=colours[::-1], lw=0)
    line = ax.axhline(capacity / unit, color=rcParams["text.color"], linestyle="--")
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.05 * max(capacity / unit, fullest.sum(axis=1).max())))
    canvas.count_along(ax.xaxis)
    canvas.legend(ax, [line, *canvas.swatches(colours)], ["capacity", *profile.category.values])
    return ax


def live(result: Result, *, ax: Axes | None = None) -> Axes:
    """The tensors that are live in each step, over all tiles. Smaller ones are shown together."""
    profile = profile_of(result)
    held, names = _live_series(profile)
    unit, units = canvas.size_unit(held.sum(axis=1).max())
    ax = canvas.axes(ax, "Live tensors", f"memory over all tiles ({units})", "")
    canvas.stacked(ax, step_names(profile), held / unit, names, PALETTE)
    return ax if held.any() else canvas.say(ax, "no tensors")


def _live_series(profile: xr.Dataset) -> tuple[np.ndarray, list[str]]:
    """Live bytes [step, series], and each series' name. There are no more series than colours."""
    array, names = profile.live_bytes.variable, profile.tensor.values.tolist()
    if len(names) <= len(PALETTE):
        return array.values, names
    source = lazy.source_of(array)
    peaks = source.max_over_steps() if source else array.max("step").values

    def total(tensors: list[int]) -> np.ndarray:
        if isinstance(source, Lifetimes):
            return source.sum_over(np.array(tensors))
        return array.isel(tensor=tensors).sum("tensor").values

    alike = defaultdict[str, list[int]](list)  # in the order of their largest tensors
    for tensor in np.argsort(-peaks, kind="stable").tolist():
        name = names[tensor]
        alike[unnumbered(name) if len(names) > _MOST_TENSORS else name].append(tensor)
    groups, room = [*alike.values()], len(PALETTE) - 1
    labels = [
        f"{names[first]} and {len(rest):,} like it" if rest else names[first]
        for first, *rest in groups[:room]
    ]
    series = [total(group) for group in groups[:room]]
    if others := [tensor for group in groups[room:] for tensor in group]:
        labels.append(f"{len(others):,} others")
        series.append(total(others))
    return np.column_stack(series), labels


def traffic(result: Result, *, ax: Axes | None = None) -> Axes:
    """The bytes delivered from tile to tile, in bins of neighbours beyond 128 tiles."""
    profile = profile_of(result)
    tiles, width = profile.sizes["tile"], int(profile.attrs["tiles_per_bin"])
    title = f"Traffic, in bins of {width:,} tiles" if width > 1 else "Traffic"
    ax, bins = canvas.axes(ax, title, "receiving tile", "sending tile"), -(-tiles // width)
    image = np.full((bins, bins), np.nan)
    image[profile.source // width, profile.destination // width] = profile.traffic_bytes
    edge = bins * width - 0.5
    ax.set(xlim=(-0.5, tiles - 0.5), ylim=(tiles - 0.5, -0.5), aspect=1)
    canvas.count_along(ax.xaxis, ax.yaxis)
    if not profile.sizes["edge"]:
        return canvas.say(ax, "no exchange")
    shown = ax.imshow(image, SHADES, vmin=0, extent=(-0.5, edge, edge, -0.5), interpolation="none")
    canvas.colour_bar(ax, shown, "delivered (bytes)")
    return ax


def mask(result: Result, *, ax: Axes | None = None) -> Axes:
    """The non-zero blocks of a sparse output, each in the colour of the tile that owns it."""
    outputs = result.children.get("outputs") if isinstance(result, xr.DataTree) else None
    if outputs is None or not {"block_row", "block_col", "tile"} <= outputs.coords.keys():
        raise TileflowError("the mask is that of a run with a block-sparse output")
    row, col, tile = (np.asarray(outputs[name]) for name in ("block_row", "block_col", "tile"))
    given = json.loads(result.attrs["parameters"])
    high, wide = (
        max(-(-given.get(size, 0) // given.get("block", 1)), index.max(initial=0) + 1)
        for size, index in (("rows", row), ("cols", col))
    )
    ax = canvas.axes(ax, f"Owners of {len(row):,} blocks", "block column", "block row")
    image = np.full((min(high, _MOST_CELLS), min(wide, _MOST_CELLS)), np.nan)
    image[row * image.shape[0] // high, col * image.shape[1] // wide] = tile
    shown = ax.imshow(
        image, SHADES, vmin=0, vmax=max(profile_of(result).sizes["tile"] - 1, 1),
        extent=(-0.5, wide - 0.5, high - 0.5, -0.5), interpolation="none",
        aspect="equal" if 1 / 2 <= high / wide <= 2 else "auto",
    )  # fmt: skip
    canvas.count_along(ax.xaxis, ax.yaxis)
    canvas.colour_bar(ax, shown, "tile")
    return ax if len(row) else canvas.say(ax, "no blocks")
