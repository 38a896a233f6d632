"""The block transpose that feeds the AMP unit, as PopLibs' BlockTransposeGradW does it."""

from typing import Any, Literal

import numpy as np

from tileflow import Codelet, Cost, Field, Graph, Tensor, TileflowError, Vertices
from tileflow.kernels.arguments import floating
from tileflow.kernels.grids import best_grid
from tileflow.kernels.transpose import costs
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS, jit
from tileflow.parameters import Count, convert

Block = Literal[16, 8, 4]
ROW_BYTES_MAX = 511 * VECTOR_BYTES  # the stride between rows has 10 bits, signed


def depth(dtype: Any) -> int:
    """The rows of the batch that the AMP unit takes at once: 16 halves or 8 floats."""
    return 32 // np.dtype(dtype).itemsize


def block_transpose(
    graph: Graph,
    x: Tensor,
    block: int = 16,
    *,
    partition: tuple[int, int] | str | None = None,
    pad_to: int = 1,
) -> Tensor:
    """[batch, cols] as [cols / block, batch / D, block, D], padded with zeros to whole pieces.

    `partition` pins a chip's grid of vertices, as parts of the columns and of the batch. The
    columns are first padded to a multiple of `pad_to`.
    """
    dtype, block = floating("block_transpose", x), convert("block", block, Block)
    pad_to = convert("pad_to", pad_to, Count)
    if x.ndim != 2 or not x.size:
        raise TileflowError(f"block_transpose takes a matrix, not {x!r}")
    target, piece = graph.target, np.array([block, depth(dtype)])
    sizes = -(-np.array([x.shape[1] + -x.shape[1] % pad_to, x.shape[0]]) // piece)
    free, counted = graph.free_bytes().min(), costs.TRANSPOSE[dtype.itemsize]

    def judge(turns: Any, blocks: Any, chunks: Any) -> tuple[Any, Any, Any]:
        slots = counted.slots(-(-blocks // WORKERS), chunks, block)
        nbytes = turns * blocks * chunks * piece.prod() * dtype.itemsize
        cycles = turns * (WORKERS * slots + target.vertex_cycles)
        if not graph.may_place(x):
            cycles = cycles + target.exchange_time(nbytes, turns)
        return blocks * block * dtype.itemsize <= ROW_BYTES_MAX, 2 * nbytes - free, cycles

    pinned = convert("partition", partition, tuple[Count, Count] | None)
    grid = best_grid(graph, sizes.tolist(), 1, pinned, judge)
    tile, _, start, stop = grid.cells(target.tiles)
    low, high = (np.minimum(edge * piece, x.shape[::-1])[:, ::-1] for edge in (start, stop))
    source = x.boxes(low, high - low)
    if graph.may_place(x):
        graph.map(source, tile)
    out = graph.tensor(f"{x.name} transposed", (*sizes, *piece), dtype)
    whole = np.tile(piece, (len(tile), 1))
    result = out.boxes(np.hstack([start, 0 * whole]), np.hstack([stop - start, whole]))
    graph.map(result, tile)
    with graph.compute_set(f"transpose {x.name}") as step:
        step.add(TRANSPOSE, tile, x=source, out=result)
    grid.record(graph, f"transpose {x.name}")
    batch, col = x.dims or ("batch", "col")
    dims, coords = (f"{col}_block", f"{batch}_block", col, batch), x.coords_along()
    for axis in 0, 1:  # an axis that is cut in two without padding keeps its coordinates
        both, shape = dims[1 - axis :: 2], out.shape[1 - axis :: 2]
        for name, (along, values, *attrs) in x.coords_along(axis).items():
            if along and np.size(values) == shape[0] * shape[1]:
                label = f"{name}_label" if name in dims else name
                coords[label] = both, np.reshape(values, shape), *attrs
    return out.labelled(dims, coords)


def compute_numpy(vertices: Vertices) -> None:
    for k in range(len(vertices)):
        (x,), (out,) = vertices["x"].arrays(k), vertices["out"].arrays(k)
        blocks, chunks, block, rows = out.shape
        x = np.pad(x, [(0, chunks * rows - x.shape[0]), (0, blocks * block - x.shape[1])])
        out[...] = x.reshape(chunks, rows, blocks, block).transpose(2, 0, 3, 1)


def compute(vertices: Vertices) -> None:
    _transpose(vertices["x"].raw, vertices["out"].raw)


@jit
def _transpose(x: Field, out: Field) -> None:
    for v in range(len(x.offset)):
        height, width, block, rows = x.shape[v, 0], x.shape[v, 1], out.shape[v, 2], out.shape[v, 3]
        at = out.offset[v]
        for left in range(0, out.shape[v, 0] * block, block):
            for top in range(0, out.shape[v, 1] * rows, rows):
                for col in range(left, left + block):
                    present = min(rows, height - top) if col < width else 0
                    for k in range(rows):
                        source = np.uint64(x.offset[v] + (top + k) * width + col)
                        out.data[np.uint64(at + k)] = x.data[source] if k < present else 0
                    at += rows


def _cost(vertices: Vertices) -> Cost:
    x, out = vertices["x"], vertices["out"]
    blocks, chunks, block, _ = out.shape.T[:, :, None]
    share = -(-blocks // WORKERS)
    left = blocks - share * np.arange(WORKERS)
    counted = costs.TRANSPOSE[x.data.itemsize]
    slots = counted.slots(np.minimum(share, left), chunks, block)
    idle = np.where(left == 0, counted.idle_at_end, counted.idle_past_end)
    return Cost(
        slots=np.where(left > 0, slots, idle)[:, None],
        busy_workers=np.count_nonzero(left > 0, axis=1),
        state_bytes=16,
        scratch_bytes=(out.sizes() - x.sizes()) * x.data.itemsize,  # the padding
        counted=True,
    )


TRANSPOSE = Codelet("BlockTranspose", compute, _cost, writes=("out",), reference=compute_numpy)
