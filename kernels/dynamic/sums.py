"""The partial sums of a dynamic product, and the one stage that adds them up."""

from dataclasses import replace

import numpy as np

from tileflow import Field, Graph, Regions, Tensor, Vertices
from tileflow.columns import starts
from tileflow.kernels.dynamic.operands import Slices, stored
from tileflow.kernels.dynamic.partitions import Axis, Seating
from tileflow.kernels.dynamic.wrappers import Function, wrapped
from tileflow.kernels.reduction.arithmetic import SUM
from tileflow.kernels.vectors import joined_for_writing


class PartialSums:
    """Each tile has a dense slice of partial sums, whatever the pattern.

    The tiles of a slice then each add up an even run of it, which is where the result lives.
    """

    def __init__(self, graph: Graph, seating: Seating, result: Tensor, axis: Axis) -> None:
        """`axis` is the one that the result's features lie along."""
        self._graph, self._seating = graph, seating
        self._result = stored(seating.partition, result)
        self._slices = slices = Slices.of(seating, axis, self._result.shape)
        dtype = seating.partition.sizes.partials
        self._is_result = slices.sharers == 1 and dtype == result.dtype
        if self._is_result:
            self.regions: Regions = self._result.boxes(slices.start, slices.shape)
        else:
            # A row of `_partials` has the slices back to back, so a run of one is a single box.
            number = seating.z * seating.partition.parts(axis) + seating.part(axis)
            sizes = np.zeros(number.max() + 1, np.int64)
            sizes[number] = slices.size
            self._offset = starts(sizes)[number]
            self._partials = graph.tensor("partials", (slices.sharers, result.size), dtype)
            start = np.c_[slices.sharer, self._offset]
            self.regions = self._partials.boxes(start, np.c_[np.ones_like(number), slices.size])
        graph.map(self.regions, seating.tile)

    @property
    def shape(self) -> np.ndarray:
        """Of each tile's sums, as its codelet is to see them."""
        return self._slices.shape

    def add_up(self, name: str) -> None:
        if self._is_result:
            return
        slices = self._slices
        begin, end = slices.shares(self._partials.dtype.itemsize)
        out, home = slices.runs(self._result, begin, end)
        self._graph.map(out, home)
        tile, boxes = np.unique(home, return_counts=True)
        start = np.c_[np.zeros_like(begin), self._offset + begin]
        shape = np.c_[np.full_like(begin, slices.sharers), end - begin]
        terms = self._partials.boxes(start[tile], shape[tile])
        with self._graph.compute_set(name) as step:
            step.add(SUM_OF_RUN, tile, terms=terms, out=out.grouped(boxes))


def _into_run(function: Function, vertices: Vertices) -> None:
    """Let a sum write a run that is several boxes of its matrix."""
    with joined_for_writing(vertices, ["out"]) as joined:
        out = joined["out"]
        runs = Field.table(out.data, out.sizes(), out.offset[out.first[:-1]])
        function(replace(joined, fields={**joined.fields, "out": runs}))


SUM_OF_RUN = replace(wrapped(SUM, _into_run), cost=SUM.cost)
