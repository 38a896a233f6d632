"""The table that tells a vertex of a sparse product where its blocks belong.

For each block, in row-major order, it has two 16-bit words: the block row within the vertex's
result, and the number of the vertex's panel that the block multiplies.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Field, Vertices
from tileflow.columns import expand, starts

WORD = np.dtype(np.uint16)
WORDS_PER_BLOCK = 2
BYTES_PER_BLOCK = WORDS_PER_BLOCK * WORD.itemsize
MOST_LINES = 2**16  # the block rows, or the panels, that a word can tell apart


def encode(row: np.ndarray, panel: np.ndarray, blocks: np.ndarray, cell: np.ndarray) -> Field:
    """The field for vertices that each work on a `cell`, given the count of `blocks` in every cell.

    `row` and `panel` have an entry for each block, in order of cell.
    """
    table = np.column_stack([row, panel]).ravel().astype(WORD)
    words = WORDS_PER_BLOCK * blocks
    return Field.table(table, size=words[cell], offset=starts(words)[cell])


@dataclass(frozen=True)
class VertexBlocks:
    """The blocks of some vertices, with a row for each, in the order in which they are used."""

    vertex: np.ndarray
    row: np.ndarray
    panel: np.ndarray
    opens_row: np.ndarray  # it is its vertex's first block in that row


def decode(vertices: Vertices) -> VertexBlocks:
    meta = vertices["meta"]
    vertex, nth = expand(meta.shape[:, 0] // WORDS_PER_BLOCK)
    first_word = meta.offset[vertex] + WORDS_PER_BLOCK * nth
    row = meta.data[first_word].astype(np.int64)
    panel = meta.data[first_word + 1].astype(np.int64)
    return VertexBlocks(vertex, row, panel, opens_row=(nth == 0) | (row != np.roll(row, 1)))
