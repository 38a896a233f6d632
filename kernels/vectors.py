"""What the elementwise kernels share: one vertex on each tile, whose workers share its vectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from tileflow import Field, Graph, Tensor, Vertices
from tileflow.columns import expand, starts
from tileflow.numerics import WORKERS

VECTOR_BYTES = 8


def on_tiles_of(
    graph: Graph, home: Tensor, **operands: Tensor
) -> tuple[np.ndarray, dict[str, Any]]:
    """The tiles that hold `home`, and as a field each operand's matching regions on each of them.

    An operand that is still unmapped is put where `home` is.
    """
    tile, _, *regions = home.alongside(*operands.values())
    for operand, part in zip(operands.values(), regions, strict=True):
        if graph.may_place(operand):
            graph.map(part, tile)
    tiles, counts = np.unique(tile, return_counts=True)
    return tiles, {name: r.grouped(counts) for name, r in zip(operands, regions, strict=True)}


def joined(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """Data in which each vertex's regions follow one another, and where each vertex begins.

    It is the field's own data if that is already so, and otherwise a copy that cannot be written.
    """
    if not _is_joined(field):
        field = _packed(field)
        field.data.flags.writeable = False
    return field.data, field.offset[field.first[:-1]]


def writes_joined(compute: Callable[[Vertices], None]) -> Callable[[Vertices], None]:
    """Let a codelet write to its field `out` through `joined`, wherever those regions lie."""

    @wraps(compute)
    def wrapped(vertices: Vertices) -> None:
        out = vertices["out"]
        if _is_joined(out):
            compute(vertices)
            return
        packed = _packed(out)
        compute(replace(vertices, fields={**vertices.fields, "out": packed}))
        for home, part in zip(out.offset, np.split(packed.data, packed.offset[1:]), strict=True):
            out.data[home : home + len(part)] = part

    return wrapped


def _is_joined(field: Field) -> bool:
    vertex, _ = expand(np.diff(field.first))
    shift = field.offset - starts(field.shape.prod(axis=1))[:-1]
    return bool((shift == shift[field.first[vertex]]).all())


def _packed(field: Field) -> Field:
    """A copy of a field, with its regions back to back."""
    size = field.shape.prod(axis=1)
    parts = [field.data[at : at + n] for at, n in zip(field.offset, size, strict=True)]
    return Field(np.concatenate(parts), starts(size)[:-1], field.shape, field.first)


def dealt(count: Any) -> np.ndarray:
    """How many of `count` items each worker gets when they take turns: [..., 6]."""
    return (np.asarray(count)[..., None] + WORKERS - 1 - np.arange(WORKERS)) // WORKERS


def has_tail(vectors: Any) -> np.ndarray:
    """Whether each worker [..., 6] is the one whose turn comes after so many whole vectors."""
    return np.arange(WORKERS) == np.asarray(vectors)[..., None] % WORKERS


def by_worker(values: np.ndarray, lanes: int = 4) -> list[np.ndarray]:
    """Each worker's elements, when they take vectors of `lanes` in turn."""
    worker = np.arange(len(values)) // lanes % WORKERS
    return [np.flatnonzero(worker == w) for w in range(WORKERS)]
