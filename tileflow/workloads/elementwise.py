"""The workloads `scaled-add`, `dropout` and `transpose`."""

from typing import Any

import numpy as np

from tileflow import Graph, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.random import Modifier, Stream
from tileflow.kernels.scaled import Form, Path
from tileflow.kernels.transpose import Block, depth
from tileflow.parameters import Count, Fraction, Size
from tileflow.workloads.inputs import agreed, given_input, given_or_random, native_dtype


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
    tensors = given_or_random(graph, dtype, size, partition, x=x, y=y)
    a = (1.0 if form == "x+by" else 0.25) if a is None else a
    out = kernels.scaled_add(graph, *tensors, a=a, b=b, form=form, path=path)
    most = float(np.finfo(dtype).max)
    p, q = (np.clip(scale, -most, most).astype(dtype).item() for scale in (a, b))
    graph.output("out", out, lambda v: (1 - p if form == "x-ax+by" else p) * v["x"] + q * v["y"])
    return {"size": tensors[0].size, "a": a}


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
    (tensor,) = given_or_random(graph, dtype, size, partition, x=x)
    graph.output(
        "out", kernels.dropout(graph, tensor, keep, scale=scale, modifier=modifier, stream=stream)
    )
    return {"size": tensor.size, "dtype": dtype}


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
    x = None if x is None else as_array("x", x, ("batch", "cols"))
    batch, cols = agreed("batch", 64, batch, 0, x=x), agreed("cols", 1024, cols, 1, x=x)
    if batch % depth(dtype) or cols % block:
        raise TileflowError(
            f"in {dtype}, batch must be a multiple of {depth(dtype)} and cols of the block size "
            f"{block}, but they are {batch} and {cols}"
        )
    x = given_input(graph, "x", x, (batch, cols), dtype)
    graph.output("out", kernels.block_transpose(graph, x, block, partition=partition))
    return {"batch": batch, "cols": cols, "dtype": dtype}
