"""Cut a schedule into the shares of tasks, each of which holds a run of neighbouring tiles."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tileflow.columns import distinct, pick, starts, total
from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Field
from tileflow.numerics import WORKERS
from tileflow.plan.supersteps import Buffer, Call, Operand, Superstep, Transfer
from tileflow.runtime.moves import moves
from tileflow.runtime.tiles import OWN, Bound, Cut, Launch, Part, Work


class Grouping:
    """Task `k` holds the tiles from `edges[k]` up to `edges[k + 1]`."""

    def __init__(self, tiles: int, width: int, alone: int | None = None) -> None:
        """Runs of `width` tiles, and a task of its own for the tile `alone`."""
        apart = [] if alone is None else [alone, alone + 1]
        self.edges = np.unique([*range(0, tiles, width), tiles, *apart])
        self.tasks = len(self.edges) - 1
        self.task = np.repeat(np.arange(self.tasks), np.diff(self.edges))  # of each tile

    def bounds(self, buffer: Buffer) -> np.ndarray:
        """The address at which each task's part of a buffer begins."""
        assert buffer.bounds is not None
        return buffer.bounds[self.edges]

    def local(self, buffer: Buffer, tile: np.ndarray, boxes: Boxes) -> Boxes:
        """Boxes on these tiles, addressed within their tasks' parts."""
        return boxes.at(boxes.offset - self.bounds(buffer)[self.task[tile]])

    def loads(self, buffer: Buffer) -> Iterator[tuple[int, Cut]]:
        """How each task cuts its part of an input out of the flattened values."""
        assert buffer.layout is not None
        homes, sizes = buffer.layout, np.diff(self.bounds(buffer)).tolist()
        table = moves(homes.index, self.local(buffer, homes.tile, homes.address))
        for task, rows in runs_of(self.task[homes.tile]):
            yield task, Cut(buffer.key, Part(buffer.key, buffer.dtype, sizes[task]), table[rows])


class Shares:
    """One superstep, by task. It is cut once for all the steps and turns that share it."""

    def __init__(self, step: Superstep, grouping: Grouping) -> None:
        self._grouping = grouping
        self.buffers = step.buffer_keys()
        self.streamed = list(grouping.loads(step.streamed)) if step.streamed else []
        self.work: dict[int, Work] = defaultdict(lambda: Work(step.target))
        self.sends: dict[int, list[Cut]] = defaultdict(list)
        # For each task, those that send to it, numbered as its messages.
        self.senders: dict[int, dict[int, int]] = defaultdict(dict)
        self._landings: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        for number, transfer in enumerate(step.transfers):
            self._transfer(number, transfer)
        for number, call in enumerate(step.calls):
            self._call(number, call)

    def _transfer(self, number: int, transfer: Transfer) -> None:
        grouping, source, destination = self._grouping, transfer.source, transfer.destination
        # Tiles of one task that want the same region share one copy of it.
        rows, _ = distinct(grouping.task[transfer.receiver], transfer.wanted)
        task, region = grouping.task[transfer.receiver[rows]], transfer.wanted[rows]
        if destination.bounds is None:
            size = total(transfer.region, transfer.read.size, transfer.regions)[region]
            bounds = starts(total(task, size, grouping.tasks))
            shift = starts(size)[:-1] - bounds[task]
            self._landings[destination.key] = bounds, region * grouping.tasks + task, shift
        else:
            bounds = grouping.bounds(destination)
            shift = -bounds[task]

        counts = np.bincount(transfer.region, minlength=transfer.regions)
        delivery, piece = pick(counts, region)
        sender = grouping.task[transfer.sender]
        order = np.lexsort((sender[piece], task[delivery]))
        piece, delivery = piece[order], delivery[order]
        receiver, remote = task[delivery], sender[piece] != task[delivery]

        # Each sender packs the pieces that other tasks need, back to back.
        read = grouping.local(source, transfer.sender, transfer.read)
        sent = np.flatnonzero(np.bincount(piece[remote], minlength=len(sender)))
        sent = sent[np.argsort(sender[sent], kind="stable")]
        packed_bounds = starts(total(sender[sent], read.size[sent], grouping.tasks))
        packed = Boxes.packed(0, read.shape)
        packed.offset[sent] = starts(read.size[sent])[:-1] - packed_bounds[sender[sent]]
        table, sizes = moves(read[sent], packed[sent]), np.diff(packed_bounds).tolist()
        for k, span in runs_of(sender[sent]):
            self.sends[k].append(Cut(source.key, Part(number, source.dtype, sizes[k]), table[span]))

        # Rows for reading from the task's own memory, then rows for reading from a message.
        both = moves(Boxes.concatenate([read, packed]), Boxes.concatenate([transfer.write] * 2))
        table = both[piece + remote * len(sender)]
        table[:, 1] += shift[delivery]
        sizes = np.diff(bounds).tolist()
        for pair, span in runs_of(receiver * grouping.tasks + sender[piece]):
            k, origin = divmod(pair, grouping.tasks)
            key, message = source.key, OWN
            if origin != k:
                key, message = number, self.senders[k].setdefault(origin, len(self.senders[k]))
            part = Part(destination.key, destination.dtype, sizes[k])
            self.work[k].receives.append(Cut(key, part, table[span], message))

    def _call(self, number: int, call: Call) -> None:
        task = self._grouping.task[call.tile]
        worker = (call.tile - self._grouping.edges[task]) * WORKERS + call.worker
        cutters = {name: self._cutter(value, task) for name, value in call.fields.items()}
        for k, span in runs_of(task):
            fields = {name: cut(k, span) for name, cut in cutters.items()}
            self.work[k].launches.append(
                Launch(number, call.codelet, call.tile[span], worker[span], fields)
            )

    def _cutter(self, value: Any, task: np.ndarray) -> Any:
        """A function from a task and its span of vertices to its share of a field."""
        if isinstance(value, np.ndarray):
            return lambda k, span: value[span]
        if isinstance(value, Field):

            def table(k: int, span: slice) -> Field:
                offset, shape = value.offset[span], value.shape[span]
                low, high = offset.min(), (offset + shape[:, 0]).max()
                return Field(value.data[low:high], offset - low, shape, np.arange(len(offset) + 1))

            return table
        assert isinstance(value, Operand)
        buffer, task = value.buffer, np.repeat(task, np.diff(value.first))
        if buffer.bounds is None:
            bounds, keys, shift = self._landings[buffer.key]
            order = np.argsort(keys)
            sought = value.offset * self._grouping.tasks + task
            offset = shift[order[np.searchsorted(keys[order], sought)]]
        else:
            bounds = self._grouping.bounds(buffer)
            offset = value.offset - bounds[task]
        sizes, shape = np.diff(bounds).tolist(), np.ascontiguousarray(value.shape)

        def tensor(k: int, span: slice) -> Bound:
            first = value.first[span.start : span.stop + 1]
            rows, part = slice(first[0], first[-1]), Part(buffer.key, buffer.dtype, sizes[k])
            return Bound(part, value.written, offset[rows], shape[rows], first - first[0])

        return tensor


def runs_of(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted column, with the rows that hold it."""
    begin = np.flatnonzero(np.diff(values, prepend=-1))
    spans = pairwise([*begin.tolist(), len(values)])
    for value, span in zip(values[begin].tolist(), spans, strict=True):
        yield value, slice(*span)
