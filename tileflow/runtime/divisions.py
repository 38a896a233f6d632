"""How a plan's tiles and steps are divided among Dask tasks, whatever their values."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from dask.system import CPU_COUNT

from tileflow.columns import ceil_div
from tileflow.graph.layouts import Site
from tileflow.parameters import Count, convert
from tileflow.plan.expansion import on_machine
from tileflow.plan.schedules import Input, Schedule, Step
from tileflow.plan.supersteps import Superstep
from tileflow.runtime.grouping import Grouping
from tileflow.runtime.task_data import Packing
from tileflow.runtime.task_split import SplitSuperstep

MOST_SINGLE_TILES = 64  # up to so many, each tile of a short program has a task of its own
MOST_TILES_PER_TASK = 512  # unless the steps are small
TASKS_PER_THREAD = 4  # which evens out the threads' loads
LONG_PROGRAM_STEPS = 32  # in fewer, the cost of the tasks themselves does not add up to much
# A group of tiles costs Dask and Python about 0.4 ms in each superstep, and only one thread can
# do that at a time. The host emulates about so many cycles of one tile in that time.
GROUP_TILE_CYCLES = 250_000
LEAST_WORK_RATIO = 25  # a thread gets a further task only if each has so many times that cost
MOST_KEPT_BYTES = 2**28  # of the tables that a plan keeps for its next run


@dataclass(frozen=True)
class Pace:
    """How much a run does, and in how many pieces."""

    supersteps: int
    cycles: float  # NaN if only a run can tell


def task_width(
    tiles_per_task: int | str, tiles: int, threads: int = CPU_COUNT, pace: Pace | None = None
) -> int:
    """Tiles in a task. `auto` is one up to 64 tiles, then enough tasks to keep the threads busy.

    With its `pace`, a long program of small steps gets fewer tasks, on any number of tiles.
    """
    width = convert("tiles_per_task", tiles_per_task, Count | Literal["auto"])
    if width != "auto":
        return int(width)
    tasks = tiles if tiles <= MOST_SINGLE_TILES else TASKS_PER_THREAD * threads
    if pace and pace.supersteps >= LONG_PROGRAM_STEPS and not math.isnan(pace.cycles):
        worthwhile = _worthwhile_tasks(tiles * pace.cycles / pace.supersteps, threads)
        if worthwhile < tasks:
            return int(ceil_div(tiles, worthwhile))
    return min(MOST_TILES_PER_TASK, int(ceil_div(tiles, tasks)))


def _worthwhile_tasks(tile_cycles: float, threads: int) -> int:
    """The tasks that pay for themselves, in a superstep with so much work."""
    work = tile_cycles / GROUP_TILE_CYCLES
    # On enough threads, n tasks take work / n + n, which is least at the root of the work.
    side_by_side = max(1, int(math.sqrt(work)))
    if side_by_side < threads:
        return side_by_side
    return threads * max(1, int(work / threads / LEAST_WORK_RATIO))


class Division:
    """The tables by which one grouping's tasks load inputs and run steps.

    They depend on no values, so a plan keeps them from run to run, as far as they are small.
    """

    def __init__(self, schedule: Schedule, tiles_per_task: int, alone: int | None = None) -> None:
        self._target = schedule.target
        self.grouping = Grouping(schedule.target.total_tiles, tiles_per_task, alone)
        self._splits: dict[tuple[Superstep, Site], SplitSuperstep] = {}
        self._packings: dict[object, dict[int, Packing]] = {}
        self._kept_bytes = 0

    def split(self, step: Step) -> SplitSuperstep:
        key = step.superstep, step.site
        if (split := self._splits.get(key)) is None:
            split = SplitSuperstep(on_machine(*key, self._target), self.grouping)
            if self._has_room(split.nbytes):
                self._splits[key] = split
        return split

    def packings(self, given: Input) -> dict[int, Packing]:
        """How each task that holds any of an input gets its part. Equal layers share these."""
        key = given.allocation.placement, given.allocation.dtype, given.shape, given.start
        if (packings := self._packings.get(key)) is None:
            packings = dict(self.grouping.packings(given.on_machine(self._target)))
            if self._has_room(sum(each.table.nbytes for each in packings.values())):
                self._packings[key] = packings
        return packings

    def _has_room(self, nbytes: int) -> bool:
        """Whether so many more bytes can be kept. If so, they are counted."""
        if self._kept_bytes + nbytes > MOST_KEPT_BYTES:
            return False
        self._kept_bytes += nbytes
        return True


class SplitCache:
    """Holds a split superstep while one run may need it again, even if its division does not."""

    def __init__(self, schedule: Schedule, division: Division) -> None:
        self._schedule, self._division = schedule, division
        self._splits: dict[tuple[Superstep, Site], SplitSuperstep] = {}
        self._uses_left: Counter[tuple[Superstep, Site]] = Counter()

    def expect_whole_run(self) -> None:
        self._uses_left.clear()
        for step, count in zip(self._schedule.steps, self._schedule.counts.tolist(), strict=True):
            self._uses_left[step.superstep, step.site] += count

    def use(self, step: Step) -> SplitSuperstep:
        key = step.superstep, step.site
        if key not in self._splits:
            self._splits[key] = self._division.split(step)
        self._uses_left[key] -= 1
        return self._splits[key] if self._uses_left[key] > 0 else self._splits.pop(key)
