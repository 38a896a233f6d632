"""Collectives in rounds, in each of which a few chips exchange parts with one another.

There is a round for each of some factors of the number of chips. In a reduce-scatter, the nearest
chips go first, while the most is left to send, and each keeps a part of what it had. An all-gather
retraces those rounds. The method `rounds` has the prime factors, so six for 64 chips, and `direct`
has just one round of all the chips.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor
from tileflow.kernels.reduction.groups import Groups
from tileflow.kernels.reduction.stages import Assignment, sum_in_stages


def sum_in_rounds(
    graph: Graph, terms: Tensor, dtype: DTypeLike, groups: Groups, factors: Sequence[int]
) -> Tensor:
    """Sum `terms` [member, ...], such that each member ends with the part that it owns."""

    def assign(terms: Tensor, depth: int) -> Assignment:
        return groups.shared(depth).dealt(graph.target.tiles, groups.grain)

    depths = (groups.members // np.cumprod(factors)).tolist()
    return sum_in_stages(graph, "reduce-scatter", terms, dtype, depths, assign)


def gather_in_rounds(
    graph: Graph, vector: Tensor, groups: Groups, factors: Sequence[int]
) -> Tensor:
    """A copy of a vector on each member, as [member, element].

    Before each round, some neighbouring chips share a copy. They split into smaller sets of chips,
    which each get one.
    """
    rows = vector[None]
    for factor in reversed(factors):
        count, width = rows.shape
        copies = graph.tensor("all-gather", (count * factor, width), rows.dtype)
        map_among_chips(graph, copies, groups)
        graph.copy(rows, copies.reshape(count, factor, width).transpose(1, 0, 2), copies.name)
        rows = copies
    return rows


def map_among_chips(graph: Graph, rows: Tensor, groups: Groups) -> None:
    """Give each entry of the first axis to some neighbouring members, and each of those a part."""
    parts = groups.shared(rows.shape[0]).dealt(graph.target.tiles, groups.grain)
    graph.map(parts.boxes(rows, parts.section), parts.tile)
