"""The vertices of a partition, and the regions of the tensors that they read and write."""

from dataclasses import dataclass

import numpy as np

from tileflow import Field, Regions, Tensor, TileflowError
from tileflow.columns import ceil_div, distinct, expand, pick, starts
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, Partition


@dataclass(frozen=True)
class Panels:
    """The panels of one operand that a share's vertices read. Those on a tile read the same."""

    side: int
    counts: np.ndarray  # [vertex]
    panel: np.ndarray  # all of the first vertex's, then the second's, and so on
    offset: np.ndarray  # [block]: of its panel's first column, in the tile's own Q or S

    @staticmethod
    def of(panel: np.ndarray, place: np.ndarray, vertex_place: np.ndarray, side: int) -> "Panels":
        """`panel` and `place` have a row for each block."""
        example, number = distinct(place, panel)
        on_place = np.bincount(place[example])
        _, read = pick(on_place, vertex_place)
        offset = (number - starts(on_place)[place]) * side
        return Panels(side, on_place[vertex_place], panel[example][read], offset)

    def field(self, operand: Tensor, first: np.ndarray, stop: np.ndarray) -> Regions:
        """The field of all the shares' vertices, each from its share's `first` grain to `stop`."""
        shares, panels = len(first), self.panel.max(initial=0) + 1
        share, panel = expand(np.full(shares, panels))
        if operand.ndim == 2:
            low = np.column_stack([first[share], panel * self.side])
            high = np.column_stack([stop[share], (panel + 1) * self.side])
        else:  # it is transposed, to [panel, grain, side, rows of a grain]
            low = np.column_stack(np.broadcast_arrays(panel, first[share], 0, 0))
            high = np.column_stack(np.broadcast_arrays(panel + 1, stop[share], *operand.shape[2:]))
        low, high = np.minimum(low, operand.shape), np.minimum(high, operand.shape)
        wanted = np.arange(shares)[:, None] * panels + self.panel
        return operand.boxes(low, high - low)[wanted.ravel()].grouped(np.tile(self.counts, shares))


@dataclass(frozen=True)
class ShareVertices:
    """The vertices of one share. Every share has the same, on its own tiles."""

    place: np.ndarray  # [vertex]
    block_counts: np.ndarray  # [vertex]
    row: np.ndarray  # [block], in order of vertex
    col: np.ndarray
    q: Panels
    s: Panels
    meta: Field


def share_vertices(job: Job, blocks: Blocks, partition: Partition) -> ShareVertices:
    """A tile has one vertex, or more if it has more blocks than one can take."""
    side, most = job.kind.side, job.kind.most_blocks
    on_place = np.bincount(partition.place, minlength=1)
    place, nth = expand(ceil_div(on_place, most))
    counts = np.minimum(on_place[place] - nth * most, most)
    row, col = blocks.row[partition.block], blocks.col[partition.block]
    q = Panels.of(row, partition.place, place, side)
    s = Panels.of(col, partition.place, place, side)

    # Where the blocks alone overfill a tile, the plan's refusal says more than this one would.
    may_fit = on_place.max() * job.kind.block_bytes <= job.target.tile_memory
    if may_fit and max(q.offset.max(initial=0), s.offset.max(initial=0)) > metainfo.WORD_MAX:
        raise TileflowError(
            "a tile has more columns of q or s than GradW's 16-bit meta-info can address; "
            "use more tiles"
        )
    meta = metainfo.encode(counts, q.offset, s.offset, side)
    return ShareVertices(place, counts, row, col, q, s, meta)


def result_regions(job: Job, vertices: ShareVertices, sums: Tensor) -> tuple[Regions, np.ndarray]:
    """The regions of `sums` [share, block, row, col] that the vertices write, and how many each.

    Blocks that follow one another in both a vertex and the tensor make one region.
    """
    side, shares = job.kind.side, job.share_count
    corner = _corners(job, vertices)
    vertex, nth = expand(vertices.block_counts)
    number = corner[:, 0]
    continues_region = (nth > 0) & (number == np.roll(number, 1) + 1) & (job.ratio == 1)
    first_block = np.flatnonzero(~continues_region)
    length = np.diff(first_block, append=len(corner))

    share, region = expand(np.full(shares, len(first_block)))
    start = np.column_stack([share, corner[first_block[region]]])
    shape = np.column_stack(np.broadcast_arrays(1, length[region], side, side))
    return sums.boxes(start, shape), np.tile(np.bincount(vertex[first_block]), shares)


def _corners(job: Job, vertices: ShareVertices) -> np.ndarray:
    """For each of the codelet's blocks: the mask's block that it is in, and its row and column."""
    mask_row, row_within = np.divmod(vertices.row, job.ratio)
    mask_col, col_within = np.divmod(vertices.col, job.ratio)
    kept = np.flatnonzero(job.mask.array)
    number = np.searchsorted(kept, mask_row * job.mask.shape[1] + mask_col)
    return np.column_stack([number, row_within * job.kind.side, col_within * job.kind.side])
