"""Which elements of a variable have been written so far, to refuse reads of the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tileflow.columns import total
from tileflow.errors import TileflowError
from tileflow.graph.boxes import Boxes, simplify
from tileflow.graph.layouts import Placement
from tileflow.graph.mappings import Variable


@dataclass(frozen=True)
class Read:
    pieces: Boxes  # as addresses
    reader: Callable[[int], str]  # names who reads a piece


@dataclass(frozen=True)
class Write:
    """All that one step writes of a variable. The pieces are disjoint."""

    home: np.ndarray  # of each piece
    pieces: Boxes  # as addresses


class Initialised:
    """The written addresses of a variable, as sorted runs with gaps between them."""

    def __init__(self, variable: Variable, placement: Placement, is_complete: bool) -> None:
        self._variable, self._placement = variable, placement
        self.is_complete = is_complete or not variable.size
        self._start = self._stop = _NOTHING

    @property
    def is_blank(self) -> bool:
        """Whether nothing has been written."""
        return not self.is_complete and not self._stop[-1]

    def follow(self, uses: Iterable[Read | Write], replicas: int = 1) -> None:
        """Check the reads and note the writes, which each of so many replicas makes in its part."""
        for use in uses:
            if self.is_complete:
                return
            if isinstance(use, Read):
                self._check(use, replicas)
            else:
                self._note(use, replicas)

    def _check(self, read: Read, replicas: int) -> None:
        (pieces,) = simplify(read.pieces.repeated(replicas, self._variable.size // replicas))
        doubtful = np.flatnonzero(self._first_unwritten(pieces.offset) <= pieces.last)
        piece, start, length = pieces[doubtful].runs()
        unwritten = self._first_unwritten(start)
        if len(gaps := np.flatnonzero(unwritten < start + length)):
            reader = read.reader(int(doubtful[piece[gaps[0]]]) % len(read.pieces))
            element = self._element(unwritten[gaps[0]])
            raise TileflowError(f"{reader} reads {element}, which nothing has written")

    def _note(self, write: Write, replicas: int) -> None:
        part_size = self._variable.size // replicas
        if write.pieces.size.sum() == part_size:
            self.is_complete = True
            return
        homes = self._placement.on_machine.address
        first_home = np.arange(replicas)[:, None] * (len(homes) // replicas)
        home, pieces = (first_home + write.home).ravel(), write.pieces.repeated(replicas, part_size)
        # A home that is written whole is a single run, however it was cut.
        is_filled = total(home, pieces.size, len(homes)) == homes.size
        _, start, length = Boxes.concatenate([homes[is_filled], pieces[~is_filled[home]]]).runs()
        self._merge(start, start + length)
        self.is_complete = bool(self._stop[0] == self._variable.size)

    def _merge(self, start: np.ndarray, stop: np.ndarray) -> None:
        start, stop = np.append(self._start, start), np.append(self._stop, stop)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(stop[order])
        has_gap = start[1:] > reach[:-1]
        self._start, self._stop = start[np.append(True, has_gap)], reach[np.append(has_gap, True)]

    def _first_unwritten(self, address: np.ndarray) -> np.ndarray:
        """The first unwritten address at or after each of these."""
        run = np.searchsorted(self._start, address, "right") - 1
        return np.maximum(address, self._stop[run])

    def _element(self, address: int) -> str:
        layout = self._placement.on_machine
        home = np.searchsorted(layout.address.offset, address, "right") - 1
        within = np.unravel_index(address - layout.address.offset[home], layout.index.shape[home])
        index = layout.index.offset[home] + int(layout.index.strides[home] @ within)
        return self._variable.element(index)


_NOTHING = np.zeros(1, np.int64)  # an empty run at address 0, so that every address has one below
