"""Tensors that have a value only if a conditional loop takes a turn.

A plan cannot tell whether it is safe to read one, so it notes the steps that do, and a run checks.
"""

from dataclasses import dataclass, field

from tileflow.errors import TileflowError
from tileflow.plan.loops import Condition


@dataclass(frozen=True)
class Doubts:
    """The names of such tensors, by step. The outputs are read in the step after the last."""

    read: dict[int, list[str]] = field(default_factory=dict)
    overwritten: dict[int, list[str]] = field(default_factory=dict)  # whole, which ends the doubt


class Unwritten:
    """Follows the course of one run, and refuses a read of what a skipped loop left unwritten."""

    def __init__(self, doubts: Doubts) -> None:
        self._doubts = doubts
        self._left_by: dict[Condition, set[str]] = {}

    def enter_loop(self, condition: Condition, takes_a_turn: bool) -> None:
        self._left_by[condition] = set() if takes_a_turn else set(condition.results)

    def run_step(self, step: int) -> None:
        for name in self._doubts.read.get(step, ()):
            if any(name in names for names in self._left_by.values()):
                raise TileflowError(
                    f"a conditional loop took no turn, so nothing has written {name!r}; give it a "
                    "value before the loop"
                )
        for name in self._doubts.overwritten.get(step, ()):
            for names in self._left_by.values():
                names.discard(name)
