"""A block transpose inside an operation that has its own cut of the chips.

Nothing is to cross the links for it. So an operand that has a mapping is transposed on the chips
that hold it, and a free one on those that the operation names.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, expand, spaced, total
from tileflow.kernels.transpose import arithmetic
from tileflow.kernels.transpose.operation import cell_cycles, transpose_cells
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class _Patches:
    """Rectangles of blocks x chunks, each of which belongs on one chip. There is a row for each."""

    start: np.ndarray  # [patch, 2]
    shape: np.ndarray  # [patch, 2]
    chip: np.ndarray

    @staticmethod
    def of(chip: np.ndarray, chunk_bounds: np.ndarray) -> "_Patches":
        """From the chip [band, block] of each block, in each of some bands of chunks."""
        band, left = np.nonzero(np.diff(chip, prepend=-1))
        blocks = np.diff(band * chip.shape[1] + left, append=chip.size)
        return _Patches(
            start=np.column_stack([left, chunk_bounds[band]]),
            shape=np.column_stack([blocks, np.diff(chunk_bounds)[band]]),
            chip=chip[band, left],
        )

    def cell_counts(self, largest: np.ndarray) -> np.ndarray:
        """The cells on each chip, if none is to be larger than this."""
        cells = ceil_div(self.shape, largest).prod(axis=1)
        return total(self.chip, cells, self.chip.max() + 1)

    def cut(self, largest: np.ndarray) -> "_Patches":
        """Each patch as a grid of even cells, of at most this shape."""
        parts = ceil_div(self.shape, largest)
        patch, nth = expand(parts.prod(axis=1))
        parts, shape = parts[patch], self.shape[patch]
        place = np.column_stack(np.divmod(nth, parts[:, 1]))
        start, stop = place * shape // parts, (place + 1) * shape // parts
        return _Patches(self.start[patch] + start, stop - start, self.chip[patch])


def transposed_on_chips(graph: Graph, x: Tensor, block: int, chip_of_block: np.ndarray) -> Tensor:
    """`x` as `block_transpose` gives it, padded to as many blocks as there are chips named."""
    rows = arithmetic.depth(x.dtype)
    blocks, chunks = len(chip_of_block), ceil_div(x.shape[0], rows)
    out = graph.tensor(f"{x.name} transposed", (blocks, chunks, block, rows), x.dtype)
    if graph.may_place(x):
        patches = _Patches.of(chip_of_block[None], np.array([0, chunks]))
    else:
        patches = _as_it_lies(graph, x, out)
    cells = patches.cut(_best_cell(graph, x, block, patches))
    tile = spaced(cells.chip, graph.target.tiles)
    transpose_cells(graph, x, out, tile, cells.start, cells.start + cells.shape)
    return out


def _as_it_lies(graph: Graph, x: Tensor, out: Tensor) -> _Patches:
    """Patches on the chips that hold their first elements. The first column tells the bands."""
    blocks, chunks, block, rows = out.shape
    tile, start, shape = x.homes()
    chip, stop = tile // graph.target.tiles, start + shape

    def chips_along(axis: int, line: int, places: np.ndarray) -> np.ndarray:
        """The chips that hold some places along an axis, in one line of the other."""
        on_line = np.flatnonzero((start[:, 1 - axis] <= line) & (line < stop[:, 1 - axis]))
        in_order = on_line[np.argsort(start[on_line, axis])]
        box = np.searchsorted(start[in_order, axis], places, "right") - 1
        return np.asarray(chip[in_order[box]])

    first_chunks = np.flatnonzero(np.diff(chips_along(0, 0, np.arange(chunks) * rows), prepend=-1))
    bands = [chips_along(1, int(chunk) * rows, np.arange(blocks) * block) for chunk in first_chunks]
    return _Patches.of(np.stack(bands), np.append(first_chunks, chunks))


def _best_cell(graph: Graph, x: Tensor, block: int, patches: _Patches) -> np.ndarray:
    """The blocks and the chunks of the largest cell, such that the busiest tile is done soonest.

    A vertex's workers divide its blocks, so a cell has one for each unless tiles would be idle.
    """
    target, (most_blocks, most_chunks) = graph.target, patches.shape.max(axis=0).tolist()
    longest_row = arithmetic.ROW_BYTES_MAX // (block * x.dtype.itemsize)
    widths = {min(n, most_blocks, longest_row) for n in (1, 2, 3, *WORKERS * 2 ** np.arange(7))}

    def cycles(cell: np.ndarray) -> float:
        turns = ceil_div(patches.cell_counts(cell).max(), target.tiles)
        nbytes = cell.prod() * block * arithmetic.CHUNK_BYTES  # which it sends, sooner or later
        return float(
            turns * (cell_cycles(graph, x, block, *cell) + nbytes / target.exchange_bandwidth)
        )

    def shortest_cell(width: int) -> np.ndarray:
        """The cell of this width that leaves a chip no more cells than tiles, if any does."""
        columns = patches.cell_counts(np.array([width, most_chunks])).max()
        return np.array([width, ceil_div(most_chunks, max(1, target.tiles // columns))])

    return min(map(shortest_cell, sorted(widths, reverse=True)), key=cycles)
