"""The workload `gradw`."""

from typing import Annotated, Any

from tileflow import Graph
from tileflow.kernels.gradw.operation import Method, sparse_gradw
from tileflow.parameters import Meaning
from tileflow.workloads import sparse_parameters as sparse
from tileflow.workloads.inputs import all_or_none, given_input
from tileflow.workloads.layers import LayerParameters, batch_matrices, layer_of
from tileflow.workloads.planners import Planning


def gradw(
    graph: Graph,
    q: Annotated[Any, Meaning("The gradient of the layer's output [batch, rows].")] = None,
    s: Annotated[Any, Meaning("The layer's input [batch, cols].")] = None,
    mask: sparse.Mask = None,
    *,
    rows: sparse.Rows = None,
    cols: sparse.Cols = None,
    batch: sparse.Batch = None,
    density: sparse.Density = None,
    structure: sparse.MaskStructure = None,
    pattern: sparse.Pattern = None,
    level: sparse.PatternLevel = None,
    block: sparse.Block = 16,
    dtype: sparse.LayerDtype = "float16",
    partials: sparse.Partials = None,
    method: Annotated[
        Method,
        Meaning(
            "`vector` is the reference codelet, `amp` transposes both operands and uses the AMP "
            "unit, and `auto` takes the faster."
        ),
    ] = "vector",
    batch_split: sparse.BatchSplit = None,
    batch_parallel: sparse.BatchParallel = 1,
    partition: sparse.LayerPartition = None,
    planner: sparse.LayerPlanner = "tileflow",
    oversize: sparse.BucketRoom = None,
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
