"""The workload `gradw`."""

from typing import Any

from tileflow import Graph
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.dynamic.layer import Oversize
from tileflow.kernels.gradw.operation import Method, Parallel, sparse_gradw
from tileflow.kernels.masks import SparseBlock
from tileflow.parameters import Count, File, Fraction
from tileflow.workloads.inputs import all_or_none, given_input
from tileflow.workloads.layers import LayerParameters, batch_matrices, layer_of
from tileflow.workloads.patterns import Level
from tileflow.workloads.planners import Planner, Planning, SparsePartition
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
    block: SparseBlock = 16,
    dtype: Dtype = "float16",
    partials: Dtype | None = None,
    method: Method = "vector",
    batch_split: Count | None = None,
    batch_parallel: Parallel = 1,
    partition: SparsePartition | None = None,
    planner: Planner = "tileflow",
    oversize: Oversize | None = None,
) -> dict[str, Any]:
    """The weight gradient of a block-sparse layer, from its output's gradient and its input."""
    planning = Planning(
        planner=planner,
        partials=partials,
        method=method,
        batch_split=batch_split,
        batch_parallel=None if batch_parallel == 1 else batch_parallel,
        partition=partition,
        oversize=oversize,
    )
    planning.check()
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
    q = given_input(graph, "q", q, (layer.batch, layer.rows), dtype)
    s = given_input(graph, "s", s, (layer.batch, layer.cols), dtype)
    if planner == "dynamic":
        dynamic = planning.dynamic_layer(graph, layer)
        buckets = dynamic.buckets(layer.labelled_mask)
        dynamic.output("grad", buckets, dynamic.weight_gradient(buckets, q, s), like=(q, s))
    else:
        graph.output("grad", sparse_gradw(graph, q, s, layer.mask, **planning.gradw_options(layer)))
    return planning.parameters(layer, has_products=False)
