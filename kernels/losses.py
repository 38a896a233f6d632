"""A training run's loss, which each tile records for its own part of the error as the run goes.

Nothing is exchanged inside the loop. `kernels.sum` adds the tiles' records up after it.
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
    Replication,
    Tensor,
    Vertices,
)
from tileflow.columns import ceil_div
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, joined, on_tiles_of

START_SLOTS = 40  # an estimate, for a worker to start and to join the workers' sums


def record_loss(graph: Graph, error: Tensor, turns: range) -> Tensor:
    """Record half the squared `error` [batch, ...], averaged over the batch, in a loop's turns.

    `turns` starts at 0. The result is [tile, turn], and its sum over the tiles is the loss.
    """
    tiles = len(graph.chips) * graph.target.tiles
    losses = graph.input("losses", Generated((tiles, len(turns)), np.float32, np.zeros_like))
    graph.map_blocked(losses, (tiles, 1))
    graph.apply(Loss(every=turns.step, scale=0.5 / error.shape[0]), error, losses)
    return losses


@dataclass(frozen=True)
class Loss(Operation):
    every: int  # turns, of which the first is recorded
    scale: float  # of the sum of squares

    @property
    def updated(self) -> Sequence[int]:
        return (1,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        """Only the sum over the tiles has a meaning, so the first tile records it all."""
        error, losses = arrays
        sample, turns_past = divmod(occasion.iteration, self.every)
        if not turns_past:
            losses[0, sample] = self.scale * np.square(error).sum()

    def replication(self, chips: int, error: Tensor, losses: Tensor) -> Replication:
        return Replication(is_cut=(True, True))

    def emit(self, graph: Graph, choice: Choice, error: Tensor, losses: Tensor) -> None:
        tile, fields = on_tiles_of(graph, error, error=error)
        rows = losses.boxes(np.c_[tile, np.zeros_like(tile)], [1, losses.shape[1]])
        with graph.compute_set("loss") as step:
            step.add(LOSS, tile, losses=rows, every=self.every, scale=self.scale, **fields)


def _record(vertices: Vertices) -> None:
    sample, turns_past = divmod(vertices.iteration, vertices["every"][0])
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
