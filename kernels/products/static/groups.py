"""Where PopLibs' general reduction adds PopSparse's partials up, and in what vertices.

There is a *sum* for each block row of each share. Its *depth* is the count of tiles that made a
term of it, which varies. Sums of equal depth form a *group*, and each group is planned as if it
were alone: either on the tiles where the result lives, or spread evenly. All the groups then run in
one compute set, where each may use only some of a tile's workers.

A group's sums are laid end to end, share by share, and an element's *index* is its place there.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tileflow import Target, Tensor
from tileflow.columns import ceil_div, expand, split_evenly, starts, total
from tileflow.kernels.products.static.layouts import Panels
from tileflow.kernels.products.static.ranges import Ranges, cut_at, interval_of
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

GRAIN_VECTORS = 2  # that workers divide a tile's sums into
LEAST_SPREAD_VECTORS = 4  # that a tile gets of a group that is spread
WEIGHED_GRAIN = 8  # elements, in which an even spread is estimated
SCATTERER = 2_654_435_761  # any large odd number would do
CROWDED_WORKERS = 2  # that a group may use, if there are more groups than workers
# Pieces count as equal if their estimates are within so many slots of their mean, or this share.
EQUAL_SLOTS, EQUAL_SHARE = 8, 0.1


@dataclass(frozen=True)
class Terms:
    """The partial results, in order of tile: a row for each block row that a tile has made."""

    partials: Tensor  # a vector that holds them all
    start: np.ndarray  # in that
    tile: np.ndarray
    share: np.ndarray
    row: np.ndarray  # its place in the order of the result's panels


@dataclass(frozen=True)
class SumVertices:
    """Vertices that each add up some terms."""

    tile: np.ndarray  # [vertex]
    reads: Ranges  # of the partials, term after term, and owned by the vertices
    makes: Ranges  # of positions in the result, likewise

    @staticmethod
    def concatenate(parts: list["SumVertices"]) -> "SumVertices":
        firsts = starts(np.array([len(part.tile) for part in parts]))

        def renumbered(ranges: list[Ranges]) -> Ranges:
            pairs = zip(ranges, firsts[:-1], strict=True)
            return Ranges.concatenate([replace(r, owner=r.owner + first) for r, first in pairs])

        return SumVertices(
            tile=np.concatenate([part.tile for part in parts]),
            reads=renumbered([part.reads for part in parts]),
            makes=renumbered([part.makes for part in parts]),
        )

    def longest_first(self) -> "SumVertices":
        """A supervisor gives each vertex to a worker that is free, and tileflow deals them in turn.

        In this order no worker gets a long one while another has none. Past six vertices the turns
        can still be a tenth slower, since the seventh joins the longest.
        """
        order = np.argsort(-np.bincount(self.reads.owner, self.reads.size), kind="stable")
        place = np.argsort(order)
        reads, makes = (
            replace(r, owner=place[r.owner]).by_owner() for r in (self.reads, self.makes)
        )
        return SumVertices(self.tile[order], reads, makes)


@dataclass(frozen=True)
class Group:
    """The sums of one depth, a row for each."""

    size: np.ndarray
    position: np.ndarray  # where it begins in the result
    term_start: np.ndarray  # [sum, depth]
    term_tile: np.ndarray

    @property
    def depth(self) -> int:
        return int(self.term_start.shape[1])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The index at which each sum begins, and that at which the last ends."""
        return starts(self.size)

    @property
    def source_bounds(self) -> np.ndarray:
        """Those of the bounds at which the terms start to come from other tiles."""
        changes = (self.term_tile[1:] != self.term_tile[:-1]).any(axis=1)
        return np.asarray(self.bounds[np.concatenate([[True], changes, [True]])])

    def homes(self, result: Panels) -> Ranges:
        """The indices that each tile holds in the result."""
        of_sum, held = result.held(self.position, self.position + self.size)
        shift = (self.bounds[:-1] - self.position)[of_sum]
        return Ranges(held.owner, held.start + shift, held.stop + shift).by_owner().merged()

    def vertices(self, tile: np.ndarray, indices: Ranges) -> SumVertices:
        """Vertices on these tiles, which own these ranges."""
        parts = indices.cut(self.bounds)
        of_sum = interval_of(self.bounds, parts.start)
        within, counts = parts.start - self.bounds[of_sum], np.bincount(parts.owner)
        position = self.position[of_sum] + within
        makes = Ranges(parts.owner, position, position + parts.size)

        vertex, nth = expand(counts * self.depth)
        term, nth_part = np.divmod(nth, counts[vertex])
        part = starts(counts)[vertex] + nth_part
        start = self.term_start[of_sum[part], term] + within[part]
        reads = Ranges(vertex, start, start + parts.size[part])
        return SumVertices(tile, reads.merged(), makes.merged())


def groups_of(terms: Terms, samples: np.ndarray, result: Panels) -> list[Group]:
    """In order of depth. A sum takes its terms in order of tile."""
    rows = len(result.order)
    of_sum = terms.share * rows + terms.row
    by_sum, depths = np.argsort(of_sum, kind="stable"), np.bincount(of_sum)
    first_term, groups = starts(depths), []
    for depth in np.unique(depths[depths > 0]).tolist():
        chosen = np.flatnonzero(depths == depth)
        term = by_sum[first_term[chosen, None] + np.arange(depth)]
        share, row = np.divmod(chosen, rows)
        position = row * result.panel_size + starts(samples)[share] * result.block
        size = samples[share] * result.block
        groups.append(Group(size, position, terms.start[term], terms.tile[term]))
    return groups


def summing_vertices(target: Target, groups: list[Group], result: Panels) -> SumVertices:
    """The vertices of all the groups that have more than one term, of which there must be some."""
    lanes = VECTOR_BYTES // result.tensor.dtype.itemsize
    sums, is_crowded = sum(len(group.size) for group in groups), len(groups) > WORKERS
    parts = []
    for group in groups:
        if group.depth > 1:
            workers = CROWDED_WORKERS if is_crowded else ceil_div(WORKERS * len(group.size), sums)
            regions = _where_to_sum(target, group, result, lanes).cut(group.source_bounds)
            tile, indices = _vertices(regions, group.depth, workers, GRAIN_VECTORS * lanes)
            parts.append(group.vertices(tile, indices))
    return SumVertices.concatenate(parts).longest_first()


def _where_to_sum(target: Target, group: Group, result: Panels, lanes: int) -> Ranges:
    """The ranges that each tile sums: those that live there, unless spreading looks faster."""
    homes, size = group.homes(result), int(group.bounds[-1])
    fullest = total(homes.owner, homes.size, target.tiles).max()
    even = ceil_div(ceil_div(size, WEIGHED_GRAIN), target.tiles) * WEIGHED_GRAIN
    # PopLibs forgets that a tile that sums at home must receive every term, and not just one.
    cycles_to_receive = result.tensor.dtype.itemsize / target.exchange_bandwidth
    at_home = group.depth * ceil_div(fullest, lanes)
    spread = group.depth * (ceil_div(even, lanes) + even * cycles_to_receive) + target.sync_cycles
    if at_home < spread:
        return homes
    bounds = split_evenly(size, lanes, target.tiles, LEAST_SPREAD_VECTORS * lanes)
    # PopLibs starts at a tile that it draws from a hash, so that small groups seldom meet.
    first_tile = (size + group.depth) * SCATTERER % target.tiles
    tile = (first_tile + np.arange(len(bounds) - 1)) % target.tiles
    return Ranges(tile, bounds[:-1], bounds[1:]).by_owner()


def _vertices(regions: Ranges, depth: int, workers: int, grain: int) -> tuple[np.ndarray, Ranges]:
    """The tile of each vertex, and its ranges, from the regions that each tile sums.

    A tile's regions are cut into pieces, which are dealt to so many workers. A worker's pieces are
    one vertex only where they are neighbours, and only if all the tile's pieces are whole grains.
    """
    pieces = _cut_evenly(regions, workers, grain)
    _, tile, counts = np.unique(pieces.owner, return_inverse=True, return_counts=True)
    worker = _workers_of(depth * pieces.size / grain, counts, workers)
    is_ragged = total(tile, pieces.size % grain, len(counts)) > 0
    opens = (np.diff(tile * workers + worker, prepend=-1) != 0) | is_ragged[tile]
    return pieces.owner[opens], Ranges(np.cumsum(opens) - 1, pieces.start, pieces.stop)


def _cut_evenly(regions: Ranges, parts: int, grain: int) -> Ranges:
    """Cut each tile's regions where even parts of them all would end, as `split_evenly` does."""
    before = starts(regions.size)
    tile_bounds = np.append(before[:-1][np.diff(regions.owner, prepend=-1) != 0], before[-1])
    grains = ceil_div(np.diff(tile_bounds), grain)
    useful_parts = ceil_div(grains, ceil_div(grains, parts))
    tile, nth = expand(useful_parts)
    bounds = tile_bounds[tile] + nth * grains[tile] // useful_parts[tile] * grain
    region, start, stop = cut_at(np.append(bounds, before[-1]), before[:-1], before[1:])
    shift = (regions.start - before[:-1])[region]
    return Ranges(regions.owner[region], start + shift, stop + shift)


def _workers_of(slots: np.ndarray, counts: np.ndarray, workers: int) -> np.ndarray:
    """The worker of each piece, from their rough slots and the count of pieces on each tile.

    Pieces that are about equal are dealt in runs. Others go, the shortest first, to the worker that
    has the least, which comes to dealing them in turn.
    """
    tile, nth = expand(counts)
    mean = (np.bincount(tile, slots) / counts)[tile]
    stands_out = np.abs(slots - mean) > np.maximum(EQUAL_SLOTS, EQUAL_SHARE * mean)
    rank = np.empty_like(nth)
    rank[np.lexsort((slots, tile))] = nth
    are_equal = total(tile, stands_out, len(counts)) == 0
    return np.where(are_equal[tile], nth * workers // counts[tile], rank % workers)
