"""How the weights of an unstructured product reach its vertices.

A vertex takes its cell's weights row by row. They are stored in the order of the mask, in which
that is a short stretch for each row, or for a transposed product one weight here and one there. So
a step of its own first *gathers* them into the vertices' order. Each cell is gathered in a few
*pieces*, on tiles that use it, and then travels in long messages, to every share in every slice.

That step is left out where the product is free to lay the weights out so that they need none.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Field, Regions, Tensor
from tileflow.columns import ceil_div, expand, pick, starts
from tileflow.kernels.products.elements.cells import Cells
from tileflow.kernels.products.elements.gather import GATHER
from tileflow.kernels.products.elements.tiles import Tiles
from tileflow.kernels.products.elements.work import ElementWork
from tileflow.kernels.products.sparse.spreading import weight_stretches
from tileflow.kernels.vectors import VECTOR_BYTES

PIECE_GRAIN_BYTES = 64 * VECTOR_BYTES  # two tiles can receive a message of this size together
# Each piece of a transposed product takes a stretch from every stored row that it crosses. To keep
# planning quick, the cells are cut into no more pieces than make about so many stretches.
MOST_STRETCHES = 200_000


def is_gathered(work: ElementWork, bands: Any, shares: Any) -> Any:
    """Whether the weights need that step, given the counts on a chip or columns of them."""
    has_layout = work.places_weights and not work.transposed and work.batch_chips == 1
    return np.logical_not(has_layout & ((shares == 1) | (bands * work.col_chips == 1)))


def piece_count(work: ElementWork, features: Any, shares: Any) -> Any:
    """The most pieces of a cell, if all the cells together take so many rows of `x`."""
    affordable = MOST_STRETCHES // work.batch_chips
    if not work.transposed or len(work.pattern.row) <= affordable:
        return shares
    return np.clip(affordable // features, 1, shares)


def piece_size(work: ElementWork, elements: Any, pieces: Any) -> Any:
    """The elements in all but the last piece of a cell."""
    grain = PIECE_GRAIN_BYTES // work.w.dtype.itemsize
    return np.maximum(ceil_div(elements, pieces * grain), 1) * grain


@dataclass(frozen=True)
class _Pieces:
    """The pieces of all the cells. In the vertices' order, they follow one another."""

    size: np.ndarray  # [piece]
    tile: np.ndarray  # [chip that divides the batch, piece]

    @staticmethod
    def of(work: ElementWork, cells: Cells, tiles: Tiles) -> "_Pieces":
        most = piece_count(work, cells.features.sum(), tiles.shares)
        full_size = piece_size(work, cells.elements, most)
        counts = ceil_div(cells.elements, full_size)
        cell, nth = expand(counts)
        size = np.minimum(full_size[cell], cells.elements[cell] - nth * full_size[cell])
        users = tiles.number.reshape(work.batch_chips, tiles.shares, len(cells))
        return _Pieces(size, users[:, nth * tiles.shares // counts[cell], cell])


@dataclass(frozen=True)
class _Stretches:
    """Weights that are stored together and have one owner, owner by owner."""

    counts: np.ndarray  # [owner]
    first: np.ndarray  # [stretch]: its place in the tensor of weights
    length: np.ndarray  # [stretch]

    @staticmethod
    def of(order: np.ndarray, sizes: np.ndarray) -> "_Stretches":
        """The owners have so many weights each, whose stored places follow in `order`."""
        owner = np.empty(len(order), np.int32)
        owner[order] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        first = np.flatnonzero(np.diff(owner, prepend=np.int32(-1)))
        by_owner = np.argsort(owner[first], kind="stable")
        counts = np.bincount(owner[first], minlength=len(sizes))
        return _Stretches(counts, first[by_owner], np.diff(first, append=len(order))[by_owner])

    def regions(self, w: Tensor, owner: np.ndarray, copy: np.ndarray) -> Regions:
        """The field for vertices that each take one owner's stretches, from some copy of `w`."""
        vertex, stretch = pick(self.counts, owner)
        regions = weight_stretches(w, copy[vertex], self.first[stretch], self.length[stretch])
        return regions.grouped(self.counts[owner])

    def places(self) -> np.ndarray:
        """Where each stored weight comes, when all the stretches are laid end to end."""
        shift, as_stored = starts(self.length)[:-1] - self.first, np.argsort(self.first)
        shifts = np.repeat(shift[as_stored], self.length[as_stored])
        return np.asarray(shifts + np.arange(len(shifts)))


def delivered_weights(
    work: ElementWork, cells: Cells, tiles: Tiles, order: np.ndarray
) -> "CellWeights":
    """Place the weights if they are free, and gather them if need be, into the cells' `order`."""
    pieces = _Pieces.of(work, cells, tiles)
    stretches = _Stretches.of(order, pieces.size)
    needs_gathering = is_gathered(work, cells.bands // work.col_chips, tiles.shares)
    if work.places_weights:
        piece, _ = expand(stretches.counts)
        regions = weight_stretches(work.w, 0, stretches.first, stretches.length)
        work.graph.map(regions, pieces.tile[piece % work.batch_chips, piece])
    if not needs_gathering:
        return CellWeights(work.w, _Stretches.of(order, cells.elements))
    gathered = _gathered(work, pieces, stretches, order)
    is_filled = cells.elements > 0
    first, length = starts(cells.elements)[:-1][is_filled], cells.elements[is_filled]
    return CellWeights(gathered, _Stretches(is_filled.astype(np.int64), first, length))


@dataclass(frozen=True)
class CellWeights:
    """A tensor of weights, in which each cell's come in the vertices' order."""

    tensor: Tensor  # [1 or chips, elements, 1, 1]
    stretches: _Stretches  # of each cell

    def regions(self, cell: np.ndarray, chip: np.ndarray) -> Regions:
        """The field for vertices that each work on a cell, on some chip."""
        return self.stretches.regions(self.tensor, cell, chip % self.tensor.shape[0])


def _gathered(
    work: ElementWork, pieces: _Pieces, stretches: _Stretches, order: np.ndarray
) -> Tensor:
    """Add the step. Each chip that divides the batch makes a copy of its own."""
    graph, w = work.graph, work.w
    gathered = graph.tensor(f"{w.name} gathered", (work.batch_chips, *w.shape[1:]), w.dtype)
    if not gathered.size:
        return gathered
    first = starts(pieces.size)[:-1]
    index = stretches.places()[order] - np.repeat(first, pieces.size)
    table = index.astype(np.uint16 if pieces.size.max() <= 2**16 else np.uint32)

    copy, piece = np.indices(pieces.tile.shape).reshape(2, -1)
    tile = pieces.tile.ravel()
    out = weight_stretches(gathered, copy, first[piece], pieces.size[piece])
    graph.map(out, tile)
    with graph.compute_set(f"gather {w.name}") as step:
        step.add(
            GATHER,
            tile,
            w=stretches.regions(w, piece, tile // graph.target.tiles % w.shape[0]),
            index=Field.table(table, size=pieces.size[piece], offset=first[piece]),
            out=out,
        )
    return gathered
