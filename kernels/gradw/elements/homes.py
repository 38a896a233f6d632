"""Where the lines of q and s live.

Neighbouring lines share a home, as one panel. Panels are thin, so that the tiles that use one
mostly want the same lines of it, which are then sent once.
"""

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.chips import Uses
from tileflow.kernels.elementwise.operation import fill
from tileflow.kernels.gradw.homes import panel_homes
from tileflow.kernels.gradw.jobs import Job

THINNEST_PANEL = 4  # lines, which is what the fast transposes take at once


def panel_side(job: Job, operand: Tensor) -> int:
    """The lines in a panel, such that each of a share's tiles holds at most one."""
    fours = ceil_div(operand.shape[1], THINNEST_PANEL * job.chips * job.tiles)
    return int(THINNEST_PANEL * fours)


def is_used_in_place(graph: Graph, job: Job, operand: Tensor) -> bool:
    """Otherwise it is copied: it already lives somewhere, or its batch is not whole grains."""
    return graph.may_place(operand) and job.batch % job.kind.grain == 0


def as_lines(
    graph: Graph, job: Job, operand: Tensor, uses: Uses, at_ends: bool, phase: float
) -> Tensor:
    """An operand as [line, batch], in whole grains. `uses` is of its panels."""
    batch, width = operand.shape
    chip_of_panel = uses.dealt_homes(at_ends, job.chips)
    homes = panel_homes(job, chip_of_panel, width, panel_side(job, operand), phase)
    start, shape = np.fliplr(homes.start), np.fliplr(homes.shape)
    if is_used_in_place(graph, job, operand):
        graph.map(operand.transpose(1, 0).boxes(start, shape), homes.tile)
        return operand.transpose(1, 0)

    padded_batch = job.grains * job.kind.grain
    lines = graph.tensor(f"{operand.name} by lines", (width, padded_batch), operand.dtype)
    graph.map(lines.boxes(start, shape), homes.tile)
    if padded_batch > batch:
        fill(graph, lines, 0)  # which is faster than filling just the ends
    graph.copy(operand.transpose(1, 0), lines[:, :batch], f"regroup {operand.name}")
    return lines
