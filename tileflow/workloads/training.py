"""The workload `train-step`: a linear layer that learns by momentum, with its weights resident.

The loss is half the squared error of `dropout(x @ W.T)` against `y`, averaged over the batch. With
`parallel="data"` each chip updates a part of the weights and all then gather them, so the copies
stay alike under stochastic rounding too.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Generated, Graph, Tensor, TileflowError, kernels
from tileflow.casting import as_array
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.gradw.operation import Parallel, labelled_blocks
from tileflow.kernels.losses import record_loss, total_loss
from tileflow.kernels.random.operation import Stream
from tileflow.kernels.transpose import Block
from tileflow.parameters import Count, File, Fraction, Range
from tileflow.workloads.inputs import all_or_none, check_summed, given_input
from tileflow.workloads.layers import (
    LayerParameters,
    SparseLayer,
    batch_matrices,
    layer_of,
    weight_blocks,
)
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
    check_summed(w=(w, 1), x=(x, 1))
    check_summed(w=(w, 0), y=(y, 1))
    x = given_input(graph, "x", x, (layer.batch, layer.cols), dtype)
    y = given_input(graph, "y", y, (layer.batch, layer.rows), dtype)

    gradw_options = {
        "method": method,
        "batch_split": batch_split,
        "batch_parallel": batch_parallel,
        "partition": partition,
    }
    linear = (
        _DenseLinear(graph, layer, partials)
        if is_dense
        else _SparseLinear(graph, layer, partials, block, gradw_options)
    )
    w = _zeros(graph, "w", linear.shape, dtype) if w is None else linear.given_weights(w, dtype)
    velocity = _zeros(graph, "velocity", linear.shape, dtype)
    is_data_parallel = graph.settings["parallel"] == "data" and len(graph.chips) > 1
    # With one modifier, both passes of a step have the same mask.
    dropout = partial(kernels.dropout, graph, keep=keep, modifier=0, stream=stream)
    recorded_steps = range(0, steps, math.ceil(steps / MOST_LOSSES))

    with graph.repeat(steps):
        weights = kernels.all_gather(graph, w, grain=block**2) if is_data_parallel else w
        error = dropout(linear.forward(weights, x).labelled_as(y))
        kernels.scaled_add(graph, error, y, b=-1, form="x+by")
        losses = record_loss(graph, error, recorded_steps)

        grad_y = dropout(error)
        grad_x = linear.input_gradient(weights, grad_y)
        grad_w = linear.weight_gradient(grad_y, x)

        graph.map_like(velocity, w)
        _update(graph, velocity, grad_w, decay=1 - momentum, scale=1 / layer.batch)
        _update(graph, w, velocity, decay=decay, scale=-learning_rate)

    graph.output("w", linear.labelled(w, y, x))
    graph.output("grad_x", grad_x.labelled_as(x) if x.dims else grad_x.labelled(["batch", "input"]))
    loss = total_loss(graph, error, losses)
    graph.output("loss", loss.labelled(["iteration"], {"iteration": np.array(recorded_steps)}))
    return layer.parameters | {"partials": partials or dtype}


@dataclass(frozen=True)
class _DenseLinear:
    """The three products of a layer whose weights are [rows, cols].

    In a data-parallel graph, the weights come with one more axis in front, for each chip's copy.
    """

    graph: Graph
    layer: SparseLayer
    partials: Dtype | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layer.rows, self.layer.cols

    def given_weights(self, values: Any, dtype: Dtype) -> Tensor:
        return given_input(self.graph, "w", as_array("w", values), self.shape, dtype)

    def labelled(self, w: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return w if w.dims else w.labelled(["row", "col"])

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        transposed = w.transpose(*range(w.ndim - 2), -1, -2)
        return kernels.matmul(self.graph, x, transposed, partials=self.partials)

    def input_gradient(self, w: Tensor, grad_y: Tensor) -> Tensor:
        return kernels.matmul(self.graph, grad_y, w, partials=self.partials)

    def weight_gradient(self, grad_y: Tensor, x: Tensor) -> Tensor:
        return kernels.matmul(self.graph, grad_y.T, x, partials=self.partials, sharded=True)


@dataclass(frozen=True)
class _SparseLinear:
    """The same for a layer whose weights are the blocks [block, row, col] that its mask keeps."""

    graph: Graph
    layer: SparseLayer
    partials: Dtype | None
    block: Block
    gradw_options: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.layer.mask.sum()), self.block, self.block

    def given_weights(self, values: Any, dtype: Dtype) -> Tensor:
        return weight_blocks(self.graph, values, self.layer.mask, self.block, dtype)

    def labelled(self, w: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return labelled_blocks(w, y, x, self.layer.mask)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        mask, rows = self.layer.mask, self.layer.rows
        return kernels.sparse_matmul(self.graph, w, x, mask, width=rows, partials=self.partials)

    def input_gradient(self, w: Tensor, grad_y: Tensor) -> Tensor:
        mask, cols = self.layer.mask, self.layer.cols
        return kernels.sparse_matmul(
            self.graph, w, grad_y, mask, transposed=True, width=cols, partials=self.partials
        )

    def weight_gradient(self, grad_y: Tensor, x: Tensor) -> Tensor:
        options = {"block": self.block, "partials": self.partials, **self.gradw_options}
        return kernels.sparse_gradw(self.graph, grad_y, x, self.layer.mask, sharded=True, **options)


def _zeros(graph: Graph, name: str, shape: tuple[int, ...], dtype: Dtype) -> Tensor:
    return graph.input(name, Generated(shape, dtype, np.zeros_like))


def _update(graph: Graph, x: Tensor, y: Tensor, *, decay: float, scale: float) -> None:
    """Make `x` into `x - decay * x + scale * y`. That form has a codelet only in half."""
    if x.dtype == np.float16:
        kernels.scaled_add(graph, x, y, a=decay, b=scale)
    else:
        kernels.scaled_add(graph, x, y, a=1 - decay, b=scale, form="ax+by")
