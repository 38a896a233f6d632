"""A workload's inputs: the user's arrays, checked and cast, or random ones."""

import zlib
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import ndtri

from tileflow import Generated, Graph, Tensor, TileflowError
from tileflow.casting import as_array, cast
from tileflow.numerics.hashing import random_words

DEFAULT_SIZE = 2**16


def normal(graph: Graph, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Generated:
    """Standard normal values, each of which depends only on the seed, the name and its index."""
    seed, modifier = np.uint64(graph.seed), np.uint64(zlib.crc32(name.encode()) << 32)
    return Generated(shape, np.dtype(dtype), partial(_normal_at, seed, modifier))


def _normal_at(seed: np.uint64, modifier: np.uint64, index: np.ndarray) -> np.ndarray:
    """The top 16 bits pick one of as many equally likely intervals, and the next a point in it."""
    quarters = random_words(index, seed, modifier).view(np.uint16)
    interval, point = quarters[3::4], quarters[2::4]
    edges, spacing = _intervals()
    return edges.take(interval) + spacing.take(interval) * point


@cache
def _intervals() -> tuple[np.ndarray, np.ndarray]:
    """The edges of the equally likely intervals, and the spacing of the points in each."""
    edges = ndtri(np.linspace(2**-19, 1 - 2**-19, 2**16 + 1)).astype(np.float32)
    return edges, np.diff(edges) / 2**16


def agreed(name: str, default: int, given: int | None, axis: int, **arrays: Any) -> int:
    """A size, from its parameter or from an axis of the inputs. All that give it must agree."""
    sizes = {f"in {source}": a.shape[axis] for source, a in arrays.items() if a is not None}
    if given is not None:
        sizes["as a parameter"] = given
    if len(set(sizes.values())) > 1:
        claims = ", ".join(f"{size} {source}" for source, size in sizes.items())
        raise TileflowError(f"the shapes do not match: {name} is {claims}")
    return next(iter(sizes.values()), default)


def check_summed(**sides: tuple[Any, int]) -> None:
    """A product sums an axis of each of two matrices by position, so their labels must agree.

    Each keyword is an input's name, with its values and the axis that is summed.
    """
    names = " and ".join(sides)
    (a, a_axis), (b, b_axis) = sides.values()
    if not (hasattr(a, "dims") and hasattr(b, "dims")):
        return
    dim, other = a.dims[a_axis], b.dims[b_axis]
    shared = set(a.dims) & set(b.dims)
    if dim != other and shared in ({dim}, {other}):
        raise TileflowError(
            f"{names} are {a.dims} and {b.dims}, so {dim} would meet {other}: transpose one"
        )
    both_labelled = dim == other and dim in a.coords and dim in b.coords
    if both_labelled and not a[dim].variable.equals(b[dim].variable):
        raise TileflowError(f"{names} have other labels along {dim}: align them first")


def native_dtype(values: Any) -> Any:
    """The tile's type for an input that is not told one: half, unless it has wider floats."""
    dtype = np.dtype("float16") if values is None else as_array("x", values).dtype
    return "float32" if dtype.kind == "f" and dtype.itemsize > 2 else "float16"


def all_or_none(**arrays: Any) -> None:
    """Refuse inputs that belong together, if only some of them are given."""
    missing = [name for name, array in arrays.items() if array is None]
    if 0 < len(missing) < len(arrays):
        raise TileflowError(f"the input {missing[0]} is missing: give {' and '.join(arrays)}")


def given_input(graph: Graph, name: str, array: Any, shape: Any, dtype: DTypeLike) -> Tensor:
    """An input from an array, as the tile's type, or without one a random input of this shape."""
    values = normal(graph, name, shape, dtype) if array is None else cast(name, array, dtype)
    return graph.input(name, values)


def tiles_in_use(graph: Graph) -> int:
    """The machine's tiles, without those of any chips that `parallel=auto` leaves idle."""
    return len(graph.chips) * graph.target.tiles


def given_or_random(
    graph: Graph, dtype: str, size: int | None, tiles: int | None, **arrays: Any
) -> list[Tensor]:
    """An elementwise workload's inputs, of one shape. Random ones are vectors of `size`."""
    all_or_none(**arrays)
    tensors = []
    for name, values in arrays.items():
        array = None if values is None else as_array(name, values)
        tensors.append(given_input(graph, name, array, (size or DEFAULT_SIZE,), dtype))
        if tiles:
            graph.map_linear(tensors[-1], min(tiles, tiles_in_use(graph)))
        if size not in (None, tensors[-1].size):
            raise TileflowError(f"size is {size}, but {name} has {tensors[-1].size} elements")
    return tensors
