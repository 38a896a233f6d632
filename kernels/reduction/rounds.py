"""Collectives in rounds, in each of which a few chips exchange parts with one another.

There is a round for each of some factors of the number of chips. In a reduce-scatter, the nearest
chips go first, while the most is left to send, and each keeps a part of what it had. An all-gather
retraces those rounds. The method `rounds` has the prime factors, so six for 64 chips, and `direct`
has just one round of all the chips.

The first round uses only the links within cards, and the others only those between them. So the
method `pipelined` cuts the tensor into chunks, each of which is one round behind the one before.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor
from tileflow.kernels.reduction.groups import ChipRuns, Groups
from tileflow.kernels.reduction.stages import Assignment, Stage, emit_stages, sum_in_stages

CHUNKS = 4  # in a pipeline; on four chips, that is within 1.25 times the links' least time
MOST_MESSAGES = 2**18  # in a round of an all-gather; many more would take seconds to plan


def sum_in_rounds(
    graph: Graph, terms: Tensor, dtype: DTypeLike, groups: Groups, factors: Sequence[int]
) -> Tensor:
    """Sum `terms` [member, ...], such that each member ends with the part that it owns."""

    def assign(terms: Tensor, depth: int) -> Assignment:
        return groups.shared(depth, graph.target.tiles)

    depths = (groups.members // np.cumprod(factors)).tolist()
    return sum_in_stages(graph, "reduce-scatter", terms, dtype, depths, assign)


def sum_in_pipeline(
    graph: Graph, terms: Tensor, dtype: DTypeLike, groups: Groups, factors: Sequence[int]
) -> Tensor:
    """The same sum in the same order, with the rounds of different chunks side by side."""
    depths = (groups.members // np.cumprod(factors)).tolist()
    between = np.result_type(terms.dtype, dtype)
    tensors = [terms] + [
        graph.tensor("reduce-scatter", (depth, *terms.shape[1:]), dtype if depth == 1 else between)
        for depth in depths
    ]
    for step, rounds in enumerate(pipeline_steps(len(factors))):
        stages = []
        for nth in rounds:
            chunk = step - nth
            assignment = groups.shared_chunk(depths[nth], graph.target.tiles, chunk, CHUNKS)
            stages.append(Stage(tensors[nth], tensors[nth + 1], assignment))
        emit_stages(graph, f"{tensors[-1].name} step {step}", stages)
    return tensors[-1][0]


def pipeline_steps(rounds: int) -> list[range]:
    """For each step of a pipeline of so many rounds, those that some chunk is in."""
    steps = range(CHUNKS + rounds - 1)
    return [range(max(step - CHUNKS + 1, 0), min(step + 1, rounds)) for step in steps]


def gather_in_rounds(
    graph: Graph, vector: Tensor, groups: Groups, factors: Sequence[int]
) -> Tensor:
    """A copy of a vector on each member, as [member, element].

    Before each round, some neighbouring chips share a copy. They split into smaller sets of chips,
    which each get one.
    """
    rows = (_in_long_messages(graph, vector, groups) if len(factors) == 1 else vector)[None]
    for factor in reversed(factors):
        count, width = rows.shape
        copies = graph.tensor("all-gather", (count * factor, width), rows.dtype)
        map_among_chips(graph, copies, groups)
        graph.copy(rows, copies.reshape(count, factor, width).transpose(1, 0, 2), copies.name)
        rows = copies
    return rows


def _in_long_messages(graph: Graph, vector: Tensor, groups: Groups) -> Tensor:
    """The vector, or if it would be sent in too many messages, a copy that takes fewer.

    In the copy, each element stays on its chip, but moves to the tile that it will have on every
    chip. That short step leaves each tile of a result with about one sender, not one for each chip.
    """
    tiles, runs = graph.target.tiles, ChipRuns.of(graph, vector)
    if runs.homes * groups.members <= MOST_MESSAGES or runs.homes <= 2 * tiles:
        return vector
    final = groups.strips([0], 0, 0, 1).dealt(tiles, groups.grain)
    start = np.union1d(final.start[:, 0], runs.start)
    tile_on_chip = final.tile[np.searchsorted(final.start[:, 0], start, "right") - 1]
    collected = graph.tensor("all-gather source", vector.shape, vector.dtype)
    pieces = collected.boxes(start[:, None], np.diff(start, append=vector.size)[:, None])
    graph.map(pieces, runs.chip_at(start) * tiles + tile_on_chip)
    graph.copy(vector, collected, collected.name)
    return collected


def map_among_chips(graph: Graph, rows: Tensor, groups: Groups) -> None:
    """Give each entry of the first axis to some neighbouring members, and each of those a part."""
    parts = groups.shared(rows.shape[0], graph.target.tiles)
    graph.map(parts.boxes(rows, parts.section), parts.tile)
