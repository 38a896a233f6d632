"""The table that tells a vertex of an element-wise sparse product what to multiply.

It is laid out as PopLibs' codelets read it. First comes a `Header` for each of the six workers.
Then each row of the result has a word with its count of elements, less one for halves, and a word
for each element with the offset in bytes of the row of `x` that the element multiplies.

Two things go beyond PopLibs, and make the cost an estimate. A row of halves may have no elements.
And if any number is too large for 16 bits, all the words have 32.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow import Field
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

WORD, WIDE_WORD = np.dtype(np.uint16), np.dtype(np.uint32)
WORD_LIMIT = 2**16 - 1  # numbers stay below this, which is the count of an empty row of halves
SPLIT_Z_MULTIPLE = 8  # few rows are shared by two workers each, if z is a multiple of this


class Header(NamedTuple):
    """What each worker does. The fields are [table, worker], in the order of their words."""

    rows: Any
    first_word: Any  # of its first row, from the start of the table
    first_weight: Any
    z: Any
    first_z: Any
    first_row: Any


HEADER_WORDS = WORKERS * len(Header._fields)


@dataclass(frozen=True)
class CellRows:
    """The non-zero elements of some *cells*, each of which is the matrix of one or more vertices.

    The cells follow one another, and each lists its elements row by row.
    """

    rows: np.ndarray  # [cell]
    lengths: np.ndarray  # [row]: its count of elements
    feature: np.ndarray  # [element]: the row of its vertex's `x` that it multiplies


def padded_z(z: Any, dtype: np.dtype) -> Any:
    """The length of a row on the tile, which is a whole number of vectors."""
    lanes = VECTOR_BYTES // dtype.itemsize
    return ceil_div(z, lanes) * lanes


def table_words(rows: Any, elements: Any) -> Any:
    return HEADER_WORDS + rows + elements


def widest_z(features: Any, dtype: np.dtype) -> Any:
    """The largest z at which 16 bits can address so many rows of `x`. It may be 0."""
    vectors = WORD_LIMIT // (np.maximum(features - 1, 1) * VECTOR_BYTES)
    return vectors * (VECTOR_BYTES // dtype.itemsize)


def halves_of_z(rows: Any, z: Any) -> Any:
    """Whether the workers form two teams, each of which takes half of z through all the rows."""
    return (rows <= WORKERS // 2) & (z % SPLIT_Z_MULTIPLE == 0)


def encode(cells: CellRows, z: Any, dtype: np.dtype, cell: np.ndarray | None = None) -> Field:
    """The field `meta` for vertices that each work on a `cell`, or by default on one each.

    `z` is one number, or one for each cell. A table also serves vertices whose z is smaller.
    """
    z = padded_z(np.broadcast_to(z, cells.rows.shape), dtype)
    first_row, first_element = starts(cells.rows), starts(cells.lengths)
    elements = np.diff(first_element[first_row])
    words = table_words(cells.rows, elements)
    first_word = starts(words)
    offsets = cells.feature * np.repeat(z * dtype.itemsize, elements)
    largest = max(words.max(initial=0), z.max(initial=0), offsets.max(initial=0))
    table = np.empty(first_word[-1], WORD if largest < WORD_LIMIT else WIDE_WORD)

    header_at = first_word[:-1, None] + np.arange(HEADER_WORDS)
    table[header_at] = np.stack(_headers(cells, z), axis=-1).reshape(header_at.shape)
    cell_of_row, _ = expand(cells.rows)
    count_at = (cell_of_row + 1) * HEADER_WORDS + np.arange(len(cell_of_row)) + first_element[:-1]
    table[count_at] = cells.lengths - (dtype == np.float16)
    is_offset = np.ones(len(table), bool)
    is_offset[header_at] = is_offset[count_at] = False
    table[is_offset] = offsets

    chosen = slice(None) if cell is None else cell
    return Field.table(table, size=words[chosen], offset=first_word[:-1][chosen])


def _headers(cells: CellRows, z: np.ndarray) -> Header:
    teams = np.where(halves_of_z(cells.rows, z), 2, 1)
    bounds = _row_bounds(cells, teams)
    team, member = np.divmod(np.arange(WORKERS), WORKERS // teams[:, None])
    start, stop = (np.take_along_axis(bounds, member + end, axis=1) for end in (0, 1))
    first_element = starts(cells.lengths)
    first_row = start - bounds[:, :1]
    first_weight = first_element[start] - first_element[bounds[:, :1]]
    team_z = np.broadcast_to((z // teams)[:, None], start.shape)
    return Header(
        rows=stop - start,
        first_word=table_words(first_row, first_weight),
        first_weight=first_weight,
        z=team_z,
        first_z=team * team_z,
        first_row=first_row,
    )


def _row_bounds(cells: CellRows, teams: np.ndarray) -> np.ndarray:
    """The bounds [cell, 7] of the rows of a team's members, counted through all the cells.

    Each member in turn takes rows until it has at least an even share of the elements, so the last
    ones may get few or none. If one team has a member for every row, they take one each.
    """
    work_before = starts(np.maximum(cells.lengths, 1))
    first_row = starts(cells.rows)
    share = ceil_div(np.diff(work_before[first_row]), WORKERS // teams)
    share = np.where((teams == 1) & (cells.rows <= WORKERS), 1, share)
    bounds = [first_row[:-1]]
    for _ in range(WORKERS):
        enough = np.searchsorted(work_before, work_before[bounds[-1]] + share)
        bounds.append(np.minimum(enough, first_row[1:]))
    return np.column_stack(bounds)


def decode_headers(meta: Field) -> Header:
    words = meta.data[meta.offset[:, None] + np.arange(HEADER_WORDS)].astype(np.int64)
    return Header(*np.moveaxis(words.reshape(len(words), WORKERS, -1), -1, 0).copy())


def worker_elements(meta: Field, header: Header) -> np.ndarray:
    """The elements [vertex, worker] in each worker's rows, which end where the next one's begin."""
    ends_table = header.first_row + header.rows == (header.first_row + header.rows)[:, -1:]
    stop_word = np.where(ends_table, meta.shape, np.roll(header.first_word, -1, axis=1))
    return np.asarray(stop_word - header.first_word - header.rows)


def suits_poplibs(meta: Field) -> bool:
    """Whether PopLibs' codelets could read all these tables."""
    return meta.data.dtype == WORD and bool(meta.data.max(initial=0) < WORD_LIMIT)
