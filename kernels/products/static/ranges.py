"""Ranges of whole numbers in bulk, such as those of the elements that each tile holds."""

from dataclasses import dataclass

import numpy as np

from tileflow.columns import expand


def cut_at(bounds: np.ndarray, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut ranges at some ascending bounds, which span them: each piece's range, start and stop."""
    first = interval_of(bounds, start)
    parent, nth = expand(np.searchsorted(bounds, stop) - first)
    interval = first[parent] + nth
    low, high = bounds[interval], bounds[interval + 1]
    return parent, np.maximum(low, start[parent]), np.minimum(high, stop[parent])


def interval_of(bounds: np.ndarray, number: np.ndarray) -> np.ndarray:
    """Which of the intervals between some ascending bounds each number lies in."""
    return np.searchsorted(bounds, number, "right") - 1


@dataclass(frozen=True)
class Ranges:
    """Ranges that each have an owner, such as a tile or a vertex."""

    owner: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, rows: np.ndarray) -> "Ranges":
        return Ranges(self.owner[rows], self.start[rows], self.stop[rows])

    @staticmethod
    def concatenate(parts: list["Ranges"]) -> "Ranges":
        columns = zip(*((part.owner, part.start, part.stop) for part in parts), strict=True)
        return Ranges(*map(np.concatenate, columns))

    @property
    def size(self) -> np.ndarray:
        return np.asarray(self.stop - self.start)

    def by_owner(self) -> "Ranges":
        return self[np.argsort(self.owner, kind="stable")]

    def cut(self, bounds: np.ndarray) -> "Ranges":
        parent, start, stop = cut_at(bounds, self.start, self.stop)
        return Ranges(self.owner[parent], start, stop)

    def merged(self) -> "Ranges":
        """Ranges of one owner that follow one another become one."""
        opens = np.ones(len(self), bool)
        opens[1:] = (self.owner[1:] != self.owner[:-1]) | (self.start[1:] != self.stop[:-1])
        return Ranges(self.owner[opens], self.start[opens], self.stop[np.roll(opens, -1)])
