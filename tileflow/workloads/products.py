"""The workloads `matmul` and `spmm`."""

from typing import Any, Literal

import numpy as np

from tileflow import Graph, TileflowError
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.gradw.operation import Parallel
from tileflow.kernels.masks import dense_weights
from tileflow.kernels.products.dense import operation as dense
from tileflow.kernels.products.sparse import sparse_matmul
from tileflow.kernels.transpose import Block
from tileflow.parameters import Count, File, Fraction
from tileflow.workloads.inputs import agreed, all_or_none, check_summed, given_input
from tileflow.workloads.layers import LayerParameters, batch_matrix, layer_of, weight_blocks
from tileflow.workloads.patterns import Level
from tileflow.workloads.random_masks import Structure


def matmul(
    graph: Graph,
    a: Any = None,
    b: Any = None,
    *,
    m: Count | None = None,
    k: Count | None = None,
    n: Count | None = None,
    dtype: Dtype = "float16",
    partials: Dtype | None = None,
    partition: dense.Partition | None = None,
) -> dict[str, Any]:
    """A dense product."""
    all_or_none(a=a, b=b)
    if a is not None:
        a, b = as_array("a", a, ("m", "k")), as_array("b", b, ("k", "n"))
    m, n = agreed("m", 256, m, 0, a=a), agreed("n", 256, n, 1, b=b)
    k = agreed("k", 256, k, 0, a=None if a is None else a.T, b=b)
    check_summed(a=(a, 1), b=(b, 0))
    a, b = given_input(graph, "a", a, (m, k), dtype), given_input(graph, "b", b, (k, n), dtype)
    out = dense.matmul(graph, a, b, partials=partials, partition=partition)
    graph.output("out", out, lambda inputs: inputs["a"] @ inputs["b"])
    return {"m": m, "k": k, "n": n, "partials": partials or dtype}


def spmm(
    graph: Graph,
    w: Any = None,
    mask: Any = None,
    s: Any = None,
    q: Any = None,
    *,
    rows: Count | None = None,
    cols: Count | None = None,
    batch: Count | None = None,
    density: Fraction | None = None,
    structure: Structure | None = None,
    pattern: File | None = None,
    level: Level | None = None,
    block: Block = 16,
    dtype: Dtype = "float16",
    partials: Dtype | None = None,
    method: Literal["amp", "auto"] = "amp",
    direction: Literal["forward", "grad_input"] = "forward",
    batch_split: Count | None = None,
    batch_parallel: Parallel = "auto",
    partition: tuple[Count, Count] | None = None,
) -> dict[str, Any]:
    """A block-sparse layer's output from `s`, or its input's gradient from `q` (or else `s`)."""
    back = direction == "grad_input"
    name, x = ("q", q) if back and (s is None or q is not None) else ("s", s)
    if x is None and q is not None:
        raise TileflowError("the input s is missing; q is for direction=grad_input")
    if x is not None:
        x = batch_matrix(name, x, "rows" if back else "cols")
    given = LayerParameters(
        rows=rows,
        cols=cols,
        batch=batch,
        density=density,
        structure=structure,
        pattern=pattern,
        level=level,
        block=block,
        dtype=dtype,
    )
    if back:
        layer = layer_of(graph, given, w=w, mask=mask, row_inputs={name: x})
    else:
        layer = layer_of(graph, given, w=w, mask=mask, col_inputs={name: x})
    mask = layer.mask
    check_summed(w=(w, int(not back)), **{name: (x, 1)})
    width, other = (layer.cols, layer.rows) if back else (layer.rows, layer.cols)
    out = sparse_matmul(
        graph, weight_blocks(graph, w, mask, block, dtype),
        given_input(graph, name, x, (layer.batch, other), dtype), mask, transposed=back,
        width=width, partials=partials, batch_split=batch_split, batch_parallel=batch_parallel,
        partition=partition,
    )  # fmt: skip

    def exact(inputs: dict[str, np.ndarray]) -> np.ndarray:
        matrix = dense_weights(inputs["w"], mask)[: layer.rows, : layer.cols]
        return inputs[name] @ (matrix if back else matrix.T)

    if hasattr(w, "dims") and (dim := w.dims[back]) != out.dims[0]:  # type: ignore[index]
        own = {k: (v.dims, v.values) for k, v in w.coords.items() if v.dims == (dim,)}
        out = out.labelled([out.dims[0], dim], {**out.coords, **own})  # type: ignore[index]
    graph.output("out", out, exact)
    return layer.parameters | {"partials": partials or dtype}
