"""The error of every operation's result: the float64 reference, kept in step with a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.compiler.reference import Interpreter
from tileflow.graph.mappings import Variable
from tileflow.graph.programs import Program
from tileflow.graph.statements import Application, Statement
from tileflow.plan.linking import Extent
from tileflow.plan.schedules import Allocation, Output, Probe


@dataclass(frozen=True)
class Outline:
    """How a program's statements lie in its schedule."""

    program: Program
    extents: Mapping[Statement, Extent]  # of each that has steps of its own, in order
    storage: Mapping[Variable, Allocation]


@dataclass
class LayerError:
    """How one operation's result differs from its reference, over all the times that it ran."""

    scope: str
    operation: str
    tensor: str
    steps: range
    count: int = 0
    error_squares: float = 0
    reference_squares: float = 0
    absolute_error: float = 0
    magnitude: float = 0
    reference_magnitude: float = 0
    has_new_infinity: bool = False  # where the reference is finite
    has_nan: bool = False

    @property
    def relative_error(self) -> float:
        if self.error_squares == 0:
            return 0
        with np.errstate(all="ignore"):
            return float(np.sqrt(np.divide(self.error_squares, self.reference_squares)))

    def add(self, values: np.ndarray, exact: np.ndarray | None) -> None:
        """Take in one result. Without a reference, its errors are NaN."""
        found = values.astype(np.float64)
        exact = np.broadcast_to(np.nan, found.shape) if exact is None else exact
        with np.errstate(all="ignore"):
            error = np.where(found == exact, 0, found - exact)
            # Infinities that both sides have, as in a mask, would hide every other error.
            finite = np.where(np.isinf(exact), 0, exact)
            self.error_squares += float(np.square(error).sum())
            self.reference_squares += float(np.square(finite).sum())
        self.absolute_error = _largest(error, self.absolute_error)
        self.magnitude = _largest(found, self.magnitude)
        self.reference_magnitude = _largest(exact, self.reference_magnitude)
        self.has_new_infinity |= bool((np.isinf(found) & ~np.isinf(exact)).any())
        self.has_nan |= bool(np.isnan(found).any())
        self.count += 1


class ErrorMeter:
    """Follows a run through its `probes`, and does in float64 whatever the tiles have just done.

    So the reference takes the same turns of a conditional loop as the run, and holds only the
    tensors that are live.
    """

    def __init__(self, outline: Outline, inputs: Mapping[str, Any]) -> None:
        self._interpreter = Interpreter(outline.program, inputs)
        self._statements = list(outline.extents)
        self._errors: dict[Statement, LayerError] = {}
        self.probes: list[Probe] = []
        for statement, extent in outline.extents.items():
            action = statement.action
            output = _subject(action, outline) if isinstance(action, Application) else None
            if isinstance(action, Application) and output:
                labels = statement.scope, action.operation.name, output.tensor.name
                self._errors[statement] = LayerError(*labels, extent.steps)
            self.probes.append(Probe(extent.last_item, extent.steps[-1], output))

    def observe(self, probe: int, values: np.ndarray | None) -> None:
        statement, output = self._statements[probe], self.probes[probe].output
        self._interpreter.follow(statement)
        if output is not None and values is not None:
            self._errors[statement].add(values, self._interpreter.if_known(output.tensor))

    @property
    def errors(self) -> list[LayerError]:
        """Those of the operations that ran, in the program's order."""
        return [each for each in self._errors.values() if each.count]


def _subject(action: Application, outline: Outline) -> Output | None:
    """An operation's result, or else the first operand that it changes, unless that is empty."""
    changed = [action.operands[place] for place in action.operation.updated]
    made = changed if action.result is None else [action.result]
    if not made or not made[0].size or made[0].variable not in outline.storage:
        return None
    return Output(outline.storage[made[0].variable], made[0])


def _largest(values: np.ndarray, so_far: float) -> float:
    return float(np.maximum(np.abs(values).max(), so_far))
