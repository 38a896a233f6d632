"""Boxes of a tensor that several tiles share, and how each of those tiles gets a piece."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow import Graph, Tensor
from tileflow.columns import expand

ROW_AXIS = -2


class Extents(NamedTuple):
    """Where some boxes of a tensor lie, in elements."""

    start: np.ndarray  # [box, axis]
    shape: np.ndarray  # [box, axis]

    def only(self, rows: np.ndarray) -> "Extents":
        return Extents(self.start[rows], self.shape[rows])

    def sizes(self) -> np.ndarray:
        return np.asarray(self.shape.prod(axis=1))


# Given boxes and the columns `nth` and `takers`, it returns the piece of each box that goes to the
# nth of so many takers. A box's pieces cover it exactly once, and some may be empty.
PieceRule = Callable[[Extents, np.ndarray, np.ndarray], Extents]


def even_part(start: Any, stop: Any, nth: Any, parts: Any) -> tuple[Any, Any]:
    """The start and the stop of the nth of so many even parts of each range."""
    length = stop - start
    return start + length * nth // parts, start + length * (nth + 1) // parts


def piece_of_rows(boxes: Extents, nth: np.ndarray, takers: np.ndarray) -> Extents:
    """The rule that gives each taker an even part of a matrix's rows."""
    start, shape = boxes.start.copy(), boxes.shape.copy()
    top, bottom = even_part(0, shape[:, ROW_AXIS], nth, takers)
    start[:, ROW_AXIS] += top
    shape[:, ROW_AXIS] = bottom - top
    return Extents(start, shape)


def piece_of_first_axes(boxes: Extents, nth: np.ndarray, takers: np.ndarray, axes: int) -> Extents:
    """The rule that cuts so many of the first axes, for boxes with too few rows to go round.

    An axis is cut only once those before it are down to single indices, so every piece is one run
    of its box.
    """
    start, shape = boxes.start.copy(), boxes.shape.copy()
    for axis in range(axes):
        size = shape[:, axis]
        parts = np.clip(size, 1, takers)
        # Each part of this axis has equally many takers. The rest, if any, get nothing.
        takers = takers // parts
        part, nth = np.minimum(nth // takers, parts), nth % takers
        low, high = even_part(0, size, part, parts)
        start[:, axis] += low
        shape[:, axis] = np.minimum(high, size) - low
    shape[nth > 0] = 0  # of the takers that still share a piece, the first gets it
    return Extents(start, shape)


@dataclass(frozen=True)
class Users:
    """The vertices that read an operand, in order of the part that they read."""

    tile: np.ndarray  # [vertex]
    part: np.ndarray  # [vertex]: a number from 0, which is the same for those with the same box
    boxes: Extents

    @staticmethod
    def in_order(tile: np.ndarray, part: np.ndarray, boxes: Extents) -> "Users":
        return Users(tile, part, boxes).only(np.argsort(part, kind="stable"))

    def only(self, rows: np.ndarray) -> "Users":
        return Users(self.tile[rows], self.part[rows], self.boxes.only(rows))


def place_among_users(graph: Graph, operand: Tensor, users: Users, rule: PieceRule) -> None:
    """Map an operand, by dealing each of its parts among the tiles that read it."""
    counts = np.bincount(users.part)
    part, nth = expand(counts)
    pieces = rule(users.boxes, nth, counts[part])
    has_some = pieces.sizes() > 0
    graph.map(operand.boxes(*pieces.only(has_some)), users.tile[has_some])
