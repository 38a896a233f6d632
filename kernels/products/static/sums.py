"""How PopSparse adds its partials up, through PopLibs' general reduction.

There is a *sum* for each block row of each share. Its *depth* is the count of tiles that made a term
of it, which varies. Sums of equal depth form a *group*, and each group is planned as if it were
alone: either on the tiles where the result lives, or spread evenly and sent there afterwards. All
the groups then run in one compute set, where each may use only some of a tile's workers.

A group's sums are laid end to end, share by share, and an element's *index* is its place there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Graph, Regions, Target, Tensor, Vertices
from tileflow.columns import ceil_div, expand, split_evenly, starts, total
from tileflow.kernels.elementwise.arithmetic import FILL
from tileflow.kernels.products.static.dealing import cut_at
from tileflow.kernels.products.static.layouts import Panels
from tileflow.kernels.reduction.strided import STRIDED_SUM
from tileflow.kernels.vectors import VECTOR_BYTES, joined, writes_joined
from tileflow.numerics import WORKERS

GRAIN_VECTORS = 2  # that workers divide a tile's sums into
LEAST_SPREAD_VECTORS = 4  # that a tile gets of a group that is spread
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
class _Ranges:
    """Ranges of a group's indices, in order of their owners, which are tiles or vertices."""

    owner: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return np.asarray(self.stop - self.start)

    def by_owner(self) -> "_Ranges":
        order = np.argsort(self.owner, kind="stable")
        return _Ranges(self.owner[order], self.start[order], self.stop[order])

    def cut(self, bounds: np.ndarray) -> "_Ranges":
        parent, start, stop = cut_at(bounds, self.start, self.stop)
        return _Ranges(self.owner[parent], start, stop)

    def merged(self) -> "_Ranges":
        """Ranges of one owner that follow one another become one."""
        goes_on = (self.owner[1:] == self.owner[:-1]) & (self.start[1:] == self.stop[:-1])
        opens, closes = np.append(True, ~goes_on), np.append(~goes_on, True)
        return _Ranges(self.owner[opens], self.start[opens], self.stop[closes])


@dataclass(frozen=True)
class _Group:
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

    def homes(self, result: Panels) -> _Ranges:
        """What each tile holds of the results."""
        of_sum, start, stop = cut_at(result.bounds, self.position, self.position + self.size)
        tile = np.searchsorted(result.bounds, start, "right") - 1
        shift = (self.bounds[:-1] - self.position)[of_sum]
        return _Ranges(tile, start + shift, stop + shift).by_owner().merged()

    def fields(self, vertices: _Ranges, partials: Tensor, result: Panels) -> dict[str, Regions]:
        """The terms and the results of vertices that each make some ranges."""
        parts = vertices.cut(self.bounds)
        of_sum = np.searchsorted(self.bounds, parts.start, "right") - 1
        within, counts = parts.start - self.bounds[of_sum], np.bincount(parts.owner)

        position = self.position[of_sum] + within
        written = _Ranges(parts.owner, position, position + parts.size).merged()
        of_box, out = result.regions(written.start, written.stop)

        vertex, nth = expand(counts * self.depth)
        term, nth_part = np.divmod(nth, counts[vertex])
        part = starts(counts)[vertex] + nth_part
        start = self.term_start[of_sum[part], term] + within[part]
        read = _Ranges(vertex, start, start + parts.size[part]).merged()
        terms = partials.boxes(read.start[:, None], read.size[:, None])
        return {
            "terms": terms.grouped(np.bincount(read.owner)),
            "out": out.grouped(np.bincount(written.owner[of_box])),
        }


def add_sums(graph: Graph, terms: Terms, samples: np.ndarray, result: Panels, advice: str) -> None:
    """Add the steps that make the result from the terms, for shares of so many `samples`."""
    groups = _groups(terms, samples, result)
    lanes, sums = VECTOR_BYTES // result.tensor.dtype.itemsize, sum(len(g.size) for g in groups)
    if groups[0].depth == 1:
        with graph.compute_set("move single partials", advice) as step:
            homes = groups[0].homes(result)
            tile, vertex = np.unique(homes.owner, return_inverse=True)
            vertices = _Ranges(vertex, homes.start, homes.stop)
            step.add(DELIVER, tile, **groups[0].fields(vertices, terms.partials, result))

    first_empty_row = int(terms.row.max()) + 1
    if groups[-1].depth == 1 and first_empty_row == len(result.order):
        return
    with graph.compute_set("sum partials", advice) as step:
        for group in groups[groups[0].depth == 1 :]:
            is_crowded = len(groups) > WORKERS
            workers = CROWDED_WORKERS if is_crowded else ceil_div(WORKERS * len(group.size), sums)
            regions = _where_to_sum(graph.target, group, result, lanes).cut(group.source_bounds)
            tile, vertices = _vertices(regions, group.depth, workers, GRAIN_VECTORS * lanes)
            step.add(STRIDED_SUM, tile, **group.fields(vertices, terms.partials, result))
        clear(step, result, first_empty_row)


def clear(step: Any, result: Panels, first_row: int) -> None:
    """Add vertices to a compute set that clear the result's last panels, which have no blocks.

    PopSparse means to do so, but leaves the step out of its program.
    """
    start, stop = np.array([[first_row * result.panel_size], [result.tensor.size]])
    if start < stop:
        _, start, stop = cut_at(result.bounds, start, stop)
        vertex, out = result.regions(start, stop)
        tile = np.searchsorted(result.bounds, start, "right") - 1
        step.add(FILL, tile, value=0.0, out=out.grouped(np.bincount(vertex)))


def _groups(terms: Terms, samples: np.ndarray, result: Panels) -> list[_Group]:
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
        groups.append(_Group(size, position, terms.start[term], terms.tile[term]))
    return groups


def _where_to_sum(target: Target, group: _Group, result: Panels, lanes: int) -> _Ranges:
    """The ranges that each tile sums: those that live there, unless spreading looks faster."""
    homes, size = group.homes(result), int(group.bounds[-1])
    fullest = total(homes.owner, homes.size, target.tiles).max()
    grain = GRAIN_VECTORS * VECTOR_BYTES // 2  # PopLibs weighs this in grains of halves
    even = ceil_div(ceil_div(size, grain), target.tiles) * grain
    # It forgets that a tile that sums at home must receive every term, and not just one.
    cycles_to_receive = result.tensor.dtype.itemsize / target.exchange_bandwidth
    at_home = group.depth * ceil_div(fullest, lanes)
    spread = group.depth * (ceil_div(even, lanes) + even * cycles_to_receive) + target.sync_cycles
    if at_home < spread:
        return homes
    bounds = split_evenly(size, lanes, target.tiles, LEAST_SPREAD_VECTORS * lanes)
    # PopLibs starts at a tile that it draws from a hash, so that small groups seldom meet.
    first_tile = hash((group.depth, size)) % target.tiles
    tile = (first_tile + np.arange(len(bounds) - 1)) % target.tiles
    return _Ranges(tile, bounds[:-1], bounds[1:]).by_owner()


def _vertices(regions: _Ranges, depth: int, workers: int, grain: int) -> tuple[np.ndarray, _Ranges]:
    """The tile of each vertex, and its ranges, from the regions that each tile sums.

    A tile's regions are cut into pieces, which are dealt to so many workers. A worker's pieces are
    one vertex only where they are neighbours, and only if all the tile's pieces are whole grains.
    """
    pieces = _cut_evenly(regions, workers, grain)
    _, tile, counts = np.unique(pieces.owner, return_inverse=True, return_counts=True)
    worker = _workers_of(depth * pieces.size / grain, counts, workers)
    is_ragged = total(tile, pieces.size % grain, len(counts)) > 0
    opens = (np.diff(tile * workers + worker, prepend=-1) != 0) | is_ragged[tile]
    return pieces.owner[opens], _Ranges(np.cumsum(opens) - 1, pieces.start, pieces.stop)


def _cut_evenly(regions: _Ranges, parts: int, grain: int) -> _Ranges:
    """Cut each tile's regions where even parts of them all would end, as `split_evenly` does."""
    before = starts(regions.size)
    tile_bounds = np.append(before[:-1][np.diff(regions.owner, prepend=-1) != 0], before[-1])
    grains = ceil_div(np.diff(tile_bounds), grain)
    useful_parts = ceil_div(grains, ceil_div(grains, parts))
    tile, nth = expand(useful_parts)
    bounds = tile_bounds[tile] + nth * grains[tile] // useful_parts[tile] * grain
    region, start, stop = cut_at(np.append(bounds, before[-1]), before[:-1], before[1:])
    shift = (regions.start - before[:-1])[region]
    return _Ranges(regions.owner[region], start + shift, stop + shift)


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


@writes_joined
def _deliver(vertices: Vertices) -> None:
    (terms, term_starts), (out, out_starts) = joined(vertices["terms"]), joined(vertices["out"])
    for term_at, out_at, size in zip(term_starts, out_starts, vertices["out"].sizes(), strict=True):
        out[out_at : out_at + size] = terms[term_at : term_at + size]


def _delivery_cost(vertices: Vertices) -> Cost:
    """On a chip this is a plain copy, whose exchange writes to the result. That is all it costs."""
    return Cost(slots=0, busy_workers=0)


DELIVER = Codelet(
    "Deliver", _deliver, _delivery_cost, writes=("out",), gathers=("terms",), reference=_deliver
)
