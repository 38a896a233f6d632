"""A sparse product as work to divide: its blocks, and how they are cut into cells.

The product is `s` times the transpose of a sparse matrix, so the matrix's rows are the result's
features and its columns are summed. The columns are cut into *bands*, and the rows of each band
into *runs*, both so that the parts have about equally many blocks. A *cell* is one run of one band.
The batch is cut into *shares*, and each share has a tile for every cell. A *panel* is the part of
`s` that meets one block column.

Chips that share the matrix first cut it into a grid of whole rows and columns, in the same way.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import count_distinct
from tileflow.kernels.chips import ChipCut, Uses
from tileflow.kernels.grids import replicas

ROW_WEIGHT = 0.25  # what it costs to clear and to sum a row, compared with multiplying a block
COLS, ROWS = range(2)  # the axes of the cut among the chips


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

    @cached_property
    def blocks_in_row(self) -> np.ndarray:
        return np.bincount(self.row, minlength=self.height)


@dataclass(frozen=True)
class Sections:
    """A pattern cut into a grid of *sections*, each of which is cut into cells by itself."""

    down: int
    across: int
    of_row: np.ndarray  # [block row]: the part of the rows that it is in
    of_col: np.ndarray
    blocks_in_col: np.ndarray  # [part of the rows, block column]

    @staticmethod
    def of(pattern: BlockPattern, down: int, across: int) -> "Sections":
        of_row = _parts_by_blocks(pattern.blocks_in_row, np.zeros(pattern.height, np.int64), down)
        of_col = _parts_by_blocks(pattern.blocks_in_col, np.zeros(pattern.width, np.int64), across)
        blocks_in_col = np.bincount(
            of_row[pattern.row] * pattern.width + pattern.col, minlength=down * pattern.width
        )
        return Sections(down, across, of_row, of_col, blocks_in_col.reshape(down, pattern.width))


@dataclass(frozen=True)
class Cells:
    """A pattern cut into cells. They are numbered band by band, through all the sections."""

    runs: int  # of a band, in all the sections
    bands: int  # likewise
    of_block: np.ndarray  # [block]: the cell that it lies in
    top: np.ndarray  # [cell]: its first block row
    height: np.ndarray  # [cell]: its block rows, with or without blocks
    blocks: np.ndarray  # [cell]
    rows: np.ndarray  # [cell]: the block rows in which it has blocks
    panels: np.ndarray  # [cell]: the block columns in which it has blocks

    def __len__(self) -> int:
        return self.runs * self.bands

    @staticmethod
    def of(pattern: BlockPattern, sections: Sections, runs_each: int, bands_each: int) -> "Cells":
        runs, bands = runs_each * sections.down, bands_each * sections.across
        count = runs * bands
        band_of_col = _parts_by_blocks(sections.blocks_in_col, sections.of_col, bands_each)
        band = band_of_col[sections.of_row[pattern.row], pattern.col]
        blocks_in_row = np.bincount(
            band * pattern.height + pattern.row, minlength=bands * pattern.height
        ).reshape(bands, pattern.height)
        run_of_row = _parts_by_blocks(blocks_in_row, sections.of_row, runs_each)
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


def _parts_by_blocks(blocks: np.ndarray, group: np.ndarray, parts: int) -> np.ndarray:
    """The part that each row or column goes to, given their blocks along the last axis.

    They are in ascending groups. Each is cut into so many parts, which are numbered through all.
    """
    weights = blocks + ROW_WEIGHT
    ends = weights.cumsum(axis=-1)
    if not group[-1]:
        return np.asarray((ends - weights / 2) * parts // ends[..., -1:], np.int64)
    group_start = (ends - weights)[..., np.searchsorted(group, group)]
    group_end = ends[..., np.searchsorted(group, group, "right") - 1]
    within = (ends - weights / 2 - group_start) * parts // (group_end - group_start)
    return np.asarray(group * parts + within, np.int64)


@dataclass(frozen=True)
class ProductWork:
    """A sparse product on the chips of a graph, whatever the size of its blocks."""

    graph: Graph
    w: Tensor  # [1 or chips, blocks, block, block]
    s: Tensor  # [batch, features]
    transposed: bool  # the matrix is the transpose of the one that `w` has
    width: int  # of the result
    partials: np.dtype
    cut: ChipCut  # of the columns and the rows. It has one chip if the chips divide the batch.

    @property
    def name(self) -> str:
        return "sparse matmul (transposed)" if self.transposed else "sparse matmul"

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

    @property
    def row_chips(self) -> int:
        return self.cut.parts[ROWS]

    @property
    def col_chips(self) -> int:
        return self.cut.parts[COLS]


@dataclass(frozen=True)
class SparseWork(ProductWork):
    """A product with blocks for the AMP unit."""

    pattern: BlockPattern  # which is already transposed, if the product is
    # With a pinned partition, the chips take equal counts of the runs of each band instead.
    has_sections: bool

    @cached_property
    def sections(self) -> Sections:
        return Sections.of(self.pattern, self.row_chips if self.has_sections else 1, self.col_chips)

    def cells(self, runs_on_chip: int, bands_on_chip: int) -> Cells:
        runs_each = runs_on_chip * self.row_chips // self.sections.down
        return Cells.of(self.pattern, self.sections, runs_each, bands_on_chip)

    @cached_property
    def chip_of_block(self) -> np.ndarray:
        """Among the chips that share the matrix. Without sections, that is only roughly so."""
        sections = self.sections
        if not self.has_sections:
            sections = Sections.of(self.pattern, self.row_chips, self.col_chips)
        col_part, row_part = sections.of_col[self.pattern.col], sections.of_row[self.pattern.row]
        return np.asarray(self.cut.chip(col_part, row_part))

    @cached_property
    def panel_uses(self) -> Uses:
        return Uses.of(self.pattern.col, self.chip_of_block, self.pattern.width)
