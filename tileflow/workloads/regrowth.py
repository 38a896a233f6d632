"""Pruning and regrowing a mask during training, as SET and RigL do.

Both drop the blocks with the smallest norms, and add as many that the mask lacks. SET picks those
at random (Mocanu et al., 2018). RigL picks those with the largest gradients, and lets the share
that changes fall to nothing along a cosine (Evci et al., 2020). Here both have that schedule.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tileflow import Labelled
from tileflow.kernels.dynamic.remasking import MaskChange

Regrow = Literal["none", "set", "rigl"]


@dataclass(frozen=True)
class Regrowth:
    """The rule for one run. It takes a dense gradient for RigL, and none for SET."""

    every: int  # steps
    steps: int  # of the whole run
    fraction: float  # of the blocks, that would change at step 0
    mask_width: int
    seed: int

    @property
    def updates(self) -> int:
        """There is none after the last step, since nothing would train the new blocks."""
        return (self.steps - 1) // self.every

    def mask_called(self, turn: int) -> str:
        """For an error."""
        return f"the mask regrown after step {(turn + 1) * self.every:,} of {self.steps:,}"

    def __call__(
        self, turn: int, mask: np.ndarray, blocks: np.ndarray, gradient: np.ndarray | None = None
    ) -> np.ndarray:
        kept, absent = np.flatnonzero(mask), np.flatnonzero(~mask)
        progress = (turn + 1) * self.every / self.steps
        share = self.fraction * (1 + math.cos(math.pi * progress)) / 2
        count = min(round(share * len(kept)), len(absent))
        if gradient is None:
            regrown = np.random.default_rng([self.seed, turn]).choice(absent, count, replace=False)
        else:
            promise = _squared_block_norms(gradient, blocks.shape[-1]).ravel()[absent]
            regrown = absent[np.argsort(-promise, kind="stable")[:count]]
        strength = np.square(blocks, dtype=np.float64).sum(axis=(1, 2))
        mask.flat[kept[np.argsort(strength, kind="stable")[:count]]] = False
        mask.flat[regrown] = True
        return mask

    def history(self, changes: Sequence[MaskChange]) -> Labelled:
        """An entry for each block that changed, which is true if it was regrown."""
        lists = [blocks for change in changes for blocks in change]
        update, is_regrown = np.divmod(np.repeat(np.arange(len(lists)), [*map(len, lists)]), 2)
        row, col = np.divmod(np.concatenate([np.zeros(0, np.int64), *lists]), self.mask_width)
        columns = {"change_step": (update + 1) * self.every, "change_row": row, "change_col": col}
        coords = {name: ("change", column) for name, column in columns.items()}
        return Labelled(is_regrown.astype(bool), ["change"], coords)


def _squared_block_norms(matrix: np.ndarray, block: int) -> np.ndarray:
    squares = np.square(matrix, dtype=np.float64)
    by_rows = np.add.reduceat(squares, np.arange(0, matrix.shape[0], block), axis=0)
    return np.add.reduceat(by_rows, np.arange(0, matrix.shape[1], block), axis=1)
