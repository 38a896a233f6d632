"""Graph and Plan: the objects that join the builder, the compiler, the runtime and the results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from tileflow.casting import as_array, cast
from tileflow.compiler.gradients import gradients
from tileflow.compiler.graphs import CompiledProgram
from tileflow.compiler.layer_errors import ErrorMeter, Outline
from tileflow.compiler.reference import reference
from tileflow.errors import OutOfTileMemory, TileflowError, size_in_words, unknown
from tileflow.graph.host_work import Labelled, Preparation, finished_outputs, inputs_for_tiles
from tileflow.graph.mappings import Generated
from tileflow.graph.tensors import Tensor
from tileflow.markup import table
from tileflow.parameters import Range, convert
from tileflow.plan.foresight import with_foresight
from tileflow.plan.schedules import Schedule
from tileflow.plan.totals import Findings
from tileflow.progress import Progress, activity, planning, reporting
from tileflow.results.diagnoses import diagnosis
from tileflow.results.layer_errors import errors_group
from tileflow.results.layer_tables import layer_tables
from tileflow.results.profiles import profile, with_exceptions
from tileflow.results.summaries import facts, longest_steps, summary
from tileflow.results.trees import blank_outputs, joined_outputs, run_tree
from tileflow.runtime.divisions import Division, Pace, task_width
from tileflow.runtime.forecasts import Forecast, check_limits, forecast
from tileflow.runtime.runs import RunOutcome, execute, isolate, whole_run
from tileflow.runtime.schedulers import check_how, connect, is_temporary
from tileflow.runtime.tasks import TaskBuilder

MAX_INSPECTED_STEPS = 10_000
MAX_DRAWN_TASKS = 1000


class Graph(CompiledProgram):
    """A program for a target: tensors, and the operations and steps that work on them."""

    # Builds the same program in a form that needs less memory, for when this one does not fit.
    leaner: "Callable[[], Graph] | None" = None

    def plan(self, *, progress: bool = True) -> "Plan":
        """Place the operations, and work out exchanges, memory and cycles, without any value.

        With `progress`, a terminal or a notebook shows how far a long plan has come.
        """
        with planning(progress):
            plan = Plan(self)
            if plan.fits or not self.leaner:
                return plan
            with activity("with more recomputation"):
                other = Plan(self.leaner())
        return other if other.fits else plan

    def gradients(
        self, y: Tensor, sources: Sequence[Tensor], grad: Tensor | None = None
    ) -> list[Tensor]:
        """Add the operations that give the gradient of `y` with respect to each of `sources`.

        `grad` is the gradient of `y` itself, which is 1 by default if `y` has one element. A source
        counts with the value that it has now. The results may be one tensor, or views of `grad`, so
        change none in place.
        """
        if isinstance(sources, Tensor) or not isinstance(sources, Iterable):
            raise TileflowError(f"sources must be a list of tensors, not {sources!r}")
        return gradients(self, y, list(sources), grad)

    def reference(self) -> dict[str, np.ndarray]:
        """The outputs in float64, for `run.tileflow.errors`, from the inputs as tiles hold them."""
        return reference(self)


class Plan:
    """A checked program. `profile` and `fits` are known at once; `run` computes the values."""

    def __init__(self, graph: Graph) -> None:
        compiled = graph.compile()
        self._schedule = with_foresight(replace(compiled.schedule, samples=graph.samples))
        self._memory = compiled.memory
        self._outline: Outline | None = compiled.outline
        self._input_dims = dict(graph.input_dims)
        self._preparations, self._host_outputs = list(graph.preparations), dict(graph.host_outputs)
        self._blanks = blank_outputs(self._schedule)
        self._labels = joined_outputs(self._blanks).coords.to_dataset()
        # The host's outputs take the places of the tensors that they are made from.
        names = (key.partition("/")[0] for key in (*graph.outputs, *graph.host_outputs))
        self._output_names = list(dict.fromkeys(names))
        self._records: dict[str, Any] = {
            "parameters": deepcopy(graph.parameters | graph.given_settings),
            "choices": compiled.choices | deepcopy(graph.choices),
            "advice": compiled.advice,
        }
        self.profile: xr.Dataset = profile(self._schedule, self._memory, Findings())
        self.fits: bool = self._memory.fits
        self._remedy = None if self.fits else graph.remedy
        self._pace = Pace(int(self.profile["count"].sum()), float(self.profile.total_cycles))
        self._division: Division | None = None  # that of the latest run

    def __getstate__(self) -> dict[str, Any]:
        """A plan is pickled without its graph, its remedy and what earlier runs worked out."""
        return self.__dict__ | {"_remedy": None, "_outline": None, "_division": None}

    def __repr__(self) -> str:
        return f"{summary(self._tree(self.profile))}\n{self._outlook()}"

    def _repr_html_(self) -> str:
        title, rows = facts(tree := self._tree(self.profile))
        notes = [diagnosis(self.profile), *self._outlook().splitlines()]
        by_layer = [
            table(each.title, [("", *each.headings), *each.rows], each.notes)
            for each in layer_tables(tree, self.profile)
        ]
        steps = table(*longest_steps(self.profile))
        return "".join([table(f"Plan: {title}", rows, notes), *by_layer, steps])

    def _outlook(self) -> str:
        if not self.fits:
            refusal = self._memory.refusal()
            return refusal[0].upper() + refusal[1:]
        tasks, nbytes = self.forecast()
        return f"A run takes {tasks:,} Dask tasks and about {size_in_words(nbytes)} of host memory."

    def forecast(self, tiles_per_task: int | str = "auto", threads: int = CPU_COUNT) -> Forecast:
        """The `dask_tasks` and the `host_bytes` of a run on so many threads in all."""
        return forecast(self._schedule, self._width(tiles_per_task, threads), threads)

    def _width(self, tiles_per_task: int | str, threads: int, is_remote: bool = False) -> int:
        """A cluster keeps several tasks for each thread, to share with Dask workers that join."""
        tiles, pace = self._schedule.target.total_tiles, None if is_remote else self._pace
        return task_width(tiles_per_task, tiles, threads, pace)

    def _divided(self, width: int) -> Division:
        division = self._division
        if division is None or division.grouping.width != width:
            division = self._division = Division(self._schedule, width)
        return division

    def run(
        self,
        scheduler: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        values: bool = True,
        tiles_per_task: int | str = "auto",
        lazy: bool = False,
        progress: Progress | bool = True,
        errors: bool = False,
    ) -> xr.DataTree:
        """Run the program, or with `values=False` just return its profile as a result.

        `inputs` gives some of the inputs or streams other values for this run, by name.
        `scheduler` is "threads", "sync", "local", an address or a Client; by default it is the
        active Client, or else threads. Neither it nor `tiles_per_task` changes a bit or a cycle.
        With `lazy`, the outputs stay on the Dask workers, as Dask arrays. Those that the host
        makes, such as a dynamic layer's blocks, are NumPy arrays all the same.
        `progress` shows a bar during long runs, or is a function of the fraction done.
        `errors` adds a group of that name, which holds each operation's result against float64.
        """
        check_how(scheduler, tiles_per_task)
        if convert("errors", errors, bool) and not values:
            raise TileflowError("errors are those of values, so they need a run that computes them")
        schedule = self._schedule
        if inputs is not None:
            schedule = with_foresight(
                _with_inputs(schedule, inputs, self._input_dims, self._preparations)
            )
        with planning(progress):  # the remedy plans other batches
            self._refuse_misfit(self._remedy)
        if not values:
            is_repriced = inputs is not None and schedule.foreseeable
            return self._tree(
                profile(schedule, self._memory, Findings()) if is_repriced else self.profile
            )
        if lazy and is_temporary(scheduler):
            raise TileflowError(
                "lazy outputs need a connection that outlasts the run: give a Client"
            )
        meter = self._error_meter(schedule) if errors else None
        with connect(scheduler) as runner, reporting(progress, "running") as report:
            width = self._width(tiles_per_task, runner.threads, runner.is_remote)
            expected = forecast(schedule, width, runner.threads)
            check_limits(schedule, expected, runner.is_remote, lazy)
            run = execute(schedule, runner, self._divided(width), lazy, report, meter)
        is_as_planned = not run.findings.measured and not run.findings.answers
        found = self.profile if is_as_planned else profile(schedule, self._memory, run.findings)
        found = with_exceptions(found, run.flags)
        groups = {"errors": errors_group(meter.errors, found)} if meter else {}
        return self._tree(found, run, **groups)

    def _error_meter(self, schedule: Schedule) -> ErrorMeter:
        if self._outline is None:
            raise TileflowError("errors need the graph, which a pickled plan lacks: plan it again")
        return ErrorMeter(self._outline, schedule.given_values)

    def delayed(self, tiles_per_task: int | str = "auto") -> Delayed:
        """The whole run as one Dask collection, to inspect. It computes a dict of the outputs."""
        self._refuse_misfit()
        if not self._schedule.order.is_fixed:
            raise TileflowError(
                "a conditional loop has no fixed Dask graph, since its values decide. Operations "
                "can have such loops too, as a dynamic sparse layer has for its spills; use `run`"
            )
        if (steps := int(self.profile["count"].sum())) > MAX_INSPECTED_STEPS:
            raise TileflowError(
                f"{steps:,} supersteps are too many for one Dask graph (the limit is "
                f"{MAX_INSPECTED_STEPS:,}); `run` submits them in windows"
            )
        division = Division(self._schedule, self._width(tiles_per_task, CPU_COUNT))
        tasks, key = whole_run(TaskBuilder(self._schedule, division))
        return Delayed(key, tasks)

    def draw(self, tiles_per_task: int | str = "auto", *, ax: Any = None) -> Any:
        """Draw the Dask graph of a small run, and return the Matplotlib Axes."""
        from tileflow.results.plots import tasks  # importing Matplotlib is slow

        if (count := self.forecast(tiles_per_task).dask_tasks) > MAX_DRAWN_TASKS:
            raise TileflowError(
                f"{count:,} tasks are too many to draw (the limit is {MAX_DRAWN_TASKS:,}); use "
                "fewer tiles or steps, or raise tiles_per_task"
            )
        graph = self.delayed(tiles_per_task).dask
        own = {k for k in graph if k[0].startswith(("load-", "fill-", "send-", "tile-"))}
        names = [self._schedule.steps[k].name for k in self._schedule.order.course([])]  # type: ignore[index]
        return tasks.draw({key: graph[key].dependencies & own for key in sorted(own)}, names, ax)

    def isolate(
        self, step: int | str, tile: int, iteration: int = 0
    ) -> Callable[[], dict[str, np.ndarray]]:
        """One tile's part of one step, as a function to call under a debugger.

        The program runs here up to that point. The function can then be called again and again,
        in the calling thread, and returns the tile's live buffers by name.
        """
        steps = self._schedule.steps
        names = [each.name for each in steps]
        if isinstance(step, str) and step not in names:
            raise unknown("step", step, dict.fromkeys(names))
        if names.count(str(step)) > 1:
            numbers = [k for k, name in enumerate(names) if name == step]
            raise TileflowError(
                f"steps {numbers} are all named {step!r}: give one of those numbers"
            )
        index = names.index(step) if isinstance(step, str) else _below("step", step, len(steps))
        iteration = _below("iteration", iteration, int(self._schedule.counts[index]))
        site, calls = steps[index].site, steps[index].calls
        if not any(tile in site.machine_tiles(call.tile) for call in calls):
            raise TileflowError(f"tile {tile} has no vertex in step {names[index]!r}")
        self._refuse_misfit()
        return isolate(self._schedule, index, tile, iteration)

    def _refuse_misfit(self, remedy: Callable[[], str] | None = None) -> None:
        if not self.fits:
            message = "\n".join(filter(None, [self._memory.refusal(), remedy and remedy()]))
            raise OutOfTileMemory(message, self.profile, self._memory.peak)

    def _tree(
        self, profile: xr.Dataset, run: RunOutcome | None = None, **more: xr.Dataset
    ) -> xr.DataTree:
        outputs = joined_outputs(self._outputs(run)) if run else self._labels.copy()
        groups = {"outputs": outputs, "profile": profile, **more}
        return run_tree(self._schedule, groups, run.tasks if run else 0, **self._records)

    def _outputs(self, run: RunOutcome) -> dict[str, Labelled]:
        outputs = {name: replace(x, values=run.outputs[name]) for name, x in self._blanks.items()}
        outputs |= finished_outputs(run.outputs, run.notes, self._host_outputs)
        return {name: outputs[name] for name in self._output_names}


def _below(name: str, value: int, limit: int) -> int:
    return int(convert(name, value, Annotated[int, Range(0, limit - 1)]))


def _with_inputs(
    schedule: Schedule,
    inputs: Mapping[str, Any],
    dims: Mapping[str, tuple[Any, ...]],
    preparations: Sequence[Preparation],
) -> Schedule:
    """The schedule with other values, which must have the shapes that it was planned for."""
    if not isinstance(inputs, Mapping):
        raise TileflowError(f"inputs must be a dict of arrays, not {type(inputs).__name__}")
    planned, checked = schedule.given_values, {}
    for name, values in inputs_for_tiles(inputs, preparations, planned).items():
        if isinstance(values, xr.DataArray) and set(values.dims) == set(dims.get(name, ())):
            values = values.transpose(*dims.get(name, ()))
        checked[name] = _as_planned(name, values, planned[name])
    return schedule.with_values(checked)


def _as_planned(name: str, values: Any, planned: Any) -> Any:
    values = values.data if isinstance(values, xr.DataArray) else values
    array = values if isinstance(values, Generated) else as_array(name, values)
    dtype = np.dtype(planned.dtype)
    if tuple(array.shape) != tuple(planned.shape):
        raise TileflowError(
            f"{name} was planned with the shape {list(planned.shape)}, not {list(array.shape)}"
        )
    if isinstance(array, Generated) or array.dtype == dtype:
        return array
    if dtype.kind == "f":
        return cast(name, array, dtype)
    with np.errstate(invalid="ignore"):
        converted = np.asarray(array).astype(dtype)
    if (converted != np.asarray(array)).any():
        raise TileflowError(f"{name} was planned as {dtype}, which cannot hold these values")
    return converted
