"""Two ways to say who sums what on a chip: all its tiles evenly, or the makers of the terms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, expand
from tileflow.kernels.pieces import Extents, PieceRule, piece_of_rows
from tileflow.kernels.reduction.stages import Assignment, first_term, stage_depths, sum_in_stages
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN, Strips


def as_rows(x: Tensor) -> Tensor:
    """`x` with all but its first axis joined, which takes a copy if they are not evenly strided."""
    return x.reshape(x.shape[0], x.size // x.shape[0])


def sum_evenly(graph: Graph, terms: Tensor, dtype: DTypeLike, grain: int) -> Tensor:
    """Sum along the first axis. All the tiles of the chip that holds a section's start share it."""

    def assign(rows: Tensor, depth: int) -> Assignment:
        strips = _strips_at_first_terms(graph, rows, depth)
        return strips.dealt(graph.target.tiles, grain if depth == 1 else DEFAULT_GRAIN)

    depths = stage_depths(terms.shape[0])
    total = sum_in_stages(graph, "sum", as_rows(terms), dtype, depths, assign)
    return total.reshape(terms.shape[1:])


def _strips_at_first_terms(graph: Graph, rows: Tensor, depth: int) -> Strips:
    """The sums of a stage, each element on the chip that holds its first term."""
    (term_count, width), section = rows.shape, np.arange(depth)
    if graph.target.ipus == 1 or not width:
        zeros = np.zeros(depth, np.int64)
        return Strips(section, zeros[:, None], np.full((depth, 1), width), chip=zeros)

    # Each box of the layout holds a piece of the first terms of some consecutive sections.
    tile, start, shape = rows.homes()
    first_terms = first_term(section, term_count, depth)
    first_section, stop_section = np.searchsorted(first_terms, [start[:, 0], (start + shape)[:, 0]])
    box, nth = expand(stop_section - first_section)
    position = (first_section[box] + nth) * width + start[box, 1]  # of each piece among the sums
    order = np.argsort(position)
    position, chip = position[order], tile[box[order]] // graph.target.tiles

    opens_strip = (position % width == 0) | (chip != np.roll(chip, 1))
    position, chip = position[opens_strip], chip[opens_strip]
    row, left = np.divmod(position, width)
    return Strips(row, left[:, None], np.diff(position, append=depth * width)[:, None], chip)


@dataclass(frozen=True)
class Makers:
    """The tiles that made some partial results. Each row is one box of one partial.

    Every partial must be cut into the same boxes, which have at least two axes.
    """

    tile: np.ndarray  # [box]
    partial: np.ndarray  # [box]: which of the partials it belongs to
    start: np.ndarray  # [box, axis of the result]
    stop: np.ndarray  # [box, axis of the result]


def sum_among_makers(
    graph: Graph,
    partials: Tensor,
    dtype: DTypeLike,
    makers: Makers,
    rule: PieceRule = piece_of_rows,
) -> Tensor:
    """Sum along the first axis. The tiles that made the same box each sum a piece of it."""
    count = partials.shape[0]
    boxes = Extents(makers.start, makers.stop - makers.start)

    def assign(terms: Tensor, section_count: int) -> Assignment:
        """A stage cuts its terms into sections, runs that it sums apart from one another.

        Each box has a maker for each partial. They are dealt evenly to the sections, and those
        that get the same section divide the box among them.
        """
        section = makers.partial * section_count // count
        first_maker = ceil_div(section * count, section_count)
        maker_count = ceil_div((section + 1) * count, section_count) - first_maker
        pieces = rule(boxes, makers.partial - first_maker, maker_count)
        return Assignment(makers.tile, section, *pieces).only(np.flatnonzero(pieces.sizes()))

    return sum_in_stages(graph, "sum", partials, dtype, stage_depths(count), assign)
