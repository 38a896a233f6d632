"""The routes that a copy can take, as lists of stops between its source and its destination.

At a *stop*, the tensor lies in blocks, and may be *turned*: each tile transposes its blocks, which
brings other axes innermost. The tensor goes from one stop to the next by a plain copy, which is a
*move*. A route takes any of these three stops, or none, in this order:

1. At the source: each tile turns the blocks that it already has, with no exchange before.
2. In blocks: the tensor is cut into new blocks on all the tiles, which are turned if need be.
3. At the destination: each tile turns what it will hold in the end, with no exchange after.

The new blocks stay on the chips of the source or of the destination. So a byte crosses the links
just once, as in the plain copy, which is the route with no stops.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from tileflow import Target
from tileflow.kernels.rearrangement import costs
from tileflow.kernels.rearrangement.arrangements import Arrangement
from tileflow.kernels.rearrangement.blocks import Blocks, Order, merged, spread

NARROW_GRAINS = 4  # blocks that are narrower than this gain from a turn that lengthens their runs


@dataclass(frozen=True)
class Turn:
    """The order (batch, rows, columns) becomes (batch, columns, rows). Each is a list of axes."""

    batch: Order
    rows: Order
    columns: Order

    @staticmethod
    def from_order(order: Order, axis: int) -> "Turn":
        """The turn that starts from an order, and brings an axis innermost."""
        place = order.index(axis)
        return Turn(order[:place], (axis,), order[place + 1 :])

    @staticmethod
    def to_order(order: Order, axis: int) -> "Turn":
        """The turn that starts with an axis innermost, and ends in an order."""
        place = order.index(axis)
        return Turn(order[:place], order[place + 1 :], (axis,))

    @staticmethod
    def keeping(order: Order) -> "Turn":
        """No turn at all."""
        return Turn(order, (), ())

    @property
    def before(self) -> Order:
        return *self.batch, *self.rows, *self.columns

    @property
    def after(self) -> Order:
        return *self.batch, *self.columns, *self.rows

    def sizes(self, blocks: Blocks) -> list[np.ndarray]:
        """The matrices in each block, and their rows and columns."""
        groups = self.batch, self.rows, self.columns
        return [blocks.shape[:, list(axes)].prod(axis=1) for axes in groups]


@dataclass(frozen=True, eq=False)
class Stop:
    """One stop of a route. Its blocks arrive in `turn.before`, and leave in `turn.after`."""

    place: str  # in words, for the step's name
    blocks: Blocks
    turn: Turn
    # The source's or the destination's own arrangement, at the stops that use those in place.
    source: Arrangement | None = None
    destination: Arrangement | None = None

    @property
    def turns(self) -> bool:
        return bool(self.turn.rows)

    @property
    def longest_axis(self) -> int:
        return int(self.blocks.shape.max(axis=0).argmax())

    @cached_property
    def arriving(self) -> Arrangement:
        return self.source or Arrangement.of_blocks(self.blocks, self.turn.before)

    @cached_property
    def leaving(self) -> Arrangement:
        return self.destination or Arrangement.of_blocks(self.blocks, self.turn.after)


Route = tuple[Stop, ...]


@dataclass
class Router:
    """Lists the routes of one copy, always in the same order. Routes share their equal stops."""

    target: Target
    itemsize: int
    source: Arrangement
    destination: Arrangement
    is_broadcast: bool  # `destination` is then just the first of the copies
    _spreads: dict[tuple[Order, Order], list[Blocks]] = field(default_factory=dict)
    _middles: dict[tuple[Blocks, Turn], Stop] = field(default_factory=dict)

    def routes(self) -> Iterator[Route]:
        """The plain copy comes first."""
        for first, last in product([None, *self._first_stops()], [None, *self._last_stops()]):
            leaving = first.turn.after if first else self.source.order
            arriving = last.turn.before if last else self.destination.order
            for middle in None, *self._middle_stops(leaving, arriving):
                yield tuple(stop for stop in (first, middle, last) if stop)

    def _first_stops(self) -> list[Stop]:
        source = self.source
        return [
            Stop("at the source", source.blocks, Turn.from_order(source.order, axis), source=source)
            for axis in self._axes_to_turn(source, self.destination)
        ]

    def _last_stops(self) -> list[Stop]:
        own = self.destination
        return [
            Stop("at the destination", own.blocks, Turn.to_order(own.order, axis), destination=own)
            for axis in ([] if self.is_broadcast else self._axes_to_turn(own, self.source))
        ]

    def _axes_to_turn(self, own: Arrangement, other: Arrangement) -> list[int]:
        """The axes that a turn of one side's own blocks could usefully exchange for its innermost.

        One is the other side's innermost. If the blocks are narrow, so is their longest axis.
        """
        if not own.is_packed:
            return []
        inner, axes = own.order[-1], {other.order[-1]}
        if own.extents[inner] < NARROW_GRAINS * costs.grain(self.itemsize):
            axes.add(int(own.extents.argmax()))
        return sorted(axis for axis in axes if axis != inner and own.extents[axis] > 1)

    def _middle_stops(self, leaving: Order, arriving: Order) -> Iterator[Stop]:
        """New blocks, between a stop that leaves in one order and one that takes another."""
        if leaving[-1] == arriving[-1]:
            turns = [Turn.keeping(leaving), Turn.keeping(arriving)]
            # Blocks that are long in the directions of both sides meet the fewest of their tiles.
            long_in = self.source.order_by_share(), self.destination.order_by_share()
        else:
            turns = [Turn.from_order(leaving, arriving[-1]), Turn.to_order(arriving, leaving[-1])]
            long_in = leaving, arriving
        if long_in not in self._spreads:
            tiles, grain = self.target.tiles, costs.grain(self.itemsize)
            self._spreads[long_in] = [spread(x, tiles, long_in, grain) for x in self._territories]
        for turn, blocks in product(dict.fromkeys(turns), self._spreads[long_in]):
            yield self._middles.setdefault((blocks, turn), Stop("in blocks", blocks, turn))

    @cached_property
    def _territories(self) -> list[Blocks]:
        """What each chip holds of the source, and of the destination, if that is another choice."""
        is_one_choice = self.is_broadcast or self.target.ipus == 1
        sides = [self.source] if is_one_choice else [self.source, self.destination]
        return [
            merged(replace(side.blocks, owner=side.blocks.owner // self.target.tiles), side.order)
            for side in sides
        ]
