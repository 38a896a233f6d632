"""Changing a layer's mask in mid-program, which is the host's work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow.kernels.dynamic.contents import Contents
from tileflow.kernels.dynamic.filling import fill
from tileflow.kernels.dynamic.partitions import Partition
from tileflow.kernels.masks import fitted

# It is given the turn, the mask, the weights' blocks and any further arrays, and returns a mask.
Rule = Callable[..., Any]


def mask_of_turn(turn: int) -> str:
    return f"the new mask of turn {turn:,}"


class MaskChange(NamedTuple):
    """The blocks that one update removed and added, by their row-major places in the mask."""

    pruned: np.ndarray
    regrown: np.ndarray


@dataclass(frozen=True)
class Remasking:
    """The host's function: it reads the buckets, asks a rule for a mask, and fills them anew."""

    partition: Partition
    rule: Rule
    bucketed: int  # how many of the arrays lie in buckets. The first of them is the weights.
    called: Callable[[int], str]  # what an error calls the mask of a turn

    def __call__(self, turn: int, meta: Any, *arrays: Any) -> tuple[list[Any], MaskChange]:
        sizes, old = self.partition.sizes, Contents.decoded(self.partition, meta)
        blocks = [old.unbucketed(values) for values in arrays[: self.bucketed]]
        chosen = self.rule(turn, old.mask.copy(), blocks[0].copy(), *arrays[self.bucketed :])
        mask = fitted(chosen, sizes.rows, sizes.cols, sizes.block)
        new = fill(self.partition, mask, self.called(turn))

        def carried_over(old_blocks: np.ndarray) -> Any:
            new_blocks = np.zeros(new.contents.blocks_shape, old_blocks.dtype)
            new_blocks[old.mask[mask]] = old_blocks[mask[old.mask]]
            return new.contents.bucketed(new_blocks)

        change = MaskChange(np.flatnonzero(old.mask & ~mask), np.flatnonzero(mask & ~old.mask))
        return [new.meta, new.overflow, *map(carried_over, blocks)], change
