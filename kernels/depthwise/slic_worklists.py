"""The worklists of a SLIC vertex, and the padded images in which they count.

SLIC slides four adjacent taps, a *sub-kernel*, along a line. It knows nothing of padding, so the
images are padded with zeros, and each row of the kernel too, to a whole number of sub-kernels.

A vertex's *table* is six counts of entries, and then the workers' entries in turn. An entry is a
stretch of outputs, as three 16-bit words that count positions. These are the lists of the first
sub-kernel, and those of any other differ only by a constant in `FIRST_INPUT`.
"""

from typing import Any

import numpy as np

from tileflow.columns import ceil_div, expand
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.windows import Stretches
from tileflow.numerics import WORKERS

LANES = 4  # the channels that one instruction takes
TAPS = 4  # of a sub-kernel
ENTRY_WORDS = 3
FIRST_INPUT, FIRST_OUTPUT, LENGTH = range(ENTRY_WORDS)

# PopLibs' codelet for groups of 8 or 16 channels gets the last output of such a stretch wrong at
# stride 1, so it is given the stretch in two parts.
FAULTY_LENGTH = 5
FIRST_PART = 3


def padded_height(down: Axis, outputs: Any) -> Any:
    """The rows of a padded image that has so many rows of outputs."""
    return down.span(outputs, down.taps) + 1


def padded_width(across: Axis, outputs: Any) -> Any:
    """The same for the columns, with those that only the kernel's zeros meet."""
    return (outputs - 1) * across.stride + TAPS * ceil_div(across.taps, TAPS)


def worklists(batch: int, down: Axis, across: Axis, group_width: int) -> np.ndarray:
    """The table for one vertex, whose groups have so many channels."""
    stretches = Stretches.of(batch * down.outputs, across.outputs)
    if group_width > LANES and across.stride == 1:
        stretches = _without_faulty(stretches)
    image, row = np.divmod(stretches.line, down.outputs)
    input_line = image * padded_height(down, down.outputs) + row * down.stride
    first_col = stretches.start * across.stride

    entries = np.empty((len(row), ENTRY_WORDS), np.int64)
    entries[:, FIRST_INPUT] = input_line * padded_width(across, across.outputs) + first_col
    entries[:, FIRST_OUTPUT] = stretches.line * across.outputs + stretches.start
    entries[:, LENGTH] = stretches.stop - stretches.start
    return np.append(np.bincount(stretches.worker, minlength=WORKERS), entries).astype(np.uint16)


def lists_of(table: np.ndarray) -> list[np.ndarray]:
    """Each worker's entries [entry, word]."""
    entries = table[WORKERS:].reshape(-1, ENTRY_WORDS).astype(int)
    return np.split(entries, np.cumsum(table[: WORKERS - 1]))


def _without_faulty(stretches: Stretches) -> Stretches:
    is_faulty = stretches.stop - stretches.start == FAULTY_LENGTH
    whole, part = expand(1 + is_faulty)
    worker, line, start, stop = (column[whole] for column in stretches)
    is_first_part = is_faulty[whole] & (part == 0)
    stop = np.where(is_first_part, start + FIRST_PART, stop)
    return Stretches(worker, line, start + FIRST_PART * part, stop)
