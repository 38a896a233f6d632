"""The order in which a schedule's steps run: a tree of loops."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice, pairwise, takewhile

import numpy as np


@dataclass(frozen=True, eq=False)
class Condition:
    """The flag that a conditional loop reads before each turn."""

    allocation: int  # that holds it
    tile: int
    address: int
    results: frozenset[str]  # the tensors that the loop writes, and that had no value before it


@dataclass(frozen=True)
class Question:
    """Whether a conditional loop takes this turn, which only the values of a run can answer."""

    condition: Condition
    turn: int


@dataclass(frozen=True)
class Loop:
    count: int  # of turns, which for a conditional loop is its limit
    body: list["int | Loop"]  # steps, by number, and inner loops
    condition: Condition | None = None

    @cached_property
    def is_fixed(self) -> bool:
        """Whether its course is known before it runs."""
        inner = (item for item in self.body if isinstance(item, Loop))
        return self.condition is None and all(loop.is_fixed for loop in inner)

    def counts(self, steps: int) -> np.ndarray:
        """How often each step runs, if every loop takes all its turns."""
        counts = np.zeros(steps, np.int64)
        self._add_counts(counts, 1)
        return counts

    def _add_counts(self, counts: np.ndarray, entries: int) -> None:
        for item in self.body:
            if isinstance(item, Loop):
                item._add_counts(counts, entries * self.count)
            else:
                counts[item] += entries * self.count

    def course(
        self,
        answers: list[bool],
        on_entry: Callable[[Condition, bool], None] | None = None,
        on_done: Callable[["int | Loop"], None] | None = None,
    ) -> Iterator[int | Question]:
        """The steps in the order in which they run.

        `answers` has those of the conditions so far. Where they run out, this yields a Question,
        and the caller appends its answer before it asks for more. Whenever the course comes to a
        conditional loop, `on_entry` is told whether that takes any turn. `on_done` is told of each
        step and each inner loop that the caller has finished with.
        """
        asked = 0

        def walk(loop: Loop) -> Iterator[int | Question]:
            nonlocal asked
            for turn in range(loop.count if loop.body else 0):
                if loop.condition:
                    if asked == len(answers):
                        yield Question(loop.condition, turn)
                    asked += 1
                    if on_entry and turn == 0:
                        on_entry(loop.condition, answers[asked - 1])
                    if not answers[asked - 1]:
                        return
                for item in loop.body:
                    yield from walk(item) if isinstance(item, Loop) else (item,)
                    if on_done:
                        on_done(item)

        return walk(self)

    def as_run(self, answers: Iterator[bool]) -> "Loop":
        """The loop as a run with these answers took it, with no conditions left."""
        return self._fixed(lambda limit: takewhile(bool, islice(answers, limit)))

    def with_turns(self, turns: Iterator[int]) -> "Loop":
        """The same, from the turns that are taken each time a conditional loop is reached."""
        return self._fixed(lambda limit: range(min(next(turns, limit), limit)))

    def replacing(self, others: Mapping[int, "Loop"]) -> "Loop":
        """The loop with others in the place of some that it holds, which are given by their ids."""
        body = [item.replacing(others) if isinstance(item, Loop) else item for item in self.body]
        return others.get(id(self)) or replace(self, body=body)

    def _fixed(self, turns_within: Callable[[int], Iterable[object]]) -> "Loop":
        """`turns_within(limit)` has an item for each turn that the next conditional loop takes."""
        if self.is_fixed:
            return self
        turns: list[Loop] = []
        for _ in turns_within(self.count) if self.condition else range(self.count):
            body = [
                each._fixed(turns_within) if isinstance(each, Loop) else each for each in self.body
            ]
            if turns and turns[-1].body == body:
                turns[-1] = replace(turns[-1], count=turns[-1].count + 1)
            else:
                turns.append(Loop(1, body))
        return Loop(1, [*turns])


def staggered(count: int, body: Sequence[int | Loop], turns: Sequence[range | None]) -> Loop:
    """A loop whose items each run only in some of its turns, as one loop for each mixture of them.

    The same steps then stand in several places of the order.
    """
    parts = []
    for its_turns, run in groupby(zip(turns, body, strict=True), key=lambda pair: pair[0]):
        items = [item for _, item in run]
        parts.append((range(count) if its_turns is None else its_turns, Loop(1, items)))
    changes = {min(turn, count) for each, _ in parts for turn in (each.start, each.stop)}
    stretches: list[int | Loop] = [
        Loop(stop - start, [part for its_turns, part in parts if start in its_turns])
        for start, stop in pairwise(sorted(changes))
    ]
    return Loop(1, stretches)
