"""Estimates of how a grid's windows reach their tiles, from wherever the images lie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Estimate, Graph, Tensor
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.grids import GridList


def window_extents(grids: GridList, axes: Sequence[Axis]) -> np.ndarray:
    """The size [axis, grid] of the largest window, in the batch and along the field's axes."""
    images, *outputs, _ = grids.extents
    spans = [axis.span(count, axis.taps) + 1 for axis, count in zip(axes, outputs, strict=True)]
    return np.array([images, *np.minimum(spans, [[axis.inputs] for axis in axes])])


def lines_and_widths(grids: GridList) -> tuple[np.ndarray, np.ndarray]:
    """The lines [2, 1, grid] and the width [2, grid] of the smallest cell and of the largest.

    A smaller cell can be the slower, if its workers' runs do not end where its lines do.
    """
    smallest = grids.sizes[:, None] // (grids.chips * grids.on_chip).T
    extents = np.stack([smallest, grids.extents])
    return extents[:, None, :-2].prod(axis=2), extents[:, -2]


def with_few_cells(grids: GridList, tiles: int) -> GridList:
    """The grids with a cell for each tile at most, or if there is none, those with few more."""
    cells = grids.on_chip.prod(axis=1)
    fewest = cells.min()
    return grids.only(cells <= (tiles if fewest <= tiles else 2 * fewest))


def usual_home(graph: Graph, x: Tensor) -> np.ndarray | None:
    """The shape of the box in which an average element lives, or None if `x` has no mapping."""
    if graph.may_place(x):
        return None
    _, _, shape = x.homes()
    return np.asarray(np.exp(np.average(np.log(shape), axis=0, weights=shape.prod(axis=1))))


@dataclass(frozen=True)
class Arrivals:
    """The windows of the fullest tile. Each array has an entry for each grid."""

    extents: np.ndarray  # [axis, grid], as from `window_extents`
    cell: np.ndarray  # [axis, grid]: the part of the images that a cell would hold if it were free
    channels: np.ndarray  # of one region
    regions: np.ndarray
    itemsize: int
    home: np.ndarray | None  # as from `usual_home`

    @property
    def nbytes(self) -> np.ndarray:
        return np.asarray(self.extents.prod(axis=0) * self._bytes_per_position)

    @property
    def pieces(self) -> np.ndarray:
        """The parts that come from different homes, each of which the host has to plan."""
        if self.home is None:
            return np.asarray(self.regions * np.where(self.extents > self.cell, 3, 1).prod(axis=0))
        homes_met = (self.extents - 1) / self.home[:-1, None] + 1
        return np.asarray(homes_met.prod(axis=0) * self.regions * self._homes_across)

    def estimate(self, compute_cycles: np.ndarray, scratch_bytes: np.ndarray) -> Estimate:
        """The step, apart from the windows' own memory. Images that have a mapping all move."""
        lines = self.extents[:-1].prod(axis=0) * self.regions
        if self.home is None:
            own = np.minimum(self.extents, self.cell).prod(axis=0) * self._bytes_per_position
            has_side_halos = self.extents[-1] > self.cell[-1]
            return Estimate(
                compute_cycles=compute_cycles,
                received_bytes=self.nbytes - own,
                messages=self.pieces - self.regions + 2 * lines * has_side_halos,
                copied_bytes=own,
                copied_runs=np.where(has_side_halos, lines, self.extents[0] * self.regions),
                temporary_bytes=scratch_bytes,
            )
        # Neighbouring positions stay one fragment only if both ends hold the same channels.
        is_alike = np.isclose(self.channels, self.home[-1])
        homes_along = (self.extents[-1] - 1) / self.home[-2] + 1
        fragments = np.where(is_alike, homes_along, self.extents[-1] * self._homes_across)
        return Estimate(
            compute_cycles=compute_cycles,
            received_bytes=self.nbytes,
            messages=lines * fragments,
            temporary_bytes=scratch_bytes,
        )

    @property
    def _bytes_per_position(self) -> np.ndarray:
        return np.asarray(self.regions * self.channels * self.itemsize)

    @property
    def _homes_across(self) -> np.ndarray:
        assert self.home is not None
        return np.asarray(np.maximum(self.channels / self.home[-1], 1))


def free_cell(grids: GridList, x: Tensor) -> np.ndarray:
    """The size [axis, grid] of a cell's part of free images, in the batch and the field."""
    parts = (grids.chips * grids.on_chip).T[:-1]
    return np.asarray(np.ceil(np.array(x.shape[:-1])[:, None] / parts))
