"""How the chips of a replica divide a GradW's blocks. That one cut serves all its steps."""

from dataclasses import replace

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.chips import (
    ChipCut,
    CutLoad,
    Demand,
    Portions,
    Sample,
    Uses,
    chip_cuts,
    factorisations,
    fastest_cut,
)
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, stable_order

ROWS, COLS = range(2)  # the axes of a cut


def cut_by_links(graph: Graph, job: Job, blocks: Blocks, q: Tensor, s: Tensor) -> CutLoad:
    """The cut whose panels take the least time on the links. All give a chip as many blocks."""
    q_lies, s_lies = _where_it_lies(graph, job, q), _where_it_lies(graph, job, s)

    def load(cut: ChipCut) -> CutLoad:
        chip = on_chips(job, blocks, cut).chip
        q_demand = _demand(job, q, blocks.row, chip, q_lies)
        return CutLoad(cut, [q_demand, _demand(job, s, blocks.col, chip, s_lies)], other_cycles=0)

    if job.partition:
        return load(_pinned_cut(graph, job, blocks, q, s))
    return fastest_cut(job.target, [load(cut) for cut in chip_cuts(job.chips, [job.chips] * 2)])


def on_chips(job: Job, blocks: Blocks, cut: ChipCut) -> Blocks:
    """The blocks, cut by count along one axis, and each of those parts along the other.

    The second cuts do not line up, so a few panels have more users than the rest. That matters
    least for the panels that only neighbouring chips share, so the axis across the cards is first.
    """
    if cut.count == 1:
        return blocks
    second, first = (ROWS, COLS) if job.partition else cut.order
    in_order = {ROWS: np.arange(len(blocks.row)), COLS: blocks.column_major}
    place = np.empty((2, len(blocks.row)), np.int64)
    place[first, in_order[first]] = in_order[ROWS] * cut.parts[first] // max(len(blocks.row), 1)

    by_part = in_order[second][stable_order(place[first, in_order[second]])]
    counts = np.bincount(place[first])
    part, nth = expand(counts)
    place[second, by_part] = nth * cut.parts[second] // counts[part]
    return replace(blocks, chip=cut.chip(*place))


def panel_count(job: Job, operand: Tensor) -> int:
    """An operand's panels, once it is padded to whole blocks of the mask."""
    return int(ceil_div(operand.shape[1], job.block) * job.ratio)


def _where_it_lies(graph: Graph, job: Job, operand: Tensor) -> Portions | None:
    if graph.may_place(operand):
        return None
    sample = Sample.of(operand, job.target)
    return Portions(sample.index[:, 1] // job.kind.side, sample.chip)


def _demand(
    job: Job, operand: Tensor, panel: np.ndarray, chip: np.ndarray, lies: Portions | None
) -> Demand:
    """`panel` and `chip` have a row for each block."""
    uses = Uses.of(panel, chip, panel_count(job, operand))
    return Demand(uses, operand.size * operand.dtype.itemsize, lies)


def _pinned_cut(graph: Graph, job: Job, blocks: Blocks, q: Tensor, s: Tensor) -> ChipCut:
    """The cut that goes with a pinned partition, which is to fix the bits on links of any speed.

    Stochastic bits depend on each block's tile. So this has a rule of its own: the grid that would
    load the busiest link least, if each panel were sent straight to every chip that needs it.
    """
    links = job.target.links

    def loads(operand: Tensor, panel: np.ndarray, chip: np.ndarray) -> np.ndarray:
        uses = Uses.of(panel, chip, panel.max(initial=0) + 1)
        origin = uses.part * job.chips // uses.parts
        if graph.may_place(operand) and not job.kind.is_amp:
            origin = uses.chip[starts(uses.counts)[uses.part] + uses.part % uses.counts[uses.part]]
        return links.loads(origin, uses.chip, np.ones_like(origin))

    def busiest_link(cut: ChipCut) -> float:
        chip = on_chips(job, blocks, cut).chip
        return float(
            ((loads(q, blocks.row, chip) + loads(s, blocks.col, chip)) / links.width).max()
        )

    cuts = [ChipCut(parts, order=(COLS, ROWS)) for parts in factorisations(job.chips, 2)]
    return min(cuts, key=busiest_link)
