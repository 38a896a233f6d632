"""Where q and s live, if GradW is free to choose their tile mappings.

Each panel lives on a chip that uses it. For the vector method, a chip's panels are dealt evenly to
its tiles, and are cut only as far as memory needs, so that they travel as few, long messages.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Tensor
from tileflow.columns import ceil_div, spaced, split_bounds
from tileflow.kernels.chips import Uses
from tileflow.kernels.gradw.chip_cuts import panel_count
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks

PIECES_PER_TILE_MEMORY = 32  # a piece of a panel takes at most one part in so many of a tile


@dataclass(frozen=True)
class Homes:
    """The pieces of an operand, a row for each."""

    start: np.ndarray  # [piece, 2]
    shape: np.ndarray  # [piece, 2]
    tile: np.ndarray


def home_chips(
    job: Job, blocks: Blocks, q: Tensor, s: Tensor, at_ends: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The chip of a replica for each panel of q, and for each panel of s."""
    q_uses = Uses.of(blocks.row, blocks.chip, panel_count(job, q))
    s_uses = Uses.of(blocks.col, blocks.chip, panel_count(job, s))
    return q_uses.dealt_homes(at_ends, job.chips), s_uses.dealt_homes(at_ends, job.chips)


def vector_homes(job: Job, blocks: Blocks, q: Tensor, s: Tensor, at_ends: bool) -> list[Homes]:
    """The pieces of s lie half-way between those of q, so that few tiles have to send both."""
    q_chips, s_chips = home_chips(job, blocks, q, s, at_ends)
    return [
        panel_homes(job, q_chips, q.shape[1], job.kind.side, phase=0),
        panel_homes(job, s_chips, s.shape[1], job.kind.side, phase=0.5),
    ]


def panel_homes(job: Job, chip_of_panel: np.ndarray, width: int, side: int, phase: float) -> Homes:
    """For an operand of this width in panels of this side, and with a batch of whole grains."""
    shares, grain = job.shares, job.kind.grain
    panels = ceil_div(width, side)
    panel_bytes = job.longest_share * grain * side * job.kind.dtype.itemsize
    needed_pieces = ceil_div(panel_bytes * PIECES_PER_TILE_MEMORY, job.target.tile_memory)
    pieces = min(needed_pieces, job.shortest_share)
    row_bounds = grain * (shares.first[:, None] + split_bounds(shares.grains, pieces))

    share, panel, piece = np.indices((len(shares), panels, pieces)).reshape(3, -1)
    start = np.column_stack([row_bounds[share, piece], panel * side])
    stop = np.column_stack([row_bounds[share, piece + 1], np.minimum((panel + 1) * side, width)])
    chip = shares.replica[share] + chip_of_panel[panel]
    return Homes(start, stop - start, spaced(chip, job.target.tiles, phase))
