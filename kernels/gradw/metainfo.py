"""GradW's meta-info, in PopLibs' layout: a list of 16-bit words that tells each worker its blocks.

Each vertex has one sub-group:

    header    id, x partition, y partition, elements of R, own length, rows - 1, workers
    entries   for each worker: first element of R, distance to its first record, blocks to skip
              in that record, blocks
    records   for each block row: x0, blocks - 1, then the y0 of each block
    0         ends the list

x0 and y0 are the offsets of a block's columns in the tile's own Q and S, in elements.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tileflow import Field
from tileflow.columns import ceil_div, expand, starts
from tileflow.numerics import WORKERS, jit

WORD_MAX = 0xFFFF
HEADER_WORDS, ENTRY_WORDS, RECORD_WORDS = 7, 4, 2  # a record has a further word for each block

# The places of the words in a header, in an entry and in a record.
ID, X_PARTITION, Y_PARTITION, ELEMENTS, LENGTH, LAST_ROW, BUSY_WORKERS = range(HEADER_WORDS)
FIRST_ELEMENT, TO_RECORD, SKIPPED_BLOCKS, BLOCKS = range(ENTRY_WORDS)
X0, LAST_BLOCK = range(RECORD_WORDS)


class Work(NamedTuple):
    """Decoded meta-info: columns with a row for each block, in the order of the workers' work."""

    vertex: np.ndarray
    worker: np.ndarray  # of the vertex's six
    element: np.ndarray  # at which the block begins in the vertex's R
    q_panel: np.ndarray  # among the vertex's own
    s_panel: np.ndarray
    opens_row: np.ndarray  # whether the worker enters a block row with this block


@cache
def worker_runs(blocks: int) -> tuple[tuple[int, int], ...]:
    """The first block and the count of each worker that has work, as PopLibs deals them.

    It makes runs of a sixth, rounded up, with the rest on the last. Then it halves the longest run
    until all six workers have one, so the workers' order is not that of the blocks.
    """
    sixth = ceil_div(blocks, WORKERS)
    runs = [(first, sixth) for first in range(0, blocks - sixth + 1, sixth)]
    runs[-1] = runs[-1][0], sixth + blocks % sixth
    while len(runs) < min(WORKERS, blocks):
        (first, count), *others = sorted(runs, key=lambda run: -run[1])
        kept = ceil_div(count, 2)
        runs = [(first + kept, count - kept), *others, (first, kept)]
    return tuple(runs)


def words(blocks: Any, rows: Any) -> Any:
    """The length of one vertex's meta-info, for so many blocks in so many block rows."""
    entries = ENTRY_WORDS * np.minimum(blocks, WORKERS)
    return HEADER_WORDS + entries + RECORD_WORDS * rows + blocks + 1


def header(meta: Field, word: int) -> np.ndarray:
    """One word of each vertex's header."""
    return meta.data[meta.offset + word].astype(np.int64)


def encode(blocks: np.ndarray, x0: np.ndarray, y0: np.ndarray, side: int) -> Field:
    """The meta-info of vertices that have `blocks[k]` blocks each, listed in row-major order.

    The caller keeps `blocks`, `x0` and `y0` within what a word can hold.
    """
    vertex, nth = expand(blocks)
    opens_row = (nth == 0) | (x0 != np.roll(x0, 1))
    row = np.cumsum(opens_row) - 1  # of each block, numbered through all the vertices
    rows = np.bincount(vertex[opens_row], minlength=len(blocks))
    workers = np.minimum(blocks, WORKERS)
    length = words(blocks, rows)
    header_at = starts(length)[:-1]
    meta = np.zeros(length.sum(), np.int64)

    meta[header_at + ID] = 1
    meta[header_at + ELEMENTS] = blocks * side**2
    meta[header_at + LENGTH] = length - 1
    meta[header_at + LAST_ROW] = rows - 1
    meta[header_at + BUSY_WORKERS] = workers

    first_record_at = header_at + HEADER_WORDS + ENTRY_WORDS * workers
    records_so_far = row - starts(rows)[vertex] + 1
    y0_at = first_record_at[vertex] + RECORD_WORDS * records_so_far + nth
    record_at = y0_at[opens_row] - RECORD_WORDS
    meta[record_at + X0] = x0[opens_row]
    meta[record_at + LAST_BLOCK] = np.bincount(row) - 1
    meta[y0_at] = y0

    _write_entries(meta, header_at, blocks, record_at[row], y0_at, side)
    return Field.table(meta.astype(np.uint16), length)


def _write_entries(
    meta: np.ndarray,
    header_at: np.ndarray,
    blocks: np.ndarray,
    record_at: np.ndarray,
    y0_at: np.ndarray,
    side: int,
) -> None:
    """Point each worker at its first block. `record_at` and `y0_at` have a row for each block."""
    vertex, worker = expand(np.minimum(blocks, WORKERS))
    first, count = _runs(blocks[vertex], worker)
    leading = starts(blocks)[vertex] + first
    entry_at = header_at[vertex] + HEADER_WORDS + ENTRY_WORDS * worker
    meta[entry_at + FIRST_ELEMENT] = first * side**2
    meta[entry_at + TO_RECORD] = record_at[leading] - entry_at
    meta[entry_at + SKIPPED_BLOCKS] = y0_at[leading] - record_at[leading] - RECORD_WORDS
    meta[entry_at + BLOCKS] = count


def _runs(blocks: np.ndarray, worker: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`worker_runs` for columns: the first block and the count of each of these workers."""
    sizes, size_number = np.unique(blocks, return_inverse=True)
    runs = np.zeros((len(sizes), WORKERS, 2), np.int64)
    for number, size in enumerate(sizes.tolist()):
        runs[number, : min(size, WORKERS)] = worker_runs(size)
    return runs[size_number, worker, 0], runs[size_number, worker, 1]


def decode(meta: Field, side: int) -> Work:
    """Walk the meta-info as the workers do."""
    blocks = int(header(meta, ELEMENTS).sum()) // side**2
    vertex, worker, element, q_panel, s_panel = np.empty((5, blocks), np.int64)
    work = Work(vertex, worker, element, q_panel, s_panel, opens_row=np.empty(blocks, bool))
    _walk(meta.data, meta.offset, side, work)
    return work


@jit
def _walk(meta: np.ndarray, header_at: np.ndarray, side: int, work: Work) -> None:
    done = 0
    for vertex in range(len(header_at)):
        for worker in range(meta[header_at[vertex] + BUSY_WORKERS]):
            entry_at = header_at[vertex] + HEADER_WORDS + ENTRY_WORDS * worker
            record_at = entry_at + meta[entry_at + TO_RECORD]
            nth_in_row = np.int64(meta[entry_at + SKIPPED_BLOCKS]).item()
            for nth in range(meta[entry_at + BLOCKS]):
                if nth_in_row > meta[record_at + LAST_BLOCK]:
                    record_at += RECORD_WORDS + nth_in_row
                    nth_in_row = 0
                work.vertex[done] = vertex
                work.worker[done] = worker
                work.element[done] = meta[entry_at + FIRST_ELEMENT] + nth * side**2
                work.q_panel[done] = meta[record_at + X0] // side
                work.s_panel[done] = meta[record_at + RECORD_WORDS + nth_in_row] // side
                work.opens_row[done] = nth == 0 or nth_in_row == 0
                done += 1
                nth_in_row += 1
