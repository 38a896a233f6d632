"""How PopSparse orders a pattern, cuts it into bands, and shares the tiles among them.

The words are those of `sparse/work.py`: the columns are cut into *bands*, and the batch into
*shares*. Each share has a run of tiles of its own, which it divides among the bands. Tiles are
handed out in *pairs*, since two neighbours share a bus of the exchange.
"""

from dataclasses import dataclass

import numpy as np

from tileflow.columns import ceil_div, expand, starts

THIN = 0.1  # a row or a column is thin if it has at most this share of the mean count of blocks


@dataclass(frozen=True)
class Lines:
    """The block rows or the block columns, in an order that has the thin ones last."""

    order: np.ndarray  # [place]: the line that is there
    blocks: np.ndarray  # [place]
    thick: int  # how many are not thin, but at least 1

    @staticmethod
    def of(blocks: np.ndarray) -> "Lines":
        is_thick = blocks > THIN * blocks.sum() / len(blocks)
        order = np.argsort(np.where(is_thick, -np.inf, -blocks), kind="stable")
        return Lines(order, blocks[order], max(1, int(is_thick.sum())))

    def __len__(self) -> int:
        return len(self.order)

    @property
    def place(self) -> np.ndarray:
        """Where each line is in the order."""
        return np.argsort(self.order)


@dataclass(frozen=True)
class Bands:
    """Some ways to cut the columns, a row for each. A row ends in empty bands if it has fewer."""

    bounds: np.ndarray  # [way, band + 1]: places among the columns
    blocks: np.ndarray  # [way, band]

    @staticmethod
    def of(cols: Lines, wanted: np.ndarray) -> "Bands":
        """A band closes once it has an even part of the blocks, so there may be fewer."""
        before = starts(cols.blocks)
        even_part = ceil_div(before[-1], wanted)
        bounds = np.zeros((len(wanted), wanted.max() + 1), np.int64)
        for band in range(wanted.max()):
            goal = np.minimum(before[bounds[:, band]] + even_part, before[-1])
            bounds[:, band + 1] = np.searchsorted(before, goal)
        return Bands(bounds, np.diff(before[bounds]))

    @property
    def widths(self) -> np.ndarray:
        """The block columns [way, band]."""
        return np.diff(self.bounds)


@dataclass(frozen=True)
class Shares:
    """The shares of a batch, a row for each."""

    samples: np.ndarray
    tiles: np.ndarray  # 0 if the shares before it have left none

    @staticmethod
    def of(batch: int, grain: int, wanted: int, tiles: int) -> "Shares":
        """All but the last are equal, so there may be fewer than were wanted."""
        size = ceil_div(batch // grain, wanted) * grain
        samples = np.diff(np.append(np.arange(0, batch, size), batch))
        pair = pair_size(tiles)
        pairs = tiles // pair
        by_samples = ceil_div(pairs * samples, batch + 1) - 1
        asked = np.maximum(by_samples, ceil_div(pairs, len(samples)))
        bounds = np.append(np.minimum(starts(asked)[:-1], pairs), pairs)
        return Shares(samples, np.diff(bounds) * pair)


def pair_size(tiles: int) -> int:
    """The tiles that are handed out together, on a chip that has so many."""
    return min(tiles, 2)


def tiles_of_bands(blocks: np.ndarray, tiles: np.ndarray, pair: int) -> np.ndarray:
    """The tiles [way, band] of bands with so many `blocks`, out of so many `tiles` [way].

    A band gets its proportion, rounded down to pairs, and the last band all that is left. If that
    is nothing, the whole row is 0.
    """
    count, all_blocks = np.count_nonzero(blocks, axis=1), blocks.sum(axis=1)
    way, band = expand(count - 1)  # all the bands but the last
    its_blocks, later_bands = blocks[way, band], count[way] - 1 - band
    proportion = its_blocks * tiles[way] // all_blocks[way]
    offered = np.where(proportion > 0, proportion, pair)
    useful = ceil_div(its_blocks, ceil_div(its_blocks, offered))
    wanted = np.minimum(ceil_div(useful, pair), offered // pair) * pair
    taken = np.zeros_like(blocks)
    taken[way, band] = np.maximum(np.minimum(wanted, tiles[way] - later_bands * pair), pair)
    left = tiles - taken.sum(axis=1)
    taken[np.arange(len(count)), count - 1] = left
    taken[left <= 0] = 0
    return taken
