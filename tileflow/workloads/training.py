"""The workload `train-step`: a linear layer that learns by momentum, with its weights resident.

The loss is half the squared error of `dropout(x @ W.T)` against `y`, averaged over the batch. With
`parallel="data"` each chip updates a part of the weights and all then gather them, so the copies
stay alike under stochastic rounding too.
"""

import math
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Codelet, Cost, Generated, Graph, Tensor, TileflowError, Vertices, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.gradw.operation import Parallel, labelled_blocks
from tileflow.kernels.random.operation import Stream
from tileflow.kernels.transpose import Block
from tileflow.kernels.vectors import VECTOR_BYTES, dealt, joined, on_tiles_of
from tileflow.parameters import Count, File, Fraction, Range
from tileflow.workloads.inputs import all_or_none, check_summed, given_input
from tileflow.workloads.layers import LayerParameters, batch_matrices, layer_of, weight_blocks
from tileflow.workloads.patterns import Level
from tileflow.workloads.random_masks import Structure

MOST_LOSSES = 1000  # that are kept; a longer run keeps every so many


def train_step(
    graph: Graph,
    x: Any = None,
    y: Any = None,
    w: Any = None,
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
    method: Literal["vector", "amp", "auto", "dense"] = "vector",
    batch_split: Count | None = None,
    batch_parallel: Parallel = 1,
    partition: tuple[Count, Count] | None = None,
    steps: Annotated[int, Range(1, 10**9)] = 1,
    learning_rate: Annotated[float, Range(0, 1000)] = 0.02,
    momentum: Fraction = 0.9,
    decay: Fraction = 0.0,
    keep: Fraction = 0.9,
    stream: Stream = "hardware",
) -> dict[str, Any]:
    """Steps of forward pass, dropout, both gradients and a momentum update, on one batch."""
    all_or_none(x=x, y=y)
    y, x = (None, None) if x is None else batch_matrices(y=y, x=x)
    is_dense = method == "dense"
    if is_dense and (batch_split or partition):
        raise TileflowError("batch_split and partition are for a sparse method, not for dense")
    if is_dense and mask is None and density is None and not pattern:
        density = 1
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
    layer = layer_of(graph, given, w=w, mask=mask, row_inputs={"y": y}, col_inputs={"x": x})
    mask = layer.mask
    check_summed(w=(w, 1), x=(x, 1))
    check_summed(w=(w, 0), y=(y, 1))
    rows, cols, batch = layer.rows, layer.cols, layer.batch
    x = given_input(graph, "x", x, (batch, cols), dtype)
    y = given_input(graph, "y", y, (batch, rows), dtype)

    def zeros(name: str, *shape: int) -> Tensor:
        return graph.input(name, Generated(shape, dtype, np.zeros_like))

    shape = (rows, cols) if is_dense else (int(mask.sum()), block, block)
    if w is None:
        w = zeros("w", *shape)
    elif is_dense:
        w = given_input(graph, "w", as_array("w", w), shape, dtype)
    else:
        w = weight_blocks(graph, w, mask, block, dtype)
    velocity = zeros("velocity", *shape)
    is_shared = graph.settings["parallel"] == "data" and graph.target.ipus > 1
    dropout = partial(kernels.dropout, graph, keep=keep, modifier=0, stream=stream)
    sampled = range(0, steps, math.ceil(steps / MOST_LOSSES))

    with graph.repeat(steps):
        mine = kernels.all_gather(graph, w, grain=block**2) if is_shared else w
        if is_dense:
            flipped = mine.transpose(*range(mine.ndim - 2), -1, -2)
            out = kernels.matmul(graph, x, flipped, partials=partials)
        else:
            out = kernels.sparse_matmul(graph, mine, x, mask, width=rows, partials=partials)
        error = dropout(out.labelled_as(y))
        kernels.scaled_add(graph, error, y, b=-1, form="x+by")
        losses = _record_loss(graph, error, sampled)
        q = dropout(error)
        graph.keep_only(mine, q)
        if is_dense:
            grad_x = kernels.matmul(graph, q, mine, partials=partials)
            graph.keep_only(q, grad_x)
            grad = kernels.matmul(graph, q.T, x, partials=partials, sharded=True)
        else:
            grad_x = kernels.sparse_matmul(
                graph, mine, q, mask, transposed=True, width=cols, partials=partials
            )
            graph.keep_only(q, grad_x)
            grad = kernels.sparse_gradw(
                graph, q, x, mask, block=block, partials=partials, method=method,  # type: ignore[arg-type]
                batch_split=batch_split, batch_parallel=batch_parallel, partition=partition,
                sharded=True,
            )  # fmt: skip
        graph.map_like(velocity, w)
        _update(graph, velocity, grad, 1 - momentum, 1 / batch)
        _update(graph, w, velocity, decay, -learning_rate)

    if not is_dense:
        w = labelled_blocks(w, y, x, mask)
    graph.output("w", w if w.dims else w.labelled(["row", "col"]))
    graph.output("grad_x", grad_x.labelled_as(x) if x.dims else grad_x.labelled(["batch", "input"]))
    graph.output(
        "loss", kernels.sum(graph, losses).labelled(["iteration"], {"iteration": np.array(sampled)})
    )
    return layer.parameters | {"partials": partials or dtype}


def _update(graph: Graph, x: Tensor, y: Tensor, a: float, b: float) -> None:
    """x - a x + b y, which has a codelet of its own only in half."""
    if x.dtype == np.float16:
        kernels.scaled_add(graph, x, y, a=a, b=b)
    else:
        kernels.scaled_add(graph, x, y, a=1 - a, b=b, form="ax+by")


def _record_loss(graph: Graph, error: Tensor, sampled: range) -> Tensor:
    """Each tile's part of the loss [tile, sample], which stays there until the end."""
    tile, fields = on_tiles_of(graph, error, error=error)
    shape = len(tile), len(sampled)
    losses = graph.input("losses", Generated(shape, np.float32, np.zeros_like))
    graph.map(rows := losses.boxes(np.arange(len(tile))[:, None] * [1, 0], [1, shape[1]]), tile)
    with graph.compute_set("loss") as step:
        step.add(LOSS, tile, losses=rows, every=sampled.step, scale=0.5 / error.shape[0], **fields)
    return losses


def _loss(vertices: Vertices) -> None:
    (error, begin), losses = joined(vertices["error"]), vertices["losses"]
    sample, skipped = divmod(vertices.iteration, vertices["every"][0])
    for k, size in enumerate([] if skipped else vertices["error"].sizes()):
        with np.errstate(all="ignore"):
            squares = np.square(error[begin[k] :][:size], dtype=np.float64).sum()
            losses.data[losses.offset[k] + sample] = squares * vertices["scale"][k]


def _loss_cost(vertices: Vertices) -> Cost:
    """An estimate: a slot for each vector, and 40 to start and to join the workers' sums."""
    error = vertices["error"]
    turns = dealt(-(-error.sizes() * error.data.itemsize // VECTOR_BYTES))
    return Cost((40 + turns)[:, None], busy_workers=np.count_nonzero(turns, axis=1))


LOSS = Codelet("SumOfSquares", _loss, _loss_cost, updates=("losses",), reference=_loss)
