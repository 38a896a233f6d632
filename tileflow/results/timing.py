"""When each chip works on each step of a profile.

Chips keep their own clocks, so steps on different chips overlap in time. A chip's time in a step
is its own work, and then any wait for other chips before its next step. A repeated step appears
once, as long as all its turns.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tileflow.folded import Folded
from tileflow.plan.totals import PHASES
from tileflow.results.profiles import folded

SYNC, EXCHANGE, COMPUTE, WAIT = map(PHASES.index, ("sync", "exchange", "compute", "wait"))
SEGMENTS = ("sync", "exchange", "wait", "compute", "wait")  # of a tile's time in a step


@dataclass(frozen=True)
class ChipTimes:
    """A profile's cycles, chip by chip."""

    cycles: Folded  # [step, tile, phase]
    longest: np.ndarray  # [step, chip, phase]: on whichever of the chip's tiles it is longest
    begin: np.ndarray  # [step, chip]: the cycle at which the chip comes to the step
    length: np.ndarray  # [step, chip]: its own work, which is zero if it has no part in the step
    idle: np.ndarray  # [step, chip]: its wait for other chips after that

    @property
    def chips(self) -> int:
        return self.begin.shape[1]

    @property
    def tiles_on_chip(self) -> int:
        return self.cycles.rows.shape[1]

    @property
    def step_lengths(self) -> np.ndarray:
        """The cycles [step] that each step takes on the chip where it takes longest."""
        return self.length.max(axis=1)

    def of_steps(self, steps: np.ndarray) -> "ChipTimes":
        """Only these steps, each at its own time."""
        cycles = Folded(self.cycles.rows, self.cycles.index[steps])
        columns = self.longest, self.begin, self.length, self.idle
        return ChipTimes(cycles, *(column[steps] for column in columns))

    def segments(self, tiles: np.ndarray) -> np.ndarray:
        """The cycle [step, tile, 6] at which each of SEGMENTS begins, and the last one ends."""
        phases = self.cycles.select(np.arange(len(self.begin)), tiles)
        return self.edges(phases, tiles // self.tiles_on_chip)

    def edges(self, phases: np.ndarray, chip: np.ndarray) -> np.ndarray:
        """The same for any cycles [step, k, phase], where k is on `chip[k]`."""
        begin = self.begin[:, chip]
        synced = begin + phases[..., SYNC]
        ready = synced + self.longest[:, chip, EXCHANGE]
        end = begin + (self.length + self.idle)[:, chip]
        exchanged, computed = synced + phases[..., EXCHANGE], ready + phases[..., COMPUTE]
        return np.stack([begin, synced, exchanged, ready, computed, end], axis=2)


def chip_times(profile: xr.Dataset) -> ChipTimes:
    """A chip's work in a step lasts for its sync, its longest exchange and its longest compute."""
    cycles = folded(profile, "cycles")
    longest = cycles.by_chip(np.max)
    elapsed = cycles.rows[:, 0].sum(axis=1)[cycles.index]  # any tile of a chip gives the same
    has_one_clock = elapsed.shape[1] == 1
    length = elapsed if has_one_clock else longest[..., [SYNC, EXCHANGE, COMPUTE]].sum(axis=2)
    begin = elapsed.cumsum(axis=0) - elapsed
    return ChipTimes(cycles, longest, begin, length, elapsed - length)


def link_cycles_by_chip(profile: xr.Dataset) -> np.ndarray:
    """The cycles [step, chip] spent on the links, by the chips that use them in each step."""
    sent, received = (
        folded(profile, f"interchip_bytes_{way}").by_chip(np.max) for way in ("sent", "received")
    )
    return profile.link_cycles.values[:, None] * ((sent > 0) | (received > 0))


def stream_cycles_by_chip(profile: xr.Dataset) -> np.ndarray:
    """The cycles [step, chip] spent on streams from the host: all the exchange of such steps."""
    exchange = folded(profile, "cycles").by_chip(np.max)[..., EXCHANGE]
    return np.asarray(exchange * (profile.host_cycles.values[:, None] > 0))


def neighbours(chips: ArrayLike) -> list[np.ndarray]:
    """Ascending numbers of chips, cut into runs of consecutive ones."""
    return np.split(np.asarray(chips), np.flatnonzero(np.diff(chips) > 1) + 1)


def time_unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")


def duration(seconds: float) -> str:
    scale, unit = time_unit(seconds)
    return f"{seconds * scale:,.2f} {unit}"
