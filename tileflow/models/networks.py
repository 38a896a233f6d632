"""What imported and built-in networks share: their types, their weights and their linear layers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError, kernels
from tileflow.columns import ceil_div
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.masks import SparseBlock, kept_blocks, limited
from tileflow.models.constants import Constant
from tileflow.parameters import Count, Fraction


@dataclass(frozen=True, kw_only=True)
class Options:
    """The parameters of every network."""

    batch: Count | None = None
    dtype: Dtype = "float16"
    partials: Dtype | None = None
    float32: str | None = None  # patterns of scopes or operators, joined by +
    gelu: Literal["model", "tanh"] = "model"
    density: Fraction = 1.0
    block: SparseBlock = 16
    memory_proportion: Fraction | None = None


class Network:
    """Adds layers to a graph, each in the type that the options give it."""

    def __init__(self, graph: Graph, options: Options) -> None:
        if options.dtype == "float32" and options.partials == "float16":
            raise TileflowError("dtype=float32 needs float32 partials")
        self.graph, self.options = graph, options
        self.dtype = np.dtype(options.dtype)  # of the layer that is being added
        self.path = ""  # its scope
        graph.memory_proportion = options.memory_proportion
        patterns = [each.strip().lower() for each in (options.float32 or "").split("+")]
        self._is_matched = dict.fromkeys(filter(None, patterns), False)
        self._weights: dict[tuple[Constant, np.dtype], Tensor] = {}
        self._casts: dict[tuple[Tensor, np.dtype], Tensor] = {}

    @contextmanager
    def layer(self, scope: str, operator: str = "") -> Iterator[None]:
        """A scope within the present one. `operator` is ONNX's name for what is done in it."""
        outer_path, outer_dtype = self.path, self.dtype
        self.path = "/".join(filter(None, [outer_path, scope]))
        if self._is_kept_wide(self.path, operator):
            self.dtype = np.dtype(np.float32)
        try:
            with self.graph.scope(scope) if scope else nullcontext():
                yield
        finally:
            self.path, self.dtype = outer_path, outer_dtype

    def _is_kept_wide(self, path: str, operator: str) -> bool:
        """A pattern matches an operator, or some whole parts of a path."""
        matching = [
            pattern
            for pattern in self._is_matched
            if fnmatchcase(f"/{path.lower()}/", f"*/{pattern.strip('/')}/*")
            or fnmatchcase(operator.lower(), pattern)
        ]
        self._is_matched |= dict.fromkeys(matching, True)
        return bool(matching)

    def finish(self, batch: int | None) -> None:
        """Refuse a pattern that has matched nothing, which is most likely a slip."""
        for pattern, is_matched in self._is_matched.items():
            if not is_matched:
                raise TileflowError(
                    f"float32={pattern} matches no scope or operator of the network"
                )
        self.graph.samples = batch or None

    @property
    def partials(self) -> DTypeLike:
        return self.dtype if self.dtype == np.float32 else self.options.partials or self.dtype

    def held_type(self, dtype: np.dtype) -> np.dtype:
        """What values of some type become in this layer."""
        if dtype.kind == "b":
            return dtype
        return np.dtype(np.int32) if dtype.kind in "iu" else self.dtype

    def weight(self, name: str, values: Constant) -> Tensor:
        """A constant, resident on the tiles. It is there once for each type that it is used in.

        It is stored with its axes as they are first wanted, and any transpose is a view of that.
        """
        (original, axes), dtype = values.origin, self.held_type(values.dtype)
        if (original, dtype) not in self._weights:
            stored = self.graph.input(name, values.as_held(dtype), resident=True)
            self._weights[original, dtype] = stored.transpose(*np.argsort(axes))
        return self._weights[original, dtype].transpose(*axes)

    def typed(self, x: Tensor) -> Tensor:
        """A tensor in the type that this layer works in."""
        key = x, self.held_type(x.dtype)
        if x.dtype == key[1]:
            return x
        if key not in self._casts:
            order = storage_order(x)
            cast = kernels.cast(self.graph, x.transpose(*order), key[1])
            self._casts[key] = cast.transpose(*np.argsort(order))
        return self._casts[key]

    def gelu(self, x: Tensor, approximate: str) -> Tensor:
        form: Any = "tanh" if self.options.gelu == "tanh" else approximate
        return kernels.gelu(self.graph, self.typed(x), approximate=form)

    def linear(self, x: Tensor, name: str, weights: Constant) -> Tensor:
        """`x @ weights`, for weights [in, out]. They are pruned if the options say so."""
        x = self.typed(x)
        if self.options.density == 1:
            return kernels.product(
                self.graph, x, self.weight(name, weights), partials=self.partials
            )
        block, (ins, outs) = self.options.block, weights.shape
        mask = self._mask(weights)
        shape = int(np.count_nonzero(mask)), block, block
        blocks = Constant.computed(
            lambda w: kept_blocks(w.T, mask, block), [weights], shape, weights.dtype
        )
        w, rows = self.weight(name, blocks), x.reshape(-1, ins)
        out = kernels.sparse_matmul(self.graph, w, rows, mask, width=outs, partials=self.partials)
        return out.reshape(*x.shape[:-1], outs)

    def _mask(self, weights: Constant) -> np.ndarray:
        """The strongest blocks [out, in]. Without values, layers of a size share a random mask."""
        block, density = self.options.block, self.options.density
        shape = limited(tuple(ceil_div(size, block) for size in weights.shape[::-1]))
        blocks = shape[0] * shape[1]
        kept = max(round(density * blocks), 1)
        if weights.is_absent or weights.is_random:
            return np.random.default_rng(self.graph.seed).permutation(blocks).reshape(shape) < kept
        return kernels.block_mask(weights.array().T.astype(np.float32), block, kept / blocks)


def storage_order(x: Tensor) -> list[int]:
    """A view's axes, from the outermost of its variable to the innermost.

    Work on the view in this order keeps a channels-last tensor so. Axes of size 1 stay in place.
    """
    order = np.arange(x.ndim)
    is_long = np.greater(x.shape, 1)
    order[is_long] = order[is_long][np.argsort(-np.abs(x.strides)[is_long], kind="stable")]
    return [int(axis) for axis in order]
