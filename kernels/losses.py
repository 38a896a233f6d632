"""A training run's loss, which each tile records for its own part of the error as the run goes.

Nothing is exchanged inside the loop. `total_loss` adds the tiles' records up after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import (
    Choice,
    Codelet,
    Cost,
    Generated,
    Graph,
    Occasion,
    Operation,
    Regions,
    Result,
    Tensor,
    Vertices,
)
from tileflow.columns import ceil_div
from tileflow.kernels.reduction import operation as reduction
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, joined, on_tiles_of

START_SLOTS = 40  # an estimate, for a worker to start and to join the workers' sums


def loss_records(graph: Graph, turns: range) -> Tensor:
    """A row on each tile, with a column for each of the turns, which start at 0."""
    tiles = len(graph.chips) * graph.target.tiles
    losses = graph.input("losses", Generated((tiles, len(turns)), np.float32, np.zeros_like))
    if not graph.may_place(losses):
        graph.map_blocked(losses, (tiles, 1))
    return losses


def record_loss(graph: Graph, error: Tensor, losses: Tensor, turns: range, first: int = 0) -> None:
    """Record half the squared `error` [batch, ...], averaged over the batch, in those turns.

    The loop that this is in begins with the turn `first`.
    """
    graph.apply(Loss(first, every=turns.step, scale=0.5 / error.shape[0]), error, losses)


def total_loss(graph: Graph, error: Tensor, losses: Tensor) -> Tensor:
    """The loss in each recorded turn, from what `record_loss` wrote for this `error`."""
    total: Tensor = graph.apply(TotalLoss(), error, losses)
    return total


@dataclass(frozen=True)
class TotalLoss(Operation):
    """It reads no value of `error`. Its mapping tells which tiles have recorded anything."""

    def result(self, error: Tensor, losses: Tensor) -> Result:
        return Result("sum", losses.shape[1:], losses.dtype)

    def reference(self, error: np.ndarray, losses: np.ndarray) -> np.ndarray:
        return np.asarray(losses.sum(axis=0))

    def emit(self, graph: Graph, choice: Choice, error: Tensor, losses: Tensor) -> Tensor:
        recording_tiles, _ = error.alongside()
        return reduction.sum(graph, losses[: _rows_on(losses, recording_tiles).max() + 1])


@dataclass(frozen=True)
class Loss(Operation):
    first_turn: int
    every: int  # turns, of which the first is recorded
    scale: float  # of the sum of squares

    @property
    def updated(self) -> Sequence[int]:
        return (1,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        """Only the sum over the tiles has a meaning, so the first tile records it all."""
        error, losses = arrays
        sample, turns_past = divmod(self.first_turn + occasion.iteration, self.every)
        if not turns_past:
            losses[0, sample] = self.scale * np.square(error).sum()

    def emit(self, graph: Graph, choice: Choice, error: Tensor, losses: Tensor) -> None:
        tile, fields = on_tiles_of(graph, error, error=error)
        if graph.may_place(losses):  # the rows in use come first, so that only they are summed
            idle = np.setdiff1d(np.arange(graph.target.total_tiles), tile)
            graph.map(_row_regions(losses, np.arange(losses.shape[0])), np.append(tile, idle))
        rows = _row_regions(losses, _rows_on(losses, tile))
        with graph.compute_set("loss") as step:
            turns = {"first_turn": self.first_turn, "every": self.every}
            step.add(LOSS, tile, losses=rows, scale=self.scale, **turns, **fields)


def _rows_on(losses: Tensor, tile: np.ndarray) -> np.ndarray:
    """The row that each of these tiles holds."""
    holder, start, _ = losses.homes()
    return np.asarray(start[np.searchsorted(holder, tile), 0])


def _row_regions(losses: Tensor, row: np.ndarray) -> Regions:
    return losses.boxes(np.c_[row, np.zeros_like(row)], [1, losses.shape[1]])


def _record(vertices: Vertices) -> None:
    turn = vertices["first_turn"][0] + vertices.iteration
    sample, turns_past = divmod(turn, vertices["every"][0])
    if turns_past:
        return
    (error, begin), losses = joined(vertices["error"]), vertices["losses"]
    for vertex, size in enumerate(vertices["error"].sizes()):
        with np.errstate(all="ignore"):
            squares = np.square(error[begin[vertex] :][:size], dtype=np.float64).sum()
            losses.data[losses.offset[vertex] + sample] = squares * vertices["scale"][vertex]


def _record_cost(vertices: Vertices) -> Cost:
    """An estimate, with a slot for each vector."""
    error = vertices["error"]
    vectors = dealt(ceil_div(error.sizes() * error.data.itemsize, VECTOR_BYTES))
    return Cost((START_SLOTS + vectors)[:, None], busy_workers=np.count_nonzero(vectors, axis=1))


LOSS = Codelet("SumOfSquares", _record, _record_cost, updates=("losses",), reference=_record)
