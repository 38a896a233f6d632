"""The update at the end of a training step, with the optimiser's state sharded among replicas.

One replica updates each weight where it lies. Several pack their gradients into buckets, and sum
those so that each has a shard. Each updates its shard of the weights, and they all gather the rest.
So every replica has the same weights, whatever the rounding, and keeps only its share of the state.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tileflow import Graph, Tensor, kernels
from tileflow.columns import ceil_div
from tileflow.models.buckets import FromBucket, FromStrip, ToBucket, ToStrip, strip_columns
from tileflow.models.optimisers import OPTIMISERS, Optimiser
from tileflow.models.options import TrainingOptions
from tileflow.models.shards import JoinShards, SumShards, TakeShard

MOST_BUCKET_COLUMNS = 4096  # which bounds the update's temporaries on a tile
SHARD_GRAIN = 16  # columns for each replica, by which a bucket's width goes up


@dataclass(frozen=True, eq=False)
class Accumulated:
    """A weight, and the sum of its gradients over a step, which lies on the same tiles."""

    weight: Tensor
    gradient: Tensor  # times the loss scale

    @property
    def chips(self) -> tuple[int, ...]:
        return self.weight.variable.chips


def update(graph: Graph, options: TrainingOptions, weights: list[Accumulated]) -> None:
    """Update each weight on its own chips, and clear its gradient."""

    @cache
    def optimiser_on(chips: tuple[int, ...]) -> Optimiser:
        return OPTIMISERS[options.optimizer](graph, options)

    groups = defaultdict(list)
    for each in weights:
        groups[each.chips, each.weight.dtype].append(each)
    for (chips, dtype), group in groups.items():
        with graph.on(chips):
            if graph.replicas.count == 1:
                for each in group:
                    optimiser_on(chips).update(each.weight, each.gradient)
            else:
                alike = [other for (_, its_dtype), other in groups.items() if its_dtype == dtype]
                _ShardedUpdate(graph, optimiser_on(chips), _bucket_columns(graph, alike)).add(group)
            for each in group:
                kernels.fill(graph, each.gradient, 0)


def _bucket_columns(graph: Graph, groups: list[list[Accumulated]]) -> int:
    """One width for all the stages, so that their collectives are planned once."""
    tiles = graph.target.tiles
    widest = max(sum(strip_columns(x.weight.size, tiles) for x in group) for group in groups)
    even = ceil_div(widest, ceil_div(widest, MOST_BUCKET_COLUMNS))
    grain = SHARD_GRAIN * graph.replicas.count
    return int(ceil_div(even, grain)) * grain


@dataclass(frozen=True)
class _Part:
    """Some columns of one weight's strip."""

    of: Accumulated
    columns: slice
    is_last: bool


class _ShardedUpdate:
    def __init__(self, graph: Graph, optimiser: Optimiser, columns: int) -> None:
        self._graph, self._optimiser, self._columns = graph, optimiser, columns
        self._strips: dict[Tensor, Tensor] = {}

    def add(self, weights: list[Accumulated]) -> None:
        for parts in self._buckets(weights):
            self._update(parts)

    def _buckets(self, weights: list[Accumulated]) -> Iterator[list[_Part]]:
        """The parts in each bucket. All but the last are full, so a weight may be in several."""
        parts, room = [], self._columns
        for each in weights:
            start, width = 0, strip_columns(each.weight.size, self._graph.target.tiles)
            while start < width:
                stop = min(width, start + room)
                parts.append(_Part(each, slice(start, stop), is_last=stop == width))
                start, room = stop, room - (stop - start)
                if not room:
                    yield parts
                    parts, room = [], self._columns
        if parts:
            yield parts

    def _update(self, parts: list[_Part]) -> None:
        graph, replicas = self._graph, self._graph.replicas.count
        gradients = [self._strip(part.of.gradient)[:, part.columns] for part in parts]
        gradient = graph.apply(SumShards(replicas), self._bucket(gradients))
        weights = [self._strip(part.of.weight)[:, part.columns] for part in parts]
        shard = graph.apply(TakeShard(replicas), self._bucket(weights))

        self._optimiser.update(shard, gradient)

        updated = graph.apply(JoinShards(replicas), shard).reshape(-1, self._columns)
        graph.apply(FromBucket(len(parts)), *weights, updated)
        for part in parts:
            if part.is_last:
                graph.apply(FromStrip(), part.of.weight, self._strip(part.of.weight))

    def _strip(self, tensor: Tensor) -> Tensor:
        if tensor not in self._strips:
            self._strips[tensor] = self._graph.apply(ToStrip(self._graph.target.tiles), tensor)
        return self._strips[tensor]

    def _bucket(self, parts: list[Tensor]) -> Tensor:
        bucket: Tensor = self._graph.apply(ToBucket(self._columns), *parts)
        return bucket.reshape(-1)
