"""The staged reduction, through which every sum across tiles goes.

The *terms* are the entries along a tensor's first axis. A *stage* is one step: it cuts the terms
into even *sections*, and sums each section. Those sums are the next stage's terms, and the count of
them is the stage's *depth*. The last stage has depth 1.

A caller only says who sums what in each stage, by giving an `Assignment` for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Codelet, Graph, Regions, Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.reduction.arithmetic import NARROW_SUM, SUM
from tileflow.kernels.reduction.costs import GROUP_BYTES

# From so many terms on, PopLibs sums in two stages, and in three.
TWO_STAGES, THREE_STAGES = 16, 125
MOST_STAGES = 3


@dataclass(frozen=True)
class Assignment:
    """Who sums what in one stage. Each row is a vertex, which makes one box of one section's sum.

    The boxes must cover each section's sum exactly once. A sum lives where it is made.
    """

    tile: np.ndarray  # [vertex]
    section: np.ndarray  # [vertex]
    start: np.ndarray  # [vertex, axis of a term]
    shape: np.ndarray  # [vertex, axis of a term]

    def boxes(self, tensor: Tensor, first: np.ndarray, count: Any = 1) -> Regions:
        """Each vertex's box in `count` entries of a tensor, from the entry `first` on."""
        count = np.broadcast_to(count, len(first))
        return tensor.boxes(np.c_[first, self.start], np.c_[count, self.shape])

    def only(self, rows: np.ndarray) -> "Assignment":
        """The vertices that an index array picks."""
        return Assignment(self.tile[rows], self.section[rows], self.start[rows], self.shape[rows])


@dataclass(frozen=True)
class Stage:
    """The vertices that make `sums` [depth, ...] from `terms`, or some part of them."""

    terms: Tensor
    sums: Tensor
    assignment: Assignment


# It is given a stage's terms and its depth.
Assign = Callable[[Tensor, int], Assignment]


def sum_in_stages(
    graph: Graph, name: str, terms: Tensor, dtype: DTypeLike, depths: Sequence[int], assign: Assign
) -> Tensor:
    """Emit a stage for each of `depths`, and return the sum of `terms` as `dtype`.

    Between stages the sums have the wider of the two types, so that they cannot overflow before
    the result does.
    """
    between = np.result_type(terms.dtype, dtype)
    for depth in depths:
        sums = graph.tensor(name, (depth, *terms.shape[1:]), dtype if depth == 1 else between)
        emit_stages(graph, sums.name, [Stage(terms, sums, assign(terms, depth))])
        terms = sums
    return terms[0]


def emit_stages(graph: Graph, name: str, stages: Sequence[Stage]) -> None:
    """Emit one step, in which these stages run side by side."""
    with graph.compute_set(name) as step:
        for stage in stages:
            assignment = stage.assignment
            term_count, depth = stage.terms.shape[0], stage.sums.shape[0]
            first = first_term(assignment.section, term_count, depth)
            stop = first_term(assignment.section + 1, term_count, depth)
            out = assignment.boxes(stage.sums, assignment.section)
            sections = assignment.boxes(stage.terms, first, stop - first)
            graph.map(out, assignment.tile)
            codelet = _codelet(assignment, stage.terms.dtype)
            step.add(codelet, assignment.tile, terms=sections, out=out)


def _codelet(assignment: Assignment, dtype: np.dtype) -> Codelet:
    """One-worker vertices are faster if a tile has several, and none has work for two workers."""
    is_narrow = (assignment.shape.prod(axis=1) * dtype.itemsize <= GROUP_BYTES).all()
    most_on_a_tile = np.bincount(assignment.tile).max(initial=0)
    return NARROW_SUM if is_narrow and most_on_a_tile > 1 else SUM


def first_term(section: Any, term_count: int, depth: int) -> Any:
    """Where a section begins, when so many terms are cut into `depth` sections."""
    return section * term_count // depth


def stage_count(term_count: Any) -> Any:
    """The stages in which so many terms are summed, for a number or a column."""
    return 1 + (term_count >= TWO_STAGES) + (term_count >= THREE_STAGES)


def stage_depths(term_count: int) -> list[int]:
    """The depth of each stage, such that all the stages have sections of about one length."""
    depths = []
    for stages_left in range(stage_count(term_count), 1, -1):
        term_count = _next_depth(term_count, stages_left)
        depths.append(term_count)
    return [*depths, 1]


def _next_depth(term_count: int, stages_left: int) -> int:
    """Of the two whole numbers nearest the ideal depth, the one that makes shorter sections."""
    later_stages = stages_left - 1
    ideal = int(term_count ** (later_stages / stages_left) + 1e-9)

    def terms_added(depth: int) -> float:
        return float(ceil_div(term_count, depth) + later_stages * depth ** (1 / later_stages))

    return min(ideal + 1, ideal, key=terms_added)
