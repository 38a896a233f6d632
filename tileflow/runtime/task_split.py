"""Split a superstep among the Dask tasks: what each sends, takes in and computes.

`task_data` defines the words and the types that are used here.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import pick, starts, total
from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Field
from tileflow.numerics import WORKERS
from tileflow.plan.supersteps import Call, Operand, Superstep, Transfer
from tileflow.runtime.grouping import Grouping, TaskDeliveries, spans_of
from tileflow.runtime.host_calls import HostTraffic
from tileflow.runtime.strided_copy import WRITE_OFFSET, copy_table
from tileflow.runtime.task_data import (
    BufferPart,
    Packing,
    Parcel,
    Receipt,
    TaskCall,
    TaskOperand,
    TaskWork,
)

ARRAY_BYTES = 250  # that Python needs to describe an array, with its share of what holds it

Spans = Sequence[tuple[int, slice]]  # each task that has vertices of a call, and which they are


@dataclass(frozen=True)
class _Landing:
    """Where a transfer's deliveries go in the tasks' parts of its destination."""

    deliveries: TaskDeliveries
    part_sizes: np.ndarray  # [task], in elements
    shift: np.ndarray  # [delivery]: what turns the transfer's write addresses into the part's

    def address(self, task: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Where regions begin in these tasks' parts, if the tasks laid them out themselves."""
        tasks = len(self.part_sizes)
        pairs = self.deliveries.region * tasks + self.deliveries.task
        order = np.argsort(pairs)
        return np.asarray(self.shift[order[np.searchsorted(pairs[order], region * tasks + task)]])


@dataclass(frozen=True)
class _Routes:
    """Each piece of each delivery, in order of the receiving and then of the sending task."""

    piece: np.ndarray  # its row in the transfer
    delivery: np.ndarray
    sender: np.ndarray
    receiver: np.ndarray

    @property
    def leaves_task(self) -> np.ndarray:
        return np.asarray(self.sender != self.receiver)


class SplitSuperstep:
    """One superstep, by task. It is split once, for all the steps and turns that share it."""

    def __init__(self, step: Superstep, grouping: Grouping) -> None:
        self.buffer_keys = step.buffer_keys()
        self.host = HostTraffic.of(step, grouping)
        self.parcels: dict[int, list[Parcel]] = defaultdict(list)  # of each task that sends
        self.work: dict[int, TaskWork] = defaultdict(lambda: TaskWork(step.target))
        # For each task: those that send to it, each with the place of its message.
        self.senders: dict[int, dict[int, int]] = defaultdict(dict)

        self._grouping = grouping
        self._landings: dict[int, _Landing] = {}  # by the key of a buffer without addresses
        for number, transfer in enumerate(step.transfers):
            self._split_transfer(number, transfer)
        for number, call in enumerate(step.calls):
            self._split_call(number, call)
        self._landings.clear()

    @property
    def nbytes(self) -> int:
        """About how much host memory it holds."""
        tables = [each.packing.table for parcels in self.parcels.values() for each in parcels]
        for tensor in *self.host.reads, *self.host.writes:
            tables += [*tensor.unpackings.values(), *(x.table for x in tensor.packings.values())]
        for work in self.work.values():
            tables += [receipt.table for receipt in work.receipts]
            for call in work.calls:
                fields = (x for x in call.fields.values() if not isinstance(x, np.ndarray))
                tables += [column for x in fields for column in (x.offset, x.shape, x.first)]
        return sum(table.nbytes + ARRAY_BYTES for table in tables)

    def _split_transfer(self, number: int, transfer: Transfer) -> None:
        grouping = self._grouping
        landing = _landing(transfer, grouping)
        if transfer.destination.bounds is None:
            self._landings[transfer.destination.key] = landing
        routes = _routes(transfer, landing.deliveries, grouping)
        in_parts = grouping.within_parts(transfer.source, transfer.sender, transfer.read)
        in_parcels = self._add_parcels(number, transfer, routes, in_parts)
        table = _receiving_table(transfer, routes, landing, in_parts, in_parcels)
        self._add_receipts(number, transfer, routes, landing, table)

    def _add_parcels(
        self, number: int, transfer: Transfer, routes: _Routes, in_parts: Boxes
    ) -> Boxes:
        """Have each task pack, back to back, the pieces that other tasks need.

        It returns where each piece then lies in its parcel, which means nothing for one not sent.
        """
        sender, source = self._grouping.task_of[transfer.sender], transfer.source
        sent = np.flatnonzero(np.bincount(routes.piece[routes.leaves_task], minlength=len(sender)))
        sent = sent[np.argsort(sender[sent], kind="stable")]
        sender, size = sender[sent], in_parts.size[sent]
        parcel_sizes = total(sender, size, self._grouping.tasks)

        in_parcels = Boxes.packed(0, in_parts.shape)
        in_parcels.offset[sent] = starts(size)[:-1] - starts(parcel_sizes)[sender]
        table = copy_table(in_parts[sent], in_parcels[sent])
        for task, rows in spans_of(sender):
            packing = Packing(table[rows], int(parcel_sizes[task]), source.dtype)
            self.parcels[task].append(Parcel(number, source.key, packing))
        return in_parcels

    def _add_receipts(
        self, number: int, transfer: Transfer, routes: _Routes, landing: _Landing, table: np.ndarray
    ) -> None:
        """Give each task a receipt for every task that has something for it."""
        tasks, destination = self._grouping.tasks, transfer.destination
        part_sizes = landing.part_sizes.tolist()
        for pair, rows in spans_of(routes.receiver * tasks + routes.sender):
            receiver, sender = divmod(pair, tasks)
            part = BufferPart(destination.key, destination.dtype, part_sizes[receiver])
            if sender == receiver:
                receipt = Receipt(None, transfer.source.key, part, table[rows])
            else:
                messages = self.senders[receiver]
                message = messages.setdefault(sender, len(messages))
                receipt = Receipt(message, number, part, table[rows])
            self.work[receiver].receipts.append(receipt)

    def _split_call(self, number: int, call: Call) -> None:
        task_of_vertex = self._grouping.task_of[call.tile]
        worker = (call.tile - self._grouping.edges[task_of_vertex]) * WORKERS + call.worker
        spans = list(spans_of(task_of_vertex))
        split_fields = {
            name: self._split_field(field, task_of_vertex, spans)
            for name, field in call.fields.items()
        }
        for nth, (task, vertices) in enumerate(spans):
            fields = {name: by_span[nth] for name, by_span in split_fields.items()}
            own = TaskCall(number, call.codelet, call.tile[vertices], worker[vertices], fields)
            self.work[task].calls.append(own)

    def _split_field(self, field: Any, task_of_vertex: np.ndarray, spans: Spans) -> Sequence[Any]:
        """A column, a table or an operand, for each span of vertices."""
        if isinstance(field, np.ndarray):
            return [field[vertices] for _, vertices in spans]
        if isinstance(field, Field):
            return [_table_for(field, vertices) for _, vertices in spans]
        return self._split_operand(field, task_of_vertex, spans)

    def _split_operand(
        self, operand: Operand, task_of_vertex: np.ndarray, spans: Spans
    ) -> list[TaskOperand]:
        buffer, task_of_region = operand.buffer, np.repeat(task_of_vertex, np.diff(operand.first))
        if buffer.bounds is None:
            landing = self._landings[buffer.key]
            sizes, offset = landing.part_sizes, landing.address(task_of_region, operand.offset)
        else:
            bounds = self._grouping.bounds(buffer)
            sizes, offset = np.diff(bounds), operand.offset - bounds[task_of_region]

        shape, split = np.ascontiguousarray(operand.shape), []
        for task, vertices in spans:
            first = operand.first[vertices.start : vertices.stop + 1]
            regions = slice(first[0], first[-1])
            part = BufferPart(buffer.key, buffer.dtype, int(sizes[task]))
            split.append(
                TaskOperand(
                    part, operand.written, offset[regions], shape[regions], first - first[0]
                )
            )
        return split


def _landing(transfer: Transfer, grouping: Grouping) -> _Landing:
    """In a destination without addresses, each task lays its regions out back to back."""
    deliveries = grouping.deliveries(transfer)
    if transfer.destination.bounds is not None:
        bounds = grouping.bounds(transfer.destination)
        return _Landing(deliveries, np.diff(bounds), shift=-bounds[deliveries.task])
    region_sizes = total(transfer.region, transfer.read.size, transfer.regions)
    size = region_sizes[deliveries.region]
    part_sizes = total(deliveries.task, size, grouping.tasks)
    shift = starts(size)[:-1] - starts(part_sizes)[deliveries.task]
    return _Landing(deliveries, part_sizes, shift)


def _routes(transfer: Transfer, deliveries: TaskDeliveries, grouping: Grouping) -> _Routes:
    pieces_by_region = np.bincount(transfer.region, minlength=transfer.regions)
    delivery, piece = pick(pieces_by_region, deliveries.region)
    sender, receiver = grouping.task_of[transfer.sender][piece], deliveries.task[delivery]
    order = np.lexsort((sender, receiver))
    return _Routes(piece[order], delivery[order], sender[order], receiver[order])


def _receiving_table(
    transfer: Transfer, routes: _Routes, landing: _Landing, in_parts: Boxes, in_parcels: Boxes
) -> np.ndarray:
    """A copy table with a row for each route. It reads a parcel, or else the task's own part."""
    # Routes can far outnumber pieces, so the table is made for the pieces and its rows are picked.
    read, write = Boxes.concatenate([in_parts, in_parcels]), Boxes.concatenate([transfer.write] * 2)
    table: np.ndarray = copy_table(read, write)[routes.piece + routes.leaves_task * len(in_parts)]
    table[:, WRITE_OFFSET] += landing.shift[routes.delivery]
    return table


def _table_for(table: Field, vertices: slice) -> Field:
    """The stretch of a constant table that some vertices use."""
    offset, shape = table.offset[vertices], table.shape[vertices]
    low, high = offset.min(), (offset + shape[:, 0]).max()
    return Field(table.data[low:high], offset - low, shape, np.arange(len(offset) + 1))
