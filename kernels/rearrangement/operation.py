"""The candidates and the steps of a copy that may be rearranged.

`routes.py` says what routes, stops and turns are. A candidate's option `route` is its number among
those, and `PLAIN` is the plain copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tileflow import Candidates, Choice, Estimate, Graph, Tensor
from tileflow.columns import ceil_div, total
from tileflow.kernels.rearrangement.arithmetic import TRANSPOSE, TRANSPOSE_A_COPY
from tileflow.kernels.rearrangement.arrangements import Arrangement
from tileflow.kernels.rearrangement.estimates import Estimator
from tileflow.kernels.rearrangement.routes import Router, Stop

PLAIN = 0
SMALL_BYTES = 1024  # a copy of no more than this is always plain
LONG_RUN_BYTES = 7  # and so is one whose runs nearly all fill a vector, unless it has too many
# Planning takes some 400 bytes of the host's memory for each piece. A route with more pieces than
# this, and several times as many as another, is taken only if the program fits in no other way.
MOST_PIECES, MOST_PIECES_RATIO = 2**20, 3
MARGIN = 1.1  # by which a route must beat the plain copy, since the estimates are rough
CODE_CYCLES = 0.1  # that a byte of a route's code counts for, since it stays in memory for good


def candidates(graph: Graph, source: Tensor, destination: Tensor) -> Candidates | None:
    """The routes of a copy, or None if the plain one is surely the best."""
    if _is_surely_plain(source, destination):
        return None
    sides = _Sides.of(source, destination)
    if sides.source.ndim < 2:
        return None
    router = sides.router(graph)
    estimator = Estimator(router, sides.copies_on_a_tile(router.destination))
    costs = [estimator.cost(route) for route in router.routes()]
    plain, *others = costs
    ranked = [plain.cycles, *(MARGIN * x.cycles + CODE_CYCLES * x.held_bytes for x in others)]
    pieces = np.array([each.pieces for each in costs])
    return Candidates(
        options={"route": np.arange(len(costs))},
        main=Estimate(
            compute_cycles=np.array(ranked),
            temporary_bytes=np.array([each.temporary_bytes for each in costs]),
        ),
        held_bytes=np.array([each.held_bytes for each in costs]),
        within_limits=pieces <= max(MOST_PIECES, MOST_PIECES_RATIO * pieces.min()),
    )


def lies_across(graph: Graph, operand: Tensor, home: Tensor) -> bool:
    """Whether a plain exchange is not the fastest way to bring an operand to another's mapping."""
    routes = candidates(graph, operand, home)
    return routes is not None and np.argmin(routes.main.compute_cycles) != PLAIN


def emit(graph: Graph, choice: Choice, source: Tensor, destination: Tensor, name: str) -> None:
    """Add the steps of a route. All have `name`, and those of the stops say more in brackets."""
    if choice["route"] == PLAIN:
        graph.copy(source, destination, name, method="plain")
        return
    sides = _Sides.of(source, destination)
    (route,) = islice(sides.router(graph).routes(), choice["route"], choice["route"] + 1)
    here = sides.source
    for stop in route:
        there = sides.destination if stop.destination else _tensor_at(graph, stop, sides)
        _reach(graph, stop, here, there, f"{name} ({_in_words(stop)})")
        here = there
    if here is not sides.destination:
        graph.copy(here, sides.destination, name, method="plain")


def _in_words(stop: Stop) -> str:
    return f"{'transpose' if stop.turns else 'gather'} {stop.place}"


def _tensor_at(graph: Graph, stop: Stop, sides: "_Sides") -> Tensor:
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


def _is_surely_plain(source: Tensor, destination: Tensor) -> bool:
    """A test that costs almost nothing, and that most copies pass.

    Runs end where either mapping leaves row-major order, and where the views permute the axes.
    """
    itemsize = source.dtype.itemsize
    if source.size * itemsize <= SMALL_BYTES or not destination.size:
        return True
    first_copy = destination[0] if destination.ndim > source.ndim else destination
    if source.lies_like(first_copy):
        return True
    lengths = [source.mean_run(), first_copy.mean_run()]
    if (axes := _axes_by_stride(source)) != _axes_by_stride(first_copy):
        lengths.append(min(_contiguous_length(side, axes) for side in (source, first_copy)))
    runs = sum(source.size / length for length in lengths)
    return min(lengths) * itemsize >= LONG_RUN_BYTES and runs <= MOST_PIECES


def _axes_by_stride(tensor: Tensor) -> list[int]:
    """Those that have more than one index, from the outermost in the variable."""
    axes = (axis for axis, size in enumerate(tensor.shape) if size > 1)
    return sorted(axes, key=lambda axis: -abs(tensor.strides[axis]))


def _contiguous_length(tensor: Tensor, axes: Sequence[int]) -> int:
    """How many elements follow one another in the variable, if the axes are walked in an order."""
    length = 1
    for axis in reversed(axes):
        if tensor.shape[axis] > 1 and tensor.strides[axis] != length:
            break
        length *= tensor.shape[axis]
    return length


@dataclass(frozen=True)
class _Sides:
    """The two sides of a copy, in a shape that shows how they lie, and with no axes of size 1."""

    source: Tensor
    destination: Tensor  # with an axis more, in front, if the source is broadcast

    @staticmethod
    def of(source: Tensor, destination: Tensor) -> "_Sides":
        copies = destination.shape[: destination.ndim - source.ndim]
        if copies == (1,):
            destination, copies = destination[0], ()
        first_copy = destination[0] if copies else destination
        shape = [size for size in _telling_shape(source, first_copy) if size > 1]
        return _Sides(source.reshape(shape), destination.reshape(*copies, *shape))

    @property
    def is_broadcast(self) -> bool:
        return self.destination.ndim > self.source.ndim

    def router(self, graph: Graph) -> Router:
        first_copy = self.destination[0] if self.is_broadcast else self.destination
        source, destination = map(Arrangement.of_tensor, (self.source, first_copy))
        itemsize = self.source.dtype.itemsize
        return Router(graph.target, itemsize, source, destination, self.is_broadcast)

    def copies_on_a_tile(self, first_copy: Arrangement) -> int:
        """How many times as much the fullest tile holds of all the copies as of the first."""
        if not self.is_broadcast:
            return 1
        tile, _, shape = self.destination.homes()
        fullest = total(tile, shape.prod(axis=1), tile.max() + 1).max()
        return int(ceil_div(fullest, first_copy.fullest))


def _telling_shape(source: Tensor, destination: Tensor) -> tuple[int, ...]:
    """A reshape can hide the axes of a mapping, so take the variable's shape where it is a view.

    Of the two variables, the one that lies in shorter runs has more to hide.
    """
    if all(_contiguous_length(x, range(x.ndim)) == x.size for x in (source, destination)):
        side = min(source, destination, key=Tensor.mean_run)
        if side.size == side.variable.size and len(side.variable.shape) >= side.ndim:
            return side.variable.shape
    return source.shape
