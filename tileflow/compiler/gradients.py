"""Gradients of a program, as more operations: its statements are visited from last to first.

Each operation turns the gradient of its result into those of its operands. This module decides
which are wanted, and refuses a gradient that would read a value that has since been overwritten.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tileflow
from tileflow.compiler.gradient_sums import GradientSums, Receiver
from tileflow.errors import TileflowError
from tileflow.graph.candidates import FaultyOperation
from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Backward, Operation
from tileflow.graph.programs import Program
from tileflow.graph.statements import Application, Repeat, Statement
from tileflow.graph.steps import Copy
from tileflow.graph.tensors import Tensor

SCOPE = "gradient"  # within that of the forward statement


def gradients(
    program: Program, y: Tensor, sources: Sequence[Tensor], grad: Tensor | None
) -> list[Tensor]:
    """See `Graph.gradients`."""
    _check(program, y, sources, grad)
    visits = list(_visits(program.statements_so_far(), {x.variable for x in sources}))
    walk = _Walk(program, {})
    if grad is None:
        grad = program.clone("ones", y)
        grad[...] = 1
    walk.sums.add(y, grad)

    found: dict[int, Tensor] = {}
    for visit in reversed(visits):
        for k, x in enumerate(sources):
            if k not in found and x.variable in visit.writes:  # this is where x got its value
                found[k] = walk.sums.of(x)
        walk.step_back(visit)
    each = (found[k] if k in found else walk.sums.of(x) for k, x in enumerate(sources))
    return [gradient.labelled_as(x) for gradient, x in zip(each, sources, strict=True)]


def add_gradients(
    program: Program, y: Tensor, sources: Sequence[Tensor], grad: Tensor, receive: Receiver
) -> None:
    """The same for sources that nothing writes, but `receive` gets each use's term as it is made.

    A caller that adds the terms to accumulators thus never holds more than one of them.
    """
    variables = {x.variable for x in sources}
    visits = list(_visits(program.statements_so_far(), variables))
    walk = _Walk(program, dict.fromkeys(variables, receive))
    walk.sums.add(y, grad)
    for visit in reversed(visits):
        walk.step_back(visit)


def _check(program: Program, y: Tensor, sources: Sequence[Tensor], grad: Tensor | None) -> None:
    for tensor in y, *sources:
        program.variable_of(tensor)
        if tensor.dtype.kind != "f":
            raise TileflowError(f"only floats have gradients, and not {tensor!r}")
    if grad is None and y.size != 1:
        raise TileflowError(f"{y!r} has more than one element, so give its gradient as `grad`")
    if grad is not None:
        program.variable_of(grad)
        if (grad.shape, grad.dtype) != (y.shape, y.dtype):
            raise TileflowError(f"grad must have the shape and type of {y!r}, not {grad!r}")


@dataclass(frozen=True)
class _Visit:
    statement: Statement
    writes: set[Variable]
    varying: set[Variable]  # those that it reads or writes, and that depend on a source before it


def _visits(statements: Sequence[Statement], sources: set[Variable]) -> Iterator[_Visit]:
    """The statements that write anything. A source counts from its last write on."""
    writes = [set(statement.writes()) for statement in statements]
    last_write = {x: k for k, written in enumerate(writes) for x in written & sources}
    varying = sources - last_write.keys()
    for k, (statement, written) in enumerate(zip(statements, writes, strict=True)):
        read = {x for each in statement.walk() for x in each.reads()}
        if written:
            yield _Visit(statement, written, varying & (read | written))
        if varying & read:
            varying |= {x for x in written if x.dtype.kind == "f"}
        varying |= {x for x in written if last_write.get(x) == k}


class _Walk:
    def __init__(self, program: Program, receivers: Mapping[Variable, Receiver]) -> None:
        self._program, self.sums = program, GradientSums(program, receivers)
        self._overwritten: set[Variable] = set()  # by the statements that have been passed

    def step_back(self, visit: _Visit) -> None:
        action = visit.statement.action
        made = action.result if isinstance(action, Application) else None
        self._overwritten |= visit.writes - ({made.variable} if made is not None else set())
        if not visit.varying or not any(x in self.sums for x in visit.writes):
            return
        with self._program.like(visit.statement, SCOPE):
            if isinstance(action, Application):
                self._check_turns(visit.statement, action.operation)
                self._through_operation(action, visit.varying)
            elif isinstance(action, Copy):
                self._through_copy(action, visit.varying)
            else:
                what = "a loop" if isinstance(action, Repeat) else _name_of(action)
                raise TileflowError(f"the gradient would pass through {what}, which has none")

    def _check_turns(self, statement: Statement, operation: Operation) -> None:
        """An operation such as dropout follows a loop's turn, so its gradient must run as often."""
        follows_turn = type(operation).reference_on is not Operation.reference_on
        if follows_turn and statement not in self._program.open_block:
            raise TileflowError(f"the gradient of {operation.name} must be taken in the same loop")

    def _through_copy(self, copy: Copy, varying: set[Variable]) -> None:
        grad = self.sums.of(copy.destination)
        self._forget(copy.destination, varying)
        if copy.source.variable in varying:
            is_repeated = grad.ndim > copy.source.ndim
            graph: Any = self._program
            total = tileflow.kernels.sum(graph, grad, 0) if is_repeated else grad
            self.sums.add(copy.source, total)

    def _through_operation(self, action: Application, varying: set[Variable]) -> None:
        operation, operands = action.operation, action.operands
        written = [operands[k] for k in operation.updated]
        written += [] if action.result is None else [action.result]
        if len(written) != 1:
            raise TileflowError(f"{operation.name} writes several tensors, so it has no gradient")
        (result,) = written
        grad, wanted = self.sums.of(result), tuple(x.variable in varying for x in operands)
        contributions = self._asked(action, Backward(self._program, operands, result, grad, wanted))
        if operation.updated and contributions[operation.updated[0]] is grad:
            contributions[operation.updated[0]] = None  # it stands as it is
        else:
            self._forget(result, varying)
        for operand, is_wanted, contribution in zip(operands, wanted, contributions, strict=True):
            if is_wanted and contribution is not None:
                self.sums.add(operand, contribution)

    def _forget(self, written: Tensor, varying: set[Variable]) -> None:
        """What a write replaced has no effect, which matters only if that depends on a source."""
        if written.variable in varying:
            self.sums.clear(written)

    def _asked(self, action: Application, backward: Backward) -> list[Tensor | None]:
        """What an operation gives as the gradients of its operands, once that is checked."""
        name, block = action.operation.name, self._program.open_block
        first = len(block)
        contributions = list(action.operation.gradient(backward))
        for statement in block[first:]:
            if stale := self._overwritten.intersection(statement.reads()):
                raise TileflowError(
                    f"the gradient of {name} needs {min(x.name for x in stale)!r} as it was, but "
                    "that has been changed in place; make a new tensor there instead"
                )
        if len(contributions) != len(action.operands):
            raise FaultyOperation(f"the gradient of {name} must have an entry for each operand")
        for operand, found in zip(action.operands, contributions, strict=True):
            if found is not None and (found.shape, found.dtype) != (operand.shape, operand.dtype):
                raise FaultyOperation(f"{name} gives {found!r} as the gradient of {operand!r}")
        return contributions


def _name_of(action: object) -> str:
    return f"the step {getattr(action, 'name', 'stream')!r}"
