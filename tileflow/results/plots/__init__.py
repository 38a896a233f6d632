"""Pictures of runs, profiles and sweeps. Each view takes `ax=` and returns its Axes."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tileflow.errors import TileflowError, unknown
from tileflow.results import pipelines, points
from tileflow.results.plots import (
    curves,
    liveness,
    memories,
    rooflines,
    stages,
    tiles,
    timelines,
    times,
)
from tileflow.results.plots.canvas import Result
from tileflow.results.profiles import profile_of
from tileflow.results.selections import By, Numbers, Scopes
from tileflow.results.summaries import facts

P = ParamSpec("P")


def _keywords(view: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(view).parameters
    return [name for name in parameters if name not in ("self", "result", "others")]


def _view(draw: Callable[Concatenate[Any, P], Axes]) -> Callable[Concatenate["Plots", P], Axes]:
    @wraps(draw)
    def method(self: "Plots", /, *args: P.args, **options: P.kwargs) -> Axes:
        known = _keywords(draw)
        if strange := [name for name in options if name not in known]:
            raise TileflowError(f"{draw.__name__} takes no {strange[0]}, only: {', '.join(known)}")
        return draw(self._result, *args, **options)

    return method


class Plots:
    def __init__(self, result: Result) -> None:
        self._result = result

    phases, timeline = _view(times.phases), _view(timelines.timeline)
    roofline, compare = _view(rooflines.roofline), _view(times.compare)
    memory, live = _view(memories.memory), _view(liveness.live)
    chip, pipeline = _view(tiles.chip), _view(stages.pipeline)
    traffic, mask = _view(tiles.traffic), _view(tiles.mask)
    scaling, efficiency = _view(curves.scaling), _view(curves.efficiency)

    def __call__(
        self,
        *,
        by: By | None = None,
        depth: int | None = None,
        steps: Numbers | None = None,
        scopes: Scopes | None = None,
        tiles: Numbers | None = None,
    ) -> Figure:
        """The most telling views, in one figure. Each gets those of the keywords that it takes."""
        result = self._result
        given = {"by": by, "depth": depth, "steps": steps, "scopes": scopes, "tiles": tiles}
        options = {name: value for name, value in given.items() if value is not None}
        if options and points.is_sweep(result):
            raise TileflowError(f"a sweep takes no {min(options)}; select its points with .sel")
        rows = self._sweep_rows() if points.is_sweep(result) else self._run_rows()
        figure = plt.figure(figsize=(15, 4.4 * len(rows)), layout="constrained")
        grid = figure.add_gridspec(len(rows), 2)
        for number, row in enumerate(rows):
            for column, view in enumerate(row):
                panel = figure.add_subfigure(grid[number, column] if row[1:] else grid[number, :])
                taken = {name: options[name] for name in _keywords(view) if name in options}
                view(ax=panel.subplots(), **taken)
        if isinstance(result, xr.DataTree) and "profile" in result.children:
            figure.suptitle(facts(result)[0], parse_math=False)
        return figure

    def _run_rows(self) -> list[list[Callable[..., Axes]]]:
        rows: list[list[Callable[..., Axes]]] = [
            [self.timeline, self.phases],
            [self.chip, self.traffic],
            [self.memory, self.live],
        ]
        has_pipeline = pipelines.is_pipeline(profile_of(self._result))
        return [[self.pipeline], *rows] if has_pipeline else rows

    def _sweep_rows(self) -> list[list[Callable[..., Axes]]]:
        rows: list[list[Callable[..., Axes]]] = [[partial(self.scaling, "seconds"), self.phases]]
        return [*rows, [self.scaling, self.efficiency]] if "speedup" in self._result else rows


def picture(
    results: list[Result], kind: str | None, variable: str | None, **options: Any
) -> Figure:
    """For the command line: a view by name, or else the overview, or a comparison of two runs."""
    plots, kinds = Plots(results[0]), [name for name in vars(Plots) if not name.startswith("_")]
    kind = kind.lower() if kind else "compare" if results[1:] else None
    if kind is not None and kind not in kinds:
        raise unknown("kind of plot", kind, kinds)
    if len(results) != (2 if kind == "compare" else 1) and kind != "roofline":
        raise TileflowError("compare takes two files, roofline any number, and other plots one")
    if variable and kind not in ("chip", "scaling"):
        raise TileflowError("--variable goes with --kind chip or --kind scaling")
    options = {name: value for name, value in options.items() if value is not None}
    if kind is None:
        return plots(**options)
    arguments = [variable] if variable else results[1:]
    return getattr(plots, kind)(*arguments, **options).figure
