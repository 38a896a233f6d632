"""The plain data that Dask tasks take and return.

A *task* here stands for a group of neighbouring tiles. Its *part* of a buffer is what those tiles
hold of it, back to back. A *message* is all that one task sends in a superstep, whoever listens. It
has a *parcel* for each of the superstep's transfers, in which every piece occurs once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tileflow.graph.codelets import Codelet, Cost
from tileflow.plan.schedules import Allocation
from tileflow.plan.supersteps import Measured
from tileflow.targets import Target

Message = Mapping[int, np.ndarray]  # the parcels, by their transfers' numbers


class MemoryKey(NamedTuple):
    """What a task's memory calls one of the program's allocations."""

    allocation: int  # its number
    first_step: int
    stop_step: int  # after this step, the task drops it

    @staticmethod
    def of(allocation: Allocation) -> "MemoryKey":
        return MemoryKey(allocation.number, allocation.first, allocation.last + allocation.kept)


class Observations(NamedTuple):
    """What only a run can tell about a task's tiles."""

    flags: Mapping[int, np.ndarray]  # [tile], for each step in which any exception was raised
    measured: Mapping[tuple[int, int], tuple[Measured, ...]]  # by step and call
    distinct_costs: Mapping[int, Cost]  # that those share, by digest
    notes: tuple[tuple[str, Any], ...] = ()  # of the host's calls, each with its step's name


@dataclass(frozen=True)
class TaskMemory:
    """The state of a task's tiles between two supersteps."""

    parts: Mapping[MemoryKey, np.ndarray]
    workers: np.ndarray  # [tiles * 6]: see `tileflow.numerics`
    observations: Observations

    def __sizeof__(self) -> int:
        """Dask weighs a result by this, to decide what to move and what to spill."""
        return self.workers.nbytes + sum(part.nbytes for part in self.parts.values())


class BufferPart(NamedTuple):
    """A task's part of a buffer."""

    buffer: int  # its key
    dtype: np.dtype
    size: int  # in elements


class Packing(NamedTuple):
    """How to fill a new flat array with boxes of another."""

    table: np.ndarray  # see `strided_copy`
    size: int  # of the new array, in elements
    dtype: np.dtype


class Parcel(NamedTuple):
    """How a task packs what it sends in one transfer."""

    transfer: int  # its number in the superstep
    buffer: int  # the key of its source
    packing: Packing


class Receipt(NamedTuple):
    """How a task takes in what one task, which may be itself, has for it in one transfer."""

    message: int | None  # its place among the messages that arrive, or None if it is the task's own
    source: int  # the transfer's number in that message, or else the key of the task's own buffer
    destination: BufferPart
    table: np.ndarray  # see `strided_copy`


class TaskOperand(NamedTuple):
    """Where a tensor field's regions lie in a task's part. The columns are those of a `Field`."""

    part: BufferPart
    is_written: bool
    offset: np.ndarray
    shape: np.ndarray
    first: np.ndarray


class TaskCall(NamedTuple):
    """The vertices of one of a superstep's calls that are on a task's tiles."""

    number: int  # of the call in its superstep
    codelet: Codelet
    tile: np.ndarray  # of each vertex, in the machine's numbers
    worker: np.ndarray  # each vertex's first, among the task's workers
    fields: dict[str, Any]  # TaskOperands, tables and columns


@dataclass
class TaskWork:
    """What a task does in a superstep, after it has sent its message."""

    target: Target
    receipts: list[Receipt] = field(default_factory=list)
    calls: list[TaskCall] = field(default_factory=list)


@dataclass(frozen=True)
class StepTurn:
    """One run of a step. Equal steps, and all the turns of a loop, share their `TaskWork`."""

    step: int  # its place in the schedule
    name: str
    iteration: int  # how often this step has run before
    memory_keys: Mapping[int, MemoryKey]  # for each buffer that the superstep uses, by its key
