"""The element-wise GradW codelet as tileflow's own planner uses it, and its limits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.elements import gradw, metainfo, slots
from tileflow.kernels.dynamic.elements.costs import gradw_cost
from tileflow.kernels.dynamic.elements.kit import ElementKit
from tileflow.kernels.dynamic.elements.matches import region_starts, region_widths
from tileflow.kernels.dynamic.elements.metainfo import WORD_MAX
from tileflow.kernels.dynamic.elements.operands import row_counts
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class ElementKind(CodeletKind):
    """A tile has one vertex, whose bucket has as many sub-groups as its elements need."""

    rows_per_grain: int  # of the batch. The codelet itself takes vectors, padded if need be.

    @property
    def grain(self) -> int:
        return self.rows_per_grain

    @property
    def kit(self) -> ElementKit:
        return ElementKit(self.target, self.dtype, has_gradw=True)

    @property
    def longest_slice(self) -> int:
        return int(self.longest_slice_for(cols=1))

    def longest_slice_for(self, cols: Any) -> Any:
        """The most grains, which may be none, if a tile has so many lines of s.

        The meta-info has the offset of each line in bytes, so more lines mean shorter ones.
        """
        addressable = WORD_MAX // (np.maximum(cols - 1, 1) * VECTOR_BYTES)
        return np.minimum(addressable, self.target.max_repeat) * self.kit.z_grain // self.grain

    @property
    def most_blocks(self) -> int:
        """The most elements in a sub-group, even if each has a row to itself or all share one."""
        countable = (WORD_MAX - self.kit.header_words) // metainfo.record_words(1, 1)
        elements = min(countable, self.target.max_repeat)
        return int(elements - elements % WORKERS)

    @property
    def most_blocks_in_all(self) -> int:
        return 2**28

    def padded_length(self, grains: Any) -> Any:
        """The z of a slice of so many grains."""
        lanes = self.kit.z_grain
        return ceil_div(grains * self.grain, lanes) * lanes

    def least_cycles(self, blocks: Any, rows: Any, grains: Any) -> Any:
        return self.kit.gradw_cycles(False, rows=rows, blocks=blocks, z=self.padded_length(grains))

    def cycles_per_grain(self, elements: Any) -> Any:
        """What a tile's time grows by, on the codelet's path for long slices."""
        per_vector = WORKERS * slots.GRADW[self.dtype.itemsize].per_vector
        return per_vector * ceil_div(elements, WORKERS) * self.grain / self.kit.z_grain


def codelet(is_first_slice: bool) -> Codelet:
    """The first slice of the batch writes the elements, and the later ones add to them.

    Beside the fields of `Kit.gradw`, `rows` has the rows of the batch, without any padding.
    """
    return Codelet(
        gradw.GRADW.name,
        gradw.accumulate,
        _cost,
        writes=("r",) if is_first_slice else (),
        updates=() if is_first_slice else ("r",),
        gathers=("q", "s"),
        reference=gradw.accumulate_numpy,
    )


def _cost(vertices: Vertices) -> Cost:
    """A slice that is shorter than the meta-info's z is padded on the tile."""
    q, s, meta = vertices["q"], vertices["s"], vertices["meta"]
    z = metainfo.header(meta.data, region_starts(meta), metainfo.Z)
    padding = (row_counts(q) + row_counts(s)) * (z - region_widths(q))
    return replace(
        gradw_cost(vertices),
        flops=2 * vertices["r"].sizes() * vertices["rows"],
        scratch_bytes=padding * q.data.itemsize,
    )
