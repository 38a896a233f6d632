"""Tensors: strided views of variables, and lists of their regions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

import tileflow
from tileflow.columns import starts
from tileflow.errors import TileflowError, size_in_words
from tileflow.graph.boxes import Boxes, simplify
from tileflow.graph.labels import check_aligned
from tileflow.graph.mappings import Variable
from tileflow.graph.operators import Operators
from tileflow.graph.overlaps import cut
from tileflow.graph.stored_boxes import StoredBoxes
from tileflow.markup import table


@dataclass(frozen=True, eq=False)
class Regions:
    """Many boxes of one tensor, for mapping them or adding vertices in bulk."""

    variable: Variable
    index: Boxes
    first: np.ndarray | None = None  # [vertices + 1]: each vertex's first region; None for one each

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> "Regions":
        """The regions that an index array or a slice picks."""
        return Regions(self.variable, self.index[rows])

    def with_axes(self, axes: np.ndarray) -> "Regions":
        """The same regions, each with its axes in the order of its row of `axes`."""
        index = self.index
        shape, strides = (np.take_along_axis(x, axes, axis=1) for x in (index.shape, index.strides))
        return replace(self, index=Boxes(index.offset, shape, strides))

    def grouped(self, counts: ArrayLike) -> "Regions":
        """As a field of which vertex `k` gets the next `counts[k]` regions."""
        counts = whole_numbers("counts", counts)
        if counts.ndim != 1 or counts.sum() != len(self) or (counts < 0).any():
            raise TileflowError(f"the counts must add up to the {len(self):,} regions")
        return replace(self, first=starts(counts))


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Operators):
    """A view of a variable. Slicing and `transpose` are free and move nothing."""

    variable: Variable
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    offset: int = 0
    dims: tuple[str, ...] | None = None  # the labels that it has as an output
    coords: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Tensor '{self.name}' {self.dtype} {list(self.shape)}>"

    def _repr_html_(self) -> str:
        sizes = [f"{size:,}" for size in self.shape]
        named = map(": ".join, zip(self.dims, sizes, strict=True)) if self.dims else sizes
        rows = {
            "shape": f"({', '.join(named)})",
            "type": f"{self.dtype}, {size_in_words(self.size * self.dtype.itemsize)}",
            "mapping": self._mapping_in_words(),
        }
        is_variable = self.shape == self.variable.shape and is_whole(self)
        return table(f"{'Tensor' if is_variable else 'View of'} {self.name}", rows.items())

    def _mapping_in_words(self) -> str:
        """Looking must not make the mapping final."""
        variable = self.variable
        if variable.mapped:
            tile = np.concatenate([tile for tile, _ in variable.mapped])
        elif variable.placement:
            tile = variable.layout.tile
        else:
            return "the default" if variable.first_use is None else "chosen when it is planned"
        return f"on {len(np.unique(tile)):,} of {variable.graph.target.total_tiles:,} tiles"

    @property
    def name(self) -> str:
        """The name of the variable that this is a view of."""
        return self.variable.name

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements."""
        return self.variable.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> "Tensor":
        """A view with the axes in reverse order."""
        return self.transpose()

    def __getitem__(self, key: Any) -> "Tensor":
        """Index with integers, slices, `...` and None, as in NumPy."""
        key = key if isinstance(key, tuple) else (key,)
        if not all(map(_gives_a_view, key)):
            raise TileflowError(f"{self!r} takes only integers and slices as indices")
        return self._view(lambda array: array[key if ... in key else (*key, ...)])

    def __setitem__(self, key: Any, value: "Tensor | float") -> None:
        """Add a step that copies a tensor to a slice of this one, or fills it with a number."""
        part, graph = self[key], self.variable.graph
        if not isinstance(value, Tensor) or (
            value.size == 1 and (part.size, part.dtype) != (1, value.dtype)
        ):
            tileflow.kernels.fill(graph, part, value)
        elif not value._is_same_view(part):  # as it is at the end of `x[0] += 1`
            graph.copy(value.reshape(part.shape) if value.size == part.size == 1 else value, part)

    def transpose(self, *axes: int) -> "Tensor":
        """The axes in another order, reversed by default."""
        return self._view(lambda array: array.transpose(*axes))

    def reshape(self, *shape: Any) -> "Tensor":
        """Another shape. As in NumPy, it is a view if it can be, and otherwise a copy."""
        try:
            return self._view(lambda array: array.reshape(*shape, copy=False))
        except TileflowError:
            packed = replace(self, strides=_row_major(self.shape))
            reshaped = packed._view(lambda array: array.reshape(*shape, copy=False))
        graph = self.variable.graph
        rearranged = graph.clone(f"{self.name} rearranged", self)
        graph.copy(self, rearranged, method="plain")  # a clone has the same tiles and order
        return rearranged.reshape(reshaped.shape)

    def labelled(
        self, dims: Sequence[Any], coords: Mapping[str, Any] | None = None, **attrs: Any
    ) -> "Tensor":
        """This tensor, with the xarray dimensions, coordinates and attributes of it as an output.

        Its views have none. Coordinates along other dimensions go to the group of outputs.
        """
        if len(dims) != self.ndim or len(set(dims)) != self.ndim:
            raise TileflowError(f"{self!r} needs {self.ndim} dimension names, not {list(dims)}")
        coords = {
            name: value if isinstance(value, tuple) else ((name,)[: np.ndim(value)], value)
            for name, value in (coords or {}).items()
        }
        return replace(self, dims=tuple(map(str, dims)), coords=coords, attrs=attrs)

    def labelled_as(self, other: "Tensor") -> "Tensor":
        """This tensor, with the labels of another."""
        return replace(self, dims=other.dims, coords=other.coords, attrs=other.attrs)

    def coords_along(self, *axes: int) -> dict[str, Any]:
        """The coordinates that vary along no other axes."""
        dims = {self.dims[axis] for axis in axes} if self.dims else set()
        return {k: v for k, v in self.coords.items() if {*np.atleast_1d(v[0])} <= dims}

    def boxes(self, start: ArrayLike, shape: ArrayLike) -> Regions:
        """Many slices at once, from their first indices and shapes, [regions, ndim] or [ndim]."""
        columns = [np.atleast_2d(whole_numbers("boxes", x)) for x in (start, shape)]
        if any(x.shape[1:] != (self.ndim,) for x in columns):
            raise TileflowError(f"a box of {self!r} needs {self.ndim} starts and sizes")
        start, shape = (np.array(x) for x in np.broadcast_arrays(*columns))
        if (outside := (start < 0) | (shape < 0) | (start + shape > self.shape)).any():
            k = outside.any(axis=1).argmax()
            raise TileflowError(f"the box of shape {shape[k]} at {start[k]} is outside {self!r}")
        strides = np.array(self.strides, np.int64)
        index = Boxes(self.offset + start @ strides, shape, np.tile(strides, (len(shape), 1)))
        return Regions(self.variable, index)

    def alongside(self, *others: "Tensor") -> tuple[Any, ...]:
        """This tensor's regions in the order of their tiles and memory, for elementwise work.

        Returns each region's tile, the regions, and the same elements of each of `others`.
        """
        for other in others:
            if other.shape != self.shape:
                raise TileflowError(f"{self!r} and {other!r} must have the same shape")
            check_aligned(self, other)
        tensors, (tile, places) = (self, *others), self._places()
        if all(tensor._is_contiguous() for tensor in tensors):
            regions = (Regions(t.variable, places.at(places.offset + t.offset)) for t in tensors)
            return tile, *regions
        tile, start, shape, axes = self.homes_by_address()
        return tile, *(tensor.boxes(start, shape).with_axes(axes) for tensor in tensors)

    def homes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where the elements live: the tile, start and shape of each box, in order of tile."""
        tile, places = self._places()
        (places,) = simplify(places)
        cells = cut(places, places, self._frame())
        start, last = (
            np.array(np.unravel_index(index, self.shape or 1)).T[:, : self.ndim]
            for index in (cells.at.offset, cells.at.last)
        )
        return tile[cells.box], start, last + 1 - start

    def homes_by_address(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Boxes as `homes` gives them, but cut, joined and ordered as they lie in memory.

        The fourth column has each box's axes, from the outermost in memory to the innermost.
        """
        tile, places = self._places()
        addresses = Boxes.packed(starts(places.size)[:-1], places.shape)
        places, addresses = simplify(places, addresses)
        frame = self._frame()
        cells = cut(places, addresses, frame)
        level = np.searchsorted(-frame, np.negative(_row_major(self.shape)))
        is_long = np.greater(self.shape, 1)
        start = np.where(is_long, cells.low[:, level], 0)
        shape = np.where(is_long, cells.at.shape[:, level], 1)
        distance = np.abs(cells.at.strides[:, level])
        order = np.argsort(cells.at.offset)
        stored = StoredBoxes.of(tile[cells.box[order]], start[order], shape[order], distance[order])
        boxes = stored.joined()
        return boxes.tile, boxes.start, boxes.shape, boxes.axes

    def addresses(self, indices: ArrayLike) -> np.ndarray:
        """Where some elements [elements, ndim] lie on their tiles, from the variable's start."""
        layout, offset = self.variable.layout, self.boxes(indices, [1] * self.ndim).index.offset
        pieces = layout.find(Boxes.packed(offset, np.ones((len(offset), 1), np.int64)))
        first_home = np.searchsorted(layout.tile, layout.tile[pieces.b])
        return np.asarray(pieces.at_b.offset - layout.address.offset[first_home])

    def mean_run(self) -> float:
        """How many of its variable's elements lie in row-major order in memory, on average."""
        return self.variable.layout.mean_run

    def scattering(self) -> int:
        """About how many more boxes `homes` would give than described its variable's mapping.

        A home that strides along none of the axes, as in a cyclic mapping, falls into many.
        """
        index = self.variable.layout.index
        strides = (*self.strides, *_row_major(self.variable.shape))
        is_along_an_axis = np.isin(np.abs(index.strides), np.abs([1, *strides]))
        boxes = np.where(is_along_an_axis, 1, index.shape).prod(axis=1)
        return int((boxes - 1).sum()) * self.size // max(1, self.variable.size)

    def lies_like(self, other: "Tensor") -> bool:
        """Whether two tensors are equal views of variables that have equal tile mappings."""
        mine, its = ((x.variable.layout, x.shape, x.strides, x.offset) for x in (self, other))
        return mine == its

    def regions(self) -> Iterator[tuple[int, tuple[slice, ...]]]:
        """Each tile, with a slice of this tensor that lives on it. A tile may hold several."""
        tile, start, shape = self.homes()
        for k, low, high in zip(tile.tolist(), start.tolist(), (start + shape).tolist()):  # noqa: B905
            yield k, tuple(map(slice, low, high))

    def _places(self) -> tuple[np.ndarray, Boxes]:
        """The tile and the row-major places in this view of each piece, in order of address."""
        layout = self.variable.layout
        pieces = layout.find(one_region(self).index)
        order = np.argsort(pieces.at_b.offset, kind="stable")
        return layout.tile[pieces.b[order]], simplify(pieces.at_b[order], pieces.at_a[order])[1]

    def _frame(self) -> np.ndarray:
        """The distinct row-major strides of its shape, in descending order."""
        return np.array(sorted({1, *_row_major(self.shape)} - {0}, reverse=True))

    def _is_same_view(self, other: "Tensor") -> bool:
        mine, its = ((x.variable, x.shape, x.strides, x.offset) for x in (self, other))
        return mine == its

    def _is_contiguous(self) -> bool:
        return bool(as_strided(_NOWHERE, self.shape, self.strides).flags.c_contiguous)

    def _view(self, operation: Any) -> "Tensor":
        """Let NumPy work out a view, on an array of bytes that is never read."""
        before = as_strided(_NOWHERE, self.shape, self.strides, writeable=False)
        try:
            after = operation(before)
        except (IndexError, TypeError, ValueError) as error:
            raise TileflowError(f"no such view of {self!r}: {error}") from None
        offset = self.offset + after.ctypes.data - before.ctypes.data
        return Tensor(self.variable, after.shape, after.strides, offset)


_NOWHERE = np.zeros(1, np.uint8)


def _gives_a_view(index: Any) -> bool:
    """To NumPy, True and False are masks, although Python counts them as integers."""
    is_integer = isinstance(index, int | np.integer) and not isinstance(index, bool)
    return is_integer or index is None or index is ... or isinstance(index, slice)


def tensor_of(variable: Variable) -> Tensor:
    return Tensor(variable, variable.shape, _row_major(variable.shape))


def is_whole(tensor: Tensor) -> bool:
    """Whether a tensor is all of its variable, in row-major order, in any shape."""
    if tensor.size != tensor.variable.size:
        return False
    axes = zip(tensor.shape, tensor.strides, _row_major(tensor.shape), strict=True)
    return all(size <= 1 or stride == packed for size, stride, packed in axes)


def one_region(tensor: Tensor) -> Regions:
    shape, strides = (np.array([x], np.int64) for x in (tensor.shape, tensor.strides))
    return Regions(tensor.variable, Boxes(np.array([tensor.offset]), shape, strides))


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole_numbers(name: str, values: ArrayLike) -> np.ndarray:
    if isinstance(values, Tensor | Regions):
        raise TileflowError(f"{name} must be whole numbers, not a tensor")
    values = np.asarray(values)
    if values.size and values.dtype.kind not in "iu":
        raise TileflowError(f"{name} must be whole numbers, not {values.dtype}")
    return values.astype(np.int64)


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(whole_numbers("a shape", shape).ravel().tolist())
    if min(sizes, default=0) < 0:
        raise TileflowError(f"a shape cannot be negative: {list(sizes)}")
    return sizes
