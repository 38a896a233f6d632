"""The time of operations that depend on values, as far as the program's inputs tell it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tileflow.graph.operations import StepFields
from tileflow.plan.compute import ComputeLoad, compute_load, planned_cost
from tileflow.plan.schedules import Foreseen, Schedule
from tileflow.plan.supersteps import Superstep


def with_foresight(schedule: Schedule) -> Schedule:
    """The schedule with what its operations foresee, if their inputs keep their first values."""
    values = {each.name: each.values for each in schedule.inputs}
    fixed_loops, loads = {}, {}
    for use in schedule.foreseeable:
        foresight = use.foresee(*(values.get(name) if name else None for name in use.inputs))
        if foresight is None:
            continue
        fixed_loops[id(use.loop)] = use.loop.with_turns(iter(foresight.turns))
        for index in use.steps:
            step = schedule.steps[index].superstep
            if runs := foresight.fields.get(step.name):
                loads[index] = len(runs), partial(_loads, step, runs)
    return replace(schedule, foreseen=Foreseen(schedule.order.replacing(fixed_loops), loads))


def _loads(step: Superstep, runs: Sequence[StepFields]) -> Iterator[ComputeLoad]:
    """The load of each run of a step. They are made one at a time, since there can be thousands."""
    for fields in runs:
        calls = [
            replace(call, cost=planned_cost(call.codelet, step.target, call.tile, given))
            for call in step.calls
            for given in [_known_fields(call.fields, fields)]
        ]
        yield compute_load(replace(step, calls=calls))


def _known_fields(fields: Mapping[str, Any], known: StepFields) -> dict[str, Any]:
    return {name: known.get(name, field) for name, field in fields.items()}
