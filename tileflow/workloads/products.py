"""The workloads `matmul` and `spmm`."""

from typing import Annotated, Any, Literal

from tileflow import Graph, Tensor, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.products.dense.operation import Partition
from tileflow.parameters import Count, Meaning
from tileflow.workloads import sparse_parameters as sparse
from tileflow.workloads.inputs import agreed, all_or_none, check_summed, given_input, normal
from tileflow.workloads.layers import LayerParameters, batch_matrix, layer_of, weight_blocks
from tileflow.workloads.planners import Planning

DEFAULT_SIDE = 256  # m, k and n


def matmul(
    graph: Graph,
    a: Annotated[Any, Meaning("The left matrix [m, k].")] = None,
    b: Annotated[Any, Meaning("The right matrix [k, n].")] = None,
    *,
    m: Annotated[
        Count | None, Meaning("The rows of `a`.", default="from the inputs, else 256")
    ] = None,
    k: Annotated[
        Count | None,
        Meaning("The length of the summed dimension.", default="from the inputs, else 256"),
    ] = None,
    n: Annotated[
        Count | None, Meaning("The columns of `b`.", default="from the inputs, else 256")
    ] = None,
    dtype: Annotated[Dtype, Meaning("The type of the operands and the result.")] = "float16",
    partials: Annotated[
        Dtype | None, Meaning("The type of the partial sums.", default="as `dtype`")
    ] = None,
    partition: Annotated[
        Partition | None,
        Meaning(
            "The parts of m, k and n on a chip, as in `8x4x46`.", default="fastest by estimate"
        ),
    ] = None,
) -> dict[str, Any]:
    """The dense product `a @ b`."""
    all_or_none(a=a, b=b)
    if a is not None:
        a, b = as_array("a", a, ("m", "k")), as_array("b", b, ("k", "n"))
    m = agreed("m", DEFAULT_SIDE, m, 0, a=a)
    n = agreed("n", DEFAULT_SIDE, n, 1, b=b)
    k = agreed("k", DEFAULT_SIDE, k, 0, a=None if a is None else a.T, b=b)
    check_summed(a=(a, 1), b=(b, 0))

    a = given_input(graph, "a", a, (m, k), dtype)
    b = given_input(graph, "b", b, (k, n), dtype)
    graph.output("out", kernels.matmul(graph, a, b, partials=partials, partition=partition))
    return {"m": m, "k": k, "n": n, "partials": partials or dtype}


def spmm(
    graph: Graph,
    w: Annotated[
        Any,
        Meaning(
            "The weights [rows, cols]. Without a mask, their non-zero or largest blocks are kept."
        ),
    ] = None,
    mask: sparse.Mask = None,
    s: Annotated[Any, Meaning("The layer's input [batch, cols].")] = None,
    q: Annotated[
        Any,
        Meaning("For `direction=grad_input`, the gradient of the layer's output [batch, rows]."),
    ] = None,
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
        Literal["amp", "auto"], Meaning("Both values mean the same, since there is one method.")
    ] = "amp",
    direction: Annotated[
        Literal["forward", "grad_input"],
        Meaning("`forward` gives `s @ w.T`, and `grad_input` gives `q @ w`."),
    ] = "forward",
    batch_split: sparse.BatchSplit = None,
    batch_parallel: sparse.BatchParallel = "auto",
    partition: sparse.LayerPartition = None,
    planner: sparse.LayerPlanner = "tileflow",
    oversize: sparse.BucketRoom = None,
) -> dict[str, Any]:
    """A block-sparse layer's output from `s`, or its input's gradient from `q` (or else `s`)."""
    is_backward = direction == "grad_input"
    planning = Planning(
        planner=planner,
        partials=partials,
        method=None,
        batch_split=batch_split,
        batch_parallel=batch_parallel,
        partition=partition,
        oversize=oversize,
    )
    planning.check(is_forward=not is_backward)
    name, x = _dense_input(s, q, is_backward)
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
    if is_backward:
        layer = layer_of(graph, given, w=w, mask=mask, row_inputs={name: x})
        summed_axis, features, width = 0, layer.rows, layer.cols
    else:
        layer = layer_of(graph, given, w=w, mask=mask, col_inputs={name: x})
        summed_axis, features, width = 1, layer.cols, layer.rows
    check_summed(w=(w, summed_axis), **{name: (x, 1)})

    if planner == "dynamic":
        dynamic = planning.dynamic_layer(graph, layer)
        values = normal(graph, "w", layer.blocks_shape, dtype) if w is None else w
        product = dynamic.input_gradient if is_backward else dynamic.forward
        buckets = dynamic.buckets(layer.labelled_mask, values)
        out = product(buckets, given_input(graph, name, x, (layer.batch, features), dtype))
    else:
        out = kernels.sparse_matmul(
            graph,
            weight_blocks(graph, w, layer),
            given_input(graph, name, x, (layer.batch, features), dtype),
            layer.mask,
            transposed=is_backward,
            width=width,
            partials=partials,
            batch_split=batch_split,
            batch_parallel=batch_parallel,
            partition=planning.partition,
            planner=planner,
        )
    graph.output("out", _with_features_of(out, w, axis=1 - summed_axis))
    return planning.parameters(layer, has_products=True)


def _dense_input(s: Any, q: Any, is_backward: bool) -> tuple[str, Any]:
    """The name of the dense operand, and its values as a matrix, or None for random ones."""
    is_only_s_given = s is not None and q is None
    name, values = ("q", q) if is_backward and not is_only_s_given else ("s", s)
    if values is not None:
        return name, batch_matrix(name, values, "rows" if is_backward else "cols")
    if q is not None:
        raise TileflowError("the input s is missing; q is for direction=grad_input")
    return name, None


def _with_features_of(out: Tensor, w: Any, axis: int) -> Tensor:
    """The result, whose features take the labels of an axis of the weights if those have any."""
    assert out.dims is not None
    batch = out.dims[0]
    if not hasattr(w, "dims") or w.dims[axis] == batch:
        return out
    feature = w.dims[axis]
    coords = {
        name: (coord.dims, coord.values)
        for name, coord in w.coords.items()
        if coord.dims == (feature,)
    }
    return out.labelled([batch, feature], {**out.coords, **coords})
