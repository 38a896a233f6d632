"""Operations: what a kernel records in a graph, to be spread over the tiles when it is planned."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow.errors import TileflowError
from tileflow.graph.candidates import Candidates, Choice, FaultyOperation
from tileflow.graph.codelets import Field

StepFields = Mapping[str, Field]  # by name, with an entry for each vertex in order of tile


@dataclass(frozen=True)
class Result:
    """The tensor that an operation makes."""

    name: str
    shape: tuple[int, ...]
    dtype: DTypeLike


@dataclass(frozen=True)
class Replication:
    """How an operation falls into equal parts that each chip can do alone.

    Each chip then makes its own part of the result's first axis. `is_cut` has an entry for each
    operand: true if a chip needs only its own part of that operand's first axis, and false if it
    needs the whole operand. Nothing checks that claim, so test it against `graph.reference()`.
    """

    is_cut: tuple[bool, ...]
    # Whether that is the best use of several chips even when the graph is not data-parallel.
    is_preferred: bool = False


@dataclass(frozen=True)
class Variant:
    """One of several methods for an operation, which differ too much to compare by estimate."""

    operation: "Operation"
    least_cycles: float = 0  # a lower bound, which spares planning it if another is faster
    # Variants with the same name here send the same bytes between chips. Their bounds leave that
    # time out, and it is added as soon as one of them has been planned.
    link_traffic: str | None = None


@dataclass(frozen=True)
class Occasion:
    """One run of an operation, for a reference whose value depends on more than its operands."""

    graph: Any
    operands: Sequence[Any]  # as tensors
    result: Any  # as a tensor, or None
    iteration: int  # how often this operation has run before
    workers: np.ndarray  # [tile, worker], as the references before this one have left them
    first_tile: int = 0  # of the replica that it runs in


@dataclass(frozen=True)
class Backward:
    """One use of an operation, on the way back. Its `gradient` must change none of the tensors."""

    graph: Any  # the user's own, and no scratch graph
    operands: Sequence[Any]
    result: Any  # or, if it works in place, the operand that it updates
    grad: Any  # of that
    wanted: Sequence[bool]  # for each operand, whether its gradient is needed


@dataclass(frozen=True)
class Foresight:
    """What an operation can tell before a run about the time that its operands' values take."""

    # For each time that the operation comes to a conditional loop, in order: the turns it takes.
    turns: Sequence[int]
    # By the name of a step: for each of its runs in turn, the fields that its costs depend on.
    fields: Mapping[str, Sequence[StepFields]]


class Operation:
    """The base of every operation. Subclass it as a frozen dataclass, and give it to `graph.apply`.

    The fields are the operation's options. Equal operations on equal layouts are planned once, so
    the fields must be hashable, and the methods must depend on nothing but their arguments.

    The methods that take a `graph` get a scratch one, whose target is just the chips that the
    operation runs on, and operands that belong to it. An operand for which `graph.may_place` is
    true has no mapping yet, and `emit` may give it one.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for attribute in "name", "updated":
            if callable(vars(cls).get(attribute)):
                raise FaultyOperation(
                    f"{cls.__name__}.{attribute} must be a property, not a method"
                )

    @property
    def name(self) -> str:
        """The operation's label in the profile. By default it is the class's name, in words."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def updated(self) -> Sequence[int]:
        """The positions of the operands that it changes in place, such as (0,) for the first."""
        return ()

    @property
    def spans_replicas(self) -> bool:
        """Whether it passes data between the replicas of a program, on one chip of each.

        Its operands and its result then have the replicas along a new first axis, except when it
        is recorded. It changes no operand.
        """
        return False

    def result(self, *operands: Any) -> Result | None:
        """The tensor that it makes, or None if it only changes operands."""
        return None

    def reference(self, *arrays: Any) -> Any:
        """What it means, in float64. It returns its result, and changes the `updated` in place."""
        raise NotImplementedError

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> Any:
        """The same, for the few operations, such as dropout, that need to know the occasion."""
        return self.reference(*arrays)

    def gradient(self, backward: Backward) -> Sequence[Any]:
        """The gradient of each operand, made by calling kernels, with its shape and its type.

        None stands for one that is zero or not wanted. That of an updated operand is for the value
        which it had before.
        """
        raise TileflowError(f"the operation {self.name} has no gradient")

    def candidates(self, graph: Any, *operands: Any) -> Candidates | None:
        """The spreadings to choose among, or None if there is only one."""
        return None

    def more_candidates(self, graph: Any, *operands: Any) -> Candidates | None:
        """Further spreadings, which are estimated only when memory is short.

        That is when the best other is sliced or does not fit, or when the whole plan does not.
        """
        return None

    def variants(self, graph: Any, *operands: Any) -> Sequence[Variant]:
        """The methods to choose among. Each is planned in full, unless its bound rules it out."""
        return [Variant(self)]

    def replication(self, chips: int, *operands: Any) -> Replication | None:
        """How so many chips could each do an equal part alone, or None if they cannot.

        The operation is then planned for one chip, on the first part of each operand that is cut.
        """
        return None

    def foresee(self, *values: Any) -> Foresight | None:
        """For an operation whose loops or costs depend on values: what a plan should count.

        It gets the first values of each operand that is a whole input, and None for the others.
        """
        return None

    def emit(self, graph: Any, choice: Choice, *operands: Any) -> Any:
        """Add the steps of the chosen spreading, and return the result. It may call kernels."""
        raise FaultyOperation(f"{type(self).__name__} has no emit method")
