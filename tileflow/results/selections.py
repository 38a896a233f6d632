"""The keywords that views share: which steps and tiles to show, and how to group the steps."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError, unknown
from tileflow.folded import Folded
from tileflow.parameters import Range, convert
from tileflow.results.pipelines import replica_chips, scopes_around_stashes
from tileflow.results.profiles import step_names, unnumbered

By = Literal["scope", "operation", "step"]
Numbers = int | slice | str | Sequence[int] | np.ndarray  # text is such as "0,7,64-127"
Scopes = str | Sequence[str]

MOST_GROUPS = 20  # that a grouping aims for, unless it is told how to group
MOST_SUGGESTED = 20  # scopes, in an error
NO_SCOPE = "(no scope)"


def chosen_tiles(profile: xr.Dataset, tiles: Numbers | None) -> np.ndarray:
    """The numbers of the tiles, in ascending order."""
    return _numbers("tiles", tiles, profile.sizes["tile"])


def telling_tiles(profile: xr.Dataset, tiles: Numbers | None) -> tuple[np.ndarray, str]:
    """The same, but by default a pipeline's first replica, with a note for a title if so."""
    chosen, chips = chosen_tiles(profile, tiles), replica_chips(profile)
    is_in_replica = np.isin(profile.ipu.values, chips)
    if tiles is not None or not chips or is_in_replica.all():
        return chosen, ""
    return chosen[is_in_replica], f", 1 of {len(chosen) // is_in_replica.sum():,} replicas"


def among(variable: Folded, tiles: np.ndarray, reduce: Callable[..., np.ndarray]) -> np.ndarray:
    """A reduction over each chip's part of these tiles, as [step, chip, ...], or zero for none."""
    (_, chips), tiles_on_chip = variable.index.shape, variable.rows.shape[1]
    is_chosen = np.zeros((chips, tiles_on_chip), bool)
    is_chosen.flat[tiles] = True
    whole = variable.by_chip(reduce)
    for chip in np.flatnonzero(~is_chosen.all(axis=1)):
        if is_chosen[chip].any():
            used, row = np.unique(variable.index[:, chip], return_inverse=True)
            whole[:, chip] = reduce(variable.rows[np.ix_(used, is_chosen[chip])], axis=1)[row]
        else:
            whole[:, chip] = 0
    return whole


def chosen_steps(
    profile: xr.Dataset, steps: Numbers | None, scopes: Scopes | None, with_stashes: bool = False
) -> np.ndarray:
    """The numbers of those of `steps` that are within any of `scopes`, in ascending order.

    Views in the program's order ask for a pipeline's stashes too, which would leave gaps.
    """
    chosen = _numbers("steps", steps, profile.sizes["step"])
    if scopes is None:
        return chosen
    patterns: list[Any] = [scopes]
    if isinstance(scopes, list | tuple | set | np.ndarray):
        patterns = list(scopes)
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise TileflowError(f"scopes must be the name of a scope or a list of them, not {scopes!r}")
    every_scope = profile.scope.values.tolist()
    for pattern in patterns:
        if not _within(every_scope, [pattern]).any():
            raise _unknown_scope(every_scope, pattern)
    is_within = _within(every_scope, patterns)
    if with_stashes:
        is_within |= _within(scopes_around_stashes(profile), patterns)
    if not is_within[chosen].any():
        raise TileflowError("none of those steps is in those scopes")
    return np.asarray(chosen[is_within[chosen]])


def _numbers(name: str, given: Numbers | None, count: int) -> np.ndarray:
    if given is None:
        return np.arange(count)
    refusal = TileflowError(
        f"{name} must be numbers from 0 to {count - 1}, such as a list, a range or '0,2-5', "
        f"not {given!r:.60}"
    )
    try:
        if isinstance(given, slice):
            numbers = np.arange(count)[given]
        else:
            numbers = _parsed(given, count) if isinstance(given, str) else np.asarray(given)
    except (TypeError, ValueError):
        raise refusal from None
    if not numbers.size or numbers.dtype.kind not in "iu":
        raise refusal
    if numbers.min() < 0 or numbers.max() >= count:
        raise refusal
    return np.unique(numbers).astype(np.int64)


def _parsed(text: str, count: int) -> np.ndarray:
    """The numbers in text such as "0,2-5". A range includes both its ends."""
    parts = []
    for word in text.split(","):
        first, dash, last = word.partition("-")
        low, high = int(first), int(last if dash else first)
        if not low <= high < count:
            raise ValueError(word)
        parts.append(np.arange(low, high + 1))
    return np.concatenate(parts)


def _within(scopes: list[str], patterns: list[str]) -> np.ndarray:
    """Whether each scope is one of the patterns or lies inside one. A `*` stands for any text."""
    options = (".*".join(map(re.escape, each.rstrip("/").split("*"))) for each in patterns)
    expression = re.compile(f"({'|'.join(options)})(/.*)?", re.DOTALL)
    return np.array([expression.fullmatch(scope) is not None for scope in scopes])


def _unknown_scope(scopes: list[str], pattern: str) -> TileflowError:
    if not any(scopes):
        return TileflowError(f"this run has no scopes, so none is {pattern!r}; select by steps")
    return unknown("scope", pattern, _scopes_near(scopes, pattern))


def _scopes_near(scopes: list[str], pattern: str) -> list[str]:
    """The scopes one level below the longest beginning of the pattern that exists."""
    levels = pattern.split("/")
    for depth in reversed(range(len(levels))):
        inner = [cut(x, depth + 1) for x in scopes if x and x.split("/")[:depth] == levels[:depth]]
        if inner:
            break
    return list(dict.fromkeys(inner))[:MOST_SUGGESTED]


def cut(scope: str, depth: int | None) -> str:
    """The outermost `depth` levels of a scope."""
    return "/".join(scope.split("/")[:depth])


@dataclass(frozen=True)
class Groups:
    """Some of a profile's steps, in groups that are in the order in which they begin."""

    steps: np.ndarray  # their numbers, ascending
    group: np.ndarray  # of each of those
    names: list[str]  # of each group; no two are the same

    def sums(self, by_step: np.ndarray) -> np.ndarray:
        """The totals [group, ...] of values [step, ...] for all the profile's steps."""
        totals = np.zeros((len(self.names), *by_step.shape[1:]))
        np.add.at(totals, self.group, by_step[self.steps])
        return totals

    def peak_steps(self, by_step: np.ndarray) -> np.ndarray:
        """The step [group] that has the greatest of each group's values."""
        order = np.lexsort((-by_step[self.steps], self.group))
        _, firsts = np.unique(self.group[order], return_index=True)
        return np.asarray(self.steps[order[firsts]])


@dataclass(frozen=True)
class Grouping:
    """A rule that puts steps into groups."""

    by: By
    depth: int | None = None  # the levels of a scope that count, or None for all

    @staticmethod
    def checked(by: By | None, depth: int | None) -> "Grouping | None":
        """What a user has asked for, if anything."""
        by = convert("by", by, By | None)
        depth = convert("depth", depth, Annotated[int, Range(1, 2**31)] | None)
        if depth is not None and by not in (None, "scope"):
            raise TileflowError(f"depth counts the levels of scopes, so it cannot go with by={by}")
        return Grouping(by or "scope", depth) if by or depth else None

    @staticmethod
    def of(
        profile: xr.Dataset,
        steps: np.ndarray,
        by: By | None,
        depth: int | None,
        room: int = MOST_GROUPS,
    ) -> "Grouping":
        """What a user has asked for, with whatever is left open chosen to suit these steps.

        A depth that is left open gives no more groups than there is `room` for, if any does.
        """
        asked, scopes = Grouping.checked(by, depth), set(profile.scope.values[steps].tolist())
        if asked and asked.by == "scope" and not any(profile.scope.values):
            raise TileflowError("this run has no scopes; group it by operation or by step")
        if asked and asked != Grouping("scope"):
            return asked
        if asked or (len(steps) > MOST_GROUPS and len(scopes) > 1):
            return Grouping("scope", _fitting_depth(scopes, min(room, MOST_GROUPS)))
        is_long = len(steps) > MOST_GROUPS and len(set(operations(profile, steps))) > 1
        return Grouping("operation" if is_long else "step")

    def groups(
        self, profile: xr.Dataset, steps: np.ndarray, scopes: Sequence[str] | None = None
    ) -> Groups:
        """`scopes` may stand in for those of the profile."""
        if self.by == "step":
            labels = _distinct_step_names(profile, steps)
        elif self.by == "operation":
            labels = operations(profile, steps)
        else:
            scopes = scopes or profile.scope.values.tolist()
            labels = [cut(scopes[step], self.depth) or NO_SCOPE for step in steps]
        numbers: dict[str, int] = {}
        group = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        return Groups(steps, group, list(numbers))


def _fitting_depth(scopes: set[str], room: int) -> int:
    """The greatest depth that gives few enough groups, or else the least that gives several."""
    deepest = max(scope.count("/") + 1 for scope in scopes)
    counts = {n: len({cut(scope, n) for scope in scopes}) for n in range(1, deepest + 1)}
    fitting = [depth for depth, count in counts.items() if 1 < count <= room]
    dividing = [depth for depth, count in counts.items() if count > 1]
    return max(fitting, default=min(dividing, default=deepest))


def operations(profile: xr.Dataset, steps: np.ndarray) -> list[str]:
    """A step that is part of no operation goes by its own name, without its number."""
    operations, names = profile.operation.values[steps], profile.step_name.values[steps]
    return [str(x) or unnumbered(str(name)) for x, name in zip(operations, names, strict=True)]


def _distinct_step_names(profile: xr.Dataset, steps: np.ndarray) -> list[str]:
    """A name that several steps of the profile have is followed by the step's number."""
    names = step_names(profile)
    uses = Counter(names)
    return [names[k] if uses[names[k]] == 1 else f"{names[k]} #{k}" for k in steps]
