"""Arrays along the steps of a program, in forms that stay small when it is long."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Folded:
    """An array [step, tile, ...] that holds what is alike once.

    What one chip's tiles have in one step is a *row*. Equal layers and equal chips share rows.
    """

    rows: np.ndarray  # [rows, tiles on a chip, ...]
    index: np.ndarray  # [step, chip]: which row

    @classmethod
    def viewing(cls, array: np.ndarray, chips: int) -> "Folded":
        """A plain array in this form, with no row shared and nothing copied."""
        steps, tiles, *rest = array.shape
        rows = array.reshape(steps * chips, tiles // chips, *rest)
        return cls(rows, np.arange(steps * chips).reshape(steps, chips))

    @classmethod
    def from_blocks(cls, blocks: Iterable[np.ndarray], chips: int) -> "Folded":
        """Fold an array that comes a few steps at a time, by finding the rows that are equal."""
        numbers: dict[bytes, int] = {}
        index = []
        for block in blocks:
            rows = cls.viewing(block, chips).rows
            index += [numbers.setdefault(row.tobytes(), len(numbers)) for row in rows]
        distinct = np.stack([np.frombuffer(row, rows.dtype) for row in numbers])
        return cls(distinct.reshape(-1, *rows.shape[1:]), np.reshape(index, (-1, chips)))

    @property
    def shape(self) -> tuple[int, ...]:
        (steps, chips), (_, tiles, *rest) = self.index.shape, self.rows.shape
        return steps, chips * tiles, *rest

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    def expanded(self) -> np.ndarray:
        return self.rows[self.index].reshape(self.shape)

    def select(self, steps: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """The values [step, tile, ...] of these tiles in these steps."""
        chip, tile_on_chip = np.divmod(tiles, self.rows.shape[1])
        rows = self.rows.reshape(-1, *self.rows.shape[2:])
        return rows.take(self.index[np.ix_(steps, chip)] * self.rows.shape[1] + tile_on_chip, 0)

    def in_step(self, step: int) -> np.ndarray:
        """The values [tile, ...] of one step."""
        return self.rows[self.index[step]].reshape(self.shape[1:])

    def by_chip(self, reduce: Callable[..., np.ndarray]) -> np.ndarray:
        """A reduction such as `np.max` over each chip's tiles, which gives [step, chip, ...]."""
        return reduce(self.rows, axis=1)[self.index]

    def sum_over_steps(self) -> np.ndarray:
        """The totals [tile, ...]."""
        return self._over_steps(lambda rows, uses: np.einsum("r,r...->...", uses, rows))

    def max_over_steps(self) -> np.ndarray:
        """The peaks [tile, ...]."""
        return self._over_steps(lambda rows, uses: rows.max(axis=0))

    def argmax(self) -> tuple[int, int]:
        """The first step that has the greatest value, and the first tile that has it there."""
        step = int(self.by_chip(np.max).max(axis=1).argmax())
        return step, int(self.in_step(step).argmax())

    def _over_steps(self, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """`reduce` is given the rows of one chip, and in how many steps the chip has each."""
        known: dict[bytes, np.ndarray] = {}
        for column in self.index.T:
            if column.tobytes() not in known:
                used, uses = np.unique(column, return_counts=True)
                known[column.tobytes()] = reduce(self.rows[used], uses)
        return np.concatenate([known[column.tobytes()] for column in self.index.T])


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

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    def expanded(self) -> np.ndarray:
        return self.select(np.arange(self.steps), np.arange(len(self.value)))

    def select(self, steps: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        """The values [step, tensor] of these tensors in these steps."""
        step = steps[:, None]
        return self.value[tensors] * ((self.first[tensors] <= step) & (step < self.stop[tensors]))

    def max_over_steps(self) -> np.ndarray:
        """The peaks [tensor]."""
        return self.value * (self.first < np.minimum(self.stop, self.steps))

    def sum_over(self, tensors: np.ndarray) -> np.ndarray:
        """The totals [step] of these tensors."""
        change, peaks = np.zeros(self.steps + 1, self.dtype), self.max_over_steps()[tensors]
        np.add.at(change, self.first[tensors].clip(0, self.steps), peaks)
        np.subtract.at(change, self.stop[tensors].clip(0, self.steps), peaks)
        return change.cumsum()[:-1]
