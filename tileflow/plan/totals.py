"""The whole program's cycles, traffic and bytes. A repeated step counts as often as it runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from tileflow.columns import ceil_div, distinct
from tileflow.errors import TileflowError
from tileflow.folded import Folded, Lifetimes
from tileflow.graph.layouts import Site
from tileflow.graph.mappings import Zeros
from tileflow.plan.clocks import Timing, period, waits
from tileflow.plan.compute import ComputeLoad, compute_load, measured_loads
from tileflow.plan.exchange import exchange_load
from tileflow.plan.expansion import on_machine
from tileflow.plan.loops import Loop
from tileflow.plan.memory import Memory
from tileflow.plan.prices import Movement, link_loads, movement
from tileflow.plan.schedules import Schedule
from tileflow.plan.supersteps import Measured, Superstep
from tileflow.plan.traffic import traffic
from tileflow.targets import Target

PHASES = ("sync", "exchange", "compute", "wait")
COMPUTE, WAIT = PHASES.index("compute"), PHASES.index("wait")
TRAFFIC_BINS = 128  # more tiles than this are binned, which bounds the traffic matrix
_EXCHANGED = (
    "bytes_sent",
    "bytes_received",
    "interchip_bytes_sent",
    "interchip_bytes_received",
    "messages_sent",
    "messages_received",
)


@dataclass(frozen=True)
class Findings:
    """What only a run can tell about a program's time."""

    answers: Sequence[bool] | None = None  # of its conditional loops
    measured: Mapping[int, Sequence[Measured]] = field(default_factory=dict)  # by step


@dataclass(frozen=True, eq=False)
class _Account:
    """One superstep over all its runs, in its own machine. Equal steps share their account."""

    by_tile: dict[str, np.ndarray]  # each is [chip, tile, ...]
    length: np.ndarray  # [chip]: cycles
    moving: Movement  # of one run
    flops: float
    counted: bool
    known: bool
    counters: dict[str, float]


@dataclass
class _Runs:
    """Sums over the runs of a superstep. Arrays are by tile, unless a comment says otherwise."""

    first: ComputeLoad | None = None
    count: int = 0
    longest: int = 0  # the cycles if every run waited for its slowest chip
    length: Any = 0  # [chip]
    cycles: Any = 0
    slots: Any = 0
    supervisor_cycles: Any = 0
    busy_workers: Any = 0  # the most in any run
    flops: float = 0
    counters: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, count: int, load: ComputeLoad, moving: Movement) -> None:
        """Add so many runs that cost alike."""
        length = moving.length(load)
        self.longest += count * int(length.max())
        _check_cycles(self.longest)
        self.first = self.first or load
        self.count += count
        self.length += count * length
        self.cycles += count * load.cycles
        self.slots += count * load.slots
        self.supervisor_cycles += count * load.supervisor_cycles
        self.busy_workers = np.maximum(self.busy_workers, load.busy_workers * (count > 0))
        self.flops += float(count) * load.flops
        for name, number in load.counters.items():
            self.counters[name] += float(count) * number


def tiles_per_bin(target: Target) -> int:
    return int(ceil_div(target.total_tiles, TRAFFIC_BINS))


def totals(schedule: Schedule, memory: Memory, findings: Findings) -> dict[str, Any]:
    """The values of the profile, by name. Cycles that only a run can tell are NaN until then."""
    order = schedule.expected_order
    if findings.answers is not None:
        order = schedule.order.as_run(iter(findings.answers))
    counts = order.counts(len(schedule.steps))
    accounts, sites = _accounts(schedule, counts, findings.measured)
    by_tile = _folded(accounts, sites, schedule.target)

    idle, total_cycles = _idle_cycles(order, counts, accounts, sites, schedule.target)
    by_tile["cycles"] = _with_waits(by_tile["cycles"], idle)
    if not all(account.known for account in accounts):
        total_cycles = np.nan
    flops = np.array(
        [each.flops * site.replicas for each, site in zip(accounts, sites, strict=True)]
    )
    link_bytes = counts[:, None] * _link_bytes(schedule)
    rate = {}
    if schedule.samples is not None:
        is_known = not np.isnan(total_cycles)
        cycles = _steady_cycles(schedule, order, accounts, sites) if is_known else np.nan
        rate["samples_per_second"] = schedule.samples * schedule.target.clock / max(cycles, 1)
    return {
        **by_tile,
        **rate,
        "total_cycles": total_cycles,
        "seconds": total_cycles / schedule.target.clock,
        "flops": float(flops.sum()),
        "step_flops": flops,
        "count": counts,
        "counted": np.array([account.counted for account in accounts]),
        "link_bytes": link_bytes,
        "link_bound_seconds": schedule.target.link_seconds(link_bytes.sum(axis=0)),
        "link_cycles": counts * [account.moving.link_cycles for account in accounts],
        "host_cycles": counts * [account.moving.host_cycles for account in accounts],
        "memory_bytes": memory.by_category(),
        "tile_bytes": memory.live,
        **_counters(accounts, sites),
        **_traffic(schedule, counts),
        **_live_tensors(schedule),
        **_host_transfers(schedule),
    }


def _accounts(
    schedule: Schedule, counts: np.ndarray, measured: Mapping[int, Sequence[Measured]]
) -> tuple[list[_Account], list[Site]]:
    """Each step's account, and the site that it is in the numbers of."""
    target, accounts, sites = schedule.target, [], []
    shared: dict[tuple[Superstep, Site | None, int], _Account] = {}
    foreseen = schedule.foreseen.loads if schedule.foreseen else {}
    for index, (step, count) in enumerate(zip(schedule.steps, counts.tolist(), strict=True)):
        superstep, site = step.superstep, step.site
        if index in measured:  # which tells the replicas apart
            superstep = on_machine(superstep, site, target)
            site = Site(tuple(range(target.ipus)), target.tiles)
            runs = measured_loads(superstep, count, measured[index])
            accounts.append(_account(superstep, runs, movement(superstep, site, target), site))
        elif index in foreseen:
            in_one_use, loads = foreseen[index]
            runs = ((count // in_one_use, load) for load in loads())
            accounts.append(_account(superstep, runs, movement(superstep, site, target), site))
        else:
            # Which chips they are matters only to the links between them.
            key = superstep, step.link_sharers or (site if site.ipus > 1 else None), count
            if key not in shared:
                moving = movement(superstep, site, target, step.link_sharers)
                shared[key] = _account(superstep, [(count, compute_load(superstep))], moving, site)
            accounts.append(shared[key])
        sites.append(site)
    return accounts, sites


def _account(
    step: Superstep, runs: Iterable[tuple[int, ComputeLoad]], moving: Movement, site: Site
) -> _Account:
    """`runs` has each stretch of iterations that cost alike: its length, and its vertices' load."""
    load, summed = exchange_load(step), _Runs()
    for alike, each in runs:
        summed.add(alike, each, moving)
    count, length, first_load = summed.count, summed.length, summed.first
    assert first_load is not None

    def by_chip(column: np.ndarray) -> np.ndarray:
        return column.reshape(site.ipus, site.tiles, *column.shape[1:])

    exchange, compute = count * moving.exchange, count * moving.copying + by_chip(summed.cycles)
    sync = np.broadcast_to(count * moving.sync[:, None], compute.shape)
    wait = length[:, None] - sync - exchange - compute
    by_tile = {
        "cycles": np.stack([sync, exchange, compute, wait], axis=2),
        "slots": by_chip(summed.slots),
        "supervisor_cycles": by_chip(summed.supervisor_cycles),
        "copy_cycles": count * moving.copying,
        "pack_cycles": count * moving.packing,
        "busy_workers": by_chip(summed.busy_workers),
        **{name: by_chip(count * getattr(load, name)) for name in _EXCHANGED},
    }
    known = first_load.known or not count
    if not known:
        by_tile["cycles"] = by_tile["cycles"].astype(float)
        by_tile["cycles"][..., [COMPUTE, WAIT]] = np.nan
        by_tile["slots"] = np.full(by_tile["slots"].shape, np.nan)
    counted, counters = first_load.counted, dict(summed.counters)
    return _Account(by_tile, length, moving, summed.flops, counted, known, counters)


def _link_bytes(schedule: Schedule) -> np.ndarray:
    """The load [step, bundle] of one run of each step."""
    of_step = cache(partial(link_loads, machine=schedule.target))
    return np.array([of_step(step.superstep, step.site) for step in schedule.steps])


def _counters(accounts: list[_Account], sites: list[Site]) -> dict[str, np.ndarray]:
    """What codelets have counted, as [step, counter]. It is NaN where a step lacks one."""
    names = sorted({name for account in accounts for name in account.counters})
    table = np.array([[each.counters.get(name, np.nan) for name in names] for each in accounts])
    replicas = np.array([site.replicas for site in sites])
    return {"counters": table * replicas[:, None], "counter": np.array(names, str)}


def _check_cycles(cycles: float) -> None:
    if cycles >= 2**63:
        raise TileflowError(f"the program takes {cycles:.1e} cycles, and the limit is 2^63")


def _folded(accounts: list[_Account], sites: list[Site], target: Target) -> dict[str, Folded]:
    """The variables [step, tile, ...], with a row for each chip of each distinct account."""
    first_row: dict[_Account, int] = {}
    rows = 1  # row 0 is all zeros, for the chips outside a step's site
    for account in accounts:
        if account not in first_row:
            first_row[account] = rows
            rows += len(account.length)
    starts = [first_row[account] for account in accounts]
    index = _by_machine_chip(
        [start + np.arange(site.ipus) for start, site in zip(starts, sites, strict=True)],
        sites,
        target,
    )
    variables = {}
    for name, sample in accounts[0].by_tile.items():
        parts = [account.by_tile[name] for account in first_row]
        variables[name] = Folded(np.concatenate([np.zeros_like(sample[:1]), *parts]), index)
    return variables


def _by_machine_chip(values: list[np.ndarray], sites: list[Site], target: Target) -> np.ndarray:
    """A table [step, chip], from each step's values for the chips of its own machine."""
    table = np.zeros((len(values), target.ipus), values[0].dtype)
    chips = {site: site.chip_table for site in set(sites)}
    for step, (value, site) in enumerate(zip(values, sites, strict=True)):
        table[step, chips[site]] = value
    return table


def _idle_cycles(
    order: Loop, counts: np.ndarray, accounts: list[_Account], sites: list[Site], target: Target
) -> tuple[np.ndarray, float]:
    """The cycles [step, chip] that chips wait for others after each step, and the total cycles."""
    length = _by_machine_chip([account.length for account in accounts], sites, target)
    _check_cycles(length.max(axis=1).sum(dtype=float))
    is_linked = _by_machine_chip([account.moving.is_linked for account in accounts], sites, target)
    one_run = length // np.maximum(counts, 1)[:, None]
    before = waits(order, Timing(one_run, is_linked))

    # The wait to begin a step is shown at the end of the step before it that ran.
    ran = np.flatnonzero(counts)
    idle = np.zeros_like(length)
    idle[np.roll(ran, 1)] = before[ran]
    finish = (length + idle).sum(axis=0)
    idle[ran[-1]] += finish.max() - finish
    return idle, int(finish.max())


def _steady_cycles(
    schedule: Schedule, order: Loop, accounts: list[_Account], sites: list[Site]
) -> float:
    """The cycles for each run of the program in the steady state, if streams took no time."""
    target, counts = schedule.target, order.counts(len(schedule.steps))
    length = _by_machine_chip([account.length for account in accounts], sites, target)
    length[list(schedule.streams.values())] = 0
    is_linked = _by_machine_chip([account.moving.is_linked for account in accounts], sites, target)
    if not is_linked.any():
        return float(length.sum(axis=0).max())
    return period(order, Timing(length // np.maximum(counts, 1)[:, None], is_linked))


def _with_waits(cycles: Folded, idle: np.ndarray) -> Folded:
    if not idle.any():
        return cycles
    old_row, extra = cycles.index.ravel(), idle.ravel()
    example, new_row = distinct(old_row, extra)
    rows = cycles.rows[old_row[example]]
    rows[..., WAIT] += extra[example, None]
    return Folded(rows, new_row.reshape(idle.shape))


def _traffic(schedule: Schedule, counts: np.ndarray) -> dict[str, np.ndarray]:
    """The bytes delivered from each bin of tiles to each, where there are any."""
    target, width = schedule.target, tiles_per_bin(schedule.target)
    runs_by_site: dict[Site, Counter[Superstep]] = defaultdict(Counter)
    for step, count in zip(schedule.steps, counts.tolist(), strict=True):
        if count and step.superstep.transfers:
            runs_by_site[step.site][step.superstep] += count

    delivered = np.zeros((ceil_div(target.total_tiles, width),) * 2, np.int64)
    known: dict[tuple[Any, bytes], np.ndarray] = {}  # replicas mostly fall in bins alike
    for site, counter in runs_by_site.items():
        runs = tuple(counter.items())
        tiles = site.machine_tiles(np.arange(site.ipus * site.tiles))
        for bins in tiles.reshape(site.replicas, -1) // width:
            key = runs, (bins - bins[0]).tobytes()
            if key not in known:
                known[key] = traffic(runs, bins - bins[0])
            span = slice(bins[0], bins[-1] + 1)
            delivered[span, span] += known[key]
    source, destination = np.nonzero(delivered)
    return {
        "traffic_bytes": delivered[source, destination],
        "source": source * width,
        "destination": destination * width,
    }


def _live_tensors(schedule: Schedule) -> dict[str, Any]:
    tensors = [allocation for allocation in schedule.allocations if allocation.is_tensor]
    live_bytes = Lifetimes(
        steps=len(schedule.steps),
        first=np.array([tensor.first for tensor in tensors], np.int64),
        stop=np.array([tensor.last + 1 for tensor in tensors], np.int64),
        value=np.array([tensor.host_bytes for tensor in tensors], np.int64),
    )
    return {"live_bytes": live_bytes, "tensor": np.array([each.name for each in tensors], str)}


def _host_transfers(schedule: Schedule) -> dict[str, float]:
    """Those before and after the program. Streams are steps within it."""
    loaded = (each for each in schedule.inputs if not isinstance(each.values, Zeros))
    nbytes = schedule.output_bytes + sum(each.allocation.host_bytes for each in loaded)
    return {"host_bytes": nbytes, "host_seconds": nbytes / schedule.target.host_bandwidth}
