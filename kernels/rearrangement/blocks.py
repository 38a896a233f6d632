"""Blocks: boxes of a tensor on tiles, and the two ways in which a rearrangement comes by them.

`merged` finds the blocks that a mapping already has, and `spread` cuts new ones for every tile.
An *order* lists a tensor's axes as they lie in memory, from the outermost to the innermost. A
*grain* is the count of elements in 8 bytes, whose multiples the fast transposes need.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tileflow import Regions, Tensor
from tileflow.columns import ceil_div, distinct, expand, pick, total

Order = tuple[int, ...]

SMALL_BLOCK = 4  # a block that is so many times smaller than the rest needs no tile of its own
LEAST_BLOCK_GRAINS = 4  # along each side of a new block, since smaller ones are mostly overhead


@dataclass(frozen=True, eq=False)
class Blocks:
    """Boxes that hold each element of a tensor once."""

    owner: np.ndarray  # [blocks]: the tile of each, or in a chip's territory the chip
    start: np.ndarray  # [blocks, rank]
    shape: np.ndarray  # [blocks, rank]

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, rows: np.ndarray) -> "Blocks":
        return Blocks(self.owner[rows], self.start[rows], self.shape[rows])

    @cached_property
    def size(self) -> np.ndarray:
        size: np.ndarray = self.shape.prod(axis=1)
        return size

    def fullest(self, amounts: np.ndarray) -> int:
        """The most that any owner has, of an amount for each block."""
        return int(total(self.owner, amounts, self.owner.max() + 1).max())

    def regions(self, tensor: Tensor, order: Order) -> Regions:
        """These boxes of a tensor, each with its axes in an order."""
        return tensor.transpose(*order).boxes(self.start[:, order], self.shape[:, order])

    def with_range(self, axis: int, start: np.ndarray, stop: np.ndarray) -> "Blocks":
        """The same blocks, with other bounds along one axis."""
        starts, shapes = self.start.copy(), self.shape.copy()
        starts[:, axis], shapes[:, axis] = start, stop - start
        return replace(self, start=starts, shape=shapes)

    def strips(self, axis: int, grain: int, number: int, count: int) -> "Blocks":
        """One of so many strips of each block, in whole grains along an axis.

        The blocks begin with different strips, so that each number meets all of a mapping's tiles.
        """
        start, stop = self.bounds(axis)
        grains = ceil_div(stop - start, grain)
        _, line = distinct(*np.delete(self.start, axis, axis=1).T)
        strip = (number + line) % count
        first, last = (start + grains * edge // count * grain for edge in (strip, strip + 1))
        strips = self.with_range(axis, np.minimum(first, stop), np.minimum(last, stop))
        return strips[strips.size > 0]

    def bounds(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        return self.start[:, axis], self.start[:, axis] + self.shape[:, axis]


def shared_sizes(a: Blocks, b: Blocks, owners: int) -> np.ndarray:
    """How many elements each owner has in both of two lists of blocks."""
    b = b[np.argsort(b.owner, kind="stable")]
    in_a, in_b = pick(np.bincount(b.owner, minlength=owners), a.owner)
    a, b = a[in_a], b[in_b]
    common = np.minimum(a.start + a.shape, b.start + b.shape) - np.maximum(a.start, b.start)
    return total(a.owner, np.maximum(common, 0).prod(axis=1), owners)


def merged(blocks: Blocks, order: Order) -> Blocks:
    """What each owner has, in few boxes, which do not depend on the boxes that described it.

    The boxes are first cut into slabs that line up along all but the innermost axis of an order.
    They are then joined wherever they meet face to face, from the innermost axis outwards.
    """
    for place, axis in enumerate(order[:-1]):
        blocks = _cut_into_slabs(blocks, axis, outer=order[:place])
    for axis in reversed(order):
        blocks = _joined_along(blocks, axis)
    return blocks


def _cut_into_slabs(blocks: Blocks, axis: int, outer: Order) -> Blocks:
    """Cut along an axis wherever a box ends that has the same owner and the same outer slab."""
    _, slab = distinct(blocks.owner, *blocks.start.T[list(outer)])
    start, stop = blocks.bounds(axis)
    span = stop.max() + 1
    edges, place = np.unique([slab * span + start, slab * span + stop], return_inverse=True)
    first, last = place.reshape(2, -1)
    box, nth = expand(last - first)
    edge = first[box] + nth
    return blocks[box].with_range(axis, edges[edge] % span, edges[edge + 1] % span)


def _joined_along(blocks: Blocks, axis: int) -> Blocks:
    """Join boxes that follow one another along an axis, and agree along all the others."""
    across = [np.delete(column, axis, axis=1).T for column in (blocks.start, blocks.shape)]
    _, line = distinct(blocks.owner, *across[0], *across[1])
    order = np.lexsort((blocks.start[:, axis], line))
    blocks, line = blocks[order], line[order]
    start, stop = blocks.bounds(axis)
    continues = (line[1:] == line[:-1]) & (start[1:] == stop[:-1])
    first, last = np.flatnonzero(np.append(True, ~continues)), np.append(~continues, True)
    return blocks[first].with_range(axis, start[first], stop[last])


def spread(territory: Blocks, tiles: int, orders: Sequence[Order], grain: int) -> Blocks:
    """Cut each chip's *territory*, the boxes that it holds, into about a block for each tile.

    The blocks have equally long runs in each of the orders. Along the innermost axes they begin
    and end at multiples of `grain`, and ragged edges become thin blocks of their own.
    """
    sizes = (territory.start + territory.shape).max(axis=0)
    extents = _smallest_extents(territory, tiles, orders, grain)
    blocks = territory
    for axis in sorted({order[-1] for order in orders}):
        if extents[axis] < sizes[axis]:
            blocks = _with_edges_apart(blocks, axis, grain)
    for axis, extent in enumerate(extents):
        start, stop = blocks.bounds(axis)
        box, nth = expand(ceil_div(stop - start, extent))
        first = start[box] + nth * extent
        blocks = blocks[box].with_range(axis, first, np.minimum(first + extent, stop[box]))
    return _dealt(blocks, tiles)


def _smallest_extents(
    territory: Blocks, tiles: int, orders: Sequence[Order], grain: int
) -> np.ndarray:
    """The shape of the smallest blocks of which no chip has more than it has tiles."""
    sizes = (territory.start + territory.shape).max(axis=0)
    even_share = territory.fullest(territory.size) / tiles

    def extents_for(run: int) -> np.ndarray:
        extents: np.ndarray = np.max([_holding(run, sizes, order) for order in orders], axis=0)
        return extents

    def is_large_enough(run: int) -> bool:
        extents = extents_for(run)
        counts = ceil_div(territory.shape, extents).prod(axis=1)
        is_small = np.minimum(territory.shape, extents).prod(axis=1) * SMALL_BLOCK < extents.prod()
        return bool(extents.prod() >= even_share and territory.fullest(counts * ~is_small) <= tiles)

    runs = range(LEAST_BLOCK_GRAINS * grain, int(sizes.prod()) + LEAST_BLOCK_GRAINS * grain, grain)
    return extents_for(runs[min(bisect_left(runs, True, key=is_large_enough), len(runs) - 1)])


def _holding(run: int, sizes: np.ndarray, order: Order) -> list[int]:
    """The least extents of a block that has runs of so many elements in an order."""
    extents = [1] * len(sizes)
    for axis in reversed(order):
        extents[axis] = min(run, int(sizes[axis]))
        run = ceil_div(run, extents[axis])
    return extents


def _with_edges_apart(blocks: Blocks, axis: int, grain: int) -> Blocks:
    """Cut each box at the first and at the last multiple of `grain` along an axis."""
    start, stop = blocks.bounds(axis)
    first = np.minimum(ceil_div(start, grain) * grain, stop)
    last = np.maximum(stop // grain * grain, first)
    edges = np.stack([start, first, last, stop], axis=1)
    box, part = np.nonzero(np.diff(edges, axis=1))
    return blocks[box].with_range(axis, edges[box, part], edges[box, part + 1])


def _dealt(blocks: Blocks, tiles: int) -> Blocks:
    """Deal each chip's blocks to its tiles, the largest first, and every other lap backwards."""
    blocks = blocks[np.lexsort((-blocks.size, blocks.owner))]
    chip, nth = expand(np.bincount(blocks.owner))
    lap, place = np.divmod(nth, tiles)
    return replace(blocks, owner=chip * tiles + np.where(lap % 2, tiles - 1 - place, place))
