"""Recomputation: a stage keeps only some activations, and computes the others again when needed.

The stage is cut into *segments*. The activations that cross those cuts are its *checkpoints*. On
the way back, each segment's forward pass runs again from them, just before its backward pass. The
stage's *tail*, after the last such segment, keeps everything.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from tileflow.compiler.pipelines.passes import Passes, made_by, with_variables
from tileflow.graph.mappings import Variable
from tileflow.graph.programs import Program
from tileflow.graph.statements import Statement, Stream

Recompute = Literal["auto"] | bool

SCOPE = "recomputed"  # within that of the forward statement
SEGMENT_SIZES = 16  # that are tried, from the whole stage down to a small part of it
SMALLEST_SEGMENT = 1 / 64


@dataclass(frozen=True)
class Stage:
    """Consecutive positions that run on the same chips."""

    start: int
    stop: int
    chips: tuple[int, ...]
    depth: int  # the micro-batches that can be between its forward and its backward pass at once


def segment_cuts(passes: Passes, stage: Stage, recompute: Recompute, room: float) -> list[int]:
    """The cuts around the segments that are recomputed. The last is where the tail begins.

    `auto` has the longest tail whose activations fit, with the checkpoints, in `room` bytes.
    """
    if recompute is False or not passes.backward:
        return [stage.start]
    cuts = _leanest_cuts(passes, stage)
    # With one micro-batch at a time, the last segment would be recomputed as soon as it was done.
    shortest_tail = cuts[:-1] if stage.depth == 1 else cuts
    if recompute == "auto":
        for count in range(1, len(shortest_tail)):
            if kept_bytes(passes, stage, cuts[:count]) <= room:
                return cuts[:count]
    return shortest_tail


def kept_bytes(passes: Passes, stage: Stage, cuts: list[int]) -> int:
    """About the most bytes that a stage holds for its backward pass, if it has these segments."""
    saved = passes.saved_bytes
    largest_segment = np.diff(saved[cuts]).max(initial=0)
    tail, checkpoints = saved[stage.stop] - saved[cuts[-1]], passes.crossing_bytes[cuts[:-1]].sum()
    waiting = (stage.depth - 1) * tail + stage.depth * checkpoints
    return int(waiting + max(tail, largest_segment))


def _leanest_cuts(passes: Passes, stage: Stage) -> list[int]:
    """The segments with which recomputing the whole stage takes the least memory."""
    inner = stage.start + 1 + np.flatnonzero(passes.can_cut[stage.start + 1 : stage.stop])
    places = np.array([stage.start, *inner, stage.stop])
    total = passes.saved_bytes[stage.stop] - passes.saved_bytes[stage.start]
    sizes = total * np.geomspace(1, SMALLEST_SEGMENT, SEGMENT_SIZES)
    options = [_cheapest_cuts(passes, places, size) for size in sizes]
    return min(options, key=lambda cuts: kept_bytes(passes, stage, cuts))


def _cheapest_cuts(passes: Passes, places: np.ndarray, most_bytes: float) -> list[int]:
    """The places with the smallest checkpoints, whose segments each save at most so many bytes."""
    saved, crossing = passes.saved_bytes[places], passes.crossing_bytes[places]
    earliest = np.searchsorted(saved, saved - most_bytes)  # at which a segment to here can begin
    cost, previous = np.zeros(len(places), np.int64), np.zeros(len(places), np.int64)
    for place in range(1, len(places)):
        low = min(earliest[place], place - 1)
        previous[place] = low + cost[low:place].argmin()
        cost[place] = cost[previous[place]] + crossing[place]
    chosen = [len(places) - 1]
    while chosen[-1]:
        chosen.append(int(previous[chosen[-1]]))
    return [int(places[place]) for place in reversed(chosen)]


def backward_pass(
    program: Program, passes: Passes, stage: Stage, cuts: list[int]
) -> list[Statement]:
    """A stage's backward statements, with each segment's recomputation before its own."""
    statements = passes.backward_of(cuts[-1], stage.stop)
    for start, stop in reversed(list(pairwise(cuts))):
        backward = passes.backward_of(start, stop)
        dropped = _dropped(passes, start, stop, is_last=stop == stage.stop)
        again = _needed(passes.forward[start:stop], backward, dropped)
        made = dict.fromkeys(variable for statement in again for variable in made_by(statement))
        twins = {variable: _twin(program, variable) for variable in made}
        for statement in again:
            scope = "/".join(filter(None, [statement.scope, SCOPE]))
            statements.append(Statement(with_variables(statement, twins), scope, statement.chips))
        statements += [replace(each, action=with_variables(each, twins)) for each in backward]
    return statements


def _dropped(passes: Passes, start: int, stop: int, is_last: bool) -> set[Variable]:
    """What a segment makes and does not keep. What leaves a stage is no checkpoint of that one."""
    dropped = set()
    for statement in passes.forward[start:stop]:
        if not isinstance(statement.action, Stream):
            dropped |= {variable for variable in made_by(statement) if not variable.is_resident}
    return {x for x in dropped if is_last or passes.activations[x].last < stop}


def _needed(
    forward: list[Statement], backward: list[Statement], dropped: set[Variable]
) -> list[Statement]:
    """The forward statements that lead to the dropped activations that the backward ones read."""
    wanted = dropped.intersection(variable for each in backward for variable in each.reads())
    needed = []
    for statement in reversed(forward):
        if wanted.intersection(made_by(statement)):
            needed.append(statement)
            wanted |= dropped.intersection(statement.reads())
    return needed[::-1]


def _twin(program: Program, variable: Variable) -> Variable:
    twin = program.tensor(f"{variable.name} ({SCOPE})", variable.shape, variable.dtype).variable
    twin.is_written, twin.is_derived = variable.is_written, variable.is_derived
    return twin
