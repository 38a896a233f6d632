"""A sweep's points, with a line for each combination of its other dimensions."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from tileflow.errors import TileflowError, unknown
from tileflow.results import points
from tileflow.results.plots import bars, canvas
from tileflow.results.plots.canvas import GREY, PALETTE, PHASE_COLOURS, Result
from tileflow.results.timing import time_unit
from tileflow.targets import unit_of

MOST_NAMED = 16  # lines
LINK_BOUND = "link bound"
BOUND_REACH = 4  # a logarithmic axis grows by at most this factor to show one

_RATES, _TIMES = ("speedup", "efficiency"), ("seconds", "total_cycles")
_Key = dict[str, Line2D]  # the entries of a legend


@dataclass(frozen=True)
class _Curves:
    """What a plot shows of a sweep: `y` along one dimension, with a line for all the others."""

    sweep: xr.Dataset
    y: str
    along: str
    others: list[str]
    by_tiles: bool  # the x axis has the machine's size, in tiles or in chips

    @staticmethod
    def of(sweep: xr.Dataset, y: str | None, x: str | None) -> "_Curves":
        dims = [*map(str, sweep["key"].dims)]
        machine = [dim for dim in points.study_of(sweep)["machine_dims"] if dim in dims]
        by_tiles = bool(machine) and not x
        y = y or ("speedup" if by_tiles else "seconds")
        drawable = [
            str(name)
            for name, variable in sweep.items()
            if variable.dtype.kind == "f" and "phase" not in variable.dims
        ]
        if y not in drawable:
            raise unknown("variable", y, drawable)
        if x not in (None, *dims):
            raise unknown("dimension", x, dims)
        if not dims:
            raise TileflowError("a curve needs a sweep with a dimension")
        along = x or ("tiles" if {*machine} == {"ipus", "tiles"} else (machine or dims)[-1])
        return _Curves(sweep, y, along, [dim for dim in dims if dim != along], by_tiles)

    def lines(self, array: xr.DataArray) -> np.ndarray:
        """A variable of the sweep as [line, point]."""
        full = array.broadcast_like(self.sweep["key"]).transpose(*self.others, self.along).values
        return full.reshape(-1, full.shape[-1])

    def heights(self, array: xr.DataArray) -> np.ndarray:
        """Values of `y` as [line, point], in the unit of the y axis."""
        scale, _ = self.unit
        return self.lines(array) * scale

    @cached_property
    def unit(self) -> tuple[float, str]:
        """The factor by which `y` is drawn, and the unit that it then has."""
        values = self.sweep[self.y]
        if self.y == "seconds":
            return time_unit(float(values.fillna(0).max()))
        return 1.0, values.attrs.get("units", "")

    @property
    def title(self) -> str:
        if not self.by_tiles:
            return ""
        weak = points.study_of(self.sweep)["weak"]
        return f"Weak scaling in {weak}" if weak else "Strong scaling"

    @property
    def by_chips(self) -> bool:
        """Whether machines differ only in their count of chips, which the x axis then has."""
        machine = {*points.study_of(self.sweep)["machine_dims"]}
        return self.by_tiles and self.along == "ipus" and not machine & {*self.others}

    @property
    def xlabel(self) -> str:
        if self.by_chips:
            return "IPUs"
        if self.by_tiles:
            return "tiles in all"
        unit = unit_of(self.along.removeprefix("target."))
        return f"{self.along} ({unit})" if unit else self.along

    @property
    def ylabel(self) -> str:
        name = {"speedup": "speed-up", "seconds": "time"}.get(self.y, self.y.replace("_", " "))
        _, unit = self.unit
        return name if unit in ("", "1", name) else f"{name} ({unit})"

    @property
    def lines_share_machines(self) -> bool:
        return not {*self.others} & {*points.study_of(self.sweep)["machine_dims"]}


def scaling(
    result: Result, y: str | None = None, x: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A variable, by default speed-up, along the machine's size or along the dimension `x`.

    The size is in chips if only their count differs, and otherwise in tiles. Along it, the plot has
    the ideal line and each line's link bound. A cross marks a point that has no value.
    """
    sweep = _sweep(result)
    curves = _Curves.of(sweep, y, x)
    ax = canvas.axes(ax, curves.title, curves.xlabel, curves.ylabel)
    xs, ys = _set_x_axis(ax, curves), curves.heights(sweep[curves.y])
    key = _draw_lines(ax, xs, ys, _names(sweep, curves.others))
    if curves.by_tiles:
        key |= _draw_limits(ax, xs, curves)
    _set_y_axis(ax, curves.y)
    key |= _draw_crosses(ax, xs, np.isnan(ys), curves.lines(sweep["status"]))
    has_tiles_axis = curves.by_tiles and not curves.by_chips
    if has_tiles_axis and curves.lines_share_machines and sweep["total_ipus"].max() > 1:
        _chips(ax, xs, curves.lines(sweep["total_ipus"]))
    ax.grid(axis="y", alpha=0.3)
    canvas.legend(ax, key.values(), key)
    return ax if np.isfinite(ys).any() else canvas.say(ax, "no point has a value")


def efficiency(result: Result, *, ax: Axes | None = None) -> Axes:
    """Speed-up as a share of the ideal."""
    if "efficiency" not in _sweep(result):
        raise TileflowError("efficiency needs a sweep over tiles or ipus")
    return scaling(result, "efficiency", ax=ax)


def phases(result: Result, ax: Axes | None) -> Axes:
    sweep = _sweep(result)
    dims = [*map(str, sweep["key"].dims)]
    dims.sort(key=points.study_of(sweep)["machine_dims"].__contains__)
    share = (100 * sweep["cycles"] / sweep["total_cycles"]).reindex(phase=[*PHASE_COLOURS])
    share = share.fillna(0).transpose(*dims, "phase")
    status = sweep["status"].transpose(*dims).values.ravel()
    names, room = _names(sweep, dims), bars.room(ax)
    shown = bars.Bars(names[:room], share.values.reshape(-1, 4)[:room])
    title = (
        "Phases" if len(names) <= room else f"Phases of the first {room} of {len(names):,} points"
    )
    ax = shown.axes(ax, title, "share of the time, mean over tiles (%)")
    shown.draw(ax, [*PHASE_COLOURS], PHASE_COLOURS.values(), unit=1)
    for k in range(len(shown.names)):
        if isinstance(status[k], str) and status[k] != points.DONE:
            ax.annotate(f" {status[k]}", (0, k), va="center", fontsize="small")
    return ax


def _sweep(result: Result) -> xr.Dataset:
    if not points.is_sweep(result):
        raise TileflowError("this plot needs a sweep, not a run")
    sweep = result.to_dataset() if isinstance(result, xr.DataTree) else result
    if points.lacking(sweep) or not sweep["key"].size or "phase" not in sweep.dims:
        raise TileflowError("select some of a sweep's points, with all their variables and phases")
    return sweep


def _names(sweep: xr.Dataset, dims: list[str]) -> list[str]:
    words = [
        [str(label) if dim == "case" else f"{dim}={label}" for label in sweep[dim].values.tolist()]
        for dim in dims
    ]
    return [*map(" ".join, itertools.product(*words))]


def _sizes(sweep: xr.Dataset) -> xr.DataArray:
    """The tiles of each point, as far as those with the same machine know them."""
    machine = points.study_of(sweep)["machine_dims"]
    return sweep["total_tiles"].max([dim for dim in sweep["key"].dims if dim not in machine])


def _set_x_axis(ax: Axes, curves: _Curves) -> np.ndarray:
    """Give the x axis its ticks, and return where each point [line, point] lies on it."""
    sweep = curves.sweep
    labels = sweep[curves.along]
    if curves.by_tiles and not curves.by_chips:
        labels = sweep["total_tiles"].fillna(_sizes(sweep))
    xs = curves.lines(labels)
    if xs.dtype.kind in "iuf":
        _numbered(ax, xs)
        return xs
    ax.set_xticks(range(xs.shape[1]), [*map(canvas.short, xs[0])], parse_math=False)
    if sum(len(canvas.short(name)) + 2 for name in xs[0]) > canvas.inches(ax)[0] * 10:
        ax.tick_params(axis="x", labelrotation=90)
    return np.asarray(np.indices(xs.shape)[1])


def _set_y_axis(ax: Axes, y: str) -> None:
    if y == "efficiency":
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    elif _is_wide(drawn := np.array(ax.dataLim.intervaly)):
        _logarithmic(ax.yaxis, ax.set_yscale, drawn)


def _draw_lines(ax: Axes, xs: np.ndarray, ys: np.ndarray, names: list[str]) -> _Key:
    key: _Key = {}
    order = np.argsort(xs, axis=1, kind="stable")
    for k, name in enumerate(names):
        style: Any = {"color": PALETTE[k % 8], "marker": "osD^vPp*"[(k + k // 8) % 8], "ms": 4}
        (key[name],) = ax.plot(xs[k, order[k]], ys[k, order[k]], **style)
    return {name: line for name, line in key.items() if name and len(key) <= MOST_NAMED}


def _draw_limits(ax: Axes, xs: np.ndarray, curves: _Curves) -> _Key:
    """Draw each line as it would be with ideal scaling, and if only the links took time."""
    if curves.y not in (*_RATES, *_TIMES):
        return {}
    sweep = curves.sweep
    key: _Key = {}
    ideal = _in_share_of_time(curves, sweep["efficiency"])
    for at, best, by in zip(xs, ideal, np.argsort(xs, axis=1, kind="stable"), strict=True):
        (key["ideal"],) = ax.plot(at[by], best[by], "--", color=GREY, lw=1, zorder=1)
    links_share = sweep["link_bound_seconds"] / sweep["seconds"]
    if (links_share > 0).any():
        bounds = _in_share_of_time(curves, links_share.where(links_share > 0))
        handle = _draw_bounds(ax, xs, bounds, 1 if curves.y == "efficiency" else BOUND_REACH)
        key[str(handle.get_label())] = handle
    return key


def _in_share_of_time(curves: _Curves, share: xr.DataArray) -> np.ndarray:
    """The heights that the points would have, if each took only this share of its time."""
    values = curves.sweep[curves.y]
    return curves.heights(values / share if curves.y in _RATES else values * share)


def _draw_crosses(ax: Axes, xs: np.ndarray, lost: np.ndarray, status: np.ndarray) -> _Key:
    """Mark the points that have no value along the foot of the axes, and name the causes."""
    if not lost.any():
        return {}
    line, colours = np.nonzero(lost)[0], np.array(PALETTE)
    floor: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False}
    heights = line * min(0.03, 0.2 / len(lost))
    ax.scatter(xs[lost], heights, s=30, c=colours[line % 8], marker="x", **floor)
    ax.update_datalim(np.column_stack([xs[lost], xs[lost]]), updatey=False)
    ax.autoscale_view()
    causes = {*map(str, status[lost])} - {points.DONE, "nan"}
    return {" or ".join(sorted(causes)) or "no value": Line2D([], [], ls="", marker="x", c=GREY)}


def _draw_bounds(ax: Axes, xs: np.ndarray, bounds: np.ndarray, reach: float) -> Line2D:
    """Draw the bounds [line, point] in their lines' colours, and return a handle for the legend.

    The axes grow by at most the factor `reach`, since a far bound would squash the curves.
    """
    low, high = ax.dataLim.intervaly
    style: Any = {"linestyle": "-.", "lw": 1, "zorder": 1, "label": LINK_BOUND}
    for k, by in enumerate(np.argsort(xs, axis=1, kind="stable")):
        line = Line2D(xs[k, by], bounds[k, by], color=PALETTE[k % 8], marker=".", ms=4, **style)
        ax.add_artist(line)  # which, unlike `plot`, leaves the limits as they are
    is_near = (low / reach <= bounds) & (bounds <= high * reach)
    ax.update_datalim(np.column_stack([xs[is_near], bounds[is_near]]))
    ax.autoscale_view()
    if not is_near.any():
        style["label"] = f"{LINK_BOUND} (off the axes)"
    return Line2D([], [], color=PALETTE[0] if len(xs) == 1 else GREY, **style)


def _is_wide(values: np.ndarray) -> bool:
    known = values[np.isfinite(values)]
    return bool(len(known)) and 0 < 4 * known.min() <= known.max()


def _number(value: float, _: object = None) -> str:
    return EngFormatter(sep="")(float(f"{value:.3g}")) if value >= 1e5 else f"{value:,g}"


def _numbered(ax: Axes, xs: np.ndarray) -> None:
    """With a tick at each value, if there is room for that."""
    if is_wide := _is_wide(xs):
        _logarithmic(ax.xaxis, ax.set_xscale, xs)
    values = np.unique(xs[np.isfinite(xs)]) * 1.0
    labels, places = [*map(_number, values)], np.log(values) if is_wide else values
    room = np.diff(places) * canvas.inches(ax)[0] * 10
    if len(values) and (room > np.ptp(places) * max(map(len, labels))).all():
        ax.set_xticks(values, labels)
        ax.set_xticks([], minor=True)


def _logarithmic(axis: Any, set_scale: Any, values: np.ndarray) -> None:
    set_scale("log")
    span = np.nanmax(values) / np.nanmin(values)
    subs = (1, 2, 5) if span < 20 else (1, 3) if span < 100 else (1,)
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter(_number)
    axis.set_minor_formatter(NullFormatter())


def _chips(ax: Axes, tiles: np.ndarray, ipus: np.ndarray) -> None:
    """A line where each count of chips is fullest, for as many as can be named."""
    edges = {0: 0.0}
    span = np.log(np.nanmax(tiles) / np.nanmin(tiles))
    for count in np.unique(ipus[np.isfinite(ipus)]).astype(int).tolist():
        if (edge := tiles[ipus == count].max()) > max(edges.values()) * np.exp(span / 20):
            edges[count] = edge
    del edges[0]
    for edge in edges.values():
        ax.axvline(edge, color=GREY, linestyle=":", lw=1, zorder=0)
    top = ax.secondary_xaxis("top")
    top.set_xticks([*edges.values()], [*map(str, edges)])
    top.set_xticks([], minor=True)
    top.set_xlabel("IPUs")
