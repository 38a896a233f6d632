"""The operation behind `sparse_matmul(..., planner="static")`."""

from dataclasses import dataclass

import numpy as np

from tileflow import Candidates, Choice, Graph, Tensor, TileflowError
from tileflow.kernels.gradw.operation import Method
from tileflow.kernels.masks import FrozenMask
from tileflow.kernels.products.sparse.candidates import Pins
from tileflow.kernels.products.sparse.product import SparseProduct
from tileflow.kernels.products.static.candidates import advice, check_pins, static_candidates
from tileflow.kernels.products.static.spreading import spread
from tileflow.kernels.products.static.work import StaticWork


def static_matmul(
    graph: Graph,
    w: Tensor,
    s: Tensor,
    mask: FrozenMask,
    *,
    width: int,
    partials: np.dtype,
    pins: Pins,
    gradw_method: Method,
) -> Tensor:
    """`s @ W.T` as PopSparse runs it, for operands that `sparse_matmul` has checked."""
    if partials != s.dtype:
        raise TileflowError(
            f"planner=static keeps its partials in the operands' type, {s.dtype}, so it cannot "
            f"take partials={np.dtype(partials)}"
        )
    check_pins(pins)
    product = StaticMatmul(
        mask, transposed=False, width=width, partials=partials, pins=pins, gradw_method=gradw_method
    )
    out: Tensor = graph.apply(product, w, s)
    return out


@dataclass(frozen=True)
class StaticMatmul(SparseProduct):
    """The product as PopSparse spreads it over one chip. It is never transposed."""

    def candidates(self, graph: Graph, w: Tensor, s: Tensor) -> Candidates:
        # A batch that one chip cannot take is refused first, since fewer chips would not help it.
        candidates = static_candidates(self._work(graph, w, s), self.pins)
        if graph.target.ipus > 1:
            raise TileflowError(
                f"planner=static plans for one IPU, not {graph.target.ipus}; use ipus=1, or "
                "parallel=data with a batch that the IPUs can divide equally, or tileflow's own "
                "planner"
            )
        return candidates

    def emit(self, graph: Graph, choice: Choice, w: Tensor, s: Tensor) -> Tensor:
        blocks = w[0] if w.ndim == 4 else w
        padded = spread(graph, self._work(graph, w, s), choice, blocks, s, advice(self.pins))
        return padded[: s.shape[0], : self.width]

    def _work(self, graph: Graph, w: Tensor, s: Tensor) -> StaticWork:
        return StaticWork(graph.target, self.mask.array, w.shape[-1], s.dtype, s.shape[0])
