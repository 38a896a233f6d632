"""When chips wait for one another.

Each chip keeps its own clock. It goes from step to step at its own pace, until a step passes data
between chips: those chips begin that step together, when the last of them is ready.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from tileflow.plan.loops import Loop

# Chips whose paces differ very little take long to settle. The mean of so many turns then serves.
MOST_SETTLING_TURNS = 200


@dataclass(frozen=True)
class Timing:
    """Arrays [step, chip] that describe one run of each step."""

    length: np.ndarray  # in cycles
    is_linked: np.ndarray  # whether the chip begins it together with the other linked chips


def waits(order: Loop, timing: Timing) -> np.ndarray:
    """The cycles [step, chip] that chips spend waiting to begin each step, over all its runs."""
    waited = np.zeros_like(timing.length)
    if timing.is_linked.any():
        clock = np.zeros(timing.length.shape[1], np.int64)
        for step, cycles in _run_loop(order, _Turns(timing), clock).items():
            waited[step] = cycles
    return waited


def period(order: Loop, timing: Timing) -> float:
    """The cycles that each run of the program adds, if it runs again and again without a pause.

    A chip starts afresh as soon as it is done, so a pipeline never drains.
    """
    clock, turns = np.zeros(timing.length.shape[1], np.int64), _Turns(timing)
    seen: dict[bytes, _Moment] = {}
    earlier = _Moment(0, clock.copy(), {})
    for turn in range(1, MOST_SETTLING_TURNS + 1):
        pattern = b"".join(delay.tobytes() for delay in _run_loop(order, turns, clock).values())
        if pattern in seen:
            earlier = seen[pattern]
            break
        seen[pattern] = _Moment(turn, clock.copy(), {})
    return float((clock - earlier.clock).max() / (turn - earlier.turn))


Waits = dict[int, np.ndarray]  # by step


class _Turns:
    """Advances the clocks through loops' bodies. Steps in which no chip waits are added up once."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._has_links: Any = timing.is_linked.any(axis=1).tolist()
        self._stretches: dict[int, list[Loop | int | np.ndarray]] = {}  # by the id of the loop

    def run(self, loop: Loop, clock: np.ndarray) -> Waits:
        """One turn."""
        waited: Waits = {}
        for item in self._stretches_of(loop):
            if isinstance(item, Loop):
                _add(waited, _run_loop(item, self, clock))
            elif isinstance(item, np.ndarray):
                clock += item
            else:
                is_linked = self._timing.is_linked[item]
                delay = (clock[is_linked].max() - clock) * is_linked
                _add(waited, {item: delay})
                clock += delay + self._timing.length[item]
        return waited

    def _stretches_of(self, loop: Loop) -> list[Loop | int | np.ndarray]:
        """A body's inner loops and linked steps, and the cycles of the other steps between them."""
        if id(loop) not in self._stretches:
            stretches = self._stretches[id(loop)] = []
            for is_plain, items in groupby(loop.body, self._is_plain):
                steps: list[Any] = list(items)
                stretches += [self._timing.length[steps].sum(axis=0)] if is_plain else steps
        return self._stretches[id(loop)]

    def _is_plain(self, item: int | Loop) -> bool:
        return not isinstance(item, Loop) and not self._has_links[item]


def _run_loop(loop: Loop, turns: _Turns, clock: np.ndarray) -> Waits:
    """Advance the clocks through all of a loop's turns, most of which need not be followed.

    The waits of a turn say how far apart the chips were wherever they met. So once a turn has the
    same waits as an earlier one, the turns between them repeat for ever.
    """
    waited: Waits = {}
    seen: dict[bytes, _Moment] = {}
    turn = 0
    while turn < loop.count:
        in_this_turn = turns.run(loop, clock)
        _add(waited, in_this_turn)
        turn += 1
        pattern = b"".join(delay.tobytes() for delay in in_this_turn.values())
        if earlier := seen.get(pattern):
            period = turn - earlier.turn
            periods = (loop.count - turn) // period
            turn += periods * period
            clock += periods * (clock - earlier.clock)
            _add(waited, {k: periods * (waited[k] - earlier.waited[k]) for k in waited})
            seen.clear()
        seen[pattern] = _Moment(turn, clock.copy(), dict(waited))
    return waited


@dataclass(frozen=True)
class _Moment:
    """The state at the end of a turn."""

    turn: int
    clock: np.ndarray
    waited: Waits


def _add(waited: Waits, more: Waits) -> None:
    for step, cycles in more.items():
        waited[step] = waited.get(step, 0) + cycles
