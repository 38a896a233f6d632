"""Pictures of runs, profiles and sweeps. Each view takes `ax=` and returns its Axes."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tileflow.errors import TileflowError, unknown
from tileflow.results import points
from tileflow.results.plots import curves, tiles, timelines, times
from tileflow.results.plots.canvas import Result
from tileflow.results.summaries import facts

P = ParamSpec("P")


def _view(draw: Callable[Concatenate[Any, P], Axes]) -> Callable[Concatenate["Plots", P], Axes]:
    return wraps(draw)(lambda self, /, *args, **options: draw(self._result, *args, **options))


class Plots:
    def __init__(self, result: Result) -> None:
        self._result = result

    phases, timeline = _view(times.phases), _view(timelines.timeline)
    roofline, compare = _view(times.roofline), _view(times.compare)
    chip, memory, live = _view(tiles.chip), _view(tiles.memory), _view(tiles.live)
    traffic, mask = _view(tiles.traffic), _view(tiles.mask)
    scaling, efficiency = _view(curves.scaling), _view(curves.efficiency)

    def __call__(self) -> Figure:
        """The most telling views, in one figure."""
        result = self._result
        views: list[Callable[..., Axes]] = [self.timeline, self.phases, self.chip, self.traffic]
        views += [self.memory, self.live]
        if points.is_sweep(result):
            views = [partial(self.scaling, "seconds"), self.phases]
            if "speedup" in result:
                views += [self.scaling, self.efficiency]
        figure = plt.figure(figsize=(15, 2.1 * len(views)), layout="constrained")
        panels = figure.subfigures(len(views) // 2, 2, squeeze=False)
        for view, panel in zip(views, panels.flat, strict=True):
            view(ax=panel.subplots())
        if isinstance(result, xr.DataTree) and "profile" in result.children:
            figure.suptitle(facts(result)[0], parse_math=False)
        return figure


def picture(results: list[Result], kind: str | None, variable: str | None) -> Figure:
    """For the command line: a view by name, or else the overview, or a comparison of two runs."""
    plots, kinds = Plots(results[0]), [name for name in vars(Plots) if not name.startswith("_")]
    kind = kind.lower() if kind else "compare" if results[1:] else None
    if kind is not None and kind not in kinds:
        raise unknown("kind of plot", kind, kinds)
    if len(results) != (2 if kind == "compare" else 1) and kind != "roofline":
        raise TileflowError("compare takes two files, roofline any number, and other plots one")
    if variable and kind not in ("chip", "scaling"):
        raise TileflowError("--variable goes with --kind chip or --kind scaling")
    if kind is None:
        return plots()
    arguments = [variable] if variable else results[1:]
    return getattr(plots, kind)(*arguments).figure
