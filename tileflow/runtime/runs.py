"""Run a schedule to its end, whatever happens to the Dask workers."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from tileflow.errors import TileflowError
from tileflow.folded import Folded
from tileflow.plan.loops import Question
from tileflow.plan.schedules import Schedule
from tileflow.plan.supersteps import Measured
from tileflow.plan.totals import Findings
from tileflow.progress import Progress
from tileflow.runtime import host_io, tiles
from tileflow.runtime.divisions import Division, task_width
from tileflow.runtime.probing import Observer, Prober
from tileflow.runtime.schedulers import Local, Runner
from tileflow.runtime.task_data import Observations, TaskMemory
from tileflow.runtime.tasks import TaskBuilder, Tasks, Window, keys_of

# A cluster's run is saved after so much work. That bounds what a lost Dask worker costs, and the
# history of tasks that Dask's scheduler keeps.
CHECKPOINT_SECONDS = 600
CHECKPOINT_TASKS = 200_000


class RunOutcome(NamedTuple):
    outputs: dict[str, Any]
    flags: Folded  # [step, tile]: see `tileflow.numerics`
    findings: Findings
    tasks: int  # of Dask's, that the run took; those that were redone count once
    notes: dict[str, list[Any]]  # of the host's calls, by name


def execute(
    schedule: Schedule,
    runner: Runner,
    division: Division,
    lazy: bool,
    progress: Progress,
    observer: Observer | None = None,
) -> RunOutcome:
    """Run a schedule. If a cluster loses data, the run goes on from its latest checkpoint."""
    runner.require(_users_code(schedule))
    builder = TaskBuilder(schedule, division, observer.probes if observer else ())
    run = _Run(builder, runner, progress, Prober(builder, observer) if observer else None)
    try:
        return runner.persevere(partial(run.finish, lazy), lambda: run.checkpoint.steps)
    finally:
        run.close()


def _users_code(schedule: Schedule) -> list[Any]:
    """The parts of a schedule that may hold a user's code: its codelets and its lazy inputs."""
    supersteps = dict.fromkeys(step.superstep for step in schedule.steps)
    codelets: list[Any] = [call.codelet for superstep in supersteps for call in superstep.calls]
    codelets += [step.host_function for step in schedule.steps if step.host_function]
    return codelets + [each.values for each in schedule.inputs if host_io.is_lazy(each.values)]


def whole_run(builder: TaskBuilder) -> tuple[Tasks, str]:
    """The entire run as one graph, and the key of its outputs."""
    tasks: Tasks = {load.key: load for load in host_io.load_tasks(builder)}
    builder.memories = [TaskRef(key) for key in tasks]
    tasks |= host_io.fill_tasks(builder)
    for window in builder.windows():
        tasks |= window.tasks
    key = builder.name("outputs")
    tasks[key] = Task(key, partial(host_io.read_outputs, builder), *builder.memories)
    return tasks, key


def isolate(
    schedule: Schedule, step: int, tile: int, iteration: int
) -> Callable[[], dict[str, np.ndarray]]:
    """Run up to one tile's task in an iteration of a step, and return that as a plain function."""
    width = task_width("auto", schedule.target.total_tiles)
    builder = TaskBuilder(schedule, Division(schedule, width, alone=tile))
    run = _Run(builder, Local("threads"), _unreported)
    run.advance(until=(step, iteration))
    events_left = islice(schedule.order.course(builder.answers), run.steps_done, None)
    if next(events_left, None) != step:
        raise TileflowError(f"the run never reaches iteration {iteration} of that step")

    tasks = builder.superstep(step, run.steps_done + 1, iteration)
    task = tasks[builder.memories[builder.grouping.task_of[tile]].key]
    messages = {key: tasks[key]() for key in task.dependencies}

    def rerun() -> dict[str, np.ndarray]:
        parts = task(messages).parts
        return {schedule.allocations[key.allocation].name: part for key, part in parts.items()}

    return rerun


def _unreported(fraction: float) -> None:
    """The progress of work that nobody watches."""


class _Checkpoint(NamedTuple):
    """The memories after so many supersteps and tasks. The start of a run needs no folder."""

    folder: TemporaryDirectory[str] | None = None  # private, with a file for each task's memory
    steps: int = 0
    tasks: int = 0

    def path(self, task: int) -> Path:
        assert self.folder is not None
        return Path(self.folder.name, str(task))

    def delete(self) -> None:
        if self.folder:
            self.folder.cleanup()


def _read_memory(path: Path) -> TaskMemory:
    memory: TaskMemory = pickle.loads(path.read_bytes())
    return memory


class _Run:
    """Gives a builder's tasks to a runner, a window at a time."""

    def __init__(
        self, builder: TaskBuilder, runner: Runner, progress: Progress, prober: Prober | None = None
    ) -> None:
        self._builder, self._runner, self._progress = builder, runner, progress
        self._prober = prober
        self._most_steps = int(builder.schedule.counts.sum())  # conditional loops may end early
        self._expected_steps = max(int(builder.schedule.expected_counts.sum()), 1)
        self.checkpoint = _Checkpoint()
        self.steps_done = self._tasks_done = 0

    def finish(self, lazy: bool) -> RunOutcome:
        """Run to the end, and fetch what the run found. It can be called again after a failure."""
        self.advance()
        builder = self._builder
        if lazy:
            observations = self._fetch_observations()
            builder.memories = self._runner.keep(builder.memories)
            outputs = host_io.lazy_outputs(builder)
        else:
            memories = self._runner.gather(builder.memories)
            observations = [memory.observations for memory in memories]
            outputs = host_io.read_outputs(builder, *memories)
        findings = Findings(builder.answers, _measured_costs(observations))
        flags, notes = _raised_flags(builder, observations), _notes(observations)
        return RunOutcome(outputs, flags, findings, self._tasks_done, notes)

    def close(self) -> None:
        self._builder.memories = []  # a traceback would keep them on the cluster
        self.checkpoint.delete()

    def advance(self, until: tuple[int, int] | None = None) -> None:
        """Run from the latest checkpoint to the end, or `until` an iteration of a step."""
        self._restore()
        for window in self._builder.windows(self.steps_done, until):
            self._run(window)
            if window.question:
                self._answer(window.question)
            if self._is_checkpoint_due():
                self._save()
                self._restore()  # under new keys, so that Dask's scheduler forgets the history
        self._progress(1.0)

    def _run(self, window: Window) -> None:
        """Run a window's tasks, and keep the handles of the memories that they make."""

        def report(fraction: float) -> None:
            steps = self.steps_done + fraction * window.steps
            self._progress(min(steps / self._expected_steps, 1))

        keys = keys_of(self._builder.memories, window.tasks)
        probing = self._prober.tasks(window.passings) if self._prober else {}
        handles = self._runner.run(window.tasks | probing, [*keys.values(), *probing], report)
        for task, handle in zip(keys, handles[: len(keys)], strict=True):
            self._builder.memories[task] = handle
        if self._prober:
            parts = self._runner.gather(handles[len(keys) :])
            self._prober.report(window.passings, dict(zip(probing, parts, strict=True)))
        self.steps_done += window.steps
        self._tasks_done += len(window.tasks)

    def _fetch(self, tasks: Sequence[Task]) -> list[Any]:
        """The values of a few small tasks, which are not counted as part of the run."""
        graph = {task.key: task for task in tasks}
        return self._runner.gather(self._runner.run(graph, list(graph), _unreported))

    def _fetch_observations(self) -> list[Observations]:
        """Those of each task, without the rest of its memory."""
        readers = [
            Task(self._builder.key("flags", 0, task), tiles.observations_of, memory)
            for task, memory in enumerate(self._builder.memories)
        ]
        return self._fetch(readers)

    def _answer(self, question: Question) -> None:
        """Tell the builder whether a conditional loop takes another turn."""
        (goes_on,) = self._fetch([self._builder.flag_reader(question.condition)])
        self._builder.answers.append(goes_on)

    def _is_checkpoint_due(self) -> bool:
        if not self._runner.is_remote or self.steps_done >= self._most_steps:
            return False
        seconds = time.monotonic() - self._restored_at
        tasks = self._tasks_done - self.checkpoint.tasks
        return seconds > CHECKPOINT_SECONDS or tasks > CHECKPOINT_TASKS

    def _save(self) -> None:
        """Save one memory at a time, since together they may be more than this process can hold."""
        new = _Checkpoint(TemporaryDirectory(prefix="tileflow-"), self.steps_done, self._tasks_done)
        for task, handle in enumerate(self._builder.memories):
            new.path(task).write_bytes(pickle.dumps(self._runner.gather([handle])[0]))
        old, self.checkpoint = self.checkpoint, new
        old.delete()

    def _restore(self) -> None:
        """Put the latest checkpoint's memories on the Dask workers, or else the inputs."""
        builder, checkpoint = self._builder, self.checkpoint
        builder.restart()
        self.steps_done, self._tasks_done = checkpoint.steps, checkpoint.tasks
        if checkpoint.folder:
            readers = [
                Task(builder.key("load", 0, task), _read_memory, checkpoint.path(task))
                for task in range(builder.grouping.tasks)
            ]
            builder.memories = self._runner.place(readers)
        else:
            builder.memories = self._runner.place(host_io.load_tasks(builder))
            self._tasks_done += len(builder.memories)
            self._run(Window(host_io.fill_tasks(builder)))
        self._restored_at = time.monotonic()


def _raised_flags(builder: TaskBuilder, observations: Sequence[Observations]) -> Folded:
    """The exception flags [step, tile], from those of each task."""
    target = builder.schedule.target
    by_step: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(target.total_tiles, np.uint8))
    for first_tile, observed in zip(builder.first_tile, observations, strict=True):
        for step, flags in observed.flags.items():
            by_step[step][first_tile : first_tile + len(flags)] = flags

    # Each of those steps has a row for each chip. Row 0 has no flag, and stands for all the rest.
    steps = sorted(by_step)
    rows = np.concatenate([np.zeros(target.tiles, np.uint8), *(by_step[step] for step in steps)])
    row_of = np.zeros((len(builder.schedule.steps), target.ipus), np.int64)
    row_of[steps] = 1 + np.arange(len(steps) * target.ipus).reshape(-1, target.ipus)
    return Folded(rows.reshape(-1, target.tiles), row_of)


def _notes(observations: Sequence[Observations]) -> dict[str, list[Any]]:
    by_call = defaultdict(list)
    for observed in observations:
        for name, note in observed.notes:
            by_call[name].append(note)
    return dict(by_call)


def _measured_costs(observations: Sequence[Observations]) -> dict[int, list[Measured]]:
    """The costs that codelets measured as they ran, by step."""
    by_step: dict[int, list[Measured]] = defaultdict(list)
    for observed in observations:
        for (step, _), history in observed.measured.items():
            by_step[step] += history
    return by_step
