"""How an operation offers its spreadings to the chooser, and what it is told in return.

A *spreading* is one way to cut an operation's work among the tiles. An operation describes all
that it can emit at once, as columns with a row for each. Wherever a field takes a column, one
number can stand for all the rows. Bytes and cycles are those of the fullest tile.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from tileflow.columns import split_bounds
from tileflow.errors import TileflowError

Column = Any  # an array with an entry for each candidate, or one number for all


class FaultyOperation(TileflowError):
    """A mistake in an operation's own code. Unlike a refusal, it is no reason to try a variant."""


@dataclass(frozen=True)
class Estimate:
    """What one superstep asks of the fullest tile. The chooser prices that as the plan would.

    For a main step that has a `Slicing`, it leaves out all that the slicing counts.
    """

    compute_cycles: Column = 0  # of its vertices
    received_bytes: Column = 0  # through the exchange
    paired_bytes: Column = 0  # the part of those that its neighbour receives too
    messages: Column = 0  # in which they come; with none, the exchange takes no time
    copied_bytes: Column = 0  # within the tile
    temporary_bytes: Column = 0  # that it holds only during this step
    count: Column = 1  # how often the step runs, which is 0 where a candidate has no such step
    copied_runs: Column = 1  # the contiguous runs that `copied_bytes` lie in


@dataclass(frozen=True)
class Slicing:
    """How an operation's main step can be cut into slices that run in turn, to need less memory.

    In n slices, a tile needs these bytes, with those of the main `Estimate` as `temporary_bytes`:

        temporary_bytes + ceil(grains / n) * bytes_per_grain + n * state_bytes

    Each slice takes one n-th of that estimate's cycles and of the bytes that it moves, all of its
    messages, and `cycles_per_slice` and `received_per_slice` on top.
    """

    grains: Column  # a tile's pieces of work that cannot be cut further, such as rows
    bytes_per_grain: Column  # the temporary bytes that a slice needs for each of its grains
    state_bytes: Column = 0  # that each slice's vertices take, for the whole program
    cycles_per_slice: Column = 0  # the compute that every slice repeats
    received_per_slice: Column = 0  # the bytes that every slice receives again
    fewest: Column = 1  # slices, as the codelet's limits or the user demand
    most: Column = None  # slices; by default, one for each grain
    regions: Column = 0  # in a slice, over all the tiles, which is what it costs to plan one


@dataclass(frozen=True)
class Candidates:
    """An operation's spreadings, each with an estimate of its time and its memory.

    Of candidates that are equally good, the chooser takes the first.
    """

    options: Mapping[str, Column]  # what tells them apart; `emit` is given the chosen row
    main: Estimate  # the step that does the work
    # Held throughout: results and tables, and whatever exceeds an even share of the operands.
    held_bytes: Column = 0
    slicing: Slicing | None = None
    others: Sequence[Estimate] = ()  # the steps before and after the main one
    within_limits: Column = True  # false marks a last resort, taken only if all are false

    def __len__(self) -> int:
        return len(next(iter(self.options.values())))

    def only(self, row: int) -> "Candidates":
        """Just one of the candidates."""
        candidate: Candidates = _one_row(self, row)
        return candidate

    def followed_by(self, others: "Candidates") -> "Candidates":
        """These candidates and then others, which have the same options and steps."""
        joined: Candidates = _joined(self, others, len(self), len(others))
        return joined


def _joined(first: Any, second: Any, first_rows: int, second_rows: int) -> Any:
    """Two equal structures as one, in which each column has the rows of both."""

    def join(one: Any, other: Any) -> Any:
        return _joined(one, other, first_rows, second_rows)

    if is_dataclass(first) and not isinstance(first, type):
        names = [each.name for each in fields(first)]
        return replace(first, **{n: join(getattr(first, n), getattr(second, n)) for n in names})
    if isinstance(first, Mapping):
        return {name: join(column, second[name]) for name, column in first.items()}
    if isinstance(first, Sequence) and all(isinstance(each, Estimate) for each in first):
        return list(map(join, first, second))
    if first is second and not np.ndim(first):
        return first
    row_shape = np.shape(first)[1:]
    above = np.broadcast_to(first, (first_rows, *row_shape))
    return np.concatenate([above, np.broadcast_to(second, (second_rows, *row_shape))])


def _one_row(value: Any, row: int) -> Any:
    """The same structure, with every column in it cut down to one row."""
    if is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in fields(value)]
        return replace(value, **{name: _one_row(getattr(value, name), row) for name in names})
    if isinstance(value, Mapping):
        return {name: _one_row(column, row) for name, column in value.items()}
    if isinstance(value, Sequence) and all(isinstance(each, Estimate) for each in value):
        return [_one_row(each, row) for each in value]
    return np.asarray(value)[row : row + 1] if np.ndim(value) else value


@dataclass(frozen=True)
class Slice:
    """One of the steps that a serial split makes."""

    name: str  # for its compute set
    is_first: bool
    # It has the grains from `start` up to `stop`, which may be none. Both have the shape of the
    # `grains` that were given to `Choice.split`.
    start: np.ndarray
    stop: np.ndarray


@dataclass(frozen=True)
class Choice:
    """The spreading that the chooser picked. `choice[name]` is its entry in `options`."""

    options: Mapping[str, Any] = field(default_factory=dict)
    slices: int = 1
    fits: bool = True  # by estimate; if not, the plan will most likely be a refusal

    def __getitem__(self, name: str) -> Any:
        """The chosen value of one option."""
        if name not in self.options:
            offered = ", ".join(self.options) or "none"
            raise FaultyOperation(
                f"emit asks for the option {name!r}, but its candidates have: {offered}"
            )
        return self.options[name]

    def split(self, name: str, grains: Any) -> Iterator[Slice]:
        """Cut a count of grains evenly among the slices of the step `name`.

        `grains` can also be an array, such as one with the count of each tile.
        """
        bounds = split_bounds(grains, self.slices)
        for k in range(self.slices):
            numbered = name if self.slices == 1 else f"{name} slice {k}"
            yield Slice(numbered, k == 0, bounds[..., k], bounds[..., k + 1])


def slice_of(step_name: str) -> tuple[str, int]:
    """The name that `Choice.split` was given, and the slice's number, which is 0 if it is none."""
    if found := re.search(r" slice (\d+)", step_name):
        return step_name.replace(found[0], "", 1), int(found[1])
    return step_name, 0
