"""The candidates and the steps of a copy that may be rearranged.

`routes.py` says what routes, stops and turns are. A candidate's option `route` is its number among
those, and `PLAIN` is the plain copy.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from tileflow import Candidates, Choice, Estimate, Graph, Slicing, Tensor
from tileflow.kernels.code_prices import CODE_CYCLES
from tileflow.kernels.rearrangement.arithmetic import TRANSPOSE, TRANSPOSE_A_COPY
from tileflow.kernels.rearrangement.costs import STATE_BYTES, grain
from tileflow.kernels.rearrangement.estimates import Estimator
from tileflow.kernels.rearrangement.routes import Route, Stop
from tileflow.kernels.rearrangement.sides import MOST_PIECES, Sides, is_surely_plain

PLAIN = 0
# Pieces take time to plan. So a route is a last resort if it has more than `MOST_PIECES`, and also
# more than this many times the pieces of the route with the fewest.
MOST_PIECES_RATIO = 3
MOST_SLICES = 8  # since each has about as many pieces to plan as the whole
MARGIN = 1.1  # by which a route must beat the plain copy, since the estimates are rough
# A route with more code than this is a last resort. It is one element of a Mk2's memory, or as
# large a share of a larger what-if tile.
MOST_CODE_BYTES, MOST_CODE_SHARE = 16 * 1024, 16 / 624


def candidates(graph: Graph, source: Tensor, destination: Tensor) -> Candidates | None:
    """The routes of a copy, or None if the plain one is surely the best."""
    if is_surely_plain(source, destination):
        return None
    sides = Sides.of(source, destination)
    if not sides.can_be_blocked:
        return None
    router = sides.router(graph)
    routes = list(router.routes())
    estimator = Estimator(router, sides.copies_on_a_tile(router.destination))
    plain, *others = costs = [estimator.cost(route) for route in routes]
    ranked = [plain.cycles, *(MARGIN * x.cycles + CODE_CYCLES * x.held_bytes for x in others)]
    pieces = np.array([each.pieces for each in costs])
    code_bytes = np.array([each.held_bytes for each in costs])
    most_slices = np.array([_most_slices(route, sides) for route in routes])
    return Candidates(
        options={"route": np.arange(len(routes))},
        main=Estimate(compute_cycles=np.array(ranked)),
        held_bytes=code_bytes,
        slicing=Slicing(
            grains=most_slices,
            bytes_per_grain=np.ceil([each.temporary_bytes for each in costs] / most_slices),
            state_bytes=STATE_BYTES,
            cycles_per_slice=2 * (graph.target.sync_cycles + graph.target.exchange_cycles),
        ),
        within_limits=_within_limits(pieces, code_bytes, graph.target.tile_memory),
    )


def _within_limits(pieces: np.ndarray, code_bytes: np.ndarray, tile_memory: int) -> np.ndarray:
    """The routes that are quick to plan and, if any of those is, that have little code."""
    is_quick = pieces <= max(MOST_PIECES, MOST_PIECES_RATIO * pieces.min())
    is_small = is_quick & (code_bytes <= max(MOST_CODE_BYTES, MOST_CODE_SHARE * tile_memory))
    return np.asarray(is_small if is_small.any() else is_quick)


def _most_slices(route: Route, sides: Sides) -> int:
    """A route can run in slices if it only turns new blocks, from one variable into another."""
    if len(route) != 1 or sides.is_broadcast or sides.source.variable is sides.destination.variable:
        return 1
    (stop,) = route
    if stop.source or stop.destination or not stop.turns:
        return 1
    grains = stop.blocks.shape[:, stop.longest_axis].max() // grain(sides.source.dtype.itemsize)
    return int(np.clip(grains, 1, MOST_SLICES))


def readable_beside(graph: Graph, operand: Tensor, home: Tensor) -> Tensor:
    """What an elementwise step on the tiles of `home` should read, for an operand of its shape.

    That is the operand itself, if the step's own exchange is the fastest way to bring it there.
    Otherwise, as when it lies transposed to `home`, it is a rearranged copy.
    """
    if graph.may_place(operand) or graph.may_place(home):
        return operand
    routes = candidates(graph, operand, home)
    if routes is None:
        return operand
    if np.argmin(np.where(routes.within_limits, routes.main.compute_cycles, np.inf)) == PLAIN:
        return operand
    copy = graph.clone(f"{operand.name} rearranged", home, operand.dtype)
    graph.copy(operand, copy, f"rearrange {operand.name}")
    return copy


def emit(graph: Graph, choice: Choice, source: Tensor, destination: Tensor, name: str) -> None:
    """Add the steps of a route. All have `name`, and those of the stops say more in brackets."""
    if choice["route"] == PLAIN:
        graph.copy(source, destination, name, method="plain")
        return
    sides = Sides.of(source, destination)
    (route,) = islice(sides.router(graph).routes(), choice["route"], choice["route"] + 1)
    if choice.slices > 1:
        _turn_in_slices(graph, choice, route[0], sides, name)
        return
    here = sides.source
    for stop in route:
        there = sides.destination if stop.destination else _tensor_at(graph, stop, sides)
        _reach(graph, stop, here, there, f"{name} ({_in_words(stop)})")
        here = there
    if here is not sides.destination:
        graph.copy(here, sides.destination, name, method="plain")


def _turn_in_slices(graph: Graph, choice: Choice, stop: Stop, sides: Sides, name: str) -> None:
    """Each slice fetches a strip of every block, turns it, and writes it to the destination."""
    axis, width = stop.longest_axis, grain(sides.source.dtype.itemsize)
    for part in choice.split(f"{name} ({_in_words(stop)})", grains=choice.slices):
        strips = stop.blocks.strips(axis, width, int(part.start), choice.slices)
        _reach(graph, replace(stop, blocks=strips), sides.source, sides.destination, part.name)


def _in_words(stop: Stop) -> str:
    return f"{'transpose' if stop.turns else 'gather'} {stop.place}"


def _tensor_at(graph: Graph, stop: Stop, sides: Sides) -> Tensor:
    """A tensor for the blocks as they leave a stop."""
    source = sides.source
    tensor = graph.tensor(f"{sides.destination.name} on its way", source.shape, source.dtype)
    graph.map(stop.blocks.regions(tensor, stop.turn.after), stop.blocks.owner)
    return tensor


def _reach(graph: Graph, stop: Stop, here: Tensor, there: Tensor, name: str) -> None:
    """Add the step that brings a tensor to a stop, and turns it there."""
    if not stop.turns:
        graph.copy(here, there, name, method="plain")
        return
    blocks, turn = stop.blocks, stop.turn
    _, rows, columns = turn.sizes(blocks)
    x, out = blocks.regions(here, turn.before), blocks.regions(there, turn.after)
    codelet = TRANSPOSE_A_COPY if here.variable is there.variable else TRANSPOSE
    with graph.compute_set(name) as step:
        step.add(codelet, blocks.owner, x=x, out=out, rows=rows, columns=columns)
