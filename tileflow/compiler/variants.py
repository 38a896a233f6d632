"""The order in which an operation's variants are planned, so that few of them need to be.

Variants are compared by *rank*: the bytes that count against one, and then its cycles. Only
planning a variant in full gives its rank, and that is slow. So each waits with a lower bound on its
rank, and one whose bound is no better than the best rank so far is never planned.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from tileflow.compiler.chooser import Rank
from tileflow.graph.operations import Variant


class Waiting(NamedTuple):
    """A variant that has not been planned."""

    bound: Rank  # the best that it could have, leaving out its time on the links
    number: int  # its place among the operation's variants


class VariantQueue:
    """The variants that are still to be planned, with the most promising first."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        self._variants = variants
        self._heap = sorted(
            Waiting(Rank(0, variant.least_cycles), number)
            for number, variant in enumerate(variants)
        )
        # The time on the links of each `link_traffic`, once a variant with it has been planned.
        self.link_cycles: dict[str | None, int] = {}

    def next_to_beat(self, best: Rank) -> Waiting | None:
        """Take the next variant that could do better than this, and drop those before it."""
        while self._heap:
            waiting = heappop(self._heap)
            on_links = self.link_cycles.get(self._variants[waiting.number].link_traffic, 0)
            if Rank(waiting.bound.penalty_bytes, waiting.bound.cycles + on_links) < best:
                return waiting
        return None

    def put_back(self, waiting: Waiting, penalty_bytes: float) -> None:
        """Let a variant wait behind those that have fewer bytes against them."""
        heappush(self._heap, Waiting(Rank(penalty_bytes, waiting.bound.cycles), waiting.number))
