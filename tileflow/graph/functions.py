"""`@codelet`: a function of one vertex's arrays, adapted to the batched form."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import is_jitted

from tileflow import numerics
from tileflow.errors import TileflowError
from tileflow.graph.codelets import Codelet, Cost, Field, Names, Vertices, as_names, failure

Formula = float | Callable[..., float]

_OFFERED = ("tile", "iteration", "worker")  # a function gets these if it names them


def codelet(
    *, slots: Formula, writes: Names = (), updates: Names = (), flops: Formula = 0
) -> Callable[[Callable[..., None]], Codelet]:
    """Make a NumPy or Numba function a codelet that runs on one worker.

    The function's parameters are the vertex's fields. It fills those in `writes`, changes those in
    `updates`, and only reads the rest. `slots` is its cost in issue slots, and `flops` its useful
    work: numbers, or functions of any of the fields, whose arrays have shapes but no values yet.

    Numba has no float16, so a Numba function sees halves as float32, and what it writes is rounded
    by the tile's rules.
    """

    def decorate(function: Callable[..., None]) -> Codelet:
        roles = as_names(writes), as_names(updates)
        adapter = _Adapter(function, roles[0] + roles[1], slots, flops)
        if stray := set(adapter.written) - adapter.parameters.keys():
            raise TileflowError(f"{function.__name__} has no parameter {min(stray)!r} to write")
        return Codelet(function.__name__, adapter.compute, adapter.cost, *roles, function=function)

    return decorate


@dataclass(eq=False)
class _Adapter:
    function: Callable[..., Any]
    written: tuple[str, ...]
    slots: Formula
    flops: Formula

    def __post_init__(self) -> None:
        self.parameters = dict(inspect.signature(self.function).parameters)

    def compute(self, vertices: Vertices) -> None:
        for k, tile in enumerate(vertices.tile.tolist()):
            worker = vertices.workers[vertices.worker[k]]
            offered = zip(_OFFERED, (tile, vertices.iteration, worker), strict=True)
            fields = {name: value for name, value in offered if name in self.parameters}
            fields |= vertex_fields(vertices, k, Field.arrays)
            try:
                self._call(fields, worker)
            except Exception as error:
                raise failure(error, self.function.__name__, vertices, k) from error

    def _call(self, fields: dict[str, Any], worker: Any) -> None:
        halves = [name for name, x in fields.items() if getattr(x, "dtype", None) == np.float16]
        widened = halves if is_jitted(self.function) else []
        wide = {name: fields[name].astype(np.float32) for name in widened}
        # An infinity that a function only passes on, as in an attention mask, is no overflow.
        had_infinity = any(np.isinf(x).any() for value in fields.values() for x in _halves(value))
        result = self.function(**fields | wide)
        if result is not None and all(result is not x for x in (fields | wide).values()):
            raise TypeError("it returned a value; write into a field instead, as in y[...] = 2 * x")
        for name in self.written:
            if name in wide:
                fields[name][...] = numerics.to_half(wide[name], worker)
            else:
                _flag_exceptions(fields[name], worker, had_infinity)

    def cost(self, vertices: Vertices) -> Cost:
        given = {name for name in _OFFERED if name in self.parameters} | vertices.fields.keys()
        with planning(self.function.__name__, vertices):
            inspect.signature(self.function).bind(**dict.fromkeys(given))
            fields = [vertex_fields(vertices, k, blanks) for k in range(len(vertices))]
            slots, flops = (evaluate(formula, fields) for formula in (self.slots, self.flops))
        return Cost(slots, flops=flops)


def _halves(field: Any) -> list[np.ndarray]:
    """A field's regions, if they hold halves."""
    regions = field if isinstance(field, list) else [field]
    return [region for region in regions if getattr(region, "dtype", None) == np.float16]


def _flag_exceptions(written: Any, worker: Any, had_infinity: bool) -> None:
    """NumPy rounds halves by IEEE's rules and knows no worker, so its results are inspected."""
    for region in _halves(written):
        if not had_infinity and np.isinf(region).any():
            worker["flags"] |= numerics.OVERFLOW
        if np.isnan(region).any():
            worker["flags"] |= numerics.NAN


@contextmanager
def planning(codelet: str, vertices: Vertices) -> Iterator[None]:
    """Around a user's formulas, which may not suit the fields that they are given."""
    try:
        yield
    except Exception as error:
        fields = ", ".join(vertices.fields)
        raise TileflowError(f"cannot plan {codelet} with the fields {fields}: {error!r}") from error


def vertex_fields(
    vertices: Vertices, k: int, arrays: Callable[[Field, int], list[Any]]
) -> dict[str, Any]:
    """One vertex's fields. A field of one region is an array, and one of several a list."""
    fields = {}
    for name, value in vertices.fields.items():
        if isinstance(value, Field):
            regions = arrays(value, k)
            fields[name] = regions[0] if len(regions) == 1 else regions
        else:  # a Python number, unlike a NumPy one, leaves the type of an expression alone
            fields[name] = value.item(k) if value.ndim == 1 else value[k]
    return fields


def blanks(field: Field, k: int) -> list[np.ndarray]:
    shapes = field.shape[field.first[k] : field.first[k + 1]].tolist()
    return [np.broadcast_to(field.data.dtype.type(0), shape) for shape in shapes]


def evaluate(formula: Formula, vertices: list[dict[str, Any]]) -> Any:
    if not callable(formula):
        return formula
    parameters = inspect.signature(formula).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    names = [name for name in vertices[0] if takes_all or name in parameters]
    for name, p in parameters.items():
        is_required = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        if is_required and name not in names:
            raise TypeError(f"the formula for slots or flops takes {name!r}, which is no field")
    return [formula(**{name: fields[name] for name in names}) for fields in vertices]
