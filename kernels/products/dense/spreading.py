"""The steps of a dense product on a grid of tiles.

Each tile has a part of each of the four axes, and a vertex for each entry in its part of the batch.
It receives its parts of both operands, in slices if they do not fit at once. Where k is cut among
tiles, they sum their partial results afterwards.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tileflow import Choice, Regions, Tensor
from tileflow.columns import distinct, expand
from tileflow.kernels.chips import ChipCut, is_at_end
from tileflow.kernels.grids import Grid
from tileflow.kernels.pieces import Extents, Users, piece_of_rows, place_among_users
from tileflow.kernels.products.dense.arithmetic import CONTINUING, STARTING
from tileflow.kernels.products.dense.work import ENTRY, SHARED_PIECE_BYTES, DenseWork, K, M, N
from tileflow.kernels.products.turning import laid_along
from tileflow.kernels.reduction.partials import Makers, sum_partials


@dataclass(frozen=True)
class _Parts:
    """The parts of the work, with a row for each vertex."""

    tile: np.ndarray
    place: np.ndarray  # [vertex, axis]: that of its tile in the grid
    start: np.ndarray  # [vertex, axis]: in elements
    stop: np.ndarray
    # Slices divide a tile's grains of k, which are counted through all its vertices.
    groups_before: np.ndarray
    groups_on_tile: np.ndarray

    @staticmethod
    def of(work: DenseWork, grid: Grid) -> "_Parts":
        tile, place, start, stop = grid.cells(work.graph.target.tiles)
        entries, groups = (stop - start)[:, ENTRY], (stop - start)[:, K]
        cell, nth = expand(entries)
        start = start[cell] * work.grain
        stop = np.minimum(stop[cell] * work.grain, work.shape)
        start[:, ENTRY] += nth
        stop[:, ENTRY] = start[:, ENTRY] + 1
        return _Parts(
            tile=tile[cell],
            place=place[cell],
            start=start,
            stop=stop,
            groups_before=nth * groups[cell],
            groups_on_tile=(entries * groups)[cell],
        )

    def only(self, rows: np.ndarray) -> "_Parts":
        return _Parts(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def narrowed(self, axis: int, start: Any, stop: Any) -> "_Parts":
        """The same parts, with another range along one axis."""
        narrow = replace(self, start=self.start.copy(), stop=self.stop.copy())
        narrow.start[:, axis], narrow.stop[:, axis] = start, stop
        return narrow

    def boxes(self, matrix: np.ndarray, axes: list[int]) -> Extents:
        """Each vertex's range along two axes, in the matrix at the index [vertex, leading axis]."""
        start = np.hstack([matrix, self.start[:, axes]])
        shape = np.hstack([np.ones_like(matrix), (self.stop - self.start)[:, axes]])
        return Extents(start, shape)


def spread(work: DenseWork, choice: Choice, advice: str, is_pinned: bool) -> Tensor:
    """Add the steps of the chosen grid, and return the result. `advice` is for a refusal."""
    graph = work.graph
    work = replace(work, a=laid_along(graph, work.a, -1), b=laid_along(graph, work.b, -2))
    cut = ChipCut.chosen(choice)
    grid = Grid(work.grains, np.array(cut.parts), np.array(choice["parts"]), cut.order)
    parts = _Parts.of(work, grid)
    if graph.may_place(work.a):
        users = _users(work, parts, work.a, [M, K], choice["at_ends"])
        place_among_users(graph, work.a, users, piece_of_rows)
    has_several_copies = work.has_copies and work.b.shape[0] > 1
    if graph.may_place(work.b) and not has_several_copies:
        users = _users(work, parts, work.b, [K, N], choice["at_ends"])
        place_among_users(graph, work.b, users, piece_of_rows)

    entries, m, _, n = work.shape.tolist()
    shape = grid.on_chip[K], grid.chips[K], entries, m, n
    partials = graph.tensor("product", shape, work.partials)
    graph.map(_boxes_of_partials(partials, parts), parts.tile)
    _multiply(work, parts, partials, choice, advice)
    _record(work, grid, choice)

    axes = [ENTRY, M, N]
    makers = Makers(parts.tile, parts.place[:, K], parts.start[:, axes], parts.stop[:, axes])
    total = sum_partials(graph, partials, work.a.dtype, makers=makers, is_pinned=is_pinned)
    return total.reshape(*work.batch_shape, m, n)


def _users(
    work: DenseWork, parts: _Parts, operand: Tensor, axes: list[int], at_ends: bool
) -> Users:
    """The vertices that are to hold an operand. `axes` are those of its matrices."""
    matrix, target = _matrix(work, operand, parts), work.graph.target
    _, part = distinct(*parts.place[:, axes].T, *matrix.T)
    users = Users.in_order(parts.tile, part, parts.boxes(matrix, axes))
    if target.ipus == 1:
        return users
    nbytes = users.boxes.sizes() * operand.dtype.itemsize
    return users.only(_holders(users.part, users.tile // target.tiles, nbytes, at_ends))


def _holders(part: np.ndarray, chip: np.ndarray, nbytes: np.ndarray, at_ends: bool) -> np.ndarray:
    """Which of the users of some parts hold a piece. They come in order of part and of chip."""
    example, audience = distinct(part, chip)  # the users of one part on one chip
    _, nth_on_chip = expand(np.bincount(audience))
    is_on_holding_chip = is_at_end(part, chip) if at_ends else np.ones(len(part), bool)
    holding_chips = np.bincount(part[example[is_on_holding_chip[example]]])[part]
    pieces_on_chip = np.maximum(nbytes // (holding_chips * SHARED_PIECE_BYTES), 1)
    return np.asarray(is_on_holding_chip & ((holding_chips == 1) | (nth_on_chip < pieces_on_chip)))


def _multiply(
    work: DenseWork, parts: _Parts, partials: Tensor, choice: Choice, advice: str
) -> None:
    for serial in choice.split("matmul", parts.groups_on_tile):
        k_start, k_stop = parts.start[:, K], parts.stop[:, K]
        low = k_start + (serial.start - parts.groups_before) * work.codelet.ins
        high = k_start + (serial.stop - parts.groups_before) * work.codelet.ins
        low, high = np.maximum(low, k_start), np.minimum(high, k_stop)
        sliced = parts.narrowed(K, low, high)
        with work.graph.compute_set(serial.name, advice) as step:
            for codelet, is_its in (STARTING, low == k_start), (CONTINUING, low > k_start):
                if len(rows := np.flatnonzero(is_its & (high > low))):
                    busy = sliced.only(rows)
                    fields = _fields(work, busy, partials)
                    step.add(codelet, busy.tile, **fields, zero=codelet is STARTING)


def _fields(work: DenseWork, parts: _Parts, partials: Tensor) -> dict[str, Regions]:
    return {
        "x": work.a.boxes(*parts.boxes(_matrix(work, work.a, parts), [M, K])),
        "w": work.b.boxes(*parts.boxes(_matrix(work, work.b, parts), [K, N])),
        "out": _boxes_of_partials(partials, parts),
    }


def _matrix(work: DenseWork, operand: Tensor, parts: _Parts) -> np.ndarray:
    """The index [vertex, leading axis] of the matrix that each vertex takes from an operand."""
    if work.has_copies and operand is work.b:
        return (parts.tile // work.graph.target.tiles)[:, None]
    is_broadcast = np.equal(operand.shape[:-2], 1)
    return np.where(is_broadcast, 0, _entry_index(work, parts))


def _entry_index(work: DenseWork, parts: _Parts) -> np.ndarray:
    """The index [vertex, batch axis] of each vertex's entry. A plain product has no such axes."""
    # The axis that is added in front, and dropped again, lets NumPy take an empty shape.
    index = np.unravel_index(parts.start[:, ENTRY], (1, *work.batch_shape))
    return np.column_stack(index)[:, 1:]


def _boxes_of_partials(partials: Tensor, parts: _Parts) -> Regions:
    """`partials` is [parts of k on a chip, chips that divide k, entries, m, n]."""
    chip, nth = np.divmod(parts.place[:, K], partials.shape[0])
    matrix = np.column_stack([nth, chip, parts.start[:, ENTRY]])
    return partials.boxes(*parts.boxes(matrix, [M, N]))


def _record(work: DenseWork, grid: Grid, choice: Choice) -> None:
    """The partition is that of m, k and n, as a user would pin it."""
    of_batch = {"batch_parts": int(grid.parts[ENTRY])} if work.batch_shape else {}
    of_matrices = Grid(grid.sizes[M:], grid.chips[M:], grid.on_chip[M:])
    of_matrices.record(work.graph, "matmul", slices=choice.slices, **of_batch)
