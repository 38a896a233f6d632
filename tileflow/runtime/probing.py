"""Reading tensors in the middle of a run, at its probes.

Each window fetches the tensors of the probes that it passes, so only so many are ever held.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from dask.task_spec import Task

from tileflow.plan.schedules import Probe
from tileflow.runtime import tiles
from tileflow.runtime.host_io import OutputReader
from tileflow.runtime.tasks import Passing, TaskBuilder, Tasks


class Observer(Protocol):
    probes: list[Probe]

    def observe(self, probe: int, values: np.ndarray | None) -> None:
        """The run has passed this probe, whose tensor, if it has one, had these values."""


class Prober:
    """Tells an observer of each passing just once, although a run may go back to a checkpoint."""

    def __init__(self, builder: TaskBuilder, observer: Observer) -> None:
        self._builder, self._observer = builder, observer
        self._readers: dict[int, OutputReader] = {}  # by probe
        self._reported = 0

    def tasks(self, passings: Sequence[Passing]) -> Tasks:
        """The tasks that take the parts of these passings' tensors from the memories."""
        tasks: Tasks = {}
        for passing in passings:
            if reader := self._reader(passing.probe):
                for task, key in zip(reader.tables, self._keys(passing, reader), strict=True):
                    tasks[key] = Task(key, tiles.part_of, reader.key, passing.memories[task])
        return tasks

    def report(self, passings: Sequence[Passing], parts: Mapping[Any, np.ndarray]) -> None:
        """`parts` has the results of their `tasks`."""
        for passing in passings:
            if passing.number < self._reported:
                continue
            values = None
            if reader := self._reader(passing.probe):
                values = reader.joined([parts[key] for key in self._keys(passing, reader)])
            self._observer.observe(passing.probe, values)
            self._reported += 1

    def _keys(self, passing: Passing, reader: OutputReader) -> list[Any]:
        return [self._builder.key("probe", passing.number, task) for task in reader.tables]

    def _reader(self, probe: int) -> OutputReader | None:
        if probe not in self._readers and (output := self._observer.probes[probe].output):
            self._readers[probe] = OutputReader(self._builder, output)
        return self._readers.get(probe)
