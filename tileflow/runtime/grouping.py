"""Which Dask task holds which tiles."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tileflow.columns import distinct
from tileflow.graph.boxes import Boxes
from tileflow.plan.supersteps import Buffer, Transfer
from tileflow.runtime.strided_copy import copy_table
from tileflow.runtime.task_data import Packing


class TaskDeliveries(NamedTuple):
    """The regions that each task wants in a transfer, in order of task and then of region."""

    task: np.ndarray
    region: np.ndarray


class Grouping:
    """Task `k` holds the tiles from `edges[k]` up to `edges[k + 1]`."""

    def __init__(self, tiles: int, tiles_per_task: int, alone: int | None = None) -> None:
        """Group so many tiles evenly, but give the tile `alone` a task of its own."""
        self.width = tiles_per_task
        around_alone = [] if alone is None else [alone, alone + 1]
        self.edges = np.unique([*range(0, tiles, tiles_per_task), tiles, *around_alone])
        self.tasks = len(self.edges) - 1
        self.task_of = np.repeat(np.arange(self.tasks), np.diff(self.edges))  # by tile

    def bounds(self, buffer: Buffer) -> np.ndarray:
        """The address at which each task's part of a buffer begins, and where the last ends."""
        assert buffer.bounds is not None
        return buffer.bounds[self.edges]

    def part_sizes(self, buffer: Buffer) -> np.ndarray:
        """The elements in each task's part of a buffer."""
        return np.diff(self.bounds(buffer))

    def within_parts(self, buffer: Buffer, tile: np.ndarray, boxes: Boxes) -> Boxes:
        """Boxes of a buffer on these tiles, with addresses that count from their tasks' parts."""
        return boxes.at(boxes.offset - self.bounds(buffer)[self.task_of[tile]])

    def packings(self, buffer: Buffer) -> Iterator[tuple[int, Packing]]:
        """Each task that holds any of a tensor, and how it gets that from the flattened values."""
        layout, sizes = buffer.layout, self.part_sizes(buffer).tolist()
        assert layout is not None
        table = copy_table(layout.index, self.within_parts(buffer, layout.tile, layout.address))
        for task, rows in spans_of(self.task_of[layout.tile]):
            yield task, Packing(table[rows], sizes[task], buffer.dtype)

    def unpackings(self, buffer: Buffer) -> Iterator[tuple[int, np.ndarray]]:
        """The same tasks, each with the table that copies its part to the flattened values."""
        layout = buffer.layout
        assert layout is not None
        table = copy_table(self.within_parts(buffer, layout.tile, layout.address), layout.index)
        for task, rows in spans_of(self.task_of[layout.tile]):
            yield task, table[rows]

    def deliveries(self, transfer: Transfer) -> TaskDeliveries:
        """The tiles of one task that want the same region share one copy of it."""
        task = self.task_of[transfer.receiver]
        rows, _ = distinct(task, transfer.wanted)
        return TaskDeliveries(task[rows], transfer.wanted[rows])


def spans_of(column: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each value in a sorted column, with the rows that hold it. No value may be negative."""
    first_rows = np.flatnonzero(np.diff(column, prepend=-1))
    spans = pairwise([*first_rows.tolist(), len(column)])
    for value, (start, stop) in zip(column[first_rows].tolist(), spans, strict=True):
        yield value, slice(start, stop)
