"""Arrays along the steps of a program, in forms that stay small when it is long."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Folded:
    """An array [step, tile, ...] that holds what is alike once.

    What one chip's tiles have in one step is a *row*. Equal layers and equal chips share rows.
    """

    rows: np.ndarray  # [rows, tiles on a chip, ...]
    index: np.ndarray  # [step, chip]: which row

    @property
    def shape(self) -> tuple[int, ...]:
        (steps, chips), (_, tiles, *rest) = self.index.shape, self.rows.shape
        return steps, chips * tiles, *rest

    def expanded(self) -> np.ndarray:
        return self.rows[self.index].reshape(self.shape)


@dataclass(frozen=True)
class Lifetimes:
    """An array [step, tensor] in which each column is constant for some steps, and else zero."""

    steps: int
    first: np.ndarray  # [tensor]
    stop: np.ndarray  # [tensor]: the step after its last
    value: np.ndarray  # [tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps, len(self.value)

    def expanded(self) -> np.ndarray:
        step = np.arange(self.steps)[:, None]
        return self.value * ((self.first <= step) & (step < self.stop))
