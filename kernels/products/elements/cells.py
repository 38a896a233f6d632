"""An unstructured matrix, and how it is cut into cells.

The matrix's rows are the result's features, and its columns are summed. The rows are cut into
*runs* and the columns into *bands*, so that the parts have about equally many elements. A *cell* is
where a run crosses a band. A *panel* is a few neighbouring columns: bands are made of whole panels,
and a tile receives the dense operand in whole panels. So the count of elements in each panel of
each row is enough to judge any cut, and no estimate needs a pass over the elements.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow.columns import ceil_div, starts

MOST_PANELS = 1024
MOST_COUNTS = 2**20  # rows times panels
ROW_WEIGHT = 4  # what it costs to start, store and sum a row, compared with multiplying an element
# A cell that uses one in so many of the panels from its first to its last takes them all. That
# makes long messages, which its neighbour is likely to want too.
SPARSEST_SPAN = 3


@dataclass(frozen=True)
class ElementPattern:
    """The non-zero elements of a matrix, in the order in which the weights are stored."""

    height: int
    width: int
    row: np.ndarray  # [element]
    col: np.ndarray  # [element]

    @staticmethod
    def of(mask: np.ndarray, transposed: bool) -> "ElementPattern":
        """The pattern of a mask or of its transpose. Weights are stored in the mask's own order."""
        height, width = mask.shape
        row, col = np.divmod(np.flatnonzero(mask).astype(np.int32), np.int32(width))
        if transposed:
            return ElementPattern(width, height, col, row)
        return ElementPattern(height, width, row, col)

    @property
    def panel_width(self) -> int:
        by_counts = ceil_div(self.height * self.width, MOST_COUNTS)
        return int(min(self.width, max(by_counts, ceil_div(self.width, MOST_PANELS))))

    @property
    def panels(self) -> int:
        return int(ceil_div(self.width, self.panel_width))

    def first_col(self, panel: np.ndarray) -> np.ndarray:
        """Where panels begin. The last one may be cut short."""
        return np.minimum(panel * self.panel_width, self.width)

    @cached_property
    def elements_above(self) -> np.ndarray:
        """How many elements [row + 1, panel] each panel has in the rows before each one."""
        place = (self.row + 1) * self.panels + self.col // self.panel_width
        counts = np.bincount(place, minlength=(self.height + 1) * self.panels)
        return counts.reshape(-1, self.panels).cumsum(axis=0)

    def run_bounds(self, runs: int) -> np.ndarray:
        return _even_bounds(self._row_work_before, runs)

    def band_bounds(self, bands: int) -> np.ndarray:
        """In panels."""
        return _even_bounds(starts(self.elements_above[-1] + self.panel_width), bands)

    @cached_property
    def elements_in_row(self) -> np.ndarray:
        return np.diff(self.elements_above.sum(axis=1))

    @cached_property
    def _row_work_before(self) -> np.ndarray:
        return starts(self.elements_in_row + ROW_WEIGHT)


def _even_bounds(work_before: np.ndarray, parts: int) -> np.ndarray:
    """The bounds that come nearest to giving so many parts equal work. A part may be empty."""
    wanted = np.arange(parts + 1) * work_before[-1] / parts
    above = np.clip(np.searchsorted(work_before, wanted), 1, len(work_before) - 1)
    is_lower_nearer = wanted - work_before[above - 1] < work_before[above] - wanted
    return np.asarray(above - is_lower_nearer)


def part_of(bounds: np.ndarray) -> np.ndarray:
    """The part that each row or panel lies in."""
    return np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))


@dataclass(frozen=True)
class Cells:
    """A pattern cut into cells, on all the chips that share it. They are numbered band by band."""

    pattern: ElementPattern
    run_bounds: np.ndarray  # [runs + 1], in rows
    band_bounds: np.ndarray  # [bands + 1], in panels

    @staticmethod
    def of(pattern: ElementPattern, runs: int, bands: int) -> "Cells":
        return Cells(pattern, pattern.run_bounds(runs), pattern.band_bounds(bands))

    @property
    def runs(self) -> int:
        return len(self.run_bounds) - 1

    @property
    def bands(self) -> int:
        return len(self.band_bounds) - 1

    def __len__(self) -> int:
        return self.runs * self.bands

    @cached_property
    def height(self) -> np.ndarray:
        """The rows of each cell, with or without elements."""
        return np.tile(np.diff(self.run_bounds), self.bands)

    @cached_property
    def elements(self) -> np.ndarray:
        """The count in each cell."""
        return self._sums_by_cell(self._panel_elements)

    def longest_row(self) -> np.ndarray:
        """About how long each cell's is, if rows have their elements in the same bands."""
        in_row, top = self.pattern.elements_in_row, self.run_bounds[:-1]
        in_run = np.maximum.reduceat(np.append(in_row, 0), top)
        elements = self.elements.reshape(self.bands, self.runs)
        return np.asarray(elements * in_run // np.maximum(elements.sum(axis=0), 1)).ravel()

    @cached_property
    def features(self) -> np.ndarray:
        """The rows of the dense operand that each cell takes."""
        return self._sums_by_cell(self._taken_width)

    @cached_property
    def is_taken(self) -> np.ndarray:
        """Whether [run, panel] a run's tiles receive a panel."""
        is_used = self._panel_elements > 0
        if is_used.all():
            return is_used
        band, used_before = part_of(self.band_bounds), _sums_before(is_used)
        at_bounds = used_before[:, self.band_bounds]
        is_from_first = used_before[:, 1:] > at_bounds[:, band]
        is_in_span = is_from_first & (used_before[:, :-1] < at_bounds[:, band + 1])
        span = np.diff(_sums_before(is_in_span)[:, self.band_bounds])
        takes_span = SPARSEST_SPAN * np.diff(at_bounds) >= span
        return np.asarray(is_used | is_in_span & takes_span[:, band])

    def feature_of(self, run: np.ndarray, col: np.ndarray) -> np.ndarray:
        """Where some columns are, among those that their cells take."""
        pattern, taken_before = self.pattern, _sums_before(self._taken_width)
        first_panel = self.band_bounds[part_of(self.band_bounds)]
        place = taken_before[:, :-1] - taken_before[:, first_panel]
        shift = place - pattern.first_col(np.arange(pattern.panels))
        return np.asarray(col + shift.take(run * pattern.panels + col // pattern.panel_width))

    def stretches(self) -> "ColumnStretches":
        """The columns that the cells take. Any two stretches are the same or do not overlap."""
        opens = np.diff(self.is_taken, axis=1, prepend=False).any(axis=0)
        opens |= np.diff(part_of(self.band_bounds), prepend=-1) > 0
        first_panel = np.flatnonzero(opens)
        bounds = self.pattern.first_col(np.append(first_panel, self.pattern.panels))
        run, stretch = np.nonzero(self.is_taken[:, first_panel])
        cell = part_of(self.band_bounds)[first_panel[stretch]] * self.runs + run
        stretch = stretch[np.argsort(cell, kind="stable")]
        counts = np.bincount(cell, minlength=len(self))
        return ColumnStretches(counts, bounds[stretch], np.diff(bounds)[stretch])

    def order(self) -> np.ndarray:
        """The stored places of the elements, cell by cell, and within a cell row by row."""
        pattern = self.pattern
        order = np.arange(len(pattern.row))
        if (pattern.row[1:] < pattern.row[:-1]).any():
            order = _stable_order(pattern.row, pattern.height)
        return np.asarray(order[_stable_order(self.band_of(pattern.col)[order], self.bands)])

    def row_lengths(self) -> np.ndarray:
        """The elements in each row of each cell."""
        by_row = np.diff(self.pattern.elements_above, axis=0)
        return np.diff(_sums_before(by_row)[:, self.band_bounds]).T.ravel()

    def run_of(self, row: np.ndarray) -> np.ndarray:
        return part_of(self.run_bounds).take(row)

    def band_of(self, col: np.ndarray) -> np.ndarray:
        return part_of(self.band_bounds).take(col // self.pattern.panel_width)

    @cached_property
    def _panel_elements(self) -> np.ndarray:
        return np.diff(self.pattern.elements_above[self.run_bounds], axis=0)

    @property
    def _taken_width(self) -> np.ndarray:
        widths = np.diff(self.pattern.first_col(np.arange(self.pattern.panels + 1)))
        return np.asarray(self.is_taken * widths)

    def _sums_by_cell(self, amounts: np.ndarray) -> np.ndarray:
        return np.diff(_sums_before(amounts)[:, self.band_bounds]).T.ravel()


@dataclass(frozen=True)
class ColumnStretches:
    """Stretches of neighbouring columns, in order of cell."""

    counts: np.ndarray  # [cell]
    first: np.ndarray  # [stretch]
    width: np.ndarray  # [stretch]


def _sums_before(amounts: np.ndarray) -> np.ndarray:
    """The sums along each row of a matrix, up to each column and to the end."""
    sums = np.zeros((len(amounts), amounts.shape[1] + 1), np.int64)
    np.cumsum(amounts, axis=1, out=sums[:, 1:])
    return sums


def _stable_order(key: np.ndarray, bound: int) -> np.ndarray:
    """NumPy sorts keys of up to 16 bits in linear time."""
    return np.argsort(key.astype(np.min_scalar_type(bound)), kind="stable")
