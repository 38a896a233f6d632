"""The codelet of the block transpose.

A *block* is 4, 8 or 16 adjacent columns of a matrix, and a *chunk* is as many of its rows as the
AMP unit takes at once. Where a block and a chunk meet is a *piece*. A vertex reads a matrix `x`
and writes its pieces to `out` [blocks, chunks, block, depth], each of them transposed. Where `x`
is too small to fill a piece, zeros take its place.
"""

from typing import Any, Literal

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.transpose import costs
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS, jit

Block = Literal[16, 8, 4]
CHUNK_BYTES = 32  # of each column
ROW_BYTES_MAX = 511 * VECTOR_BYTES  # the stride between rows has 10 bits, signed
STATE_BYTES = 16


def depth(dtype: Any) -> int:
    """The rows of the batch that the AMP unit takes at once: 16 halves or 8 floats."""
    return CHUNK_BYTES // np.dtype(dtype).itemsize


def transposed_pieces(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The specification: a matrix as [blocks, chunks, block, depth]."""
    blocks, chunks, block, rows = shape
    padded = np.pad(x, [(0, chunks * rows - x.shape[0]), (0, blocks * block - x.shape[1])])
    return padded.reshape(chunks, rows, blocks, block).transpose(2, 0, 3, 1)


def compute_numpy(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        (x,), (out,) = vertices["x"].arrays(vertex), vertices["out"].arrays(vertex)
        out[...] = transposed_pieces(x, out.shape)


def compute(vertices: Vertices) -> None:
    _transpose(vertices["x"].raw, vertices["out"].raw)


@jit
def _transpose(x: Field, out: Field) -> None:
    """Write each vertex's output in order. Unsigned indices spare Numba its test for negatives."""
    for vertex in range(len(x.offset)):
        height, width = x.shape[vertex, 0], x.shape[vertex, 1]
        block, rows = out.shape[vertex, 2], out.shape[vertex, 3]
        written = out.offset[vertex]
        for left in range(0, out.shape[vertex, 0] * block, block):
            for top in range(0, out.shape[vertex, 1] * rows, rows):
                for col in range(left, left + block):
                    present = min(rows, height - top) if col < width else 0
                    # One expression for both would go through float64, which quiets a NaN.
                    for row in range(present):
                        source = np.uint64(x.offset[vertex] + (top + row) * width + col)
                        out.data[np.uint64(written + row)] = x.data[source]
                    for row in range(max(present, 0), rows):
                        out.data[np.uint64(written + row)] = 0
                    written += rows


def _cost(vertices: Vertices) -> Cost:
    """Each worker in turn takes a sixth of the blocks, rounded up, so the last may have none."""
    x, out = vertices["x"], vertices["out"]
    blocks, chunks, block, _ = out.shape.T[:, :, None]
    share = ceil_div(blocks, WORKERS)
    blocks_left = blocks - share * np.arange(WORKERS)  # [vertex, worker], when its turn comes
    is_busy = blocks_left > 0

    counted = costs.TRANSPOSE[x.data.itemsize]
    busy_slots = counted.slots(np.minimum(share, blocks_left), chunks, block)
    idle_slots = np.where(blocks_left == 0, counted.idle_at_end, counted.idle_past_end)
    padding = out.sizes() - x.sizes()
    return Cost(
        slots=np.where(is_busy, busy_slots, idle_slots)[:, None],
        busy_workers=np.count_nonzero(is_busy, axis=1),
        state_bytes=STATE_BYTES,
        scratch_bytes=padding * x.data.itemsize,
        counted=True,
    )


TRANSPOSE = Codelet("BlockTranspose", compute, _cost, writes=("out",), reference=compute_numpy)
