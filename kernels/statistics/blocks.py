"""The first stage of a reduction, in which each tile reduces the *blocks* that it holds."""

from dataclasses import dataclass, replace

import numpy as np

from tileflow import Regions, Tensor
from tileflow.columns import ceil_div, expand, row_major_strides, total
from tileflow.kernels.statistics.jobs import Jobs
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

# A block is cut among idle workers only if each gets so many vectors, since the further partial
# results take about as long to combine.
LEAST_VECTORS = 32


def with_joined_axes(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, np.ndarray]:
    """A view with few axes, and which of those are reduced. At least one is, and one is not."""
    sizes: list[int] = []
    is_reduced: list[bool] = []
    outer_stride = 0
    for axis, (size, stride) in enumerate(zip(x.shape, x.strides, strict=True)):
        if size == 1:
            continue
        if sizes and is_reduced[-1] == (axis in axes) and outer_stride == size * stride:
            sizes[-1] *= size
        else:
            sizes.append(size)
            is_reduced.append(axis in axes)
        outer_stride = stride
    for kind in {False, True} - {*is_reduced}:
        sizes, is_reduced = [1, *sizes], [kind, *is_reduced]
    return x.reshape(sizes), np.array(is_reduced)


@dataclass(frozen=True)
class Blocks:
    """Boxes of a tensor that are each one job, in order of tile and address."""

    tile: np.ndarray
    start: np.ndarray  # [block, axis]
    shape: np.ndarray
    is_reduced: np.ndarray  # [axis]
    outer_axes: list[int]  # those kept axes that lie outside a reduced one in memory
    inner_axes: list[int]  # the other kept axes

    @staticmethod
    def of(x: Tensor, is_reduced: np.ndarray) -> "Blocks":
        """The largest block sets the order of the axes. One that lies otherwise is copied."""
        tile, start, shape, axes = x.homes_by_address()
        largest = np.argmax(shape.prod(axis=1))
        is_long = shape[largest] > 1
        order = np.arange(x.ndim)
        order[is_long] = axes[largest][is_long[axes[largest]]]
        last = np.flatnonzero(is_reduced[order])[-1]
        outer = [axis for axis in order[:last].tolist() if not is_reduced[axis]]
        blocks = Blocks(tile, start, shape, is_reduced, outer, order[last + 1 :].tolist())
        return blocks._cut_for_idle_workers(x.dtype.itemsize)

    @property
    def kept_axes(self) -> list[int]:
        """In the order that the outputs of a job have."""
        return self.outer_axes + self.inner_axes

    def jobs(self) -> Jobs:
        outer, depth, inner = (
            self.shape[:, axes].prod(axis=1)
            for axes in (self.outer_axes, self.is_reduced, self.inner_axes)
        )
        return Jobs(np.unique(self.tile, return_inverse=True)[1], outer, depth, inner)

    def terms(self, x: Tensor) -> Regions:
        order = [*self.outer_axes, *np.flatnonzero(self.is_reduced), *self.inner_axes]
        return x.boxes(self.start, self.shape).with_axes(np.tile(order, (len(self.tile), 1)))

    def outputs(self, out: Tensor) -> Regions:
        """Each block's part of a tensor that has the `kept_axes`."""
        return out.boxes(self.start[:, self.kept_axes], self.shape[:, self.kept_axes])

    def output_runs(self, x: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same parts, as runs of that tensor's row-major order: tile, start and length."""
        start, shape = self.start[:, self.kept_axes], self.shape[:, self.kept_axes]
        (strides,) = row_major_strides(np.take(x.shape, [self.kept_axes]))
        block, first = np.arange(len(start)), start @ strides
        for axis in range(len(strides) - 1):
            parent, index = expand(shape[block, axis])
            block, first = block[parent], first[parent] + index * strides[axis]
        return self.tile[block], first, shape[block, -1]

    def _cut_for_idle_workers(self, itemsize: int) -> "Blocks":
        """Where a tile has few outputs, cut its blocks along their first long reduced axis."""
        jobs = self.jobs()
        units_on_tile = total(jobs.vertex, jobs.units(itemsize), len(jobs.vertex))[jobs.vertex]
        vectors = np.where(jobs.inner == 1, jobs.depth * itemsize // VECTOR_BYTES, jobs.depth)
        axis = np.argmax(self.is_reduced & (self.shape > 1), axis=1)
        length = self.shape[np.arange(len(axis)), axis]
        most = np.minimum(np.minimum(WORKERS // units_on_tile, vectors // LEAST_VECTORS), length)
        parts = np.where((jobs.outer == 1) & (most > 1), most, 1)

        grain = np.where(jobs.inner == 1, VECTOR_BYTES // itemsize, 1)
        part_length = ceil_div(length, parts * grain) * grain
        block, nth = expand(ceil_div(length, part_length))
        start, shape, along = self.start[block], self.shape[block], (range(len(nth)), axis[block])
        start[along] += nth * part_length[block]
        shape[along] = np.minimum(part_length[block], length[block] - nth * part_length[block])
        return replace(self, tile=self.tile[block], start=start, shape=shape)
