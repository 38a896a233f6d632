"""A log of one number for each turn of a loop, which a tile keeps as the run goes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileflow import Choice, Graph, Occasion, Operation, Tensor, codelet

SLOTS = 20  # an estimate, to find the entry and to add to it


def add_to_log(graph: Graph, log: Tensor, value: Tensor, every: int = 1) -> None:
    """Make each entry of `log`, which starts as zeros, the mean of `value` over so many turns."""
    graph.apply(Log(every), log, value)


@dataclass(frozen=True)
class Log(Operation):
    every: int

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> None:
        log, value = arrays
        log[occasion.iteration // self.every] += value.item() / self.every

    def emit(self, graph: Graph, choice: Choice, log: Tensor, value: Tensor) -> None:
        last_tile = graph.target.total_tiles - 1  # the first ones tend to be the fullest
        if graph.may_place(log):
            graph.map(log, last_tile)
        with graph.compute_set("log") as step:
            step.add(_add_to_entry, last_tile, log=log, value=value, every=self.every)


@codelet(updates="log", slots=SLOTS)
def _add_to_entry(log: np.ndarray, value: np.ndarray, every: int, iteration: int) -> None:
    log[iteration // every] += value.item() / every
