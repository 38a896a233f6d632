"""The meta-info of single elements, in PopLibs' layout of 16-bit words.

A bucket has a list of sub-groups, which a 0 ends. Each is laid out as follows:

    header     id, x part, y part, elements, own length, z, rows - 1, distance to the first record,
               the product's workers
    entries    for each of those workers: first element, its length of z, its start in z, rows - 1,
               distance to its first record
    for GradW  the number of its workers, and for each: first element, distance to its first record,
               elements to skip in that record, elements
    records    for each row: its number, its count of elements, then each element's offset

An element's offset is where its row of the dense operand [y, z] begins, in bytes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow import TileflowError
from tileflow.columns import starts, total
from tileflow.kernels.dynamic.elements.shares import Shares, gradw_shares, product_shares
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS, jit

WORD_MAX = 0xFFFF
HEADER_WORDS, ENTRY_WORDS, GRADW_ENTRY_WORDS, RECORD_WORDS = 9, 5, 4, 2

# The places of the words in a header, in the two kinds of entry and in a record.
ID, X_PART, Y_PART, ELEMENTS, LENGTH, Z, LAST_ROW, TO_RECORDS, ENTRIES = range(HEADER_WORDS)
FIRST_ELEMENT, OWN_Z, FIRST_Z, OWN_LAST_ROW, TO_RECORD = range(ENTRY_WORDS)
GRADW_FIRST_ELEMENT, GRADW_TO_RECORD, SKIPPED, OWN_ELEMENTS = range(GRADW_ENTRY_WORDS)
ROW, ROW_ELEMENTS = range(RECORD_WORDS)


def header_words(has_gradw: bool) -> int:
    """The most words that come before a sub-group's records."""
    return HEADER_WORDS + WORKERS * ENTRY_WORDS + has_gradw * (1 + WORKERS * GRADW_ENTRY_WORDS)


def record_words(elements: Any, rows: Any) -> Any:
    return RECORD_WORDS * rows + elements


@dataclass(frozen=True)
class Draft:
    """Some sub-groups, shared among the workers and ready to be written anywhere."""

    groups: SubGroups
    z: int
    itemsize: int  # of the dense operands
    row_starts: np.ndarray  # [row + 1]: the bounds of all the rows among all the elements
    group_rows: np.ndarray  # [sub-group + 1]: the bounds of the sub-groups among those rows
    product: Shares
    gradw: Shares | None

    @staticmethod
    def of(groups: SubGroups, z: int, itemsize: int, has_gradw: bool) -> "Draft":
        group_starts = starts(groups.blocks)
        opens_row = np.ones(len(groups.row) + 1, bool)
        np.not_equal(groups.row[1:], groups.row[:-1], out=opens_row[1:-1])
        opens_row[group_starts] = True
        row_starts = np.flatnonzero(opens_row)
        group_rows = np.searchsorted(row_starts, group_starts)
        product = product_shares(group_rows, row_starts, z * itemsize // VECTOR_BYTES)
        gradw = gradw_shares(groups.blocks) if has_gradw else None
        return Draft(groups, z, itemsize, row_starts, group_rows, product, gradw)

    def workers(self, shares: Shares) -> np.ndarray:
        return np.bincount(shares.group, minlength=len(self.groups.id))

    @property
    def to_gradw(self) -> np.ndarray:
        """The distance from each header to the word that counts GradW's workers."""
        return HEADER_WORDS + ENTRY_WORDS * self.workers(self.product)

    @property
    def to_records(self) -> np.ndarray:
        if self.gradw is None:
            return self.to_gradw
        return self.to_gradw + 1 + GRADW_ENTRY_WORDS * self.workers(self.gradw)

    @property
    def lengths(self) -> np.ndarray:
        """The words of each sub-group."""
        records = record_words(self.groups.blocks, np.diff(self.group_rows))
        return np.asarray(self.to_records + records)

    def write(self, meta: np.ndarray, header_at: np.ndarray) -> None:
        """Put each sub-group at its place in a flat array of words."""
        self._check_range()
        groups, records_at = self.groups, header_at + self.to_records
        header = {
            ID: groups.id,
            X_PART: groups.x_part,
            Y_PART: groups.y_part,
            ELEMENTS: groups.blocks,
            LENGTH: self.lengths,
            Z: self.z,
            LAST_ROW: np.diff(self.group_rows) - 1,
            TO_RECORDS: self.to_records,
            ENTRIES: self.workers(self.product),
        }
        _write_words(meta, header_at, header)
        self._write_product_entries(meta, header_at + HEADER_WORDS, records_at)
        if self.gradw is not None:
            self._write_gradw_entries(meta, self.gradw, header_at + self.to_gradw, records_at)

        first_row = self.group_rows[:-1]
        row_group = np.repeat(np.arange(len(first_row)), np.diff(self.group_rows))
        record_at = records_at[row_group] + self._to_record(row_group, np.arange(len(row_group)))
        meta[record_at + ROW] = groups.row[self.row_starts[:-1]]
        meta[record_at + ROW_ELEMENTS] = np.diff(self.row_starts)
        _write_offsets(meta, record_at, self.row_starts, groups.col, self.z * self.itemsize)

    def _check_range(self) -> None:
        groups = self.groups
        largest = {
            "a row's number": groups.row.max(initial=0),
            "a column's offset": int(groups.col.max(initial=0)) * self.z * self.itemsize,
            "a sub-group's length": self.lengths.max(initial=0),
            "z": self.z,
        }
        for name, value in largest.items():
            if value > WORD_MAX:
                raise TileflowError(f"{name} is {value:,}, too much for 16-bit meta-info")

    def _elements_before(self, group: np.ndarray, row: np.ndarray) -> np.ndarray:
        """How many of a sub-group's elements come before a row, which is numbered among all."""
        return np.asarray(self.row_starts[row] - self.row_starts[self.group_rows][group])

    def _to_record(self, group: np.ndarray, row: np.ndarray) -> Any:
        """The distance from a sub-group's first record to that of such a row."""
        return record_words(self._elements_before(group, row), row - self.group_rows[group])

    def _write_product_entries(
        self, meta: np.ndarray, entries_at: np.ndarray, records_at: np.ndarray
    ) -> None:
        shares, lanes = self.product, VECTOR_BYTES // self.itemsize
        entry_at = entries_at[shares.group] + ENTRY_WORDS * _worker_numbers(shares)
        row = self.group_rows[shares.group] + shares.top
        entry = {
            FIRST_ELEMENT: self._elements_before(shares.group, row),
            OWN_Z: shares.width * lanes,
            FIRST_Z: shares.left * lanes,
            OWN_LAST_ROW: shares.height - 1,
            TO_RECORD: records_at[shares.group] + self._to_record(shares.group, row) - entry_at,
        }
        _write_words(meta, entry_at, entry)

    def _write_gradw_entries(
        self, meta: np.ndarray, shares: Shares, count_at: np.ndarray, records_at: np.ndarray
    ) -> None:
        meta[count_at] = self.workers(shares)
        entry_at = count_at[shares.group] + 1 + GRADW_ENTRY_WORDS * _worker_numbers(shares)
        first = starts(self.groups.blocks)[shares.group] + shares.left
        row = np.searchsorted(self.row_starts, first, side="right") - 1
        record_at = records_at[shares.group] + self._to_record(shares.group, row)
        entry = {
            GRADW_FIRST_ELEMENT: shares.left,
            GRADW_TO_RECORD: record_at - entry_at,
            SKIPPED: first - self.row_starts[row],
            OWN_ELEMENTS: shares.width,
        }
        _write_words(meta, entry_at, entry)


def _worker_numbers(shares: Shares) -> np.ndarray:
    return np.arange(len(shares.group)) - np.searchsorted(shares.group, shares.group)


def _write_words(meta: np.ndarray, at: np.ndarray, words: dict[int, Any]) -> None:
    for place, values in words.items():
        meta[at + place] = values


@jit
def _write_offsets(
    meta: np.ndarray, record_at: np.ndarray, row_starts: np.ndarray, col: np.ndarray, pitch: int
) -> None:
    for row in range(len(record_at)):
        offsets_at = record_at[row] + RECORD_WORDS - row_starts[row]
        for element in range(row_starts[row], row_starts[row + 1]):
            meta[offsets_at + element] = col[element] * pitch


def encode(draft: Draft, buckets: int, words: int) -> np.ndarray:
    """The meta-info [buckets, words]."""
    bucket, lengths = draft.groups.bucket, draft.lengths
    used = total(bucket, lengths, buckets)
    if used.max(initial=0) >= words:
        raise TileflowError(f"a bucket needs {used.max() + 1:,} words of meta-info, not {words:,}")
    meta = np.zeros(buckets * words, np.uint16)
    draft.write(meta, bucket * words + starts(lengths)[:-1] - starts(used)[bucket])
    return meta.reshape(buckets, words)


class Listing(NamedTuple):
    """The sub-groups of some buckets, in order."""

    bucket: np.ndarray
    header_at: np.ndarray
    first_value: np.ndarray  # within its bucket


def listing(meta: np.ndarray, bucket_at: np.ndarray, words: np.ndarray) -> Listing:
    """Follow the lists that begin at these places of a flat array, each within so many words."""
    return Listing(*_follow_lists(meta, bucket_at, words))


@jit
def _follow_lists(meta: np.ndarray, bucket_at: np.ndarray, words: np.ndarray) -> np.ndarray:
    found = np.empty((3, len(bucket_at) + 1), np.int64)
    count = 0
    for bucket in range(len(bucket_at)):
        at, end, values = bucket_at[bucket], bucket_at[bucket] + words[bucket], 0
        while at + HEADER_WORDS <= end and meta[at + ID]:
            if not HEADER_WORDS < meta[at + LENGTH] <= end - at:
                raise ValueError("a sub-group's length does not fit its bucket")
            if count == found.shape[1]:
                found = np.hstack((found, found))
            found[0, count], found[1, count], found[2, count] = bucket, at, values
            count += 1
            values += meta[at + ELEMENTS]
            at += meta[at + LENGTH]
    return found[:, :count]


def header(meta: np.ndarray, header_at: np.ndarray, word: int) -> np.ndarray:
    """One word of each of these headers."""
    return meta[header_at + word].astype(np.int64)


def whole_listing(meta: np.ndarray) -> Listing:
    """The sub-groups of all the buckets of an array [buckets, words]."""
    buckets, words = meta.shape
    return listing(meta.ravel(), np.arange(buckets) * words, np.full(buckets, words))


def decode(meta: np.ndarray, itemsize: int) -> SubGroups:
    listed, flat = whole_listing(meta), meta.ravel()
    words = (header(flat, listed.header_at, word) for word in (ID, X_PART, Y_PART, ELEMENTS))
    ids, x_part, y_part, elements = words
    row, col = places(flat, listed.header_at, itemsize)
    return SubGroups(listed.bucket, ids, x_part, y_part, elements, row, col)


def places(meta: np.ndarray, header_at: np.ndarray, itemsize: int) -> np.ndarray:
    """The rows and the columns [2, element] of the elements of these sub-groups."""
    found = np.empty((2, header(meta, header_at, ELEMENTS).sum()), np.int64)
    _read_records(meta, header_at, itemsize, found[0], found[1])
    return found


@jit
def _read_records(
    meta: np.ndarray, header_at: np.ndarray, itemsize: int, row: np.ndarray, col: np.ndarray
) -> None:
    done = 0
    for at in header_at:
        record_at, pitch = at + meta[at + TO_RECORDS], meta[at + Z] * itemsize
        for _ in range(meta[at + LAST_ROW] + 1):
            for nth in range(meta[record_at + ROW_ELEMENTS]):
                row[done] = meta[record_at + ROW]
                col[done] = meta[record_at + RECORD_WORDS + nth] // pitch
                done += 1
            record_at += RECORD_WORDS + meta[record_at + ROW_ELEMENTS]
