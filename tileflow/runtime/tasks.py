"""The Dask graph of a schedule: a task for each group of tiles in each superstep.

A key is (name, superstep, first tile). A task depends on its own tiles' previous task and, through
send tasks, on the tiles that send to it. Tiles with nothing to do in a superstep get no task.
"""

import itertools
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from tileflow.graph.mappings import batch_of
from tileflow.plan.doubts import Unwritten
from tileflow.plan.loops import Condition, Loop, Question
from tileflow.plan.schedules import Allocation, Probe, Schedule
from tileflow.runtime import host_calls, tiles
from tileflow.runtime.divisions import Division, SplitCache
from tileflow.runtime.host_calls import HostTraffic
from tileflow.runtime.task_data import MemoryKey, StepTurn
from tileflow.runtime.task_split import SplitSuperstep

Key = tuple[str, int, int]
Tasks = dict[Any, Task]

# A window ends at whichever of these limits comes first.
WINDOW_TASKS = 4096
WINDOW_STEPS = 32
HOST = -1  # stands for the host, among the numbers of the groups of tiles


@dataclass(frozen=True)
class Passing:
    """One time that the run passes a probe."""

    number: int  # among all the run's passings
    probe: int
    memories: list[Any]  # of each group of tiles, at that moment


@dataclass
class Window:
    """The part of a run that Dask sees at once: the tasks of some consecutive supersteps."""

    tasks: Tasks = field(default_factory=dict)
    steps: int = 0
    question: Question | None = None  # of a conditional loop, to be answered before the run goes on
    passings: list[Passing] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        is_full = len(self.tasks) >= WINDOW_TASKS or self.steps == WINDOW_STEPS
        return is_full or self.question is not None


class TaskBuilder:
    """Makes the tasks of one run, whose keys no other run shares.

    It follows the run: `memories` has the latest memory of each group of tiles, as a reference to
    the task that makes it. Between windows, the runner replaces those with its own handles.
    """

    def __init__(
        self, schedule: Schedule, division: Division, probes: Sequence[Probe] = ()
    ) -> None:
        self.schedule, self.division, self.probes = schedule, division, probes
        # By allocation: the last step that it must outlast for a probe. Later probes come last.
        self._probed = {x.output.allocation: x.last_step for x in probes if x.output}
        self.grouping = division.grouping
        self.first_tile: list[int] = self.grouping.edges[:-1].tolist()  # of each task
        self.answers: list[bool] = []  # to the conditional loops' questions so far
        self._splits = SplitCache(schedule, division)
        self.restart()

    def restart(self) -> None:
        """Forget the memories, and take new keys, so that Dask reuses nothing from before."""
        self._token = uuid.uuid4().hex
        self.memories: list[Any] = []

    def name(self, words: str) -> str:
        return task_name(words, self._token)

    def key(self, words: str, number: int, task: int) -> Key:
        return self.name(words), number, self.first_tile[task]

    def memory_key(self, allocation: Allocation) -> MemoryKey:
        key = MemoryKey.of(allocation)
        if allocation not in self._probed:
            return key
        return key._replace(stop_step=max(key.stop_step, self._probed[allocation] + 1))

    def windows(self, skip: int = 0, until: tuple[int, int] | None = None) -> Iterator[Window]:
        """The tasks of all but the first `skip` supersteps of the run, a window at a time.

        `until` is a step and an iteration of it, before which to stop. The caller must add the
        answer to a window's question to `answers` before it asks for the next window.
        """
        self._splits.expect_whole_run()
        iterations: Counter[int] = Counter()  # by step
        window, number = Window(), 0
        unwritten = Unwritten(self.schedule.doubts)
        probe_after = {_identity(probe.after): k for k, probe in enumerate(self.probes)}
        passings = itertools.count()

        def note_probe(item: int | Loop) -> None:
            if (probe := probe_after.get(_identity(item))) is not None:
                passing = Passing(next(passings), probe, list(self.memories))
                window.passings += [passing] if number >= skip else []

        on_done = note_probe if self.probes else None
        for event in self.schedule.order.course(self.answers, unwritten.enter_loop, on_done):
            if isinstance(event, Question):
                window.question = event
            elif (event, iterations[event]) == until:
                break
            else:
                unwritten.run_step(event)
                number += 1
                if number > skip:
                    window.tasks |= self.superstep(event, number, iterations[event])
                    window.steps += 1
                iterations[event] += 1
            if window.is_complete:
                yield window
                window = Window()
        if until is None:
            unwritten.run_step(len(self.schedule.steps))
        if window.steps or window.passings:
            yield window

    def superstep(self, index: int, number: int, iteration: int) -> Tasks:
        """The tasks of one iteration of the step `index`, which is the run's superstep `number`."""
        step = self.schedule.steps[index]
        split = self._splits.use(step)
        memory_keys = {key: self.memory_key(step.allocations[key]) for key in split.buffer_keys}
        turn = StepTurn(index, step.name, iteration, memory_keys)

        sends = self._send_tasks(split, turn, number)
        updates = self._work_tasks(split, turn, number, sends)
        if step.host_function:
            sends, updates = self._host_tasks(split.host, turn, number, step.host_function)
        elif split.host.writes:
            updates = self._stream_tasks(
                split.host, turn, number, batch_of(step.batches, iteration)
            )
        for task, update in updates.items():
            self.memories[task] = TaskRef(update.key)
        return {each.key: each for each in (*sends.values(), *updates.values())}

    def _send_tasks(self, split: SplitSuperstep, turn: StepTurn, number: int) -> dict[int, Task]:
        sends = {}
        for task, parcels in split.parcels.items():
            key = self.key(f"send-{turn.name}", number, task)
            sends[task] = Task(key, tiles.send, parcels, turn, self.memories[task])
        return sends

    def _work_tasks(
        self, split: SplitSuperstep, turn: StepTurn, number: int, sends: dict[int, Task]
    ) -> dict[int, Task]:
        updates = {}
        for task, work in split.work.items():
            key = self.key(f"tile-{turn.name}", number, task)
            messages = [sends[sender].ref() for sender in split.senders.get(task, ())]
            updates[task] = Task(key, tiles.superstep, work, turn, self.memories[task], *messages)
        return updates

    def _stream_tasks(
        self, host: HostTraffic, turn: StepTurn, number: int, batch: np.ndarray
    ) -> dict[int, Task]:
        """A step that streams does nothing else. The batch is cut up here, for each task to add."""
        (written,) = host.writes
        filled, flat, updates = (turn.memory_keys[written.buffer],), np.ravel(batch), {}
        size = sum(packing.size for packing in written.packings.values())
        if size > flat.size:  # every replica gets all of it
            flat = np.resize(flat, size)
        for task, packing in written.packings.items():
            key = self.key(f"tile-{turn.name}", number, task)
            part = np.asarray(tiles.cut_part(packing, flat), packing.dtype)
            updates[task] = Task(key, tiles.fill, self.memories[task], filled, part)
        return updates

    def _host_tasks(
        self, host: HostTraffic, turn: StepTurn, number: int, function: Callable[..., Any]
    ) -> tuple[dict[int, Task], dict[int, Task]]:
        """The tasks that send to the host, with the host's own, and those that take its answer."""
        sends = {}
        for task in host.senders:
            key = self.key(f"send-{turn.name}", number, task)
            sends[task] = Task(key, host_calls.send, host, task, turn, self.memories[task])
        messages = [each.ref() for each in sends.values()]
        key = self.key(f"host-{turn.name}", number, 0)
        call = sends[HOST] = Task(key, host_calls.call, function, host, turn, *messages)
        updates = {}
        for task in host.receivers:
            key = self.key(f"tile-{turn.name}", number, task)
            updates[task] = Task(
                key, host_calls.receive, task, turn, self.memories[task], call.ref()
            )
        return sends, updates

    def flag_reader(self, condition: Condition) -> Task:
        """The task that reads a conditional loop's flag from the latest memory of its tile."""
        allocation = self.schedule.allocations[condition.allocation]
        task = self.grouping.task_of[condition.tile]
        part_start = self.grouping.bounds(allocation.on_machine(self.schedule.target))[task]
        key, address = self.key("flag", len(self.answers), task), condition.address - part_start
        return Task(key, tiles.is_set, self.memory_key(allocation), address, self.memories[task])


def _identity(item: int | Loop) -> object:
    return item if isinstance(item, int) else ("loop", id(item))


@lru_cache
def task_name(words: str, token: str) -> str:
    """Dask's dashboard labels a task with the hyphenated words before the first that is not one."""
    return "-".join([*re.findall(r"[^\W_]+", words), token])


def keys_of(memories: Sequence[Any], tasks: Tasks) -> dict[int, Any]:
    """The keys of the memories that these tasks compute, by their places in the list."""
    return {
        place: memory.key
        for place, memory in enumerate(memories)
        if isinstance(memory, TaskRef) and memory.key in tasks
    }
