"""Filling the buckets from a mask, which the host does.

Each region's blocks are dealt evenly among its own buckets. A bucket that overflows gives up whole
rows until it fits. Those look for room in their own region, then in their own part of X, and then
anywhere. Each time they first try to stay whole, and the largest overflow goes first.

Buckets travel towards higher numbers, so a block looks for room at lower ones, the nearest first.
"""

from dataclasses import dataclass, replace

import numpy as np

from tileflow import TileflowError
from tileflow.columns import ceil_div, count_distinct, expand, starts
from tileflow.kernels.dynamic.contents import Contents, FineBlocks
from tileflow.kernels.dynamic.itinerary import overflow_info
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.dynamic.partitions import LayerSizes, Partition
from tileflow.kernels.grids import spelt

GROWTH = 1.1  # of the buckets, from one try to the next, in the search for a size that would do


@dataclass(frozen=True)
class Filling:
    """A mask in buckets."""

    meta: np.ndarray  # [bucket, word]
    overflow: np.ndarray  # the bounds of the loops of propagation
    contents: Contents


def fill(partition: Partition, mask: np.ndarray, called: str = "this mask") -> Filling:
    """Put a mask in buckets. If they cannot hold it, the error refers to it as `called`."""
    blocks = FineBlocks.of(partition.sizes, mask)
    placing = _Placing(partition, blocks)
    if homeless := placing.place_overflows():
        raise TileflowError(
            f"the buckets cannot hold {called}: {_shortfall(partition, blocks, homeless)}. "
            f"{_cause(partition.sizes, blocks)}; {_remedy(partition, blocks)} would hold it"
        )
    return placing.filling(mask)


def _shortfall(partition: Partition, blocks: FineBlocks, homeless: int) -> str:
    sizes = partition.sizes
    shortfall = (
        f"there is no room for {homeless:,} of its {_counted(len(blocks.row), 'block')} in "
        f"{_counted(partition.tiles, 'bucket')} of {_counted(partition.capacity, 'block')} and "
        f"{partition.words:,} words of meta-info"
    )
    if sizes.ratio == 1:
        return shortfall
    return (
        f"{shortfall}. These counts are of {sizes.side} x {sizes.side} quarters, since "
        f"{sizes.dtype} has no codelet for blocks of {sizes.block}"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _cause(sizes: LayerSizes, blocks: FineBlocks) -> str:
    if len(blocks.row) > sizes.planned_blocks:
        return (
            f"The layer was planned for {_counted(sizes.planned_blocks, 'block')}, which is a "
            f"density of {sizes.density:.3g}"
        )
    # The buckets have a place for every planned block, so it is their words that have run out.
    return "It is no denser than was planned, but so uneven that the meta-info runs out"


def _remedy(partition: Partition, blocks: FineBlocks) -> str:
    """The parameters of buckets that have been tried, and that hold these blocks."""
    sizes, count = partition.sizes, len(blocks.row)
    even_share = partition.capacity / (1 + sizes.oversize)
    scale = max((1 + sizes.oversize) * GROWTH, count / partition.tiles / even_share)
    while True:
        larger = replace(partition, sizes=replace(sizes, oversize=round(scale - 0.995, 2)))
        if not _Placing(larger, blocks).place_overflows():
            break
        scale *= GROWTH
    tiles = f"partition={spelt(partition.counts)}" if larger.is_addressable else "more tiles"
    return f"oversize={larger.sizes.oversize:g} with {tiles}"


class _Placing:
    """Where each block is. Arrays by block are in order of region, and then row-major."""

    def __init__(self, partition: Partition, blocks: FineBlocks) -> None:
        self.partition, self.kit = partition, partition.sizes.kit
        x_part, row = np.divmod(blocks.row, partition.blocks_in_part("x"))
        y_part, col = np.divmod(blocks.col, partition.blocks_in_part("y"))
        region = x_part * partition.y_parts + y_part
        order = np.argsort(_narrow(region), kind="stable")
        self.region, self.row, self.col = region[order], row[order], col[order]
        self.start = blocks.start[order]

        home = self._dealt()
        # Sub-group k, below the count of buckets, is what bucket k keeps of its own blocks.
        self.sub_group = home.copy()
        self.bucket_of_sub_group = list(range(partition.tiles))
        held = np.bincount(home, minlength=partition.tiles)
        rows = count_distinct(home, self.row, partition.tiles)
        self.first_block = starts(held)  # by bucket
        self.free_blocks = partition.capacity - held
        # One word of a bucket ends its list.
        self.free_words = partition.words - 1 - self.kit.words(held, rows) * (held > 0)

    def _dealt(self) -> np.ndarray:
        """Each block's own bucket. A region uses no more of its buckets than shortens the runs."""
        z_parts = self.partition.z_parts
        in_region = np.bincount(self.region, minlength=self.partition.tiles // z_parts)
        longest = np.maximum(ceil_div(in_region, z_parts), 1)
        runs = ceil_div(in_region, longest)
        region, run = expand(runs)
        length = (run + 1) * in_region[region] // runs[region]
        length -= run * in_region[region] // runs[region]
        return np.repeat(region * z_parts + run, length)

    def place_overflows(self) -> int:
        """Move what does not fit to other buckets, and return how many blocks found no room."""
        overfull = np.flatnonzero((self.free_blocks < 0) | (self.free_words < 0))
        overflows = {bucket: self._take_out(bucket) for bucket in overfull.tolist()}
        x_parts, y_parts, z_parts = self.partition.counts
        for span in z_parts, y_parts * z_parts, x_parts * y_parts * z_parts:
            for may_split_rows in False, True:
                for bucket in sorted(overflows, key=lambda each: -len(overflows[each])):
                    left = self._place(bucket, overflows.pop(bucket), span, may_split_rows)
                    if len(left):
                        overflows[bucket] = left
        return sum(map(len, overflows.values()))

    def _take_out(self, bucket: int) -> np.ndarray:
        """Take the longest rows out of a bucket until it fits, and return their blocks."""
        blocks = np.arange(self.first_block[bucket], self.first_block[bucket + 1])
        _, nth_row, lengths = np.unique(self.row[blocks], return_inverse=True, return_counts=True)
        shortest_first = np.argsort(lengths, kind="stable")
        held = np.cumsum(lengths[shortest_first])
        words = self.kit.words(held, np.arange(1, len(held) + 1))
        kept = np.count_nonzero((held <= self.partition.capacity) & (words < self.partition.words))
        self.free_blocks[bucket] = self.partition.capacity - (held[kept - 1] if kept else 0)
        self.free_words[bucket] = self.partition.words - 1 - (words[kept - 1] if kept else 0)
        return blocks[np.isin(nth_row, shortest_first[kept:])]

    def _place(self, bucket: int, blocks: np.ndarray, span: int, may_split: bool) -> np.ndarray:
        """Offer blocks to each bucket of a span in turn, and return those that none could take."""
        first = bucket - bucket % span
        hosts = first + (bucket - np.arange(span)) % span
        while len(blocks):
            rows = self.row[blocks]
            least = 1 if may_split else int(np.searchsorted(rows, rows[0], "right"))
            least_words = self.kit.words(least, 1)
            has_room = (self.free_blocks[hosts] >= least) & (self.free_words[hosts] >= least_words)
            if not has_room.any():
                break
            host, hosts = hosts[has_room.argmax()], hosts[has_room.argmax() + 1 :]
            blocks = blocks[self._lodge(host, blocks, may_split) :]
        return blocks

    def _lodge(self, host: int, blocks: np.ndarray, may_split: bool) -> int:
        """Give a bucket as many of the first blocks as fit, as a new sub-group. Return how many."""
        rows = self.row[blocks]
        ends_row = np.append(rows[1:] != rows[:-1], True)
        count = np.arange(1, len(blocks) + 1)
        words = self.kit.words(count, np.cumsum(ends_row) + ~ends_row)
        fits = (count <= self.free_blocks[host]) & (words <= self.free_words[host])
        taken = int(count[fits & (ends_row | may_split)].max())
        self.sub_group[blocks[:taken]] = len(self.bucket_of_sub_group)
        self.bucket_of_sub_group.append(host)
        self.free_blocks[host] -= taken
        self.free_words[host] -= words[taken - 1]
        return taken

    def filling(self, mask: np.ndarray) -> Filling:
        partition, bucket_of = self.partition, np.array(self.bucket_of_sub_group)
        by_bucket = np.argsort(bucket_of, kind="stable")
        rank = np.argsort(by_bucket)[self.sub_group]
        order = np.argsort(_narrow(rank), kind="stable")
        counts = np.bincount(rank, minlength=len(bucket_of))
        first = order[starts(counts)[:-1][counts > 0]]  # the first block of each sub-group in use
        x_part, y_part = np.divmod(self.region[first], partition.y_parts)
        groups = SubGroups(
            bucket=bucket_of[by_bucket][counts > 0],
            id=self.region[first] + 1,
            x_part=x_part,
            y_part=y_part,
            blocks=counts[counts > 0],
            row=self.row[order],
            col=self.col[order],
        )
        return Filling(
            meta=self.kit.encode(groups, partition.tiles, partition.words, partition.z),
            overflow=overflow_info(partition, groups),
            contents=Contents.placed(partition, mask, groups, self.start[order]),
        )


def _narrow(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts 16-bit numbers in linear time."""
    return keys.astype(np.min_scalar_type(keys.max(initial=0)))
