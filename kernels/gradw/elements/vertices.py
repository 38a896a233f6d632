"""The vertices of an element-wise GradW, and the regions that they read and write."""

from dataclasses import dataclass

import numpy as np

from tileflow import Field, Regions, Tensor
from tileflow.columns import ceil_div, expand, starts, total
from tileflow.kernels.dynamic.elements.metainfo import Draft
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.gradw.elements.kind import ElementKind
from tileflow.kernels.gradw.partition import Blocks, Partition
from tileflow.numerics import jit

ID = 1  # of all the sub-groups


@dataclass(frozen=True)
class Runs:
    """Some ascending numbers for each vertex, as runs of consecutive ones."""

    counts: np.ndarray  # [vertex]: of its runs
    first: np.ndarray  # [run]
    length: np.ndarray

    @staticmethod
    def of(numbers: np.ndarray, bounds: np.ndarray) -> "Runs":
        """`bounds` are those of the vertices among the numbers. None of them is empty."""
        begins = np.ones(len(numbers) + 1, bool)
        np.not_equal(numbers[1:], numbers[:-1] + 1, out=begins[1:-1])
        begins[bounds] = True
        run_bounds = np.flatnonzero(begins)
        counts = np.diff(np.searchsorted(run_bounds, bounds))
        return Runs(counts, numbers[run_bounds[:-1]], np.diff(run_bounds))


@dataclass(frozen=True)
class Lines:
    """The lines of one operand that a share's vertices read."""

    runs: Runs
    counts: np.ndarray  # [vertex]
    nth: np.ndarray  # [element]: of its line, among those of its vertex

    @staticmethod
    def of(line: np.ndarray, bounds: np.ndarray) -> "Lines":
        """`line` has a row for each element, and `bounds` are those of the vertices."""
        used, nth, used_bounds = np.empty_like(line), np.empty_like(line), np.zeros_like(bounds)
        _number_lines(line, bounds, used, used_bounds, nth)
        return Lines(Runs.of(used[: used_bounds[-1]], used_bounds), np.diff(used_bounds), nth)

    def field(self, lines: Tensor, first: np.ndarray, stop: np.ndarray) -> Regions:
        """The field of all the shares' vertices, each from its share's `first` row to `stop`."""
        share, run = expand(np.full(len(first), len(self.runs.first)))
        start = np.column_stack([self.runs.first[run], first[share]])
        shape = np.column_stack([self.runs.length[run], (stop - first)[share]])
        return lines.boxes(start, shape).grouped(np.tile(self.runs.counts, len(first)))


@jit
def _number_lines(
    line: np.ndarray, bounds: np.ndarray, used: np.ndarray, used_bounds: np.ndarray, nth: np.ndarray
) -> None:
    """List each vertex's distinct lines in ascending order, and find each element's among them."""
    lines = line.max() + 1 if len(line) else 0
    last_user, number = np.full(lines, -1), np.empty(lines, np.int64)
    for vertex in range(len(bounds) - 1):
        first = end = used_bounds[vertex]
        for element in range(bounds[vertex], bounds[vertex + 1]):
            if last_user[line[element]] != vertex:
                last_user[line[element]], used[end] = vertex, line[element]
                end += 1
        used[first:end].sort()
        for k in range(first, end):
            number[used[k]] = k - first
        for element in range(bounds[vertex], bounds[vertex + 1]):
            nth[element] = number[line[element]]
        used_bounds[vertex + 1] = end


@dataclass(frozen=True)
class ShareVertices:
    """The vertices of one share. Every share has the same, on its own tiles."""

    place: np.ndarray  # [vertex]
    elements: np.ndarray  # [vertex]: how many it has
    q: Lines
    s: Lines

    @staticmethod
    def of(blocks: Blocks, partition: Partition) -> "ShareVertices":
        on_place = np.bincount(partition.place)
        place = np.flatnonzero(on_place)
        bounds = starts(on_place[place])
        q, s = (Lines.of(line[partition.block], bounds) for line in (blocks.row, blocks.col))
        return ShareVertices(place, on_place[place], q, s)

    def meta(self, kind: ElementKind, z: int) -> Field:
        """A bucket for each vertex, which is no longer than it need be."""
        vertex, nth = expand(ceil_div(self.elements, kind.most_blocks))
        counts = np.minimum(self.elements[vertex] - nth * kind.most_blocks, kind.most_blocks)
        part = np.zeros_like(vertex)
        groups = SubGroups(vertex, part + ID, part, part, counts, self.q.nth, self.s.nth)
        draft = Draft.of(groups, z, kind.dtype.itemsize, has_gradw=True)
        words = total(vertex, draft.lengths, len(self.place)) + 1
        table = np.zeros(words.sum(), np.uint16)
        # Each earlier vertex has added the zero that ends its list.
        draft.write(table, starts(draft.lengths)[:-1] + vertex)
        return Field.table(table, words)

    def sums(self, partials: Tensor) -> Regions:
        """The field of all the shares' vertices in `partials` [share, element]."""
        share, vertex = expand(np.full(partials.shape[0], len(self.place)))
        start = np.column_stack([share, starts(self.elements)[vertex]])
        return partials.boxes(start, np.column_stack([np.ones_like(share), self.elements[vertex]]))
