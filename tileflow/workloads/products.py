"""The workloads `matmul` and `spmm`."""

from typing import Any, Literal

from tileflow import Graph, Tensor, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.dynamic.layer import Oversize
from tileflow.kernels.gradw.operation import Parallel
from tileflow.kernels.masks import SparseBlock
from tileflow.kernels.products.dense.operation import Partition
from tileflow.parameters import Count, File, Fraction
from tileflow.workloads.inputs import agreed, all_or_none, check_summed, given_input, normal
from tileflow.workloads.layers import LayerParameters, batch_matrix, layer_of, weight_blocks
from tileflow.workloads.patterns import Level
from tileflow.workloads.planners import Planner, Planning, SparsePartition
from tileflow.workloads.random_masks import Structure

DEFAULT_SIDE = 256  # m, k and n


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
    partition: Partition | None = None,
) -> dict[str, Any]:
    """A dense product."""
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
    block: SparseBlock = 16,
    dtype: Dtype = "float16",
    partials: Dtype | None = None,
    method: Literal["amp", "auto"] = "amp",
    direction: Literal["forward", "grad_input"] = "forward",
    batch_split: Count | None = None,
    batch_parallel: Parallel = "auto",
    partition: SparsePartition | None = None,
    planner: Planner = "tileflow",
    oversize: Oversize | None = None,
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
