"""The block transpose, spread over the tiles as a grid of blocks x chunks.

`arithmetic.py` says what blocks, chunks and pieces are.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import (
    Backward,
    Candidates,
    Choice,
    Estimate,
    Graph,
    Occasion,
    Operation,
    Result,
    Tensor,
    TileflowError,
)
from tileflow.columns import ceil_div
from tileflow.kernels.arguments import floating
from tileflow.kernels.grids import Grid, GridList, among_chips, finest_grid, list_grids
from tileflow.kernels.transpose import arithmetic, costs
from tileflow.kernels.transpose.arithmetic import Block, depth
from tileflow.kernels.transpose.gradients import transpose_gradient
from tileflow.numerics import WORKERS
from tileflow.parameters import Count, convert

BATCH_AXIS = 1  # of the grid


def block_transpose(
    graph: Graph,
    x: Tensor,
    block: int = 16,
    *,
    partition: tuple[int, int] | str | None = None,
    pad_to: int = 1,
) -> Tensor:
    """[batch, cols] as [cols / block, batch / D, block, D], padded with zeros to whole pieces.

    D is 16 for halves and 8 for floats. `partition` pins a chip's grid of vertices, as parts of
    the columns and of the batch. The columns are first padded to a multiple of `pad_to`.
    """
    floating("block_transpose", x)
    operation = BlockTranspose(
        block=convert("block", block, Block),
        pad_to=convert("pad_to", pad_to, Count),
        partition=convert("partition", partition, tuple[Count, Count] | None),
    )
    if x.ndim != 2 or not x.size:
        raise TileflowError(f"block_transpose takes a matrix, not {x!r}")
    operation.check(graph, x)
    return _labelled(graph.apply(operation, x), x)


@dataclass(frozen=True)
class BlockTranspose(Operation):
    """It offers no replication, since the batch is not the first axis of its result."""

    block: int
    pad_to: int
    partition: tuple[int, int] | None

    def result(self, x: Tensor) -> Result:
        return Result(f"{x.name} transposed", self._shape(x), x.dtype)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> np.ndarray:
        """A chunk's depth depends on the tile's type, which the float64 array does not tell."""
        return arithmetic.transposed_pieces(arrays[0], occasion.result.shape)

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return [transpose_gradient(backward)]

    def check(self, graph: Graph, x: Tensor) -> None:
        """Refuse now what could not be planned."""
        self._allowed(finest_grid(graph, self._shape(x)[:2], BATCH_AXIS, self.partition), x)

    def candidates(self, graph: Graph, x: Tensor) -> Candidates:
        target = graph.target
        grids = self._allowed(list_grids(graph, self._shape(x)[:2], BATCH_AXIS, self.partition), x)
        (blocks, chunks), turns = grids.extents, grids.turns(target.tiles)
        nbytes = turns * blocks * chunks * self.block * arithmetic.CHUNK_BYTES
        # A free `x` is put where it is read. The grid has no effect on bits, so it may suit that.
        messages = 0 if graph.may_place(x) else turns
        return Candidates(
            options={"partition": grids.on_chip},
            main=Estimate(
                compute_cycles=turns * cell_cycles(graph, x, self.block, blocks, chunks),
                received_bytes=nbytes,
                messages=messages,
                temporary_bytes=nbytes,
            ),
            held_bytes=nbytes + turns * arithmetic.STATE_BYTES,
        )

    def emit(self, graph: Graph, choice: Choice, x: Tensor) -> Tensor:
        out = graph.tensor(f"{x.name} transposed", self._shape(x), x.dtype)
        sizes = np.array(out.shape[:2])
        grid = Grid(sizes, among_chips(graph, sizes, BATCH_AXIS), np.array(choice["partition"]))
        cells = grid.cells(graph.target.tiles)
        grid.record(graph, transpose_cells(graph, x, out, cells.tile, cells.start, cells.stop))
        return out

    def _shape(self, x: Tensor) -> tuple[int, int, int, int]:
        """The shape of the result: [blocks, chunks, block, depth]."""
        (batch, cols), rows = x.shape, depth(x.dtype)
        padded_cols = ceil_div(cols, self.pad_to) * self.pad_to
        return ceil_div(padded_cols, self.block), ceil_div(batch, rows), self.block, rows

    def _allowed(self, grids: GridList, x: Tensor) -> GridList:
        """The grids in which a vertex can stride from one of its rows to the next."""
        blocks, _ = grids.extents
        row_bytes = blocks * self.block * x.dtype.itemsize
        return grids.within_limits(row_bytes <= arithmetic.ROW_BYTES_MAX, self.partition)


def cell_cycles(graph: Graph, x: Tensor, block: int, blocks: Any, chunks: Any) -> Any:
    """The time of a vertex that transposes so many blocks and chunks of `x`."""
    slots = costs.TRANSPOSE[x.dtype.itemsize].slots(ceil_div(blocks, WORKERS), chunks, block)
    return WORKERS * slots + graph.target.vertex_cycles


def transpose_cells(
    graph: Graph, x: Tensor, out: Tensor, tile: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> str:
    """Map `out`, and `x` if it is free, to some cells. Add the step, and return its name.

    `start` and `stop` are [cell, 2], in blocks and chunks.
    """
    piece = np.array(out.shape[2:])
    # The cells have the columns first, and x has the rows first.
    first = np.minimum((start * piece)[:, ::-1], x.shape)
    last = np.minimum((stop * piece)[:, ::-1], x.shape)
    sources = x.boxes(first, last - first)
    if graph.may_place(x):
        graph.map(sources, tile)

    whole_piece = np.tile(piece, (len(tile), 1))
    results = out.boxes(
        np.hstack([start, np.zeros_like(whole_piece)]), np.hstack([stop - start, whole_piece])
    )
    graph.map(results, tile)
    with graph.compute_set(f"transpose {x.name}") as step:
        step.add(arithmetic.TRANSPOSE, tile, x=sources, out=results)
    return step.name


def _labelled(out: Tensor, x: Tensor) -> Tensor:
    """Each axis of `x` becomes two, which keep its coordinates unless it was padded."""
    batch, col = x.dims or ("batch", "col")
    dims = f"{col}_block", f"{batch}_block", col, batch
    coords = x.coords_along()
    for axis, (outer, inner) in enumerate([(1, 3), (0, 2)]):
        shape = out.shape[outer], out.shape[inner]
        for name, (along, values, *attrs) in x.coords_along(axis).items():
            if along and np.size(values) == shape[0] * shape[1]:
                label = f"{name}_label" if name in dims else name
                coords[label] = (dims[outer], dims[inner]), np.reshape(values, shape), *attrs
    return out.labelled(dims, coords)
