"""A sparse product as work to divide: its blocks, and how they are cut into cells.

The product is `s` times the transpose of a sparse matrix, so the matrix's rows are the result's
features and its columns are summed. The columns are cut into *bands*, and the rows of each band
into *runs*, both so that the parts have about equally many blocks. A *cell* is one run of one band.
The batch is cut into *shares*, and each share has a tile for every cell. A *panel* is the part of
`s` that meets one block column.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import count_distinct
from tileflow.kernels.grids import replicas

ROW_WEIGHT = 0.25  # what it costs to clear and to sum a row, compared with multiplying a block


@dataclass(frozen=True)
class BlockPattern:
    """The non-zero blocks of a matrix, in row-major order. Sizes and places are in blocks."""

    height: int
    width: int
    row: np.ndarray  # [block]
    col: np.ndarray  # [block]
    stored_at: np.ndarray  # [block]: its place in the tensor of blocks

    @staticmethod
    def of(mask: np.ndarray, transposed: bool) -> "BlockPattern":
        """The pattern of a mask or of its transpose. Blocks are stored in the mask's own order."""
        height, width = mask.shape
        row, col = np.nonzero(mask)
        if not transposed:
            return BlockPattern(height, width, row, col, np.arange(len(row)))
        order = np.argsort(col, kind="stable")
        return BlockPattern(width, height, col[order], row[order], order)

    @cached_property
    def col_major(self) -> np.ndarray:
        """The order that sorts the blocks by column."""
        return np.argsort(self.col, kind="stable")

    @cached_property
    def sorted_col(self) -> np.ndarray:
        return np.asarray(self.col[self.col_major])

    @cached_property
    def blocks_in_col(self) -> np.ndarray:
        return np.bincount(self.col, minlength=self.width)


@dataclass(frozen=True)
class Cells:
    """A pattern cut into cells. They are numbered band by band, with the runs of all the chips."""

    runs: int  # of a band
    bands: int
    of_block: np.ndarray  # [block]: the cell that it lies in
    top: np.ndarray  # [cell]: its first block row
    height: np.ndarray  # [cell]: its block rows, with or without blocks
    blocks: np.ndarray  # [cell]
    rows: np.ndarray  # [cell]: the block rows in which it has blocks
    panels: np.ndarray  # [cell]: the block columns in which it has blocks

    def __len__(self) -> int:
        return self.runs * self.bands

    @staticmethod
    def of(pattern: BlockPattern, runs: int, bands: int) -> "Cells":
        count = runs * bands
        band = _parts_by_blocks(pattern.blocks_in_col, bands)[pattern.col]
        blocks_in_row = np.bincount(
            band * pattern.height + pattern.row, minlength=bands * pattern.height
        )
        run_of_row = _parts_by_blocks(blocks_in_row.reshape(bands, pattern.height), runs)
        cell_of_row = np.arange(bands)[:, None] * runs + run_of_row  # [band, block row]
        cell = cell_of_row[band, pattern.row]
        height = np.bincount(cell_of_row.ravel(), minlength=count)
        bottom = height.reshape(bands, runs).cumsum(axis=1).ravel()
        return Cells(
            runs=runs,
            bands=bands,
            of_block=cell,
            top=bottom - height,
            height=height,
            blocks=np.bincount(cell, minlength=count),
            rows=count_distinct(cell, pattern.row, count),
            panels=count_distinct(cell[pattern.col_major], pattern.sorted_col, count),
        )


def _parts_by_blocks(blocks: np.ndarray, parts: int) -> np.ndarray:
    """The part that each row or column goes to, given their blocks along the last axis."""
    weights = blocks + ROW_WEIGHT
    ends = weights.cumsum(axis=-1)
    middles = ends - weights / 2
    return np.asarray(middles * parts // ends[..., -1:], np.int64)


@dataclass(frozen=True)
class SparseWork:
    """A sparse product on the chips of a graph."""

    graph: Graph
    w: Tensor  # [1 or chips, blocks, block, block]
    s: Tensor  # [batch, features]
    pattern: BlockPattern
    transposed: bool  # each block is to be transposed, as the pattern already is
    width: int  # of the result
    partials: np.dtype

    @property
    def block(self) -> int:
        return self.w.shape[-1]

    @property
    def batch(self) -> int:
        return self.s.shape[0]

    @cached_property
    def batch_chips(self) -> int:
        """The chips that divide the batch."""
        return replicas(self.graph, self.batch)

    @cached_property
    def row_chips(self) -> int:
        """The chips that divide the rows. Either this or `batch_chips` is 1."""
        return min(self.graph.target.ipus // self.batch_chips, self.pattern.height)

    def cells(self, runs_on_chip: int, bands: int) -> Cells:
        return Cells.of(self.pattern, runs_on_chip * self.row_chips, bands)
