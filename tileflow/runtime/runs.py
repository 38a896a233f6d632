"""Run a schedule to its end, whatever happens to the Dask workers."""

import pickle
import time
from collections.abc import Callable
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task

from tileflow.errors import TileflowError
from tileflow.folded import Folded
from tileflow.plan.loops import Question
from tileflow.plan.schedules import Schedule
from tileflow.plan.totals import Findings
from tileflow.progress import Progress
from tileflow.runtime import hosts
from tileflow.runtime.schedulers import Local, Runner, task_width
from tileflow.runtime.tasks import TaskBuilder, Tasks, keys_of

# A cluster's run is saved after so much work. That bounds what a lost Dask worker costs, and the
# history of tasks that Dask's scheduler keeps.
CHECKPOINT_SECONDS = 600
CHECKPOINT_TASKS = 200_000


class Values(NamedTuple):
    outputs: dict[str, Any]
    flags: Folded  # [step, tile]: see `tileflow.numerics`
    findings: Findings
    tasks: int  # of Dask's, that the run took; those that were redone count once


def execute(
    schedule: Schedule, runner: Runner, width: int, lazy: bool, progress: Progress
) -> Values:
    runner.require(_cargo(schedule))
    builder = TaskBuilder(schedule, width)
    run = _Run(builder, runner, progress)

    report = attrgetter("flags", "measured")

    def finish() -> Values:
        run.advance()
        if not lazy:
            memories = runner.gather(builder.memories)
            flags, measured = hosts.findings(builder, [*map(report, memories)])
            outputs = hosts.collect(builder, *memories)
            return Values(outputs, flags, Findings(builder.answers, measured), run.tasks)
        keys = [builder.key("flags", 0, k) for k in range(builder.grouping.tasks)]
        reads = zip(keys, builder.memories, strict=True)
        tasks = {key: Task(key, report, memory) for key, memory in reads}
        reports = runner.gather(runner.run(tasks, keys, lambda part: None))
        flags, measured = hosts.findings(builder, reports)
        builder.memories = runner.keep(builder.memories)
        return Values(
            hosts.lazy_outputs(builder), flags, Findings(builder.answers, measured), run.tasks
        )

    try:
        return runner.persevere(finish, lambda: run.saved.steps)
    finally:
        builder.memories = []  # a traceback would keep them on the cluster
        if run.saved.folder:
            run.saved.folder.cleanup()


def _cargo(schedule: Schedule) -> list[Any]:
    """The parts of a schedule that may hold a user's code: its codelets and its lazy inputs."""
    supersteps = dict.fromkeys(step.superstep for step in schedule.steps)
    codelets = [call.codelet for superstep in supersteps for call in superstep.calls]
    return codelets + [each.values for each in schedule.inputs if hosts.is_lazy(each.values)]


def isolate(
    schedule: Schedule, index: int, tile: int, iteration: int
) -> Callable[[], dict[str, np.ndarray]]:
    """Run up to one tile's task in a superstep, and return that task as a plain function."""
    builder = TaskBuilder(schedule, task_width("auto", schedule.target.total_tiles), alone=tile)
    run = _Run(builder, Local("threads"), lambda fraction: None)
    run.advance(until=(index, iteration))
    if next(islice(schedule.order.course(builder.answers), run.done, None), None) != index:
        raise TileflowError(f"the run never reaches iteration {iteration} of that step")
    tasks = builder.superstep(index, run.done + 1, iteration)
    task = tasks[builder.memories[builder.grouping.task[tile]].key]
    messages = {key: tasks[key]() for key in task.dependencies}

    def rerun() -> dict[str, np.ndarray]:
        arrays = task(messages).arrays
        return {schedule.allocations[slot.allocation].name: part for slot, part in arrays.items()}

    return rerun


class _Checkpoint(NamedTuple):
    folder: TemporaryDirectory[str] | None = None  # private, with a file for each task's memory
    steps: int = 0
    tasks: int = 0

    def path(self, task: int) -> Path:
        assert self.folder is not None
        return Path(self.folder.name, str(task))


class _Run:
    def __init__(self, builder: TaskBuilder, runner: Runner, report: Progress) -> None:
        self.builder, self.runner, self.report = builder, runner, report
        self.steps = int(builder.schedule.counts.sum())  # at most
        self.saved, self.done, self.tasks = _Checkpoint(), 0, 0

    def advance(self, until: tuple[int, int] | None = None) -> None:
        """From the latest checkpoint, or else from the inputs, to the last superstep."""
        self._restore()
        since = time.monotonic()
        for window in self.builder.windows(self.done, until):
            self._run(window.tasks, window.steps)
            if window.question:
                self._answer(window.question)
            overdue = time.monotonic() - since > CHECKPOINT_SECONDS
            overdue |= self.tasks - self.saved.tasks > CHECKPOINT_TASKS
            if overdue and self.runner.is_remote and self.done < self.steps:
                self._save()
                self._restore()
                since = time.monotonic()
        self.report(1.0)

    def _run(self, tasks: Tasks, length: int) -> None:
        def report(part: float) -> None:
            self.report((self.done + part * length) / max(self.steps, 1))

        memories = self.builder.memories
        keys = keys_of(memories, tasks)
        for k, memory in zip(keys, self.runner.run(tasks, [*keys.values()], report), strict=True):
            memories[k] = memory
        self.done, self.tasks = self.done + length, self.tasks + len(tasks)

    def _answer(self, question: Question) -> None:
        reader = self.builder.flag_reader(question.condition)
        handles = self.runner.run({reader.key: reader}, [reader.key], lambda part: None)
        (goes_on,) = self.runner.gather(handles)
        if not goes_on and question.turn == 0 and (results := question.condition.results):
            raise TileflowError(
                f"a conditional loop took no turn, so nothing has written {results[0]!r}; give it "
                "a value before the loop"
            )
        self.builder.answers.append(goes_on)

    def _save(self) -> None:
        """One memory at a time, since together they may be more than this process can hold."""
        new = _Checkpoint(TemporaryDirectory(prefix="tileflow-"), self.done, self.tasks)
        for k, memory in enumerate(self.builder.memories):
            new.path(k).write_bytes(pickle.dumps(self.runner.gather([memory])[0]))
        old, self.saved = self.saved, new
        if old.folder:
            old.folder.cleanup()

    def _restore(self) -> None:
        builder, saved = self.builder, self.saved
        builder.restart()
        self.done, self.tasks = saved.steps, saved.tasks
        if saved.folder:
            every = range(builder.grouping.tasks)
            reads = [Task(builder.key("load", 0, k), _read, saved.path(k)) for k in every]
            builder.memories = self.runner.place(reads)
        else:
            builder.memories = self.runner.place(hosts.loads(builder))
            self.tasks += len(builder.memories)
            self._run(hosts.fills(builder), 0)


def _read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
