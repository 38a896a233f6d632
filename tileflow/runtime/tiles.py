"""What a Dask task does for its tiles. Every function is pure: it copies whatever it writes.

`task_data` defines the words and the types that are used here.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from tileflow.columns import starts
from tileflow.errors import CodeletError
from tileflow.graph.codelets import Codelet, Cost, Field, Vertices, failure, frozen
from tileflow.numerics import WORKERS
from tileflow.plan.supersteps import Measured
from tileflow.runtime import strided_copy
from tileflow.runtime.task_data import (
    BufferPart,
    MemoryKey,
    Message,
    Observations,
    Packing,
    Parcel,
    Receipt,
    StepTurn,
    TaskCall,
    TaskMemory,
    TaskOperand,
    TaskWork,
)

GENERATED_AT_ONCE = 2**16  # elements, since the index of each takes 8 bytes


def load(
    packings: Mapping[MemoryKey, Packing],
    inputs: Mapping[MemoryKey, np.ndarray],
    workers: np.ndarray,
) -> TaskMemory:
    """A task's first memory, with its parts of the flattened inputs."""
    parts = {key: cut_part(packing, inputs[key]) for key, packing in packings.items()}
    return TaskMemory(parts, workers, Observations({}, {}, {}))


def cut_part(packing: Packing, flat: np.ndarray) -> np.ndarray:
    """A task's part of a flattened array. A part that is one stretch of it is not copied."""
    start = strided_copy.constant_shift(packing.table)
    return _pack(packing, flat) if start is None else flat[start:][: packing.size]


def generate(packing: Packing, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A task's part of a generated input, made a few boxes at a time."""
    part = np.empty(packing.size, packing.dtype)
    bounds = starts(strided_copy.box_sizes(packing.table))
    _, first_boxes = np.unique(bounds[:-1] // GENERATED_AT_ONCE, return_index=True)
    for first, stop in pairwise([*first_boxes, len(packing.table)]):
        table, begin, end = packing.table[first:stop].copy(), bounds[first], bounds[stop]
        table[:, strided_copy.WRITE_OFFSET] -= begin
        part[begin:end] = function(strided_copy.indices(table, end - begin))
    return part


def fill(memory: TaskMemory, keys: tuple[MemoryKey, ...], *parts: np.ndarray) -> TaskMemory:
    """The memory with these parts added or replaced."""
    return replace(memory, parts={**memory.parts, **dict(zip(keys, parts, strict=True))})


def part_of(key: MemoryKey, memory: TaskMemory) -> np.ndarray:
    return memory.parts[key]


def observations_of(memory: TaskMemory) -> Observations:
    return memory.observations


def is_set(key: MemoryKey, address: int, memory: TaskMemory) -> bool:
    """Whether one element is other than zero."""
    return bool(memory.parts[key][address])


def send(parcels: Sequence[Parcel], turn: StepTurn, memory: TaskMemory) -> Message:
    """The message that a task's tiles put on the exchange."""
    return {
        parcel.transfer: _pack(parcel.packing, memory.parts[turn.memory_keys[parcel.buffer]])
        for parcel in parcels
    }


def _pack(packing: Packing, source: np.ndarray) -> np.ndarray:
    return strided_copy.pack(source, packing.table, packing.size, packing.dtype)


def superstep(work: TaskWork, turn: StepTurn, memory: TaskMemory, *messages: Message) -> TaskMemory:
    """Take in the messages, run the vertices, and drop the parts that no later step needs."""
    buffers = _CopyOnWrite(memory, turn)
    _receive(work.receipts, messages, buffers)

    workers, observations = memory.workers, memory.observations
    if work.calls:
        workers = workers.copy()
        workers["flags"] = 0
        costs = _run_calls(work, turn, buffers, workers)
        flags = _with_raised_flags(observations.flags, turn.step, workers)
        observations = observations._replace(flags=flags)
        for call, cost in zip(work.calls, costs, strict=True):
            if isinstance(cost, Cost):
                observations = _with_cost(observations, turn, call, cost)

    changed = {turn.memory_keys[buffer]: part for buffer, part in buffers.current.items()}
    parts = {**memory.parts, **changed}
    step = turn.step
    live = {key: part for key, part in parts.items() if key.first_step <= step < key.stop_step}
    return TaskMemory(live, workers, observations)


class _CopyOnWrite:
    """A task's parts of a superstep's buffers, by key. The memory that they came from is safe."""

    def __init__(self, memory: TaskMemory, turn: StepTurn) -> None:
        keys = turn.memory_keys.items()
        self.original = {buffer: memory.parts[key] for buffer, key in keys if key in memory.parts}
        self.current = dict(self.original)
        self._copied: set[int] = set()

    def writable(self, part: BufferPart) -> np.ndarray:
        """The superstep's own copy of a part. One that the task did not have starts as zeros."""
        if part.buffer not in self._copied:
            original = self.original.get(part.buffer)
            copied = np.zeros(part.size, part.dtype) if original is None else original.copy()
            self.current[part.buffer] = copied
            self._copied.add(part.buffer)
        return self.current[part.buffer]


def _receive(
    receipts: Sequence[Receipt], messages: Sequence[Message], buffers: _CopyOnWrite
) -> None:
    """The exchange. All of it reads the values from before the superstep."""
    for receipt in receipts:
        arrived = buffers.original if receipt.message is None else messages[receipt.message]
        destination = buffers.writable(receipt.destination)
        strided_copy.copy(arrived[receipt.source], destination, receipt.table)


def _run_calls(
    work: TaskWork, turn: StepTurn, buffers: _CopyOnWrite, workers: np.ndarray
) -> list[Cost | None]:
    """The compute phase. It returns the cost of each call whose codelet measured one."""
    after_exchange, costs = dict(buffers.current), []
    for call in work.calls:
        fields = {name: _bind(each, after_exchange, buffers) for name, each in call.fields.items()}
        vertices = Vertices(
            target=work.target,
            tile=frozen(call.tile),
            fields=fields,
            workers=workers,
            worker=frozen(call.worker),
            step=turn.name,
            iteration=turn.iteration,
        )
        costs.append(_compute(call.codelet, vertices))
    return costs


def _bind(field: Any, readable: Mapping[int, np.ndarray], buffers: _CopyOnWrite) -> Any:
    """A field as its codelet gets it. Only the data of a written tensor can be changed."""
    if not isinstance(field, TaskOperand):
        return frozen(field)
    if field.is_written:
        data = buffers.writable(field.part)
    else:
        data = frozen(readable.get(field.part.buffer, np.empty(0, field.part.dtype)))
    return Field(data, frozen(field.offset), frozen(field.shape), frozen(field.first))


def _compute(codelet: Codelet, vertices: Vertices) -> Cost | None:
    """Call a codelet. An error in it is given the step and the tiles where it happened."""
    try:
        return codelet.compute(vertices)
    except CodeletError:
        raise
    except Exception as error:
        raise failure(error, codelet.name, vertices) from error


def _with_raised_flags(
    flags: Mapping[int, np.ndarray], step: int, workers: np.ndarray
) -> Mapping[int, np.ndarray]:
    """Add the exceptions that the workers have raised to those of the step's earlier turns."""
    if not workers["flags"].any():
        return flags
    by_tile = np.bitwise_or.reduce(workers["flags"].reshape(-1, WORKERS), axis=1)
    return {**flags, step: by_tile | flags.get(step, 0)}


def _with_cost(seen: Observations, turn: StepTurn, call: TaskCall, cost: Cost) -> Observations:
    """Add a measured cost if it differs from the call's last. Equal costs are stored only once."""
    digest, history = _digest(cost), seen.measured.get((turn.step, call.number), ())
    if digest not in seen.distinct_costs:
        seen = seen._replace(distinct_costs={**seen.distinct_costs, digest: cost})
    cost = seen.distinct_costs[digest]
    if history and history[-1].cost is cost:
        return seen
    tiles = int(call.tile[0]), int(call.tile[-1])
    history = *history, Measured(turn.iteration, call.number, tiles, cost)
    return seen._replace(measured={**seen.measured, (turn.step, call.number): history})


def _digest(cost: Cost) -> int:
    return xxhash.xxh128_intdigest(pickle.dumps(cost))
