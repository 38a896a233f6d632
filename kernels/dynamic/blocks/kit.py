"""The meta-info and the codelets of a dynamic layer with blocks of 4, 8 or 16."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Codelet, Target, TileflowError
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.blocks import costs, gradw, metainfo, product
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.gradw.metainfo import WORD_MAX, group_words
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

MOST_CLEARED_VECTORS = 65533  # beyond this, the workers' division by six comes out wrong
LONGEST_STRIDE = 511  # in vectors: a product's loads and stores have ten signed bits for it


@dataclass(frozen=True)
class BlockKit:
    """A `Kit` for PopLibs' block codelets. That protocol describes the methods."""

    target: Target
    side: int
    dtype: np.dtype
    partials: np.dtype
    has_gradw: bool  # the sub-groups have entries for the workers of the vector GradW codelet

    def __post_init__(self) -> None:
        for name in "dtype", "partials":
            object.__setattr__(self, name, np.dtype(getattr(self, name)))
        are_floats = self.dtype.kind == self.partials.kind == "f"
        key = self.side, self.dtype.itemsize, self.partials.itemsize
        if not are_floats or key not in costs.PRODUCTS:
            raise TileflowError(
                f"there is no dynamic codelet for blocks of {self.side} in {self.dtype} "
                f"with {self.partials} partials"
            )

    @property
    def header_words(self) -> int:
        return int(self.words(blocks=0, rows=0))

    def words(self, blocks: Any, rows: Any) -> Any:
        """As PopLibs' partitioner does, it allows for an entry for every worker."""
        return group_words(blocks, rows, entries=WORKERS * self.has_gradw)

    def encode(self, groups: SubGroups, buckets: int, words: int, z: int) -> np.ndarray:
        """The offsets of blocks do not depend on `z`."""
        return metainfo.encode(groups, buckets, words, self.side, self.has_gradw)

    def decode(self, meta: np.ndarray) -> SubGroups:
        return metainfo.decode(meta, self.side)

    def census(self, meta: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return metainfo.census(meta, ids, self.side)

    def is_addressable(self, x: Any, y: Any, z: Any, capacity: Any) -> Any:
        """Either of x and y may be the width of the sums, as the input gradient exchanges them."""
        row_vectors = np.maximum(x, y) * self.partials.itemsize // VECTOR_BYTES
        values = capacity * self.side**2
        cleared, turns = z * row_vectors, ceil_div(z, WORKERS)
        if self.has_gradw:
            cleared = np.maximum(cleared, values * self.partials.itemsize // VECTOR_BYTES)
            turns = z - 1
        return (
            (row_vectors <= LONGEST_STRIDE)
            & (values <= WORD_MAX)
            & (cleared <= min(MOST_CLEARED_VECTORS, WORKERS * self.target.max_repeat))
            & (turns <= self.target.max_repeat)
        )

    def product(self, is_transposed: bool) -> Codelet:
        return product.codelet(self.side, is_transposed)

    def gradw(self, is_amp: bool) -> Codelet:
        if not (is_amp or self.has_gradw):
            raise TileflowError("the vector GradW codelet needs meta-info with has_gradw=True")
        return gradw.codelet(self.side, is_amp)

    def product_cycles(
        self, is_transposed: bool, *, buckets: Any, rows: Any, blocks: Any, z: Any, outs: Any
    ) -> Any:
        unit = costs.codelet_for(self.target, self.side, self.dtype, self.partials)
        walk = costs.Walk.all_matching(buckets, rows, blocks)
        vectors = z * outs * self.partials.itemsize // VECTOR_BYTES
        worker_rows = np.asarray(ceil_div(z, WORKERS), np.int64)
        slots = unit.slots(self.side, is_transposed, worker_rows, walk)
        return WORKERS * (costs.CLEARING.most_slots(vectors) + slots) + unit.supervisor_cycles(walk)

    def gradw_cycles(self, is_amp: bool, *, rows: Any, blocks: Any, z: Any) -> Any:
        kind = CodeletKind(self.target, is_amp, self.side, self.dtype, self.partials)
        return gradw.estimate(kind, rows, blocks, z)
