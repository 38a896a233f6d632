"""The loops of propagation, which bring every spilled block together with its region's operands.

X is the rows of the weights, Y is their columns and Z is the batch. Each is cut into parts.

A *distance* is how many parts a block's region lies beyond the bucket that holds it, cyclically.
The host writes the longest distances into the *overflow info*, so the worst spill sets the loops
for every tile. A *stop* is one pair of distances in X and Y. Distribution has dealt with (0, 0).

    for each distance in X, up to the longest:
        for each of its stops:      none if no block is at that distance in X
            move on in Y, and work there
        move on in X, unless this distance is the last

A vertex on one tile counts the turns. For a plan, `Itinerary` works out the same course.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, Graph, Tensor, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.dynamic.partitions import Partition
from tileflow.kernels.reduction.costs import RING_CONTROL_CYCLES

# The overflow info has the three loop bounds, and then a bit for each distance in X that is in use.
X_BOUND, Y_BOUND, Z_BOUND, BITMAP = range(4)
# PopLibs uses only two of a word's 16 bits. Both its partitioner and its vertex `BitIsSet` divide
# the distance by the size of a word in bytes. The same layout gives the same memory.
USED_BITS_PER_WORD = 2

# The counters. Those that a loop tests count down to zero.
GOES_ON, X_DISTANCE, STOPS_LEFT, Y_TO_HOME, X_TO_HOME = range(5)
COUNTERS = 5

# A turn of PopSparse's loop has four scalar vertices and four branches, whose predicates must reach
# every tile. That is taken to cost what the like control of a ring was measured to. The first test
# has two vertices and one branch.
TURN_CYCLES = RING_CONTROL_CYCLES
CHECK_CYCLES = TURN_CYCLES * 3 // 8

CHECK = "check spills"


def overflow_words(partition: Partition) -> int:
    return int(BITMAP + ceil_div(partition.x_parts, USED_BITS_PER_WORD))


def overflow_info(partition: Partition, groups: SubGroups) -> np.ndarray:
    """Each bound is one more than the longest distance along its axis, with two exceptions.

    At every stop, the buckets pass all the parts of Z. And a spill in X makes the bound of Y all
    its parts. That is because moves in Y are not undone before a move in X: each distance in X
    begins wherever the last left off in Y, and only a full round from there is sure to come to
    every distance in Y.
    """
    holder_x, holder_y, _ = np.unravel_index(groups.bucket, partition.counts)
    x_distance = (groups.x_part - holder_x) % partition.x_parts
    y_distance = (groups.y_part - holder_y) % partition.y_parts
    info = np.zeros(overflow_words(partition), np.uint16)
    info[X_BOUND] = x_distance.max(initial=0) + 1
    info[Y_BOUND] = partition.y_parts if x_distance.any() else y_distance.max(initial=0) + 1
    info[Z_BOUND] = partition.z_parts
    word, bit = np.divmod(x_distance, USED_BITS_PER_WORD)
    np.bitwise_or.at(info, BITMAP + word, (1 << bit).astype(np.uint16))
    return info


@dataclass(frozen=True)
class Itinerary:
    """The course that some overflow info sets."""

    info: np.ndarray

    @property
    def x_bound(self) -> int:
        return int(self.info[X_BOUND])

    @property
    def y_bound(self) -> int:
        return int(self.info[Y_BOUND])

    @property
    def has_spills(self) -> bool:
        return self.x_bound * self.y_bound > 1

    def stop_count(self, x_distance: int) -> int:
        """The stops at one distance in X. At 0, distribution has already made the first."""
        if x_distance == 0:
            return self.y_bound - 1
        word, bit = divmod(x_distance, USED_BITS_PER_WORD)
        return self.y_bound * (int(self.info[BITMAP + word]) >> bit & 1)

    def stops(self) -> Iterator[tuple[int, int]]:
        """How far things have moved in X and in Y, at each stop in turn."""
        y_moves = 0
        for x_distance in range(self.x_bound):
            for _ in range(self.stop_count(x_distance)):
                y_moves += 1
                yield x_distance, y_moves

    def turns(self) -> list[int]:
        """The turns that each loop of `Control.propagate` takes, in the order they are reached.

        The first number is the outer loop's: the distances in X, or 0 if nothing has spilled. Two
        follow for each of those distances: its stops, and then 1 if a move in X follows, or else 0.
        So a spill of one part in X, with three parts of Y, gives [2, 2, 1, 3, 0].
        """
        turns = [self.x_bound * self.has_spills]
        for x_distance in range(turns[0]):
            turns += [self.stop_count(x_distance), int(x_distance + 1 < self.x_bound)]
        return turns

    def moves_home(self, x_parts: int, y_parts: int) -> list[int]:
        """The moves in Y, and then in X, that take the buckets on round to where they began.

        Propagation has moved them `x_bound - 1` parts in X. In Y it has moved them `y_bound - 1`
        parts at the first distance in X, and only whole rounds after that. They travel only one
        way, so the rest of the circle is the negative of each, modulo the count of parts.
        """
        return [(1 - self.y_bound) % y_parts, (1 - self.x_bound) % x_parts]

    def check_fields(self) -> dict[str, list[dict[str, Field]]]:
        """For a `Foresight`: what the first step of control will see."""
        return {CHECK: [{"overflow": Field.table(self.info, [len(self.info)])}]}


def can_spill_far(partition: Partition) -> bool:
    """With one region, there is nothing to propagate."""
    return bool(partition.x_parts * partition.y_parts > 1)


class Control:
    """Emits the loops of one pass, and the steps that count their turns."""

    def __init__(self, graph: Graph, partition: Partition, overflow: Tensor) -> None:
        self._graph, self._partition, self._overflow = graph, partition, overflow
        self._counters = graph.tensor("loop counters", COUNTERS, np.int32)
        graph.map(self._counters, 0)
        if graph.may_place(overflow):
            graph.map(overflow, 0)

    def propagate(
        self, work_at_next_stop: Callable[[], None], move_in_x: Callable[[], None]
    ) -> None:
        """The first function must end by calling `count_stop`, or have that among its steps."""
        graph, counters, partition = self._graph, self._counters, self._partition
        self._step(CHECK, CHECKING)
        with graph.repeat_while(counters[GOES_ON], limit=partition.x_parts):
            with graph.repeat_while(counters[STOPS_LEFT], limit=partition.y_parts):
                work_at_next_stop()
            self._step("loop control", NEXT_X)
            with graph.repeat_while(counters[GOES_ON], limit=1):
                move_in_x()

    def go_home(self, move_in_y: Callable[[], None], move_in_x: Callable[[], None]) -> None:
        x_parts, y_parts, _ = self._partition.counts
        for counter, parts, move in (
            (Y_TO_HOME, y_parts, move_in_y),
            (X_TO_HOME, x_parts, move_in_x),
        ):
            with self._graph.repeat_while(self._counters[counter], limit=parts):
                move()
                self._step("loop control", COUNTING_DOWN, counter=counter)

    def count_stop(self) -> None:
        self._step("loop control", COUNTING_DOWN, counter=STOPS_LEFT)

    def _step(self, name: str, codelet: Codelet, **more: Any) -> None:
        x_parts, y_parts, _ = self._partition.counts
        with self._graph.compute_set(name) as step:
            tensors = {"overflow": self._overflow, "counters": self._counters}
            step.add(codelet, 0, **tensors, x_parts=x_parts, y_parts=y_parts, **more)


def count_turn(graph: Graph) -> None:
    """The control of a turn of a loop whose length is fixed, which PopSparse runs all the same."""
    with graph.compute_set("loop control") as step:
        step.add(IDLING, 0)


def _itinerary(vertices: Vertices) -> Itinerary:
    return Itinerary(vertices["overflow"].arrays(0)[0])


def _check(vertices: Vertices) -> Cost:
    itinerary, (counters,) = _itinerary(vertices), vertices["counters"].arrays(0)
    counters[GOES_ON] = itinerary.has_spills
    counters[X_DISTANCE] = 0
    counters[STOPS_LEFT] = itinerary.stop_count(0)
    parts = vertices["x_parts"][0], vertices["y_parts"][0]
    counters[[Y_TO_HOME, X_TO_HOME]] = itinerary.moves_home(*parts)
    return _check_cost(vertices)


def _check_cost(vertices: Vertices) -> Cost:
    cost = _cost(CHECK_CYCLES, vertices)
    if not vertices["overflow"].data.size:
        return cost
    itinerary = _itinerary(vertices)
    steps = len(list(itinerary.stops())) * int(itinerary.info[Z_BOUND])
    return replace(cost, counters={"propagation_steps": steps})


def _next_x(vertices: Vertices) -> None:
    itinerary, (counters,) = _itinerary(vertices), vertices["counters"].arrays(0)
    counters[X_DISTANCE] += 1
    counters[GOES_ON] = counters[X_DISTANCE] < itinerary.x_bound
    if counters[GOES_ON]:
        counters[STOPS_LEFT] = itinerary.stop_count(int(counters[X_DISTANCE]))


def _count_down(vertices: Vertices) -> None:
    (counters,) = vertices["counters"].arrays(0)
    counters[vertices["counter"][0]] -= 1


def _idle(vertices: Vertices) -> None:
    """The engine counts the turns of a fixed loop itself."""


def _cost(cycles: int, vertices: Vertices) -> Cost:
    return Cost(slots=[0], supervisor_cycles=cycles, busy_workers=0)


_turn_cost = partial(_cost, TURN_CYCLES)

CHECKING = Codelet("CheckSpills", _check, _check_cost, writes=("counters",), reference=_check)
NEXT_X = Codelet("NextX", _next_x, _turn_cost, updates=("counters",), reference=_next_x)
COUNTING_DOWN = Codelet(
    "CountDown", _count_down, _turn_cost, updates=("counters",), reference=_count_down
)
IDLING = Codelet("CountTurn", _idle, _turn_cost, reference=_idle)
