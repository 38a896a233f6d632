"""What each tile does and sends."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from tileflow.errors import TileflowError, unknown
from tileflow.plan.totals import PHASES
from tileflow.results.plots import bars, canvas
from tileflow.results.plots.canvas import BLUE, ORANGE, SHADES, Result
from tileflow.results.profiles import folded, profile_of
from tileflow.results.selections import (
    By,
    Grouping,
    Numbers,
    Scopes,
    among,
    chosen_steps,
    chosen_tiles,
)

_PEAKS = ("tile_bytes", "busy_workers", "overflowed", "became_nan")  # the others add up over steps
_MOST_CELLS = 384  # along a side of a mask


def chip(
    result: Result,
    variable: str | xr.DataArray = "compute",
    *,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The tiles in their order, row by row and chip by chip, which is not their floor plan.

    `variable` is a phase, a variable of the profile, or an array with the dimension `tile`.
    """
    profile = profile_of(result)
    chosen, shown = chosen_steps(profile, steps, scopes), chosen_tiles(profile, tiles)
    if isinstance(variable, str):
        array = _per_tile(profile, variable, chosen)
    elif steps is not None or scopes is not None:
        raise TileflowError("an array of your own has no steps or scopes to select")
    else:
        array = variable
    if getattr(array, "sizes", None) != {"tile": profile.sizes["tile"]}:
        raise TileflowError("the array must have a value for each tile, and no other dimension")
    array = array.sortby("tile") if "tile" in array.coords else array

    name, units = array.name or "value", array.attrs.get("units", "1")
    ax = canvas.axes(ax, f"{name} by tile", "tile in its row", "first tile of the row")
    floor = _Floor.of(profile, shown)
    image = floor.image(shown, array.values[shown])
    low = np.nanmin(image, initial=0)
    drawn = ax.imshow(image, SHADES, vmin=low, vmax=np.nanmax(image, initial=low) or 1)
    label = str(name) if units == "1" else f"{name} ({units})"
    canvas.colour_bar(ax, drawn, label, array.dtype.kind != "f")
    floor.label(ax)
    return ax


@dataclass(frozen=True)
class _Floor:
    """Some chips in a grid, each a grid of its tiles."""

    chips: np.ndarray  # their numbers
    tiles_on_chip: int

    @staticmethod
    def of(profile: xr.Dataset, tiles: np.ndarray) -> "_Floor":
        """The chips that have these tiles."""
        ipu = profile.ipu.values
        return _Floor(np.unique(ipu[tiles]), len(ipu) // (int(ipu[-1]) + 1))

    @property
    def _gap(self) -> int:
        """The cells between two chips."""
        _, wide = _sides(self.tiles_on_chip)
        return 1 + wide // 16

    def image(self, tiles: np.ndarray, values: np.ndarray) -> np.ndarray:
        (high, wide), (down, across) = _sides(self.tiles_on_chip), _sides(len(self.chips))
        ipu, tile = np.divmod(tiles, self.tiles_on_chip)
        place, gap = np.searchsorted(self.chips, ipu), self._gap
        image = np.full((down * (high + gap) - gap, across * (wide + gap) - gap), np.nan)
        rows, cols = place // across * (high + gap), place % across * (wide + gap)
        image[rows + tile // wide, cols + tile % wide] = values
        return image

    def label(self, ax: Axes) -> None:
        (high, wide), (down, across) = _sides(self.tiles_on_chip), _sides(len(self.chips))
        if len(self.chips) == 1:
            first_tile = self.chips[0] * self.tiles_on_chip
            canvas.count_along(ax.xaxis, ax.yaxis)
            ax.yaxis.set_major_formatter(lambda row, _: f"{first_tile + row * wide:,.0f}")
            return
        ax.set_xlabel(f"IPU in its row, each of {high} x {wide} tiles")
        ax.set_ylabel("first IPU of the row")
        col, row = (np.arange(0, n, -(-n // 8)) for n in (across, down))
        first_chips = self.chips[row * across].astype(str)
        ax.set_xticks(col * (wide + self._gap) + (wide - 1) / 2, col.astype(str))
        ax.set_yticks(row * (high + self._gap) + (high - 1) / 2, first_chips)


def _per_tile(profile: xr.Dataset, name: str, steps: np.ndarray) -> xr.DataArray:
    """A phase or a variable in these steps, with every dimension but `tile` reduced."""
    known = [str(key) for key, array in profile.data_vars.items() if "tile" in array.dims]
    if name not in (*known, *PHASES):
        raise unknown("variable by tile", name, [*known, *PHASES])
    if name in ("cycles", "slots", "compute", "wait"):
        profile_of(profile, timed=True)
    variable = "cycles" if name in PHASES else name
    array = profile.variables[variable]
    if "step" in array.dims:
        source = folded(profile, variable)
        source = replace(source, index=source.index[steps])
        values = source.max_over_steps() if name in _PEAKS else source.sum_over_steps()
    elif len(steps) < profile.sizes["step"]:
        raise TileflowError(f"{name} has no steps or scopes to select; tile_bytes has")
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


def traffic(
    result: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bytes delivered from tile to tile, in bins of neighbours beyond 128 tiles.

    The profile has those for the whole program only. So with `by`, `depth`, `steps` or `scopes`,
    each group of steps has a bar instead, for the bytes that the tiles receive in it.
    """
    profile = profile_of(result)
    shown = chosen_tiles(profile, tiles)
    if all(option is None for option in (by, depth, steps, scopes)):
        return _traffic_matrix(ax, profile, shown)
    chosen = chosen_steps(profile, steps, scopes)
    grouping = Grouping.of(profile, chosen, by, depth)
    groups = grouping.groups(profile, chosen)
    received, from_afar = (
        groups.sums(among(folded(profile, name), shown, np.sum).sum(axis=1))
        for name in ("bytes_received", "interchip_bytes_received")
    )
    parts = np.column_stack([received - from_afar, from_afar])
    totals = bars.Bars(groups.names, parts).largest(bars.room(ax))
    unit, units = canvas.size_unit(totals.values.sum(axis=1).max())
    ax = totals.axes(ax, f"Traffic by {grouping.by}", f"received by the tiles ({units})")
    totals.draw(ax, ["from the same chip or the host", "from other chips"], [BLUE, ORANGE], unit)
    return ax if received.any() else canvas.say(ax, "no exchange")


def _traffic_matrix(ax: Axes | None, profile: xr.Dataset, tiles: np.ndarray) -> Axes:
    """The traffic among the bins that have these tiles."""
    width = int(profile.attrs["tiles_per_bin"])
    title = f"Traffic, in bins of {width:,} tiles" if width > 1 else "Traffic"
    ax = canvas.axes(ax, title, "receiving tile", "sending tile")
    bins, chosen = -(-profile.sizes["tile"] // width), np.unique(tiles // width)
    delivered, image = np.full((2, bins, bins), np.nan)
    delivered[profile.source // width, profile.destination // width] = profile.traffic_bytes
    image[np.ix_(chosen, chosen)] = delivered[np.ix_(chosen, chosen)]
    if has_traffic := np.isfinite(image).any():
        edge = bins * width - 0.5
        extent = -0.5, edge, edge, -0.5
        drawn = ax.imshow(image, SHADES, vmin=0, extent=extent, interpolation="none")
        canvas.colour_bar(ax, drawn, "delivered (bytes)")
    limits = tiles[0] - 0.5, tiles[-1] + 0.5
    ax.set(xlim=limits, ylim=limits[::-1], aspect=1)
    canvas.count_along(ax.xaxis, ax.yaxis)
    return ax if has_traffic else canvas.say(ax, "no exchange")


def mask(result: Result, *, tiles: Numbers | None = None, ax: Axes | None = None) -> Axes:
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
    is_shown = np.isin(tile, chosen_tiles(profile_of(result), tiles))
    row, col, tile = row[is_shown], col[is_shown], tile[is_shown]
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
