"""The collectives between replicas. Each replica owns an equal *shard* of a bucket.

A bucket's rows are taken as one vector here, and a shard is a stretch of that. Replica `k` owns the
stretch that a reduce-scatter leaves on chip `k`, so that no further byte crosses a link. The method
is the one that its estimate makes fastest, since planning several on many chips takes long.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Choice, Graph, Operation, Regions, Result, Tensor
from tileflow.columns import prime_factors
from tileflow.graph.layouts import Layout
from tileflow.kernels.reduction.groups import Groups, owned_part
from tileflow.kernels.reduction.methods import (
    fastest,
    gather_among_chips,
    gathering_times,
    sum_among_chips,
)
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN


@dataclass(frozen=True)
class _AmongReplicas(Operation):
    replicas: int

    @property
    def spans_replicas(self) -> bool:
        return True

    @property
    def owned(self) -> np.ndarray:
        """The stretch that each replica owns."""
        return owned_part(np.arange(self.replicas), self.replicas)

    def _shard(self, bucket: Tensor, name: str) -> Result:
        """A bucket has one more axis when the operation is planned, and so has its shard."""
        *replicas, size = bucket.shape
        return Result(name, (*replicas, size // self.replicas), bucket.dtype)

    def _by_digits(self, tensor: Tensor) -> Tensor:
        """A view [..., element] of all the shards, with an axis for each digit of their owners."""
        return tensor.reshape(*prime_factors(self.replicas)[::-1], -1)

    def _by_owner(self, vector: Tensor) -> Tensor:
        """The same view, of a whole bucket. A stretch's number has its owner's digits reversed."""
        factors = prime_factors(self.replicas)
        return vector.reshape(*factors, -1).transpose(*reversed(range(len(factors))), len(factors))


@dataclass(frozen=True)
class SumShards(_AmongReplicas):
    """Each replica gets its shard of the sum of all their buckets."""

    @property
    def name(self) -> str:
        return "reduce scatter"

    def result(self, bucket: Tensor) -> Result:
        return self._shard(bucket, "gradient shard")

    def reference(self, buckets: np.ndarray) -> np.ndarray:
        return np.asarray(buckets.sum(axis=0).reshape(self.replicas, -1)[self.owned])

    def emit(self, graph: Graph, choice: Choice, buckets: Tensor) -> Tensor:
        groups = Groups.of_all_chips(graph, buckets.shape[1], DEFAULT_GRAIN)
        total = sum_among_chips(graph, buckets, buckets.dtype, groups, "auto")
        shards = _alike_on_each_chip(graph, self.result(buckets))
        graph.copy(self._by_owner(total), self._by_digits(shards), shards.name, method="plain")
        return shards


@dataclass(frozen=True)
class TakeShard(_AmongReplicas):
    """Each replica takes its shard of its own bucket."""

    def result(self, bucket: Tensor) -> Result:
        return self._shard(bucket, "weight shard")

    def reference(self, buckets: np.ndarray) -> np.ndarray:
        stretches = buckets.reshape(self.replicas, self.replicas, -1)
        return np.asarray(stretches[np.arange(self.replicas), self.owned])

    def emit(self, graph: Graph, choice: Choice, buckets: Tensor) -> Tensor:
        shards = _alike_on_each_chip(graph, self.result(buckets))
        own, places = self._by_owner(buckets[0]), self._by_digits(buckets)
        strides = np.add(own.strides, (*places.strides[:-1], 0))
        diagonal = Tensor(buckets.variable, own.shape, tuple(strides.tolist()))
        graph.copy(diagonal, self._by_digits(shards), shards.name, method="plain")
        return shards


@dataclass(frozen=True)
class JoinShards(_AmongReplicas):
    """Every replica gets the whole bucket."""

    @property
    def name(self) -> str:
        return "all gather"

    def result(self, shard: Tensor) -> Result:
        *replicas, size = shard.shape
        return Result("updated bucket", (*replicas, size * self.replicas), shard.dtype)

    def reference(self, shards: np.ndarray) -> np.ndarray:
        return np.tile(shards[np.argsort(self.owned)].ravel(), (self.replicas, 1))

    def emit(self, graph: Graph, choice: Choice, shards: Tensor) -> Tensor:
        whole = graph.tensor("shards", shards.size, shards.dtype)
        graph.map_like(self._by_owner(whole), self._by_digits(shards))
        graph.copy(self._by_digits(shards), self._by_owner(whole), whole.name, method="plain")
        groups = Groups.of_all_chips(graph, whole.size, DEFAULT_GRAIN)
        method = fastest(gathering_times(graph.target, whole.size, whole.dtype))
        return gather_among_chips(graph, whole, groups, method)


def _alike_on_each_chip(graph: Graph, described: Result) -> Tensor:
    """A new tensor [chip, element], of which each chip has its row in even runs."""
    tensor = graph.tensor(described.name, described.shape, described.dtype)
    (chips, size), tiles = tensor.shape, graph.target.tiles
    row = Layout.linear(size, tensor.dtype.itemsize, tiles)
    tile = np.add.outer(np.arange(chips) * tiles, row.tile).ravel()
    graph.map(Regions(tensor.variable, row.index.repeated(chips, size)), tile)
    return tensor
