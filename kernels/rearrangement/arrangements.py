"""Arrangements: where a tensor's elements lie, in the few terms that a quick estimate needs.

Everything here is worked out from the tiles and the addresses of elements, and nothing from the
boxes that happened to describe a mapping.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Tensor
from tileflow.kernels.rearrangement.blocks import Blocks, Order, merged

SAMPLED_ELEMENTS = 64
SAMPLED_TILES = 32


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Blocks, and how each lies in its tile's memory. Addresses and strides count elements."""

    blocks: Blocks
    order: Order  # that most of the elements lie in
    address: np.ndarray  # [blocks]: of the first element, from an aligned place on the tile
    strides: np.ndarray  # [blocks, rank]
    extents: np.ndarray  # [rank]: the mean length along each axis of what a tile holds
    is_packed: bool = True  # every block is one run of addresses, in `order`

    @staticmethod
    def of_blocks(blocks: Blocks, order: Order) -> "Arrangement":
        """New blocks, each of which is aligned and packed."""
        lines = (blocks.size[:, None] / blocks.shape).sum(axis=0)
        address, strides = np.zeros(len(blocks), np.int64), _packed_strides(blocks.shape, order)
        return Arrangement(blocks, order, address, strides, blocks.size.sum() / lines)

    @staticmethod
    def of_tensor(tensor: Tensor) -> "Arrangement":
        """Where a tensor lives. A block's strides are those that lead on from its first element."""
        blocks, rank = merged(Blocks(*tensor.homes())), tensor.ndim
        is_long = blocks.shape > 1
        steps = [*(is_long * unit for unit in np.eye(rank, dtype=np.int64)), blocks.shape - 1]
        probes = np.concatenate([blocks.start, *(blocks.start + step for step in steps)])
        first, *neighbours, last = tensor.addresses(probes).reshape(rank + 2, -1)
        strides = np.transpose(neighbours - first)

        order = _commonest_order(blocks, strides)
        has_packed_strides = (strides == is_long * _packed_strides(blocks.shape, order)).all()
        is_packed = bool(has_packed_strides and (last - first + 1 == blocks.size).all())
        extents = _mean_extents(blocks)
        # A block may be stored as narrow panels, one after another. The next stride shows that.
        panel_width = np.abs(strides[:, order[:-1]]).astype(float)
        panel_width = np.where(panel_width > 0, panel_width, np.inf).min(axis=1)
        mean_width = 1 / max(np.average(1 / panel_width, weights=blocks.size), 1 / tensor.size)
        extents[order[-1]] = min(extents[order[-1]], mean_width)
        return Arrangement(blocks, order, first, strides, extents, is_packed)

    @cached_property
    def size(self) -> int:
        return int(self.blocks.size.sum())

    @cached_property
    def fullest(self) -> int:
        """The most elements that a tile holds."""
        return self.blocks.fullest(self.blocks.size)

    @cached_property
    def mean_run(self) -> float:
        """The mean length of the blocks' runs of addresses, which a slice's gaps break."""
        run, goes_on = np.ones(len(self.blocks)), np.ones(len(self.blocks), bool)
        for axis in reversed(self.order):
            extent = self.blocks.shape[:, axis]
            goes_on &= (extent == 1) | (
                (self.strides[:, axis] > 0) & (self.strides[:, axis] <= run)
            )
            run *= np.where(goes_on, extent, 1)
        return float(self.size / (self.blocks.size / run).sum())

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The addresses of some elements, and the strides there. Any arrangement takes the same."""
        start, stop = self.blocks.start, self.blocks.start + self.blocks.shape
        points = _scattered_points(stop.max(axis=0))
        holds = np.ones((len(points), len(start)), bool)
        for low, high, coordinate in zip(start.T, stop.T, points.T[:, :, None], strict=True):
            holds &= (low <= coordinate) & (coordinate < high)
        block = holds.argmax(axis=1)
        within = ((points - start[block]) * self.strides[block]).sum(axis=1)
        return self.address[block] + within, self.strides[block]


def _packed_strides(shape: np.ndarray, order: Order) -> np.ndarray:
    ordered = shape[:, order]
    strides = ordered.prod(axis=1, keepdims=True) // ordered.cumprod(axis=1)
    return np.asarray(strides[:, np.argsort(order)])


def _commonest_order(blocks: Blocks, strides: np.ndarray) -> Order:
    """Rank the axes by how many elements lie in blocks that have them outside other axes."""
    distance = np.where(blocks.shape > 1, np.abs(strides), np.iinfo(np.int64).max)
    is_outside = distance[:, :, None] > distance[:, None, :]  # [block, axis, other axis]
    is_long = blocks.shape > 1
    compares = is_long[:, :, None] & is_long[:, None, :]
    # A block that has a single index along an axis says little about it, and only breaks ties.
    votes = np.tensordot(blocks.size, is_outside * np.where(compares, 1, 1e-9), axes=1)
    axes_inside = (votes > votes.T).sum(axis=1)
    return tuple(np.argsort(-axes_inside, kind="stable").tolist())


def _mean_extents(blocks: Blocks) -> np.ndarray:
    """Along each axis, the mean length of the lines that some of the tiles hold."""
    tiles = np.random.RandomState(0).permutation(np.unique(blocks.owner))
    some = blocks[np.isin(blocks.owner, tiles[:SAMPLED_TILES])]
    rank = blocks.shape.shape[1]
    extents = np.empty(rank)
    for axis in range(rank):
        order = [*(other for other in range(rank) if other != axis), axis]
        lines = merged(Blocks(some.owner, some.start[:, order], some.shape[:, order]))
        extents[axis] = lines.size.sum() / (lines.size / lines.shape[:, -1]).sum()
    return extents


def _scattered_points(sizes: np.ndarray) -> np.ndarray:
    """Indices [points, rank] that follow no pattern. `RandomState` gives the same ones for ever."""
    return np.random.RandomState(0).randint(0, sizes, (SAMPLED_ELEMENTS, len(sizes)), np.int64)
