"""The vertices of a ring's step: one adds two fragments, and the other moves one.

Both have the fields `x` and `out`, and a column `runs_loop`. That is true for one vertex on each
tile, which is charged for the loop's control. Operands are always copied, as PopLibs first selects
a fragment into a buffer.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.kernels.elementwise import arithmetic as elementwise
from tileflow.kernels.elementwise.operands import Form, Operands
from tileflow.kernels.reduction.costs import RING_CONTROL_CYCLES
from tileflow.numerics import WORKERS


@cache
def ring_add(dtype: np.dtype) -> Codelet:
    """The elementwise sum of `x` and `y`, rounded to their type."""
    add = elementwise.codelet("add", Operands((Form.FULL, Form.FULL), dtype), copied=("x", "y"))
    return replace(add, name="RingAdd", cost=_AddCost(add).cost)


@dataclass(frozen=True)
class _AddCost:
    add: Codelet

    def cost(self, vertices: Vertices) -> Cost:
        cost = self.add.cost(vertices)
        return replace(cost, supervisor_cycles=cost.supervisor_cycles + _control_cycles(vertices))


def _move(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        (fragment,), (out,) = vertices["x"].arrays(vertex), vertices["out"].arrays(vertex)
        out[...] = fragment


def _move_cost(vertices: Vertices) -> Cost:
    """An estimate: it takes as long as any copy within a tile."""
    out = vertices["out"]
    cycles = vertices.target.copy_time(out.sizes() * out.data.itemsize)
    return Cost((cycles / WORKERS)[:, None, None], supervisor_cycles=_control_cycles(vertices))


def _control_cycles(vertices: Vertices) -> np.ndarray:
    return np.asarray(vertices["runs_loop"] * RING_CONTROL_CYCLES)


RING_MOVE = Codelet("RingMove", _move, _move_cost, writes=("out",), gathers=("x",), reference=_move)
