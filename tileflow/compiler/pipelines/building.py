"""From the passes to the loop, through the steps that the package's docstring lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tileflow.compiler.graphs import CompiledProgram
from tileflow.compiler.pipelines.balancing import Line, Work, balanced_stages, named_stages
from tileflow.compiler.pipelines.passes import Passes
from tileflow.compiler.pipelines.phases import Phase, PipelineLoop
from tileflow.compiler.pipelines.recomputation import Stage, backward_pass, segment_cuts


def add_micro_batches(
    program: CompiledProgram, passes: Passes, line: Line, split: Sequence[str]
) -> dict[str, Any]:
    """Add the loop over the micro-batches, and return what was chosen for it.

    `split` has the scope at which each stage after the first begins, or none to balance them.
    """
    stages = _stages(program, passes, line, split)
    cuts = [
        segment_cuts(passes, stage, line.recompute, _room(passes, line, stages, stage))
        for stage in stages
    ]
    if line.recompute == "auto":
        program.can_recompute_more = cuts != [segment_cuts(passes, x, True, 0) for x in stages]
    phases = [Phase(passes.forward[stage.start : stage.stop], stage.chips) for stage in stages]
    if passes.backward:
        backward = [
            backward_pass(program, passes, *each) for each in zip(stages, cuts, strict=True)
        ]
        phases[-1].statements += backward[-1]
        phases += [Phase(backward[k], stages[k].chips) for k in reversed(range(len(stages) - 1))]
    loop = PipelineLoop(program, phases, line.micro_batches, is_training=bool(passes.backward))
    loop.add(kept=[tensor.variable for tensor in program.outputs.values()])

    chosen: dict[str, Any] = {}
    if len(stages) > 1:
        chosen["stages begin at"] = [passes.forward[stage.start].scope for stage in stages[1:]]
    if passes.backward:
        chosen["recomputed segments"] = [len(each) - 1 for each in cuts]
    return chosen


def _stages(
    program: CompiledProgram, passes: Passes, line: Line, split: Sequence[str]
) -> list[Stage]:
    if split:
        return named_stages(passes, line, split)
    if len(line.chips) == 1:
        return line.stages([0, len(passes)])
    cycles = program.cycles_alone([*passes.forward, *passes.backward])
    forward, backward = np.split(cycles, [len(passes)])
    by_position = np.bincount(np.array(passes.backward_positions, int), backward, len(passes))
    return balanced_stages(passes, line, Work(forward, by_position))


def _room(passes: Passes, line: Line, stages: list[Stage], stage: Stage) -> float:
    """The bytes that a stage has for activations. Two stages on one chip have half each."""
    sharers = [each for each in stages if each.chips == stage.chips]
    resident = sum(passes.resident_bytes[x.stop] - passes.resident_bytes[x.start] for x in sharers)
    return float(line.usable_bytes - resident) / len(sharers)
