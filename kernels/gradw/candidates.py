"""The partitions that a GradW offers the chooser, with estimates of their time and memory."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Graph, Slicing, Tensor
from tileflow.columns import ceil_div, total
from tileflow.kernels.chips import ChipCut, with_choice_of_homes
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.gradw.arithmetic import STATE_BYTES
from tileflow.kernels.gradw.chip_cuts import cut_by_links, on_chips
from tileflow.kernels.gradw.homes import vector_homes
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, Shape, rough_shapes
from tileflow.numerics import WORKERS

WORD_BYTES = 2  # of the meta-info


@dataclass(frozen=True)
class _Load:
    """What a partition asks of its busiest tiles: a number for one, or a column for several."""

    cycles: Any  # of the products, in a single slice
    cycles_per_slice: Any  # the part of those that does not depend on the length of the slice
    most_panels: Any  # that any tile receives
    regions: Any  # that the vertices of one share name
    # These are of the tile that would be the first to run out of memory.
    held_bytes: Any
    panels: Any
    vertices: Any


def partition_candidates(graph: Graph, job: Job, q: Tensor, s: Tensor) -> Candidates:
    """The pinned partition, or else one of each rough aspect.

    The transposes before the products and the sum after them are the same for all, so they are
    left out.
    """
    blocks = Blocks.of(job)
    among_chips = cut_by_links(graph, job, blocks, q, s) if job.chips > 1 else None
    cut = among_chips.cut if among_chips else ChipCut.row_major([1, 1])
    blocks = on_chips(job, blocks, cut)
    useful_tiles = int(np.clip(blocks.on_chip.max(), 1, job.tiles))
    shapes = [job.partition] if job.partition else rough_shapes(useful_tiles)
    operand_bytes = _extra_operand_bytes(graph, job, blocks, q, s)
    loads = [_load(job, blocks, shape, operand_bytes) for shape in shapes]
    load = _Load(*np.transpose([astuple(each) for each in loads]))

    grain_bytes = job.kind.grain_bytes
    candidates = Candidates(
        options={"partition": np.array(shapes), **cut.options(len(shapes))},
        main=Estimate(
            compute_cycles=load.cycles - load.cycles_per_slice,
            received_bytes=load.most_panels * job.longest_share * grain_bytes,
            messages=load.most_panels,
        ),
        held_bytes=load.held_bytes,
        slicing=Slicing(
            grains=job.longest_share,
            bytes_per_grain=load.panels * grain_bytes,
            state_bytes=load.vertices * STATE_BYTES,
            cycles_per_slice=load.cycles_per_slice,
            fewest=job.batch_split or job.fewest_slices,
            most=job.batch_split or job.shortest_share,
            regions=load.regions * job.share_count,
        ),
    )
    return with_choice_of_homes(candidates, job.target, among_chips)


def _extra_operand_bytes(
    graph: Graph, job: Job, blocks: Blocks, q: Tensor, s: Tensor
) -> np.ndarray:
    """What each of a share's places holds of q and s beyond an even part, which can be negative.

    Operands that already have a mapping are counted as if they had not, so that equal layers are
    estimated alike. For the AMP, their transposed copies take their place.
    """
    tiles, itemsize = job.target.total_tiles, job.kind.dtype.itemsize
    even_bytes = (q.size + s.size) * itemsize // tiles
    places = job.chips * job.tiles
    if job.kind.is_amp or graph.settings["placement"] == "linear":
        return np.zeros(places, np.int64)
    elements = np.zeros(tiles, np.int64)
    for homes in vector_homes(job, blocks, q, s, at_ends=False):
        elements += total(homes.tile, homes.shape.prod(axis=1), tiles)
    return elements[job.shares.tile].max(axis=0) * itemsize - even_bytes


def _load(job: Job, blocks: Blocks, shape: Shape, operand_bytes: np.ndarray) -> _Load:
    counts, rows, cols = blocks.counts(blocks.places(shape, job.tiles), job.chips * job.tiles)
    panels, vertices = rows + cols, ceil_div(counts, job.kind.most_blocks)
    cycles = job.kind.least_cycles(counts, rows, job.longest_share)
    slowest = np.argmax(cycles)

    # Each further vertex has its own header, and may repeat the row that the last one ended in.
    words = metainfo.words(counts, rows) + (vertices - 1) * metainfo.words(WORKERS, 1)
    meta_bytes = np.where(counts, words * WORD_BYTES, 0)
    held_bytes = operand_bytes + counts * job.kind.block_bytes + meta_bytes
    room_per_panel = (job.target.tile_memory - held_bytes) / np.maximum(panels, 1)
    fullest = np.argmin(np.where(counts, room_per_panel, np.inf))
    return _Load(
        cycles=cycles[slowest],
        cycles_per_slice=job.kind.least_cycles(counts[slowest], rows[slowest], 0),
        most_panels=panels.max(),
        regions=(panels + rows).sum(),
        held_bytes=held_bytes[fullest],
        panels=panels[fullest],
        vertices=vertices[fullest],
    )
