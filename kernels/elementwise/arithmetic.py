"""The codelets that apply a function to each element, and the one that fills.

A tile runs one vertex. Its workers take four elements at a time in turn, and draw once for them if
the result is a rounded half. That order of draws is tileflow's own.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import overload

from tileflow import Codelet, Vertices, numerics
from tileflow.kernels.elementwise.costs import VertexCost, fill_cost
from tileflow.kernels.elementwise.functions import FUNCTIONS, Outcome
from tileflow.kernels.elementwise.operands import (
    LANES,
    Form,
    Operands,
    Source,
    source_of,
    values_of_vertices,
)
from tileflow.kernels.scalars import scalar_column
from tileflow.kernels.vectors import by_worker, joined, joined_for_writing
from tileflow.numerics import WORKERS, inline, jit, simd


def codelet(function: str, operands: Operands, copied: tuple[str, ...] = ()) -> Codelet:
    """The codelet of a function. It reads the fields in `copied` from a copy."""
    arithmetic = _Arithmetic(function, operands)
    is_in_place = Form.UPDATED in operands.forms
    return Codelet(
        "Elementwise",
        arithmetic.compute,
        VertexCost(FUNCTIONS[function].slots, operands).cost,
        writes=() if is_in_place else ("out",),
        updates=("out",) if is_in_place else (),
        gathers=copied,
        aligned=("out", *(name for name, form in operands.items() if form is Form.FULL)),
        reference=arithmetic.compute_numpy,
    )


@dataclass(frozen=True)
class _Arithmetic:
    function: str  # its name, which is all that a Dask worker needs to be sent
    operands: Operands

    def compute_numpy(self, vertices: Vertices) -> None:
        values = values_of_vertices(vertices, self.operands)
        with joined_for_writing(vertices, ["out"]) as prepared:
            data, begin = joined(prepared["out"])
            for k, size in enumerate(prepared["out"].sizes()):
                workers = vertices.workers[vertices.worker[k] :][:WORKERS]
                self._one_vertex([each[k] for each in values], data[begin[k] :][:size], workers)

    def _one_vertex(self, values: list[np.ndarray], out: np.ndarray, workers: np.ndarray) -> None:
        function = FUNCTIONS[self.function]
        read = numerics.to_float if function.keeps_infinities else numerics.operand
        with np.errstate(all="ignore"):
            result = numerics.to_float(function.on_arrays(*map(read, values)))
        if function.outcome is Outcome.ROUNDED and out.dtype == np.float16:
            for worker, its_elements in zip(workers, by_worker(out), strict=True):
                out[its_elements] = numerics.to_half(result[its_elements], worker)
        else:
            out[:] = result

    def compute(self, vertices: Vertices) -> None:
        with joined_for_writing(vertices, ["out"]) as prepared:
            dtype, out = self.operands.dtype, prepared["out"]
            sources = [source_of(prepared, *each, dtype) for each in self.operands.items()]
            data, begin = joined(out.raw)
            _compiled_loop(self.function)(
                sources[0],
                sources[-1],  # a function of one operand ignores this
                Source(data, np.array(begin), 1),
                out.sizes(),
                vertices.worker,
                vertices.workers,
            )


@cache
def _compiled_loop(name: str) -> Callable[..., None]:
    """Each function has a loop of its own, which is compiled when it is first needed."""
    function = FUNCTIONS[name]
    keeps_infinities = function.keeps_infinities
    is_rounded, is_truth = function.outcome is Outcome.ROUNDED, function.outcome is Outcome.TRUTH

    def loop(
        x: Source,
        y: Source,
        out: Source,
        sizes: np.ndarray,
        first_worker: np.ndarray,
        workers: np.ndarray,
    ) -> None:
        for vertex in range(len(sizes)):
            x_begin, y_begin, out_begin = x.begin[vertex], y.begin[vertex], out.begin[vertex]
            for k in range(0, sizes[vertex], LANES):
                count = min(sizes[vertex] - k, LANES)
                a = _read(x.data, x_begin + k * x.stride, count, keeps_infinities)
                b = _read(y.data, y_begin + k * y.stride, count, keeps_infinities)
                result = _first_lanes(simd.to_float(_on_lanes(name, a, b)), count)
                if is_truth:
                    _store_truths(out.data, out_begin + k, result, count)
                else:
                    if is_rounded and out.data.itemsize == 2:
                        worker = workers[first_worker[vertex] + k // LANES % WORKERS]
                        result = simd.to_half(result, worker)
                    simd.store_some(out.data, out_begin + k, result, count)

    loop.__qualname__ = f"{name}_loop"  # which names its cache on disk
    return jit(loop, Path(__file__).parent)


def _on_lanes(name: str, x: Any, y: Any) -> Any:
    """Apply the function of this name. Numba could not cache a loop that held the function."""
    raise TypeError("_on_lanes works only in compiled code")


@overload(_on_lanes, prefer_literal=True, jit_options={"forceinline": True, "_nrt": False})
def _look_up(name, x, y):  # type: ignore[no-untyped-def]  # Numba compares signatures
    on_lanes = FUNCTIONS[name.literal_value].on_lanes
    compiled = inline(on_lanes)
    if len(inspect.signature(on_lanes).parameters) == 1:
        return lambda name, x, y: compiled(x)
    return lambda name, x, y: compiled(x, y)


@inline
def _read(data: np.ndarray, index: int, count: int, keeps_infinities: bool) -> Any:
    lanes = simd.load_some(data, index, count)
    if data.itemsize == 2 and not keeps_infinities:
        return simd.infinity_is_nan(lanes)
    return simd.to_float(lanes)


@inline
def _first_lanes(lanes: Any, count: int) -> Any:
    """Clear the lanes past the end of the data, where 0 / 0 would raise a flag."""
    for lane in range(count, LANES):
        lanes = simd.with_lane(lanes, lane, simd.full(np.float32(0), 1))
    return lanes


@inline
def _store_truths(out: np.ndarray, index: int, lanes: Any, count: int) -> None:
    for lane in range(count):
        out[index + lane] = simd.scalar(lanes, lane) != 0


def _fill(vertices: Vertices) -> None:
    out = vertices["out"]
    for k, value in enumerate(scalar_column(vertices, "value", out.data.dtype)):
        for region in out.arrays(k):
            region[...] = value


FILL = Codelet("Fill", _fill, fill_cost, writes=("out",), aligned=("out",), reference=_fill)
