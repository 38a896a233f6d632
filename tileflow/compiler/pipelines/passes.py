"""One micro-batch's forward and backward pass, and the places at which they can be cut.

A *position* is the number of a forward statement. A backward statement has the position of the one
that it is the gradient of. *Cut* `k` lies just before position `k`. An *activation* is any tensor
that is not resident.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tileflow.columns import starts
from tileflow.graph.mappings import Variable
from tileflow.graph.statements import Application, MapLike, Statement, Stream
from tileflow.graph.steps import Copy
from tileflow.graph.tensors import Tensor

Action = Application | MapLike | Copy | Stream


@dataclass
class Span:
    """The positions that have to do with a variable."""

    positions: set[int]
    last_write: int  # or its first use, if nothing writes it

    @cached_property
    def first(self) -> int:
        return min(self.positions)

    @cached_property
    def last(self) -> int:
        return max(self.positions)


@dataclass(frozen=True, eq=False)
class Passes:
    forward: list[Statement]
    backward: list[Statement]  # which is empty for inference
    # The weights that an optimiser will change, each with the bytes of the state that it keeps.
    trained: Mapping[Variable, int]

    def __len__(self) -> int:
        return len(self.forward)

    @cached_property
    def backward_positions(self) -> list[int]:
        """They never rise. A statement that has no origin goes with the one before it."""
        position_of: dict[Statement | None, int] = {x: k for k, x in enumerate(self.forward)}
        positions, latest = [], len(self) - 1
        for statement in self.backward:
            latest = position_of.get(statement.origin, latest)
            positions.append(latest)
        return positions

    def backward_of(self, start: int, stop: int) -> list[Statement]:
        """The statements that are the gradients of some positions."""
        pairs = zip(self.backward, self.backward_positions, strict=True)
        return [statement for statement, position in pairs if start <= position < stop]

    @cached_property
    def activations(self) -> dict[Variable, Span]:
        """Those of the forward pass, with their spans in that."""
        spans = _spans(enumerate(self.forward))
        return {variable: span for variable, span in spans.items() if not variable.is_resident}

    @cached_property
    def residents(self) -> dict[Variable, Span]:
        backward = zip(self.backward_positions, self.backward, strict=True)
        spans = _spans([*enumerate(self.forward), *backward])
        return {variable: span for variable, span in spans.items() if variable.is_resident}

    @cached_property
    def changing(self) -> dict[Variable, Span]:
        """The resident tensors whose values change, and which can therefore be on only one chip."""
        pairs = self.residents.items()
        return {x: span for x, span in pairs if x.is_written or x in self.trained}

    @cached_property
    def can_cut(self) -> np.ndarray:
        """For each cut, and for the end: whether no activation is written on both sides."""
        stretches = ((span.first, span.last_write, 1) for span in self.activations.values())
        return self.across_cuts(stretches) == 0

    @cached_property
    def crossing_bytes(self) -> np.ndarray:
        """For each cut, the bytes of the activations that the forward pass has on both sides."""
        pairs = self.activations.items()
        return self.across_cuts((span.first, span.last, x.nbytes) for x, span in pairs)

    @cached_property
    def saved_bytes(self) -> np.ndarray:
        """For each cut, the bytes of the activations before it that the backward pass reads."""
        read = {variable for statement in self.backward for variable in statement.reads()}
        return self._before_cuts({x: x.nbytes for x in self.activations if x in read})

    @cached_property
    def resident_bytes(self) -> np.ndarray:
        """For each cut, the bytes of the weights and the state that are first used before it."""
        return self._before_cuts({x: x.nbytes + self.trained.get(x, 0) for x in self.residents})

    def outside_all(self, spans: Iterable[Span]) -> np.ndarray:
        """For each cut, whether it leaves every one of these spans whole."""
        return np.asarray(self.across_cuts((span.first, span.last, 1) for span in spans) == 0)

    def across_cuts(self, stretches: Iterable[tuple[int, int, int]]) -> np.ndarray:
        """Each stretch has two positions and an amount. A cut sums those that it lies within."""
        change = np.zeros(len(self) + 1, np.int64)
        for first, last, amount in stretches:
            change[first + 1] += amount
            change[last + 1] -= amount
        return np.cumsum(change)

    def _before_cuts(self, amounts: Mapping[Variable, int]) -> np.ndarray:
        by_position = np.zeros(len(self), np.int64)
        for variable, amount in amounts.items():
            span = self.activations.get(variable) or self.residents[variable]
            by_position[span.first] += amount
        return starts(by_position)


def _spans(statements: Iterable[tuple[int, Statement]]) -> dict[Variable, Span]:
    spans: dict[Variable, Span] = {}
    for position, statement in statements:
        written = list(made_by(statement))
        for variable in *statement.reads(), *written:
            spans.setdefault(variable, Span(set(), position)).positions.add(position)
        for variable in written:
            spans[variable].last_write = position
    return spans


def made_by(statement: Statement) -> Iterator[Variable]:
    """What a statement writes, or gives a mapping."""
    if isinstance(statement.action, MapLike):
        yield statement.action.tensor.variable
    yield from statement.writes()


def with_variables(statement: Statement, others: Mapping[Variable, Variable]) -> Action:
    """A statement's action, with other variables of the same shapes in the place of some."""

    def view(tensor: Tensor) -> Tensor:
        other = others.get(tensor.variable)
        return tensor if other is None else replace(tensor, variable=other)

    action = statement.action
    if isinstance(action, Application):
        result = None if action.result is None else view(action.result)
        return Application(action.operation, tuple(map(view, action.operands)), result)
    if isinstance(action, Copy):
        return replace(action, source=view(action.source), destination=view(action.destination))
    assert isinstance(action, MapLike | Stream)
    return replace(action, tensor=view(action.tensor))
