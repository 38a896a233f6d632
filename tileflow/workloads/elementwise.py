"""The workloads `scaled-add`, `dropout` and `transpose`."""

from typing import Annotated, Any

from tileflow import Graph, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.random.operation import Modifier, Stream
from tileflow.kernels.scaled.operation import Form, Path
from tileflow.kernels.transpose import Block, depth
from tileflow.parameters import Count, Fraction, Meaning, Size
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
    x: Annotated[Any, Meaning("An array of any shape.")] = None,
    y: Annotated[Any, Meaning("An array of the same shape.")] = None,
    *,
    size: Annotated[
        Size | None, Meaning("The elements of each input.", default="from the inputs, else 65,536")
    ] = None,
    a: Annotated[
        float | None, Meaning("The factor of `x`.", default="0.25, or 1 for `x+by`")
    ] = None,
    b: Annotated[float, Meaning("The factor of `y`.")] = 0.5,
    form: Annotated[Form, Meaning("What is computed.")] = "x-ax+by",
    dtype: Annotated[
        Dtype, Meaning("The type of the elements. `float32` is for the forms `x+by` and `ax+by`.")
    ] = "float16",
    path: Annotated[
        Path,
        Meaning(
            "The `fast` loop needs `x` and `y` in different memory banks. With `checked` the "
            "codelet tests that and finds it so, and with `slow` it does not find it so."
        ),
    ] = "fast",
    partition: Annotated[
        Count | None, Meaning("The most tiles to spread over.", default="all")
    ] = None,
) -> dict[str, Any]:
    """The scaled addition `x - a*x + b*y`, or `x + b*y`, or `a*x + b*y`."""
    x, y = given_or_random(graph, dtype, size, _most_tiles(graph, partition), x=x, y=y)
    if a is None:
        a = 1.0 if form == "x+by" else DEFAULT_A
    graph.output("out", kernels.scaled_add(graph, x, y, a=a, b=b, form=form, path=path))
    return {"size": x.size, "a": a}


def dropout(
    graph: Graph,
    x: Annotated[Any, Meaning("An array of any shape.")] = None,
    *,
    size: Annotated[
        Size | None, Meaning("The elements of `x`.", default="from the inputs, else 65,536")
    ] = None,
    dtype: Annotated[
        Dtype | None,
        Meaning("The type of the elements.", default="`float16`, unless `x` has wider floats"),
    ] = None,
    keep: Annotated[Fraction, Meaning("The chance that an element is kept.")] = 0.9,
    scale: Annotated[
        float | None, Meaning("What the kept elements are multiplied by.", default="1/`keep`")
    ] = None,
    modifier: Annotated[Modifier, Meaning("Picks another mask from the same seed.")] = 0,
    stream: Annotated[
        Stream,
        Meaning(
            "A `hardware` mask changes with the tile mapping, as on the chip. A `portable` one "
            "depends only on the seed, the modifier and each element's index."
        ),
    ] = "hardware",
    partition: Annotated[
        Count | None, Meaning("The most tiles to spread over.", default="all")
    ] = None,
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
    x: Annotated[Any, Meaning("The matrix [batch, cols].")] = None,
    *,
    batch: Annotated[
        Count | None,
        Meaning(
            "The rows of `x`: a multiple of 16 halves or 8 floats.",
            default="from the inputs, else 64",
        ),
    ] = None,
    cols: Annotated[
        Count | None,
        Meaning("The columns of `x`: a multiple of `block`.", default="from the inputs, else 1024"),
    ] = None,
    block: Annotated[Block, Meaning("The columns in a block.")] = 16,
    dtype: Annotated[
        Dtype | None,
        Meaning("The type of the elements.", default="`float16`, unless `x` has wider floats"),
    ] = None,
    partition: Annotated[
        tuple[Count, Count] | None,
        Meaning("The parts of the columns and of the batch.", default="fastest by estimate"),
    ] = None,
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
