"""A dense product, as a grid of m x k x n parts with a tile for each.

A tile receives its parts of both operands, in slices of k if they do not fit at once. Where k is
cut among tiles, they sum their partial results afterwards.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Codelet, Cost, Graph, Tensor, TileflowError, Vertices
from tileflow.columns import expand, part_counts, split_bounds
from tileflow.kernels import amp
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.grids import Grid, among_chips, check_pinned, remedy, spelt
from tileflow.kernels.products.costs import ProductCodelet, codelet_for
from tileflow.kernels.products.steps import (
    laid_along,
    on_each_chip,
    share_of,
    slices_to_plan,
    summed,
    summing_cycles,
)
from tileflow.parameters import Count, Flag, convert

Partition = tuple[Count, Count, Count]
M, K, N = range(3)
MOST_ROWS = 16383  # of a vertex, whose worklist has 16-bit offsets
STATE_BYTES = 66  # with its worklist, but without a pointer to each group and to each launch


def matmul(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    *,
    partials: DTypeLike | None = None,
    partition: tuple[int, int, int] | str | None = None,
    sharded: bool = False,
) -> Tensor:
    """`a @ b`, for `a` [m, k] and `b` [k, n], or [ipus, k, n] if each chip has a copy of it.

    Sums are kept as `partials` (by default as the operands). `partition` pins a chip's grid, as
    parts of m, k and n. With `parallel="data"` chips divide m. For a `sharded` weight gradient
    they divide k, and each ends with a part of the result.
    """
    partials = partial_type("matmul", partials, a, b)
    sharded = bool(convert("sharded", sharded, Flag))
    if a.ndim != 2 or b.ndim not in (2, 3) or a.shape[1] != b.shape[-2] or not (a.size and b.size):
        raise TileflowError(f"a and b must be [m, k] and [k, n], not {a!r} and {b!r}")
    dims = (a.dims or ["m"])[0], (b.dims or ["n"])[-1]
    labels = (dims, a.coords_along(0) | b.coords_along(-1)) if dims[0] != dims[1] else (("m", "n"),)
    target, b = graph.target, on_each_chip(graph, b, 2)
    unit, shape = codelet_for(target, a.dtype, partials), np.array([*a.shape, b.shape[2]])
    graph.expect(a.shape[0] * b.shape[2] * partials.itemsize)
    a, b = laid_along(graph, a, 1), laid_along(graph, b, 1)

    grain = np.array([1, unit.ins, unit.outs])
    pinned = convert("partition", partition, Partition | None)
    grid = _grid(graph, unit, -(-shape // grain), (a, b), partials, pinned, K if sharded else M)
    tile, place, start, stop = grid.cells(target.tiles)
    low, high = (np.minimum(edge * grain, shape) for edge in (start, stop))
    copy = (tile // target.tiles % b.shape[0])[:, None]

    def of_b(low: np.ndarray, high: np.ndarray) -> Any:
        return b.boxes(np.hstack([copy, low]), np.insert(high - low, 0, 1, axis=1))

    if graph.may_place(a):  # among the tiles that use each part, and likewise b
        first, last = share_of(low[:, :2], high[:, :2], place[:, N], grid.parts[N])
        graph.map(a.boxes(first, last - first), tile)
    if graph.may_place(b) and b.shape[0] == 1:
        graph.map(of_b(*share_of(low[:, 1:], high[:, 1:], place[:, M], grid.parts[M])), tile)

    chip, nth = np.divmod(place[:, K], grid.on_chip[K])
    out = graph.tensor("product", (grid.on_chip[K], grid.chips[K], *shape[::2]), partials)
    size = (high - low)[:, ::2]
    sums = out.boxes(np.c_[nth, chip, low[:, ::2]], np.insert(size, [0, 0], 1, axis=1))
    room, groups = graph.free_bytes(a, b)[tile], (stop - start)[:, K]
    slices, excess = _fit(unit, a.dtype, partials, room, *(stop - start).T)
    slices = int(min(slices.max(), groups.min()))
    slices = slices_to_plan(graph, slices, 2 * len(tile), not excess.any())
    graph.map(sums, tile)

    edges = np.minimum((start[:, K, None] + split_bounds(groups, slices)) * unit.ins, shape[K])
    advice = remedy(partition=pinned)
    for k in range(slices):
        low[:, K], high[:, K] = edges[:, k], edges[:, k + 1]
        with graph.compute_set("matmul" + f" slice {k}" * (slices > 1), advice) as step:
            x, w = a.boxes(low[:, :2], (high - low)[:, :2]), of_b(low[:, 1:], high[:, 1:])
            step.add(MORE if k else DENSE, tile, x=x, w=w, out=sums, zero=k == 0)
    grid.record(graph, "matmul", slices=slices)
    cells = tile, nth, low[:, ::2], high[:, ::2]
    return summed(graph, out, a.dtype, cells, sharded=sharded).labelled(*labels)


def _grid(
    graph: Graph, unit: ProductCodelet, sizes: np.ndarray, operands: tuple[Tensor, Tensor],
    partials: np.dtype, pinned: Any, batch_axis: int,
) -> Grid:  # fmt: skip
    """The fastest that fits, by estimate, of all that leave no part longer than it need be."""
    target, dtype, chips = graph.target, operands[0].dtype, among_chips(graph, sizes, batch_axis)
    parts = np.ones((0, 1), np.int64)
    for axis, size in enumerate(check_pinned(pinned, sizes // chips)):
        counts = part_counts(size)
        counts = np.union1d(counts, np.minimum(counts + counts % 2, size)) if axis == N else counts
        counts = np.array(pinned[axis : axis + 1]) if pinned else counts
        k, nth = expand(np.searchsorted(counts, target.tiles // parts.prod(axis=0), "right"))
        parts = np.vstack([parts[:, k], counts[nth]])
    if not parts.size:
        raise TileflowError(f"partition {spelt(pinned)} needs more than {target.tiles:,} tiles")
    rows, groups, outs = -(-sizes[:, None] // (chips[:, None] * parts))

    loose = sum(x.size * dtype.itemsize for x in operands if graph.may_place(x)) / target.ipus
    free = graph.free_bytes(*(x for x in operands if not graph.may_place(x))).min()
    room = free + loose / target.tiles - loose / parts.prod(axis=0)
    slices, excess = _fit(unit, dtype, partials, room, rows, groups, outs)
    result = rows * outs * unit.outs * partials.itemsize  # and beside it, what its sum needs
    beside = (parts[K] > 1) * (result + result / parts[K]) + (partials != dtype) * result / 2
    excess = np.maximum(excess, result + beside - room)

    paired = 1 + (target.paired_receive & (parts[N] % 2 == 0))  # such neighbours share their `a`
    nbytes = groups * unit.ins * dtype.itemsize * (rows / paired + outs * unit.outs)
    arrival = target.exchange_time(nbytes / slices, parts[M] + parts[N])
    cycles = unit.cycles(rows, groups, groups * outs, outs) + slices * (
        arrival + target.sync_cycles
    )
    cycles += summing_cycles(target, parts[K], rows, outs * unit.outs, partials.itemsize)
    best = np.lexsort((cycles, excess, rows > MOST_ROWS))[0]
    return Grid(sizes, chips, parts[:, best])


def _fit(
    unit: ProductCodelet,
    dtype: np.dtype,
    partials: np.dtype,
    room: Any,
    rows: Any,
    groups: Any,
    outs: Any,
) -> tuple[Any, Any]:
    """The fewest slices that fit in so many bytes, and the bytes that even the most are over."""
    room = room - rows * outs * unit.outs * partials.itemsize - 4 * groups * (1 + outs)
    room, group = room - groups * (STATE_BYTES + 4 * outs), unit.ins * dtype.itemsize
    group *= rows + outs * unit.outs
    return np.ceil(groups / np.clip(room // group, 1, groups)), np.maximum(group - room, 0)


def _shapes(vertices: Vertices) -> tuple[Any, ...]:
    """The codelet, and each vertex's rows, inputs and outputs."""
    x, out = vertices["x"], vertices["out"]
    return codelet_for(vertices.target, x.data.dtype, out.data.dtype), *x.shape.T, out.shape[:, -1]


def _launches(vertices: Vertices) -> tuple[amp.Launches, amp.Schedule]:
    """Groups of inputs ascend, and within each the outputs descend."""
    unit, rows, ins, outs = _shapes(vertices)
    across = -(-outs // unit.outs)
    v, nth = expand(-(-ins // unit.ins) * across)
    i, j = nth // across[v] * unit.ins, ~nth % across[v] * unit.outs
    x, w, out = (vertices[name].offset[v] for name in ("x", "w", "out"))
    launches = amp.Launches(
        v, w + i * outs[v] + j, outs[v], 1, x + i, ins[v], out + j, outs[v],
        np.minimum(ins[v] - i, unit.ins), np.minimum(outs[v] - j, unit.outs),
        vertices["zero"][v] & (i == 0),
    )  # fmt: skip
    return launches, unit.schedule(rows)


def compute_numpy(vertices: Vertices) -> None:
    amp.run_numpy(vertices, "x w out", *_launches(vertices))


def compute(vertices: Vertices) -> None:
    amp.run(vertices, "x w out", *_launches(vertices))


def _cost(vertices: Vertices) -> Cost:
    unit, rows, ins, outs = _shapes(vertices)
    mine, groups, across = np.diff(unit.edges(rows)), -(-ins // unit.ins), -(-outs // unit.outs)
    counts = groups, groups * across, vertices["zero"] * across
    high, wide = groups * unit.ins, across * unit.outs
    padding = (high * (rows + wide) - ins * (rows + outs)) * vertices["x"].data.itemsize
    return Cost(
        slots=unit.cost.slots(mine, *(count[:, None] for count in counts))[:, None],
        supervisor_cycles=unit.supervisor.cycles(*counts[:2]),
        busy_workers=np.count_nonzero(mine, axis=1),
        flops=2 * rows * ins * outs,
        state_bytes=STATE_BYTES + 4 * (groups + across + groups * across),
        scratch_bytes=padding + rows * (wide - outs) * vertices["out"].data.itemsize,
        counted=True,
    )


DENSE = Codelet("ConvPartial1x1", compute, _cost, writes=("out",), reference=compute_numpy)
MORE = Codelet("ConvPartial1x1", compute, _cost, updates=("out",), reference=compute_numpy)
