"""A user's one-worker codelet, as a codelet that keeps all six workers of a tile busy.

Each worker's *share* of a tile's elements is a vertex of the user's codelet, and is charged as one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, TileflowError, Vertices
from tileflow.columns import ceil_div, expand, pick, starts, total
from tileflow.kernels.vectors import joined, joined_for_writing
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class _Shares:
    """A row for each worker that has something to do. They count elements, or whole rows."""

    vertex: np.ndarray  # the six-worker one
    worker: np.ndarray
    start: np.ndarray
    length: np.ndarray


@dataclass(frozen=True)
class Sharing:
    """How the fields of a tile's vertex are shared among its workers."""

    inner: Codelet
    # For each field that is cut, the shape of what is counted: () or the (width,) of a row.
    units: tuple[tuple[str, tuple[int, ...]], ...]
    grain: int  # the units that stay together, so that no two workers write to one word

    def codelet(self, copied: tuple[str, ...]) -> Codelet:
        """The six-worker codelet. It reads the fields in `copied` from a copy."""
        inner = self.inner
        return Codelet(
            inner.name,
            self.compute,
            self.cost,
            writes=inner.writes,
            updates=inner.updates,
            gathers=(*inner.gathers, *copied),
            any_order=inner.any_order,
            reference=self.compute_numpy if inner.reference else None,
        )

    def compute(self, vertices: Vertices) -> Cost | None:
        return self._run(self.inner.compute, vertices)

    def compute_numpy(self, vertices: Vertices) -> Cost | None:
        return self._run(self.inner.reference or self.inner.compute, vertices)

    def cost(self, vertices: Vertices) -> Cost:
        shares = self._shares(vertices)
        cost = self.inner.cost(self._inner_vertices(vertices, shares))
        return self._gathered_cost(cost, vertices, shares)

    def _run(self, compute: Callable[[Vertices], Cost | None], vertices: Vertices) -> Cost | None:
        shares = self._shares(vertices)
        with joined_for_writing(vertices, self.inner.writes + self.inner.updates) as prepared:
            inner = self._inner_vertices(prepared, shares)
            measured = compute(
                replace(inner, worker=vertices.worker[shares.vertex] + shares.worker)
            )
        return self._gathered_cost(measured, vertices, shares) if measured else None

    def _shares(self, vertices: Vertices) -> _Shares:
        name, unit = self.units[0]
        count = vertices[name].sizes() // np.prod(unit, dtype=int)
        grains = ceil_div(count, self.grain)
        busy_workers = np.minimum(grains, WORKERS)
        vertex, worker = expand(busy_workers)
        start, stop = (
            np.minimum(nth * grains[vertex] // busy_workers[vertex] * self.grain, count[vertex])
            for nth in (worker, worker + 1)
        )
        return _Shares(vertex, worker, start, stop - start)

    def _inner_vertices(self, vertices: Vertices, shares: _Shares) -> Vertices:
        units, fields = dict(self.units), {}
        for name, field in vertices.fields.items():
            if name in units:
                fields[name] = _cut(field, units[name], shares)
            else:
                fields[name] = _repeated(field, shares.vertex)
        return replace(vertices, tile=vertices.tile[shares.vertex], fields=fields)

    def _gathered_cost(self, cost: Cost, vertices: Vertices, shares: _Shares) -> Cost:
        """The cost of the tiles' vertices, from that of the shares."""
        if np.ndim(cost.slots) > 1:
            raise TileflowError(
                f"spread needs a codelet that runs on one worker, but {self.inner.name} uses six"
            )

        def summed(column: Any) -> np.ndarray:
            by_share = np.broadcast_to(np.ceil(column), shares.vertex.shape)
            return total(shares.vertex, by_share, len(vertices))

        slots = np.zeros((len(vertices), 1, WORKERS))
        slots[shares.vertex, 0, shares.worker] = cost.slots
        busy_workers = summed(1)
        further_launches = (busy_workers - 1) * vertices.target.vertex_cycles
        state_bytes = 4 * len(vertices.fields) if cost.state_bytes is None else cost.state_bytes
        return replace(
            cost,
            slots=slots,
            supervisor_cycles=summed(cost.supervisor_cycles) + further_launches,
            busy_workers=busy_workers,
            flops=summed(cost.flops),
            state_bytes=summed(state_bytes),
            scratch_bytes=summed(cost.scratch_bytes),
        )


def _cut(field: Field, unit: tuple[int, ...], shares: _Shares) -> Field:
    """A field with one region for each share. While a plan costs it, it has no data to join."""
    data, begin = joined(field) if len(field.data) else (field.data, field.offset[field.first[:-1]])
    offset = begin[shares.vertex] + shares.start * np.prod(unit, dtype=int)
    shape = np.column_stack(np.broadcast_arrays(shares.length, *unit))
    return Field(data, offset, shape, np.arange(len(offset) + 1))


def _repeated(field: Any, vertex: np.ndarray) -> Any:
    """A field or a column, with the entries of these vertices."""
    if not isinstance(field, Field):
        return field[vertex]
    counts = np.diff(field.first)
    _, rows = pick(counts, vertex)
    return Field(field.data, field.offset[rows], field.shape[rows], starts(counts[vertex]))
