"""How the chips divide a sparse product, and what that brings over the links."""

from dataclasses import replace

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
from tileflow.kernels.products.costs import codelet_for
from tileflow.kernels.products.sparse.costs import block_groups
from tileflow.kernels.products.sparse.work import COLS, ProductWork, SparseWork
from tileflow.kernels.reduction.partials import summing_link_cycles


def cut_by_links(work: SparseWork) -> CutLoad:
    """The fastest cut of the matrix. Only the work's own is tried if it has no sections.

    Weights that have a mapping count as they lie. `s` counts as free, since only the first of some
    equal layers is free to place its input, and yet all should choose alike.
    """
    target, pattern = work.graph.target, work.pattern
    cuts = chip_cuts(target.ipus, [pattern.width, pattern.height], summed_axis=COLS)
    weights = weight_sample(work)
    works = [replace(work, cut=cut) for cut in cuts] if work.has_sections else [work]
    return fastest_cut(target, [_load(each, weights) for each in works])


def weight_link_cycles(work: SparseWork) -> int:
    """The links' time for the weights alone, which is 0 if they lie on the chips that use them."""
    target, sample = work.graph.target, weight_sample(work)
    if work.batch_chips > 1 and work.w.shape[0] == 1:
        chips = np.arange(work.batch_chips)
        lies = Portions(np.zeros_like(sample.chip), sample.chip) if sample else None
        demand = Demand(Uses.of(np.zeros_like(chips), chips, 1), _nbytes(work), lies)
    elif sample:
        demand = _weight_demand(work, sample)
    else:
        return 0
    return target.multicast_time(*demand.multicasts(at_ends=False))


def weight_sample(work: ProductWork) -> Sample | None:
    """Where the weights lie, unless each chip is sure to have those that it needs."""
    graph, w = work.graph, work.w
    if graph.target.ipus == 1 or w.shape[0] > 1 or not w.size or graph.may_place(w):
        return None
    return Sample.of(w, graph.target)


def _load(work: SparseWork, weights: Sample | None) -> CutLoad:
    target = work.graph.target
    demands = [Demand(work.panel_uses, work.s.size * work.s.dtype.itemsize)]
    if weights:
        demands.append(_weight_demand(work, weights))
    blocks_on_tile = np.bincount(work.chip_of_block, minlength=1).max() / target.tiles
    codelet = codelet_for(target, work.s.dtype, work.partials, work.block)
    launches = blocks_on_tile * np.prod(block_groups(codelet, work.block))
    multiplying = launches * (codelet.cycles(work.batch, 0, 1, 0) - codelet.cycles(0, 0, 0, 0))
    return CutLoad(work.cut, demands, float(multiplying + result_link_cycles(work)))


def result_link_cycles(work: ProductWork) -> int:
    """The links' time for the sum among the chips that divide the columns."""
    size = ceil_div(work.batch * work.width, work.row_chips)
    return summing_link_cycles(work.graph, work.cut.groups_along(COLS), size, work.partials)


def _weight_demand(work: SparseWork, sample: Sample) -> Demand:
    user = np.empty_like(work.chip_of_block)
    user[work.pattern.stored_at] = work.chip_of_block
    return sampled_demand(work, Portions(user[sample.index[:, 1]], sample.chip))


def sampled_demand(work: ProductWork, lies: Portions) -> Demand:
    """The demand for the weights. Each chip's are one part, which that chip alone needs."""
    chips = np.arange(work.cut.count)
    return Demand(Uses.of(chips, chips, len(chips)), _nbytes(work), lies)


def _nbytes(work: ProductWork) -> int:
    return work.w.size * work.w.dtype.itemsize
