"""The launch that clears a vertex's partial sums, with which every block codelet begins."""

from typing import Any

import numpy as np

from tileflow import Cost, Field
from tileflow.numerics import WORKERS

LAUNCHES = 2  # in a cost: the clearing, and then all the products together


def clear(sums: Field, zero: np.ndarray) -> None:
    chosen = np.flatnonzero(zero)
    sizes = sums.shape[chosen].prod(axis=1)
    for offset, size in zip(sums.offset[chosen].tolist(), sizes.tolist(), strict=True):
        sums.data[offset : offset + size] = 0


def unknown_cost(vertices: int, state_bytes: Any) -> Cost:
    """What can be said without the meta-info."""
    slots = np.zeros((vertices, LAUNCHES, WORKERS), np.int64)
    return Cost(slots, state_bytes=state_bytes, known=False)
