"""A static product as PopSparse's planner sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Target
from tileflow.columns import ceil_div
from tileflow.kernels.products.static.bands import Lines, Shares, pair_size
from tileflow.kernels.vectors import VECTOR_BYTES


@dataclass(frozen=True)
class StaticWork:
    """A product on one chip. The matrix's rows are the result's features."""

    target: Target
    mask: np.ndarray  # [block row, block column]
    block: int
    dtype: np.dtype
    batch: int

    @cached_property
    def rows(self) -> Lines:
        return Lines.of(np.count_nonzero(self.mask, axis=1))

    @cached_property
    def cols(self) -> Lines:
        return Lines.of(np.count_nonzero(self.mask, axis=0))

    @property
    def blocks(self) -> int:
        return int(self.rows.blocks.sum())

    @property
    def sample_grain(self) -> int:
        """The samples that are never parted: a vector of them."""
        return VECTOR_BYTES // self.dtype.itemsize

    @property
    def feature_grain(self) -> int:
        return 1 if self.block == 1 else self.sample_grain

    @property
    def padded_batch(self) -> int:
        return int(ceil_div(self.batch, self.sample_grain) * self.sample_grain)

    @property
    def pair(self) -> int:
        return pair_size(self.target.tiles)

    def shares(self, wanted: int) -> Shares:
        return Shares.of(self.padded_batch, self.sample_grain, wanted, self.target.tiles)
