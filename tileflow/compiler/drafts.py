"""The scratch graph in which an operation emits its steps.

A draft stands for every use of an operation on equal operands. So its operands are *formals*:
variables with a shape, a type and perhaps a layout, for which each use puts in its own.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.compiler.builtins import Copying
from tileflow.compiler.problems import Problem
from tileflow.graph.candidates import FaultyOperation, slice_of
from tileflow.graph.layouts import Layout, Placement
from tileflow.graph.mappings import Variable
from tileflow.graph.names import Names
from tileflow.graph.operations import Operation
from tileflow.graph.programs import Program
from tileflow.graph.statements import Repeat
from tileflow.graph.steps import ComputeSet, Copy
from tileflow.graph.storage import Storage
from tileflow.graph.tensors import Tensor, is_whole
from tileflow.plan.initialised import Initialised
from tileflow.plan.lowering import Emission, Routine, lower
from tileflow.plan.supersteps import Superstep
from tileflow.targets import Target

# A draft serves many uses of an operation, so its variables' names have a blank, such as <<3>>,
# that each use fills in: with an operand's name, or with the number that makes a name unique.
_BLANK = re.compile(r"<<(\d+)>>")


def filled_in(text: str, words: Sequence[str]) -> str:
    """The text with each blank <<k>> replaced by `words[k]`."""

    def word(blank: re.Match[str]) -> str:
        number = int(blank[1])
        return words[number] if number < len(words) else ""

    return _BLANK.sub(word, text)


@dataclass(frozen=True, eq=False)
class Emitted:
    """What an operation emitted for one problem and choice."""

    routine: Routine
    formals: list[Variable]  # that the operands are views of
    result: Variable | None
    own: list[Variable]  # all that it made, with the result
    layouts: dict[Variable, Layout]  # of the formals and the result
    choices: dict[str, dict[str, Any]]  # from `graph.record`, for the summary
    advice: list[str]

    def words(self, operands: Sequence[str], result: str | None, names: Names) -> list[str]:
        """What fills the blanks in one use, given the names of its operands and its result."""
        words = list(operands)
        for variable in self.own:
            wanted = filled_in(variable.name, words)
            if variable is self.result and result and result.startswith(wanted):
                words.append(result.removeprefix(wanted))
            else:
                words.append(names.take(wanted).removeprefix(wanted))
        return words


class Draft(Program):
    """A graph of just one operation, on just its chips. Kernels called in it emit at once."""

    def __init__(
        self,
        problem: Problem,
        target: Target,
        settings: dict[str, Any],
        emit_inner: Callable[["Draft", Operation, Sequence[Tensor]], Any],
    ) -> None:
        super().__init__(target, **settings)
        self._emit_inner = emit_inner
        self.formals = []
        self._free = []  # the formals that the operation lays out
        for formal in problem.formals:
            variable = self.tensor("", formal.shape, formal.dtype).variable
            if formal.layout is not None:
                variable.placement = Placement(formal.layout, self.site(self.chips))
            else:
                self._free.append(variable)
            self.formals.append(variable)
        self.operands = [
            Tensor(self.formals[view.formal], view.shape, view.strides, view.offset)
            for view in problem.views
        ]

    def apply(self, operation: Operation, *operands: Tensor) -> Any:
        """Choose a spreading for an operation, and emit its steps here."""
        for operand in operands:
            self.variable_of(operand)
        return self._emit_inner(self, operation, operands)

    def map_like(self, tensor: Tensor, like: Tensor) -> None:
        """Give each element the tile, and the order in memory, that it has in another tensor."""
        variable = self.variable_of(tensor)
        is_same_order = tensor.shape == like.shape and is_whole(tensor) and is_whole(like)
        if is_same_order and variable.is_open and self.variable_of(like) is not variable:
            variable.placement = Placement(like.variable.layout, self.site(self.chips))
        else:
            Storage.map_like(self, tensor, like)

    def finish(self, operation: Operation, result: Any) -> Emitted:
        """Lower the steps that were emitted. `result` is what `emit` returned."""
        variable = self._result_variable(operation, result)
        self._plan_copies()
        own = list(self.variables.values())[len(self.formals) :]
        steps = self._plain_steps(operation, own)
        self._check_writes(operation)
        routine = lower(steps, self.target, lambda variable: variable.layout, {*own, *self._free})
        _share_code_among_slices(routine)
        # Poplar's own copy sends a multicast to each chip, and an operation need not.
        for step in routine.steps:
            step.may_relay = operation.name != "copy"
        _check_temporaries(routine, [each for each in own if each is not variable])
        shared = [*self.formals, variable] if variable else self.formals
        layouts = {each: each.layout for each in shared}
        for each in self.variables.values():
            each.graph, each.mapped = None, []  # so that the steps need not be kept
        return Emitted(routine, self.formals, variable, own, layouts, self.choices, self.advice)

    def _plan_copies(self) -> None:
        """Replace each copy that need not be plain by its steps, now that all is mapped.

        A copy within a loop stays plain.
        """
        written = list(self.statements)
        self.statements.clear()
        for statement in written:
            copy = statement.action
            if isinstance(copy, Copy) and not copy.is_plain:
                for tensor in copy.source, copy.destination:
                    if tensor.variable.placement is None:
                        self.settle(tensor.variable)
                self.apply(Copying(step_name=copy.name), copy.source, copy.destination)
            else:
                self.statements.append(statement)

    def _plain_steps(self, operation: Operation, own: list[Variable]) -> list[Emission]:
        """The steps that were emitted. Streams and inputs belong to the whole program."""
        allowed = ComputeSet, Copy, Repeat
        are_allowed = all(isinstance(each.action, allowed) for each in self._all_statements())
        if not are_allowed or any(each.values is not None for each in own):
            raise FaultyOperation(
                f"{operation.name} may emit only tensors, compute sets, copies and loops"
            )
        return [each.action for each in self.statements if isinstance(each.action, allowed)]

    def _check_writes(self, operation: Operation) -> None:
        """The program would not know of a change to an operand that `updated` leaves out."""
        declared = {self.operands[position].variable for position in operation.updated}
        for position, operand in enumerate(self.operands):
            if operand.variable.is_written and operand.variable not in declared:
                raise FaultyOperation(
                    f"{operation.name} writes to its operand {position}, so "
                    f"{type(operation).__name__}.updated must list that position"
                )

    def _result_variable(self, operation: Operation, result: Any) -> Variable | None:
        """The variable that holds the result in row-major order, which may take a copy."""
        expected = operation.result(*self.operands)
        if expected is None:
            return None
        described = tuple(expected.shape), expected.dtype
        if not isinstance(result, Tensor) or (result.shape, result.dtype) != described:
            raise FaultyOperation(
                f"{operation.name} must emit a result of shape {list(expected.shape)} and type "
                f"{np.dtype(expected.dtype)}, not {result!r}"
            )
        if is_whole(result) and result.variable not in self.formals:
            return result.variable
        whole = self.clone(expected.name, result)
        self.copy(result, whole, whole.name, method="plain")
        return whole.variable

    def _take_name(self, name: str) -> str:
        return f"{name}<<{len(self.variables)}>>"


def _share_code_among_slices(routine: Routine) -> None:
    """The slices of a step have one copy of its code, as the turns of a loop in PopLibs do."""
    first_slices: dict[str, Superstep] = {}
    for step in routine.steps:
        name, number = slice_of(step.name)
        if number == 0:
            first_slices[name] = step
        else:
            step.first_slice = first_slices.get(name)


def _check_temporaries(routine: Routine, temporaries: list[Variable]) -> None:
    """Refuse a read of an element of these that the routine has not written before.

    No other routine can write them, so this is done once here, and the linker need not see them.
    """
    for variable in temporaries:
        if variable in routine.storage:
            assert variable.placement is not None
            Initialised(variable, variable.placement, False).follow(routine.uses.pop(variable))
