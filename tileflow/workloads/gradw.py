"""The workload `gradw`."""

from typing import Any

from tileflow import Graph
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.gradw.operation import Method, Parallel, sparse_gradw
from tileflow.kernels.transpose import Block
from tileflow.parameters import Count, File, Fraction
from tileflow.workloads.inputs import all_or_none, given_input
from tileflow.workloads.layers import LayerParameters, batch_matrices, layer_of
from tileflow.workloads.patterns import Level
from tileflow.workloads.random_masks import Structure


def gradw(
    graph: Graph,
    q: Any = None,
    s: Any = None,
    mask: Any = None,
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
    method: Method = "vector",
    batch_split: Count | None = None,
    batch_parallel: Parallel = 1,
    partition: tuple[Count, Count] | None = None,
) -> dict[str, Any]:
    """The weight gradient of a block-sparse layer, from its output's gradient and its input."""
    all_or_none(q=q, s=s)
    if q is not None:
        q, s = batch_matrices(q=q, s=s)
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
    layer = layer_of(graph, given, mask=mask, row_inputs={"q": q}, col_inputs={"s": s})
    grad = sparse_gradw(
        graph,
        given_input(graph, "q", q, (layer.batch, layer.rows), dtype),
        given_input(graph, "s", s, (layer.batch, layer.cols), dtype),
        layer.mask,
        block=block,
        partials=partials,
        method=method,
        batch_split=batch_split,
        batch_parallel=batch_parallel,
        partition=partition,
    )
    graph.output("grad", grad)
    return layer.parameters | {"partials": partials or dtype}
