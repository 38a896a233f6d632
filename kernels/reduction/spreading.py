"""Three ways to say who sums what: evenly, among the makers of the terms, and among the chips."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, expand, prime_factors, spaced
from tileflow.kernels.reduction.stages import Assignment, first_term, stage_depths, sum_in_stages
from tileflow.numerics import WORKERS

DEFAULT_GRAIN = 4  # elements, which are never parted among tiles
SHORTEST_PART = 4 * WORKERS  # elements; a tile is not given fewer, if there are that many


@dataclass(frozen=True)
class Strips:
    """Stretches of the rows of a matrix, each of which belongs on one chip."""

    row: np.ndarray
    left: np.ndarray  # its first column
    width: np.ndarray
    chip: np.ndarray

    def dealt(self, tiles: int, grain: int) -> Assignment:
        """Cut the strips into even parts of whole grains, for so many tiles on each chip."""
        grains = ceil_div(self.width, grain)
        parts = self._part_counts(grains, tiles, ceil_div(SHORTEST_PART, grain))
        strip, nth = expand(parts)
        start = nth * grains[strip] // parts[strip] * grain
        stop = np.minimum((nth + 1) * grains[strip] // parts[strip] * grain, self.width[strip])
        return Assignment(
            tile=spaced(self.chip[strip], tiles),
            section=self.row[strip],
            start=(self.left[strip] + start)[:, None],
            shape=(stop - start)[:, None],
        )

    def _part_counts(self, grains: np.ndarray, tiles: int, fewest_grains: int) -> np.ndarray:
        """A strip gets its share of its chip's tiles, but no more than shorten its longest part."""
        grains_on_chip = np.bincount(self.chip, grains).astype(int)[self.chip]
        share_of_tiles = tiles * grains // np.maximum(grains_on_chip, 1)
        most_parts = np.maximum(np.minimum(share_of_tiles, grains // fewest_grains), 1)
        longest = np.maximum(ceil_div(grains, most_parts), 1)
        parts: np.ndarray = ceil_div(grains, longest)
        return parts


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
        return Strips(row=section, left=zeros, width=np.full(depth, width), chip=zeros)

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
    return Strips(row, left, np.diff(position, append=depth * width), chip)


@dataclass(frozen=True)
class Makers:
    """The tiles that made some partial results. Each row is one box of one partial.

    Every partial must be cut into the same boxes, which have at least two axes.
    """

    tile: np.ndarray  # [box]
    partial: np.ndarray  # [box]: which of the partials it belongs to
    start: np.ndarray  # [box, axis of the result]
    stop: np.ndarray  # [box, axis of the result]


ROW_AXIS = -2  # of a maker's box


def sum_among_makers(graph: Graph, partials: Tensor, dtype: DTypeLike, makers: Makers) -> Tensor:
    """Sum along the first axis. The tiles that made the same box each sum some of its rows."""
    count = partials.shape[0]

    def assign(terms: Tensor, depth: int) -> Assignment:
        # The makers of a box are dealt evenly to the sections of this stage.
        section = makers.partial * depth // count
        first_maker = ceil_div(section * count, depth)
        maker_count = ceil_div((section + 1) * count, depth) - first_maker
        nth = makers.partial - first_maker

        start, shape = makers.start.copy(), makers.stop - makers.start
        rows = shape[:, ROW_AXIS]
        top, bottom = rows * nth // maker_count, rows * (nth + 1) // maker_count
        start[:, ROW_AXIS] += top
        shape[:, ROW_AXIS] = bottom - top
        has_work = (shape > 0).all(axis=1)
        return Assignment(
            makers.tile[has_work], section[has_work], start[has_work], shape[has_work]
        )

    return sum_in_stages(graph, "sum", partials, dtype, stage_depths(count), assign)


def sum_among_chips(graph: Graph, terms: Tensor, dtype: DTypeLike, grain: int) -> Tensor:
    """Sum a term from each of several chips, such that each chip ends with an even part.

    There is a stage for each prime factor of the number of chips. The nearest chips go first,
    while the most is left to send, and each keeps a part of what it had.
    """
    ipus, rows = graph.target.ipus, as_rows(terms)
    if graph.may_place(rows):
        map_among_chips(graph, rows, grain)

    def assign(rows: Tensor, depth: int) -> Assignment:
        return _shared_by_chips(graph, depth, rows.shape[1], grain)

    depths = (ipus // np.cumprod(prime_factors(ipus))).tolist()
    total = sum_in_stages(graph, "reduce-scatter", rows, dtype, depths, assign)
    return total.reshape(terms.shape[1:])


def map_among_chips(graph: Graph, rows: Tensor, grain: int) -> None:
    """Give each row of a matrix to a group of neighbouring chips, and each of those a part."""
    parts = _shared_by_chips(graph, rows.shape[0], rows.shape[1], grain)
    graph.map(parts.boxes(rows, parts.section), parts.tile)


def _shared_by_chips(graph: Graph, row_count: int, width: int, grain: int) -> Assignment:
    chip, group_size = np.arange(graph.target.ipus), graph.target.ipus // row_count
    row, member = np.divmod(chip, group_size)
    part, grains = _nested_part(member, group_size), ceil_div(width, grain)
    left = np.minimum(part * grains // group_size * grain, width)
    right = np.minimum((part + 1) * grains // group_size * grain, width)
    return Strips(row, left, right - left, chip).dealt(graph.target.tiles, grain)


def _nested_part(member: np.ndarray, group_size: int) -> Any:
    """Which part of a row each member of a group of chips has.

    That is its number with the digits reversed, where the prime factors are the digits' bases. So
    a chip's part always lies within the part that it had in the smaller group of the stage before.
    """
    part = np.zeros_like(member)
    for factor in prime_factors(group_size):
        member, digit = np.divmod(member, factor)
        part = part * factor + digit
    return part
