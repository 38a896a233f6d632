"""The gradient of a maximum, on a grid that cuts the inputs, so that no sum crosses tiles."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tileflow import Candidates, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.code_prices import code_cycles
from tileflow.kernels.depthwise.arrivals import Arrivals, usual_home, with_few_cells
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.windows import BATCH, REMEDY, Channels, map_images
from tileflow.kernels.grids import Grid, among_chips, list_grids
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.candidates import lanes_of
from tileflow.kernels.pooling.routing import ROUTING, routed
from tileflow.numerics import WORKERS


class _Bounds(NamedTuple):
    """Some boxes [box, axis] in the batch and the field."""

    start: np.ndarray
    stop: np.ndarray


@dataclass(frozen=True)
class MaxPoolGradient(Operation):
    """Its operands are the images, their maxima, and the gradient of those."""

    axes: tuple[Axis, ...]

    def result(self, x: Tensor, y: Tensor, grad: Tensor) -> Result:
        return Result(self.name, x.shape, x.dtype)

    def reference(self, x: np.ndarray, y: np.ndarray, grad: np.ndarray) -> np.ndarray:
        return routed(list(self.axes), x, y, grad)

    def replication(self, chips: int, x: Tensor, y: Tensor, grad: Tensor) -> Replication:
        return Replication(is_cut=(True, True, True))

    def candidates(self, graph: Graph, x: Tensor, y: Tensor, grad: Tensor) -> Candidates:
        """Each grid is judged by a cell in the middle of the images."""
        tiles = graph.target.tiles
        grids = with_few_cells(list_grids(graph, _grid_sizes(x), BATCH, None), tiles)
        cell, vectors, turns = grids.extents[:-1], grids.extents[-1], grids.turns(tiles)
        start = (np.array(x.shape[:-1]) - cell.T) // 2
        outputs, inputs = self._needed(_Bounds(start, start + cell.T))
        y_extents, x_extents = ((each.stop - each.start).T for each in (outputs, inputs))

        channels, itemsize = np.minimum(vectors * lanes_of(x), x.shape[-1]), x.dtype.itemsize
        of_x = Arrivals(x_extents, cell, channels, turns, itemsize, usual_home(graph, x))
        of_y = Arrivals(y_extents, y_extents, channels, turns, itemsize, usual_home(graph, y))
        of_grad = replace(of_y, home=usual_home(graph, grad))
        slots = costs.routing_slots(
            inputs=ceil_div(cell.prod(axis=0), WORKERS),
            outputs=ceil_div(y_extents.prod(axis=0), WORKERS),
            width=y_extents[-1],
            taps=math.prod(axis.taps for axis in self.axes),
            vectors=vectors,
        )
        landing_bytes = of_x.nbytes + of_y.nbytes + of_grad.nbytes
        each = [of.estimate(turns * WORKERS * slots, landing_bytes) for of in (of_x, of_y, of_grad)]
        fragments = sum(estimate.messages for estimate in each)
        main = replace(
            each[0],
            compute_cycles=each[0].compute_cycles + code_cycles(fragments),
            received_bytes=sum(estimate.received_bytes for estimate in each),
            messages=fragments,
        )
        held_bytes = turns * cell.prod(axis=0) * channels * itemsize
        return Candidates(options={"partition": grids.on_chip}, main=main, held_bytes=held_bytes)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, y: Tensor, grad: Tensor) -> Tensor:
        sizes = np.array(_grid_sizes(x))
        grid = Grid(sizes, among_chips(graph, sizes, BATCH), np.array(choice["partition"]))
        cells = grid.cells(graph.target.tiles)
        channels = Channels.by_cell(cells, x.shape[-1], lanes_of(x))
        own = _Bounds(cells.start[:, :-1], cells.stop[:, :-1])
        outputs, inputs = self._needed(own)
        out = graph.tensor(self.name, x.shape, x.dtype)
        graph.map(channels.regions(out, *own), channels.tile)
        map_images(graph, grad, grid, cells, channels)

        corner, stride = (own.start - inputs.start)[:, 1:], self._column("stride")
        first_met = outputs.start[:, 1:] * stride - self._column("pad")
        with graph.compute_set(out.name, REMEDY) as step:
            step.add(
                ROUTING,
                cells.tile,
                x=channels.regions(x, *inputs),
                y=channels.regions(y, *outputs),
                grad=channels.regions(grad, *outputs),
                out=channels.regions(out, *own),
                taps=np.broadcast_to(self._column("taps"), corner.shape),
                stride=np.broadcast_to(stride, corner.shape),
                dilation=np.broadcast_to(self._column("dilation"), corner.shape),
                pad=inputs.start[:, 1:] - first_met,
                corner=corner,
            )
        grid.record(graph, self.name)
        return out

    def _needed(self, own: _Bounds) -> tuple[_Bounds, _Bounds]:
        """The outputs (at least one) that meet each box of inputs, and that box with its halo."""
        outputs, inputs = (_Bounds(own.start.copy(), own.stop.copy()) for _ in range(2))
        for k, axis in enumerate(self.axes, 1):
            start, stop, span = own.start[:, k], own.stop[:, k], axis.span(1, axis.taps)
            first = np.clip(ceil_div(start + axis.pad - span, axis.stride), 0, axis.outputs - 1)
            last = np.clip((stop - 1 + axis.pad) // axis.stride, first, axis.outputs - 1)
            outputs.start[:, k], outputs.stop[:, k] = first, last + 1
            inputs.start[:, k] = np.clip(first * axis.stride - axis.pad, 0, start)
            inputs.stop[:, k] = np.clip(last * axis.stride - axis.pad + span + 1, stop, axis.inputs)
        return outputs, inputs

    def _column(self, name: str) -> np.ndarray:
        """One field of every axis."""
        return np.array([getattr(axis, name) for axis in self.axes])


def _grid_sizes(x: Tensor) -> list[int]:
    return [*x.shape[:-1], ceil_div(x.shape[-1], lanes_of(x))]
