"""What a profile means, in words."""

import numpy as np
import xarray as xr

from tileflow.plan.schedules import COMPUTE_SET
from tileflow.results.layers import has_scopes
from tileflow.results.profiles import folded, unknown_cycles
from tileflow.results.timing import (
    COMPUTE,
    EXCHANGE,
    SYNC,
    ChipTimes,
    chip_times,
    link_cycles_by_chip,
    stream_cycles_by_chip,
)

_ON_CHIP, _COPYING, _COMPUTING = "Exchange on the chip", "Copying within tiles", "Compute"


def diagnosis(profile: xr.Dataset) -> str:
    """A sentence or two each on what bounds the run, the slowest tile and the fullest."""
    if words := unknown_cycles(profile):
        return f"{words} {_fullest(profile)}"
    times = chip_times(profile)
    return f"{_bound(profile, times)} {_slowest(times)} {_fullest(profile)}"


def _bound(profile: xr.Dataset, times: ChipTimes) -> str:
    """What the busiest chip spends most time on. Chips overlap, so their times cannot be added."""
    chip = int(times.length.sum(axis=0).argmax())
    cause, cycles = max(_causes(profile, times, chip).items(), key=lambda cause: cause[1].sum())
    total, idle = max(int(profile.total_cycles), 1), times.idle[:, chip].sum()
    if idle > cycles.sum():
        return (
            f"Waiting for other chips bounds this run: even the busiest, IPU {chip}, waits for "
            f"{idle / total:.0%} of its cycles."
        )

    step, where = _where_spent(profile, cycles, total)
    text = f"{cause} bounds this run, with {cycles.sum() / total:.0%} of its cycles, {where}."
    if cause == _COMPUTING:
        text += _workers_at_work(profile, times, step)
    if cause == _ON_CHIP:
        text += _longest_exchange(profile, times, step, chip)
    if cause == _COPYING:
        text += _kinds_of_copy(_most_on_chip(profile, "pack_cycles", chip).sum() / cycles.sum())
    return text


def _causes(profile: xr.Dataset, times: ChipTimes, chip: int) -> dict[str, np.ndarray]:
    """A chip's own cycles [step], divided by what it spends them on."""
    longest, links = times.longest[:, chip], link_cycles_by_chip(profile)[:, chip]
    streaming = stream_cycles_by_chip(profile)[:, chip]
    packing = _most_on_chip(profile, "pack_cycles", chip)
    copying = _most_on_chip(profile, "copy_cycles", chip)
    return {
        "Sync": longest[:, SYNC],
        _ON_CHIP: longest[:, EXCHANGE] - links - streaming - packing,
        "Exchange between chips": links,
        "Streaming from the host": streaming,
        _COPYING: packing + copying,
        _COMPUTING: longest[:, COMPUTE] - copying,
    }


def _most_on_chip(profile: xr.Dataset, name: str, chip: int) -> np.ndarray:
    """A variable [step] on whichever of a chip's tiles has most of it in each step."""
    return folded(profile, name).by_chip(np.max)[:, chip]


def _kinds_of_copy(packing_share: float) -> str:
    unpacking = "unpacks messages or rearranges a tile's own data"
    if packing_share == 0:
        return f" It {unpacking}."
    if packing_share == 1:
        return " It packs short or misaligned runs of bytes into messages."
    return f" Of that, {packing_share:.0%} packs messages, and the rest {unpacking}."


def _names(profile: xr.Dataset) -> np.ndarray:
    """What to call each step. With scopes, a kernel's step has the name that the tables give it."""
    operations = profile.operation.values
    is_by_operation = has_scopes(profile) & (operations != COMPUTE_SET)
    return np.where(is_by_operation, operations, profile.step_name.values)


def _where_spent(profile: xr.Dataset, cycles: np.ndarray, total: int) -> tuple[int, str]:
    """The step with most of some cycles [step], and words for it. Equal names count as one."""
    names, kind = np.unique(_names(profile), return_inverse=True)
    by_name = np.bincount(kind, cycles)
    step = int(np.where(kind == by_name.argmax(), cycles, -1).argmax())
    name, most = names[kind[step]], by_name.max()
    if most >= cycles.sum():
        return step, f"in '{name}'"
    if most < 0.01 * total:
        return step, f"spread over {np.count_nonzero(cycles):,} steps such as '{name}'"
    return step, f"{most / total:.0%} in '{name}'"


def _has_namesakes(profile: xr.Dataset, step: int) -> bool:
    names = _names(profile)
    return bool(np.count_nonzero(names == names[step]) > 1)


def _that_step(profile: xr.Dataset, step: int) -> str:
    return "The longest such step" if _has_namesakes(profile, step) else "That step"


def _there(profile: xr.Dataset, step: int) -> str:
    return "In the longest such step," if _has_namesakes(profile, step) else "There"


def _workers_at_work(profile: xr.Dataset, times: ChipTimes, step: int) -> str:
    chips = np.count_nonzero(times.length[step])
    busy = int(folded(profile, "busy_workers").in_step(step).sum())
    workers = chips * times.tiles_on_chip * profile.sizes.get("worker", 1)
    at_work = f"{busy:,} of {workers:,} workers have work"
    if chips < times.chips:
        return (
            f" {_that_step(profile, step)} runs on {chips} of {times.chips} chips, where {at_work}."
        )
    return f" {_there(profile, step)} {at_work}." if 0 < busy < workers else ""


def _longest_exchange(profile: xr.Dataset, times: ChipTimes, step: int, chip: int) -> str:
    exchange = times.cycles.in_step(step)[:, EXCHANGE].reshape(times.chips, -1)
    tile = chip * times.tiles_on_chip + int(exchange[chip].argmax())

    def in_one_run(name: str) -> int:
        return int(folded(profile, name).in_step(step)[tile] // profile["count"].values[step])

    way = "sent" if in_one_run("bytes_sent") > in_one_run("bytes_received") else "received"
    nbytes, messages = in_one_run(f"bytes_{way}"), in_one_run(f"messages_{way}")
    return (
        f" {_there(profile, step)} tile {tile} has {way} {nbytes:,} bytes in {messages:,} messages."
    )


def _slowest(times: ChipTimes) -> str:
    busy = times.cycles.sum_over_steps()[:, [EXCHANGE, COMPUTE]].sum(axis=1)
    if busy.min() == busy.max():
        return f"Every tile is busy for {int(busy.max()):,} cycles."
    return (
        f"Tile {busy.argmax()} is the slowest, busy for {int(busy.max()):,} cycles, or "
        f"{busy.max() / busy.mean():.2f} times the mean."
    )


def _fullest(profile: xr.Dataset) -> str:
    step, tile = folded(profile, "tile_bytes").argmax()
    held, capacity = profile.memory_bytes[tile], profile.attrs["tile_memory"]
    verdict = " It does not fit." if held.sum() > capacity else ""
    if (largest := held.idxmax().item()) == "exchange code":
        verdict += " Exchange code grows with the fragments that the tile sends and receives."
    place = ": ".join(filter(None, [profile.scope.values[step], _names(profile)[step]]))
    return (
        f"Tile {tile} is the fullest, at {int(held.sum()) / capacity:.0%} in "
        f"'{place}', and {held.max() / held.sum():.0%} of that is "
        f"{largest}.{verdict}"
    )
