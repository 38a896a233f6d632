"""What each tile holds in each step, and whether that fits."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from tileflow.errors import TileflowError
from tileflow.folded import Folded
from tileflow.graph.layouts import Site
from tileflow.plan.footprints import always_live, scratch_bytes
from tileflow.plan.schedules import Allocation, Schedule
from tileflow.plan.supersteps import Superstep
from tileflow.targets import shortfall

CATEGORIES = (
    "tensors",
    "landing",
    "scratch",
    "meta-info",
    "vertex state",
    "exchange code",
    "control code",
    "stacks",
    "reserve",
)
MAX_DISTINCT_TILE_STEPS = 2**27  # over the chips that differ in what they hold


@dataclass(frozen=True)
class Holding:
    """Bytes that the tiles of a site hold through some steps."""

    name: str
    category: str
    nbytes: np.ndarray  # by the site's tiles
    site: Site
    first: int
    stop: int  # the step after its last


@dataclass(frozen=True)
class _History:
    """The holdings of one chip, or of any that are like it, a row for each.

    Time is counted in *moments*: the steps at which anything on the chip begins or ends.
    """

    row: np.ndarray  # in the table of distinct columns of bytes
    category: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    @property
    def key(self) -> bytes:
        return np.stack([self.row, self.category, self.first, self.stop]).tobytes()

    def live(self, columns: np.ndarray) -> np.ndarray:
        """The bytes [moment, tile] that are live."""
        moments = int(self.stop.max())
        change = np.repeat([1, -1], len(self.row))
        where = np.append(self.first, self.stop), np.tile(self.row, 2)
        changes = csr_array((change, where), (moments + 1, len(columns))) @ columns
        return np.cumsum(changes, axis=0, out=changes)[:moments]

    def by_category(self, columns: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """The bytes [tile, category] that each tile holds at a moment of its own."""
        nbytes = np.zeros((len(moment), len(CATEGORIES)), np.int64)
        for each in np.unique(moment):
            is_live = (self.first <= each) & (each < self.stop)
            where = self.category[is_live], self.row[is_live]
            copies = csr_array(
                (np.ones(is_live.sum(), int), where), (len(CATEGORIES), len(columns))
            )
            nbytes[moment == each] = (copies @ columns[:, moment == each]).T
        return nbytes


class Memory:
    """The live memory of a schedule. Chips that hold the same are worked out once."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.holdings = _alike_in_replicas(schedule, list(_holdings(schedule)))
        self._columns, self._row = _distinct_columns(self.holdings, schedule.target.ipus)
        self._first = np.array([holding.first for holding in self.holdings])
        self._stop = np.array([holding.stop for holding in self.holdings])
        self._category = np.array([CATEGORIES.index(each.category) for each in self.holdings])
        self._histories: list[_History] = []
        self._history_of_chip: list[int] = []
        self.live = self._live()
        self.fullest = self.live.rows.max(axis=1)[self.live.index]  # [step, chip]: bytes
        self.peak = int(self.fullest.max())
        self.fits = self.peak <= schedule.target.tile_memory

    def _live(self) -> Folded:
        target, steps = self.schedule.target, np.arange(len(self.schedule.steps))
        numbers: dict[bytes, int] = {}
        moment_of_step: list[np.ndarray] = []
        for chip in range(target.ipus):
            if chip and (self._row[:, chip] == self._row[:, chip - 1]).all():
                self._history_of_chip.append(self._history_of_chip[-1])
                moment_of_step.append(moment_of_step[-1])
                continue
            history, moments = self._history(chip)
            number = numbers.setdefault(history.key, len(numbers))
            if number == len(self._histories):
                self._histories.append(history)
            self._history_of_chip.append(number)
            moment_of_step.append(np.searchsorted(moments, steps, "right") - 1)

        lengths = [int(history.stop.max()) for history in self._histories]
        _check_size(sum(lengths), target.tiles)
        self._first_row = np.cumsum([0, *lengths])
        rows = np.concatenate([history.live(self._columns) for history in self._histories])
        return Folded(rows, np.transpose(moment_of_step) + self._first_row[self._history_of_chip])

    def _history(self, chip: int) -> tuple[_History, np.ndarray]:
        """A chip's history, and the step at which each of its moments begins."""
        held = np.flatnonzero((self._row[:, chip] != EMPTY) | (self._category == RESERVE))
        moments, at = np.unique([self._first[held], self._stop[held]], return_inverse=True)
        first, stop = at.reshape(2, -1)
        return _History(self._row[held, chip], self._category[held], first, stop), moments

    def by_category(self) -> np.ndarray:
        """Bytes [tile, category] in each tile's fullest step."""
        tables = []
        for number, history in enumerate(self._histories):
            live = self.live.rows[self._first_row[number] : self._first_row[number + 1]]
            tables.append(history.by_category(self._columns, live.argmax(axis=0)))
        return np.concatenate([tables[number] for number in self._history_of_chip])

    @property
    def is_hopeless(self) -> bool:
        """Whether the program's own tensors at the peak could not fit, however they were spread."""
        nbytes = sum(each.host_bytes for each in self._tensors_at_peak())
        return bool(shortfall(self.schedule.target, nbytes) or self._chip_shortfall())

    def _tensors_at_peak(self) -> list[Allocation]:
        step, _ = np.unravel_index(self.fullest.argmax(), self.fullest.shape)
        live = (each for each in self.schedule.allocations if each.first <= step <= each.last)
        return [each for each in live if each.placement]

    def _chip_shortfall(self) -> str:
        """The remedy if the fullest chip of a pod cannot hold the tensors that only it may hold."""
        target = self.schedule.target
        _, chip = np.unravel_index(self.fullest.argmax(), self.fullest.shape)
        on_one_chip = (each for each in self._tensors_at_peak() if each.site.ipus == 1)
        nbytes = sum(int(each.nbytes.sum()) for each in on_one_chip if chip in each.site.chips)
        room = target.tiles * (target.tile_memory - target.reserved_memory)
        if target.ipus == 1 or not 0 < room < nbytes:
            return ""
        return (
            f"the tensors of IPU {chip} alone are {nbytes / room:.2f} times its memory, which more "
            "replicas would not change; give it less, as with more stages or a smaller micro-batch"
        )

    def _tensor_bytes(self, chosen: np.ndarray) -> int:
        rows = self._row[chosen & (self._category == CATEGORIES.index("tensors"))]
        return int(self._columns.sum(axis=1)[rows].sum())

    def refusal(self) -> str:
        """Why the program does not fit, and what to do about it."""
        target = self.schedule.target
        index, chip = np.unravel_index(self.fullest.argmax(), self.fullest.shape)
        place = self.live.rows[self.live.index[index, chip]].argmax()
        step, tile = self.schedule.steps[index], chip * target.tiles + place
        is_live = (self._first <= index) & (index < self._stop)
        nbytes = self._columns[self._row[:, chip], place] * is_live
        largest = _largest(self.holdings, nbytes)
        over = np.count_nonzero(self.by_category().sum(axis=1) > target.tile_memory)
        remedy = (
            self._chip_shortfall()
            or shortfall(target, self._tensor_bytes(is_live))
            or step.superstep.remedy
            or "spread those buffers over more tiles, or split the step"
        )
        return (
            f"the program does not fit: tile {tile} needs {self.peak:,} bytes in step "
            f"{step.name!r} and has {target.tile_memory:,} ({over:,} of {target.total_tiles:,} "
            f"tiles are over).\nLargest buffers there, in bytes: {largest}.\nRemedy: {remedy}."
        )


EMPTY = 0  # the row of the column that holds nothing
RESERVE = CATEGORIES.index("reserve")


def _largest(holdings: list[Holding], nbytes: np.ndarray) -> str:
    """The few names that take the most bytes. The stacks count as a part of the reserve."""
    by_name = Counter[str]()
    for k in np.flatnonzero(nbytes):
        name = "reserve" if holdings[k].category == "stacks" else holdings[k].name
        by_name[name] += int(nbytes[k])
    return ", ".join(f"{name} {size:,}" for name, size in by_name.most_common(4))


def _distinct_columns(holdings: list[Holding], ipus: int) -> tuple[np.ndarray, np.ndarray]:
    """A table of the distinct columns of bytes on a chip, and the row [holding, chip] of each."""
    tiles = holdings[0].site.tiles
    row_of_column = {np.zeros(tiles, np.int64).tobytes(): EMPTY}
    known: dict[tuple[int, Site], np.ndarray] = {}  # equal operations hold the very same arrays
    for holding in holdings:
        site = holding.site
        if (id(holding.nbytes), site) not in known:
            own = [
                row_of_column.setdefault(column.tobytes(), len(row_of_column))
                for column in holding.nbytes.astype(np.int64).reshape(site.ipus, tiles)
            ]
            rows = known[id(holding.nbytes), site] = np.full(ipus, EMPTY)
            rows[site.chip_table] = own
    columns = np.frombuffer(b"".join(row_of_column), np.int64).reshape(-1, tiles)
    return columns, np.array([known[id(each.nbytes), each.site] for each in holdings])


def _check_size(moments: int, tiles: int) -> None:
    if moments * tiles > MAX_DISTINCT_TILE_STEPS:
        raise TileflowError(
            f"the chips that differ have {moments:,} steps of {tiles:,} tiles, which is past the "
            f"limit of {MAX_DISTINCT_TILE_STEPS:,} steps times tiles; use fewer, or graph.repeat"
        )


def _alike_in_replicas(schedule: Schedule, holdings: list[Holding]) -> list[Holding]:
    """Replicas run one program, so in a step among them each has room for what any needs."""
    joint_sites = {step.site for step in schedule.steps if step.link_sharers}
    largest: dict[int, np.ndarray] = {}  # equal operations hold the very same arrays

    def alike(holding: Holding) -> Holding:
        site, key = holding.site, id(holding.nbytes)
        if key not in largest:
            largest[key] = holding.nbytes.reshape(site.ipus, site.tiles).max(axis=0)
        return replace(holding, nbytes=largest[key], site=site._replace(replicas=site.ipus))

    return [alike(each) if each.site in joint_sites else each for each in holdings]


def _holdings(schedule: Schedule) -> Iterator[Holding]:
    target, steps = schedule.target, len(schedule.steps)
    for each in schedule.allocations:
        category = "tensors" if each.is_tensor else "landing"
        yield Holding(each.name, category, each.nbytes, each.site, each.first, each.last + 1)
    for index, step in enumerate(schedule.steps):
        for name, nbytes in scratch_bytes(step.superstep):
            yield Holding(f"{name} (scratch)", "scratch", nbytes, step.site, index, index + 1)

    uses: dict[Site, Counter[Superstep]] = defaultdict(Counter)
    for step in schedule.steps:
        uses[step.site][step.superstep] += 1
    for site, counts in uses.items():
        for category, nbytes in always_live(counts).items():
            yield Holding(category, category, nbytes, site, 0, steps)

    every_chip = Site(tuple(range(target.ipus)), target.tiles, replicas=target.ipus)
    stacks = min(target.stack_memory, target.reserved_memory)
    for category, size in ("stacks", stacks), ("reserve", target.reserved_memory - stacks):
        yield Holding(category, category, np.full(target.tiles, size), every_chip, 0, steps)
