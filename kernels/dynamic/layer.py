"""`DynamicLayer`: the passes of a sparse layer whose mask is data, and the host's side of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Labelled, OutOfTileMemory, Tensor, TileflowError
from tileflow.kernels.arguments import check_tensors, float_type
from tileflow.kernels.dynamic.candidates import Exchanges, LayerPins, Method, chosen_partition
from tileflow.kernels.dynamic.contents import Contents
from tileflow.kernels.dynamic.filling import fill
from tileflow.kernels.dynamic.gradient import DynamicGradW
from tileflow.kernels.dynamic.partitions import (
    DEFAULT_OVERSIZE,
    Axis,
    LayerSizes,
    Partition,
    Seating,
)
from tileflow.kernels.dynamic.product import DynamicProduct
from tileflow.kernels.dynamic.remasking import Remasking, Rule, mask_of_turn
from tileflow.kernels.dynamic.weights import PlannedWeights, as_weights, blocks_for
from tileflow.kernels.gradw.labels import DIMS, block_coords, dense_labels
from tileflow.kernels.masks import SparseBlock, fitted, limited
from tileflow.parameters import Count, Flag, Fraction, Range, convert

Oversize = Annotated[float, Range(0, 1000)]


@dataclass(frozen=True)
class Buckets:
    """A layer's mask and weights, as its tiles hold them."""

    meta: Tensor  # [bucket, word]
    overflow: Tensor  # the bounds of the loops of propagation
    values: Tensor | None = None  # [bucket, value], unless only the weight gradient is wanted


class DynamicLayer:
    """A sparse layer with weights [rows, cols], as PopSparse runs it when the mask is data.

    It is planned at once, for one chip, from its sizes and its density alone. Any mask of about
    that density can then go into it. One partition serves all its passes:

        layer = DynamicLayer(graph, rows=1024, cols=512, batch=64, density=0.1)
        w = layer.buckets(mask, blocks)
        graph.output("y", layer.forward(w, x))
        layer.output("grad", w, layer.weight_gradient(w, grad_y, x))

    `oversize` is a bucket's room beyond an even share of the blocks, as a fraction of that.
    `partition` pins the parts of the rows, the columns and the batch. `method` is GradW's, and
    `exchanges` says whether that moves the buckets or the operands. Without `has_gradw`, the layer
    is planned for the two products only. Partials are float32 by default.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        rows: int,
        cols: int,
        batch: int,
        density: float,
        block: int = 16,
        dtype: DTypeLike = "float16",
        partials: DTypeLike | None = None,
        method: Method = "auto",
        exchanges: Exchanges = "auto",
        has_gradw: bool = True,
        oversize: float = DEFAULT_OVERSIZE,
        partition: tuple[int, int, int] | str | None = None,
    ) -> None:
        if len(graph.chips) > 1:
            raise TileflowError(
                f"PopSparse plans a dynamic layer for one chip, not {len(graph.chips)}; use "
                "ipus=1, graph.on or planner=tileflow"
            )
        sizes = LayerSizes(
            target=graph.target,
            rows=convert("rows", rows, Count),
            cols=convert("cols", cols, Count),
            batch=convert("batch", batch, Count),
            density=convert("density", density, Fraction),
            block=convert("block", block, SparseBlock),
            dtype=float_type("dtype", dtype),
            partials=float_type("partials", "float32" if partials is None else partials),
            has_gradw=bool(convert("has_gradw", has_gradw, Flag)),
            oversize=convert("oversize", oversize, Oversize),
        )
        _check_sizes(graph, sizes)
        pins = LayerPins(
            counts=convert("partition", partition, tuple[Count, Count, Count] | None),
            method=convert("method", method, Method),
            exchanges=convert("exchanges", exchanges, Exchanges),
        )
        self.partition = chosen_partition(graph, sizes, pins)
        self._graph, self._chips = graph, graph.chips

    def buckets(self, mask: Any, w: Any = None, names: tuple[str, str] = ("mask", "w")) -> Buckets:
        """The inputs that hold a mask, and its weights if those are given.

        `w` is the matrix, or the blocks [block, row, col] that the mask keeps, in row-major order.
        `plan.run` takes another mask and other weights under `names`, with no new planning.

        Under another mask, a block keeps its values. If that mask adds blocks, they come from the
        matrix, or from the function of `Generated` blocks, at indices past their end. An array of
        blocks has none to add.
        """
        sizes, (mask_name, w_name) = self.partition.sizes, names
        given = {mask_name: mask}
        if w is not None:
            own_mask = fitted(mask, sizes.rows, sizes.cols, sizes.block)
            given[w_name] = PlannedWeights(as_weights(w_name, w), own_mask)
        with self._graph.on(self._chips):
            inputs = self._graph.prepared_inputs(partial(_inputs, self.partition, names), given)
        return Buckets(*inputs)

    def forward(self, w: Buckets, s: Tensor) -> Tensor:
        """`s @ W.T`, for `s` [batch, cols]."""
        self._check_dense("s", s, "y")
        return self._product(w, s, is_transposed=False)

    def input_gradient(self, w: Buckets, q: Tensor) -> Tensor:
        """`q @ W`, for `q` [batch, rows]."""
        self._check_dense("q", q, "x")
        return self._product(w, q, is_transposed=True)

    def weight_gradient(self, w: Buckets, q: Tensor, s: Tensor) -> Tensor:
        """The kept blocks of `q.T @ s`, in buckets like `w.values`, with zeros for padding."""
        if not self.partition.sizes.has_gradw:
            raise TileflowError("this layer was planned without has_gradw")
        self._check_dense("q", q, "x")
        self._check_dense("s", s, "y")
        self._check_buckets(w)
        with self._graph.on(self._chips):
            grad: Tensor = self._graph.apply(DynamicGradW(self.partition), w.meta, w.overflow, q, s)
        return grad

    def remask(
        self,
        w: Buckets,
        rule: Rule,
        *,
        carried: Sequence[Tensor] = (),
        shown: Sequence[Tensor] = (),
        seconds: float = 0,
        called: Callable[[int], str] = mask_of_turn,
    ) -> Any:
        """Add a step in which the host gives the layer a new mask, and return that `graph.on_host`.

        `rule(turn, mask, blocks, *shown)` returns the mask. Blocks that stay keep their values, in
        the weights and in the `carried` tensors, which lie in the same buckets. New blocks start
        at zero. Each turn's note has the places in the mask that were `pruned` and `regrown`.
        If the buckets cannot hold a mask, the error refers to it as `called(turn)`.
        """
        bucketed = [self._weights(w), *carried]
        for values in bucketed:
            self._check_buckets(replace(w, values=values))
        function = Remasking(self.partition, rule, len(bucketed), called)
        reads, writes = [w.meta, *bucketed, *shown], [w.meta, w.overflow, *bucketed]
        return self._graph.on_host("new mask", function, reads, writes, seconds=seconds)

    def output(
        self, name: str, w: Buckets, values: Tensor, like: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """An output of blocks as `sparse_gradw` gives them, from `values` in the buckets of `w`.

        The mask is the one that those hold at the end. `like` is a `q` and an `s`, whose columns
        give the labels of the rows and the columns of the matrix.
        """
        self._check_buckets(replace(w, values=values))
        sizes = self.partition.sizes
        plain = {"rows": sizes.rows, "cols": sizes.cols, "row_dim": "row", "col_dim": "col"}
        coords, attrs = dense_labels(*like) if like else ({}, plain)
        first_tile = self._chips[0] * sizes.target.tiles
        finish = partial(_blocks, self.partition, first_tile, coords, attrs)
        self._graph.host_output(name, finish, values, w.meta)

    def _product(self, w: Buckets, dense: Tensor, is_transposed: bool) -> Tensor:
        operation, values = DynamicProduct(self.partition, is_transposed), self._weights(w)
        with self._graph.on(self._chips):
            out: Tensor = self._graph.apply(operation, values, w.meta, w.overflow, dense)
        batch, feature = (dense.dims or ["batch"])[0], "col" if is_transposed else "row"
        dims = [batch, "feature" if batch == feature else feature]
        return out.labelled(dims, dense.coords_along(0))

    def _weights(self, w: Buckets) -> Tensor:
        self._check_buckets(w)
        if w.values is None:
            raise TileflowError("these buckets have no weights: give `buckets` some")
        return w.values

    def _check_dense(self, name: str, tensor: Tensor, axis: Axis) -> None:
        check_tensors("a dynamic layer", tensor)
        sizes = self.partition.sizes
        shape = sizes.batch, sizes.features(axis)
        if (tensor.shape, tensor.dtype) != (shape, sizes.dtype):
            raise TileflowError(f"{name} must be {sizes.dtype} {list(shape)}, not {tensor!r}")

    def _check_buckets(self, w: Buckets) -> None:
        partition = self.partition
        fits = isinstance(w, Buckets) and w.meta.shape == (partition.tiles, partition.words)
        if fits and w.values is not None:
            wanted = (partition.tiles, partition.values), partition.sizes.dtype
            fits = (w.values.shape, w.values.dtype) == wanted
        if not fits:
            raise TileflowError("these are not this layer's buckets: get them from its `buckets`")


def _check_sizes(graph: Graph, sizes: LayerSizes) -> None:
    if sizes.partials == np.float16 and (sizes.block == 1 or sizes.dtype == np.float32):
        needy = "block=1" if sizes.block == 1 else "float32"
        raise TileflowError(f"a dynamic layer with {needy} needs float32 partials")
    limited(sizes.mask_shape)
    weight_bytes = sizes.density * sizes.rows * sizes.cols * sizes.dtype.itemsize
    graph.expect(int(weight_bytes))
    try:
        graph.expect(int(weight_bytes * (1 + sizes.oversize)))
    except OutOfTileMemory as error:
        message = f"with the buckets of oversize={sizes.oversize:g}, {error}"
        raise OutOfTileMemory(message, tile_bytes=error.tile_bytes) from None


def _inputs(partition: Partition, names: tuple[str, str], mask: Any, *w: Any) -> dict[str, Any]:
    """The values of the tensors of `Buckets`. `w` is the weights, if these buckets have any."""
    sizes, (mask_name, w_name) = partition.sizes, names
    filling = fill(partition, fitted(mask, sizes.rows, sizes.cols, sizes.block))
    inputs = {f"{mask_name} meta-info": filling.meta, f"{mask_name} overflow": filling.overflow}
    if not w:
        return inputs
    blocks = blocks_for(filling.contents.mask, sizes, w_name, *w)
    return inputs | {f"{w_name} buckets": filling.contents.bucketed(blocks)}


def _blocks(
    partition: Partition,
    first_tile: int,
    coords: Mapping[str, Any],
    attrs: Mapping[str, Any],
    values: Any,
    meta: Any,
) -> Labelled:
    contents = Contents.decoded(partition, meta)
    tile_of_bucket = first_tile + np.argsort(Seating.of_products(partition).bucket())
    places = block_coords(contents.mask, tile_of_bucket[contents.bucket_of_block()])
    return Labelled(contents.unbucketed(values), DIMS, {**places, **coords}, attrs)
