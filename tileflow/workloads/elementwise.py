"""The workloads `scaled-add`, `dropout` and `transpose`."""

from typing import Any

from tileflow import Graph, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.random.operation import Modifier, Stream
from tileflow.kernels.scaled.operation import Form, Path
from tileflow.kernels.transpose import Block, depth
from tileflow.parameters import Count, Fraction, Size
from tileflow.workloads.inputs import (
    agreed,
    given_input,
    given_or_random,
    native_dtype,
    tiles_in_use,
)

DEFAULT_A = 0.25  # for the forms that have an a
DEFAULT_BATCH, DEFAULT_COLS = 64, 1024


def scaled_add(
    graph: Graph,
    x: Any = None,
    y: Any = None,
    *,
    size: Size | None = None,
    a: float | None = None,
    b: float = 0.5,
    form: Form = "x-ax+by",
    dtype: Dtype = "float16",
    path: Path = "fast",
    partition: Count | None = None,
) -> dict[str, Any]:
    """x - a x + b y, or a sibling of it."""
    x, y = given_or_random(graph, dtype, size, _most_tiles(graph, partition), x=x, y=y)
    if a is None:
        a = 1.0 if form == "x+by" else DEFAULT_A
    graph.output("out", kernels.scaled_add(graph, x, y, a=a, b=b, form=form, path=path))
    return {"size": x.size, "a": a}


def dropout(
    graph: Graph,
    x: Any = None,
    *,
    size: Size | None = None,
    dtype: Dtype | None = None,
    keep: Fraction = 0.9,
    scale: float | None = None,
    modifier: Modifier = 0,
    stream: Stream = "hardware",
    partition: Count | None = None,
) -> dict[str, Any]:
    """Dropout of a linearly mapped tensor."""
    dtype = dtype or native_dtype(x)
    (x,) = given_or_random(graph, dtype, size, _most_tiles(graph, partition), x=x)
    out = kernels.dropout(graph, x, keep, scale=scale, modifier=modifier, stream=stream)
    graph.output("out", out)
    return {"size": x.size, "dtype": dtype}


def _most_tiles(graph: Graph, partition: int | None) -> int:
    """The inputs are always mapped linearly, since masks and rounding noise follow the mapping."""
    return partition or tiles_in_use(graph)


def transpose(
    graph: Graph,
    x: Any = None,
    *,
    batch: Count | None = None,
    cols: Count | None = None,
    block: Block = 16,
    dtype: Dtype | None = None,
    partition: tuple[Count, Count] | None = None,
) -> dict[str, Any]:
    """The block transpose of a matrix."""
    dtype = dtype or native_dtype(x)
    values = None if x is None else as_array("x", x, ("batch", "cols"))
    batch = agreed("batch", DEFAULT_BATCH, batch, axis=0, x=values)
    cols = agreed("cols", DEFAULT_COLS, cols, axis=1, x=values)
    if batch % depth(dtype) or cols % block:
        raise TileflowError(
            f"in {dtype}, batch must be a multiple of {depth(dtype)} and cols of the block size "
            f"{block}, but they are {batch} and {cols}"
        )
    matrix = given_input(graph, "x", values, (batch, cols), dtype)
    graph.output("out", kernels.block_transpose(graph, matrix, block, partition=partition))
    return {"batch": batch, "cols": cols, "dtype": dtype}
