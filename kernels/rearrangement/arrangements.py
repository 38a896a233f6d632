"""Arrangements: where a tensor's elements lie, in the few terms that a quick estimate needs.

Everything here is worked out from the tiles and the addresses of elements, and nothing from the
boxes that happened to describe a mapping.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Tensor
from tileflow.columns import row_major_strides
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
        extents = np.array([_mean(lengths, blocks) for lengths in blocks.shape.T])
        address, strides = np.zeros(len(blocks), np.int64), _packed_strides(blocks.shape, order)
        return Arrangement(blocks, order, address, strides, extents)

    @staticmethod
    def of_tensor(tensor: Tensor) -> "Arrangement":
        """Where a tensor lives. Its order is judged from some of its tiles."""
        homes = Blocks(*tensor.homes())
        tiles = np.random.RandomState(0).permutation(np.unique(homes.owner))
        some = homes[np.isin(homes.owner, tiles[:SAMPLED_TILES])]
        lines = [merged(some, _with_innermost(axis, tensor.ndim)) for axis in range(tensor.ndim)]
        order = _commonest_order(lines[-1], _probe(tensor, lines[-1]).strides)

        blocks = merged(homes, order)
        found = _probe(tensor, blocks)
        packed_strides = _packed_strides(blocks.shape, order) * (blocks.shape > 1)
        is_packed = (found.strides == packed_strides).all() and (found.span == blocks.size).all()
        extents = np.array([_mean(each.shape[:, axis], each) for axis, each in enumerate(lines)])
        extents[order[-1]] = min(extents[order[-1]], _panel_width(blocks, found.strides, order))
        return Arrangement(blocks, order, found.address, found.strides, extents, bool(is_packed))

    @cached_property
    def size(self) -> int:
        return int(self.blocks.size.sum())

    @cached_property
    def fullest(self) -> int:
        """The most elements that a tile holds."""
        return self.blocks.fullest(self.blocks.size)

    def order_by_share(self) -> Order:
        """The axes, from the one of which a tile holds the least share to that with the most."""
        shares = self.extents / (self.blocks.start + self.blocks.shape).max(axis=0)
        return tuple(sorted(self.order, key=lambda axis: round(shares[axis], 1)))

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
        return _mean(run, self.blocks)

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


@dataclass(frozen=True)
class _Probed:
    """What the addresses of a few elements of each block show."""

    address: np.ndarray  # [blocks]: of its first element
    strides: np.ndarray  # [blocks, rank]: from there to its neighbours, or 0 where it has none
    span: np.ndarray  # [blocks]: the addresses from there to its last element


def _probe(tensor: Tensor, blocks: Blocks) -> _Probed:
    steps = [(blocks.shape > 1) * unit for unit in np.eye(tensor.ndim, dtype=np.int64)]
    probes = blocks.start + np.array([np.zeros_like(blocks.shape), *steps, blocks.shape - 1])
    addresses = tensor.addresses(np.concatenate(probes)).reshape(len(probes), -1)
    first, neighbours, last = addresses[0], addresses[1:-1], addresses[-1]
    return _Probed(first, (neighbours - first).T, last - first + 1)


def _packed_strides(shape: np.ndarray, order: Order) -> np.ndarray:
    return np.asarray(row_major_strides(shape[:, order])[:, np.argsort(order)])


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


def _with_innermost(axis: int, rank: int) -> Order:
    return *(other for other in range(rank) if other != axis), axis


def _mean(lengths: np.ndarray, blocks: Blocks) -> float:
    """The mean length of the lines in some blocks, given that of each block's own."""
    return float(blocks.size.sum() / (blocks.size / lengths).sum())


def _panel_width(blocks: Blocks, strides: np.ndarray, order: Order) -> float:
    """A block may be stored as narrow panels, one after another, which its outer strides show."""
    outer = np.abs(strides[:, order[:-1]])
    return _mean(np.where(outer > 0, outer, blocks.size.sum()).min(axis=1), blocks)


def _scattered_points(sizes: np.ndarray) -> np.ndarray:
    """Indices [points, rank] that follow no pattern. `RandomState` gives the same ones for ever."""
    return np.random.RandomState(0).randint(0, sizes, (SAMPLED_ELEMENTS, len(sizes)), np.int64)
