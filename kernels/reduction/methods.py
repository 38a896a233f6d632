"""The methods of the collectives, and estimates of their time that need no planning.

An estimate has the plan's own prices for the links and the barriers. It takes every tensor to be
spread evenly over the tiles of its chips, so it is rougher about what the tiles do.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Estimate, Graph, Target, Tensor
from tileflow.columns import ceil_div, prime_factors
from tileflow.kernels.reduction.costs import RING_CONTROL_CYCLES, stage_estimate
from tileflow.kernels.reduction.groups import Groups, fullest_chip
from tileflow.kernels.reduction.ring import (
    LEAST_TILE_BYTES,
    Ring,
    gather_round_ring,
    sum_round_ring,
)
from tileflow.kernels.reduction.rounds import (
    CHUNKS,
    gather_in_rounds,
    pipeline_steps,
    sum_in_pipeline,
    sum_in_rounds,
)
from tileflow.kernels.reduction.strips import SHORTEST_PART

Method = Literal["auto", "rounds", "direct", "pipelined", "ring"]

# The counts of chips for which `auto` considers a pipeline. On more, its later rounds share the
# rails, so it loads them more than the ring does, and it is slow to plan.
PIPELINED_CHIPS = 4, 6


@dataclass(frozen=True)
class Time:
    """An estimate of a method's cycles."""

    between_chips: float = 0  # on the links, in barriers, and in the control of a ring
    on_tiles: float = 0  # in their exchanges, copies and sums

    @property
    def cycles(self) -> float:
        return self.between_chips + self.on_tiles

    def __add__(self, other: "Time") -> "Time":
        return Time(self.between_chips + other.between_chips, self.on_tiles + other.on_tiles)


def fastest(times: dict[Method, Time]) -> Method:
    """The method with the fewest cycles, or the first of several."""
    return min(times, key=lambda method: times[method].cycles)


def sum_among_chips(
    graph: Graph, terms: Tensor, dtype: DTypeLike, groups: Groups, method: Method
) -> Tensor:
    """Emit the sum of `terms` [member, ...], of which each member gets the part that it owns."""
    if method == "auto":
        method = fastest(summing_times(graph.target, groups.chips, groups.sizes, terms.dtype))
    if method == "ring" and terms.size:
        return sum_round_ring(graph, terms, dtype, groups)
    factors = _factors(method, groups.members)
    if method == "pipelined" and terms.size:
        return sum_in_pipeline(graph, terms, dtype, groups, factors)
    return sum_in_rounds(graph, terms, dtype, groups, factors)


def gather_among_chips(graph: Graph, vector: Tensor, groups: Groups, method: Method) -> Tensor:
    """Emit a copy of a vector on each chip, as [chip, element]."""
    if method == "ring" and vector.size:
        return gather_round_ring(graph, vector, groups)
    if method == "pipelined":  # a relay is a pipeline already
        method = "direct"
    return gather_in_rounds(graph, vector, groups, _factors(method, groups.members))


def summing_times(
    target: Target, chips: np.ndarray, sizes: np.ndarray, dtype: np.dtype
) -> dict[Method, Time]:
    """Each method's time for groups of `chips` [group, member], with terms of these sizes."""
    traffic = _Traffic(target, chips, sizes, dtype)
    times: dict[Method, Time] = {}
    for method in _methods_in_rounds(traffic.members):
        steps = (_summing_time(traffic, [each]) for each in _rounds(method, traffic.members))
        times[method] = sum(steps, Time())
    if traffic.members in PIPELINED_CHIPS:
        rounds = _rounds("pipelined", traffic.members)
        steps = (
            _summing_time(traffic, [rounds[k] for k in its], CHUNKS)
            for its in pipeline_steps(len(rounds))
        )
        times["pipelined"] = sum(steps, Time())
    return times | {"ring": _ring_summing_time(traffic)}


def gathering_times(target: Target, size: int, dtype: np.dtype) -> dict[Method, Time]:
    """Each method's time for all the target's chips to gather so many elements."""
    traffic = _Traffic(target, np.arange(target.ipus)[None], np.array([size]), dtype)
    times: dict[Method, Time] = {}
    for method in _methods_in_rounds(traffic.members):
        steps = (_gathering_time(traffic, each) for each in _rounds(method, traffic.members))
        times[method] = sum(steps, Time())
    return times | {"ring": _ring_gathering_time(traffic)}


def _methods_in_rounds(chips: int) -> list[Method]:
    """For a prime number of chips, the two are the same."""
    return ["rounds", "direct"] if len(prime_factors(chips)) > 1 else ["rounds"]


def _factors(method: Method, chips: int) -> list[int]:
    return [chips] if method == "direct" else prime_factors(chips)


@dataclass(frozen=True)
class _Round:
    """A round in which sets of `factor` members, `distance` apart, exchange parts."""

    distance: int
    factor: int

    @property
    def parts(self) -> int:
        """Into how many a box is cut, of which each member sends one to each of the others."""
        return self.distance * self.factor

    def pairs(self, members: int) -> tuple[np.ndarray, np.ndarray]:
        """Every sender, beside each of its receivers."""
        sender, digit = np.indices((members, self.factor)).reshape(2, -1)
        return sender, sender + (digit - sender // self.distance % self.factor) * self.distance


def _rounds(method: Method, chips: int) -> list[_Round]:
    factors = _factors(method, chips)
    return [_Round(math.prod(factors[:nth]), factor) for nth, factor in enumerate(factors)]


@dataclass(frozen=True)
class _Traffic:
    """What groups of chips have to pass among themselves."""

    target: Target
    chips: np.ndarray  # [group, member]
    sizes: np.ndarray  # [group]: the elements of a term
    dtype: np.dtype

    @property
    def members(self) -> int:
        return int(self.chips.shape[1])

    def chip_part(self, sharers: int) -> float:
        """The elements on the fullest chip, if so many members share each box."""
        return fullest_chip(self.chips, self.sizes) / sharers

    def tile_part(self, sharers: int) -> float:
        """The same for a tile."""
        on_chip = self.chip_part(sharers)
        return max(on_chip / self.target.tiles, min(on_chip, SHORTEST_PART))

    def flows(
        self, sender: np.ndarray, receiver: np.ndarray, parts: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source, destination and bytes, if these members send those one of so many parts."""
        nbytes = np.repeat(ceil_div(self.sizes * self.dtype.itemsize, parts), len(sender))
        return self.chips[:, sender].ravel(), self.chips[:, receiver].ravel(), nbytes

    def ring_cycles(self, ring: Ring) -> int:
        """The barriers, the links and the control in all of a ring's steps."""
        target = self.target
        member = np.repeat(np.arange(ring.chips), len(ring.directions))
        neighbour = ring.onwards(member, np.tile(ring.directions, ring.chips))
        loads = target.links.loads(*self.flows(member, neighbour, ring.chips * ring.pieces))
        return ring.steps * (target.sync_time(True) + target.link_time(loads) + RING_CONTROL_CYCLES)


def _summing_time(traffic: _Traffic, rounds: list[_Round], chunks: int = 1) -> Time:
    """One step, in which each of these rounds sums one of so many chunks."""
    target, loads, on_tiles = traffic.target, [], 0.0
    for each in rounds:
        parts = each.parts * chunks
        loads.append(target.links.loads(*traffic.flows(*each.pairs(traffic.members), parts)))
        stage = stage_estimate(target, each.factor, traffic.tile_part(parts), traffic.dtype)
        on_tiles += _tile_cycles(target, stage)
    return Time(target.sync_time(True) + target.link_time(np.sum(loads, axis=0)), on_tiles)


def _gathering_time(traffic: _Traffic, round: _Round) -> Time:
    """One round. A tile sends its part to each chip of that, and is sent no more than so much."""
    target = traffic.target
    source, destination, nbytes = traffic.flows(*round.pairs(traffic.members), round.parts)
    on_links = target.multicast_time(source, source, destination, nbytes)
    part_bytes = traffic.tile_part(round.parts) * traffic.dtype.itemsize
    copy = Estimate(0, part_bytes * round.factor, messages=round.factor, copied_bytes=part_bytes)
    return Time(target.sync_time(True) + on_links, _tile_cycles(target, copy))


def _ring_summing_time(traffic: _Traffic) -> Time:
    target, dtype = traffic.target, traffic.dtype
    ring = Ring.for_sum(traffic.members, traffic.sizes.max() * dtype.itemsize)
    sums_at_once = len(ring.directions) // ring.pieces
    fragment = traffic.chip_part(ring.chips)
    shortest = min(fragment, LEAST_TILE_BYTES / dtype.itemsize)
    added = max(fragment * sums_at_once / ring.adding_tiles(target.tiles), shortest)
    adding = stage_estimate(target, 2, added, dtype)
    # A chip's own term of a fragment lies on few tiles, which may take longer to send it.
    sent_bytes = traffic.tile_part(1) * dtype.itemsize
    step = Estimate(adding.compute_cycles, max(adding.received_bytes, sent_bytes), messages=2)
    last = stage_estimate(target, sums_at_once, traffic.tile_part(ring.chips), dtype)
    on_tiles = ring.steps * _tile_cycles(target, step) + _tile_cycles(target, last)
    return Time(traffic.ring_cycles(ring), on_tiles + target.sync_time(False))


def _ring_gathering_time(traffic: _Traffic) -> Time:
    target, itemsize = traffic.target, traffic.dtype.itemsize
    ring = Ring.for_gather(traffic.members, traffic.sizes.max() * itemsize)
    nbytes = traffic.tile_part(1) * itemsize
    move = Estimate(target.vertex_cycles, nbytes, messages=1, copied_bytes=nbytes)
    on_tiles = (1 + ring.steps) * _tile_cycles(target, move)
    return Time(traffic.ring_cycles(ring), on_tiles + target.sync_time(False))


def _tile_cycles(target: Target, step: Estimate) -> float:
    exchange = target.exchange_time(step.received_bytes, step.messages)
    return float(exchange + target.copy_time(step.copied_bytes) + step.compute_cycles)
