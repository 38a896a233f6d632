"""Cast, fill, add, multiply and ReLU. Their arithmetic is tileflow's own.

Each runs where its first operand lives. Workers take four elements at a time in turn, and draw once
for them if the result is a rounded half.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Codelet, Cost, Graph, Tensor, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels import elementwise_costs
from tileflow.kernels.arguments import check_tensors, float_type, floating, scalar
from tileflow.kernels.vectors import VECTOR_BYTES, by_worker, joined, on_tiles_of, writes_joined
from tileflow.numerics import WORKERS, jit, simd

CAST, ADD, MULTIPLY, RELU = range(4)


def cast(graph: Graph, x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` as float16 or float32. Widening keeps infinities; narrowing follows the tile's rules."""
    check_tensors("cast", x)
    dtype = x.dtype if dtype is x.dtype else float_type("dtype", dtype)
    return x if dtype == x.dtype else _apply(graph, "cast", CAST, x, 0, dtype)


def add(graph: Graph, x: Tensor, y: Tensor | float) -> Tensor:
    """`x + y`, for a tensor of the same shape or a number."""
    return _apply(graph, "add", ADD, x, y)


def multiply(graph: Graph, x: Tensor, y: Tensor | float) -> Tensor:
    """`x * y`, for a tensor of the same shape or a number."""
    return _apply(graph, "multiply", MULTIPLY, x, y)


def relu(graph: Graph, x: Tensor) -> Tensor:
    """`x` where it is positive or NaN, and +0 elsewhere."""
    return _apply(graph, "relu", RELU, x, 0)


def fill(graph: Graph, x: Tensor, value: float) -> Tensor:
    """Set every element of `x`, in place."""
    value = scalar("value", value, floating("fill", x))
    tile, fields = on_tiles_of(graph, x, out=x)
    with graph.compute_set(f"fill {x.name}") as step:
        step.add(FILL, tile, value=value, **fields)
    return x


def _apply(
    graph: Graph, name: str, operation: int, x: Tensor, y: Tensor | float, dtype: Any = None
) -> Tensor:
    tensors = {"x": x, "y": y} if isinstance(y, Tensor) else {"x": x}
    floating(name, *tensors.values())
    constant = 0.0 if isinstance(y, Tensor) else scalar("y", y, x.dtype)
    out = graph.clone(name, x, dtype)
    floating(name, out)
    tile, fields = on_tiles_of(graph, out, out=out, **tensors)
    with graph.compute_set(out.name) as step:
        step.add(ELEMENTWISE, tile, operation=operation, constant=constant, **fields)
    return out


@writes_joined
def compute_numpy(vertices: Vertices) -> None:
    data, begin = joined(vertices["out"])
    for k, size in enumerate(vertices["out"].sizes()):
        x, y = (
            np.concatenate(vertices[name].arrays(k), axis=None)
            if name in vertices.fields
            else np.float32(vertices["constant"][k])
            for name in "xy"
        )
        operation, out = vertices["operation"][k], data[begin[k] : begin[k] + size]
        with np.errstate(all="ignore"):
            if operation in (ADD, MULTIPLY):
                function = np.add if operation == ADD else np.multiply
                exact = numerics.to_float(function(numerics.operand(x), numerics.operand(y)))
            else:
                exact = numerics.to_float(x)
        if operation == RELU:
            out[:] = np.where(exact <= 0, np.float32(0), exact)
        elif out.dtype == np.float32:
            out[:] = exact
        else:
            for w, mine in enumerate(by_worker(out)):
                out[mine] = numerics.to_half(exact[mine], vertices.workers[vertices.worker[k] + w])


@writes_joined
def compute(vertices: Vertices) -> None:
    binary = "y" in vertices.fields
    x, y, out = (joined(vertices[name].raw) for name in ("x", "y" if binary else "x", "out"))
    columns = vertices["out"].sizes(), vertices["operation"], vertices["constant"], vertices.worker
    _elementwise(*x, *y, *out, binary, *columns, vertices.workers)


@jit
def _elementwise(
    x: np.ndarray, x_at: np.ndarray, y: np.ndarray, y_at: np.ndarray, out: np.ndarray,
    out_at: np.ndarray, binary: bool, size: np.ndarray, operations: np.ndarray,
    constant: np.ndarray, first_worker: np.ndarray, workers: np.ndarray,
) -> None:  # fmt: skip
    for v in range(len(size)):
        operation, b = operations[v], simd.full(np.float32(constant[v]), 4)
        for k in range(0, size[v], 4):
            left = size[v] - k
            a = simd.to_float(simd.load_some(x, x_at[v] + k, left))
            if binary:
                b = simd.to_float(simd.load_some(y, y_at[v] + k, left))
            if operation == RELU:
                a = simd.where(a > 0.0, a, simd.where(a < 1.0, 0.0, a))
            else:
                if operation != CAST:
                    if x.itemsize == 2:
                        a, b = simd.infinity_is_nan(a), simd.infinity_is_nan(b)
                    a = simd.to_float(a + b if operation == ADD else a * b)
                if out.itemsize == 2:
                    a = simd.to_half(a, workers[first_worker[v] + k // 4 % WORKERS])
            simd.store_some(out, out_at[v] + k, a, left)


def _cost(vertices: Vertices) -> Cost:
    out, operation = vertices["out"], int(vertices["operation"][0])
    size = out.sizes()
    if operation == CAST:
        busy = np.minimum(ceil_div(size, 4), WORKERS)
        return Cost(elementwise_costs.cast_slots(size)[:, None], busy_workers=busy)
    if operation == RELU:
        table = elementwise_costs.RELU
    elif "y" in vertices.fields:
        table = elementwise_costs.TWO_TENSORS
    else:
        table = elementwise_costs.TENSOR_AND_NUMBER
    lanes = VECTOR_BYTES // out.data.itemsize
    vectors, tail = np.divmod(size, lanes)
    return Cost(
        slots=table[out.data.itemsize].slots(vectors, tail, vertices.target.generation)[:, None],
        busy_workers=np.minimum(ceil_div(size, lanes), WORKERS),
        flops=size,
        counted=True,
    )


def _fill_cost(vertices: Vertices) -> Cost:
    """On the chip, each worker that has a share runs a vertex of its own."""
    out = vertices["out"]
    vectors, tail = np.divmod(out.sizes(), VECTOR_BYTES // out.data.itemsize)
    slots = elementwise_costs.FILL[out.data.itemsize].slots(vectors, tail)
    busy = np.count_nonzero(slots, axis=1)
    return Cost(
        slots=slots[:, None],
        supervisor_cycles=np.maximum(busy - 1, 0) * vertices.target.vertex_cycles,
        busy_workers=busy,
        counted=True,
    )


def _fill(vertices: Vertices) -> None:
    for k, value in enumerate(vertices["value"]):
        for region in vertices["out"].arrays(k):
            region[...] = value


ELEMENTWISE = Codelet("Elementwise", compute, _cost, writes=("out",), reference=compute_numpy)
FILL = Codelet("Fill", _fill, _fill_cost, writes=("out",), reference=_fill)
