"""The worklists of a VMAC vertex: which dot products each of its six workers computes.

A vertex's *table* is six counts of entries, and then the workers' entries in turn. An entry is one
dot product along a row of the kernel, as four 16-bit words that count in vectors.
"""

from typing import NamedTuple

import numpy as np

from tileflow.columns import ceil_div, expand
from tileflow.kernels.depthwise.axes import PADDING, Axis
from tileflow.numerics import WORKERS

ENTRY_WORDS = 4
WORD_BYTES = 2
# The words of an entry.
OUTPUT_STEP = 0  # from the output of the worker's previous entry, or from 0
FIRST_WEIGHT = 1
FIRST_INPUT = 2
LAST_TERM = 3  # the count of its terms, less one


class _Shares(NamedTuple):
    """What the workers do of each kernel row: a row for each worker's part of one dot product."""

    worker: np.ndarray
    kernel_row: np.ndarray
    position: np.ndarray  # of the output, among those that the kernel row covers
    cuts: np.ndarray  # the equal parts into which the dot product is cut
    first_cut: np.ndarray  # the worker's run of those
    stop_cut: np.ndarray


def worklists(batch: int, down: Axis, across: Axis) -> np.ndarray:
    """The table for one vertex, as PopLibs builds it.

    Each row of the kernel is dealt out on its own. It covers the rows of the output from the first
    for which it meets an input to the last.
    """
    input_row = down.input_met(np.arange(down.outputs)[:, None], np.arange(down.taps))
    is_met = input_row != PADDING  # [output row, kernel row]
    top = is_met.argmax(axis=0)
    bottom = down.outputs - is_met[::-1].argmax(axis=0)
    height = np.where(is_met.any(axis=0), bottom - top, 0)
    shares = _deal(batch * height * across.outputs)

    line, col = np.divmod(shares.position, across.outputs)
    image, row = np.divmod(line, height[shares.kernel_row])
    row += top[shares.kernel_row]

    products, (input_step, tap_step) = across.dot_products(), across.steps
    first_term = products.terms[col] * shares.first_cut // shares.cuts
    stop_term = products.terms[col] * shares.stop_cut // shares.cuts
    first_tap = products.first_tap[col] + first_term * tap_step
    first_col = products.first_input[col] + first_term * input_step
    input_line = image * down.inputs + input_row[row, shares.kernel_row]

    entries = np.empty((len(col), ENTRY_WORDS), np.int64)
    entries[:, OUTPUT_STEP] = (image * down.outputs + row) * across.outputs + col
    entries[:, FIRST_WEIGHT] = shares.kernel_row * across.taps + first_tap
    entries[:, FIRST_INPUT] = input_line * across.inputs + first_col
    entries[:, LAST_TERM] = stop_term - first_term - 1
    has_terms = (stop_term > first_term) & is_met[row, shares.kernel_row]
    return _table(entries[has_terms], shares.worker[has_terms])


def lists_of(table: np.ndarray) -> list[np.ndarray]:
    """Each worker's entries [entry, word]."""
    entries = table[WORKERS:].reshape(-1, ENTRY_WORDS).astype(int)
    return np.split(entries, np.cumsum(table[: WORKERS - 1]))


def _deal(positions: np.ndarray) -> _Shares:
    """Share out the dot products, of which each kernel row has so many.

    A row's dot products are each cut into as many equal parts as makes their total a multiple of
    six. Each worker takes a run of those parts, so workers may share a dot product.
    """
    kernel_row, worker = expand(np.where(positions > 0, WORKERS, 0))
    cuts = WORKERS // np.gcd(WORKERS, positions[kernel_row])
    run_length = positions[kernel_row] * cuts // WORKERS
    start, stop = worker * run_length, (worker + 1) * run_length

    first_position = start // cuts
    run, nth = expand(ceil_div(stop, cuts) - first_position)
    position, cuts = first_position[run] + nth, cuts[run]
    return _Shares(
        worker=worker[run],
        kernel_row=kernel_row[run],
        position=position,
        cuts=cuts,
        first_cut=np.maximum(start[run] - position * cuts, 0),
        stop_cut=np.minimum(stop[run] - position * cuts, cuts),
    )


def _table(entries: np.ndarray, worker: np.ndarray) -> np.ndarray:
    """Sort each worker's entries by their outputs, and turn those outputs into steps.

    PopLibs leaves the order of ties to the C++ library. Here they stay as they were dealt.
    """
    order = np.lexsort((entries[:, OUTPUT_STEP], worker))
    entries, worker = entries[order], worker[order]
    is_same_worker = worker[1:] == worker[:-1]
    entries[1:, OUTPUT_STEP] -= np.where(is_same_worker, entries[:-1, OUTPUT_STEP], 0)
    return np.append(np.bincount(worker, minlength=WORKERS), entries).astype(np.uint16)
