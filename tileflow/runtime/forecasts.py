"""What a run will ask of its host, known before any task is made."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import psutil
from dask.base import is_dask_collection

from tileflow.columns import total
from tileflow.errors import TileflowError, size_in_words
from tileflow.graph.layouts import Site
from tileflow.plan.expansion import on_machine
from tileflow.plan.schedules import Schedule, Step
from tileflow.plan.supersteps import Operand, Superstep, Transfer, remembered
from tileflow.runtime.grouping import Grouping, TaskDeliveries
from tileflow.runtime.host_io import is_lazy
from tileflow.targets import Target

MAX_TASKS = 10**8
TASK_BYTES = 4000  # that Dask and Python need to describe one
PIECE_BYTES = 250  # to describe a piece's delivery to a task, at the peak of doing so
OUTPUT_COPIES = 2  # at the end of a run, an output is in the tasks' memories and in its own array


class Forecast(NamedTuple):
    dask_tasks: int  # exact, but for those that make and cut the chunks of Dask arrays
    host_bytes: int  # an estimate of the peak, beside the plan and the arrays that were given


def forecast(schedule: Schedule, tiles_per_task: int, threads: int) -> Forecast:
    grouping = Grouping(schedule.target.total_tiles, tiles_per_task)
    steps = _step_forecasts(schedule, grouping, threads)
    runs = zip(schedule.expected_counts.tolist(), steps, strict=True)
    step_tasks = sum(count * step.dask_tasks for count, step in runs)

    held = _held_bytes(schedule)
    chunks = sum(each.values.nbytes for each in schedule.inputs if is_dask_collection(each.values))
    at_start, at_end = int(held[0]) + chunks, OUTPUT_COPIES * schedule.output_bytes
    in_steps = int((held + [step.host_bytes for step in steps]).max())
    return Forecast(_input_tasks(schedule, grouping) + step_tasks, max(at_start, in_steps, at_end))


def check_limits(schedule: Schedule, expected: Forecast, remote: bool, lazy: bool) -> None:
    """Refuse a run with too many tasks, or one that needs more memory than this computer has."""
    tasks, nbytes = expected
    if (
        tasks > MAX_TASKS and schedule.expected_order.is_fixed
    ):  # a conditional loop may end at any turn
        raise TileflowError(
            f"the run needs {tasks:,} Dask tasks, and the limit is {MAX_TASKS:,}; raise "
            "tiles_per_task, repeat less, or only plan it (--no-values)"
        )
    remedy = "run it on a cluster, raise tiles_per_task, or only plan it (--no-values)"
    if remote:  # Dask workers spill to disk, so only what comes back has to fit
        nbytes = 0 if lazy else OUTPUT_COPIES * schedule.output_bytes
        remedy = "leave the outputs there (--lazy)"
    if nbytes > (memory := psutil.virtual_memory().total):
        raise TileflowError(
            f"the run needs about {size_in_words(nbytes)} of this computer's "
            f"{size_in_words(memory)} of memory; {remedy}"
        )


def _input_tasks(schedule: Schedule, grouping: Grouping) -> int:
    """Each group of tiles has a task that loads it, and another if it holds any lazy input."""
    is_filled = np.zeros(grouping.tasks, bool)
    for each in schedule.inputs:
        if is_lazy(each.values):
            is_filled |= grouping.part_sizes(each.allocation.on_machine(schedule.target)) > 0
    return grouping.tasks + int(is_filled.sum())


def _held_bytes(schedule: Schedule) -> np.ndarray:
    """The bytes of the allocations that are live in each step."""
    held = np.zeros(len(schedule.steps), np.int64)
    for allocation in schedule.allocations:
        held[allocation.first : allocation.last + 1] += allocation.host_bytes
    return held


def _step_forecasts(schedule: Schedule, grouping: Grouping, threads: int) -> list[Forecast]:
    """That of each step. Equal steps are worked out once, for all of a plan's runs."""
    target = schedule.target
    return [_known_forecast(step, target, grouping, threads) for step in schedule.steps]


def _known_forecast(step: Step, target: Target, grouping: Grouping, threads: int) -> Forecast:
    known, key = _forecasts_of(step.superstep), (step.site, grouping.width, threads)
    if key not in known:
        expanded = on_machine(step.superstep, step.site, target)
        known[key] = _superstep_forecast(expanded, grouping, threads)
    return known[key]


@remembered
def _forecasts_of(step: Superstep) -> dict[tuple[Site, int, int], Forecast]:
    """Those that have been worked out, by site, tiles in a task, and threads."""
    return {}


@dataclass
class _Traffic:
    """What the transfers of a superstep ask of the tasks."""

    sends: np.ndarray  # [task]: whether it has a message
    receives: np.ndarray  # [task]: whether it takes in anything, if only from itself
    landing_bytes: np.ndarray  # [task]: that it holds only while it runs
    message_bytes: int = 0  # of all the messages, and of the tables that describe them


def _superstep_forecast(step: Superstep, grouping: Grouping, threads: int) -> Forecast:
    """The tasks of one run of a superstep, and the bytes that it needs only while it runs."""
    traffic = _traffic(step, grouping)
    works = traffic.receives.copy()
    for buffer in step.from_host:
        works |= grouping.part_sizes(buffer) > 0
    for buffer in step.to_host:
        traffic.sends |= grouping.part_sizes(buffer) > 0
    for call in step.calls:
        works[grouping.task_of[call.tile]] = True
    tasks = int(traffic.sends.sum() + works.sum()) + bool(step.to_host)

    landing_at_once = int(np.sort(traffic.landing_bytes)[-threads:].sum())
    nbytes = traffic.message_bytes + landing_at_once + _written_bytes(step) + TASK_BYTES * tasks
    return Forecast(tasks, nbytes)


def _traffic(step: Superstep, grouping: Grouping) -> _Traffic:
    sends, receives = np.zeros((2, grouping.tasks), bool)
    traffic = _Traffic(sends, receives, np.zeros(grouping.tasks, np.int64))
    for transfer in step.transfers:
        deliveries = grouping.deliveries(transfer)
        piece_bytes = transfer.read.size * transfer.source.dtype.itemsize
        _add_sending(traffic, transfer, deliveries, piece_bytes, grouping.task_of[transfer.sender])
        _add_receiving(traffic, transfer, deliveries, piece_bytes)
    return traffic


def _add_sending(
    traffic: _Traffic,
    transfer: Transfer,
    deliveries: TaskDeliveries,
    piece_bytes: np.ndarray,
    sender: np.ndarray,
) -> None:
    """A piece is sent if any task but its `sender` listens to it."""
    listeners = np.bincount(deliveries.region, minlength=transfer.regions)[transfer.region]
    # The sum of the listeners' numbers tells who listens, where only one does.
    listener = total(deliveries.region, deliveries.task, transfer.regions)[transfer.region]
    is_sent = (listeners > 1) | ((listeners == 1) & (listener != sender))
    traffic.sends[sender[is_sent]] = True
    traffic.message_bytes += int(piece_bytes[is_sent].sum() + PIECE_BYTES * listeners.sum())


def _add_receiving(
    traffic: _Traffic, transfer: Transfer, deliveries: TaskDeliveries, piece_bytes: np.ndarray
) -> None:
    has_pieces = np.bincount(transfer.region, minlength=transfer.regions) > 0
    traffic.receives[deliveries.task[has_pieces[deliveries.region]]] = True
    if transfer.destination.bounds is None:  # each task lays it out, so no allocation counts it
        delivered = total(transfer.region, piece_bytes, len(has_pieces))[deliveries.region]
        traffic.landing_bytes += total(deliveries.task, delivered, len(traffic.landing_bytes))


def _written_bytes(step: Superstep) -> int:
    """A task copies each buffer that it changes, while its window may still keep the original."""
    written = {transfer.destination for transfer in step.transfers}
    written.update(step.from_host)
    for call in step.calls:
        operands = (field for field in call.fields.values() if isinstance(field, Operand))
        written.update(operand.buffer for operand in operands if operand.written)
    return sum(
        int(buffer.bounds[-1]) * buffer.dtype.itemsize
        for buffer in written
        if buffer.bounds is not None
    )
