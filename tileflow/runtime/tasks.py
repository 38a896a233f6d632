"""The Dask graph of a schedule: a task for each run of tiles in each superstep.

A key is (name, superstep, first tile). A task depends on its own tiles' previous task and, through
send tasks, on the tiles that send to it. Tiles with nothing to do in a superstep get no task.
"""

import re
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from tileflow.graph.mappings import batch_of
from tileflow.plan.expansion import on_machine
from tileflow.plan.loops import Condition, Question
from tileflow.plan.schedules import Allocation, Schedule
from tileflow.runtime import tiles
from tileflow.runtime.shares import Grouping, Shares

Key = tuple[str, int, int]
Tasks = dict[Any, Task]

# A window is the part of a run that Dask sees at once. It ends at whichever limit comes first.
WINDOW_TASKS = 4096
WINDOW_STEPS = 32


@dataclass
class Window:
    """The tasks of some supersteps."""

    tasks: Tasks = field(default_factory=dict)
    steps: int = 0
    question: Question | None = None  # that must be answered before the run can go on


def slot_of(allocation: Allocation) -> tiles.Slot:
    return tiles.Slot(allocation.number, allocation.first, allocation.last + allocation.kept)


class TaskBuilder:
    """Makes the tasks of one run, whose keys no other run shares."""

    def __init__(self, schedule: Schedule, tiles_per_task: int, alone: int | None = None) -> None:
        self.schedule = schedule
        self.grouping = Grouping(schedule.target.total_tiles, tiles_per_task, alone)
        self.first_tile: list[int] = self.grouping.edges[:-1].tolist()
        self.answers: list[bool] = []  # of the conditional loops so far
        self._shares: dict[Any, Shares] = {}
        self._uses_left: Counter[Any] = Counter()
        self.restart()

    def restart(self) -> None:
        self._token = uuid.uuid4().hex
        # The latest memory of each run of tiles. A scheduler may replace them between windows.
        self.memories: list[Any] = []

    def name(self, words: str) -> str:
        return task_name(words, self._token)

    def key(self, words: str, number: int, task: int) -> Key:
        return self.name(words), number, self.first_tile[task]

    def windows(self, start: int = 0, until: tuple[int, int] | None = None) -> Iterator[Window]:
        """The tasks of the supersteps after the first `start`, a bounded window at a time.

        `until` is a step and an iteration of it, before which to stop.
        """
        self._count_uses()
        iterations: Counter[int] = Counter()
        window, number = Window(), 0
        for event in self.schedule.order.course(self.answers):
            if isinstance(event, Question):
                window.question = event
            elif (event, iterations[event]) == until:
                break
            else:
                number += 1
                if number > start:
                    window.tasks |= self.superstep(event, number, iterations[event])
                    window.steps += 1
                iterations[event] += 1
            if window.question or len(window.tasks) >= WINDOW_TASKS or window.steps == WINDOW_STEPS:
                yield window
                window = Window()
        if window.steps:
            yield window

    def superstep(self, index: int, number: int, iteration: int) -> Tasks:
        """The tasks of one iteration of a step, which is the run's superstep `number`."""
        step, shares = self.schedule.steps[index], self._shares_of(index)
        slots = {key: slot_of(step.allocations[key]) for key in shares.buffers}
        turn = tiles.Turn(index, step.name, iteration, slots)
        sends = {
            k: Task(
                self.key(f"send-{step.name}", number, k), tiles.send, cuts, turn, self.memories[k]
            )
            for k, cuts in shares.sends.items()
        }
        tasks = {send.key: send for send in sends.values()}

        def advance(k: int, function: Any, *arguments: Any) -> None:
            key = self.key(f"tile-{step.name}", number, k)
            tasks[key], self.memories[k] = Task(key, function, *arguments), TaskRef(key)

        for k, work in shares.work.items():
            messages = [sends[sender].ref() for sender in shares.senders.get(k, ())]
            advance(k, tiles.superstep, work, turn, self.memories[k], *messages)
        if shares.streamed:
            batch = np.ravel(batch_of(step.batches, iteration))
            for k, cut in shares.streamed:
                part = np.asarray(tiles.part_from(cut, batch), cut.destination.dtype)
                advance(k, tiles.fill, self.memories[k], (slots[cut.source],), part)
        return tasks

    def flag_reader(self, condition: Condition) -> Task:
        """The task that reads a conditional loop's flag from the latest memory of its tile."""
        allocation, k = (
            self.schedule.allocations[condition.allocation],
            self.grouping.task[condition.tile],
        )
        first_address = self.grouping.bounds(allocation.on_machine(self.schedule.target))[k]
        key, address = self.key("flag", len(self.answers), k), condition.address - first_address
        return Task(key, tiles.is_set, slot_of(allocation), address, self.memories[k])

    def _count_uses(self) -> None:
        self._uses_left.clear()
        for step, count in zip(self.schedule.steps, self.schedule.counts.tolist(), strict=True):
            self._uses_left[step.superstep, step.site] += count

    def _shares_of(self, index: int) -> Shares:
        """A superstep cut among the tasks, which is kept for as long as it may be needed again."""
        step = self.schedule.steps[index]
        key = step.superstep, step.site
        if key not in self._shares:
            expanded = on_machine(step.superstep, step.site, self.schedule.target)
            self._shares[key] = Shares(expanded, self.grouping)
        self._uses_left[key] -= 1
        return self._shares[key] if self._uses_left[key] > 0 else self._shares.pop(key)


@lru_cache
def task_name(words: str, token: str) -> str:
    """Dask's dashboard labels a task with the hyphenated words before the first that is not one."""
    return "-".join([*re.findall(r"[^\W_]+", words), token])


def keys_of(memories: Sequence[Any], tasks: Tasks) -> dict[int, Any]:
    """The memories that these tasks compute, by their place in the list."""
    return {
        k: memory.key
        for k, memory in enumerate(memories)
        if isinstance(memory, TaskRef) and memory.key in tasks
    }
