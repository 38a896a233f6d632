"""The cycles of a superstep's vertices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tileflow.columns import total
from tileflow.errors import TileflowError
from tileflow.graph.codelets import Codelet, Cost, Field, Vertices, frozen
from tileflow.numerics import WORKERS, jit
from tileflow.plan.supersteps import Call, Measured, Operand, Superstep, remembered
from tileflow.targets import Target

_MEASURED = ("slots", "supervisor_cycles", "busy_workers")


@dataclass(frozen=True)
class ComputeLoad:
    """One run of a superstep's vertices, by tile."""

    cycles: np.ndarray  # workers and supervisor together
    supervisor_cycles: np.ndarray
    slots: np.ndarray  # [tile, worker]
    busy_workers: np.ndarray
    flops: int
    counted: bool
    known: bool
    counters: dict[str, int]  # over all the tiles


def planned_cost(
    codelet: Codelet, target: Target, tile: np.ndarray, fields: Mapping[str, Any]
) -> Cost:
    """What vertices cost, by the shapes of their tensors and the values of their other fields."""
    shapes = {name: _without_values(value) for name, value in fields.items()}
    cost = codelet.cost(Vertices(target, tile, shapes))
    return checked_cost(codelet, cost, len(tile), len(shapes))


def _without_values(field: Any) -> Any:
    if isinstance(field, Operand):
        field = Field(np.empty(0, field.buffer.dtype), field.offset, field.shape, field.first)
    return frozen(field)


def checked_cost(codelet: Codelet, cost: Cost, vertices: int, fields: int = 0) -> Cost:
    """The cost of so many vertices, with every entry a column of whole numbers."""
    if not isinstance(cost, Cost):
        raise TileflowError(f"{codelet.name} must give a Cost, not {type(cost).__name__}")
    uses_all_workers = np.ndim(cost.slots) == 3
    slots_shape = (vertices, np.shape(cost.slots)[1], WORKERS) if uses_all_workers else (vertices,)
    default_busy = WORKERS if uses_all_workers else 1

    def column(name: str, default: Any = None, shape: tuple[int, ...] = (vertices,)) -> np.ndarray:
        given = getattr(cost, name, None)
        try:
            values = np.ceil(np.asarray(default if given is None else given, np.float64))
            if not ((values >= 0) & (values < 2**53)).all():
                raise ValueError("it must be finite and not negative")
            return np.broadcast_to(values.astype(np.int64), shape)
        except (TypeError, ValueError) as error:
            raise TileflowError(f"{codelet.name} gave a bad {name} for its cost: {error}") from None

    return replace(
        cost,
        slots=column("slots", shape=slots_shape),
        supervisor_cycles=column("supervisor_cycles"),
        busy_workers=column("busy_workers", default_busy),
        flops=column("flops"),
        state_bytes=column("state_bytes", 4 * fields),
        scratch_bytes=column("scratch_bytes"),
        counters={name: column(f"counter {name!r}", x) for name, x in cost.counters.items()},
    )


def deal_workers(tile: np.ndarray, cost: Cost, dealt: np.ndarray) -> np.ndarray:
    """The first worker whose generator and flags each vertex uses.

    One-worker vertices take turns, which `dealt` counts by tile, so that no bit depends on a cost.
    """
    if np.ndim(cost.slots) == 3:
        return np.zeros(len(tile), np.int64)
    nth_on_tile = np.arange(len(tile)) - np.searchsorted(tile, tile)
    turn = dealt[tile] + nth_on_tile
    dealt += np.bincount(tile, minlength=len(dealt))
    return turn % WORKERS


@remembered
def vertex_counts(step: Superstep) -> np.ndarray:
    counts = np.zeros(step.target.total_tiles, np.int64)
    for call in step.calls:
        counts += np.bincount(call.tile, minlength=len(counts))
    return counts


@remembered
def compute_load(step: Superstep) -> ComputeLoad:
    """Workers issue in turn, so a launch lasts six cycles for each slot of its slowest worker.

    A tile's six-worker vertices run one after another, and its one-worker vertices side by side.
    """
    tiles = step.target.total_tiles
    launch_slots, supervisor, busy_together, busy_alone = np.zeros((4, tiles), np.int64)
    slots_together, slots_alone = np.zeros((2, tiles, WORKERS), np.int64)
    counters: Counter[str] = Counter()
    for call in step.calls:
        counters.update({name: int(np.sum(each)) for name, each in call.cost.counters.items()})
        slots, busy = np.asarray(call.cost.slots), np.asarray(call.cost.busy_workers)
        overhead = np.add(call.cost.supervisor_cycles, step.target.vertex_cycles)
        supervisor += total(call.tile, overhead, tiles)
        if slots.ndim == 3:
            slowest_worker = slots.max(axis=2, initial=0)
            launch_slots += total(call.tile, slowest_worker.sum(axis=1), tiles)
            np.add.at(slots_together, call.tile, slots.sum(axis=1))
            np.maximum.at(busy_together, call.tile, busy)
        else:
            _start_on_free_workers(
                np.array(call.tile, np.int64), np.full(len(call.tile), slots, np.int64), slots_alone
            )
            busy_alone += total(call.tile, busy, tiles)
    return ComputeLoad(
        cycles=WORKERS * (launch_slots + slots_alone.max(axis=1)) + supervisor,
        supervisor_cycles=supervisor,
        slots=slots_together + slots_alone,
        busy_workers=np.minimum(np.maximum(busy_together, busy_alone), WORKERS),
        flops=sum(int(np.asarray(call.cost.flops).sum()) for call in step.calls),
        counted=bool(step.calls) and all(call.cost.counted for call in step.calls),
        known=all(call.cost.known for call in step.calls),
        counters=dict(counters),
    )


@jit
def _start_on_free_workers(tile: np.ndarray, slots: np.ndarray, loads: np.ndarray) -> None:
    """The supervisor's `run` gives each vertex to the first of a tile's workers to become free."""
    for vertex in range(len(tile)):
        load = loads[tile[vertex]]
        load[load.argmin()] += slots[vertex]


def measured_loads(
    step: Superstep, count: int, measured: Sequence[Measured]
) -> Iterator[tuple[int, ComputeLoad]]:
    """For each run of iterations that cost alike: its length, and what one of them cost."""
    changes = defaultdict(list)
    for change in measured:
        changes[change.iteration].append(change)
    calls = list(step.calls)
    for first, stop in pairwise([*sorted({0, *changes}), count]):
        for change in changes[first]:
            if calls[change.call] is step.calls[change.call]:
                calls[change.call] = _ready_to_measure(step.calls[change.call], change.cost)
            _enter(calls[change.call], change, step.calls[change.call].cost)
        yield stop - first, compute_load(replace(step, calls=calls))


def _ready_to_measure(call: Call, sample: Cost) -> Call:
    """A copy of a call, whose cost has columns of its own for what a run measures."""
    cost = replace(
        call.cost,
        slots=np.zeros((len(call.tile), *np.shape(sample.slots)[1:]), np.int64),
        supervisor_cycles=np.array(call.cost.supervisor_cycles),
        busy_workers=np.array(call.cost.busy_workers),
        flops=np.array(call.cost.flops),
        counters={name: np.zeros(len(call.tile), np.int64) for name in sample.counters},
        counted=sample.counted,
        known=True,
    )
    return replace(call, cost=cost)


def _enter(call: Call, change: Measured, planned: Cost) -> None:
    first_tile, last_tile = change.tiles
    start, stop = np.searchsorted(call.tile, [first_tile, last_tile + 1])
    cost = checked_cost(call.codelet, change.cost, stop - start)
    for name in _MEASURED:
        getattr(call.cost, name)[start:stop] = getattr(cost, name)
    # A run need not count the FLOPs that the plan already knew.
    flops = np.asarray(call.cost.flops)
    flops[start:stop] = np.maximum(cost.flops, np.asarray(planned.flops)[start:stop])
    for name, column in call.cost.counters.items():
        np.asarray(column)[start:stop] = cost.counters.get(name, 0)
