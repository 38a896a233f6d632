"""Arrays as compressed text, which `page/scripts/unpacking.js` turns back into typed arrays."""

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tileflow.folded import Folded

Json = dict[str, Any]


def packed(values: ArrayLike) -> Json:
    """An array without loss, flattened, in the smallest type that holds it.

    The first bytes of all the values come first, then the second bytes, and so on. Neighbouring
    values differ mostly in their low bytes, so this halves the compressed size of a memory profile.
    """
    array = np.asarray(values).ravel()
    dtype = _smallest_type(array)
    byte_planes = array.astype(dtype).view(np.uint8).reshape(-1, dtype.itemsize).T
    compressed = zlib.compress(byte_planes.tobytes())
    return {"dtype": dtype.name, "deflated": base64.b64encode(compressed).decode("ascii")}


def _smallest_type(array: np.ndarray) -> np.dtype:
    are_counts = ((array >= 0) & (array < 2**32) & (array == np.round(array))).all()
    dtype = np.min_scalar_type(int(array.max(initial=0))) if are_counts else np.dtype(float)
    return dtype.newbyteorder("<")


@dataclass(frozen=True)
class TileVariable:
    """A variable [step, tile] that stays folded in the page, and can be coarsened to save room."""

    meaning: str  # in words, for the note that says it was coarsened
    values: Folded
    is_peak: bool = False  # whether a bin has the largest value of its tiles, or else their mean
    tiles_per_bin: int = 1  # the neighbouring tiles of a chip that share one value

    @cached_property
    def as_json(self) -> Json:
        distinct = Folded.from_blocks([self._binned_rows()], chips=1)
        return {
            "rows": packed(distinct.rows),
            "index": packed(distinct.index[self.values.index]),
            "binsOnChip": distinct.rows.shape[1],
            "tilesPerBin": self.tiles_per_bin,
        }

    @property
    def nbytes(self) -> int:
        """The room that its rows take in the page."""
        return len(self.as_json["rows"]["deflated"])

    @property
    def can_be_coarsened(self) -> bool:
        return self.tiles_per_bin < self.values.rows.shape[1]

    def coarsened(self) -> "TileVariable":
        tiles_per_bin = min(2 * self.tiles_per_bin, self.values.rows.shape[1])
        return TileVariable(self.meaning, self.values, self.is_peak, tiles_per_bin)

    def loss_in_words(self) -> str:
        kept = "largest" if self.is_peak else "mean"
        return f"{self.meaning} (the {kept} of every {self.tiles_per_bin:,} neighbouring tiles)"

    def _binned_rows(self) -> np.ndarray:
        rows = self.values.rows
        if self.tiles_per_bin == 1:
            return rows
        first_tiles = np.arange(0, rows.shape[1], self.tiles_per_bin)
        if self.is_peak:
            return np.maximum.reduceat(rows, first_tiles, axis=1)
        tiles_in_bin = np.diff(first_tiles, append=rows.shape[1])
        return np.round(np.add.reduceat(rows, first_tiles, axis=1, dtype=float) / tiles_in_bin)
