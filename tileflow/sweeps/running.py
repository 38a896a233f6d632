"""Run a sweep's missing points on Dask, and any one of them again in full."""

import json
import os
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import xarray as xr
from dask.task_spec import Task

from tileflow.api import Graph
from tileflow.arrays import Inputs, absolute, input_files
from tileflow.errors import OutOfTileMemory, TileflowError, TileflowWarning
from tileflow.progress import Progress, reporting
from tileflow.results import points
from tileflow.results.points import Record
from tileflow.runtime.schedulers import Runner, check_how, connect
from tileflow.runtime.tasks import task_name
from tileflow.sweeps.cases import Cases
from tileflow.sweeps.digests import digest, file_digest
from tileflow.sweeps.grids import SweepGrid
from tileflow.sweeps.stores import Store
from tileflow.sweeps.subjects import Function, Subject, subject_of
from tileflow.versions import SOURCE

Measure = Callable[[xr.DataTree], Mapping[str, float]]
Point = Mapping[str, Any]  # its parameters


def sweep(
    workload: str | os.PathLike[str] | Callable[..., Graph],
    /,
    inputs: Inputs = None,
    *,
    cases: Cases = None,
    weak: str | None = None,
    baseline: Mapping[str, Any] | None = None,
    values: bool = False,
    measure: Measure | None = None,
    store: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    tiles_per_task: int | str = "auto",
    progress: Progress | bool = True,
    **parameters: Any,
) -> xr.Dataset:
    """Plan, or with `values` run, a workload or a function that returns a graph, over a grid.

    Each parameter that is a list is a dimension, and so is `cases`: {name: parameters}, or a CSV
    file. Along `tiles` and `ipus`, speed-up is against the smallest machine that fits, or against
    `baseline`, such as {"tiles": 64}. `weak` names a size that grows with the tiles. `measure`
    turns each point's run into a dict of further numbers to keep.

    `store` (.nc or .zarr) keeps each point as it finishes, and a later call computes only what it
    lacks. The other arguments are those of `tileflow.run`.
    """
    check_how(scheduler, tiles_per_task)
    if not isinstance(baseline, Mapping | None) or not isinstance(weak, str | None):
        raise TileflowError("baseline is a dict such as {'tiles': 64}, and weak a parameter's name")
    subject = subject_of(workload)
    grid = SweepGrid(subject, parameters, cases)
    evaluator = Evaluator(subject, inputs, bool(store), values, tiles_per_task, measure)
    weak, sizes = grid.grow(weak) if weak else (None, None)
    keys = evaluator.keys(grid.points)
    study = evaluator.study | {"weak": weak, "machine_dims": grid.machine_dims}
    study["baseline"] = grid.locate(baseline or {})
    frame = points.frame(grid.coords, keys, grid.points, sizes, study)

    sources = [*grid.files, *input_files(inputs)]
    with Store(store, frame, sources) as stored, reporting(progress, "sweeping") as report:
        if missing := {k: p for k, p in zip(keys, grid.points, strict=True) if not stored.has(k)}:
            with evaluator.connected(scheduler) as runner:
                evaluator.evaluate(missing, runner, stored, report)
    return stored.dataset()


class Evaluator:
    """Gives the points of one subject their keys, and computes their records on Dask."""

    def __init__(
        self,
        subject: Subject,
        inputs: Inputs,
        is_stored: bool,
        values: bool = False,
        tiles_per_task: int | str = "auto",
        measure: Measure | None = None,
    ) -> None:
        self.arrays = subject.arrays(inputs)
        self._subject, self._values, self._measure = subject, values, measure
        self._tiles_per_task = tiles_per_task
        data, code = _data_digest(self.arrays), _code_digest([subject.function, measure], is_stored)
        self._common = digest(SOURCE, data, values, subject.name, code)
        # The attribute `sweep` of the Dataset, as it is without a study of scaling.
        self.study: dict[str, Any] = {
            "workload": subject.name,
            "values": values,
            "weak": None,
            "data": data,
            "named": not isinstance(subject, Function),
            "code": _code_digest([SOURCE, subject.function]),
            "machine_dims": [],
            "baseline": {},
            "input": absolute(inputs),
        }

    def keys(self, wanted: Sequence[Point]) -> list[str]:
        texts = {x for point in wanted for x in point.values() if isinstance(x, str)}
        files = {text: file_digest(text) for text in texts}
        return [_key(self._common, self._subject, point, files) for point in wanted]

    @contextmanager
    def connected(self, scheduler: Any) -> Iterator[Runner]:
        if self._values:  # a point's own task could not reach the chunks that a cluster holds
            (self.arrays,) = dask.compute(self.arrays)
        with connect(scheduler) as runner:
            runner.require([self._subject, self._measure, self.arrays])
            yield runner

    def evaluate(
        self, wanted: Mapping[str, Point], runner: Runner, stored: Store, report: Progress
    ) -> None:
        """Compute some points, which are given by key, and store each as it finishes."""
        subject, arrays, missing = self._subject, self.arrays, dict(wanted)
        how = self._values, self._tiles_per_task, self._measure

        def finished(task: tuple[str, str], result: Record | Exception) -> None:
            stored.add(task[1], points.failure(result) if isinstance(result, Exception) else result)
            del missing[task[1]]
            report(1 - len(missing) / len(wanted))

        def attempt() -> None:
            token = uuid.uuid4().hex
            (shared,) = runner.place([Task((task_name("inputs", token), 0), lambda: arrays)])
            name = task_name(f"point {subject.name}", token)
            tasks = [
                Task((name, k), _evaluate, subject, shared, p, *how) for k, p in missing.items()
            ]
            runner.stream({task.key: task for task in tasks}, finished)

        stored.open()
        runner.persevere(attempt, lambda: len(wanted) - len(missing))


def rerun(
    point: xr.Dataset,
    workload: Callable[..., Graph] | None = None,
    inputs: Inputs = None,
    **how: Any,
) -> xr.DataTree:
    """The full run of one point of a sweep, such as `study.sel(tiles=64, density=0.1)`.

    A sweep stores no code and no arrays, so give its function and its inputs again, unless they
    were a named workload and a file that is still there. `how` is as for `Plan.run`.
    """
    if not points.is_sweep(point):
        raise TileflowError("rerun takes one point of a sweep, and this is no sweep")
    if point["parameters"].size != 1:
        raise TileflowError("rerun takes one point of a sweep: pick it with sel, along every axis")
    study = points.study_of(point)
    if not (workload or study["named"]):
        raise TileflowError(f"this sweep was of the function {study['workload']}: give it again")
    subject = subject_of(workload or study["workload"])
    arrays = subject.arrays(study["input"] if inputs is None else inputs)
    if _data_digest(arrays) != study["data"]:
        raise TileflowError("give the inputs that the sweep was made from: these are not the same")
    if _code_digest([SOURCE, subject.function]) != study["code"]:
        message = f"tileflow or {subject.name} has changed since the sweep, so this run may differ"
        warnings.warn(message, TileflowWarning, stacklevel=2)
    given = json.loads(point["parameters"].item())
    graph = subject.build(arrays, {name: subject.value(name, x) for name, x in given.items()})
    return graph.plan().run(**how)


def _data_digest(arrays: Mapping[str, Any]) -> str:
    return digest([(k, x.data if hasattr(x, "dims") else x) for k, x in sorted(arrays.items())])


def _code_digest(functions: list[Any], is_needed: bool = False) -> str:
    try:
        return digest(functions)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        if not is_needed:
            return ""
        raise TileflowError(
            f"cannot tell whether stored points came from the same code: {error}. Keep such "
            "objects out of the function's reach, or sweep without a store"
        ) from None


def _key(common: str, subject: Subject, point: Mapping[str, Any], files: Mapping[str, Any]) -> str:
    """Of all that decides a point's result. Spelling out a default changes nothing."""
    chosen = sorted((subject.defaults | dict(point)).items())
    named = [files.get(x) for _, x in chosen if isinstance(x, str) and files.get(x)]
    return digest(common, chosen, named)


def _evaluate(
    subject: Subject,
    arrays: Mapping[str, Any],
    parameters: Mapping[str, Any],
    values: bool,
    tiles_per_task: int | str,
    measure: Measure | None,
) -> Record:
    try:
        graph = subject.build(arrays, parameters)
        graph.remedy = None  # it would plan other points
        plan = graph.plan()
        run = plan.run("sync", values=values, tiles_per_task=tiles_per_task, progress=False)
        return points.success(run, measure(run) if measure else {}, parameters)
    except OutOfTileMemory as error:
        return points.misfit(error)
    except Exception as error:  # one point's fault must not cost the others
        return points.failure(error)
