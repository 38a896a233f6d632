"""How PopSparse's host shares a sub-group among the workers."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from tileflow.columns import ceil_div, pick
from tileflow.numerics import WORKERS

FEW_ROWS = 2 * WORKERS  # up to this many, a product's workers share z as well as the rows

CutGrid = tuple[tuple[int, int, int, int], ...]


@dataclass(frozen=True)
class Rectangle:
    """Some rows by some columns of a grid of equal pieces of work."""

    top: int
    height: int
    left: int
    width: int

    @property
    def size(self) -> int:
        return self.height * self.width

    def halves(self) -> tuple["Rectangle", "Rectangle"]:
        """It is cut across its longer side, and the first half gets the odd line."""
        if self.height > self.width:
            cut = ceil_div(self.height, 2)
            rest = replace(self, top=self.top + cut, height=self.height - cut)
            return replace(self, height=cut), rest
        cut = ceil_div(self.width, 2)
        rest = replace(self, left=self.left + cut, width=self.width - cut)
        return replace(self, width=cut), rest


@dataclass(frozen=True)
class Shares:
    """A rectangle for each worker that has one, as columns in order of sub-group and worker."""

    group: np.ndarray
    top: np.ndarray
    height: np.ndarray
    left: np.ndarray
    width: np.ndarray


@cache
def cut_grid(height: int, width: int) -> CutGrid:
    """The top, height, left and width of each worker's rectangle.

    They begin at about a sixth of the grid, with the remainders on the last ones. Then the largest
    is halved until every worker has one, so the workers' order is not that of the grid.
    """
    sixth = ceil_div(height * width, WORKERS)
    tall = ceil_div(sixth, width)
    parts = [
        Rectangle(top, bottom - top, left, right - left)
        for top, bottom in pairwise(_whole_steps(height, tall))
        for left, right in pairwise(_whole_steps(width, ceil_div(sixth, tall)))
    ]
    while len(parts) < min(WORKERS, height * width):
        largest, *others = sorted(parts, key=lambda part: -part.size)
        first, second = largest.halves()
        parts = [second, *others, first]
    return tuple((part.top, part.height, part.left, part.width) for part in parts)


def _whole_steps(length: int, step: int) -> list[int]:
    """The bounds of runs of one step each, of which the last takes the remainder too."""
    return [*range(0, length - step + 1, step), length]


def gradw_shares(elements: np.ndarray) -> Shares:
    """GradW's workers take runs of a sub-group's elements, which count as one row."""
    sizes, size_number = np.unique(elements, return_inverse=True)
    grids = [cut_grid(1, size) for size in sizes.tolist()]
    return Shares(*_looked_up(grids, size_number))


def product_shares(group_rows: np.ndarray, row_starts: np.ndarray, vectors: int) -> Shares:
    """A product's workers take rectangles of a sub-group's rows by the vectors of z.

    `group_rows` has the bounds of the sub-groups among all the rows, and `row_starts` those of the
    rows among all the elements.
    """
    rows = np.diff(group_rows)
    few, many = np.flatnonzero(rows <= FEW_ROWS), np.flatnonzero(rows > FEW_ROWS)
    grids = [cut_grid(height, vectors) for height in range(1, FEW_ROWS + 1)]
    by_grid = _looked_up(grids, rows[few] - 1)
    by_grid[0] = few[by_grid[0]]
    by_weight = _whole_rows(many, group_rows, row_starts, vectors)
    table = np.hstack([by_grid, by_weight])
    return Shares(*table[:, np.argsort(table[0], kind="stable")])


def _looked_up(grids: list[CutGrid], chosen: np.ndarray) -> np.ndarray:
    """The columns of `Shares` for sub-groups that are each cut as a chosen grid."""
    rectangles = np.array([part for grid in grids for part in grid], np.int64).reshape(-1, 4)
    group, row = pick(np.array([len(grid) for grid in grids], np.int64), chosen)
    return np.vstack([group, rectangles[row].T])


def _whole_rows(
    groups: np.ndarray, group_rows: np.ndarray, row_starts: np.ndarray, vectors: int
) -> np.ndarray:
    """The columns of `Shares` where each worker takes the rows that end in its sixth.

    If a long row covers a sixth from end to end, there is one worker fewer.
    """
    first_element, end = row_starts[group_rows[groups]], row_starts[group_rows[groups + 1]]
    sixth = ceil_div(end - first_element, WORKERS)
    marks = first_element[:, None] + sixth[:, None] * np.arange(WORKERS + 1)
    bounds = np.searchsorted(row_starts, np.minimum(marks, end[:, None]), side="right") - 1
    heights = np.diff(bounds, axis=1)
    nth, worker = np.nonzero(heights)
    top = bounds[nth, worker] - bounds[nth, 0]
    left = np.zeros_like(top)
    return np.vstack([groups[nth], top, heights[nth, worker], left, left + vectors])
