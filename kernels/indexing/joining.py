"""Concatenation, in one step however many parts there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor
from tileflow.columns import starts, total
from tileflow.kernels.indexing import gradients
from tileflow.kernels.indexing.copying import COPY

# A result stays beside its operands if no tile then has more than this many times an even share,
# plus these bytes.
STAYING_RATIO, STAYING_SLACK_BYTES = 2, 4096


def is_even_enough(graph: Graph, tile: np.ndarray, nbytes: np.ndarray) -> bool:
    """Whether a result may have regions of so many bytes on these tiles."""
    held = total(tile, nbytes, graph.target.total_tiles)
    return bool(held.max() <= STAYING_RATIO * held.mean() + STAYING_SLACK_BYTES)


@dataclass(frozen=True)
class Concatenate(Operation):
    """Its operands, none of which is empty, one after another along an axis."""

    axis: int

    def result(self, *parts: Tensor) -> Result:
        shape = list(parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return Result("concatenate", tuple(shape), parts[0].dtype)

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_concatenate(self.axis, backward)

    def replication(self, chips: int, *parts: Tensor) -> Replication | None:
        return Replication(is_cut=(True,) * len(parts)) if self.axis else None

    def emit(self, graph: Graph, choice: Choice, *parts: Tensor) -> Tensor:
        out = graph.tensor("concatenate", self.result(*parts).shape, parts[0].dtype)
        bounds = starts(np.array([part.shape[self.axis] for part in parts])).tolist()
        before = (slice(None),) * self.axis
        places = [out[(*before, slice(*bounds[k : k + 2]))] for k in range(len(parts))]

        copies = [part.alongside(place) for part, place in zip(parts, places, strict=True)]
        tiles = np.concatenate([tile for tile, _, _ in copies])
        sizes = np.concatenate([source.index.size for _, source, _ in copies])
        if is_even_enough(graph, tiles, sizes * out.dtype.itemsize):
            for tile, _, destination in copies:
                graph.map(destination, tile)
        else:
            arrivals = (place.alongside(part) for part, place in zip(parts, places, strict=True))
            copies = [(tile, source, destination) for tile, destination, source in arrivals]

        with graph.compute_set(out.name) as step:
            for tile, source, destination in copies:
                used, counts = np.unique(tile, return_counts=True)
                step.add(COPY, used, x=source.grouped(counts), out=destination.grouped(counts))
        return out
