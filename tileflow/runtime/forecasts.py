"""What a run will ask of its host, known before any task is made."""

from typing import NamedTuple

import numpy as np
import psutil
from dask.base import is_dask_collection

from tileflow.columns import distinct, total
from tileflow.errors import TileflowError, size_in_words
from tileflow.plan.expansion import on_machine
from tileflow.plan.schedules import Schedule
from tileflow.plan.supersteps import Operand, Superstep
from tileflow.runtime.hosts import is_lazy
from tileflow.runtime.shares import Grouping

MAX_TASKS = 10**8
TASK_BYTES = 4000  # that Dask and Python need to describe one
PIECE_BYTES = 250  # to describe a piece's delivery to a task, at the peak of doing so


class Forecast(NamedTuple):
    dask_tasks: int  # exact, but for those that make and cut the chunks of Dask arrays
    host_bytes: int  # an estimate of the peak, beside the plan and the arrays that were given


def forecast(schedule: Schedule, width: int, threads: int) -> Forecast:
    grouping = Grouping(schedule.target.total_tiles, width)
    filled = np.zeros(grouping.tasks, bool)
    for each in schedule.inputs:
        if is_lazy(each.values):
            filled |= np.diff(grouping.bounds(each.allocation.on_machine(schedule.target))) > 0
    held = np.zeros(len(schedule.steps), np.int64)
    for allocation in schedule.allocations:
        held[allocation.first : allocation.last + 1] += allocation.host_bytes
    distinct_steps = {(step.superstep, step.site) for step in schedule.steps}
    needs = {
        key: _step(on_machine(*key, schedule.target), grouping, threads) for key in distinct_steps
    }
    tasks, passing = zip(
        *(needs[step.superstep, step.site] for step in schedule.steps), strict=True
    )
    count = sum(runs * n for runs, n in zip(schedule.counts.tolist(), tasks, strict=True))
    chunks = sum(each.values.nbytes for each in schedule.inputs if is_dask_collection(each.values))
    peak = max(int((held + passing).max()), int(held[0]) + chunks, 2 * schedule.output_bytes)
    return Forecast(grouping.tasks + int(filled.sum()) + count, peak)


def check_limits(schedule: Schedule, width: int, threads: int, remote: bool, lazy: bool) -> None:
    """A cluster's workers spill to disk, so there only what comes back has to fit."""
    tasks, nbytes = forecast(schedule, width, threads)
    if tasks > MAX_TASKS and schedule.order.is_fixed:  # a conditional loop may end at any turn
        raise TileflowError(
            f"the run needs {tasks:,} Dask tasks, and the limit is {MAX_TASKS:,}; raise "
            "tiles_per_task, repeat less, or only plan it (--no-values)"
        )
    remedy = "run it on a cluster, raise tiles_per_task, or only plan it (--no-values)"
    if remote:
        nbytes = 0 if lazy else 2 * schedule.output_bytes
        remedy = "leave the outputs there (--lazy)"
    if nbytes > (memory := psutil.virtual_memory().total):
        raise TileflowError(
            f"the run needs about {size_in_words(nbytes)} of this computer's "
            f"{size_in_words(memory)} of memory; {remedy}"
        )


def _step(step: Superstep, grouping: Grouping, threads: int) -> tuple[int, int]:
    """A superstep's tasks, and the bytes that it needs only while it runs."""
    sends, works = np.zeros((2, grouping.tasks), bool)
    own, shared = np.zeros(grouping.tasks, np.int64), 0  # bytes of each running task, and of all
    written = {transfer.destination for transfer in step.transfers}
    for transfer in step.transfers:
        rows, _ = distinct(grouping.task[transfer.receiver], transfer.wanted)
        task, wanted = grouping.task[transfer.receiver[rows]], transfer.wanted[rows]
        pieces, sender = np.bincount(transfer.region, minlength=transfer.regions), transfer.sender
        nbytes = transfer.read.size * transfer.source.dtype.itemsize
        works[task[pieces[wanted] > 0]] = True
        listeners = np.bincount(wanted, minlength=transfer.regions)[transfer.region]
        listener = total(wanted, task, transfer.regions)[transfer.region]  # if there is just one
        leaves = listeners > (listener == grouping.task[sender])
        sends[grouping.task[sender[leaves]]] = True
        shared += int(nbytes[leaves].sum() + PIECE_BYTES * listeners.sum())
        if transfer.destination.bounds is None:
            own += total(task, total(transfer.region, nbytes, len(pieces))[wanted], len(own))
    if step.streamed:
        works |= np.diff(grouping.bounds(step.streamed)) > 0
        written.add(step.streamed)
    for call in step.calls:
        works[grouping.task[call.tile]] = True
        written |= {x.buffer for x in call.fields.values() if isinstance(x, Operand) and x.written}
    for buffer in written:  # a task copies what it changes, and its window may keep the original
        if buffer.bounds is not None:
            shared += int(buffer.bounds[-1]) * buffer.dtype.itemsize
    tasks = int(sends.sum() + works.sum())
    return tasks, shared + int(np.sort(own)[-threads:].sum()) + TASK_BYTES * tasks
