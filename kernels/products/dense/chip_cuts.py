"""How the chips divide a dense product."""

import math

import numpy as np

from tileflow import Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.chips import (
    ChipCut,
    CutLoad,
    Demand,
    Portions,
    Sample,
    Uses,
    chip_cuts,
    fastest_cut,
)
from tileflow.kernels.grids import among_chips
from tileflow.kernels.products.dense.work import ENTRY, DenseWork, K, M, N
from tileflow.kernels.reduction.partials import summing_link_cycles


def given_cut(work: DenseWork, is_pinned: bool) -> ChipCut | None:
    """The cut, if it is not for the links to decide.

    Entries are independent, so if there are enough of them, nothing else is cut. A pinned partition
    is to fix the bits, so it goes with the cut that leaves a chip the least work, on any links.
    """
    parts, grains, ipus = np.ones(4, np.int64), work.grains, len(work.graph.chips)
    if grains[ENTRY] >= ipus:
        parts[ENTRY] = ipus
    elif work.graph.settings["parallel"] == "data":
        parts[work.data_axis] = min(ipus, grains[work.data_axis])
    elif is_pinned:
        # Of equally even cuts, `among_chips` prefers the one that cuts the last axis most.
        axes = [M, K, N, ENTRY] if work.batch_shape else [M, K, N]
        parts[axes] = among_chips(work.graph, grains[axes], axes.index(work.data_axis))
    else:
        return None
    return ChipCut.row_major(parts)


def cut_by_links(work: DenseWork) -> CutLoad:
    """The fastest cut of the axes other than that of the samples.

    Weights that have a mapping count as they lie, and so do both operands of a weight gradient. A
    layer's input counts as free, since only the first of some equal layers is free to place it, and
    yet all should choose alike.
    """
    graph, sizes = work.graph, work.grains.tolist()
    sizes[work.data_axis] = 1

    def sample(operand: Tensor) -> Sample | None:
        return None if graph.may_place(operand) else Sample.of(operand, graph.target)

    of_a = sample(work.a) if work.sharded else None
    of_b = None if work.has_copies else sample(work.b)
    cuts = chip_cuts(len(graph.chips), sizes, summed_axis=K)
    loads = [_load(work, cut, of_a, of_b) for cut in cuts]
    return fastest_cut(graph.target, loads)


def _load(work: DenseWork, cut: ChipCut, of_a: Sample | None, of_b: Sample | None) -> CutLoad:
    target = work.graph.target
    demands = [_demand(work, cut, work.a, [M, K], of_a)]
    if not work.has_copies:
        demands.append(_demand(work, cut, work.b, [K, N], of_b))
    products = math.prod((ceil_div(work.grains, np.array(cut.parts)) * work.grain).tolist())
    multiplying = 2 * products / (target.tiles * target.flops_per_cycle)
    holders = cut.groups_along(K)
    block_size = ceil_div(math.prod(work.shape[[ENTRY, M, N]].tolist()), len(holders))
    summing = summing_link_cycles(work.graph, holders, block_size, work.partials)
    return CutLoad(cut, demands, multiplying + summing)


def _demand(
    work: DenseWork, cut: ChipCut, operand: Tensor, axes: list[int], sample: Sample | None
) -> Demand:
    """`axes` are those of the operand's matrices. One that is broadcast counts as used by all."""
    has_entries = work.repeats(operand) == 1 and operand.ndim > 2
    axes = [ENTRY, *axes] if has_entries else axes
    parts = np.array(cut.parts)[axes]
    part_of_chip = np.ravel_multi_index(tuple(cut.places[:, axes].T), parts)
    uses = Uses.of(part_of_chip, np.arange(cut.count), int(parts.prod()))
    nbytes = operand.size * operand.dtype.itemsize
    if sample is None:
        return Demand(uses, nbytes)

    index = sample.index[:, -2:]
    if has_entries:
        entry = np.ravel_multi_index(tuple(sample.index[:, :-2].T), operand.shape[:-2])
        index = np.column_stack([entry, index])
    place = ((index // work.grain[axes] + 1) * parts - 1) // work.grains[axes]
    return Demand(uses, nbytes, Portions(np.ravel_multi_index(tuple(place.T), parts), sample.chip))
