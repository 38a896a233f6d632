"""A program as it was written: a tree of statements, in which nothing is placed yet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tileflow.graph.mappings import Variable
from tileflow.graph.operations import Operation
from tileflow.graph.steps import ComputeSet, Copy
from tileflow.graph.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Application:
    """An operation on some tensors."""

    operation: Operation
    operands: tuple[Tensor, ...]
    result: Tensor | None


@dataclass(frozen=True, eq=False)
class MapLike:
    """A whole tensor takes the mapping that another has at this point."""

    tensor: Tensor
    like: Tensor
    is_moved: bool = False  # to the same tiles of the chips in use


@dataclass(frozen=True, eq=False)
class Stream:
    """The host writes the next of its batches to a tensor."""

    tensor: Tensor
    batches: Any


@dataclass(frozen=True, eq=False)
class HostCall:
    """The host reads some tensors, calls a function, and writes others. See `graph.on_host`."""

    name: str
    function: Callable[..., tuple[Sequence[Any], Any]]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    seconds: float  # that the function is taken to need


@dataclass(frozen=True, eq=False)
class Repeat:
    count: int  # of turns, which for a conditional loop is its limit
    body: list["Statement"]
    flag: Tensor | None = None  # a conditional loop goes on while this is not zero


@dataclass(eq=False)
class Statement:
    action: Application | MapLike | ComputeSet | Copy | Stream | HostCall | Repeat
    scope: str
    chips: tuple[int, ...]  # that were in use where it was written
    turns: range | None = None  # of the innermost loop, if it does not run in them all
    origin: "Statement | None" = None  # that it is a part of the gradient of

    def walk(self) -> Iterator["Statement"]:
        """This statement, and if it is a loop, all that it contains."""
        yield self
        if isinstance(self.action, Repeat):
            for statement in self.action.body:
                yield from statement.walk()

    def reads(self) -> list[Variable]:
        """For a loop, that is only its flag."""
        action = self.action
        if isinstance(action, Application):
            return [operand.variable for operand in action.operands]
        if isinstance(action, Copy):
            return [action.source.variable]
        if isinstance(action, HostCall):
            return [tensor.variable for tensor in action.reads]
        if isinstance(action, ComputeSet):
            return [each.variable for each, _ in action.tensor_fields()]
        flag = action.flag if isinstance(action, Repeat) else None
        return [] if flag is None else [flag.variable]

    def writes(self) -> Iterator[Variable]:
        """For a loop, that is all that its body writes."""
        for each in self.walk():
            action = each.action
            if isinstance(action, Application):
                yield from (action.operands[place].variable for place in action.operation.updated)
                yield from [action.result.variable] if action.result is not None else []
            elif isinstance(action, Copy):
                yield action.destination.variable
            elif isinstance(action, Stream):
                yield action.tensor.variable
            elif isinstance(action, HostCall):
                yield from (tensor.variable for tensor in action.writes)
            elif isinstance(action, ComputeSet):
                yield from (x.variable for x, is_written in action.tensor_fields() if is_written)
