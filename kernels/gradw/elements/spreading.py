"""The steps of an element-wise GradW's chosen spreading."""

import numpy as np

from tileflow import Choice, Field, Graph, Result, Tensor, TileflowError
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.chips import ChipCut, Uses
from tileflow.kernels.dynamic.elements.metainfo import WORD_MAX
from tileflow.kernels.elementwise import arithmetic as elementwise
from tileflow.kernels.elementwise.operands import Form, Operands
from tileflow.kernels.gradw.chip_cuts import on_chips
from tileflow.kernels.gradw.elements.homes import as_lines, panel_side
from tileflow.kernels.gradw.elements.kind import ElementKind, codelet
from tileflow.kernels.gradw.elements.vertices import ID, Runs, ShareVertices
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.partition import Blocks, Partition
from tileflow.kernels.gradw.spreading import memory_advice, record, refuse_slow_plan
from tileflow.kernels.grids import remedy
from tileflow.kernels.reduction.partials import sum_partials


def element_gradient(
    graph: Graph, job: Job, choice: Choice, q: Tensor, s: Tensor, result: Result
) -> Tensor:
    """Emit all the steps, and return each replica's gradient [replica, element, 1, 1].

    Until the last step the elements are in order of tile, which gives each vertex one region.
    """
    refuse_slow_plan(job, choice.slices)
    record(graph, job, choice)
    gradient = graph.tensor(result.name, result.shape, result.dtype)
    if not gradient.size:
        return gradient
    blocks = on_chips(job, Blocks.of(job), ChipCut.chosen(choice))
    partition = blocks.partition(choice["partition"], job.tiles)
    # The panels of s lie half-way between those of q, so that few tiles have to send both.
    q = as_lines(graph, job, q, _uses(job, q, blocks.row, blocks), choice["at_ends"], phase=0)
    s = as_lines(graph, job, s, _uses(job, s, blocks.col, blocks), choice["at_ends"], phase=0.5)

    partials = graph.tensor("sums", (job.share_count, job.mask.count), job.kind.partials)
    _products(graph, job, choice, ShareVertices.of(blocks, partition), q, s, partials)
    by_share = partials.reshape(job.batch_parallel, 1, job.replicas, job.mask.count)
    _cast_in_order(graph, sum_partials(graph, by_share, partials.dtype), partition, gradient)
    return gradient


def _cast_in_order(graph: Graph, sums: Tensor, partition: Partition, gradient: Tensor) -> None:
    """Cast `sums` [replica, element] into `gradient`, whose elements are mapped where theirs are.

    So no element moves, though the gradient is row-major.
    """
    tile, start, shape = sums.reshape(-1).homes()
    ascending = np.argsort(start[:, 0])
    tile, start, shape = tile[ascending], start[ascending], shape[ascending]
    number = np.arange(0, sums.size, sums.shape[1])[:, None] + partition.block
    runs = Runs.of(number.ravel(), starts(shape[:, 0]))
    out = gradient.reshape(-1).boxes(runs.first[:, None], runs.length[:, None])
    graph.map(out, np.repeat(tile, runs.counts))
    cast = elementwise.codelet("cast", Operands((Form.FULL,), sums.dtype))
    with graph.compute_set("cast") as step:
        step.add(cast, tile, x=sums.reshape(-1).boxes(start, shape), out=out.grouped(runs.counts))


def _uses(job: Job, operand: Tensor, line: np.ndarray, blocks: Blocks) -> Uses:
    side = panel_side(job, operand)
    return Uses.of(line // side, blocks.chip, ceil_div(operand.shape[1], side))


def _products(
    graph: Graph,
    job: Job,
    choice: Choice,
    vertices: ShareVertices,
    q: Tensor,
    s: Tensor,
    partials: Tensor,
) -> None:
    """Add a step for each slice, in which every share's vertices add to that share's elements."""
    shares, grain = job.shares, job.kind.grain
    share, vertex = expand(np.full(len(shares), len(vertices.place)))
    tile = shares.tile[share, vertices.place[vertex]]
    table = _meta(job, vertices, choice.slices)  # which the shares and the slices have in common
    meta = Field.table(table.data, table.shape[vertex, 0], table.offset[vertex])
    wanted = Field.table(np.array([ID], np.uint16), np.ones_like(tile), np.zeros_like(tile))
    r = vertices.sums(partials)
    graph.map(r, tile)

    for part in choice.split("gradw", shares.grains):
        first, stop = grain * (shares.first + part.start), grain * (shares.first + part.stop)
        with graph.compute_set(part.name, memory_advice(job, choice.slices)) as step:
            step.add(
                codelet(part.is_first),
                tile,
                q=vertices.q.field(q, first, stop),
                r=r,
                s=vertices.s.field(s, first, stop),
                meta=meta,
                id=wanted,
                zero=part.is_first,
                rows=(np.minimum(stop, job.batch) - first)[share],
            )


def _meta(job: Job, vertices: ShareVertices, slices: int) -> Field:
    """The meta-info for the longest slice, unless its 16-bit words cannot address that."""
    kind, grains = job.kind, ceil_div(job.longest_share, slices)
    assert isinstance(kind, ElementKind)
    rows, cols = vertices.q.counts.max(), vertices.s.counts.max()
    longest = kind.longest_slice_for(cols)
    if grains <= longest and rows <= WORD_MAX:
        return vertices.meta(kind, kind.padded_length(grains))

    advice = remedy(partition=job.partition)
    if job.batch_split and longest and rows <= WORD_MAX:
        advice += f", or a batch_split of at least {ceil_div(job.longest_share, longest)}"
    raise TileflowError(
        f"a tile has up to {rows:,} columns of q and {cols:,} of s, which GradW's 16-bit meta-info "
        f"cannot address for {grains * kind.grain:,} rows of the batch; {advice}"
    )
