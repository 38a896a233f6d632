"""Block-sparse GradW: the kernel function, and the operation that it records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import (
    Candidates,
    Choice,
    Graph,
    Operation,
    Replication,
    Result,
    Tensor,
    TileflowError,
    Variant,
)
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.gradw.candidates import partition_candidates
from tileflow.kernels.gradw.elements.candidates import element_candidates
from tileflow.kernels.gradw.elements.kind import ElementKind
from tileflow.kernels.gradw.elements.spreading import element_gradient
from tileflow.kernels.gradw.jobs import Job
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.gradw.labels import labelled_blocks
from tileflow.kernels.gradw.spreading import partial_sums
from tileflow.kernels.grids import replicas
from tileflow.kernels.masks import FrozenMask, SparseBlock, fitted
from tileflow.kernels.reduction.collectives import reduce_scatter
from tileflow.kernels.reduction.partials import (
    collective_method,
    gathered_if_data_parallel,
    sum_partials,
)
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS
from tileflow.parameters import Count, Flag, convert

Method = Literal["vector", "amp", "auto"]
Parallel = Count | Literal["auto"]

# PopLibs has no 16 x 16 codelet in float32, and takes such a block as four of 8 x 8.
LARGEST_SIDE = {"float16": 16, "float32": 8}
# Beyond so many shares, counts that differ by less than this ratio take about the same time.
MANY_SHARES, SHARE_RATIO = 128, 1.02
REFERENCE_ELEMENTS = 2**20  # of the dense product, which the reference makes a stripe at a time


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

    With `block=1` the partials are always float32, and there is only the vector method.
    """
    block, method = convert("block", block, SparseBlock), convert("method", method, Method)
    if block == 1:
        partials = partial_type("sparse_gradw", "float32" if partials is None else partials, q, s)
        method = _element_method(method, partials)
    else:
        partials = partial_type("sparse_gradw", partials, q, s)
    sharded = convert("sharded", sharded, Flag)
    _check_operands(q, s)
    operation = (ElementGradW if block == 1 else SparseGradW)(
        mask=FrozenMask.of(fitted(mask, q.shape[1], s.shape[1], block)),
        block=block,
        partials=partials,
        method=method,
        batch_parallel=convert("batch_parallel", batch_parallel, Parallel),
        batch_split=convert("batch_split", batch_split, Count | None),
        partition=convert("partition", partition, tuple[Count, Count] | None),
        batch=q.shape[0],
        replicas=len(graph.chips) if graph.settings["parallel"] == "data" else 1,
    )
    first_job = next(operation.possible_jobs(graph, q))  # or else the arguments are refused now
    if (operation.method, operation.batch_parallel) == ("vector", 1):
        _advise_if_workers_idle(graph, first_job)

    by_replica = graph.apply(operation, q, s)
    if operation.replicas == 1:
        grad = by_replica[0]
    else:
        summing = collective_method(is_pinned=operation.partition is not None)
        grad = reduce_scatter(graph, by_replica, q.dtype, grain=operation.sum_grain, method=summing)
        if not sharded:
            grad = gathered_if_data_parallel(graph, grad, grain=operation.sum_grain)
    return labelled_blocks(grad, q, s, operation.mask.array)


def _element_method(method: Method, partials: np.dtype) -> Method:
    """Refuse what the one codelet for single elements cannot do."""
    if partials != np.float32:
        raise TileflowError("with block=1, GradW has only float32 partials; leave partials unset")
    if method == "amp":
        raise TileflowError("method=amp needs blocks of 4 or more; with block=1, use method=vector")
    return "vector"


def _check_operands(q: Tensor, s: Tensor) -> None:
    are_matrices = q.ndim == s.ndim == 2 and q.size and s.size
    if not are_matrices or q.shape[0] != s.shape[0]:
        raise TileflowError(f"q and s must be [batch, rows] and [batch, cols], not {q!r} and {s!r}")
    if q.dims and s.dims and q.dims[0] != s.dims[0] and set(q.dims) & set(s.dims):
        raise TileflowError(f"the batch must come first, but q is {q.dims} and s is {s.dims}")


def _advise_if_workers_idle(graph: Graph, job: Job) -> None:
    workers = WORKERS * job.tiles * job.chips
    if 0 < job.block_count < workers and job.batch > 1:
        graph.advice.append("too few blocks for the workers: try batch_parallel=auto method=auto")


@dataclass(frozen=True)
class SparseGradW(Operation):
    """Each replica's gradient from its own part of the batch, as [replica, block, row, col].

    Where there are several replicas, their gradients are partials that have yet to be summed.
    """

    mask: FrozenMask
    block: int
    partials: np.dtype
    method: Method
    batch_parallel: Parallel
    batch_split: int | None
    partition: tuple[int, int] | None
    # These are of the whole operation, even while it is planned for one replica's operands.
    batch: int
    replicas: int

    @property
    def name(self) -> str:
        return "gradw"

    @property
    def sum_grain(self) -> int:
        """The elements of the result that its sums never part among tiles."""
        return max(self.block**2, DEFAULT_GRAIN)

    def result(self, q: Tensor, s: Tensor) -> Result:
        shape = self._replicas_in(q), self.mask.count, self.block, self.block
        if self.replicas > 1:
            return Result("partials", shape, self.partials)
        return Result("grad", shape, q.dtype)

    def reference(self, q: np.ndarray, s: np.ndarray) -> np.ndarray:
        parts = zip(np.array_split(q, self.replicas), np.array_split(s, self.replicas), strict=True)
        return np.stack([self._kept_blocks(*part) for part in parts])

    def _kept_blocks(self, q: np.ndarray, s: np.ndarray) -> np.ndarray:
        q_panels, s_panels = _as_panels(q, self.block), _as_panels(s, self.block)
        block_rows = zip(q_panels, self.mask.array, strict=True)
        return np.concatenate([panel.T @ s_panels[is_kept] for panel, is_kept in block_rows])

    def replication(self, chips: int, q: Tensor, s: Tensor) -> Replication | None:
        """Replicas are alike if each gets as many whole grains of the batch."""
        grain = 1 if self.method == "vector" else depth(q.dtype)
        if chips != self.replicas or self.batch % (chips * grain):
            return None
        return Replication(is_cut=(True, True))

    def variants(self, graph: Graph, q: Tensor, s: Tensor) -> list[Variant]:
        variants = []
        for job in self.possible_jobs(graph, q):
            method: Method = "amp" if job.kind.is_amp else "vector"
            operation = replace(self, method=method, batch_parallel=job.batch_parallel)
            variants.append(Variant(operation, job.least_cycles(), link_traffic=method))
        return variants

    def candidates(self, graph: Graph, q: Tensor, s: Tensor) -> Candidates:
        (job,) = self.possible_jobs(graph, q)
        return partition_candidates(graph, job, q, s)

    def emit(self, graph: Graph, choice: Choice, q: Tensor, s: Tensor) -> Tensor:
        (job,) = self.possible_jobs(graph, q)
        dtype = self.result(q, s).dtype
        is_final = (self.replicas, self.batch_parallel, self.partials) == (1, 1, q.dtype)
        sums = partial_sums(graph, job, choice, q, s, "grad" if is_final else "partials")
        return sum_partials(graph, sums[:, None], dtype, grain=self.sum_grain)

    def possible_jobs(self, graph: Graph, q: Tensor) -> Iterator[Job]:
        """A job for each method and `batch_parallel` that is allowed, and that can be spread.

        If there is none, this raises the reason why the first cannot.
        """
        refusals, is_any_possible = [], False
        for kind, batch_parallel in self._options(graph, q):
            try:
                job = self._job(graph, q, kind, batch_parallel)
            except TileflowError as refusal:
                refusals.append(refusal)
            else:
                is_any_possible = True
                yield job
        if not is_any_possible:
            raise refusals[0]

    def _options(self, graph: Graph, q: Tensor) -> Iterator[tuple[CodeletKind, int]]:
        """Each codelet that is allowed, with each `batch_parallel` to try for it."""
        side = min(self.block, LARGEST_SIDE[q.dtype.name])
        for method in ("vector", "amp") if self.method == "auto" else (self.method,):
            kind = CodeletKind(graph.target, method == "amp", side, q.dtype, self.partials)
            if self.batch_parallel != "auto":
                yield kind, self.batch_parallel
                continue
            grains = ceil_div(self.batch, kind.grain * self.replicas)
            for count in _share_counts(grains, graph.target.tiles):
                yield kind, count

    def _job(self, graph: Graph, q: Tensor, kind: CodeletKind, batch_parallel: int) -> Job:
        replica_count = replicas(graph, ceil_div(q.shape[0], kind.grain))
        job = Job(
            kind=kind,
            mask=self.mask,
            block=self.block,
            batch=q.shape[0],
            replicas=replica_count,
            chips=len(graph.chips) // replica_count,
            batch_parallel=batch_parallel,
            batch_split=self.batch_split,
            partition=self.partition,
        )
        job.check()
        return job

    def _replicas_in(self, q: Tensor) -> int:
        """The replicas that this operand is for: all of them, or one that stands for all."""
        return self.replicas if q.shape[0] == self.batch else 1


@dataclass(frozen=True)
class ElementGradW(SparseGradW):
    """The same for single elements.

    There are too many of those to plan several variants in full, so the counts of shares are among
    its candidates.
    """

    def _kept_blocks(self, q: np.ndarray, s: np.ndarray) -> np.ndarray:
        mask, step = self.mask.array, ceil_div(REFERENCE_ELEMENTS, s.shape[1])
        stripes = (slice(top, top + step) for top in range(0, len(mask), step))
        kept = [(q[:, stripe].T @ s)[mask[stripe]] for stripe in stripes]
        return np.concatenate(kept)[:, None, None]

    def replication(self, chips: int, q: Tensor, s: Tensor) -> Replication | None:
        if chips != self.replicas or self.batch % (chips * self._grain(q)):
            return None
        return Replication(is_cut=(True, True))

    def variants(self, graph: Graph, q: Tensor, s: Tensor) -> list[Variant]:
        return [Variant(self)]

    def candidates(self, graph: Graph, q: Tensor, s: Tensor) -> Candidates:
        jobs = list(self.possible_jobs(graph, q))
        return element_candidates(graph, jobs, q, s, np.dtype(self.result(q, s).dtype))

    def emit(self, graph: Graph, choice: Choice, q: Tensor, s: Tensor) -> Tensor:
        job = self._job(graph, q, self._kind(graph, q), choice["batch_parallel"])
        return element_gradient(graph, job, choice, q, s, self.result(q, s))

    def _options(self, graph: Graph, q: Tensor) -> Iterator[tuple[CodeletKind, int]]:
        """`auto` tries the powers of two, and the most shares that there can be."""
        kind = self._kind(graph, q)
        if self.batch_parallel != "auto":
            yield kind, self.batch_parallel
            return
        most = min(ceil_div(self.batch, kind.grain) // self.replicas, graph.target.tiles)
        for count in sorted({max(most, 1), *(2**k for k in range(most.bit_length()))}):
            yield kind, count

    def _kind(self, graph: Graph, q: Tensor) -> ElementKind:
        return ElementKind(
            graph.target,
            is_amp=False,
            side=1,
            dtype=q.dtype,
            partials=self.partials,
            rows_per_grain=self._grain(q),
        )

    def _grain(self, q: Tensor) -> int:
        """A vector, unless the batch has too few of those for its shares and slices."""
        lanes = VECTOR_BYTES // q.dtype.itemsize
        shares = self.replicas * (1 if self.batch_parallel == "auto" else self.batch_parallel)
        return lanes if ceil_div(self.batch, lanes) >= shares * (self.batch_split or 1) else 1


def _share_counts(grains: int, tiles: int) -> list[int]:
    """The values for `auto` to try: those at which the longest share gets shorter.

    Of large counts that are close together and give a share as many tiles, it tries the largest.
    """
    counts = part_counts(grains)
    kept: list[int] = []
    for count in reversed(counts[counts <= tiles].tolist()):
        is_like_last = kept and tiles // count == tiles // kept[-1]
        if not (is_like_last and count > max(MANY_SHARES, kept[-1] / SHARE_RATIO)):
            kept.append(count)
    return kept[::-1]


def _as_panels(matrix: np.ndarray, block: int) -> np.ndarray:
    """[batch, cols] as [panel, batch, block], with the last panel padded."""
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % block)])
    return padded.reshape(len(matrix), -1, block).swapaxes(0, 1)
