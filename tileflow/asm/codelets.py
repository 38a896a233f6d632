"""Assembly as a codelet, which a simulated tile runs for each vertex."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from tileflow.asm import machine
from tileflow.asm.assembler import Program
from tileflow.asm.tiles import LIMIT, Tile, Vertex, Workers, pack
from tileflow.columns import starts
from tileflow.errors import TileflowError
from tileflow.graph.codelets import Codelet, Cost, Field, Names, Vertices, as_names, failure
from tileflow.graph.functions import Formula, blanks, evaluate, planning, vertex_fields
from tileflow.numerics import WORKERS
from tileflow.parameters import Size, convert


class Pointer(int):
    """The address of a field on its tile, with its `shape` and `size`. Its regions follow one
    another there, and `regions` has a pointer to each."""

    shape: tuple[int, ...]
    size: int
    regions: list["Pointer"]

    @staticmethod
    def to(address: int, array: np.ndarray) -> "Pointer":
        pointer = Pointer(address)
        pointer.shape, pointer.size, pointer.regions = array.shape, array.size, [pointer]
        return pointer


def codelet(
    program: Program,
    entry: str,
    vertex: Callable[..., Vertex],
    *,
    writes: Names = (),
    updates: Names = (),
    gathers: Names = (),
    apart: Names = (),
    interleaved: Names = (),
    workers: int = WORKERS,
    slots: Formula | None = None,
    flops: Formula = 0,
    limit: int = LIMIT,
) -> Codelet:
    """A codelet that runs from the label `entry`, on the supervisor, six workers or one.

    `vertex` takes the fields, with pointers for tensors and tables, and returns the vertex state.
    The regions of a field in `gathers` are joined along their last axis. `apart` and `interleaved`
    name fields to place as `Tile.put` does. Cycles are measured as it runs; for a plan to know
    them, give `slots`, the slowest worker's. That and `flops` are as for `tileflow.codelet`.
    """
    if not isinstance(program, Program):
        raise TileflowError(f"a codelet needs a program from `assemble`, not {program!r}")
    if not callable(vertex):
        raise TileflowError(f"vertex must be a function that returns the state, not {vertex!r}")
    for name, formula in ("slots", 0 if slots is None else slots), ("flops", flops):
        if not callable(formula) and not isinstance(formula, Real | np.ndarray):
            raise TileflowError(f"{name} must be a number or a function, not {formula!r}")
    workers, limit = convert("workers", workers, Workers), convert("limit", limit, Size)
    is_alone = not program.is_supervisor(program.address(entry)) and workers == 1
    writes, updates, gathers, apart, interleaved = roles = [
        _field_names(role) for role in (writes, updates, gathers, apart, interleaved)
    ]
    if stray := set(chain(*roles)) - inspect.signature(vertex).parameters.keys():
        raise TileflowError(f"the vertex of {entry} has no field {min(stray)!r}")
    if {*gathers} & {*writes, *updates}:
        raise TileflowError("a field that is gathered cannot be written")
    adapter = _Adapter(
        program, entry, vertex, writes + updates, gathers, apart, interleaved, workers, is_alone,
        slots, flops, limit,
    )  # fmt: skip
    return Codelet(entry, adapter.compute, adapter.cost, writes, updates, gathers)


def _field_names(given: Names) -> tuple[str, ...]:
    names = as_names(given) if isinstance(given, Iterable) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise TileflowError(f"fields are named by a string or a list of strings, not {given!r}")
    return names


@dataclass(eq=False)
class _Adapter:
    program: Program
    entry: str
    vertex: Callable[..., Vertex]
    written: tuple[str, ...]
    gathers: tuple[str, ...]
    apart: tuple[str, ...]
    interleaved: tuple[str, ...]
    workers: int
    is_alone: bool  # it shares the tile with other one-worker vertices
    slots: Formula | None
    flops: Formula
    limit: int

    def compute(self, vertices: Vertices) -> Cost:
        slots = np.zeros((len(vertices), WORKERS), np.int64)
        cycles = np.zeros(len(vertices), np.int64)
        for k in range(len(vertices)):
            tile, first = Tile(self.program), vertices.worker[k]
            state = vertices.workers[first : first + (1 if self.is_alone else WORKERS)]
            tile.workers[: len(state)] = state
            try:
                fields = self._placed(vertices, k, tile.put)
                vertex = self.vertex(**fields)
                launch = tile.launch(self.entry, vertex, self.workers, limit=self.limit)
            except Exception as error:
                raise failure(error, self.entry, vertices, k) from error
            state[:], cycles[k] = tile.workers[: len(state)], launch.cycles
            np.add.at(slots[k], launch.workers, launch.slots)
            for name in self.written:
                for array, at in zip(vertices[name].arrays(k), fields[name].regions, strict=True):
                    array[...] = tile.get(at, array.dtype, array.shape)
        if self.is_alone:
            return Cost(cycles // WORKERS, counted=True)
        spare = np.maximum(cycles - WORKERS * slots.max(axis=1), 0)
        return Cost(slots[:, None], spare, np.count_nonzero(slots, axis=1), counted=True)

    def cost(self, vertices: Vertices) -> Cost:
        if vertices.target.generation != self.program.generation:
            raise TileflowError(f"{self.entry} was not assembled for the {vertices.target.name}")
        with planning(self.entry, vertices):
            fields = [vertex_fields(vertices, k, blanks) for k in range(len(vertices))]
            slots = np.asarray(evaluate(self.slots or 0, fields), float)
            flops = evaluate(self.flops, fields)
            state_bytes = [self._state_bytes(vertices, k) for k in range(len(vertices))]
        footprint = len(self.program.image) + self.program.stacks.nbytes
        busy = np.arange(WORKERS) < self.workers
        return Cost(
            slots if self.is_alone else np.reshape(slots, (-1, 1, 1)) * busy,
            busy_workers=self.workers,
            flops=flops,
            state_bytes=state_bytes,
            scratch_bytes=max(0, footprint - vertices.target.reserved_memory),
            known=self.slots is not None,
        )

    def _placed(self, vertices: Vertices, k: int, put: Callable[..., int]) -> dict[str, Any]:
        """One vertex's fields, with tensors and tables put in memory. A plan's have no values."""
        fields = vertex_fields(vertices, k, blanks)
        for name, field in vertices.fields.items():
            if not isinstance(field, Field):
                continue
            arrays = field.arrays(k) if len(field.data) else blanks(field, k)
            if name in self.gathers:
                arrays = [np.concatenate(arrays, axis=-1)]
            is_single = len(arrays) == 1
            whole = arrays[0] if is_single else np.concatenate([field.data[:0], *arrays], axis=None)
            address = put(whole, apart=name in self.apart, interleaved=name in self.interleaved)
            offsets = starts(np.array([array.nbytes for array in arrays], int)).tolist()
            fields[name] = Pointer.to(address, whole)
            fields[name].regions = [
                Pointer.to(address + at, x) for at, x in zip(offsets, arrays, strict=False)
            ]
        return fields

    def _state_bytes(self, vertices: Vertices, k: int) -> int:
        """With whatever the state points to that is no field."""
        anywhere, parts = machine.MEMORY[self.program.generation][1], []

        def put(part: bytes) -> int:
            parts.append(part)
            return anywhere

        state = self.vertex(**self._placed(vertices, k, lambda array, **_: anywhere))
        put(pack(state, put))
        return sum(map(len, parts))
