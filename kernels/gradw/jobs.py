"""One variant of a GradW on some chips: its codelet, its shares of the batch, and its limits."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Target, TileflowError
from tileflow.columns import ceil_div, split_bounds
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.masks import FrozenMask
from tileflow.kernels.reduction.stages import stage_count
from tileflow.kernels.transpose.costs import TRANSPOSE
from tileflow.numerics import WORKERS

SUMMED_PER_CYCLE = 4  # a tile cannot add more of the shares' elements than this


@dataclass(frozen=True)
class Shares:
    """The shares of the batch, a row for each: first every replica's first share, and so on."""

    replica: np.ndarray
    first: np.ndarray  # grain of the batch
    grains: np.ndarray
    tile: np.ndarray  # [share, place]: its tiles, chip after chip

    def __len__(self) -> int:
        return len(self.first)


@dataclass(frozen=True)
class Job:
    """All that a GradW's spreading depends on, once its method and `batch_parallel` are known."""

    kind: CodeletKind
    mask: FrozenMask
    block: int  # the side of the mask's blocks, which is the codelet's or twice that
    batch: int
    replicas: int
    chips: int  # of each replica, which divide the blocks among them
    batch_parallel: int  # the shares of each replica
    batch_split: int | None  # the slices, if the user pinned them
    partition: tuple[int, int] | None  # likewise

    @property
    def target(self) -> Target:
        return self.kind.target

    @property
    def ratio(self) -> int:
        """How many of the codelet's blocks lie along the side of one of the mask's."""
        return self.block // self.kind.side

    @property
    def block_count(self) -> int:
        """The blocks of the codelet's size that each share computes."""
        return self.mask.count * self.ratio**2

    @property
    def share_count(self) -> int:
        return self.replicas * self.batch_parallel

    @property
    def tiles(self) -> int:
        """The tiles that a share has on each of its chips."""
        return self.target.tiles // self.batch_parallel

    @property
    def grains(self) -> int:
        """The length of the whole batch."""
        return ceil_div(self.batch, self.kind.grain)

    @property
    def longest_share(self) -> int:
        """In grains."""
        return ceil_div(self.grains, self.share_count)

    @property
    def shortest_share(self) -> int:
        """In grains. It is also the most slices that there can be."""
        return self.grains // self.share_count

    @property
    def fewest_slices(self) -> int:
        """The fewest that the codelet's limit allows."""
        return ceil_div(self.longest_share, self.kind.longest_slice)

    @cached_property
    def shares(self) -> Shares:
        nth, replica = np.indices((self.batch_parallel, self.replicas)).reshape(2, -1)
        replica_bounds = np.arange(self.replicas + 1) * self.grains // self.replicas
        within_replica = split_bounds(np.diff(replica_bounds), self.batch_parallel)
        bounds = replica_bounds[:-1, None] + within_replica

        chip = replica[:, None] + np.arange(self.chips)
        first_tile = chip * self.target.tiles + nth[:, None] * self.tiles
        tile = first_tile[:, :, None] + np.arange(self.tiles)
        return Shares(
            replica=replica,
            first=bounds[replica, nth],
            grains=np.diff(bounds)[replica, nth],
            tile=tile.reshape(self.share_count, -1),
        )

    def least_cycles(self) -> float:
        """A lower bound for the transposes, the fullest tile's panels and products, and the sum.

        It leaves out the links between chips, on which all the jobs of one codelet spend alike.
        """
        if not self.block_count:
            return 0
        blocks = ceil_div(self.block_count, self.chips * self.tiles)
        panels = math.ceil(2 * math.sqrt(blocks))  # if the blocks formed a solid square
        nbytes = panels * self.shortest_share * self.kind.grain_bytes
        arrival = self._least_arrival(nbytes, may_pair=min(self.tiles, self.block_count) > 1)
        products = self.kind.least_cycles(blocks, 1, self.longest_share)
        return float(self._least_transposing() + arrival + products + self._least_summing())

    def _least_transposing(self) -> float:
        """The transposes' inner loops, spread evenly. A worker takes whole panels."""
        if not self.kind.is_amp:
            return 0
        slots, side = TRANSPOSE[self.kind.dtype.itemsize].slots, self.kind.side
        slots_per_grain = slots(1, 2, side) - slots(1, 1, side)
        panels_per_worker = sum(max(1, size * self.ratio / WORKERS) for size in self.mask.shape)
        tiles = self.replicas * self.chips * self.target.tiles
        return float(WORKERS * slots_per_grain * panels_per_worker * self.grains / tiles)

    def _least_arrival(self, nbytes: float, may_pair: bool) -> float:
        """The cycles until a tile has so many bytes. Neighbours that want the same may pair up."""
        target = self.target
        listeners = 2 if may_pair and target.paired_receive else 1
        rate = max(listeners * target.exchange_bandwidth, target.copy_bandwidth)
        return target.sync_cycles + nbytes / rate

    def _least_summing(self) -> float:
        """The first stage's cycles if it is spread evenly, and the barriers of the others."""
        if self.batch_parallel == 1:
            return 0
        terms = self.batch_parallel * self.block_count * self.kind.side**2
        terms_per_tile = terms / (self.chips * self.target.tiles)
        arrival = self._least_arrival(terms_per_tile * self.kind.partials.itemsize, may_pair=False)
        barriers = (stage_count(self.batch_parallel) - 1) * self.target.sync_cycles
        return float(arrival + terms_per_tile / SUMMED_PER_CYCLE + barriers)

    def check(self) -> None:
        """Refuse a job that cannot be spread as it asks."""
        self._check_shares()
        self._check_slices()
        self._check_partition()

    def _check_shares(self) -> None:
        most = min(self.target.tiles, self.grains // self.replicas)
        if self.batch_parallel > most:
            raise TileflowError(
                f"batch_parallel can be at most {most:,} here, not {self.batch_parallel}: each "
                f"share needs a tile, and {self.kind.grain} of the batch's rows"
            )
        blocks, limit = self.block_count * self.share_count, self.kind.most_blocks_in_all
        if blocks > limit:
            raise TileflowError(
                f"{blocks:,} blocks over all shares of the batch are past the limit of "
                f"{limit:,}; use larger or fewer blocks, or split the batch less"
            )

    def _check_slices(self) -> None:
        fewest, most, grain = self.fewest_slices, self.shortest_share, self.kind.grain
        if self.batch_split is not None and not fewest <= self.batch_split <= most:
            raise TileflowError(
                f"batch_split must be from {fewest} to {most} here, not {self.batch_split}: a "
                f"slice holds {grain} to {self.kind.longest_slice * grain:,} rows of the batch"
            )

    def _check_partition(self) -> None:
        runs, bands = self.partition or (1, 1)
        if runs * bands > self.tiles:
            for_whom = " for each share of the batch" if self.share_count > 1 else ""
            raise TileflowError(
                f"partition {runs}x{bands} needs {runs * bands:,} tiles, and there are "
                f"{self.tiles:,} on a chip{for_whom}"
            )
