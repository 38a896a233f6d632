"""An unstructured product as work to divide: among the chips, and along the batch.

A chip's batch is cut into *shares*, and each share has a tile for every cell. Shares, and their
slices, are made of whole *grains* of samples, so that the rows of a vertex fill whole vectors.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tileflow.columns import ceil_div
from tileflow.kernels.chips import (
    CutLoad,
    Demand,
    Portions,
    Sample,
    Uses,
    chip_cuts,
    fastest_cut,
)
from tileflow.kernels.pieces import even_part
from tileflow.kernels.products.elements.cells import Cells, ElementPattern, part_of
from tileflow.kernels.products.elements.costs import estimated_cycles
from tileflow.kernels.products.sparse.candidates import Pins
from tileflow.kernels.products.sparse.chip_cuts import (
    result_link_cycles,
    sampled_demand,
    weight_sample,
)
from tileflow.kernels.products.sparse.work import COLS, ProductWork
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class ElementWork(ProductWork):
    """A product with blocks of 1 x 1."""

    pattern: ElementPattern  # which is already transposed, if the product is
    pins: Pins

    @property
    def grain(self) -> int:
        """The samples in a grain: a vector, unless the user pins more parts than that allows."""
        lanes = VECTOR_BYTES // self.s.dtype.itemsize
        vectors = ceil_div(self.batch // self.batch_chips, lanes)
        return lanes if vectors >= self.pins.fewest_shares * self.pins.fewest_slices else 1

    @property
    def places_weights(self) -> bool:
        return self.graph.may_place(self.w) and self.w.shape[0] == 1

    def cells(self, runs_on_chip: int, bands_on_chip: int) -> Cells:
        return Cells.of(self.pattern, runs_on_chip * self.row_chips, bands_on_chip * self.col_chips)

    def share_bounds(self, shares_on_chip: int) -> np.ndarray:
        """The first sample of each share of each chip that divides the batch, and then the end."""
        chip, share = np.indices((self.batch_chips, shares_on_chip)).reshape(2, -1)
        start, stop = even_part(0, self.batch, chip, self.batch_chips)
        first_grain, _ = even_part(0, ceil_div(stop - start, self.grain), share, shares_on_chip)
        return np.append(start + first_grain * self.grain, self.batch)

    @cached_property
    def sections(self) -> Cells:
        """The part of the matrix that each chip has, as one cell."""
        return self.cells(1, 1)

    @cached_property
    def panel_uses(self) -> Uses:
        row_part, panel = np.nonzero(self.sections.is_taken)
        chip = self.cut.chip(part_of(self.sections.band_bounds)[panel], row_part)
        return Uses.of(panel, chip, self.pattern.panels)


def cut_by_links(work: ElementWork) -> CutLoad:
    """The fastest cut of the matrix among the chips. With a pinned partition, they divide its rows.

    As for larger blocks, weights that have a mapping count as they lie, and `s` counts as free.
    """
    target, pattern = work.graph.target, work.pattern
    cuts = chip_cuts(target.ipus, [pattern.panels, pattern.height], summed_axis=COLS)
    works = [work] if work.pins.shape else [replace(work, cut=cut) for cut in cuts]
    weights = weight_sample(work)
    return fastest_cut(target, [_load(each, weights) for each in works])


def _load(work: ElementWork, weights: Sample | None) -> CutLoad:
    sections, dtype = work.sections, work.s.dtype
    demands = [Demand(work.panel_uses, work.s.size * dtype.itemsize)]
    if weights:
        element = weights.index[:, 1]
        row, col = work.pattern.row[element], work.pattern.col[element]
        user = work.cut.chip(sections.band_of(col), sections.run_of(row))
        demands.append(sampled_demand(work, Portions(user, weights.chip)))
    elements_on_tile = ceil_div(sections.elements.max(), work.graph.target.tiles)
    multiplying = estimated_cycles(dtype, WORKERS, elements_on_tile, work.batch)
    return CutLoad(work.cut, demands, float(multiplying + result_link_cycles(work)))
