"""Filling the buckets from a mask, which the host does.

Each region's blocks are dealt evenly among its own buckets. A bucket that overflows gives up whole
rows until it fits. Those look for room in their own region, then in their own part of X, and then
anywhere. Each time they first try to stay whole, and the largest overflow goes first.

Buckets travel towards higher numbers, so a block looks for room at lower ones, the nearest first.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tileflow import TileflowError
from tileflow.columns import ceil_div, count_distinct, expand, starts
from tileflow.kernels.dynamic.contents import Contents, FineBlocks
from tileflow.kernels.dynamic.itinerary import overflow_info
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.dynamic.partitions import Partition
from tileflow.kernels.grids import spelt

GROWTH = 1.1  # of the buckets, from one try to the next, in the search for a size that would do


class Spill(IntEnum):
    """How far a block is from its own bucket."""

    NONE = 0
    WITHIN_REGION = 1  # which takes no further step
    WITHIN_X = 2
    ACROSS_X = 3


@dataclass(frozen=True)
class Filling:
    """A mask in buckets."""

    meta: np.ndarray  # [bucket, word]
    overflow: np.ndarray  # the bounds of the loops of propagation
    contents: Contents
    spills: np.ndarray  # how many blocks there are of each kind of `Spill`


def fill(partition: Partition, mask: np.ndarray) -> Filling:
    blocks = FineBlocks.of(partition.sizes, mask)
    placing = _Placing(partition, blocks)
    if homeless := placing.place_overflows():
        raise TileflowError(_refusal(partition, blocks, homeless))
    return placing.filling(mask)


def _refusal(partition: Partition, blocks: FineBlocks, homeless: int) -> str:
    sizes, count = partition.sizes, len(blocks.row)
    larger = partition
    even_share = partition.capacity / (1 + sizes.oversize)
    scale = max((1 + sizes.oversize) * GROWTH, count / partition.tiles / even_share)
    while True:
        larger = replace(larger, sizes=replace(sizes, oversize=round(scale - 0.995, 2)))
        if not _Placing(larger, blocks).place_overflows():
            break
        scale *= GROWTH
    remedy = f"oversize={larger.sizes.oversize:g} with partition={spelt(partition.counts)}"
    if not larger.is_addressable:
        remedy = f"oversize={larger.sizes.oversize:g} with more tiles"
    density = count / (sizes.blocks_along("x") * sizes.blocks_along("y"))
    return (
        f"the buckets cannot hold this mask: {homeless:,} of its {count:,} blocks find no room in "
        f"{partition.tiles:,} buckets of {partition.capacity:,} blocks and {partition.words:,} "
        f"words of meta-info. Its density is {density:.3g}, and the layer was planned for "
        f"{sizes.density:.3g}; {remedy} would hold it"
    )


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

        self.home = self._dealt()
        # Sub-group k, below the count of buckets, is what bucket k keeps of its own blocks.
        self.sub_group = self.home.copy()
        self.bucket_of_sub_group = list(range(partition.tiles))
        held = np.bincount(self.home, minlength=partition.tiles)
        rows = count_distinct(self.home, self.row, partition.tiles)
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
            spills=self._spills(groups, self.home[first]),
        )

    def _spills(self, groups: SubGroups, home: np.ndarray) -> np.ndarray:
        _, y_parts, z_parts = self.partition.counts
        spans = 1, z_parts, y_parts * z_parts
        kind = np.sum([groups.bucket // span != home // span for span in spans], axis=0)
        return np.bincount(kind, groups.blocks, len(Spill)).astype(np.int64)


def _narrow(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts 16-bit numbers in linear time."""
    return keys.astype(np.min_scalar_type(keys.max(initial=0)))
