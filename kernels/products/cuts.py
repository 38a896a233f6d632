"""How to cut a static block-sparse product among the tiles, by estimates on the real mask.

The weights' columns are cut into bands, and each band's rows into runs, both by their counts of
blocks. A *cell* is a run of a band. Each share of the batch has a tile for every cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.columns import count_distinct, part_counts
from tileflow.kernels.grids import replicas, spelt
from tileflow.kernels.products.costs import codelet_for
from tileflow.kernels.products.static import STATE_BYTES
from tileflow.kernels.products.steps import summing_cycles

EMPTY_ROW = 0.25  # what a row costs to clear and to sum, in blocks
FEW_BANDS = 4  # each holds a copy of the result, so no more are tried where memory is short


@dataclass(frozen=True)
class Cut:
    """Cells are numbered band by band, with the runs of all the chips."""

    shape: tuple[int, int]  # a chip's runs, and the bands
    cell: np.ndarray  # of each block
    edges: np.ndarray  # [band, runs + 1]: in block rows
    blocks: np.ndarray  # [cells]
    rows: np.ndarray  # [cells]: distinct block rows
    panels: np.ndarray  # [cells]: distinct block columns


class Option(NamedTuple):
    """Of two, the lesser is the better."""

    excess: float  # the bytes by which the fullest tile is over
    cycles: float
    shape: tuple[int, int]
    shares: int  # of a chip's batch
    slices: int  # of a share


class Product:
    """`s` times the transpose of a matrix of `shape` blocks, which has some at `row` and `col`."""

    def __init__(
        self, graph: Graph, w: Tensor, s: Tensor, row: np.ndarray, col: np.ndarray,
        shape: tuple[int, int], partials: np.dtype,
    ) -> None:  # fmt: skip
        self.graph, self.w, self.s, self.row, self.col = graph, w, s, row, col
        self.shape, self.partials, self.block = shape, partials, w.shape[-1]
        self.replicas = replicas(graph, s.shape[0])
        self.chips = min(graph.target.ipus // self.replicas, shape[0])  # that divide the rows
        self._col_major = np.argsort(col, kind="stable")
        self._sorted_col = col[self._col_major]
        self._free = graph.free_bytes(*(x for x in (w, s) if not graph.may_place(x))).min()

    def cut(self, runs: int, bands: int) -> Cut:
        (high, wide), across = self.shape, runs * self.chips
        band = _by_weight(np.bincount(self.col, minlength=wide), bands)[self.col]
        counts = np.bincount(band * high + self.row, minlength=bands * high).reshape(bands, high)
        cell_of_row = _by_weight(counts, across) + np.arange(bands)[:, None] * across
        cell, cells = cell_of_row[band, self.row], bands * across
        heights = np.bincount(cell_of_row.ravel(), minlength=cells).reshape(bands, across)
        return Cut(
            (int(runs), int(bands)),
            cell,
            edges=np.pad(heights.cumsum(axis=1), [(0, 0), (1, 0)]),
            blocks=np.bincount(cell, minlength=cells),
            rows=count_distinct(cell, self.row, cells),
            panels=count_distinct(cell[self._col_major], self._sorted_col, cells),
        )

    def choose(self, shape: tuple[int, int] | None, shares: Any, slices: int | None) -> Option:
        """The fastest that fits, or else the nearest miss. `shares` is a count or "auto"."""
        tiles, batch = self.graph.target.tiles, self.s.shape[0] // self.replicas
        least = 1 if shares == "auto" else shares
        if least * (slices or 1) > batch:
            raise TileflowError(
                f"a chip's batch of {batch:,} has too few rows for batch_parallel={least} and "
                f"batch_split={slices or 1}"
            )
        if least * np.prod(shape or 1) > tiles:
            raise TileflowError(
                f"batch_parallel={least} and partition={spelt(shape or (1, 1))} need more than "
                f"{tiles:,} tiles"
            )

        def judged(shape: tuple[int, int]) -> Option:
            most = min(tiles // (shape[0] * shape[1]), batch // (slices or 1))
            tried = _spaced_counts(least, most if shares == "auto" else least, 6)
            return self._judged(self.cut(*shape), tried, slices)

        if shape:
            return judged(shape)
        best = min(map(judged, {*self._rough_shapes(least)}))
        return min([best, *map(judged, {*self._even_shapes(least)})]) if best.excess else best

    def _rough_shapes(self, shares: int) -> Iterator[tuple[int, int]]:
        tiles, high = self.graph.target.tiles, self.shape[0] // self.chips
        for runs in _spaced_counts(1, min(high, tiles), 12):
            for bands in _spaced_counts(1, min(self.shape[1], tiles), 12):
                if runs * bands * shares <= tiles:
                    yield min(high, tiles // (shares * bands)) if shares > 1 else runs, bands

    def _even_shapes(self, shares: int) -> Iterator[tuple[int, int]]:
        """Those whose runs are of about one height, which wastes the least memory."""
        tiles, high = self.graph.target.tiles // shares, self.shape[0] // self.chips
        for bands in range(1, min(FEW_BANDS, self.shape[1], tiles) + 1):
            yield from ((runs, bands) for runs in part_counts(high) if runs * bands <= tiles)

    def _judged(self, cut: Cut, shares: np.ndarray, pinned: int | None) -> Option:
        """The best of these counts of shares. Arrays are [cells, counts], or broadcast to that."""
        target, block, (_, bands) = self.graph.target, self.block, cut.shape
        blocks, rows, panels = cut.blocks[:, None], cut.rows[:, None], cut.panels[:, None]
        height = np.diff(cut.edges).reshape(-1, 1)
        shortest = self.s.shape[0] // (shares * self.replicas)
        z = -(-self.s.shape[0] // (shares * self.replicas))

        sums = height * z * block * self.partials.itemsize
        room = self._free - self._above_even(blocks, shares, z) - sums - 4 * blocks
        stays = (shares * self.replicas == 1) & self.graph.may_place(self.w)
        weights = blocks * block**2 * self.s.dtype.itemsize * ~stays
        per_row = panels * block * self.s.dtype.itemsize
        slices = pinned or _fewest_slices(z, shortest, per_row, room - weights)
        slices = np.broadcast_to(slices, z.shape)
        part = -(-z // slices)
        landing = weights + per_row * part
        summing = (bands > 1) * sums * (1 + 1 / bands) + (self.partials != self.s.dtype) * sums / 2
        excess = (np.maximum(landing, summing) + slices * STATE_BYTES - room).max(axis=0).clip(0)

        unit = codelet_for(target, self.s.dtype, self.partials, block)
        launches = blocks * -(-block // unit.ins) * -(-block // unit.outs)
        work = unit.cycles(part, rows, launches, rows) + (height - rows) * part * block / 4
        arrival = target.exchange_time(landing, panels + np.minimum(blocks, shares))
        cycles = slices * (work.max(axis=0) + arrival.max(axis=0) + target.sync_cycles)
        cycles += summing_cycles(target, bands, z, height.max() * block, self.partials.itemsize)
        k = np.lexsort((cycles, excess))[0]
        return Option(excess[k], cycles[k], cut.shape, int(shares[k]), int(slices[k]))

    def _above_even(self, blocks: np.ndarray, shares: np.ndarray, z: np.ndarray) -> Any:
        """A tile's bytes of the operands still to be placed, less the even share of them."""
        target, size = self.graph.target, self.block * self.s.dtype.itemsize
        of_w = blocks * self.block * size / shares
        of_s = -(-shares * self.shape[1] // (self.chips * target.tiles)) * z * size  # whole panels
        return sum(
            held - x.size * x.dtype.itemsize / target.total_tiles
            for x, held in ((self.w, of_w), (self.s, of_s))
            if self.graph.may_place(x)
        )


def _fewest_slices(z: np.ndarray, most: Any, per_row: Any, room: Any) -> np.ndarray:
    """Of `z` rows, so that a slice's panels and all the slices' vertices fit in every cell."""
    # Beyond this many, a further slice's vertex takes more memory than it saves.
    most = np.minimum(most, 1 + np.sqrt(z * per_row.max() / STATE_BYTES).astype(int))
    slices = np.ones_like(z)
    for _ in range(4):  # more slices have more vertices, which leave less room; this soon settles
        rows = ((room - np.maximum(slices, 8) * STATE_BYTES) // np.maximum(per_row, 1)).min(axis=0)
        slices = np.minimum(-(-z // np.clip(rows, 1, z)), most).astype(int)
    return slices


def _by_weight(blocks: np.ndarray, parts: int) -> np.ndarray:
    """The part that each line goes to, given their counts of blocks along the last axis."""
    weights = blocks + EMPTY_ROW
    ends = weights.cumsum(axis=-1)
    return ((ends - weights / 2) * parts // ends[..., -1:]).astype(np.int64)


def _spaced_counts(least: int, most: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(least, most, count).round().astype(int))
