"""A profile in the Trace Event format: a process for each chip, and a thread for each tile."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tileflow.errors import TileflowError, TileflowWarning
from tileflow.results.files import replacing
from tileflow.results.profiles import folded, step_names
from tileflow.results.timing import SEGMENTS, WAIT, ChipTimes, chip_times, neighbours

MOST_TILES = 2048  # unless they are named
MOST_TILE_STEPS = 200_000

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
_STEP_DETAILS = ("counted", "link_cycles", "host_cycles")


def write(profile: xr.Dataset, path: str | os.PathLike[str], tiles: Sequence[int] | None) -> None:
    if Path(path).suffix.lower() != ".json":
        raise TileflowError(f"a trace's name must end in .json, and {path} does not")
    times = chip_times(profile)
    tracks = _Tracks(profile, times, _chosen(times, tiles))
    # Each track is written as it is made, since the events of all would take a gigabyte.
    with replacing(path) as new, new.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ns", "traceEvents": [')
        for number, events in enumerate(tracks):
            file.write((",\n" if number else "") + json.dumps(events, ensure_ascii=False)[1:-1])
        file.write("]}")


def _chosen(times: ChipTimes, tiles: Sequence[int] | None) -> np.ndarray:
    steps, count, _ = times.cycles.shape
    room = max(1, MOST_TILE_STEPS // steps)
    if tiles is not None:
        chosen = np.unique(tiles)
        if chosen.dtype.kind not in "iu" or chosen[0] < 0 or chosen[-1] >= count:
            raise TileflowError(f"tiles must be numbers from 0 to {count - 1}")
        if len(chosen) > room:
            raise TileflowError(f"a trace of this run has room for {room:,} tiles; name fewer")
        return chosen
    if count <= (room := min(room, MOST_TILES)):
        return np.arange(count)
    slowest = times.cycles.sum_over_steps()[:, WAIT].argmin()
    chosen = np.union1d(np.linspace(0, count - 1, room - 1).astype(int), slowest)
    message = f"the trace has {len(chosen):,} of {count:,} tiles: the slowest, and an even sample"
    warnings.warn(message, TileflowWarning, stacklevel=4)
    return chosen


class _Tracks:
    """The events of a trace, as a list for each track: first the steps, and then the tiles."""

    def __init__(self, profile: xr.Dataset, times: ChipTimes, tiles: np.ndarray) -> None:
        self.profile, self.times, self.tiles = profile, times, tiles
        self.names = step_names(profile)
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

        steps, edges = np.arange(len(self.names)), self.times.segments(self.tiles)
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
        """The steps that a chip takes part in, and its waits for other chips between them."""
        begin, length = self.times.begin[:, chip], self.times.length[:, chip]
        details = {name: self.profile[name].values.tolist() for name in _STEP_DETAILS}
        events, clock = [_named("thread", title, track)], 0

        def wait_until(cycle: int) -> None:
            if cycle > clock:
                events.append(self._span("wait for other chips", clock, cycle, {}) | track)

        for step in np.flatnonzero(length).tolist():
            wait_until(first := int(begin[step]))
            clock = first + int(length[step])
            args = {name: column[step] for name, column in details.items()}
            events.append(self._span(self.names[step], first, clock, args) | track)
        wait_until(int(self.profile.total_cycles))
        return events

    def _memory(self, chip: int, title: str, fullest: np.ndarray) -> list[Event]:
        """A counter of the most bytes [step, chip] on any tile of some chips that keep in step."""
        takes_time = self.times.length[:, chip] + self.times.idle[:, chip] > 0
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
            yield self._span(phase, begin, end, {"step": self.names[step], **args}) | track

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


def _named(kind: str, name: str, track: Event) -> Event:
    return {"ph": "M", "name": f"{kind}_name", **track, "args": {"name": name}}


def _chips_in_words(chips: list[int]) -> str:
    """Such as "IPU 3" or "IPUs 0, 2-5"."""
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in neighbours(chips)]
    return f"{'IPUs' if len(chips) > 1 else 'IPU'} {', '.join(words)}"
