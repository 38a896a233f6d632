"""A profile by layer. A *layer* is all the steps that have one scope and one operation."""

from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
import xarray as xr

from tileflow.parameters import Range, convert
from tileflow.results.profiles import folded
from tileflow.results.selections import cut
from tileflow.results.timing import COMPUTE, EXCHANGE, ChipTimes, chip_times

LABELS = ("scope", "operation")
# Each variable's units and meaning.
VARIABLES = {
    "cycles": ("cycles", "length of its steps"),
    "seconds": ("s", "time on the emulated machine"),
    "exchange_cycles": ("cycles", "the part in exchange"),
    "exchange_bytes": ("bytes", "received by all tiles"),
    "peak_tile_bytes": ("bytes", "memory of the fullest tile while it runs"),
    "flops": ("FLOP", "useful floating-point operations"),
    "flops_per_second": ("FLOP/s", "rate while it runs"),
    "estimated_cycles": ("cycles", "the part that is not counted from instructions"),
    "estimated_share": ("1", "share of the time that is not counted from instructions"),
}
LARGEST_SCOPE_SHARE = 0.2  # of the time; a summary looks deeper into scopes until none has more


def has_scopes(profile: xr.Dataset) -> bool:
    return any(profile.scope.values)


def layers(profile: xr.Dataset, depth: int | None = None, by: str | None = None) -> xr.Dataset:
    """The layers in the order in which they begin, or their totals `by` scope or operation."""
    depth = convert("depth", depth, Annotated[int, Range(0, 2**31)] | None)
    by = convert("by", by, Literal["scope", "operation"] | None)
    labels = {"scope": _cut(profile.scope.values, depth), "operation": profile.operation.values}
    kept = [by] if by else LABELS
    numbers: dict[tuple[str, ...], int] = {}
    keys = zip(*(labels[name] for name in kept), strict=True)
    layer = np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    dim, columns = by or "layer", _totals(profile, layer)
    coords = {name: (dim, [str(key[k]) for key in numbers]) for k, name in enumerate(kept)}
    return xr.Dataset(
        {
            name: (dim, columns[name], {"units": units, "long_name": meaning})
            for name, (units, meaning) in VARIABLES.items()
        },
        {dim: np.arange(len(numbers))} | coords,
    )


def telling_depth(profile: xr.Dataset) -> int:
    """The least depth at which no scope that could be divided further has much of the time."""
    scopes, lengths = profile.scope.values, chip_times(profile).step_lengths
    levels = np.array([scope.count("/") + 1 for scope in scopes])
    for depth in range(1, levels.max()):
        _, group = np.unique(_cut(scopes, depth), return_inverse=True)
        divisible_cycles = np.bincount(group, lengths * (levels > depth))
        if divisible_cycles.max() <= LARGEST_SCOPE_SHARE * lengths.sum():
            return depth
    return int(levels.max())


def _cut(scopes: Iterable[str], depth: int | None) -> list[str]:
    return [cut(scope, depth) for scope in scopes]


def _totals(profile: xr.Dataset, layer: np.ndarray) -> dict[str, np.ndarray]:
    """The variables, given each step's layer. A step is timed on the chip where it is longest."""
    times = chip_times(profile)
    slowest_chip = np.arange(len(layer)), times.length.argmax(axis=1)
    by_step = {
        "cycles": times.step_lengths,
        "exchange_cycles": times.longest[slowest_chip][:, EXCHANGE],
        "exchange_bytes": folded(profile, "bytes_received").by_chip(np.sum).sum(axis=1),
        "flops": profile.step_flops.values,
        "estimated_cycles": times.step_lengths - _counted_cycles(profile, times)[slowest_chip],
    }
    totals = {name: _reduced(np.add, layer, column) for name, column in by_step.items()}
    fullest = folded(profile, "tile_bytes").by_chip(np.max).max(axis=1)
    cycles, clock = totals["cycles"], profile.attrs["clock"]
    return totals | {
        "seconds": cycles / clock,
        "peak_tile_bytes": _reduced(np.maximum, layer, fullest),
        "flops_per_second": totals["flops"] * clock / np.maximum(cycles, 1),
        "estimated_share": totals["estimated_cycles"] / np.maximum(cycles, 1),
    }


def _reduced(operation: np.ufunc, layer: np.ndarray, by_step: np.ndarray) -> np.ndarray:
    by_layer = np.zeros(layer.max() + 1, by_step.dtype)
    operation.at(by_layer, layer, by_step)
    return by_layer


def _counted_cycles(profile: xr.Dataset, times: ChipTimes) -> np.ndarray:
    """The cycles [step, chip] of the workers' slots in counted steps.

    They are those of the tile that computes longest, since it sets the step's length. Sync,
    exchange, copies and the supervisor's part all come from the cost model.
    """
    slowest_tile = times.cycles.rows[..., COMPUTE].argmax(axis=1)[times.cycles.index]
    in_slots = times.longest[..., COMPUTE]
    for name in "supervisor_cycles", "copy_cycles":
        part = folded(profile, name)
        in_slots = in_slots - part.rows[part.index, slowest_tile]
    return np.asarray(in_slots * profile.counted.values[:, None])
