"""The worklists of a pooling vertex: which inputs each of its six workers folds into which outputs.

An *item* applies one tap to the part of a stretch of outputs for which that tap meets inputs. It is
three 16-bit words, which count positions. A vertex's *table* has each worker's count of stretches,
then each worker's count of items, and then the workers' items in the order in which they run.
"""

import math

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.axes import PADDING, Axis
from tileflow.kernels.depthwise.windows import Stretches
from tileflow.numerics import WORKERS

HEADER_WORDS = 2 * WORKERS
ITEM_WORDS = 3
FIRST_OUTPUT, FIRST_INPUT, LENGTH = range(ITEM_WORDS)


def worklists(batch: int, *axes: Axis) -> np.ndarray:
    """The table for one vertex.

    As in PopLibs, a worker runs its stretches from the last to the first, and the items of each in
    order of their first outputs and inputs. So taps that begin in the padding come last.
    """
    *outer, across = axes
    input_line = input_lines(batch, outer)
    stretches = Stretches.of(len(input_line), across.outputs)

    origin = np.arange(across.taps) * across.dilation - across.pad  # the place that output 0 meets
    start = np.maximum(stretches.start[:, None], ceil_div(-origin, across.stride))
    stop = np.minimum(stretches.stop[:, None], ceil_div(across.inputs - origin, across.stride))
    input_line = input_line[stretches.line]
    is_met = (input_line != PADDING)[:, :, None] & (stop > start)[:, None]
    stretch, outer_tap, tap = np.nonzero(is_met)

    start, stop = start[stretch, tap], stop[stretch, tap]
    first_output = stretches.line[stretch] * across.outputs + start
    first_col = start * across.stride + origin[tap]
    first_input = input_line[stretch, outer_tap] * across.inputs + first_col
    worker = stretches.worker[stretch]
    order = np.lexsort((first_input, first_output, -stretch, worker))
    items = np.column_stack([first_output, first_input, stop - start])[order]
    counts = [np.bincount(each, minlength=WORKERS) for each in (stretches.worker, worker)]
    return np.concatenate([*counts, items.ravel()]).astype(np.uint16)


def lists_of(table: np.ndarray) -> list[np.ndarray]:
    """Each worker's items [item, word]."""
    items = table[HEADER_WORDS:].reshape(-1, ITEM_WORDS).astype(int)
    return np.split(items, np.cumsum(table[WORKERS : HEADER_WORDS - 1]))


def input_lines(batch: int, outer: list[Axis]) -> np.ndarray:
    """The line of inputs [line of outputs, tap of the outer axes] that they meet, or PADDING."""
    lines = np.arange(batch)[:, None]
    for axis in outer:
        met = axis.input_met(np.arange(axis.outputs)[:, None], np.arange(axis.taps))
        before, within = lines[:, None, :, None], met[None, :, None, :]
        is_padding = (before == PADDING) | (within == PADDING)
        lines = np.where(is_padding, PADDING, before * axis.inputs + within)
        lines = lines.reshape(math.prod(lines.shape[:2]), -1)
    return lines
