"""The steps of a GradW's chosen spreading, up to the partial sums of each share of the batch."""

import numpy as np

from tileflow import Choice, Field, Graph, Tensor, TileflowError
from tileflow.columns import expand
from tileflow.kernels.chips import ChipCut
from tileflow.kernels.gradw.arithmetic import codelet
from tileflow.kernels.gradw.chip_cuts import on_chips
from tileflow.kernels.gradw.homes import home_chips, vector_homes
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks
from tileflow.kernels.gradw.vertices import result_regions, share_vertices
from tileflow.kernels.grids import remedy, spelt
from tileflow.kernels.transpose import block_transpose
from tileflow.kernels.transpose.on_chips import transposed_on_chips

# Each slice is a step to plan for every tile. Past both of these limits that takes more than a few
# seconds, so a user who wants more must ask for them.
MAX_UNPINNED_SLICES = 512
MAX_UNPINNED_TILE_SLICES = 2**19  # slices times tiles


def partial_sums(graph: Graph, job: Job, choice: Choice, q: Tensor, s: Tensor, name: str) -> Tensor:
    """Emit the products, and return their sums [share of a replica, replica, block, row, col]."""
    refuse_slow_plan(job, choice.slices)
    cut = ChipCut.chosen(choice)
    blocks = on_chips(job, Blocks.of(job), cut)
    if job.kind.is_amp:
        q_chips, s_chips = home_chips(job, blocks, q, s, choice["at_ends"])
        q, s = _transposed(graph, job, q, q_chips), _transposed(graph, job, s, s_chips)
    else:
        both_homes = vector_homes(job, blocks, q, s, choice["at_ends"])
        for operand, homes in zip((q, s), both_homes, strict=True):
            if graph.may_place(operand):
                graph.map(operand.boxes(homes.start, homes.shape), homes.tile)

    shape = job.share_count, job.mask.count, job.block, job.block
    sums = graph.tensor(name, shape, job.kind.partials)
    _products(graph, job, choice, blocks, q, s, sums)
    record(graph, job, choice)
    return sums.reshape(job.batch_parallel, job.replicas, *sums.shape[1:])


def record(graph: Graph, job: Job, choice: Choice) -> None:
    chips = {"chips": spelt(choice["chips"])} if job.chips > 1 else {}
    graph.record(
        "gradw",
        method="amp" if job.kind.is_amp else "vector",
        partition=spelt(choice["partition"]),
        batch_split=choice.slices,
        batch_parallel=job.batch_parallel,
        **chips,
    )


def memory_advice(job: Job, slices: int) -> str:
    """What a user can do if the products do not fit."""
    advice = remedy(partition=job.partition)
    return f"{advice}, or a larger batch_split" if slices < job.shortest_share else advice


def _transposed(graph: Graph, job: Job, operand: Tensor, chip_of_panel: np.ndarray) -> Tensor:
    """An operand as the AMP takes it. Its panels cross the links only afterwards, and so once."""
    if job.chips == 1:
        return block_transpose(graph, operand, job.kind.side, pad_to=job.block)
    return transposed_on_chips(graph, operand, job.kind.side, chip_of_panel)


def refuse_slow_plan(job: Job, slices: int) -> None:
    most = max(MAX_UNPINNED_SLICES, MAX_UNPINNED_TILE_SLICES // job.target.total_tiles)
    if job.batch_split is None and slices > most:
        raise TileflowError(
            f"the batch needs {slices:,} slices to fit, which is past the planner's limit of "
            f"{most:,} on these tiles; share it among more tiles with batch_parallel=auto, or ask "
            f"for batch_split={slices}, which is slow to plan"
        )


def _products(
    graph: Graph, job: Job, choice: Choice, blocks: Blocks, q: Tensor, s: Tensor, sums: Tensor
) -> None:
    """Add a step for each slice, in which every share's vertices add to that share's blocks."""
    kind, shares = job.kind, job.shares
    vertices = share_vertices(job, blocks, blocks.partition(choice["partition"], job.tiles))
    share, vertex = expand(np.full(len(shares), len(vertices.place)))
    tile = shares.tile[share, vertices.place[vertex]]
    table = vertices.meta  # which the shares have in common
    meta = Field.table(table.data, table.shape[vertex, 0], table.offset[vertex])

    regions, region_counts = result_regions(job, vertices, sums)
    graph.map(regions, np.repeat(tile, region_counts))
    r = regions.grouped(region_counts)

    advice = memory_advice(job, choice.slices)
    for part in choice.split("gradw (amp)" if kind.is_amp else "gradw", shares.grains):
        first, stop = shares.first + part.start, shares.first + part.stop
        rows = np.minimum(stop * kind.grain, job.batch) - first * kind.grain
        with graph.compute_set(part.name, advice) as step:
            step.add(
                codelet(kind.is_amp, part.is_first),
                tile,
                q=vertices.q.field(q, first, stop),
                r=r,
                s=vertices.s.field(s, first, stop),
                meta=meta,
                block=kind.side,
                zero=part.is_first,
                rows=rows[share],
            )
