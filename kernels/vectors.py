"""What the kernels share that run one vertex on each tile, whose workers share its vectors.

A *vector* is the eight bytes that a worker loads at once. A vertex's regions are *joined* when
they follow one another in memory, so that it can treat them as one flat array.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow import Field, Graph, Tensor, Vertices
from tileflow.columns import expand, starts
from tileflow.numerics import WORKERS

VECTOR_BYTES = 8
_OVERLAP_EFFORT = 10_000  # two views that take more work to tell apart count as overlapping


def on_tiles_of(
    graph: Graph, home: Tensor, /, **operands: Tensor
) -> tuple[np.ndarray, dict[str, Any]]:
    """The tiles that hold `home`, and as a field each operand's matching regions on each of them.

    An operand that is still unmapped is put where `home` is.
    """
    tile, _, *regions = home.alongside(*operands.values())
    tiles, counts = np.unique(tile, return_counts=True)
    fields = {}
    for (name, operand), its_regions in zip(operands.items(), regions, strict=True):
        if graph.may_place(operand):
            graph.map(its_regions, tile)
        fields[name] = its_regions.grouped(counts)
    return tiles, fields


def first_placed(graph: Graph, tensors: list[Tensor]) -> Tensor:
    """The first of some tensors that already has a mapping, or if none has, the first of all."""
    return next((tensor for tensor in tensors if not graph.may_place(tensor)), tensors[0])


def shares_elements(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors are views of one variable that have some element in common."""
    if a.variable is not b.variable:
        return False
    # NumPy works this out from the addresses alone, so the array is never read.
    nowhere = np.zeros(1, np.uint8)
    span = as_strided(nowhere, (a.variable.size,), (1,))
    first, second = (as_strided(span[x.offset :], x.shape, x.strides) for x in (a, b))
    return bool(np.may_share_memory(first, second, _OVERLAP_EFFORT))  # type: ignore[arg-type]


def is_overwritten_early(read: Tensor, written: Tensor) -> bool:
    """Whether a pass over `written` may change an element of `read` before it has been read.

    The vertex then needs a copy of that field, which it gets if its codelet `gathers` it.
    """
    views = [(tensor.shape, tensor.strides, tensor.offset) for tensor in (read, written)]
    return views[0] != views[1] and shares_elements(read, written)


def joined(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """Data in which each vertex's regions follow one another, and where each vertex begins.

    It is the field's own data if that is already so, and otherwise a copy that cannot be written.
    """
    if not _is_joined(field):
        field = _packed(field)
        field.data.flags.writeable = False
    return field.data, field.offset[field.first[:-1]]


@contextmanager
def joined_for_writing(vertices: Vertices, names: Iterable[str]) -> Iterator[Vertices]:
    """The vertices with these fields joined. What is written to a copy goes back afterwards."""
    copies = {name: _packed(vertices[name]) for name in names if not _is_joined(vertices[name])}
    yield replace(vertices, fields={**vertices.fields, **copies})
    for name, copy in copies.items():
        field = vertices[name]
        regions = np.split(copy.data, copy.offset[1:])
        for offset, region in zip(field.offset, regions, strict=True):
            field.data[offset : offset + len(region)] = region


def writes_joined(compute: Callable[[Vertices], None]) -> Callable[[Vertices], None]:
    """Let a codelet write to its field `out` through `joined`, wherever those regions lie."""

    @wraps(compute)
    def wrapped(vertices: Vertices) -> None:
        with joined_for_writing(vertices, ["out"]) as prepared:
            compute(prepared)

    return wrapped


def _is_joined(field: Field) -> bool:
    """It is so if packing the regions would move all those of a vertex by the same distance."""
    vertex, _ = expand(np.diff(field.first))
    distance = field.offset - starts(field.shape.prod(axis=1))[:-1]
    return bool((distance == distance[field.first[vertex]]).all())


def _packed(field: Field) -> Field:
    """A copy of a field, with its regions back to back."""
    sizes = field.shape.prod(axis=1)
    places = zip(field.offset, sizes, strict=True)
    regions = [field.data[offset : offset + size] for offset, size in places]
    return Field(np.concatenate(regions), starts(sizes)[:-1], field.shape, field.first)


def dealt(count: Any) -> np.ndarray:
    """How many of `count` items each worker gets when they take turns: [..., 6]."""
    return (np.asarray(count)[..., None] + WORKERS - 1 - np.arange(WORKERS)) // WORKERS


def has_tail(vectors: Any) -> np.ndarray:
    """Whether each worker [..., 6] is the one whose turn comes after so many whole vectors."""
    return np.arange(WORKERS) == np.asarray(vectors)[..., None] % WORKERS


def by_worker(values: np.ndarray, lanes: int = 4) -> list[np.ndarray]:
    """The indices of each worker's elements, when they take vectors of `lanes` in turn."""
    owner = np.arange(len(values)) // lanes % WORKERS
    return [np.flatnonzero(owner == worker) for worker in range(WORKERS)]
