"""The operation of `sparse_matmul` for blocks of 1 x 1."""

from dataclasses import dataclass, replace

from tileflow import Candidates, Choice, Graph, Tensor
from tileflow.kernels.chips import ChipCut, with_choice_of_homes
from tileflow.kernels.grids import replicas
from tileflow.kernels.products.elements.candidates import element_candidates
from tileflow.kernels.products.elements.cells import ElementPattern
from tileflow.kernels.products.elements.spreading import spread
from tileflow.kernels.products.elements.work import ElementWork, cut_by_links
from tileflow.kernels.products.sparse.product import SparseProduct


@dataclass(frozen=True)
class ElementMatmul(SparseProduct):
    """The product with single weights, which the workers multiply by vectors of the batch."""

    def candidates(self, graph: Graph, w: Tensor, s: Tensor) -> Candidates:
        work = self._work(graph, w, s)
        load = cut_by_links(work) if graph.target.ipus > work.batch_chips else None
        work = replace(work, cut=load.cut) if load else work
        return with_choice_of_homes(element_candidates(work), graph.target, load)

    def emit(self, graph: Graph, choice: Choice, w: Tensor, s: Tensor) -> Tensor:
        return spread(replace(self._work(graph, w, s), cut=ChipCut.chosen(choice)), choice)

    def _work(self, graph: Graph, w: Tensor, s: Tensor) -> ElementWork:
        """The work with the plainest cut, in which chips that share the matrix divide its rows."""
        pattern = ElementPattern.of(self.mask.array, self.transposed)
        row_chips = min(graph.target.ipus // replicas(graph, s.shape[0]), pattern.height)
        return ElementWork(
            graph=graph,
            w=w if w.ndim == 4 else w[None],
            s=s,
            transposed=self.transposed,
            width=self.width,
            partials=self.partials,
            cut=ChipCut.row_major([1, row_chips]),
            pattern=pattern,
            pins=self.pins,
        )
