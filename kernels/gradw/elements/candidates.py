"""The partitions and counts of shares that an element-wise GradW offers the chooser."""

from dataclasses import astuple, dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Graph, Slicing, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.chips import ChipCut, with_choice_of_homes
from tileflow.kernels.dynamic.elements.costs import GRADW_STATE_BYTES
from tileflow.kernels.dynamic.elements.metainfo import WORD_MAX
from tileflow.kernels.gradw.candidates import WORD_BYTES
from tileflow.kernels.gradw.chip_cuts import cut_by_links, on_chips
from tileflow.kernels.gradw.elements.homes import is_used_in_place, panel_side
from tileflow.kernels.gradw.elements.kind import ElementKind
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, Shape, rough_shapes
from tileflow.kernels.reduction.partials import summing_steps


@dataclass(frozen=True)
class _Load:
    """What a partition asks of its busiest tiles: a number for one, or a column for several."""

    elements: Any
    rows: Any  # the lines of q
    cols: Any  # the lines of s
    lines: Any  # of both together
    all_lines: Any  # over all the tiles of a share

    @staticmethod
    def of(job: Job, blocks: Blocks, shape: Shape) -> "_Load":
        counts, rows, cols = blocks.counts(blocks.places(shape, job.tiles), job.chips * job.tiles)
        return _Load(counts.max(), rows.max(), cols.max(), (rows + cols).max(), (rows + cols).sum())


def element_candidates(
    graph: Graph, jobs: list[Job], q: Tensor, s: Tensor, result_type: np.dtype
) -> Candidates:
    """For each job, the pinned partition or else one of each rough aspect.

    The jobs differ only in their count of shares, so one cut among the chips serves them all.
    """
    job, blocks = jobs[0], Blocks.of(jobs[0])
    among_chips = cut_by_links(graph, job, blocks, q, s) if job.chips > 1 else None
    cut = among_chips.cut if among_chips else ChipCut.row_major([1, 1])
    blocks = on_chips(job, blocks, cut)
    of_jobs = (_of_job(graph, each, blocks, q, s, result_type) for each in jobs)
    candidates = reduce(Candidates.followed_by, of_jobs)
    candidates = replace(candidates, options={**candidates.options, **cut.options(len(candidates))})
    return with_choice_of_homes(candidates, job.target, among_chips)


def _of_job(
    graph: Graph, job: Job, blocks: Blocks, q: Tensor, s: Tensor, result_type: np.dtype
) -> Candidates:
    kind = job.kind
    assert isinstance(kind, ElementKind)
    useful_tiles = int(np.clip(blocks.on_chip.max(), 1, job.tiles))
    shapes = [job.partition] if job.partition else rough_shapes(useful_tiles)
    load = _Load(*np.transpose([astuple(_Load.of(job, blocks, shape)) for shape in shapes]))

    longest_slice = kind.longest_slice_for(load.cols)
    needed_slices = ceil_div(job.longest_share, np.maximum(longest_slice, 1))
    most_slices = job.batch_split or job.shortest_share
    is_addressable = (longest_slice > 0) & (needed_slices <= most_slices) & (load.rows <= WORD_MAX)

    cycles = kind.least_cycles(load.elements, load.rows, job.longest_share)
    along_batch = np.minimum(kind.cycles_per_grain(load.elements) * job.longest_share, cycles)
    side = min(panel_side(job, q), panel_side(job, s))
    on_chip = blocks.on_chip.max()
    return Candidates(
        options={"partition": np.array(shapes), "batch_parallel": job.batch_parallel},
        main=Estimate(
            compute_cycles=along_batch,
            received_bytes=load.lines * job.longest_share * kind.grain_bytes,
            messages=ceil_div(load.lines, side),
        ),
        held_bytes=_own_bytes(kind, load) + _copied_bytes(graph, job, q, s),
        slicing=Slicing(
            grains=job.longest_share,
            bytes_per_grain=load.lines * kind.grain_bytes,
            state_bytes=GRADW_STATE_BYTES + WORD_BYTES,
            cycles_per_slice=cycles - along_batch,
            fewest=job.batch_split or np.minimum(needed_slices, most_slices),
            most=most_slices,
            regions=ceil_div(load.all_lines, side) * job.share_count,
        ),
        others=summing_steps(graph, job.batch_parallel, on_chip, kind.partials, result_type),
        within_limits=is_addressable,
    )


def _own_bytes(kind: ElementKind, load: _Load) -> Any:
    """A tile's sums and meta-info."""
    further_groups = np.maximum(load.elements - 1, 0) // kind.most_blocks
    words = kind.kit.words(load.elements, load.rows) + further_groups * kind.kit.words(0, 1) + 1
    return load.elements * kind.block_bytes + words * WORD_BYTES


def _copied_bytes(graph: Graph, job: Job, q: Tensor, s: Tensor) -> int:
    """A tile's part of the copies of those operands that cannot be used where they live."""
    copied = sum(x.size for x in (q, s) if not is_used_in_place(graph, job, x))
    return int(ceil_div(copied * job.kind.dtype.itemsize, job.target.total_tiles))
