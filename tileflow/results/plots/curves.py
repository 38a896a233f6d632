"""A sweep's points, with a line for each combination of its other dimensions."""

import itertools
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from tileflow.errors import TileflowError, unknown
from tileflow.results import points
from tileflow.results.plots import canvas
from tileflow.results.plots.canvas import GREY, PALETTE, PHASE_COLOURS, Result
from tileflow.results.summaries import time_unit
from tileflow.targets import unit_of

MOST_NAMED = 16  # lines
LINK_BOUND = "link bound"
BOUND_REACH = 4  # a logarithmic axis grows by at most this factor to show one


def scaling(
    result: Result, y: str | None = None, x: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A variable, by default speed-up, along the tiles in use or along the dimension `x`.

    Along tiles it has the ideal line, each line's link bound, and the chips. A cross marks a point
    that has no value.
    """
    sweep = _sweep(result)
    dims = [*map(str, sweep["key"].dims)]
    machine = [dim for dim in points.study_of(sweep)["machine_dims"] if dim in dims]
    y = y or ("speedup" if machine and not x else "seconds")
    drawable = [str(k) for k, v in sweep.items() if v.dtype.kind == "f" and "phase" not in v.dims]
    if y not in drawable:
        raise unknown("variable", y, drawable)
    if x not in (None, *dims):
        raise unknown("dimension", x, dims)
    along = [x] if x else machine[-1:] if {*machine} != {"ipus", "tiles"} else ["tiles"]
    along = along or dims[-1:]
    if not along:
        raise TileflowError("a curve needs a sweep with a dimension")
    others = [dim for dim in dims if dim not in along]

    def lines(array: xr.DataArray) -> np.ndarray:
        full = array.broadcast_like(sweep["key"]).transpose(*others, *along).values
        return full.reshape(-1, np.prod(full.shape[len(others) :]))

    by_tiles, attrs = bool(machine) and not x, sweep[y].attrs
    scale, units = 1.0, attrs.get("units", "")
    if y == "seconds":
        scale, units = time_unit(float(sweep[y].fillna(0).max()))
    ylabel = {"speedup": "speed-up", "seconds": "time"}.get(y, y.replace("_", " "))
    if units not in ("", "1", ylabel):
        ylabel += f" ({units})"
    weak = points.study_of(sweep)["weak"]
    title = f"Weak scaling in {weak}" if weak and by_tiles else "Strong scaling" if by_tiles else ""
    unit = unit_of(along[0].removeprefix("target."))
    xlabel = "tiles in all" if by_tiles else f"{along[0]} ({unit})" if unit else along[0]
    ax = canvas.axes(ax, title, xlabel, ylabel)

    xs = lines(sweep["total_tiles"].fillna(_sizes(sweep)) if by_tiles else sweep[along[0]])
    if xs.dtype.kind not in "iuf":
        ax.set_xticks(range(xs.shape[1]), [*map(canvas.short, xs[0])], parse_math=False)
        if sum(len(canvas.short(name)) + 2 for name in xs[0]) > canvas.inches(ax)[0] * 10:
            ax.tick_params(axis="x", labelrotation=90)
        xs = np.indices(xs.shape)[1]
    else:
        _numbered(ax, xs)
    ys, order = lines(sweep[y]) * scale, np.argsort(xs, axis=1, kind="stable")
    key: dict[str, Any] = {}
    for k, name in enumerate(_names(sweep, others)):
        style: Any = {"color": PALETTE[k % 8], "marker": "osD^vPp*"[(k + k // 8) % 8], "ms": 4}
        (key[name],) = ax.plot(xs[k, order[k]], ys[k, order[k]], **style)
    key = {name: line for name, line in key.items() if name and len(key) <= MOST_NAMED}

    if by_tiles and (ideal := _ideal(sweep, y)) is not None:
        for at, best, by in zip(xs, lines(ideal) * scale, order, strict=True):
            (key["ideal"],) = ax.plot(at[by], best[by], "--", color=GREY, lw=1, zorder=1)
    if by_tiles and (bound := _link_bound(sweep, y)) is not None:
        reach = 1 if y == "efficiency" else BOUND_REACH
        handle = _draw_bounds(ax, xs, lines(bound) * scale, reach)
        key[str(handle.get_label())] = handle
    if y == "efficiency":
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    elif _is_wide(drawn := np.array(ax.dataLim.intervaly)):
        _logarithmic(ax.yaxis, ax.set_yscale, drawn)
    if (lost := np.isnan(ys)).any():
        line, colours = np.nonzero(lost)[0], np.array(PALETTE)
        floor: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        heights = line * min(0.03, 0.2 / len(ys))
        ax.scatter(xs[lost], heights, s=30, c=colours[line % 8], marker="x", **floor)
        ax.update_datalim(np.column_stack([xs[lost], xs[lost]]), updatey=False)
        ax.autoscale_view()
        status = {*map(str, lines(sweep["status"])[lost])} - {points.DONE, "nan"}
        key[" or ".join(sorted(status)) or "no value"] = Line2D([], [], ls="", marker="x", c=GREY)
    if by_tiles and sweep["total_ipus"].max() > 1 and not {*others} & {*machine}:
        _chips(ax, xs, lines(sweep["total_ipus"]))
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
    ax = canvas.axes(ax, "Phases", "share of the time, mean over tiles (%)", "")
    rows = _names(sweep, dims)
    canvas.stacked(ax, rows, share.values.reshape(-1, 4), [*PHASE_COLOURS], PHASE_COLOURS.values())
    for k in ax.get_yticks().astype(int):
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


def _ideal(sweep: xr.Dataset, y: str) -> xr.DataArray | None:
    if y in ("speedup", "efficiency"):
        return sweep[y] / sweep["efficiency"]
    return sweep[y] * sweep["efficiency"] if y in ("seconds", "total_cycles") else None


def _link_bound(sweep: xr.Dataset, y: str) -> xr.DataArray | None:
    """What `y` would be if each point took only its links' time, or None if none uses the links."""
    share = sweep["link_bound_seconds"] / sweep["seconds"]
    share = share.where(share > 0)
    if share.isnull().all():
        return None
    if y in ("speedup", "efficiency"):
        return sweep[y] / share
    return sweep[y] * share if y in ("seconds", "total_cycles") else None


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
