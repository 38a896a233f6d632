"""The tasks of a step in which the host reads some tensors and writes others.

The host is one more pure task, so it may run on any Dask worker, and may run again.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tileflow.errors import TileflowError
from tileflow.plan.supersteps import Buffer, Superstep
from tileflow.runtime import strided_copy, tiles
from tileflow.runtime.grouping import Grouping
from tileflow.runtime.task_data import Packing, StepTurn, TaskMemory

Parts = dict[int, np.ndarray]  # a task's parts of some buffers, by their keys


@dataclass(frozen=True)
class HostTensor:
    """A tensor that passes between the host and the tasks."""

    buffer: int  # its key
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    packings: Mapping[int, Packing]  # by task: how to cut its part from the flattened values
    unpackings: Mapping[int, np.ndarray]  # by task: the table that copies its part back

    @staticmethod
    def of(buffer: Buffer, grouping: Grouping) -> "HostTensor":
        packings, unpackings = dict(grouping.packings(buffer)), dict(grouping.unpackings(buffer))
        return HostTensor(buffer.key, buffer.name, buffer.shape, buffer.dtype, packings, unpackings)


@dataclass(frozen=True)
class HostTraffic:
    """All that passes in one superstep."""

    reads: Sequence[HostTensor]
    writes: Sequence[HostTensor]

    @staticmethod
    def of(step: Superstep, grouping: Grouping) -> "HostTraffic":
        reads = [HostTensor.of(buffer, grouping) for buffer in step.to_host]
        return HostTraffic(reads, [HostTensor.of(buffer, grouping) for buffer in step.from_host])

    @property
    def senders(self) -> list[int]:
        return sorted({task for tensor in self.reads for task in tensor.packings})

    @property
    def receivers(self) -> list[int]:
        return sorted({task for tensor in self.writes for task in tensor.packings})


class Answer(NamedTuple):
    parts: dict[int, Parts]  # by task
    note: Any  # which the first of those tasks keeps


def send(host: HostTraffic, task: int, turn: StepTurn, memory: TaskMemory) -> Parts:
    held = [tensor.buffer for tensor in host.reads if task in tensor.packings]
    return {buffer: memory.parts[turn.memory_keys[buffer]] for buffer in held}


def call(function: Callable[..., Any], host: HostTraffic, turn: StepTurn, *sent: Parts) -> Answer:
    """Put the tensors together, call the function, and cut up what it returns."""
    by_task = dict(zip(host.senders, sent, strict=True))
    arrays, note = function(turn.iteration, *(_joined(tensor, by_task) for tensor in host.reads))
    shapes, wanted = [np.shape(array) for array in arrays], [each.shape for each in host.writes]
    if shapes != wanted:
        raise TileflowError(
            f"{turn.name!r} must return arrays of the shapes {wanted}, not {shapes}"
        )

    parts: dict[int, Parts] = {task: {} for task in host.receivers}
    for tensor, array in zip(host.writes, arrays, strict=True):
        flat = np.asarray(array, tensor.dtype).ravel()
        for task, packing in tensor.packings.items():
            parts[task][tensor.buffer] = tiles.cut_part(packing, flat)
    return Answer(parts, note)


def _joined(tensor: HostTensor, by_task: Mapping[int, Parts]) -> np.ndarray:
    flat = np.empty(math.prod(tensor.shape), tensor.dtype)
    for task, table in tensor.unpackings.items():
        strided_copy.copy(by_task[task][tensor.buffer], flat, table)
    return flat.reshape(tensor.shape)


def receive(task: int, turn: StepTurn, memory: TaskMemory, answer: Answer) -> TaskMemory:
    keys = tuple(turn.memory_keys[buffer] for buffer in answer.parts[task])
    memory = tiles.fill(memory, keys, *answer.parts[task].values())
    if task != min(answer.parts):
        return memory
    notes = *memory.observations.notes, (turn.name, answer.note)
    return replace(memory, observations=memory.observations._replace(notes=notes))
