"""The time and the memory of one routine by itself, for comparing it with its alternatives."""

from collections import Counter

import numpy as np

from tileflow.graph.layouts import Site
from tileflow.plan.compute import compute_load
from tileflow.plan.exchange import exchange_load
from tileflow.plan.footprints import always_live, scratch_bytes
from tileflow.plan.lowering import Routine
from tileflow.plan.prices import link_loads, movement
from tileflow.targets import Target


def routine_cycles(routine: Routine, site: Site, machine: Target) -> int:
    """The time that it takes if each step waits for the slowest chip."""
    lengths = (movement(step, site, machine).length(compute_load(step)) for step in routine.steps)
    return sum(int(length.max()) for length in lengths)


def routine_link_cycles(routine: Routine, site: Site, machine: Target) -> int:
    """The time that the links would need for all its bytes at once, in its longest relay."""
    if site.ipus == 1 or not routine.steps:
        return 0
    loads = [link_loads(step, site, machine) for step in routine.steps]
    rounds = max(exchange_load(step).relay_rounds for step in routine.steps)
    return machine.link_time(np.sum(loads, axis=0), rounds)


def routine_peak_bytes(routine: Routine) -> int:
    """The memory of the fullest tile, in a program that has nothing else."""
    if not routine.steps:
        return 0
    live = np.zeros((len(routine.steps), routine.target.total_tiles), np.int64)
    for buffer in routine.buffers:
        live[buffer.first : buffer.last + 1] += buffer.nbytes
    for index, step in enumerate(routine.steps):
        live[index] += sum(nbytes for _, nbytes in scratch_bytes(step))
    always = sum(always_live(Counter(routine.steps)).values())
    return int((live + always).max()) + routine.target.reserved_memory
