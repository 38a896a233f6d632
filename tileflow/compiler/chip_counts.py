"""The search behind `parallel="auto"`: how many chips a program should be spread over.

The program is planned on all the machine's chips, and then on its first few, for each power of two
below that. The fastest plan that fits is kept, and of equally fast ones that on the fewest chips.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from tileflow.compiler.attempts import Attempt
from tileflow.errors import TileflowError
from tileflow.folded import Folded
from tileflow.graph.candidates import FaultyOperation
from tileflow.graph.programs import Program
from tileflow.plan.foresight import with_foresight
from tileflow.plan.totals import WAIT, Findings, totals
from tileflow.targets import Target, shortfall

CHIPS_IN_USE = "chips in use"  # the name of the search's entry in a result's `choices`

P = TypeVar("P", bound=Program)


@dataclass(frozen=True)
class Contender(Generic[P]):
    """A program, planned for the first few of its machine's chips."""

    program: P
    count: int  # of the chips that its operations are spread over, unless they name their own
    attempt: Attempt
    cycles: float  # NaN if only a run can tell
    flops: float
    busy_chips: int  # that have any work

    @classmethod
    def of(cls, program: P, count: int, attempt: Attempt) -> "Contender[P]":
        found = totals(with_foresight(attempt.schedule), attempt.memory, Findings())
        busy_chips = count_busy_chips(found["cycles"])
        return cls(program, count, attempt, found["total_cycles"], found["flops"], busy_chips)

    @property
    def fits(self) -> bool:
        return self.attempt.memory.fits

    @property
    def rank(self) -> tuple[int, float, int]:
        """Sort key: the bytes by which its fullest tile is over, then cycles, then chips."""
        excess = self.attempt.memory.peak - self.program.target.tile_memory
        return max(excess, 0), self.cycles, self.count


@dataclass
class ChipSearch(Generic[P]):
    """Finds the best contender, and keeps the cycles of the others to explain it."""

    target: Target
    # Each plans the program on a count of chips in its own way. One chip needs only the first.
    ways: Sequence[Callable[[int], Contender[P]]]
    # Whether the program names chips or tiles of its own, and so may use more than the count.
    names_chips: bool = False
    _best: Contender[P] | None = None
    _cycles: dict[int, int] = field(default_factory=dict)  # the fewest, by each count that fits
    _refusals: list[TileflowError] = field(default_factory=list)

    def best(self) -> Contender[P]:
        """The fastest that fits, or else the nearest miss on all the chips.

        The search's findings are recorded in its program. A way may refuse a count, as when the
        batch is too small to divide. That is an error only if every way refuses every count.
        """
        for count in counts_to_try(self.target.ipus):
            if self._is_ruled_out(count):
                break
            for way in self.ways if count > 1 else self.ways[:1]:
                self._try(way, count)
        if self._best is None:
            raise self._refusals[0]
        if self._cycles:
            self._best.program.record(CHIPS_IN_USE, **self._findings(self._best))
        return self._best

    def _try(self, way: Callable[[int], Contender[P]], count: int) -> None:
        try:
            contender = way(count)
        except FaultyOperation:
            raise
        except TileflowError as refusal:
            self._refusals.append(refusal)
            return
        if contender.fits and not math.isnan(contender.cycles):
            cycles = int(contender.cycles)
            self._cycles[count] = min(cycles, self._cycles.get(count, cycles))
        is_candidate = contender.fits or count == self.target.ipus
        if is_candidate and (self._best is None or contender.rank < self._best.rank):
            self._best = contender

    def _is_ruled_out(self, count: int) -> bool:
        """Whether it is known, without a plan, that so few chips cannot beat the best so far."""
        best = self._best
        if best is None:
            return False
        if best.fits and math.isnan(best.cycles):  # there is nothing to compare
            return True
        if self.names_chips:
            return False
        smaller = replace(self.target, ipus=count)
        held_bytes = max(best.program.input_bytes, best.attempt.schedule.output_bytes)
        cycles_at_peak = best.flops / (smaller.total_tiles * smaller.flops_per_cycle)
        return bool(shortfall(smaller, held_bytes)) or (best.fits and cycles_at_peak > best.cycles)

    def _findings(self, best: Contender[P]) -> dict[str, Any]:
        return {
            "used": best.busy_chips,
            "idle": self.target.ipus - best.busy_chips,
            "cycles": {str(count): cycles for count, cycles in sorted(self._cycles.items())},
        }


def count_busy_chips(cycles: Folded) -> int:
    """The chips that do more than wait, from a profile's cycles [step, tile, phase]."""
    working = np.delete(cycles.by_chip(np.max), WAIT, axis=2)  # [step, chip, phase]
    return int(working.any(axis=(0, 2)).sum())


def counts_to_try(ipus: int) -> list[int]:
    """All the chips, and then each smaller power of two."""
    return [ipus, *(2**power for power in reversed(range((ipus - 1).bit_length())))]
