"""Where q and s live, if the vector method is free to choose their tile mappings.

Their panels are dealt evenly to the tiles of the chips that use them, and are cut only as far as
memory needs, so that they travel as few, long messages.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Tensor
from tileflow.columns import ceil_div, spaced, split_bounds
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, PanelUses

PIECES_PER_TILE_MEMORY = 32  # a piece of a panel takes at most one part in so many of a tile


@dataclass(frozen=True)
class Homes:
    """The pieces of an operand, a row for each."""

    start: np.ndarray  # [piece, 2]
    shape: np.ndarray  # [piece, 2]
    tile: np.ndarray


def q_homes(job: Job, blocks: Blocks, q: Tensor) -> Homes:
    return _homes(job, PanelUses.of(blocks.row, blocks.chip, job.chips), q.shape[1], phase=0)


def s_homes(job: Job, blocks: Blocks, s: Tensor) -> Homes:
    """Its pieces lie half-way between those of q, so that few tiles have to send both."""
    return _homes(job, PanelUses.of(blocks.col, blocks.chip, job.chips), s.shape[1], phase=0.5)


def _homes(job: Job, uses: PanelUses, width: int, phase: float) -> Homes:
    side, shares = job.kind.side, job.shares
    panels = ceil_div(width, side)
    panel_bytes = job.longest_share * job.kind.grain_bytes
    needed_pieces = ceil_div(panel_bytes * PIECES_PER_TILE_MEMORY, job.target.tile_memory)
    pieces = min(needed_pieces, job.shortest_share)
    row_bounds = shares.first[:, None] + split_bounds(shares.grains, pieces)

    share, panel, piece = np.indices((len(shares), panels, pieces)).reshape(3, -1)
    start = np.column_stack([row_bounds[share, piece], panel * side])
    stop = np.column_stack([row_bounds[share, piece + 1], np.minimum((panel + 1) * side, width)])
    chip = shares.replica[share] + uses.home_chips(panels)[panel]
    return Homes(start, stop - start, spaced(chip, job.target.tiles, phase))
