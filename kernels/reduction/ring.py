"""PopLibs' collectives, which pass fragments from neighbour to neighbour round a ring of chips.

The ring goes up one rail of the ladder and down the other. A *fragment* is the part of the tensor
that one chip owns. In a reduce-scatter, sums of a fragment travel towards its owner, and each chip
on the way adds its own term. In an all-gather, copies travel away from the owner. All the fragments
move at once, by one chip in each step, and both ways round in one of two patterns:

- *Meet in the middle*: each way serves half of the chips, which takes n // 2 steps on n chips.
- *Two rings*: each way serves all the chips, with half of each fragment, in n - 1 steps. That keeps
  the links busy both ways in every step, so it is faster for large tensors.

The patterns, and the sizes that decide between them, are those of lib/popops/
ReplicatedCollectives.cpp in graphcore/poplibs at d3f278d8.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Codelet, Graph, Regions, Tensor
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.reduction.groups import ChipRuns, Groups, owned_part
from tileflow.kernels.reduction.ring_codelets import RING_MOVE, ring_add
from tileflow.kernels.reduction.stages import Assignment, sum_in_stages

CLOCKWISE, ANTICLOCKWISE = 1, -1

# On at most so many chips, a reduce-scatter takes two rings from so many bytes of a term on. An
# all-gather does so from half as many bytes in a fragment.
TWO_RINGS_FROM = {4: 1_245_184, 8: 4_980_736, 16: 39_845_888}

LEAST_TILE_BYTES = 128  # of a fragment, that PopLibs gives a tile
# The links bound a step, so a long ring gains little from adding on all of a chip's tiles, and
# would be slow to plan. It keeps to so many vertices in all, unless that leaves it too few tiles.
MOST_VERTICES, FEWEST_TILES = 2**18, 128


@dataclass(frozen=True)
class Ring:
    """The pattern in which so many chips pass their fragments."""

    chips: int
    has_two_rings: bool

    @staticmethod
    def for_sum(chips: int, term_bytes: float) -> "Ring":
        least = min((n for most, n in TWO_RINGS_FROM.items() if chips <= most), default=np.inf)
        return Ring(chips, chips > 2 and term_bytes >= least)

    @staticmethod
    def for_gather(chips: int, nbytes: float) -> "Ring":
        return Ring.for_sum(chips, 2 * nbytes / chips)

    @property
    def steps(self) -> int:
        return self.hops(CLOCKWISE)

    @property
    def directions(self) -> tuple[int, ...]:
        return (CLOCKWISE, ANTICLOCKWISE) if self.chips > 2 else (CLOCKWISE,)

    @property
    def pieces(self) -> int:
        """Into how many a fragment is cut."""
        return 2 if self.has_two_rings else 1

    def hops(self, direction: int) -> int:
        """How many chips a fragment passes between, less one, in a direction."""
        if self.has_two_rings:
            return self.chips - 1
        return self.chips // 2 if direction == CLOCKWISE else (self.chips - 1) // 2

    def onwards(self, member: np.ndarray, hops: np.ndarray | int) -> np.ndarray:
        """The members so many places clockwise of these. The order is 0, 2, 4, ..., 5, 3, 1."""
        order = np.r_[0 : self.chips : 2, np.arange(1, self.chips, 2)[::-1]]
        return np.asarray(order[(np.argsort(order)[member] + hops) % self.chips])

    def adding_tiles(self, tiles: int) -> int:
        """How many of a chip's tiles add in a step."""
        return min(tiles, max(FEWEST_TILES, MOST_VERTICES // (self.chips * self.steps)))


def sum_round_ring(graph: Graph, terms: Tensor, dtype: DTypeLike, groups: Groups) -> Tensor:
    """Sum `terms` [member, ...], such that each member ends with the part that it owns.

    Each step rounds to the wider of the two types. The owner adds its own term to the clockwise
    sum, and then, where two sums meet, the anticlockwise one to that.
    """
    ring = Ring.for_sum(groups.members, groups.sizes.max() * terms.dtype.itemsize)
    if np.result_type(terms.dtype, dtype) != terms.dtype:
        terms = elementwise.cast(graph, terms, dtype)
    summing = _Summing.of(graph, ring, groups, terms)
    sums = None
    for hops_left in reversed(range(ring.steps)):
        sums = summing.emit_step(sums, hops_left)
    assert sums is not None

    def at_owners(sums: Tensor, depth: int) -> Assignment:
        return groups.shared(depth, graph.target.tiles)

    return sum_in_stages(graph, "reduce-scatter", sums, dtype, [1], at_owners)


@dataclass(frozen=True)
class _Summing:
    """The sums that travel in a reduce-scatter, with a row for each tile's cell of each of them."""

    graph: Graph
    ring: Ring
    groups: Groups
    terms: Tensor
    cells: Assignment  # as they lie on their owners; the section tells apart two sums that meet
    group: np.ndarray
    owner: np.ndarray
    direction: np.ndarray

    @staticmethod
    def of(graph: Graph, ring: Ring, groups: Groups, terms: Tensor) -> "_Summing":
        owner, way = np.indices((ring.chips, len(ring.directions))).reshape(2, -1)
        piece = owned_part(owner, ring.chips) * ring.pieces + way % ring.pieces
        strips = groups.strips(0, owner, piece, ring.chips * ring.pieces)
        cells = replace(strips, section=np.arange(len(strips.chip))).dealt(
            graph.target.tiles,
            groups.grain,
            busy_tiles=ring.adding_tiles(graph.target.tiles),
            least=LEAST_TILE_BYTES // terms.dtype.itemsize,
        )
        group, row = np.divmod(cells.section, len(owner))
        cells = replace(cells, section=way[row] // ring.pieces)
        direction = np.array(ring.directions)[way[row]]
        return _Summing(graph, ring, groups, terms, cells, group, owner[row], direction)

    def emit_step(self, before: Tensor | None, hops_left: int) -> Tensor:
        """Pass the sums one chip on, to so many hops from their owners, and add the terms there."""
        ring, cells, terms = self.ring, self.cells, self.terms
        member = ring.onwards(self.owner, -self.direction * hops_left)
        tile = self._tiles_on(member)
        sections = len(ring.directions) // ring.pieces
        sums = self.graph.tensor("ring reduce-scatter", (sections, *terms.shape[1:]), terms.dtype)
        out, own = cells.boxes(sums, cells.section), cells.boxes(terms, member)
        self.graph.map(out, tile)

        runs_loop = _is_first_on_tile(tile)
        with self.graph.compute_set(sums.name) as step:
            for codelet, rows, operands in self._work(hops_left, own, self._sent(before, member)):
                fields = {name: regions[rows] for name, regions in operands.items()}
                step.add(codelet, tile[rows], **fields, out=out[rows], runs_loop=runs_loop[rows])
        return sums

    def _tiles_on(self, member: np.ndarray) -> np.ndarray:
        """Each cell's tile while it is on one of these members."""
        tiles = self.graph.target.tiles
        return np.asarray(self.groups.chips[self.group, member] * tiles + self.cells.tile % tiles)

    def _sent(self, before: Tensor | None, member: np.ndarray) -> Regions:
        """What reaches these members: the sums of the step before, or at first a bare term."""
        if before is None:
            return self.cells.boxes(self.terms, self.ring.onwards(member, -self.direction))
        return self.cells.boxes(before, self.cells.section)

    def _work(
        self, hops_left: int, own: Regions, arriving: Regions
    ) -> list[tuple[Codelet, np.ndarray, dict[str, Regions]]]:
        """Each codelet of a step, with the cells that run it and its operands.

        Where two sums meet, the clockwise one takes the owner's term and the farthest chip's.
        """
        is_second = self.cells.section == 1
        only_arrives = is_second & (hops_left == 0)
        only_starts = is_second & (hops_left == self.ring.hops(ANTICLOCKWISE))
        adds = ~(only_arrives | only_starts)
        return [
            (ring_add(self.terms.dtype), adds, {"x": own, "y": arriving}),
            (RING_MOVE, only_starts, {"x": own}),
            (RING_MOVE, only_arrives, {"x": arriving}),
        ]


def gather_round_ring(graph: Graph, vector: Tensor, groups: Groups) -> Tensor:
    """A copy of a vector on each chip, as [chip, element]. `groups` is that of all the chips."""
    ring = Ring.for_gather(groups.members, vector.size * vector.dtype.itemsize)
    gathering = _Gathering.of(graph, ring, groups, vector)
    gathering.emit_start(vector)
    for hop in range(1, ring.steps + 1):
        gathering.emit_step(hop)
    return gathering.copies


@dataclass(frozen=True)
class _Gathering:
    """The copies that travel in an all-gather, with a row for each tile's cell of the vector."""

    graph: Graph
    ring: Ring
    copies: Tensor
    cells: Assignment  # as they lie on the first chip, and alike on every other
    owner: np.ndarray
    half: np.ndarray  # of its fragment, if there are two rings

    @staticmethod
    def of(graph: Graph, ring: Ring, groups: Groups, vector: Tensor) -> "_Gathering":
        tiles, piece = graph.target.tiles, np.arange(ring.chips * ring.pieces)
        cells = groups.strips(piece, 0, piece, len(piece)).dealt(tiles, groups.grain)
        fragment, half = np.divmod(cells.section, ring.pieces)
        owner = _owners(graph, vector, ring.chips)[fragment]
        copies = graph.tensor("all-gather", (ring.chips, vector.size), vector.dtype)
        for chip in range(ring.chips):
            graph.map(cells.boxes(copies, np.full_like(owner, chip)), chip * tiles + cells.tile)
        return _Gathering(graph, ring, copies, cells, owner, half)

    def emit_start(self, vector: Tensor) -> None:
        """Put each fragment into its owner's copy."""
        at_home = self.cells.boxes(vector[None], np.zeros_like(self.owner))
        self._emit_moves(self.cells, self.owner, at_home, is_in_loop=False)

    def emit_step(self, hop: int) -> None:
        """Pass the fragments one chip on, to so many hops from their owners."""
        ring = self.ring
        goes = [
            (self.half == way % ring.pieces) & (hop <= ring.hops(direction))
            for way, direction in enumerate(ring.directions)
        ]
        way, cell = np.nonzero(goes)
        direction, cells = np.array(ring.directions)[way], self.cells.only(cell)
        sender = ring.onwards(self.owner[cell], direction * (hop - 1))
        receiver = ring.onwards(sender, direction)
        self._emit_moves(cells, receiver, cells.boxes(self.copies, sender), is_in_loop=True)

    def _emit_moves(
        self, cells: Assignment, chip: np.ndarray, source: Regions, is_in_loop: bool
    ) -> None:
        tile, out = chip * self.graph.target.tiles + cells.tile, cells.boxes(self.copies, chip)
        runs_loop = _is_first_on_tile(tile) & is_in_loop
        with self.graph.compute_set(f"ring {self.copies.name}") as step:
            step.add(RING_MOVE, tile, x=source, out=out, runs_loop=runs_loop)


def _owners(graph: Graph, vector: Tensor, chips: int) -> np.ndarray:
    """The chip from which each fragment sets out: the one that holds its middle, if all differ."""
    middles = (2 * np.arange(chips) + 1) * vector.size // (2 * chips)
    holder = ChipRuns.of(graph, vector).chip_at(middles)
    if len(np.unique(holder)) == chips:
        return holder
    return np.argsort(owned_part(np.arange(chips), chips))


def _is_first_on_tile(tile: np.ndarray) -> np.ndarray:
    is_first = np.zeros(len(tile), bool)
    is_first[np.unique(tile, return_index=True)[1]] = True
    return is_first
