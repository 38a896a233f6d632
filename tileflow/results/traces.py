"""A profile in the Trace Event format: a process for each chip, and a thread for each tile."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError, TileflowWarning
from tileflow.results.files import replacing
from tileflow.results.pipelines import scopes_around_stashes, shared_levels
from tileflow.results.profiles import folded, step_names
from tileflow.results.selections import (
    By,
    Grouping,
    Numbers,
    Scopes,
    chosen_steps,
    chosen_tiles,
    telling_tiles,
)
from tileflow.results.timing import SEGMENTS, WAIT, ChipTimes, chip_times, neighbours

MOST_TILES = 2048  # unless they are named
MOST_TILE_STEPS = 200_000
SAMPLED_TILE_STEPS = 50_000  # unless the tiles are named; these take about 30 MB

Event = dict[str, Any]

_PROGRAM = 1  # the process of the steps; numbers start here, since 0 means idle to Perfetto
_FIRST_CHIP = 2  # the process of IPU 0
_DETAILS = {
    "exchange": (
        "bytes_sent",
        "bytes_received",
        "messages_sent",
        "messages_received",
        "pack_cycles",
    ),
    "compute": ("busy_workers", "supervisor_cycles", "copy_cycles", "tile_bytes"),
}
_WAITING = "wait for other chips"
_STEP_DETAILS = ("scope", "operation", "counted", "link_cycles", "host_cycles")


def write(
    profile: xr.Dataset,
    path: str | os.PathLike[str],
    tiles: Numbers | None = None,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
) -> None:
    if Path(path).suffix.lower() != ".json":
        raise TileflowError(f"a trace's name must end in .json, and {path} does not")
    times, chosen = chip_times(profile), chosen_steps(profile, steps, scopes, with_stashes=True)
    nests = _nests(profile, Grouping.checked(by, depth) or Grouping("scope"))
    tracks = _Tracks(profile, times, chosen, _traced_tiles(profile, times, chosen, tiles), nests)
    # Each track is written as it is made, since the events of all would take a gigabyte.
    with replacing(path) as new, new.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ns", "traceEvents": [')
        for number, events in enumerate(tracks):
            file.write((",\n" if number else "") + json.dumps(events, ensure_ascii=False)[1:-1])
        file.write("]}")


def _nests(profile: xr.Dataset, grouping: Grouping) -> list[list[str]]:
    """The names of the slices around each step, from the outermost."""
    if grouping.by == "step":
        return [[] for _ in range(profile.sizes["step"])]
    if grouping.by == "operation":
        return [[name] if name else [] for name in profile.operation.values.tolist()]
    scopes = scopes_around_stashes(profile)
    return [scope.split("/")[: grouping.depth] if scope else [] for scope in scopes]


def _traced_tiles(
    profile: xr.Dataset, times: ChipTimes, steps: np.ndarray, tiles: Numbers | None
) -> np.ndarray:
    """The tiles that are named, or else as many as there is room for."""
    room, chosen = max(1, MOST_TILE_STEPS // len(steps)), chosen_tiles(profile, tiles)
    if tiles is not None:
        if len(chosen) > room:
            raise TileflowError(
                f"a trace of these steps has room for {room:,} tiles; name fewer tiles or steps"
            )
        return chosen
    count, is_at_work = len(chosen), times.length[steps].any(axis=0)
    if len(steps) < len(times.length) and is_at_work.any():
        chosen = chosen[is_at_work[chosen // times.tiles_on_chip]]
    room = int(np.clip(SAMPLED_TILE_STEPS // len(steps), 1, MOST_TILES))
    if len(chosen) <= room:
        return chosen
    if len(in_replica := np.intersect1d(chosen, telling_tiles(profile, None)[0])) >= room:
        chosen = in_replica  # or a pipeline's sample could miss a stage
    cycles = times.of_steps(steps).cycles.sum_over_steps()[chosen]
    slowest = (cycles.sum(axis=1) - cycles[:, WAIT]).argmax()
    chosen = chosen[np.union1d(np.linspace(0, len(chosen) - 1, room - 1).astype(int), slowest)]
    message = f"the trace has {len(chosen):,} of {count:,} tiles: the slowest, and an even sample"
    warnings.warn(message, TileflowWarning, stacklevel=4)
    return chosen


class _Tracks:
    """The events of a trace, as a list for each track: first the steps, and then the tiles."""

    def __init__(
        self,
        profile: xr.Dataset,
        times: ChipTimes,
        steps: np.ndarray,
        tiles: np.ndarray,
        nests: list[list[str]],
    ) -> None:
        self.profile, self.times, self.steps, self.tiles = profile, times, steps, tiles
        self.names, self.nests = step_names(profile), nests
        self.is_chosen = np.isin(np.arange(len(self.names)), steps)
        self.nanoseconds_per_cycle = 1e9 / float(profile.attrs["clock"])

    def __iter__(self) -> Iterator[list[Event]]:
        ipus = self.profile.ipu.values[self.tiles].tolist()
        processes = {_PROGRAM: "program"} | {_FIRST_CHIP + ipu: f"IPU {ipu}" for ipu in ipus}
        yield [_named("process", name, {"pid": pid}) for pid, name in processes.items()]

        groups = self._chips_in_step()
        fullest = folded(self.profile, "tile_bytes").by_chip(np.max)
        for thread, chips in enumerate(groups, 1):
            suffix = "" if len(chips) == self.times.chips else f" on {_chips_in_words(chips)}"
            yield self._steps(chips[0], f"steps{suffix}", {"pid": _PROGRAM, "tid": thread})
            if memory := self._memory(chips[0], f"fullest tile{suffix}", fullest[:, chips]):
                yield memory

        steps, edges = self.steps, self.times.of_steps(self.steps).segments(self.tiles)
        names = [name for group in _DETAILS.values() for name in group]
        details = {name: folded(self.profile, name).select(steps, self.tiles) for name in names}
        first_thread = max(*processes, len(groups)) + 1  # no two tracks may share a number
        for k, (tile, ipu) in enumerate(zip(self.tiles.tolist(), ipus, strict=True)):
            track = {"pid": _FIRST_CHIP + ipu, "tid": first_thread + tile}
            mine = {name: values[:, k].tolist() for name, values in details.items()}
            yield [_named("thread", f"tile {tile}", track), *self._phases(edges[:, k], mine, track)]

    def _chips_in_step(self) -> list[list[int]]:
        """Groups of chips that keep the same times throughout. Each has a tile in the trace."""
        groups = defaultdict[bytes, list[int]](list)
        for chip in range(self.times.chips):
            times = self.times.begin[:, chip], self.times.length[:, chip]
            groups[np.concatenate(times).tobytes()].append(chip)
        traced = set((self.tiles // self.times.tiles_on_chip).tolist())
        return [chips for chips in groups.values() if traced.intersection(chips)]

    def _steps(self, chip: int, title: str, track: Event) -> list[Event]:
        """The steps that a chip takes part in, within their scopes, and its waits between them."""
        begin, length = self.times.begin[:, chip], self.times.length[:, chip]
        details = {name: self.profile[name].values.tolist() for name in _STEP_DETAILS}
        slices: list[_Slice] = []
        clock = 0
        for step in np.flatnonzero(length).tolist():
            first, last = int(begin[step]), int(begin[step] + length[step])
            if self.is_chosen[step]:
                if first > clock and (slices or self.is_chosen.all()):
                    around = shared_levels(slices[-1].nest, self.nests[step]) if slices else []
                    slices.append(_Slice(_WAITING, clock, first, {}, around))
                args = {"step": step} | {name: column[step] for name, column in details.items()}
                slices.append(_Slice(self.names[step], first, last, args, self.nests[step]))
            clock = last
        total_cycles = int(self.profile.total_cycles)
        if self.is_chosen.all() and total_cycles > clock:
            slices.append(_Slice(_WAITING, clock, total_cycles, {}, []))
        spans = (self._span(x.name, x.begin, x.end, x.args) | track for x in _nested(slices))
        return [_named("thread", title, track), *spans]

    def _memory(self, chip: int, title: str, fullest: np.ndarray) -> list[Event]:
        """A counter of the most bytes [step, chip] on any tile of some chips that keep in step."""
        takes_time = self.times.length[:, chip] + self.times.idle[:, chip] > 0
        takes_time &= self.is_chosen
        begins = self.times.begin[takes_time, chip].tolist()
        counter = {"ph": "C", "name": title, "pid": _PROGRAM}
        return [
            counter | {"ts": self._nanoseconds(begin) / 1e3, "args": {"bytes": int(nbytes)}}
            for begin, nbytes in zip(begins, fullest[takes_time].max(axis=1), strict=True)
        ]

    def _phases(
        self, edges: np.ndarray, details: dict[str, list[int]], track: Event
    ) -> Iterator[Event]:
        """A tile's slices, from the edges [step, 6] of its segments."""
        cycles = edges.astype(np.int64).tolist()
        for step, segment in np.argwhere(np.diff(edges)).tolist():
            phase, (begin, end) = SEGMENTS[segment], cycles[step][segment : segment + 2]
            args = {name: int(details[name][step]) for name in _DETAILS.get(phase, ())}
            step_name = self.names[self.steps[step]]
            yield self._span(phase, begin, end, {"step": step_name, **args}) | track

    def _span(self, name: str, begin: int, end: int, args: Event) -> Event:
        first, last = self._nanoseconds(begin), self._nanoseconds(end)
        return {
            "ph": "X",
            "name": name,
            "ts": first / 1e3,
            "dur": (last - first) / 1e3,
            "args": args | {"cycles": end - begin},
        }

    def _nanoseconds(self, cycle: int) -> int:
        """Perfetto counts whole nanoseconds, and slices overlap unless their edges are rounded."""
        return round(cycle * self.nanoseconds_per_cycle)


@dataclass(frozen=True)
class _Slice:
    name: str
    begin: int  # in cycles
    end: int
    args: Event
    nest: list[str]  # the names of the slices that should be around it, from the outermost


def _nested(slices: list[_Slice], level: int = 0) -> Iterator[_Slice]:
    """The slices, each after those around it. Those end with their scope, or at a gap."""
    runs: list[list[_Slice]] = []
    for each in slices:
        last = runs[-1][-1] if runs else None
        if last and last.end == each.begin and last.nest[: level + 1] == each.nest[: level + 1]:
            runs[-1].append(each)
        else:
            runs.append([each])
    for run in runs:
        nest = run[0].nest[: level + 1]
        if len(nest) > level:
            yield _Slice(nest[-1], run[0].begin, run[-1].end, {"path": "/".join(nest)}, nest[:-1])
            yield from _nested(run, level + 1)
        else:
            yield from run


def _named(kind: str, name: str, track: Event) -> Event:
    return {"ph": "M", "name": f"{kind}_name", **track, "args": {"name": name}}


def _chips_in_words(chips: list[int]) -> str:
    """Such as "IPU 3" or "IPUs 0, 2-5"."""
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in neighbours(chips)]
    return f"{'IPUs' if len(chips) > 1 else 'IPU'} {', '.join(words)}"
