"""The workers' slots in PopLibs' transposes.

These are the formulas of PopLibs' own estimators, in popops/popopsCycleEstimators.cpp. They have
not been held to the assembly, so they count as estimates. Each form has a worker transpose some
*matrices* of so many rows and columns, which lie back to back.
"""

from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

MOST_FAST_COLUMNS = 680  # of halves, since the fast form's strides have 10 bits, signed
BYTE_FACTOR = 2  # assumed: a byte costs twice what a half does in the slow form
STATE_BYTES = 16


def grain(itemsize: int) -> int:
    """The fast forms need rows and columns in multiples of this: 4 halves or 2 floats."""
    return VECTOR_BYTES // itemsize


def vertex_slots(itemsize: int, matrices: Any, rows: Any, columns: Any) -> np.ndarray:
    """The slots [vertex, worker] of vertices that each share some matrices among six workers.

    The workers take whole matrices, or strips of the rows or of the columns of each, whichever
    ends soonest.
    """
    matrices, rows, columns = (np.reshape(x, (-1, 1)) for x in (matrices, rows, columns))
    is_fast = (rows % grain(itemsize) == 0) & (columns % grain(itemsize) == 0)
    if itemsize == HALF:
        is_fast &= columns <= MOST_FAST_COLUMNS
    strip = np.where(is_fast, grain(itemsize), 1)

    def share(count: np.ndarray, unit: Any = 1) -> np.ndarray:
        return dealt((count // unit)[:, 0]) * unit

    splits = np.stack(
        [
            worker_slots(itemsize, is_fast, share(matrices), rows, columns),
            worker_slots(itemsize, is_fast, matrices, share(rows, strip), columns),
            worker_slots(itemsize, is_fast, matrices, rows, share(columns, strip)),
        ]
    )
    soonest = splits.max(axis=2).argmin(axis=0)
    transposing = splits[soonest, np.arange(len(soonest))]
    is_a_line = (rows == 1) | (columns == 1)
    return np.where(is_a_line, _copy_slots(matrices * rows * columns * itemsize), transposing)


def worker_slots(itemsize: int, is_fast: Any, matrices: Any, rows: Any, columns: Any) -> np.ndarray:
    """The slots of one worker, which are none if it has no elements."""
    if itemsize == FLOAT:
        fast = 27 + matrices * (11 + rows // 2 * (3 + 3 * columns // 2))
        slow = 13 + matrices * (8 + columns * (5 + 2 * rows))
    elif itemsize == HALF:
        fast = _fast_half_slots(matrices, rows, columns)
        slow = _slow_half_slots(matrices, rows, columns)
    else:
        fast = slow = BYTE_FACTOR * _slow_half_slots(matrices, rows, columns)
    return np.where(matrices * rows * columns > 0, np.where(is_fast, fast, slow), 0)


def _fast_half_slots(matrices: Any, rows: Any, columns: Any) -> np.ndarray:
    wide = 29 + matrices * (18 + rows // 4 * (4 + columns))
    four_columns = np.where(rows > 4, 27 + matrices * (27 + rows), 29 + 4 * matrices)
    return np.where(columns > 4, wide, four_columns)


def _slow_half_slots(matrices: Any, rows: Any, columns: Any) -> Any:
    return 15 + matrices * (8 + columns * (5 + ceil_div(5 * rows, 2)))


def _copy_slots(nbytes: np.ndarray) -> np.ndarray:
    """One row or one column is its own transpose, so PopLibs' loop for a copy of a row serves."""
    return 35 + 2 * ceil_div(nbytes, WORKERS * VECTOR_BYTES)
