"""What PopSparse's planner expects of a share of the batch, for some ways to cut the columns.

It looks only at the band that has the most blocks for a tile, and takes the blocks there to be
scattered at random. These figures decide its choice, and never reach a profile.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF
from tileflow.kernels.products.static.bands import Bands, tiles_of_bands
from tileflow.kernels.products.static.work import StaticWork
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

MOST_OFFSET = 2**16 - 1  # that a word of meta-info can hold


@dataclass(frozen=True)
class Expectation:
    """Columns with a row for each way."""

    cycles: np.ndarray
    nbytes: np.ndarray  # of temporaries on a tile
    has_tiles: np.ndarray  # for every band
    is_addressable: np.ndarray  # by 16-bit offsets


@dataclass(frozen=True)
class _Tile:
    """The expected work of the busiest tile. Each field is a column, in blocks unless it says."""

    samples: Any
    blocks: Any
    width: Any  # of the columns that it may need
    rows: Any  # in which it has blocks
    cols: Any
    depth: Any  # the partials of one of its sums


@dataclass(frozen=True)
class _BlockGuess:
    """The planner's idea of a worker's slots in a block codelet."""

    start: int
    per_row: int
    per_block: int
    per_sample: int  # in each block
    short_path: int = 0  # the most samples that take a shorter path
    short_saving: int = 0  # in each block


@dataclass(frozen=True)
class _LoopGuess:
    """The planner's idea of the slots of one pass over a row, in the element-wise codelet."""

    first: int  # for the row's first element
    further: int

    def slots(self, elements: Any) -> Any:
        return self.first + self.further * (elements - 1)


@dataclass(frozen=True)
class _ElementGuess:
    """The same for the whole codelet, which has paths for one vector of samples and for two."""

    starts: tuple[int, int, int]  # with one vector, two, and more
    one_vector: _LoopGuess
    two_vectors: _LoopGuess
    per_row: int  # with more
    each_two: _LoopGuess
    odd_one: _LoopGuess


# The keys are the bytes of an element and the side of a block.
_BLOCKS = {
    (HALF, 4): _BlockGuess(17, 1, per_block=13, per_sample=1, short_path=2, short_saving=6),
    (HALF, 8): _BlockGuess(13, 1, per_block=12, per_sample=2),
    (HALF, 16): _BlockGuess(13, 1, per_block=15, per_sample=4),
    (FLOAT, 4): _BlockGuess(13, 1, per_block=8, per_sample=4),
    (FLOAT, 8): _BlockGuess(13, 4, per_block=11, per_sample=8),
    (FLOAT, 16): _BlockGuess(16, 4, per_block=58, per_sample=16, short_path=1, short_saving=16),
}
_ELEMENTS = {
    HALF: _ElementGuess(
        starts=(31, 31, 33),
        one_vector=_LoopGuess(7, 2),
        two_vectors=_LoopGuess(8, 3),
        per_row=11,
        each_two=_LoopGuess(14, 3),
        odd_one=_LoopGuess(9, 2),
    ),
    FLOAT: _ElementGuess(
        starts=(29, 30, 31),
        one_vector=_LoopGuess(5, 2),
        two_vectors=_LoopGuess(6, 3),
        per_row=12,
        each_two=_LoopGuess(10, 3),
        odd_one=_LoopGuess(10, 2),
    ),
}
# The supervisor's cycles in a block codelet, beside a cycle for each vector of weights.
_SUPERVISOR_START, _SUPERVISOR_PER_ROW, _SUPERVISOR_PER_BLOCK = 30, 17, 16
_CLEARING_START = 12  # slots
_SUM_START, _SUM_PER_GROUP = 16, {HALF: 13, FLOAT: 10}  # slots, for groups of two vectors


def expectation(
    work: StaticWork, wanted: np.ndarray, samples: np.ndarray, tiles: np.ndarray, sends_w: Any
) -> Expectation:
    """For shares of so many samples and tiles, whose columns are cut into `wanted` bands."""
    counts, way = np.unique(wanted, return_inverse=True)
    bands = Bands.of(work.cols, counts)
    blocks, widths = bands.blocks[way], bands.widths[way]
    band_tiles = tiles_of_bands(blocks, tiles, work.pair)
    busiest = np.arange(len(way)), (blocks / np.maximum(band_tiles, 1)).argmax(axis=1)
    its_tiles = np.maximum(band_tiles[busiest], 1)
    tile = _busiest_tile(work, samples, blocks[busiest], widths[busiest], its_tiles, wanted)

    panel_bytes = samples * work.block * work.dtype.itemsize
    x_bytes, partial_bytes = tile.cols * panel_bytes, tile.rows * panel_bytes
    w_bytes = tile.blocks * work.block**2 * work.dtype.itemsize
    term_bytes = ceil_div(partial_bytes * (tile.depth - 1), tile.depth)
    rate = work.target.exchange_bandwidth
    # It counts on pairs to receive at twice the rate, but on waiting for the whole band.
    x_cycles = np.floor(np.ceil(x_bytes / (2 * rate)) * (tile.width / tile.cols))
    exchanges = x_cycles + np.ceil(w_bytes / rate) * sends_w + np.ceil(term_bytes / rate)
    offset_unit = 1 if work.block == 1 else VECTOR_BYTES * work.block
    return Expectation(
        cycles=exchanges + _product_cycles(work, tile) + _sum_cycles(work, tile),
        nbytes=partial_bytes + np.maximum(x_bytes + w_bytes, term_bytes),
        has_tiles=band_tiles.sum(axis=1) > 0,
        is_addressable=widths.max(axis=1) * panel_bytes <= MOST_OFFSET * offset_unit,
    )


def _busiest_tile(
    work: StaticWork, samples: Any, blocks: Any, width: Any, tiles: Any, bands: Any
) -> _Tile:
    """A tile of a band that has so many blocks, columns and tiles, among so many bands."""
    density = min(work.blocks / (work.rows.thick * work.cols.thick), 1.0)
    height = ceil_div(work.rows.thick, tiles)
    spanned = np.minimum(np.ceil(blocks / density).astype(np.int64), work.cols.thick)
    reach = np.where(height == 1, spanned, width)
    row_is_used, col_is_used = 1 - (1 - density) ** reach, 1 - (1 - density) ** height
    return _Tile(
        samples=samples,
        blocks=ceil_div(blocks, tiles),
        width=reach,
        rows=np.minimum(_rounded_up(_high_count(row_is_used, height)), height),
        cols=np.minimum(_rounded_up(_high_count(col_is_used, reach)), reach),
        depth=_rounded_up(_high_count(row_is_used, bands) * width / reach),
    )


def _high_count(chance: Any, trials: Any) -> Any:
    """The mean of a binomial count, and a standard deviation more."""
    return chance * trials + np.ceil(np.sqrt(chance * (1 - chance) * trials))


def _rounded_up(count: Any) -> Any:
    return np.ceil(count).astype(np.int64)


def _product_cycles(work: StaticWork, tile: _Tile) -> Any:
    blocks_in_row = ceil_div(tile.blocks, tile.rows)
    if work.block == 1:
        return WORKERS * _element_slots(work, tile, blocks_in_row)
    itemsize = work.dtype.itemsize
    guess, samples = _BLOCKS[itemsize, work.block], ceil_div(tile.samples, WORKERS)
    slots = guess.per_block + guess.per_sample * samples
    slots = slots - guess.short_saving * (samples <= guess.short_path)
    per_block = _SUPERVISOR_PER_BLOCK + work.block**2 * itemsize // VECTOR_BYTES + WORKERS * slots
    per_row = _SUPERVISOR_PER_ROW + WORKERS * guess.per_row + blocks_in_row * per_block
    cycles = _SUPERVISOR_START + WORKERS * guess.start + tile.rows * per_row
    if itemsize == FLOAT and work.block > 4:
        vectors = tile.rows * work.block * tile.samples * itemsize // VECTOR_BYTES
        return cycles + WORKERS * (_CLEARING_START + ceil_div(vectors, WORKERS))
    return cycles


def _element_slots(work: StaticWork, tile: _Tile, in_row: Any) -> Any:
    """Here the workers share the rows, and each takes all the samples."""
    guess, vectors = _ELEMENTS[work.dtype.itemsize], tile.samples // work.sample_grain
    general = vectors // 2 * guess.each_two.slots(in_row) + vectors % 2 * guess.odd_one.slots(
        in_row
    )
    paths = guess.one_vector.slots(in_row), guess.two_vectors.slots(in_row), guess.per_row + general
    path = np.minimum(vectors, len(paths)) - 1
    return np.take(guess.starts, path) + ceil_div(tile.rows, WORKERS) * np.choose(path, paths)


def _sum_cycles(work: StaticWork, tile: _Tile) -> Any:
    """It expects the sums to be spread evenly over all the workers of all the tiles."""
    sums = ceil_div(tile.rows * tile.samples * work.block, tile.depth)
    groups = ceil_div(ceil_div(sums, WORKERS), 2 * work.sample_grain)
    slots = _SUM_START + groups * (_SUM_PER_GROUP[work.dtype.itemsize] + tile.depth)
    return WORKERS * slots * (tile.depth > 1)
