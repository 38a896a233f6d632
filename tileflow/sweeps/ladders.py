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
            passed = [record for record in records if record["status"] != MISFIT]
            settled = _count_unhampered(passed) if recompute is False else len(passed)
            remaining = remaining[settled:]

    def share_below(self, option: Option) -> float:
        """How far up the ladder an option is, from 0 to 1."""
        return self.micro_batches.index(option.micro_batch) / len(self.micro_batches)

    def _option(self, micro_batch: int, recompute: Recompute) -> Option:
        accumulate = self.replica_batch // micro_batch
        return Option(self.stages, self.replicas, micro_batch, accumulate, recompute)


def _count_unhampered(records: list[Record]) -> int:
    """How many of the first plans without recomputation would gain nothing from it.

    A crowded plan may fit only by slow spreadings, which can cost more than recomputation does.
    That is suspected of the last one, and of any that is slower than the one before it.
    """
    rates = [record.get("samples_per_second", 0.0) for record in records]
    for index, record in enumerate(records):
        has_slowed = index > 0 and rates[index] < rates[index - 1]
        if _is_crowded(record) and (has_slowed or index == len(records) - 1):
            return index
    return len(records)


def _is_crowded(record: Record) -> bool:
    if record["status"] != DONE:
        return False
    return bool(record["peak_tile_bytes"] > USABLE_SHARE * record["tile_memory"])
