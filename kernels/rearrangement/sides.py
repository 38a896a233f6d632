"""The two sides of a copy: whether they need a closer look, and in what shape to take it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tileflow import Graph, Tensor
from tileflow.columns import ceil_div, total
from tileflow.kernels.rearrangement.arrangements import Arrangement
from tileflow.kernels.rearrangement.routes import Router

SMALL_BYTES = 1024  # a copy of no more than this is always plain
LONG_RUN_BYTES = 7  # and so is one whose runs nearly all fill a vector, unless it has too many
MOST_SCATTERING = 2**15  # boxes, beyond which an estimate would take longer than a plain plan
MOST_PIECES = 2**20  # that can be planned quickly, at some 600 bytes of the host's memory each


def is_surely_plain(source: Tensor, destination: Tensor) -> bool:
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
class Sides:
    """The two sides of a copy, in a shape that shows how they lie, and with no axes of size 1."""

    source: Tensor
    destination: Tensor  # with an axis more, in front, if the source is broadcast

    @staticmethod
    def of(source: Tensor, destination: Tensor) -> "Sides":
        copies = destination.shape[: destination.ndim - source.ndim]
        if copies == (1,):
            destination, copies = destination[0], ()
        first_copy = destination[0] if copies else destination
        shape = [size for size in _telling_shape(source, first_copy) if size > 1]
        return Sides(source.reshape(shape), destination.reshape(*copies, *shape))

    @property
    def can_be_blocked(self) -> bool:
        """Whether they have axes to exchange, and mappings that boxes along those describe."""
        is_scattered = (x.scattering() > MOST_SCATTERING for x in (self.source, self.destination))
        return self.source.ndim > 1 and not any(is_scattered)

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
    """The shape in which to look for blocks, which is usually that of the copy itself.

    But `x.reshape(-1)` hides the axes along which `x` was mapped. So if both sides are contiguous
    views, this is the shape of the variable that lies in the shorter runs.
    """
    if all(_contiguous_length(x, range(x.ndim)) == x.size for x in (source, destination)):
        side = min(source, destination, key=Tensor.mean_run)
        if side.size == side.variable.size and len(side.variable.shape) >= side.ndim:
            return side.variable.shape
    return source.shape
