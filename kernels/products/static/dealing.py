"""Which blocks each tile multiplies.

The blocks are put in order of band, and then of row and of column. Each band is dealt to its tiles
in equal runs, which are the *cells*. So a row of a band can straddle several cells. Rows and
columns are given by their places in PopSparse's order, which has the thin ones last.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div, distinct, expand, pick, starts
from tileflow.kernels.products.static.bands import Bands, Shares, tiles_of_bands
from tileflow.kernels.products.static.ranges import cut_at
from tileflow.kernels.products.static.work import StaticWork
from tileflow.numerics import jit


@dataclass(frozen=True)
class BandedBlocks:
    """The blocks in order of band, a row for each."""

    row: np.ndarray
    col: np.ndarray
    stored_at: np.ndarray  # its place in the tensor of blocks, which is row-major
    in_band: np.ndarray  # [band]: how many it has

    @staticmethod
    def of(work: StaticWork, wanted_bands: int) -> "BandedBlocks":
        bands = Bands.of(work.cols, np.array([wanted_bands]))
        row, col = np.divmod(np.flatnonzero(work.mask), len(work.cols))
        row, col = work.rows.place[row], work.cols.place[col]
        band = np.repeat(np.arange(wanted_bands), bands.widths[0])[col]
        order = np.argsort((band * len(work.rows) + row) * len(work.cols) + col, kind="stable")
        return BandedBlocks(row[order], col[order], order, bands.blocks[bands.blocks > 0])

    def __len__(self) -> int:
        return len(self.row)

    def stretches(self, first: np.ndarray, count: np.ndarray) -> "Stretches":
        """Cut runs of blocks wherever the next block is not also the next in the tensor."""
        breaks = np.append(np.flatnonzero(np.diff(self.stored_at, prepend=-2) != 1), len(self))
        run, start, stop = cut_at(breaks, first, first + count)
        return Stretches(run, self.stored_at[start], stop - start)


@dataclass(frozen=True)
class Stretches:
    """Blocks that are stored together, a row for each stretch."""

    run: np.ndarray  # that it was cut from
    stored_at: np.ndarray
    blocks: np.ndarray


@dataclass(frozen=True)
class UsedLines:
    """The rows, or the columns, in which each cell has blocks, in order of first use."""

    count: np.ndarray  # [cell]
    line: np.ndarray  # cell after cell
    blocks: np.ndarray  # that its cell has in each of those
    of_block: np.ndarray  # for the blocks of cell after cell: which of its cell's lines it is in

    @staticmethod
    def of(line_of_block: np.ndarray, first: np.ndarray, blocks: np.ndarray) -> "UsedLines":
        """For cells that each have so many blocks, from their `first` on."""
        return UsedLines(*_first_uses(line_of_block, first, blocks))


@jit
def _first_uses(line_of_block: np.ndarray, first: np.ndarray, blocks: np.ndarray) -> Any:
    count, of_block = np.zeros(len(first), np.int64), np.empty(blocks.sum(), np.int64)
    used_line, its_blocks = np.empty_like(of_block), np.zeros(len(of_block), np.int64)
    latest_use = np.full(line_of_block.max() + 1, -1)  # the place of each line in `used_line`
    uses = done = 0
    for cell in range(len(first)):
        earlier_uses = uses
        for line in line_of_block[first[cell] : first[cell] + blocks[cell]]:
            if latest_use[line] < earlier_uses:
                latest_use[line], used_line[uses] = uses, line
                uses += 1
            its_blocks[latest_use[line]] += 1
            of_block[done] = latest_use[line] - earlier_uses
            done += 1
        count[cell] = uses - earlier_uses
    return count, used_line[:uses].copy(), its_blocks[:uses].copy(), of_block


@dataclass(frozen=True)
class Cells:
    """The cells that have blocks. Shares with equally many tiles and samples have the same ones."""

    place: np.ndarray  # [cell]: its tile, counted from its share's first
    samples: np.ndarray  # [cell]
    first: np.ndarray  # [cell]: its first block
    blocks: np.ndarray  # [cell]
    rows: UsedLines
    cols: UsedLines

    @staticmethod
    def of(
        banded: BandedBlocks, place: np.ndarray, samples: np.ndarray, blocks: np.ndarray
    ) -> "Cells":
        """From the sizes of cells that take all the blocks in order, once or several times."""
        first = starts(blocks)[:-1] % len(banded)
        rows, cols = (UsedLines.of(line, first, blocks) for line in (banded.row, banded.col))
        return Cells(place, samples, first, blocks, rows, cols)


@dataclass(frozen=True)
class Dealing:
    """The tiles that multiply, in order. The columns have a row for each."""

    shares: Shares
    banded: BandedBlocks
    cells: Cells
    tile: np.ndarray
    share: np.ndarray
    cell: np.ndarray

    @staticmethod
    def of(work: StaticWork, wanted_shares: int, wanted_bands: int) -> "Dealing":
        shares, banded = work.shares(wanted_shares), BandedBlocks.of(work, wanted_bands)
        example, kind = distinct(shares.samples, shares.tiles)
        sizes = [_blocks_on_tiles(banded, tiles, work.pair) for tiles in shares.tiles[example]]
        places = [np.flatnonzero(blocks) for blocks in sizes]
        counts, blocks = np.array([len(each) for each in places]), np.concatenate(sizes)
        samples = np.repeat(shares.samples[example], counts)
        cells = Cells.of(banded, np.concatenate(places), samples, blocks[blocks > 0])
        share, cell = pick(counts, kind)
        tile = starts(shares.tiles)[share] + cells.place[cell]
        return Dealing(shares, banded, cells, tile, share, cell)

    @property
    def samples(self) -> np.ndarray:
        return np.asarray(self.shares.samples[self.share])

    @property
    def first_sample(self) -> np.ndarray:
        return np.asarray(starts(self.shares.samples)[self.share])


def _blocks_on_tiles(banded: BandedBlocks, tiles: int, pair: int) -> np.ndarray:
    """The blocks on each tile of a share. A band's last tiles may get few, or none."""
    (band_tiles,) = tiles_of_bands(banded.in_band[None], np.array([tiles]), pair)
    band, nth = expand(band_tiles)
    run = ceil_div(banded.in_band, band_tiles)[band]
    return np.asarray(np.clip(banded.in_band[band] - nth * run, 0, run))
