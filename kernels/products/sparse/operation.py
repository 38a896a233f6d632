"""The kernel `sparse_matmul`, and its operation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import DTypeLike

from tileflow import Candidates, Choice, Graph, Tensor, TileflowError
from tileflow.columns import ceil_div
from tileflow.kernels.arguments import partial_type
from tileflow.kernels.chips import ChipCut, with_choice_of_homes
from tileflow.kernels.gradw.operation import Method
from tileflow.kernels.grids import replicas
from tileflow.kernels.masks import FrozenMask, SparseBlock
from tileflow.kernels.products.elements.operation import ElementMatmul
from tileflow.kernels.products.operands import check_copy_for_each_chip
from tileflow.kernels.products.sparse.candidates import (
    Pins,
    Shape,
    even_shapes,
    rough_shapes,
    sparse_candidates,
)
from tileflow.kernels.products.sparse.chip_cuts import cut_by_links
from tileflow.kernels.products.sparse.product import SparseProduct
from tileflow.kernels.products.sparse.spreading import spread
from tileflow.kernels.products.sparse.work import BlockPattern, SparseWork
from tileflow.kernels.products.static.operation import static_matmul
from tileflow.parameters import Count, Flag, convert


def sparse_matmul(
    graph: Graph,
    w: Tensor,
    s: Tensor,
    mask: Any,
    *,
    transposed: bool = False,
    width: int | None = None,
    partials: DTypeLike | None = None,
    batch_split: int | None = None,
    batch_parallel: int | str = "auto",
    partition: tuple[int, int] | str | None = None,
    planner: Literal["tileflow", "static"] = "tileflow",
    gradw_method: Method = "auto",
) -> Tensor:
    """`s @ W.T`, which is a layer's forward pass, or if `transposed`, its input gradient `s @ W`.

    `w` is W's blocks [block, row, col] in row-major order, or [ipus, ...] if each chip has a copy.
    Blocks of 1 x 1 make an unstructured layer, whose result is stored with the batch innermost.
    `width` is the result's, if its last block is cut short. The other options are as for
    `sparse_gradw`, but here the batch's shares and slices do not change the sums.

    With `planner="static"` it runs as PopSparse's static product, which is forward only. For a
    mask that is data, there is `DynamicLayer`.

    `gradw_method` is the `method` of the `sparse_gradw` that `graph.gradients` adds for `w`.
    """
    partials, frozen = partial_type("sparse_matmul", partials, w, s), FrozenMask.of(mask)
    transposed = bool(convert("transposed", transposed, Flag))
    block = _checked_block(graph, w, frozen)
    width = _checked_width(s, frozen.shape[::-1] if transposed else frozen.shape, block, width)
    gradw_method = convert("gradw_method", gradw_method, Method)
    if block == 1 and gradw_method == "amp":
        raise TileflowError("gradw_method=amp needs blocks of 4 or more, and not single elements")
    graph.expect(s.shape[0] * width * partials.itemsize)

    shares = convert("batch_parallel", batch_parallel, Count | Literal["auto"])
    pins = Pins(
        shape=convert("partition", partition, tuple[Count, Count] | None),
        shares=None if shares == "auto" else shares,
        slices=convert("batch_split", batch_split, Count | None),
    )
    if convert("planner", planner, Literal["tileflow", "static"]) == "static":
        if transposed:
            raise TileflowError("planner=static has only a forward product, as PopSparse has")
        out = static_matmul(
            graph,
            w,
            s,
            frozen,
            width=width,
            partials=partials,
            pins=pins,
            gradw_method=gradw_method,
        )
    else:
        pins.check(graph, s.shape[0] // replicas(graph, s.shape[0]))
        operation = ElementMatmul if block == 1 else SparseMatmul
        out = graph.apply(operation(frozen, transposed, width, partials, pins, gradw_method), w, s)

    batch, feature = (s.dims or ["batch"])[0], "col" if transposed else "row"
    return out.labelled([batch, "feature" if batch == feature else feature], s.coords_along(0))


def _checked_block(graph: Graph, w: Tensor, mask: FrozenMask) -> int:
    """The side of a block, once `w` is known to hold the mask's blocks."""
    if w.ndim not in (3, 4) or w.shape[-3:-1] != (mask.count, w.shape[-1]):
        raise TileflowError(f"w must be the mask's {mask.count:,} square blocks, not {w!r}")
    block: int = convert("the block", w.shape[-1], SparseBlock)
    if w.ndim == 4:
        check_copy_for_each_chip(graph, w)
    return block


def _checked_width(s: Tensor, blocks: tuple[int, ...], block: int, given: int | None) -> int:
    """The width of the result, once it and `s` are known to suit a matrix of so many blocks."""
    out_blocks, in_blocks = blocks
    width: int = convert("width", given, Count | None) or out_blocks * block
    takes_s = s.ndim == 2 and s.size and ceil_div(s.shape[1], block) == in_blocks
    if not takes_s or ceil_div(width, block) != out_blocks:
        raise TileflowError(
            f"a mask of {out_blocks} x {in_blocks} blocks of {block} cannot take {s!r} to a width "
            f"of {width}"
        )
    return width


@dataclass(frozen=True)
class SparseMatmul(SparseProduct):
    """The product with blocks for the AMP unit."""

    def candidates(self, graph: Graph, w: Tensor, s: Tensor) -> Candidates:
        return self._candidates(self._work(graph, w, s), rough_shapes)

    def more_candidates(self, graph: Graph, w: Tensor, s: Tensor) -> Candidates | None:
        return None if self.pins.shape else self._candidates(self._work(graph, w, s), even_shapes)

    def emit(self, graph: Graph, choice: Choice, w: Tensor, s: Tensor) -> Tensor:
        work = replace(self._work(graph, w, s), cut=ChipCut.chosen(choice))
        return spread(work, choice, self.pins.advice)

    def _candidates(
        self, work: SparseWork, shapes_of: Callable[[SparseWork, Pins], list[Shape]]
    ) -> Candidates:
        target = work.graph.target
        load = cut_by_links(work) if target.ipus > work.batch_chips else None
        work = replace(work, cut=load.cut) if load else work
        shapes = [self.pins.shape] if self.pins.shape else shapes_of(work, self.pins)
        return with_choice_of_homes(sparse_candidates(work, self.pins, shapes), target, load)

    def _work(self, graph: Graph, w: Tensor, s: Tensor) -> SparseWork:
        """The work with the plainest cut, in which chips that share the matrix divide its rows."""
        pattern = BlockPattern.of(self.mask.array, self.transposed)
        row_chips = min(graph.target.ipus // replicas(graph, s.shape[0]), pattern.height)
        return SparseWork(
            graph=graph,
            w=w if w.ndim == 4 else w[None],
            s=s,
            pattern=pattern,
            transposed=self.transposed,
            width=self.width,
            partials=self.partials,
            cut=ChipCut.row_major([1, row_chips]),
            has_sections=not self.pins.shape,
        )
