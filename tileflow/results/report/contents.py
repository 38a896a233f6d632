"""What the page knows of one run. `page/scripts/run.js` is the reader of these names."""

import json
from dataclasses import dataclass

import numpy as np
import xarray as xr

from tileflow.folded import Folded, Lifetimes
from tileflow.plan.memory import CATEGORIES
from tileflow.plan.totals import PHASES
from tileflow.results import lazy, pipelines, summaries
from tileflow.results.diagnoses import diagnosis
from tileflow.results.layers import layers
from tileflow.results.profiles import folded, profile_of, unknown_cycles
from tileflow.results.report.packing import Json, TileVariable, packed
from tileflow.results.timing import EXCHANGE, WAIT, ChipTimes, chip_times
from tileflow.results.trees import lacking

Result = xr.DataTree | xr.Dataset


@dataclass
class RunContents:
    exact: Json  # all that is never coarsened
    by_tile: dict[str, TileVariable]

    def as_json(self) -> Json:
        variables = self.by_tile.values()
        return self.exact | {
            "byTile": {name: variable.as_json for name, variable in self.by_tile.items()},
            "coarsened": [each.loss_in_words() for each in variables if each.tiles_per_bin > 1],
        }


def run_contents(result: Result, label: str) -> RunContents:
    """The contents for a run or a bare profile, which the page calls by `label`."""
    profile = profile_of(result)
    times = chip_times(profile)
    total_cycles = float(profile.total_cycles)
    exact = {
        "label": label,
        **_summary(result, profile),
        "diagnosis": diagnosis(profile),
        "unknownCycles": unknown_cycles(profile),
        "totalCycles": None if np.isnan(total_cycles) else total_cycles,
        "clock": float(profile.attrs["clock"]),
        "tileMemory": int(profile.attrs["tile_memory"]),
        "chips": times.chips,
        "tilesOnChip": times.tiles_on_chip,
        "steps": _steps(profile, times),
        "byChip": _by_chip(profile, times),
        "memoryByCategory": _memory_by_category(profile),
        "tensors": _tensors(profile),
        "errors": _errors(result),
        "pipeline": _pipeline(profile),
    }
    return RunContents(exact, _by_tile(profile, times))


def _summary(result: Result, profile: xr.Dataset) -> Json:
    if not isinstance(result, xr.DataTree) or lacking(result):
        return {"title": f"program on {profile.sizes['tile']:,} tiles", "facts": [], "settings": []}
    title, facts = summaries.facts(result)
    target, parameters = (json.loads(result.attrs[name]) for name in ("target", "parameters"))
    said_elsewhere = {"name", "sources", *parameters}
    machine = {f"target.{name}": x for name, x in target.items() if name not in said_elsewhere}
    settings = {"target": target["name"], **parameters, **machine}
    return {
        "title": title,
        "facts": facts,
        "settings": [(name, "default" if x is None else str(x)) for name, x in settings.items()],
    }


def _texts(labels: xr.DataArray) -> list[str]:
    return [str(label) for label in labels.values]


def _steps(profile: xr.Dataset, times: ChipTimes) -> Json:
    """Columns [step]. With a scope for each step, `layers` times the steps as it times layers."""
    own_scopes = profile.step.values.astype(str)
    totals = layers(profile.assign_coords(scope=("step", own_scopes)), by="scope")
    return {
        "name": _texts(profile.step_name),
        "scope": _texts(profile.scope),
        "operation": _texts(profile.operation),
        "codelet": _texts(profile.codelet),
        "count": packed(profile["count"]),
        "cycles": packed(totals.cycles),
        "estimatedCycles": packed(totals.estimated_cycles),
        "exchangeBytes": packed(totals.exchange_bytes),
        "flops": packed(totals.flops),
        "peakTileBytes": packed(totals.peak_tile_bytes),
        "phases": dict(zip(PHASES, map(packed, _phases_of_steps(times).T), strict=True)),
    }


def _phases_of_steps(times: ChipTimes) -> np.ndarray:
    """The cycles [step, phase] of the mean tile of the chip on which each step takes longest.

    Waits for other chips are left out, so that the phases add up to the step's length.
    """
    on_slowest_chip = np.arange(len(times.length)), times.length.argmax(axis=1)
    phases = times.cycles.by_chip(np.mean)[on_slowest_chip]
    phases[:, WAIT] -= times.idle[on_slowest_chip]
    return phases


def _by_chip(profile: xr.Dataset, times: ChipTimes) -> Json:
    """Arrays [step, chip]."""
    return {
        "length": packed(times.length),
        "idle": packed(times.idle),
        "longestExchange": packed(times.longest[..., EXCHANGE]),
        "peakTileBytes": packed(folded(profile, "tile_bytes").by_chip(np.max)),
    }


def _by_tile(profile: xr.Dataset, times: ChipTimes) -> dict[str, TileVariable]:
    """A tile's wait is not among these, since it is the rest of its chip's time in the step."""
    cycles = times.cycles
    phases = {
        phase: TileVariable(f"{phase} cycles", Folded(cycles.rows[..., number], cycles.index))
        for number, phase in enumerate(PHASES)
        if number != WAIT
    }
    return phases | {
        "bytesSent": TileVariable("bytes sent", folded(profile, "bytes_sent")),
        "bytesReceived": TileVariable("bytes received", folded(profile, "bytes_received")),
        "busyWorkers": TileVariable("busy workers", folded(profile, "busy_workers"), is_peak=True),
        "liveBytes": TileVariable("live memory", folded(profile, "tile_bytes"), is_peak=True),
    }


def _memory_by_category(profile: xr.Dataset) -> list[Json]:
    return [
        {"name": name, "nbytes": packed(profile.memory_bytes.sel(category=name))}
        for name in CATEGORIES
    ]


def _tensors(profile: xr.Dataset) -> Json:
    lifetimes = _lifetimes(profile.live_bytes.variable)
    return {
        "name": _texts(profile.tensor),
        "first": packed(lifetimes.first),
        "stop": packed(lifetimes.stop),
        "nbytes": packed(lifetimes.value),
    }


def _lifetimes(live_bytes: xr.Variable) -> Lifetimes:
    """A small profile's file has `live_bytes` as a plain array, so its lifetimes are found anew."""
    if isinstance(source := lazy.source_of(live_bytes), Lifetimes):
        return source
    nbytes = live_bytes.transpose("step", "tensor").values
    is_live, steps = nbytes > 0, len(nbytes)
    first, stop = is_live.argmax(axis=0), steps - is_live[::-1].argmax(axis=0)
    return Lifetimes(steps, first, stop, nbytes.max(axis=0))


def _errors(result: Result) -> Json | None:
    if not isinstance(result, xr.DataTree) or "errors" not in result.children:
        return None
    errors = result["errors"].to_dataset()
    return {
        **{name: _texts(errors[name]) for name in ("scope", "operation", "tensor")},
        "relative": packed(errors.relative_error),
        "absolute": packed(errors.absolute_error),
        "magnitude": packed(errors.magnitude),
        "overflowed": packed(errors.overflowed),
        "becameNan": packed(errors.became_nan),
    }


def _pipeline(profile: xr.Dataset) -> Json | None:
    """The intervals as columns. Each is in a row of the chart, which is one chip of a replica."""
    if unknown_cycles(profile) or not pipelines.is_pipeline(profile):
        return None
    pipeline = pipelines.pipeline(profile)
    chips, intervals = list(pipeline.stages), pipeline.intervals
    return {
        "rows": [{"chip": chip, "stages": stages} for chip, stages in pipeline.stages.items()],
        "activities": pipelines.ACTIVITIES,
        "cycles": pipeline.cycles,
        "microBatches": pipeline.micro_batches,
        "replicas": pipeline.replicas,
        "intervals": {
            "row": packed([chips.index(each.chip) for each in intervals]),
            "activity": packed([pipelines.ACTIVITIES.index(each.activity) for each in intervals]),
            "microBatch": packed([each.micro_batch or 0 for each in intervals]),
            "begin": packed([each.begin for each in intervals]),
            "cycles": packed([each.end - each.begin for each in intervals]),
        },
    }
