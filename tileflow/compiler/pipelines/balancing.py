"""Where a pipeline's stages begin: at named scopes, or where the busiest chip has the least to do.

A trained weight can be on only one chip. So if the first and the last layers share one, as a
language model's do, the pipeline *returns*: it has one more stage, which is on the first chip.

`passes` defines positions and cuts. Only some cuts are considered, and a *place* is an index into
those. Each possible stage, from one place to another, gets a cost. Dynamic programming then finds
the places whose costliest stage is cheapest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow.columns import starts
from tileflow.compiler.pipelines.passes import Passes
from tileflow.compiler.pipelines.recomputation import Recompute, Stage
from tileflow.errors import TileflowError, unknown
from tileflow.targets import Target

# The share of a chip that weights, state and kept activations may take. The rest is for
# temporaries, gradients on their way, code, and the unevenness of the tiles.
USABLE_SHARE = 0.5
MOST_PLACES = 256  # that are considered for cuts; those with the fewest crossing bytes
OVERFILL_CYCLES = 1000  # for each byte too many, which outweighs any difference in time


@dataclass(frozen=True)
class Line:
    """A pipeline's line of chips, and the work that it is given."""

    target: Target
    chips: Sequence[tuple[int, ...]]  # of each stage, apart from one that returns
    micro_batches: int
    recompute: Recompute

    @property
    def usable_bytes(self) -> float:
        """On the chips of one stage."""
        return USABLE_SHARE * len(self.chips[0]) * self.target.tiles * self.target.tile_memory

    def depth(self, stage: int, stages: int) -> int:
        """A micro-batch takes a turn for each later stage, on its way out and on its way back."""
        return min(2 * (stages - 1 - stage) + 1, self.micro_batches)

    def stages(self, cuts: Sequence[int]) -> list[Stage]:
        """From all the cuts, of which the first is 0 and the last the end."""
        count = len(cuts) - 1
        return [
            Stage(cuts[k], cuts[k + 1], self.chips[k % len(self.chips)], self.depth(k, count))
            for k in range(count)
        ]


def named_stages(passes: Passes, line: Line, scopes: Sequence[str]) -> list[Stage]:
    """Each scope begins a stage after the first. With one for each chip, the pipeline returns."""
    chips = len(line.chips)
    if chips == 1:
        raise TileflowError(
            "split says where a pipeline's stages begin, so it needs stages above 1"
        )
    if len(scopes) not in (chips - 1, chips):
        raise TileflowError(
            f"split names {len(scopes)} scopes, but stages={chips} needs {chips - 1}, or one more "
            "for a last stage that returns to the first chip"
        )
    cuts = [0]
    for scope in scopes:
        cuts.append(_cut_at(passes, scope))
        if cuts[-1] <= cuts[-2]:
            raise TileflowError(
                f"the stage before {scope!r} would be empty: name the scopes at which the second "
                "and the later stages begin, in their order"
            )
    stages = line.stages([*cuts, len(passes)])
    _check_weights(passes, stages)
    return stages


def _cut_at(passes: Passes, scope: str) -> int:
    """The last possible cut before a scope. It is whole parts of a path, in any letter case."""
    wanted = f"/{scope.strip('/').lower()}/"
    for position, statement in enumerate(passes.forward):
        if wanted in f"/{statement.scope.lower()}/":
            return int(np.flatnonzero(passes.can_cut[: position + 1])[-1])
    parts = (part for statement in passes.forward for part in statement.scope.split("/"))
    raise unknown("scope", scope, list(filter(None, dict.fromkeys(parts))))


def _check_weights(passes: Passes, stages: list[Stage]) -> None:
    stops = [stage.stop for stage in stages]
    for variable, span in passes.changing.items():
        users = np.searchsorted(stops, sorted(span.positions), "right")
        if len({stages[k].chips for k in users}) > 1:
            raise TileflowError(
                f"stages {users[0]} and {users[-1]} both use {variable.name!r}, which is trained "
                "and so must stay on one chip; if they are the first and the last, let the "
                "pipeline return to its first chip"
            )


@dataclass(frozen=True)
class Work:
    """The cycles of each position."""

    forward: np.ndarray
    backward: np.ndarray


def balanced_stages(passes: Passes, line: Line, work: Work) -> list[Stage]:
    """The stages whose busiest chip is done soonest, of those that seem to fit."""
    chips, balance = len(line.chips), _Balance(passes, line, work)
    options = [balance.straight(), *map(balance.returning, balance.places[::-1].tolist())]
    if not any(options):
        raise TileflowError(
            f"the network cannot be cut into stages={chips}: it has too few layers, or they share "
            "trained weights"
        )
    best = min(filter(None, options), key=lambda option: option.cost)
    return line.stages(best.cuts)


@dataclass(frozen=True)
class _Option:
    cost: float  # of its worst chip
    cuts: list[int]


@dataclass(frozen=True)
class _Load:
    """What a stage asks of its chips, as tables [start, stop] over the places."""

    cycles: np.ndarray
    nbytes: np.ndarray


@dataclass(frozen=True, eq=False)
class _Balance:
    passes: Passes
    line: Line
    work: Work

    @cached_property
    def places(self) -> np.ndarray:
        """The cuts that are considered, with the two ends."""
        inner = 1 + np.flatnonzero(self.passes.can_cut[1:-1])
        narrowest = np.argsort(self.passes.crossing_bytes[inner], kind="stable")[:MOST_PLACES]
        return np.array([0, *np.sort(inner[narrowest]), len(self.passes)])

    def straight(self) -> _Option | None:
        count = len(self.line.chips)
        costs = [self._cost(self._load(self.line.depth(k, count))) for k in range(count)]
        is_allowed = self.passes.outside_all(self.passes.changing.values())[self.places]
        return self._best(costs[0][0], costs[1:], is_allowed, end=len(self.places) - 1)

    def returning(self, last: int) -> _Option | None:
        """The best pipeline that returns at the cut `last`, if any weight is shared across that."""
        count = len(self.line.chips)
        end = int(np.searchsorted(self.places, last))  # the place of that cut
        first_stop = self._earliest_first_stop(last)
        if first_stop is None:
            return None
        loads = [self._load(self.line.depth(k, count + 1)) for k in range(count + 1)]
        both = _Load(
            loads[0].cycles[0] + loads[-1].cycles[end, -1],
            loads[0].nbytes[0] + loads[-1].nbytes[end, -1],
        )
        first = np.where(self.places >= first_stop, self._cost(both), np.inf)
        unshared = (span for span in self.passes.changing.values() if span.last < last)
        is_allowed = self.passes.outside_all(unshared)
        best = self._best(first, list(map(self._cost, loads[1:-1])), is_allowed[self.places], end)
        return best and _Option(best.cost, [*best.cuts, len(self.passes)])

    def _earliest_first_stop(self, last: int) -> int | None:
        """The first stage must have every earlier use of the weights that the last one uses."""
        shared = (span for span in self.passes.changing.values() if span.first < last <= span.last)
        uses = [position for span in shared for position in span.positions if position < last]
        return max(uses) + 1 if uses else None

    def _best(
        self, first: np.ndarray, later: list[np.ndarray], is_allowed: np.ndarray, end: int
    ) -> _Option | None:
        """`first` has the first stage's cost by its stop, and `later` the others' tables."""
        worst, starts_by_stop = first, []
        for cost in later:
            with_this = np.maximum(np.where(is_allowed, worst, np.inf)[:, None], cost)
            starts_by_stop.append(with_this.argmin(axis=0))
            worst = with_this.min(axis=0)
        if np.isinf(worst[end]):
            return None
        chosen = [end]
        for start in reversed(starts_by_stop):
            chosen.append(int(start[chosen[-1]]))
        return _Option(float(worst[end]), [0, *self.places[chosen[::-1]].tolist()])

    def _cost(self, load: _Load) -> np.ndarray:
        overfill = np.maximum(load.nbytes - self.line.usable_bytes, 0)
        return np.asarray(load.cycles + OVERFILL_CYCLES * overfill)

    def _load(self, depth: int) -> _Load:
        if depth not in self._loads:
            self._loads[depth] = self._estimated_load(depth)
        return self._loads[depth]

    @cached_property
    def _loads(self) -> dict[int, _Load]:
        return {}

    def _estimated_load(self, depth: int) -> _Load:
        passes, line = self.passes, self.line
        forward, backward = (
            self._between(starts(x)) for x in (self.work.forward, self.work.backward)
        )
        resident, saved = self._between(passes.resident_bytes), self._between(passes.saved_bytes)
        crossing = passes.crossing_bytes[self.places]
        # With n even segments, a stage holds depth * n * crossing bytes of checkpoints and
        # saved / n of one segment. That sum is least when its two terms are equal.
        leanest = 2 * np.sqrt(depth * np.maximum.outer(crossing, crossing) * saved)
        recomputes = resident + depth * saved > line.usable_bytes
        if line.recompute != "auto":
            recomputes[...] = line.recompute
        recomputes &= bool(passes.backward)
        link_cycles = crossing / line.target.link_bandwidth * line.target.clock
        cycles = forward * (1 + recomputes) + backward + np.maximum.outer(link_cycles, link_cycles)
        is_empty = np.greater_equal.outer(self.places, self.places)
        kept = np.where(recomputes, np.minimum(leanest, depth * saved), depth * saved)
        return _Load(np.where(is_empty, np.inf, cycles), resident + kept)

    def _between(self, before: np.ndarray) -> np.ndarray:
        """A table [start, stop] over the places, from the amounts before each cut."""
        at_places = before[self.places].astype(float)
        return np.asarray(np.maximum(at_places - at_places[:, None], 0))
