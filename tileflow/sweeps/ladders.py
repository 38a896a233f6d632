"""Which options a search tries, and in what order.

A *ladder* has the options with one count of stages. It is climbed from the smallest micro-batch,
since a plan that does not fit takes longest, and a larger micro-batch is taken to need more memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tileflow.compiler.pipelines.balancing import USABLE_SHARE
from tileflow.compiler.pipelines.recomputation import Recompute
from tileflow.results.points import DONE, FAILED, MISFIT, Record


@dataclass(frozen=True)
class Option:
    """One way to cut the batch: it is `replicas` x `micro_batch` x `accumulate`."""

    stages: int
    replicas: int
    micro_batch: int
    accumulate: int
    recompute: Recompute


@dataclass(frozen=True)
class Ladder:
    stages: int
    replicas: int
    replica_batch: int  # the samples of one replica in a step
    micro_batches: list[int]  # their sizes, ascending
    recomputations: list[Recompute]  # from the one that keeps most to the one that keeps least

    def climb(self, record_of: Callable[[Option], Record]) -> Iterator[Option]:
        """The options that are worth a plan. Each must have its record before the next is asked.

        Each kind of recomputation takes over where the one before it ran out of memory.
        """
        remaining = self.micro_batches
        for recompute in self.recomputations:
            records: list[Record] = []
            for micro_batch in remaining:
                yield (option := self._option(micro_batch, recompute))
                records.append(record_of(option))
                if [record["status"] for record in records[-2:]] == [FAILED, FAILED]:
                    return  # the cause is not the micro-batch, but something like too few layers
                if records[-1]["status"] == MISFIT:
                    break
            settled = [record for record in records if record["status"] != MISFIT]
            if recompute is False and settled and _is_crowded(settled[-1]):
                settled.pop()
            remaining = remaining[len(settled) :]

    def share_below(self, option: Option) -> float:
        """How far up the ladder an option is, from 0 to 1."""
        return self.micro_batches.index(option.micro_batch) / len(self.micro_batches)

    def _option(self, micro_batch: int, recompute: Recompute) -> Option:
        accumulate = self.replica_batch // micro_batch
        return Option(self.stages, self.replicas, micro_batch, accumulate, recompute)


def _is_crowded(record: Record) -> bool:
    """Such a plan may fit only by slow spreadings, which can cost more than recomputation does."""
    if record["status"] != DONE:
        return False
    return bool(record["peak_tile_bytes"] > USABLE_SHARE * record["tile_memory"])
