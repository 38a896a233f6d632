"""The time and the memory of whole routes."""

from dataclasses import dataclass, field

from tileflow.kernels.rearrangement import costs, moves
from tileflow.kernels.rearrangement.arrangements import Arrangement
from tileflow.kernels.rearrangement.moves import Move
from tileflow.kernels.rearrangement.routes import Route, Router, Stop
from tileflow.numerics import WORKERS


@dataclass
class RouteCost:
    """Of the fullest tiles. It leaves out the links, which all routes load alike."""

    cycles: float = 0
    temporary_bytes: float = 0  # at the peak
    held_bytes: float = 0  # code and vertex state
    pieces: float = 0  # over all the tiles and steps

    def add_step(self, sync_cycles: int, move: Move, buffer_bytes: float) -> None:
        self.cycles += sync_cycles + move.cycles
        self.temporary_bytes = max(self.temporary_bytes, buffer_bytes + move.staged_bytes)
        self.held_bytes += move.code_bytes
        self.pieces += move.pieces


@dataclass
class Estimator:
    """Prices the routes of one copy, and each stop and move that they share just once."""

    router: Router
    copies_on_a_tile: int  # of a source that is broadcast
    _moves: dict[tuple[Arrangement, Arrangement], Move] = field(default_factory=dict)
    _turns: dict[Stop, int] = field(default_factory=dict)

    def cost(self, route: Route) -> RouteCost:
        """Each stop is a step. So is the last move, unless the route ends in the destination."""
        router, cost = self.router, RouteCost()
        sync_cycles = router.target.sync_cycles
        here, held_bytes = router.source, 0
        for stop in route:
            block_bytes = stop.leaving.fullest * router.itemsize
            landing_bytes = block_bytes if stop.turns and not stop.source else 0
            result_bytes = 0 if stop.destination else block_bytes
            move = self._move(here, stop.arriving)
            cost.add_step(sync_cycles, move, held_bytes + landing_bytes + result_bytes)
            if stop.turns:
                cost.cycles += self._turn_cycles(stop)
                cost.held_bytes += costs.STATE_BYTES * stop.blocks.fullest(stop.blocks.size > 0)
            here, held_bytes = stop.leaving, result_bytes
        if here is not router.destination:
            cost.add_step(sync_cycles, self._move(here, router.destination), held_bytes)
        return cost

    def _move(self, source: Arrangement, destination: Arrangement) -> Move:
        if source is destination:
            return Move(cycles=0)
        if (source, destination) not in self._moves:
            router = self.router
            copies = self.copies_on_a_tile if destination is router.destination else 1
            self._moves[source, destination] = moves.estimate(
                router.target, router.itemsize, source, destination, copies
            )
        return self._moves[source, destination]

    def _turn_cycles(self, stop: Stop) -> int:
        if stop not in self._turns:
            slots = costs.vertex_slots(self.router.itemsize, *stop.turn.sizes(stop.blocks))
            vertex_cycles = WORKERS * slots.max(axis=1) + self.router.target.vertex_cycles
            self._turns[stop] = stop.blocks.fullest(vertex_cycles)
        return self._turns[stop]
