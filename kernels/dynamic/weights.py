"""The weights that a user gives a dynamic layer, as the blocks of whichever mask a run has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Generated, TileflowError
from tileflow.casting import as_array, cast
from tileflow.kernels.dynamic.partitions import LayerSizes
from tileflow.kernels.masks import kept_blocks


@dataclass(frozen=True)
class PlannedWeights:
    """Weights with the mask that they came with, so that blocks keep their places under another."""

    values: Any  # the matrix, or the blocks of the mask
    mask: np.ndarray

    @property
    def dims(self) -> tuple[Any, ...]:
        """The names of the axes, to whose order a run turns the weights that replace these."""
        return tuple(getattr(self.values, "dims", ()))


def as_weights(name: str, w: Any) -> Any:
    return w if isinstance(w, Generated) else as_array(name, w)


def blocks_for(mask: np.ndarray, sizes: LayerSizes, name: str, w: Any) -> Any:
    """The blocks [block, row, col] that a mask keeps of `w`, in the layer's type."""
    values, own_mask = (w.values, w.mask) if isinstance(w, PlannedWeights) else (w, mask)
    values = as_weights(name, values)
    if tuple(values.shape) == (sizes.rows, sizes.cols):
        return kept_blocks(_rounded(name, values, sizes), mask, sizes.block)
    shape = int(np.count_nonzero(own_mask)), sizes.block, sizes.block
    if tuple(values.shape) != shape:
        raise TileflowError(
            f"{name} must be the matrix {[sizes.rows, sizes.cols]} or the mask's blocks "
            f"{list(shape)}, not {list(values.shape)}"
        )
    if isinstance(values, Generated):
        return _generated_for(mask, own_mask, values, sizes)
    if added := np.count_nonzero(mask & ~own_mask):
        raise TileflowError(
            f"{name} was given as the blocks of another mask, and lacks {added:,} of this one's: "
            f"give {name} too, or plan with the whole matrix"
        )
    return _rounded(name, values, sizes)[mask[own_mask]]


def _rounded(name: str, values: Any, sizes: LayerSizes) -> np.ndarray:
    return np.asarray(cast(name, np.asarray(values), sizes.dtype))


def _generated_for(
    mask: np.ndarray, own_mask: np.ndarray, blocks: Generated, sizes: LayerSizes
) -> Generated:
    """A block keeps its number from `own_mask`. Any other gets one past those, from its place."""
    if np.array_equal(mask, own_mask):
        return Generated(blocks.shape, sizes.dtype, blocks.function)
    numbers = blocks.shape[0] + np.flatnonzero(mask)
    numbers[own_mask[mask]] = np.flatnonzero(mask[own_mask])
    function = partial(_renumbered_at, blocks.function, numbers, sizes.block**2)
    return Generated((len(numbers), *blocks.shape[1:]), sizes.dtype, function)


def _renumbered_at(
    function: Callable[[np.ndarray], np.ndarray],
    numbers: np.ndarray,
    block_elements: int,
    index: np.ndarray,
) -> np.ndarray:
    block, element = np.divmod(index, block_elements)
    return function(numbers[block] * block_elements + element)
