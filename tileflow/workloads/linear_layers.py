"""The layers that `train-step` can train. Each has weights `w`, and three products.

In a data-parallel graph, the products get the weights with one more axis in front, for each chip's
copy.
"""

from typing import Any

import numpy as np

from tileflow import Generated, Graph, Tensor, kernels
from tileflow.casting import as_array
from tileflow.kernels.gradw.labels import labelled_blocks
from tileflow.workloads.inputs import given_input
from tileflow.workloads.layers import SparseLayer, weight_blocks
from tileflow.workloads.planners import Planning


def zeros(shape: tuple[int, ...], dtype: Any) -> Generated:
    return Generated(shape, dtype, np.zeros_like)


class DenseLinear:
    """The weights are [rows, cols]."""

    def __init__(self, graph: Graph, layer: SparseLayer, planning: Planning, w: Any) -> None:
        self._graph, self._partials = graph, planning.partials
        shape = layer.rows, layer.cols
        if w is None:
            self.w = graph.input("w", zeros(shape, layer.dtype))
        else:
            self.w = given_input(graph, "w", as_array("w", w), shape, layer.dtype)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        transposed = w.transpose(*range(w.ndim - 2), -1, -2)
        return kernels.matmul(self._graph, x, transposed, partials=self._partials)

    def input_gradient(self, w: Tensor, grad_y: Tensor) -> Tensor:
        return kernels.matmul(self._graph, grad_y, w, partials=self._partials)

    def weight_gradient(self, grad_y: Tensor, x: Tensor) -> Tensor:
        return kernels.matmul(self._graph, grad_y.T, x, partials=self._partials, sharded=True)

    def output_weights(self, y: Tensor, x: Tensor) -> None:
        self._graph.output("w", self.w if self.w.dims else self.w.labelled(["row", "col"]))


class SparseLinear:
    """The weights are the blocks [block, row, col] that the mask keeps."""

    def __init__(self, graph: Graph, layer: SparseLayer, planning: Planning, w: Any) -> None:
        self._graph, self._layer, self._planning = graph, layer, planning
        if w is None:
            self.w = graph.input("w", zeros(layer.blocks_shape, layer.dtype))
        else:
            self.w = weight_blocks(graph, w, layer)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        return self._product(w, x, width=self._layer.rows)

    def input_gradient(self, w: Tensor, grad_y: Tensor) -> Tensor:
        return self._product(w, grad_y, width=self._layer.cols, transposed=True)

    def _product(self, w: Tensor, dense: Tensor, **options: Any) -> Tensor:
        mask, partials = self._layer.mask, self._planning.partials
        return kernels.sparse_matmul(self._graph, w, dense, mask, partials=partials, **options)

    def weight_gradient(self, grad_y: Tensor, x: Tensor) -> Tensor:
        options = self._planning.gradw_options(self._layer)
        return kernels.sparse_gradw(
            self._graph, grad_y, x, self._layer.mask, sharded=True, **options
        )

    def output_weights(self, y: Tensor, x: Tensor) -> None:
        self._graph.output("w", labelled_blocks(self.w, y, x, self._layer.mask))


class DynamicLinear:
    """The weights lie in buckets, beside the mask."""

    def __init__(self, graph: Graph, layer: SparseLayer, planning: Planning, w: Any) -> None:
        self.layer = planning.dynamic_layer(graph, layer)
        values = zeros(layer.blocks_shape, layer.dtype) if w is None else w
        self.buckets = self.layer.buckets(layer.labelled_mask, values)
        assert self.buckets.values is not None
        self.w = self.buckets.values

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        return self.layer.forward(self.buckets, x)

    def input_gradient(self, w: Tensor, grad_y: Tensor) -> Tensor:
        return self.layer.input_gradient(self.buckets, grad_y)

    def weight_gradient(self, grad_y: Tensor, x: Tensor) -> Tensor:
        return self.layer.weight_gradient(self.buckets, grad_y, x)

    def output_weights(self, y: Tensor, x: Tensor) -> None:
        self.layer.output("w", self.buckets, self.w, like=(y, x))


Linear = DenseLinear | SparseLinear | DynamicLinear
