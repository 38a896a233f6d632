"""PopLibs' meta-info for blocks: lists of 16-bit words that say where the blocks belong.

A list describes one *bucket* of blocks. It has any number of *sub-groups*, and then a 0. A vertex
works on the sub-groups that have its id. Each of them has:

    header    id, x partition, y partition, elements of R, own length, rows - 1, workers
    entries   for each worker: first element of R, distance to its first record, blocks to skip
              in that record, blocks
    records   for each block row: x0, blocks - 1, then the y0 of each block

x0 and y0 are the offsets of a block's columns in the tile's own Q and S, in elements. Only the
vector GradW codelets read the entries, so a layer without those may leave them out. When the
pattern is known to the planner, each vertex has one sub-group, with the id `SOLE_ID`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tileflow import Field, TileflowError
from tileflow.columns import ceil_div, expand, starts, total
from tileflow.numerics import WORKERS, inline, jit

WORD_MAX = 0xFFFF
SOLE_ID = 1
_ANY_ID = -1
_WALK_COLUMNS = 5  # the first so many of `Matches` are noted as the headers are walked
HEADER_WORDS, ENTRY_WORDS, RECORD_WORDS = 7, 4, 2  # a record has a further word for each block

# The places of the words in a header, in an entry and in a record.
ID, X_PARTITION, Y_PARTITION, ELEMENTS, LENGTH, LAST_ROW, BUSY_WORKERS = range(HEADER_WORDS)
FIRST_ELEMENT, TO_RECORD, SKIPPED_BLOCKS, BLOCKS = range(ENTRY_WORDS)
X0, LAST_BLOCK = range(RECORD_WORDS)


class Matches(NamedTuple):
    """The sub-groups that some vertices work on, in order. The columns have a row for each."""

    vertex: np.ndarray
    bucket: np.ndarray  # among the vertex's own
    passed: np.ndarray  # the sub-groups that the vertex meets before this one, in all its buckets
    header_at: np.ndarray  # in the field's data
    element: np.ndarray  # at which its values begin in its bucket
    blocks: np.ndarray
    rows: np.ndarray
    walked: np.ndarray  # [vertex]: all the sub-groups that it meets, whatever their ids


class Blocks(NamedTuple):
    """The blocks of some matches, with a row for each, in the order in which they are stored."""

    match: np.ndarray
    element: np.ndarray  # at which the block begins in its bucket
    row: np.ndarray  # x0, in blocks
    col: np.ndarray  # y0, in blocks


class Work(NamedTuple):
    """The blocks of some matches, with a row for each, in the order of the workers' entries."""

    match: np.ndarray
    worker: np.ndarray  # of the vertex's six
    element: np.ndarray  # at which the block begins in its bucket
    row: np.ndarray  # x0, in blocks
    col: np.ndarray  # y0, in blocks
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


def runs_of(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`worker_runs` for a column: the first item and the length of each run, as [count, 6].

    A worker without work has an empty run at the end.
    """
    sizes, size_number = np.unique(counts, return_inverse=True)
    runs = np.zeros((len(sizes), WORKERS, 2), np.int64)
    for number, size in enumerate(sizes.tolist()):
        busy = worker_runs(size) if size else ()
        runs[number] = busy + ((size, 0),) * (WORKERS - len(busy))
    return runs[size_number, :, 0], runs[size_number, :, 1]


def group_words(blocks: Any, rows: Any, entries: Any) -> Any:
    """The length of a sub-group with so many blocks, block rows and workers' entries."""
    return HEADER_WORDS + ENTRY_WORDS * entries + RECORD_WORDS * rows + blocks


def words(blocks: Any, rows: Any) -> Any:
    """The length of a list that has one sub-group, with its entries."""
    return group_words(blocks, rows, np.minimum(blocks, WORKERS)) + 1


class Layout(NamedTuple):
    """Sub-groups that are ready to be written, once it is known where each of them begins."""

    side: int
    blocks: np.ndarray  # [sub-group]
    rows: np.ndarray  # [sub-group]
    entries: np.ndarray  # [sub-group]
    x0: np.ndarray  # [block], in order of sub-group and then row-major
    y0: np.ndarray  # [block]
    opens_row: np.ndarray  # [block]

    @property
    def length(self) -> np.ndarray:
        return np.asarray(group_words(self.blocks, self.rows, self.entries))


def lay_out(
    blocks: np.ndarray, x0: np.ndarray, y0: np.ndarray, side: int, has_entries: bool
) -> Layout:
    """Sub-groups of `blocks[k]` blocks each. None may be empty."""
    first_block = starts(blocks)
    opens_row = x0 != np.roll(x0, 1)
    opens_row[first_block[:-1]] = True
    rows = np.diff(starts(opens_row)[first_block])
    entries = np.minimum(blocks, WORKERS) * has_entries
    return Layout(side, blocks, rows, entries, x0, y0, opens_row)


def write(meta: np.ndarray, header_at: np.ndarray, layout: Layout) -> None:
    """Write all of the sub-groups but their ids and partitions."""
    meta[header_at + ELEMENTS] = layout.blocks * layout.side**2
    meta[header_at + LENGTH] = layout.length
    meta[header_at + LAST_ROW] = layout.rows - 1
    meta[header_at + BUSY_WORKERS] = layout.entries

    # Rows and blocks are numbered through all the sub-groups, so each takes off those before it.
    first_record_at = header_at + HEADER_WORDS + ENTRY_WORDS * layout.entries
    earlier_words = RECORD_WORDS * starts(layout.rows)[:-1] + starts(layout.blocks)[:-1]
    row, block = np.cumsum(layout.opens_row) - 1, np.arange(len(layout.y0))
    origin = np.repeat(first_record_at - earlier_words, layout.blocks)
    y0_at = origin + RECORD_WORDS * (row + 1) + block
    opener = np.flatnonzero(layout.opens_row)
    record_at = y0_at[opener] - RECORD_WORDS
    meta[record_at + X0] = layout.x0[opener]
    meta[record_at + LAST_BLOCK] = np.diff(opener, append=len(block)) - 1
    meta[y0_at] = layout.y0
    _write_entries(meta, header_at, layout, record_at[row], y0_at)


def _write_entries(
    meta: np.ndarray,
    header_at: np.ndarray,
    layout: Layout,
    record_at: np.ndarray,
    y0_at: np.ndarray,
) -> None:
    """Point each worker at its first block. `record_at` and `y0_at` have a row for each block."""
    group, worker = expand(layout.entries)
    first, count = (column[group, worker] for column in runs_of(layout.blocks))
    leading = starts(layout.blocks)[group] + first
    entry_at = header_at[group] + HEADER_WORDS + ENTRY_WORDS * worker
    meta[entry_at + FIRST_ELEMENT] = first * layout.side**2
    meta[entry_at + TO_RECORD] = record_at[leading] - entry_at
    meta[entry_at + SKIPPED_BLOCKS] = y0_at[leading] - record_at[leading] - RECORD_WORDS
    meta[entry_at + BLOCKS] = count


def encode(blocks: np.ndarray, x0: np.ndarray, y0: np.ndarray, side: int) -> Field:
    """The meta-info of vertices with one sub-group each, of `blocks[k]` in row-major order.

    The caller keeps `blocks`, `x0` and `y0` within what a word can hold.
    """
    layout = lay_out(blocks, x0, y0, side, has_entries=True)
    length = layout.length + 1
    header_at = starts(length)[:-1]
    meta = np.zeros(length.sum(), np.uint16)
    meta[header_at + ID] = SOLE_ID
    write(meta, header_at, layout)
    return Field.table(meta, length)


def find(meta: Field, side: int, ids: Any = None) -> Matches:
    """Walk each vertex's lists, [buckets, words] or just [words], as its supervisor does.

    Without `ids`, every sub-group matches.
    """
    wanted = np.full(len(meta.offset), _ANY_ID if ids is None else ids, np.int64)
    lists = np.column_stack([meta.offset, meta.shape[:, :-1].prod(axis=1), meta.shape[:, -1]])
    walked = np.empty(len(lists), np.int64)
    found = np.empty((_WALK_COLUMNS, len(lists)), np.int64)
    count = _walk_headers(meta.data, lists, wanted, side, walked, found)
    if count < 0:
        raise TileflowError("the meta-info has a sub-group whose header does not fit its bucket")
    if count > len(lists):
        found = np.empty((_WALK_COLUMNS, count), np.int64)
        _walk_headers(meta.data, lists, wanted, side, walked, found)
    vertex, bucket, passed, header_at, element = found[:, :count]
    blocks = meta.data[header_at + ELEMENTS].astype(np.int64) // side**2
    rows = meta.data[header_at + LAST_ROW].astype(np.int64) + 1
    return Matches(vertex, bucket, passed, header_at, element, blocks, rows, walked)


@jit
def _walk_headers(
    meta: np.ndarray,
    lists: np.ndarray,
    wanted: np.ndarray,
    side: int,
    walked: np.ndarray,
    found: np.ndarray,
) -> int:
    """Count the matches, and note as many as `found` has room for. A broken header gives -1."""
    count = 0
    for vertex in range(len(lists)):
        first_word, buckets, size = lists[vertex]
        passed, matches_any = 0, wanted[vertex] == _ANY_ID
        for bucket in range(buckets):
            at, element = first_word + bucket * size, 0
            end = at + size
            while at < end and meta[at + ID] != 0:
                if not _is_sound(meta, at, end, side):
                    return -1
                if matches_any or meta[at + ID] == wanted[vertex]:
                    if count < found.shape[1]:
                        for column, value in enumerate((vertex, bucket, passed, at, element)):
                            found[column, count] = value
                    count += 1
                passed += 1
                element += meta[at + ELEMENTS]
                at += meta[at + LENGTH]
        walked[vertex] = passed
    return count


@inline
def _is_sound(meta: np.ndarray, at: int, end: int, side: int) -> bool:
    """Whether a header agrees with its own length, and that ends within the list."""
    if at + HEADER_WORDS > end or at + meta[at + LENGTH] > end:
        return False
    entry_words = ENTRY_WORDS * meta[at + BUSY_WORKERS]
    record_words = RECORD_WORDS * (meta[at + LAST_ROW] + 1)
    blocks = meta[at + LENGTH] - HEADER_WORDS - entry_words - record_words
    return bool(blocks * side * side == meta[at + ELEMENTS])


def by_vertex(matches: Matches, amounts: Any) -> np.ndarray:
    """The sum of an amount over each vertex's matches."""
    return total(matches.vertex, amounts, len(matches.walked))


def list_blocks(meta: Field, side: int, matches: Matches) -> Blocks:
    """Walk the records, as the supervisor of an AMP codelet does."""
    blocks = Blocks(*np.empty((len(Blocks._fields), matches.blocks.sum()), np.int64))
    _walk_records(meta.data, side, matches, blocks)
    return blocks


@jit
def _walk_records(meta: np.ndarray, side: int, matches: Matches, blocks: Blocks) -> None:
    done = 0
    for match, header_at in enumerate(matches.header_at):
        record_at = header_at + HEADER_WORDS + ENTRY_WORDS * meta[header_at + BUSY_WORKERS]
        nth_in_row = 0
        for nth in range(matches.blocks[match]):
            if nth_in_row > meta[record_at + LAST_BLOCK]:
                record_at += RECORD_WORDS + nth_in_row
                nth_in_row = 0
            blocks.match[done] = match
            blocks.element[done] = matches.element[match] + nth * side**2
            blocks.row[done] = meta[record_at + X0] // side
            blocks.col[done] = meta[record_at + RECORD_WORDS + nth_in_row] // side
            done += 1
            nth_in_row += 1


def list_work(meta: Field, side: int, matches: Matches) -> Work:
    """Walk the entries and their records, as the workers of a vector codelet do."""
    count = matches.blocks.sum()
    match, worker, element, row, col = np.empty((5, count), np.int64)
    work = Work(match, worker, element, row, col, opens_row=np.empty(count, bool))
    if not _walk_entries(meta.data, side, matches, work):
        raise TileflowError("the meta-info does not deal a sub-group's blocks to GradW's workers")
    return work


@jit
def _walk_entries(meta: np.ndarray, side: int, matches: Matches, work: Work) -> bool:
    """It says whether the entries have as many blocks as the headers."""
    done = 0
    for match, header_at in enumerate(matches.header_at):
        for worker in range(meta[header_at + BUSY_WORKERS]):
            entry_at = header_at + HEADER_WORDS + ENTRY_WORDS * worker
            if done + meta[entry_at + BLOCKS] > len(work.match):
                return False
            record_at = entry_at + meta[entry_at + TO_RECORD]
            first_element = matches.element[match] + meta[entry_at + FIRST_ELEMENT]
            nth_in_row = np.int64(meta[entry_at + SKIPPED_BLOCKS]).item()
            for nth in range(meta[entry_at + BLOCKS]):
                if nth_in_row > meta[record_at + LAST_BLOCK]:
                    record_at += RECORD_WORDS + nth_in_row
                    nth_in_row = 0
                work.match[done] = match
                work.worker[done] = worker
                work.element[done] = first_element + nth * side**2
                work.row[done] = meta[record_at + X0] // side
                work.col[done] = meta[record_at + RECORD_WORDS + nth_in_row] // side
                work.opens_row[done] = nth == 0 or nth_in_row == 0
                done += 1
                nth_in_row += 1
    return done == len(work.match)


def locate_panels(
    field: Field, vertex: np.ndarray, panel: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The region of Q or S that has each of these block rows or columns, and its place in that.

    A vertex has either a region for each of them, or one region for all.
    """
    has_one_region = np.diff(field.first)[vertex] == 1
    within = np.where(has_one_region, panel, 0)
    return field.first[vertex] + panel - within, within
