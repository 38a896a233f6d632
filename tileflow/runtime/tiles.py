"""What a Dask task does for its tiles. Every function is pure: it copies whatever it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tileflow.columns import starts
from tileflow.errors import CodeletError
from tileflow.graph.codelets import Codelet, Cost, Field, Vertices, failure, frozen
from tileflow.plan.supersteps import Measured
from tileflow.runtime.moves import copy, indices, pack, shift
from tileflow.targets import Target

OWN = -1  # in place of a message's number: the task's own memory
GENERATED_AT_ONCE = 2**16


class Slot(NamedTuple):
    """The key of one of the program's allocations in a task's memory."""

    allocation: int
    first: int  # it is kept after the steps from this one up to `stop`
    stop: int


@dataclass(frozen=True)
class Turn:
    """What tells one run of a superstep from the others that share its `Work`."""

    step: int
    name: str
    iteration: int
    slots: Mapping[int, Slot]  # for each buffer that the superstep uses, by its key


@dataclass(frozen=True)
class Memory:
    """The state of a run of neighbouring tiles."""

    arrays: Mapping[Slot, np.ndarray]  # by allocation: these tiles' parts of it, back to back
    workers: np.ndarray  # [tiles * 6]
    flags: Mapping[int, np.ndarray]  # by superstep, if any were raised there: [tiles]
    measured: Mapping[tuple[int, int], tuple[Measured, ...]]  # by superstep and call

    def __sizeof__(self) -> int:
        return self.workers.nbytes + sum(array.nbytes for array in self.arrays.values())


class Part(NamedTuple):
    """A task's part of a buffer."""

    key: int
    dtype: np.dtype
    size: int


class Cut(NamedTuple):
    """Boxes to copy from an array into a part."""

    source: int  # a buffer's key, or a transfer's number within a message
    destination: Part
    moves: np.ndarray
    message: int = OWN


class Bound(NamedTuple):
    """A tensor field, but for its data."""

    part: Part
    written: bool
    offset: np.ndarray
    shape: np.ndarray
    first: np.ndarray


class Launch(NamedTuple):
    call: int
    codelet: Codelet
    tile: np.ndarray
    worker: np.ndarray
    fields: dict[str, Any]


@dataclass
class Work:
    """One task's share of a superstep."""

    target: Target
    receives: list[Cut] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)


def load(
    cuts: Mapping[Slot, Cut], values: Mapping[Slot, np.ndarray], workers: np.ndarray
) -> Memory:
    """Cut these tiles' parts out of the flattened inputs."""
    arrays = {slot: part_from(cut, values[slot]) for slot, cut in cuts.items()}
    return Memory(arrays, workers, {}, {})


def part_from(cut: Cut, flat: np.ndarray) -> np.ndarray:
    """A task's part of a flattened array. A part that is one run is not copied."""
    start = shift(cut.moves)
    return _cut(cut, flat) if start is None else flat[start:][: cut.destination.size]


def send(cuts: list[Cut], turn: Turn, memory: Memory) -> dict[int, np.ndarray]:
    """The message that these tiles put on the exchange: each piece once, whoever listens."""
    return {cut.destination.key: _cut(cut, memory.arrays[turn.slots[cut.source]]) for cut in cuts}


def _cut(cut: Cut, source: np.ndarray) -> np.ndarray:
    return pack(source, cut.moves, cut.destination.size, cut.destination.dtype)


def generate(cut: Cut, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """These tiles' part of a generated input, a few homes at a time, since indices are large."""
    part = np.empty(cut.destination.size, cut.destination.dtype)
    bounds = starts(cut.moves[:, 2::3].prod(axis=1))
    edges = np.unique(bounds[:-1] // GENERATED_AT_ONCE, return_index=True)[1]
    for first, stop in pairwise([*edges, len(cut.moves)]):
        table, begin, end = cut.moves[first:stop].copy(), bounds[first], bounds[stop]
        table[:, 1] -= begin
        part[begin:end] = function(indices(table, end - begin))
    return part


def fill(memory: Memory, keys: tuple[Slot, ...], *parts: np.ndarray) -> Memory:
    return replace(memory, arrays={**memory.arrays, **dict(zip(keys, parts, strict=True))})


def part_of(slot: Slot, memory: Memory) -> np.ndarray:
    return memory.arrays[slot]


def is_set(slot: Slot, address: int, memory: Memory) -> bool:
    """Whether one element is other than zero."""
    return bool(memory.arrays[slot][address])


def superstep(
    work: Work, turn: Turn, memory: Memory, *messages: Mapping[int, np.ndarray]
) -> Memory:
    """Take in the messages and run the vertices."""
    own = {key: memory.arrays[slot] for key, slot in turn.slots.items() if slot in memory.arrays}
    arrays, mine, iteration = dict(own), set(), turn.iteration

    def writable(part: Part) -> np.ndarray:
        if part.key not in mine:
            old = arrays.get(part.key)
            arrays[part.key] = np.zeros(part.size, part.dtype) if old is None else old.copy()
            mine.add(part.key)
        return arrays[part.key]

    for source, part, moves, message in work.receives:
        arrived = own if message == OWN else messages[message]
        copy(arrived[source], writable(part), moves)

    before, workers, flags = dict(arrays), memory.workers, memory.flags
    measured = dict(memory.measured)

    def bind(value: Any) -> Any:
        if not isinstance(value, Bound):
            return frozen(value)
        part, written, *layout = value
        data = writable(part) if written else frozen(before.get(part.key, np.empty(0, part.dtype)))
        return Field(data, *map(frozen, layout))

    if work.launches:
        workers = workers.copy()
        workers["flags"] = 0
        for call, codelet, tile, worker, fields in work.launches:
            fields = {name: bind(value) for name, value in fields.items()}
            tile, worker = frozen(tile), frozen(worker)
            vertices = Vertices(work.target, tile, fields, workers, worker, turn.name, iteration)
            try:
                cost = codelet.compute(vertices)
            except CodeletError:
                raise
            except Exception as error:
                raise failure(error, codelet.name, vertices) from error
            history = measured.get((turn.step, call), ())
            if isinstance(cost, Cost) and not (history and _are_alike(history[-1].cost, cost)):
                change = Measured(iteration, call, (int(tile[0]), int(tile[-1])), cost)
                measured[turn.step, call] = *history, change
        if workers["flags"].any():
            raised = np.bitwise_or.reduce(workers["flags"].reshape(-1, work.target.workers), axis=1)
            flags = {**flags, turn.step: raised | flags.get(turn.step, 0)}
    held = {**memory.arrays, **{turn.slots[key]: array for key, array in arrays.items()}}
    live = {slot: array for slot, array in held.items() if slot.first <= turn.step < slot.stop}
    return Memory(live, workers, flags, measured)


def _are_alike(a: Cost, b: Cost) -> bool:
    return all(map(np.array_equal, vars(a).values(), vars(b).values()))
