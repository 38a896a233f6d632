"""The old form of `reduction.partials.sum_partials`."""

from numpy.typing import DTypeLike

from tileflow import Graph, Tensor
from tileflow.kernels.reduction import partials


def sum_partials(
    graph: Graph, x: Tensor, dtype: DTypeLike, grain: int = 4, sharded: bool = False
) -> Tensor:
    total = partials.sum_partials(graph, x, dtype, grain=grain)
    if sharded or x.shape[1] == 1:
        return total
    return partials.gathered_if_data_parallel(graph, total, grain=grain)
