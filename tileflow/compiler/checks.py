"""Checks on what an operation's methods return, so that a mistake is named where it is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tileflow.graph.candidates import Candidates, Estimate, FaultyOperation, Slicing
from tileflow.graph.operations import Variant


def checked_variants(variants: Any, method: str) -> Sequence[Variant]:
    """What `variants` returned. `method` is its full name, for the error."""
    is_list = isinstance(variants, Sequence) and len(variants) > 0
    if not is_list or not all(isinstance(each, Variant) for each in variants):
        raise FaultyOperation(f"{method} must return a list of at least one tileflow.Variant")
    return list(variants)


def checked_candidates(candidates: Any, method: str) -> Candidates | None:
    """What `candidates` returned, with an array for each option and for each column."""
    if candidates is None:
        return None
    if not isinstance(candidates, Candidates):
        raise FaultyOperation(
            f"{method} must return one tileflow.Candidates, whose columns have a row for each "
            f"spreading, not {type(candidates).__name__}"
        )
    if not isinstance(candidates.others, Sequence):
        raise FaultyOperation(f"{method}: others must be a list of tileflow.Estimate")
    options = _option_columns(candidates.options, method)
    table = _Table(method, rows=len(next(iter(options.values()))))
    slicing = candidates.slicing
    return Candidates(
        options=options,
        main=table.record("main", candidates.main, Estimate),
        held_bytes=table.column("held_bytes", candidates.held_bytes),
        slicing=None if slicing is None else table.record("slicing", slicing, Slicing),
        others=[table.record("others", step, Estimate) for step in candidates.others],
        within_limits=table.column("within_limits", candidates.within_limits),
    )


def _option_columns(options: Any, method: str) -> dict[str, np.ndarray]:
    """The options as arrays of one length. One value is repeated for every candidate."""
    if not isinstance(options, Mapping) or not options:
        raise FaultyOperation(f"{method}: options must be a dict with at least one column")
    arrays = {name: np.asarray(column) for name, column in options.items()}
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        raise FaultyOperation(f"{method}: the options differ in length: {lengths}")
    rows = max(lengths.values(), default=1)
    if rows == 0:
        raise FaultyOperation(f"{method} offers no spreading: its options are empty")
    return {name: array if array.ndim else np.full(rows, array) for name, array in arrays.items()}


@dataclass(frozen=True)
class _Table:
    """Checks the estimates of some candidates against the length of their options."""

    method: str
    rows: int

    def record(self, name: str, given: Any, kind: type[Estimate] | type[Slicing]) -> Any:
        """An `Estimate` or a `Slicing`, with each of its columns checked."""
        if not isinstance(given, kind):
            raise FaultyOperation(
                f"{self.method}: {name} takes a tileflow.{kind.__name__}, "
                f"not {type(given).__name__}"
            )
        columns = {
            field.name: self.column(f"{name}.{field.name}", getattr(given, field.name))
            for field in fields(kind)
            if getattr(given, field.name) is not field.default
        }
        return replace(given, **columns)

    def column(self, name: str, given: Any) -> Any:
        """One number as it was given, or else an array with a number for each candidate."""
        array = np.asarray(given)
        if array.shape not in ((), (1,), (self.rows,)):
            raise FaultyOperation(
                f"{self.method}: {name} has the shape {list(array.shape)}, but needs one number, "
                f"or one for each of the {self.rows:,} rows of the options"
            )
        if array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise FaultyOperation(f"{self.method}: {name} must hold numbers, and no NaN")
        return np.broadcast_to(array, self.rows) if array.ndim else given
