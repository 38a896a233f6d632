"""The boxes of a view as they lie in the tiles' memory, joined wherever they continue each other.

Joining them makes them the same however the tensor's mapping was cut into regions.
"""

from typing import NamedTuple

import numpy as np

from tileflow.columns import total

SINGLE = -1  # the depth of an axis along which a box has one index


class StoredBoxes(NamedTuple):
    """A row for each box, in order of address."""

    tile: np.ndarray
    start: np.ndarray  # [boxes, rank]
    shape: np.ndarray
    depth: np.ndarray  # [boxes, rank]: how many of a box's long axes lie within this one in memory

    @staticmethod
    def of(
        tile: np.ndarray, start: np.ndarray, shape: np.ndarray, distance: np.ndarray
    ) -> "StoredBoxes":
        """`distance` is from one index to the next in memory, along each axis of each box."""
        is_long = shape > 1
        lies_within = is_long[:, None, :] & (distance[:, None, :] < distance[:, :, None])
        return StoredBoxes(tile, start, shape, np.where(is_long, lies_within.sum(axis=2), SINGLE))

    @property
    def axes(self) -> np.ndarray:
        """Each box's axes, from the outermost in memory to the innermost."""
        rank = self.shape.shape[1]
        return np.argsort(-np.where(self.depth == SINGLE, rank, self.depth), axis=1, kind="stable")

    def joined(self) -> "StoredBoxes":
        """As few boxes as have the same elements in the same order."""
        boxes, count = self, 0
        while len(boxes.tile) != count:
            count = len(boxes.tile)
            for axis in reversed(range(self.shape.shape[1])):
                boxes = boxes._joined_along(axis)
        return boxes

    def _joined_along(self, axis: int) -> "StoredBoxes":
        continues = self._continues(axis)
        if not continues.any():
            return self
        opens = np.append(True, ~continues)
        tile, start, shape, depth = (column[opens] for column in self)
        shape[:, axis] = total(np.cumsum(opens) - 1, self.shape[:, axis], len(tile))
        becomes_long = (shape[:, axis] > 1) & (depth[:, axis] == SINGLE)
        depth[becomes_long, axis] = depth[becomes_long].max(axis=1) + 1
        return StoredBoxes(tile, start, shape, depth)

    def _continues(self, axis: int) -> np.ndarray:
        """Whether each box but the first adds to the one before along its outermost axis."""
        start, depth = self.start[:, axis], self.depth[:, axis]
        abuts = (start[1:] == (start + self.shape[:, axis])[:-1]) & (np.diff(self.tile) == 0)
        if not abuts.any():
            return np.asarray(abuts)
        is_outermost = (depth == SINGLE) | (depth == self.depth.max(axis=1))
        across = np.hstack([np.delete(column, axis, axis=1) for column in self[1:]])
        is_alike = (across[1:] == across[:-1]).all(axis=1)
        return np.asarray(abuts & is_alike & is_outermost[1:] & is_outermost[:-1])
