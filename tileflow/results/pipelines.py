"""What each chip of a pipeline does, turn by turn.

A profile has a repeated step once, with its totals. This module finds the pipeline's loop among
the steps, and plays it again with each chip's own clock, as `plan.clocks` did for the totals.

In training, a *phase* is one stage's forward or backward pass, and the last stage's two are one.
Phase `p` works on micro-batch `turn - p`, and each turn ends with one handover. In inference, a
turn takes one micro-batch through all the stages, with a handover after each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError
from tileflow.results.timing import chip_times, link_cycles_by_chip, neighbours

ACTIVITIES = ("forward", "recomputed", "backward", "handover", "update", "other", "waiting")
FORWARD, RECOMPUTED, BACKWARD, HANDOVER, UPDATE, OTHER, WAITING = ACTIVITIES
SCOPE = "pipeline"  # of the stashes and the handovers


@dataclass(frozen=True)
class Interval:
    """A stretch of one chip's time."""

    chip: int
    activity: str  # one of ACTIVITIES
    micro_batch: int | None  # of a forward, recomputed or backward pass
    begin: int  # in cycles
    end: int


@dataclass(frozen=True)
class Pipeline:
    """One replica over one batch, from the first micro-batch to the end of any weight update."""

    stages: dict[int, list[int]]  # for each chip of the replica, the stages that it runs
    intervals: list[Interval]  # those of one chip follow one another from 0 to `cycles`
    cycles: int
    micro_batches: int
    batches: int  # that the program runs; the intervals are those of the first
    replicas: int

    def share(self, activity: str, chip: int | None = None) -> float:
        """The share of the time in an activity, on one chip or as a mean over the replica's."""
        chips = self.stages.keys() if chip is None else {chip}
        mine = (x for x in self.intervals if x.activity == activity and x.chip in chips)
        return sum(x.end - x.begin for x in mine) / (self.cycles * len(chips))


def is_pipeline(profile: xr.Dataset) -> bool:
    """Whether the profile has a pipeline that `pipeline` can follow."""
    return _find_loop(profile) is not None


def replica_chips(profile: xr.Dataset) -> list[int]:
    """The chips of a pipeline's first replica, or none if the profile has no pipeline."""
    loop = _find_loop(profile)
    return sorted(loop.stages) if loop else []


def pipeline(profile: xr.Dataset) -> Pipeline:
    """The intervals of the first replica's chips."""
    loop = _find_loop(profile)
    if loop is None:
        raise TileflowError("this run has no pipeline; a network has one with stages=2 or more")
    clocks = _Clocks(profile, list(loop.stages))
    for steps, micro_batch, runs in loop.course():
        clocks.run(steps, micro_batch, runs)
    intervals = clocks.finish()
    return Pipeline(
        stages=loop.stages,
        intervals=intervals,
        cycles=intervals[-1].end,
        micro_batches=loop.micro_batches,
        batches=loop.batches,
        replicas=len(neighbours(loop.stage_chips[0])),
    )


def scopes_around_stashes(profile: xr.Dataset) -> list[str]:
    """Each step's scope, but a stash is in the scope that the steps on both its sides share.

    Stashes come in the midst of layers, which their own scope would cut into pieces.
    """
    scopes = profile.scope.values.tolist()
    is_stash = (profile.scope.values == SCOPE) & (profile.operation.values != HANDOVER)
    others = np.flatnonzero(~is_stash)
    for step in np.flatnonzero(is_stash):
        if 0 < (after := np.searchsorted(others, step)) < len(others):
            sides = (scopes[other].split("/") for other in others[after - 1 : after + 1])
            scopes[step] = "/".join(shared_levels(*sides)) or SCOPE
    return list(scopes)


def shared_levels(first: list[str], second: list[str]) -> list[str]:
    """The outer levels that two scopes have in common."""
    pairs = zip(first, second, strict=False)
    return [level for level, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


@dataclass(frozen=True)
class _Loop:
    """Where the parts of a pipeline are among a profile's steps."""

    before: range
    phases: list[range]  # in inference, each but the last ends with its handover
    handover: range | None  # which ends each turn of training
    after: range
    stage_chips: list[np.ndarray]  # of each stage, in all the replicas
    micro_batches: int
    batches: int

    @property
    def stages(self) -> dict[int, list[int]]:
        """The stages on each chip of the first replica, in which a stage's chips are neighbours."""
        stages: dict[int, list[int]] = {}
        for stage, chips in enumerate(self.stage_chips):
            for chip in neighbours(chips)[0].tolist():
                stages.setdefault(chip, []).append(stage)
        return stages

    def course(self) -> Iterator[tuple[range, int | None, int]]:
        """One batch in order: some steps, their micro-batch, and how often the program has them."""
        lag = 1 if self.handover else 0
        turns = self.micro_batches + lag * (len(self.phases) - 1)
        yield self.before, None, 1
        for turn in range(turns):
            for number, phase in enumerate(self.phases):
                if 0 <= (micro_batch := turn - lag * number) < self.micro_batches:
                    yield phase, micro_batch, self.micro_batches * self.batches
            if self.handover:
                yield self.handover, None, turns * self.batches
        yield self.after, None, self.batches


def _find_loop(profile: xr.Dataset) -> _Loop | None:
    is_handover = (profile.scope.values == SCOPE) & (profile.operation.values == HANDOVER)
    handovers = np.flatnonzero(is_handover).tolist()
    if not handovers:
        return None
    counts, takes_part = profile["count"].values, chip_times(profile).length > 0
    activities = np.array(_activities(profile))
    if BACKWARD in activities[: handovers[0]]:
        return _training_loop(handovers[0], counts, takes_part, activities)
    return _inference_loop(handovers, counts, takes_part)


def _inference_loop(handovers: list[int], counts: np.ndarray, takes_part: np.ndarray) -> _Loop:
    micro_batches = int(counts[handovers[0]])
    first, last = np.flatnonzero(counts >= micro_batches)[[0, -1]].tolist()
    starts = [first, *(step + 1 for step in handovers)]
    phases = list(map(range, starts, [*starts[1:], last + 1]))
    own_steps = map(range, starts, [*handovers, last + 1])
    chips = [_chips(takes_part, steps) for steps in own_steps if steps]
    after = range(last + 1, len(counts))
    return _Loop(range(first), phases, None, after, chips, micro_batches, batches=1)


def _chips(takes_part: np.ndarray, steps: range) -> np.ndarray:
    return np.flatnonzero(takes_part[steps].any(axis=0))


def _training_loop(
    handover: int, counts: np.ndarray, takes_part: np.ndarray, activities: np.ndarray
) -> _Loop | None:
    """A phase ends where the chips change. The handover's count tells whether all were found."""
    runs = int(counts[:handover][activities[:handover] == BACKWARD].min())
    first = int(np.argmax(counts >= runs))
    starts, on_chips = [first], takes_part[first].copy()
    for step in range(first, handover):
        if takes_part[step].any() and not (takes_part[step] & on_chips).any():
            starts.append(step)
            on_chips[:] = False
        on_chips |= takes_part[step]
    phases = list(map(range, starts, [*starts[1:], handover]))
    updates = counts[(activities == UPDATE) & (counts > 0)]
    batches = int(updates.min()) if len(updates) else 1
    if len(starts) < 3 or counts[handover] != runs + (len(starts) - 1) * batches:
        return None
    return _Loop(
        before=range(first),
        phases=phases,
        handover=range(handover, handover + 1),
        after=range(handover + 1, len(counts)),
        stage_chips=[_chips(takes_part, phase) for phase in phases[: len(phases) // 2 + 1]],
        micro_batches=runs // batches,
        batches=batches,
    )


def _activities(profile: xr.Dataset) -> list[str]:
    """What each step is part of, by the scopes that training gives its steps.

    A tensor is stashed after the pass that has used it, and unstashed before the one that will.
    """
    operations = profile.operation.values.tolist()
    activities = [*map(_activity, profile.scope.values.tolist(), operations)]
    for step in range(1, len(activities)):
        if operations[step] == "stash":
            activities[step] = activities[step - 1]
    for step in reversed(range(len(activities) - 1)):
        if operations[step] == "unstash":
            following = activities[step + 1]
            activities[step] = RECOMPUTED if following == RECOMPUTED else BACKWARD
    return activities


def _activity(scope: str, operation: str) -> str:
    levels = scope.split("/")
    if scope == SCOPE and operation == HANDOVER:
        return HANDOVER
    if levels[0] == UPDATE:
        return UPDATE
    if RECOMPUTED in levels:
        return RECOMPUTED
    return BACKWARD if "gradient" in levels else FORWARD


@dataclass(frozen=True)
class _Stretch:
    """Steps of one activity, in which chips wait for one another at the beginning if at all."""

    activity: str
    cycles: np.ndarray  # [chip]: of one run
    is_linked: np.ndarray  # [chip]: whether it begins together with the other linked chips


class _Clocks:
    """Advances every chip's clock through steps, and keeps the intervals of some of the chips."""

    def __init__(self, profile: xr.Dataset, watched: list[int]) -> None:
        self._length, self._activities = chip_times(profile).length, _activities(profile)
        self._is_linked = link_cycles_by_chip(profile) > 0
        self._clock = np.zeros(self._length.shape[1], np.int64)
        self._intervals: dict[int, list[Interval]] = {chip: [] for chip in watched}
        self._stretches: dict[range, list[_Stretch]] = {}

    def run(self, steps: range, micro_batch: int | None, runs: int) -> None:
        """Run the steps once, of the `runs` times that the profile has added up."""
        if steps not in self._stretches:
            self._stretches[steps] = list(self._cut(steps, runs))
        for stretch in self._stretches[steps]:
            latest = self._clock[stretch.is_linked].max(initial=0)
            self._spend(WAITING, None, (latest - self._clock) * stretch.is_linked)
            if stretch.activity in (HANDOVER, UPDATE):
                self._spend(stretch.activity, None, stretch.cycles)
            else:
                activity = OTHER if micro_batch is None else stretch.activity
                self._spend(activity, micro_batch, stretch.cycles)

    def finish(self) -> list[Interval]:
        """All the intervals, with each chip's wait for the last one."""
        self._spend(WAITING, None, self._clock.max() - self._clock)
        return [interval for intervals in self._intervals.values() for interval in intervals]

    def _cut(self, steps: range, runs: int) -> Iterator[_Stretch]:
        links_so_far = self._is_linked.any(axis=1).cumsum()
        for (activity, _), alike in groupby(
            steps, lambda k: (self._activities[k], links_so_far[k])
        ):
            members = list(alike)
            cycles = self._length[members].sum(axis=0).astype(np.int64) // runs
            yield _Stretch(activity, cycles, self._is_linked[members[0]])

    def _spend(self, activity: str, micro_batch: int | None, cycles: np.ndarray) -> None:
        for chip, intervals in self._intervals.items():
            if not cycles[chip]:
                continue
            begin, end = int(self._clock[chip]), int(self._clock[chip] + cycles[chip])
            last = intervals[-1] if intervals else None
            if last and (last.activity, last.micro_batch) == (activity, micro_batch):
                intervals[-1] = replace(last, end=end)
            else:
                intervals.append(Interval(chip, activity, micro_batch, begin, end))
        self._clock += cycles
