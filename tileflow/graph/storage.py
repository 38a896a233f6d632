"""The half of a graph that holds its tensors and their tile mappings."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tileflow import targets
from tileflow.columns import ceil_div
from tileflow.errors import OutOfTileMemory, TileflowError, size_in_words
from tileflow.graph.labels import storable
from tileflow.graph.layouts import Layout, Placement, Site
from tileflow.graph.mappings import Variable, Zeros
from tileflow.graph.names import Names
from tileflow.graph.replication import Replicas
from tileflow.graph.steps import tile_numbers
from tileflow.graph.tensors import Regions, Tensor, as_shape, one_region, tensor_of
from tileflow.parameters import Range, convert

MAX_ELEMENTS = 2**40
HOPELESS = 2  # times the machine's memory


class DefaultChips(tuple[int, ...]):
    """The chips in use wherever a program names none. Those that `graph.on` names are a tuple."""


class Storage:
    """The base of `Program`, which adds the steps."""

    def __init__(self, target: targets.Target) -> None:
        self.target = target
        # Those in use, which `on` changes for a while.
        self.chips: tuple[int, ...] = DefaultChips(range(target.ipus))
        self.replicas = Replicas(1, target.ipus)
        self.variables: dict[str, Variable] = {}
        self.input_bytes = 0
        self.input_dims: dict[str, tuple[Any, ...]] = {}  # of those that came from xarray
        self._names = Names()

    def tensor(self, name: str, shape: int | Sequence[int], dtype: DTypeLike = "float16") -> Tensor:
        """A new tensor, unwritten and unmapped. A name that is taken gains a number."""
        shape = as_shape(shape)
        if math.prod(shape) > MAX_ELEMENTS:
            raise TileflowError(f"{name!r} has more than 2^40 elements: {list(shape)}")
        dtype = _tile_type(name, dtype)
        unique = self._take_name(str(name))
        self.variables[unique] = Variable(unique, shape, dtype, self, self.chips)
        return tensor_of(self.variables[unique])

    def next_name(self, name: str) -> str:
        """The name that a new tensor would get, if it asked for this one."""
        return self._names.peek(name)

    def input(
        self, name: str, values: Any, *, resident: bool = False, split: bool = False
    ) -> Tensor:
        """A tensor that is on its tiles from the start. `values` is not read until a run.

        It is an array of NumPy, Dask or xarray, whose labels it keeps, or `tileflow.Generated`.
        Its memory is free after its last use, unless it is `resident`, as a network's weights are.
        Every replica gets all of it, or with `split` an equal part of its first axis.
        """
        if hasattr(values, "dims"):
            coords = storable(getattr(values, "coords", {}))
            tensor = self.input(name, values.data, resident=resident, split=split)
            self.input_dims[tensor.name] = values.dims
            return tensor.labelled(values.dims, coords)
        values = as_values(name, values)
        shape = self.replicas.part_shape(name, values.shape) if split else values.shape
        self.expect(math.prod(shape) * np.dtype(values.dtype).itemsize)
        tensor = self.tensor(name, shape, values.dtype)
        tensor.variable.values = values
        tensor.variable.is_resident = convert("resident", resident, bool)
        self.input_bytes += tensor.variable.nbytes
        return tensor

    def zeros(self, name: str, shape: int | Sequence[int], dtype: DTypeLike = "float16") -> Tensor:
        """A resident tensor that starts as zeros, for values that carry over from turn to turn."""
        return self.input(name, Zeros(as_shape(shape), _tile_type(name, dtype)), resident=True)

    def expect(self, nbytes: int) -> None:
        """Refuse now if so many bytes beside the inputs are too far from fitting to be planned."""
        target, nbytes = self.target, (nbytes + self.input_bytes) * self.replicas.count
        if nbytes > max(HOPELESS * target.total_tiles * target.tile_memory, 2**30):
            raise OutOfTileMemory(
                f"the program does not fit: it holds at least {size_in_words(nbytes)}.\n"
                f"Remedy: {targets.shortfall(target, nbytes)}.",
                tile_bytes=target.reserved_memory + ceil_div(nbytes, target.total_tiles),
            )

    def clone(self, name: str, like: Tensor, dtype: DTypeLike | None = None) -> Tensor:
        """A new, unwritten tensor with the shape, the labels and the tile mapping of another."""
        self.variable_of(like)
        tensor = self.tensor(name, like.shape, like.dtype if dtype is None else dtype)
        self.map_like(tensor, like)
        return tensor.labelled_as(like)

    def map(self, part: Tensor | Regions, tile: ArrayLike) -> None:
        """Put a view on a tile, or regions on a tile each. Every element needs exactly one home."""
        variable = self.variable_of(part)
        regions = one_region(part) if isinstance(part, Tensor) else part
        tile = tile_numbers(tile, self.target.total_tiles)
        if len(tile) not in (1, len(regions)):
            raise TileflowError(f"{len(regions):,} regions cannot go to {len(tile):,} tiles")
        variable.map(np.broadcast_to(tile, len(regions)), regions.index)

    def map_linear(self, tensor: Tensor, tiles: int | None = None) -> None:
        """Deal a tensor in even, row-major runs, to at most so many tiles. This is the default."""
        variable = self.variable_of(tensor)
        if tensor.size != variable.size:
            raise TileflowError(f"map all of {tensor.name!r} linearly, not a slice of it")
        most = len(self.chips) * self.target.tiles
        tiles = convert("a count of tiles", tiles, Annotated[int, Range(1, most)] | None)
        layout = Layout.linear(variable.size, variable.dtype.itemsize, tiles or most)
        variable.map(self.site(self.chips).machine_tiles(layout.tile), layout.index)

    def map_blocked(self, tensor: Tensor, grid: Sequence[int]) -> None:
        """Cut each axis into `grid[axis]` even parts, and put the blocks on tiles row by row."""
        self.variable_of(tensor)
        grid, most = as_shape(grid), len(self.chips) * self.target.tiles
        if len(grid) != tensor.ndim or not 0 < math.prod(grid) <= most:
            raise TileflowError(
                f"a grid for {tensor!r} needs {tensor.ndim} counts that multiply to at most "
                f"{most:,} tiles, not {list(grid)}"
            )
        part = np.indices(grid).reshape(len(grid), -1).T
        start = part * tensor.shape // grid
        stop = (part + 1) * tensor.shape // grid
        tile = self.site(self.chips).machine_tiles(np.arange(len(part)))
        self.map(tensor.boxes(start, stop - start), tile)

    def map_like(self, tensor: Tensor, like: Tensor) -> None:
        """Give each element the tile, and the order in memory, that it has in another tensor."""
        self.variable_of(tensor)
        self.variable_of(like)
        tile, _, regions = like.alongside(tensor)
        self.map(regions, tile)

    def site(self, chips: tuple[int, ...]) -> Site:
        """Some of the machine's chips, as the place where a tensor or a step is."""
        return Site(chips, self.target.tiles)

    def settle(self, variable: Variable) -> None:
        """Make a variable's mapping final. It is linear if none was given."""
        if variable.mapped:
            machine = self.site(tuple(range(self.target.ipus)))
            variable.placement = Placement(variable.mapped_layout(), machine)
        else:
            tiles = len(variable.chips) * self.target.tiles
            layout = Layout.linear(variable.size, variable.dtype.itemsize, tiles)
            variable.placement = Placement(layout, self.site(variable.chips))

    def variable_of(self, part: Tensor | Regions) -> Variable:
        """The variable behind a tensor, which must belong to this graph."""
        if not isinstance(part, Tensor | Regions):
            raise TileflowError(f"expected a tensor of this graph, not {type(part).__name__}")
        if part.variable.graph is not self:
            raise TileflowError(f"{part.variable.name!r} belongs to another graph")
        return part.variable

    def _take_name(self, name: str) -> str:
        return self._names.take(name)


def as_values(name: str, values: Any) -> Any:
    """An array of any kind, whose shape is known."""
    if isinstance(values, Tensor):
        raise TileflowError(f"{name!r} needs an array of values, not a tensor")
    try:
        values = values if hasattr(values, "dtype") else np.asarray(values)
    except ValueError as error:
        raise TileflowError(f"{name!r} is not an array: {error}") from None
    if any(math.isnan(size) for size in values.shape):
        raise TileflowError(f"{name!r} has chunks of unknown size: call compute_chunk_sizes()")
    _tile_type(name, values.dtype)
    return values


def _tile_type(name: str, dtype: DTypeLike) -> np.dtype:
    try:
        dtype = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise TileflowError(f"{name!r} needs one of NumPy's types, not {dtype!r}") from None
    if dtype.kind not in "biuf" or dtype.itemsize > 4:
        raise TileflowError(
            f"{name!r} is {dtype}, but tiles hold only float16, float32, bool and integers of "
            "up to 32 bits; convert it with astype"
        )
    return dtype
