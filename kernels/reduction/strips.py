"""Dealing work that belongs on a chip to that chip's tiles."""

from dataclasses import dataclass

import numpy as np

from tileflow.columns import ceil_div, expand, spaced
from tileflow.kernels.reduction.stages import Assignment
from tileflow.numerics import WORKERS

DEFAULT_GRAIN = 4  # elements, which are never parted among tiles
SHORTEST_PART = 4 * WORKERS  # elements; a tile is not given fewer, if there are that many


@dataclass(frozen=True)
class Strips:
    """Boxes in the entries of a tensor's first axis, each of which belongs on one chip."""

    section: np.ndarray  # [strip]: the entry
    start: np.ndarray  # [strip, axis of an entry]
    shape: np.ndarray  # [strip, axis of an entry]
    chip: np.ndarray  # [strip]

    def dealt(
        self, tiles: int, grain: int, *, busy_tiles: int | None = None, least: int = SHORTEST_PART
    ) -> Assignment:
        """Cut the strips into even parts, and space those out over the `tiles` of each chip.

        A chip has about `busy_tiles` parts at most, by default one for each tile. A part has whole
        grains along the last axis, and `least` elements if there are that many.
        """
        busy_tiles = busy_tiles or tiles
        bands = self._in_bands(busy_tiles, least)
        width = bands.shape[:, -1]
        grains = ceil_div(width, grain)
        parts = bands._part_counts(grains, busy_tiles, ceil_div(least, grain))
        band, nth = expand(parts)
        left = nth * grains[band] // parts[band] * grain
        right = np.minimum((nth + 1) * grains[band] // parts[band] * grain, width[band])
        cells = bands._narrowed(band, -1, left, right)
        return Assignment(spaced(cells.chip, tiles), cells.section, cells.start, cells.shape)

    def _in_bands(self, tiles: int, least: int) -> "Strips":
        """The strips cut along every axis but the last, so that the final parts are near square.

        A square part overlaps few of the homes of its terms, whatever shape those have.
        """
        size, width = self.shape.prod(axis=1), np.maximum(self.shape[:, -1], 1)
        share_of_tiles = self._share(size, tiles)
        for_squares = np.sqrt(share_of_tiles * size).astype(int) // width
        for_all_tiles = share_of_tiles // np.maximum(width // least, 1)
        band_count = np.minimum(np.maximum(for_squares, for_all_tiles), share_of_tiles)
        band_count = np.maximum(np.minimum(band_count, size // least), 1)

        bands = self
        for axis in range(self.shape.shape[1] - 1):
            extent = bands.shape[:, axis]
            parts = _fewest_parts(extent, band_count)
            band, nth = expand(parts)
            low, high = (k * extent[band] // parts[band] for k in (nth, nth + 1))
            bands = bands._narrowed(band, axis, low, high)
            band_count = band_count[band] // parts[band]
        return bands

    def _part_counts(self, grains: np.ndarray, tiles: int, fewest_grains: int) -> np.ndarray:
        """A strip gets its share of its chip's tiles, unless its parts would be too short."""
        most_parts = np.minimum(self._share(grains, tiles), grains // fewest_grains)
        return _fewest_parts(grains, np.maximum(most_parts, 1))

    def _share(self, weight: np.ndarray, tiles: int) -> np.ndarray:
        """The tiles for each strip, if those of a chip share so many by weight."""
        weight_on_chip = np.bincount(self.chip, weight).astype(int)[self.chip]
        share: np.ndarray = tiles * weight // np.maximum(weight_on_chip, 1)
        return share

    def _narrowed(self, rows: np.ndarray, axis: int, low: np.ndarray, high: np.ndarray) -> "Strips":
        """Some of the strips, each cut down to a range along one of its own axes."""
        start, shape = self.start[rows], self.shape[rows]
        start[:, axis] += low
        shape[:, axis] = high - low
        return Strips(self.section[rows], start, shape, self.chip[rows])


def _fewest_parts(extent: np.ndarray, most_parts: np.ndarray) -> np.ndarray:
    """The fewest even parts of which the longest is as short as it is with `most_parts`."""
    longest = np.maximum(ceil_div(extent, most_parts), 1)
    parts: np.ndarray = ceil_div(extent, longest)
    return parts
