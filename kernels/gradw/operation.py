"""Block-sparse GradW: its arguments, and the choice among the ways to run it."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError
from tileflow.columns import part_counts
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.gradw.codelets import Variant
from tileflow.kernels.gradw.spreading import Job, spread
from tileflow.kernels.masks import fitted
from tileflow.kernels.transpose import Block, depth
from tileflow.numerics import WORKERS
from tileflow.parameters import Count, Flag, convert

Method = Literal["vector", "amp", "auto"]
Parallel = Count | Literal["auto"]


def sparse_gradw(
    graph: Graph,
    q: Tensor,
    s: Tensor,
    mask: Any,
    *,
    block: int = 16,
    partials: DTypeLike | None = None,
    method: Method = "vector",
    batch_split: int | None = None,
    batch_parallel: int | str = 1,
    partition: tuple[int, int] | str | None = None,
    sharded: bool = False,
) -> Tensor:
    """The blocks [block, row, col] of `q.T @ s` that `mask` keeps, in row-major order.

    `q` is [batch, rows] and `s` is [batch, cols]. The batch is cut into `batch_parallel` shares for
    different tiles, whose results are summed. A tile adds `batch_split` slices of its share in turn
    (by default the fewest that fit), keeping the sums as `partials` (by default as the operands).
    `partition` pins the grid of a share's tiles on a chip, as (runs of rows, bands of columns).

    Several chips divide the blocks. With `parallel="data"` they divide the batch, and all-reduce;
    or if `sharded`, they reduce-scatter.
    """
    partials, dtype = partial_type("sparse_gradw", partials, q, s), q.dtype
    block = convert("block", block, Block)
    sharded = bool(convert("sharded", sharded, Flag))
    method = convert("method", method, Method)
    parallel = convert("batch_parallel", batch_parallel, Parallel)
    mask, slices = _checked(q, s, mask, block), convert("batch_split", batch_split, Count | None)
    shape = convert("partition", partition, tuple[Count, Count] | None)

    # PopLibs has no 16 x 16 codelet in float32, and takes such a block as four of 8 x 8.
    side = min(block, 32 // dtype.itemsize)
    jobs = [
        Job(
            Variant(graph.target, is_amp, side, dtype, partials),
            mask,
            block,
            shares,
            slices,
            shape,
            sharded,
        )
        for is_amp in {"vector": [False], "amp": [True], "auto": [False, True]}[method]
        for shares in (_share_counts(graph, q, is_amp) if parallel == "auto" else [parallel])
    ]
    job = jobs[0] if len(jobs) == 1 else _fastest(graph, q, s, jobs)
    too_few = (
        0 < job.blocks < WORKERS * graph.target.tiles * _sharing_blocks(graph) and q.shape[0] > 1
    )
    if too_few and (method, parallel) == ("vector", 1):
        graph.advice.append("too few blocks for the workers: try batch_parallel=auto method=auto")
    return labelled_blocks(spread(graph, q, s, job), q, s, mask)


def labelled_blocks(grad: Tensor, q: Tensor, s: Tensor, mask: np.ndarray) -> Tensor:
    """Each block's place and tile, and as attributes and coordinates, the dense matrix's labels."""
    tile, start, shape = grad[:, 0, 0].homes()
    order, (row, col) = np.argsort(start[:, 0]), np.nonzero(mask)
    own = {"block_row": row, "block_col": col, "tile": np.repeat(tile[order], shape[order, 0])}
    coords: dict[str, Any] = {name: ("block", column) for name, column in own.items()}
    dims, attrs = ["block", "row", "col"], dict[str, Any]()
    for side, x in ("row", q), ("col", s):
        labels = x.coords_along(1)
        dim = x.dims[1] if x.dims else side
        taken = {*dims, *coords, *attrs.values()} if x.dims else set()
        new = {name: f"{side}_{name}" if name in taken else name for name in (dim, *labels)}
        for name, (along, *rest) in labels.items():
            if along or name not in taken:
                coords[new[name]] = new[dim] if along else (), *rest
        attrs |= {f"{side}s": x.shape[1], f"{side}_dim": new[dim]}
    return grad.labelled(dims, coords, **attrs)


def _checked(q: Tensor, s: Tensor, mask: Any, block: int) -> np.ndarray:
    if q.ndim != 2 or s.ndim != 2 or not (q.size and s.size) or q.shape[0] != s.shape[0]:
        raise TileflowError(f"q and s must be [batch, rows] and [batch, cols], not {q!r} and {s!r}")
    if q.dims and s.dims and q.dims[0] != s.dims[0] and {*q.dims} & {*s.dims}:
        raise TileflowError(f"the batch must come first, but q is {q.dims} and s is {s.dims}")
    return fitted(mask, q.shape[1], s.shape[1], block)


def _sharing_blocks(graph: Graph) -> int:
    """The chips that divide the blocks among them."""
    return graph.target.ipus if graph.settings["parallel"] == "model" else 1


def _share_counts(graph: Graph, q: Tensor, is_amp: bool) -> Iterator[int]:
    """The values of `batch_parallel` at which the longest share gets shorter."""
    grain = (depth(q.dtype) if is_amp else 1) * graph.target.ipus // _sharing_blocks(graph)
    return (n for n in part_counts(-(-q.shape[0] // grain)).tolist() if n <= graph.target.tiles)


def _fastest(graph: Graph, q: Tensor, s: Tensor, jobs: list[Job]) -> Job:
    """Plan each job in full, unless a lower bound rules it out. A job that fits comes first."""
    best, refusals = None, []
    bounds = {job: job.least_cycles(q.shape[0], _sharing_blocks(graph)) for job in jobs}
    on_links: dict[Variant, int] = {}  # the links' bytes do not depend on the shares of a chip
    for job in sorted(jobs, key=bounds.__getitem__):
        if best and best[0] <= (0, bounds[job] + on_links.get(job.variant, 0)):
            continue
        trial, (trial_q, trial_s) = graph.trial(q, s)
        try:
            trial.output("grad", spread(trial, trial_q, trial_s, job))
        except TileflowError as refusal:  # as of a partition that needs more than a share's tiles
            refusals.append((jobs.index(job), refusal))
            continue
        profile = trial.plan().profile
        on_links[job.variant] = graph.target.link_time(profile.link_bytes.values.sum(axis=0))
        excess = max(0, profile.tile_bytes.max().item() - graph.target.tile_memory)
        if best is None or (excess, profile.total_cycles.item()) < best[0]:
            best = (excess, profile.total_cycles.item()), job
    if best is None:
        raise min(refusals)[1]
    return best[1]
