"""The codelets that apply a function to each element, and the one that fills.

A tile runs one vertex. The host computes a batch of them in the quickest of three ways that
applies: one pass for a sum, a difference or a product, a table for a function of one half, or else
the function's formula, with its steps rounded by compiled loops.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tileflow import Codelet, Field, Vertices
from tileflow.columns import starts
from tileflow.kernels.elementwise import loops
from tileflow.kernels.elementwise.functions import FUNCTIONS
from tileflow.kernels.elementwise.operands import (
    Form,
    Operands,
    Source,
    raw,
    source_of,
    values_of_vertices,
)
from tileflow.kernels.elementwise.rounding import (
    PlainRounding,
    SimdRounding,
    TableRounding,
    every_half,
)
from tileflow.kernels.elementwise.vertex_costs import VertexCost, fill_cost
from tileflow.kernels.scalars import scalar_column
from tileflow.kernels.vectors import joined, joined_for_writing
from tileflow.numerics import WORKERS

HALF = np.dtype(np.float16)
BLOCK = 2**16  # a formula takes about so many elements at once, which stay in the host's cache
LEAST_FOR_TABLE = 2**12  # elements in a batch. Fewer do not repay the making of a table.

# What `loops.combine` does for a function, with the operands in order and the other way round.
_COMBINATIONS = {
    "add": (loops.ADD, loops.ADD),
    "subtract": (loops.SUBTRACT, loops.SUBTRACT_FROM),
    "multiply": (loops.MULTIPLY, loops.MULTIPLY),
}


def codelet(function: str, operands: Operands, copied: tuple[str, ...] = ()) -> Codelet:
    """The codelet of a function. It reads the fields in `copied` from a copy."""
    arithmetic = _Arithmetic(function, operands)
    is_in_place = Form.UPDATED in operands.forms
    return Codelet(
        "Elementwise",
        arithmetic.compute,
        VertexCost(FUNCTIONS[function].slots.of(operands.dtype), operands).cost,
        writes=() if is_in_place else ("out",),
        updates=("out",) if is_in_place else (),
        gathers=copied,
        aligned=("out", *(name for name, form in operands.items() if form is Form.FULL)),
        reference=arithmetic.compute_numpy,
    )


class _Batch(NamedTuple):
    """Some vertices, as the compiled loops take them."""

    vertices: Vertices
    sources: list[Source]
    out: np.ndarray
    out_start: np.ndarray  # [vertices]
    sizes: np.ndarray  # [vertices]
    first_worker: np.ndarray  # [vertices]

    @property
    def is_stochastic(self) -> bool:
        """Whether arithmetic draws. All of a program's workers round alike."""
        worker = self.vertices.workers[self.first_worker[0]]
        return bool(self.out.dtype == HALF and worker["stochastic"])


@dataclass(frozen=True)
class _Arithmetic:
    function: str  # its name, which is all that a Dask worker needs to be sent
    operands: Operands

    def compute_numpy(self, vertices: Vertices) -> None:
        values = values_of_vertices(vertices, self.operands)
        with joined_for_writing(vertices, ["out"]) as prepared:
            data, begin = joined(prepared["out"])
            for k, size in enumerate(prepared["out"].sizes()):
                rounded = PlainRounding(
                    data.dtype, vertices.workers[vertices.worker[k] :][:WORKERS]
                )
                results = FUNCTIONS[self.function].apply(rounded, *(each[k] for each in values))
                data[begin[k] :][:size] = results

    def compute(self, vertices: Vertices) -> None:
        with joined_for_writing(vertices, ["out"]) as prepared:
            out, dtype = prepared["out"], self.operands.dtype
            sizes, out_start = out.sizes(), np.array(out.offset[out.first[:-1]], np.int64)
            sources = [source_of(prepared, *each, dtype, sizes) for each in self.operands.items()]
            first_worker = np.array(vertices.worker, np.int64)
            batch = _Batch(vertices, sources, out.data, out_start, sizes, first_worker)
            if not (self._try_one_pass(batch) or self._try_table(batch)):
                self._follow_formula(batch)

    def _try_one_pass(self, batch: _Batch) -> bool:
        is_full = [form in (Form.FULL, Form.UPDATED) for form in self.operands.forms]
        if self.function not in _COMBINATIONS or not any(is_full):
            return False
        if batch.out.dtype.kind != "f" or batch.is_stochastic:
            return False
        full = is_full.index(True)
        loops.combine(
            _COMBINATIONS[self.function][full],
            batch.sources[full].raw,
            batch.sources[1 - full].raw,
            raw(batch.out),
            batch.out_start,
            batch.first_worker,
            batch.vertices.workers,
        )
        return True

    def _try_table(self, batch: _Batch) -> bool:
        """It gives up if an element would raise a flag. The operand is then still as it was."""
        (_, form), *others = self.operands.items()
        if not (form is Form.FULL and self.operands.dtype == batch.out.dtype == HALF):
            return False
        has_tensors = any(isinstance(batch.vertices[name], Field) for name, _ in others)
        if has_tensors or batch.sizes.sum() < LEAST_FOR_TABLE:
            return False
        x, *numbers = (source.raw for source in batch.sources)
        table = _table(self.function, tuple(int(number.data[0]) for number in numbers))
        if table.draws and batch.is_stochastic:
            return False
        return bool(loops.look_up(table.results, x, raw(batch.out), batch.out_start))

    def _follow_formula(self, batch: _Batch) -> None:
        for part in _blocks(batch.sizes):
            bounds = starts(batch.sizes[part])
            values = [_gathered(source.of_vertices(part), bounds[-1]) for source in batch.sources]
            workers = batch.first_worker[part], batch.vertices.workers
            rounded = SimdRounding(batch.out.dtype, bounds, *workers)
            results = FUNCTIONS[self.function].apply(rounded, *values)
            loops.scatter(_bits(results), bounds, _bits(batch.out), batch.out_start[part])


def _blocks(sizes: np.ndarray) -> list[slice]:
    """Runs of whole vertices that have about `BLOCK` elements each."""
    block = starts(sizes)[:-1] // BLOCK
    cuts = [0, *(np.flatnonzero(np.diff(block)) + 1).tolist(), len(sizes)]
    return [slice(*ends) for ends in pairwise(cuts)]


def _gathered(source: Source, size: int) -> np.ndarray:
    values = np.empty(size, source.data.dtype)
    loops.gather(source._replace(data=_bits(source.data)), _bits(values))
    return values


def _bits(array: np.ndarray) -> np.ndarray:
    """An array as unsigned integers, so that a loop that copies is compiled once for each size."""
    return array.view(f"u{array.itemsize}")


class _Table(NamedTuple):
    results: np.ndarray  # as bits, by the bits of the operand
    draws: bool  # so that it holds only under nearest rounding


@lru_cache(maxsize=64)
def _table(function: str, number_bits: tuple[int, ...]) -> _Table:
    """A function of every half, with its other operands fixed."""
    x = every_half()
    numbers = [np.full(len(x), bits, np.uint16).view(HALF) for bits in number_bits]
    rounded = TableRounding(HALF, raises_flag=np.zeros(len(x), bool))
    results = raw(FUNCTIONS[function].apply(rounded, x, *numbers))
    results[rounded.raises_flag] = loops.NO_ENTRY
    return _Table(results, rounded.draws)


def _fill(vertices: Vertices) -> None:
    out = vertices["out"]
    for k, value in enumerate(scalar_column(vertices, "value", out.data.dtype)):
        for region in out.arrays(k):
            region[...] = value


FILL = Codelet("Fill", _fill, fill_cost, writes=("out",), aligned=("out",), reference=_fill)
