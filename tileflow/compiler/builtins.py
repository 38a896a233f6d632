"""The graph's own statements as operations, so that equal ones are planned once too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tileflow
from tileflow.graph.candidates import Candidates, Choice
from tileflow.graph.codelets import Codelet, Cost, Vertices
from tileflow.graph.operations import Operation, Replication
from tileflow.graph.storage import Storage
from tileflow.graph.tensors import Tensor

STEP_NAME = "<<step>>"  # each use of a copy has a name of its own
BRANCH_SLOTS = 2  # an estimate: one load, and one branch


@dataclass(frozen=True)
class Copying(Operation):
    """A copy. Kernels are built on the compiler, so its rearrangement is looked up on first use."""

    is_plain: bool = False
    step_name: str = STEP_NAME

    @property
    def name(self) -> str:
        return "copy"

    @property
    def updated(self) -> Sequence[int]:
        return (1,)

    def replication(self, chips: int, source: Tensor, destination: Tensor) -> Replication | None:
        return Replication((True, True)) if source.shape == destination.shape else None

    def candidates(self, graph: Any, source: Tensor, destination: Tensor) -> Candidates | None:
        if self.is_plain:
            return None
        return tileflow.kernels.rearrangement.candidates(graph, source, destination)

    def emit(self, graph: Any, choice: Choice, source: Tensor, destination: Tensor) -> None:
        if choice.options:
            tileflow.kernels.rearrangement.emit(graph, choice, source, destination, self.step_name)
        else:
            graph.copy(source, destination, self.step_name, method="plain")


@dataclass(frozen=True)
class MappingLike(Operation):
    """It has no steps. It only gives its first operand a layout."""

    def replication(self, chips: int, tensor: Tensor, like: Tensor) -> Replication | None:
        return Replication((True, True))

    def emit(self, graph: Any, choice: Choice, tensor: Tensor, like: Tensor) -> None:
        Storage.map_like(graph, tensor, like)


@dataclass(frozen=True)
class Branching(Operation):
    """Every tile must take the same branch, so every tile reads a conditional loop's flag."""

    @property
    def name(self) -> str:
        return "branch"

    def emit(self, graph: Any, choice: Choice, flag: Tensor) -> None:
        with graph.compute_set(f"test {flag.name}") as step:
            step.add(_BRANCH, np.arange(graph.target.total_tiles), flag=flag)


def _branch(vertices: Vertices) -> None:
    """It is the runtime that acts on the flag."""


def _branch_cost(vertices: Vertices) -> Cost:
    return Cost(BRANCH_SLOTS, busy_workers=0)


_BRANCH = Codelet("Branch", _branch, _branch_cost, reference=_branch)
