"""The kit of a dynamic layer whose blocks are single elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Codelet, Target, TileflowError
from tileflow.columns import ceil_div, total
from tileflow.kernels.counted import FLOAT
from tileflow.kernels.dynamic.elements import metainfo, slots
from tileflow.kernels.dynamic.elements.gradw import GRADW
from tileflow.kernels.dynamic.elements.metainfo import WORD_MAX
from tileflow.kernels.dynamic.elements.products import FORWARD, TRANSPOSED
from tileflow.kernels.dynamic.elements.shares import FEW_ROWS
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class ElementKit:
    """See `Kit`. Its partial sums are floats, and a tile's z must be whole vectors."""

    target: Target
    dtype: np.dtype  # of the weights and of the dense operands
    has_gradw: bool  # whether the meta-info has entries for GradW's workers

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def z_grain(self) -> int:
        return VECTOR_BYTES // self.itemsize

    @property
    def header_words(self) -> int:
        return metainfo.header_words(self.has_gradw)

    def words(self, blocks: Any, rows: Any) -> Any:
        return self.header_words + metainfo.record_words(blocks, rows)

    def encode(self, groups: SubGroups, buckets: int, words: int, z: int) -> np.ndarray:
        if z < 1 or z % self.z_grain:
            raise TileflowError(f"a tile's batch must be a multiple of {self.z_grain}, not {z}")
        draft = metainfo.Draft.of(groups, int(z), self.itemsize, self.has_gradw)
        return metainfo.encode(draft, buckets, words)

    def decode(self, meta: np.ndarray) -> SubGroups:
        return metainfo.decode(meta, self.itemsize)

    def census(self, meta: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        listed, flat = metainfo.whole_listing(meta), meta.ravel()
        elements = metainfo.header(flat, listed.header_at, metainfo.ELEMENTS)
        is_own = metainfo.header(flat, listed.header_at, metainfo.ID) == ids[listed.bucket]
        all_elements = total(listed.bucket, elements, len(meta))
        return all_elements, total(listed.bucket, elements * is_own, len(meta))

    def is_addressable(self, x: Any, y: Any, z: Any, capacity: Any) -> Any:
        last_offset = (y - 1) * z * self.itemsize
        length = self.words(capacity, np.minimum(x, capacity))
        fits_words = (np.maximum(last_offset, length) <= WORD_MAX) & (np.maximum(x, z) <= WORD_MAX)

        # The clearing divides by six with a multiplication, which is right for 16 bits.
        most_cleared = min(WORD_MAX - WORKERS, WORKERS * self.target.max_repeat)
        sums = np.maximum(np.maximum(x, y) * z, capacity * self.has_gradw)
        longest_loop = np.maximum(np.minimum(y, capacity), self._vectors(z))
        fits_loops = longest_loop <= self.target.max_repeat
        return fits_words & fits_loops & (_float_vectors(sums) <= most_cleared)

    def product(self, is_transposed: bool) -> Codelet:
        return TRANSPOSED if is_transposed else FORWARD

    def gradw(self, is_amp: bool) -> Codelet:
        self._check_gradw(is_amp)
        return GRADW

    def product_cycles(
        self, is_transposed: bool, *, buckets: Any, rows: Any, blocks: Any, z: Any, outs: Any
    ) -> Any:
        if is_transposed:
            launch, supervisor = (
                self._transposed_slots(rows, blocks, z),
                slots.TRANSPOSED_SUPERVISOR,
            )
        else:
            launch, supervisor = self._forward_slots(rows, blocks, z), slots.FORWARD_SUPERVISOR
        cleared = ceil_div(_float_vectors(z * outs), WORKERS)
        clearing = slots.CLEARING.start + slots.CLEARING.per_vector * cleared
        walking = supervisor.cycles(buckets, groups=buckets, matches=buckets)
        return WORKERS * (clearing + buckets * launch) + walking

    def gradw_cycles(self, is_amp: bool, *, rows: Any, blocks: Any, z: Any) -> Any:
        self._check_gradw(is_amp)
        elements = ceil_div(blocks, WORKERS)
        # A worker's run mostly begins within a row.
        own_rows = np.minimum(rows // WORKERS + 1, elements)
        launch = slots.GRADW[self.itemsize].slots(own_rows, elements, self._vectors(z))
        walking = slots.GRADW_SUPERVISOR.cycles(buckets=1, groups=1, matches=1)
        return WORKERS * (slots.CLEARING.nothing_to_clear + launch) + walking

    def _check_gradw(self, is_amp: bool) -> None:
        if is_amp:
            raise TileflowError("single elements have no AMP codelet for the weight gradient")
        if not self.has_gradw:
            raise TileflowError("this layer's meta-info has no entries for the weight gradient")

    def _vectors(self, z: Any) -> Any:
        return ceil_div(z, self.z_grain)

    def _forward_slots(self, rows: Any, elements: Any, z: Any) -> Any:
        """For the busiest worker, if all the rows are alike. A few rows are also cut along z."""
        vectors, rows = self._vectors(z), np.maximum(rows, 1)
        sixth = ceil_div(rows * vectors, WORKERS)
        own_rows = ceil_div(sixth, vectors)
        own_vectors = np.where(rows > FEW_ROWS, vectors, ceil_div(sixth, own_rows))
        own_elements = ceil_div(elements * own_rows, rows)
        return slots.FORWARD[self.itemsize].slots(own_rows, own_elements, own_vectors)

    def _transposed_slots(self, rows: Any, elements: Any, z: Any) -> Any:
        """For the first worker. It has the first element of each row, and every sixth after it."""
        per_row = elements / np.maximum(rows, 1)
        # Rows of uneven lengths round up by 2.5 elements on average.
        own_elements = np.ceil(rows * np.maximum((per_row + 2.5) / WORKERS, 1)).astype(np.int64)
        table = slots.TRANSPOSED[self.itemsize]
        return table.slots(rows, rows, own_elements, self._vectors(z), is_first=True)


def _float_vectors(floats: Any) -> Any:
    return ceil_div(floats * FLOAT, VECTOR_BYTES)
