"""The operations that carry a pipeline's tensors: into a ring and out again, and between chips.

A *ring* has an entry for each of the last few micro-batches, along its first axis. Each entry lies
on the tiles of the tensor that it holds, so neither storing nor loading needs an exchange.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.compiler.home_copies import MOVE, OVERWRITE, add_moves, homes_of
from tileflow.graph.boxes import Boxes
from tileflow.graph.candidates import Choice
from tileflow.graph.operations import Occasion, Operation
from tileflow.graph.tensors import Regions, Tensor


@dataclass(frozen=True)
class Stash(Operation):
    """Each time that it runs, it writes the next entry of a ring. Both operands are whole."""

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        ring, x = arrays
        ring[occasion.iteration % len(ring)] = x

    def emit(self, graph: Any, choice: Choice, ring: Tensor, x: Tensor) -> None:
        tile, homes = homes_of(x)
        entries = _entries(ring, homes)
        graph.map(entries, tile)
        with graph.compute_set(f"stash {x.name}") as step:
            add_moves(step, OVERWRITE, tile, source=homes, destination=entries)


@dataclass(frozen=True)
class Unstash(Operation):
    """Each time that it runs, it reads the next entry of a ring into a tensor that lies alike."""

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        x, ring = arrays
        x[...] = ring[occasion.iteration % len(ring)]

    def emit(self, graph: Any, choice: Choice, x: Tensor, ring: Tensor) -> None:
        tile, homes = homes_of(x)
        with graph.compute_set(f"unstash {x.name}") as step:
            add_moves(step, MOVE, tile, source=_entries(ring, homes), destination=homes)


def _entries(ring: Tensor, homes: Regions) -> Regions:
    """For each home of a tensor, the same elements of all the ring's entries."""
    index, column = homes.index, np.ones((len(homes), 1), np.int64)
    shape = np.hstack([ring.shape[0] * column, index.shape])
    strides = np.hstack([homes.variable.size * column, index.strides])
    return Regions(ring.variable, Boxes(index.offset, shape, strides))


@dataclass(frozen=True)
class Handover(Operation):
    """Copies that all happen in one exchange. Its operands are their destinations, then sources."""

    copies: int

    @property
    def updated(self) -> Sequence[int]:
        return range(self.copies)

    def reference(self, *arrays: np.ndarray) -> None:
        sources = [source.copy() for source in arrays[self.copies :]]
        for destination, source in zip(arrays[: self.copies], sources, strict=True):
            destination[...] = source

    def emit(self, graph: Any, choice: Choice, *tensors: Tensor) -> None:
        pairs = zip(tensors[: self.copies], tensors[self.copies :], strict=True)
        with graph.compute_set("handover") as step:
            for destination, source in pairs:
                tile, homes = homes_of(destination)
                same = Regions(source.variable, homes.index)
                add_moves(step, MOVE, tile, source=same, destination=homes)
