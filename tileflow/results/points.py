"""A sweep as a Dataset, made from a frame of its points and a record of each that has finished."""

import json
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import xarray as xr
import xxhash

from tileflow.compiler.chip_counts import count_busy_chips
from tileflow.errors import OutOfTileMemory, TileflowError
from tileflow.plan.totals import PHASES
from tileflow.results.migrations import stamp
from tileflow.results.profiles import SAMPLE_RATE, folded, mean_counters, unknown_cycles
from tileflow.results.scaling import scaling, scaling_dims

Record = dict[str, Any]  # of numbers and text, by variable
DONE, MISFIT, FAILED, PENDING = "done", "does not fit", "failed", "pending"

# Each variable's units and meaning. A number that a point lacks is NaN.
NUMBERS = {
    "total_cycles": ("cycles", "length of the program"),
    "seconds": ("s", "time on the emulated machine"),
    "cycles": ("cycles", "mean over tiles"),
    "flops": ("FLOP", "useful floating-point operations"),
    "peak_tile_bytes": ("bytes", "memory of the fullest tile"),
    "tile_memory": ("bytes", "capacity of a tile"),
    "total_tiles": ("tiles", "tiles in use"),
    "total_ipus": ("IPUs", "chips in use"),
    "busy_ipus": ("IPUs", "chips with work"),
    "busy_tiles": ("tiles", "tiles with work"),
    "busy_workers": ("workers", "workers with work"),
    "exchange_bytes": ("bytes", "received by all tiles"),
    "interchip_bytes": ("bytes", "sent between chips"),
    "link_bound_seconds": ("s", "least time in which the links can carry their bytes"),
}
WITH_VALUES = {
    "overflowed_tiles": ("tiles", "tiles where a half overflowed"),
    "nan_tiles": ("tiles", "tiles where a half became NaN"),
}
OPTIONAL = {"samples_per_second": SAMPLE_RATE}  # a sweep has these if any of its points does
TEXTS = ("status", "message", "choices")
_AS_IN_PROFILE = ("total_cycles", "seconds", "flops", "link_bound_seconds")
_FRAME = ("key", "parameters", "weak_size")
_DERIVED = ("fits", "speedup", "efficiency", "baseline_tiles")
RESERVED = {*NUMBERS, *WITH_VALUES, *TEXTS, *_FRAME, *_DERIVED, "output_digest", "phase", "case"}


def success(run: xr.DataTree, measured: Mapping[str, float], parameters: Container[str]) -> Record:
    profile = run["profile"].to_dataset()
    for name in map(str, measured):
        if name in RESERVED or name in parameters:
            raise TileflowError(f"a sweep has its own {name!r}: give that measure another name")
        if "/" in name or not name:
            raise TileflowError(f"a measure needs a name without a slash, not {name!r}")
    busy_workers = folded(profile, "busy_workers").max_over_steps()
    record = _size(profile) | {
        "status": DONE,
        "message": unknown_cycles(profile),
        "choices": run.attrs["choices"],
        "cycles": folded(profile, "cycles").sum_over_steps().mean(axis=0).tolist(),
        **{name: profile[name].item() for name in _AS_IN_PROFILE},
        **{name: profile[name].item() for name in OPTIONAL if name in profile},
        "busy_ipus": count_busy_chips(folded(profile, "cycles")),
        "busy_tiles": int(np.count_nonzero(busy_workers)),
        "busy_workers": int(busy_workers.sum()),
        "exchange_bytes": int(folded(profile, "bytes_received").sum_over_steps().sum()),
        "interchip_bytes": int(folded(profile, "interchip_bytes_sent").sum_over_steps().sum()),
        **{name: mean for name, mean in mean_counters(profile).items() if name not in RESERVED},
        **{str(name): float(value) for name, value in measured.items()},
    }
    if "overflowed" in profile:
        outputs = b"".join(array.values.tobytes() for array in run["outputs"].data_vars.values())
        record["output_digest"] = xxhash.xxh64_hexdigest(outputs)
        record["overflowed_tiles"] = int(folded(profile, "overflowed").max_over_steps().sum())
        record["nan_tiles"] = int(folded(profile, "became_nan").max_over_steps().sum())
    return record


def misfit(error: OutOfTileMemory) -> Record:
    record = {"status": MISFIT, "message": str(error), "peak_tile_bytes": error.tile_bytes}
    return record if error.profile is None else record | _size(error.profile)


def failure(error: Exception) -> Record:
    message = str(error) if isinstance(error, TileflowError) else f"{type(error).__name__}: {error}"
    return {"status": FAILED, "message": message}


def _size(profile: xr.Dataset) -> Record:
    return {
        "peak_tile_bytes": int(folded(profile, "tile_bytes").by_chip(np.max).max()),
        "tile_memory": int(profile.attrs["tile_memory"]),
        "total_tiles": profile.sizes["tile"],
        "total_ipus": int(profile.ipu[-1]) + 1,
    }


def frame(
    coords: Mapping[str, np.ndarray],
    keys: list[str],
    parameters: list[dict[str, Any]],
    sizes: list[float] | None,
    study: Mapping[str, Any],
) -> xr.Dataset:
    """What is known of a sweep before it runs. The lists are in row-major order."""
    texts = {"key": keys, "parameters": [json.dumps(each, default=str) for each in parameters]}
    columns = {name: np.array(column, object) for name, column in texts.items()}
    columns |= {"weak_size": np.array(sizes)} if sizes else {}
    shape = [len(labels) for labels in coords.values()]
    variables = {name: ([*coords], column.reshape(shape)) for name, column in columns.items()}
    return xr.Dataset(variables, coords, stamp() | {"sweep": json.dumps(study)})


def is_sweep(result: xr.Dataset | xr.DataTree) -> bool:
    return "sweep" in result.attrs


def study_of(sweep: xr.Dataset) -> dict[str, Any]:
    return dict(json.loads(sweep.attrs["sweep"]))


def lacking(sweep: xr.Dataset) -> list[str]:
    needed = *NUMBERS, "status", "message", "key", "parameters"
    return [name for name in needed if name not in sweep]


def assemble(frame: xr.Dataset, records: Mapping[str, Record]) -> xr.Dataset:
    """The sweep. An earlier state of it can serve as the frame."""
    sweep, study = frame[[name for name in _FRAME if name in frame]], study_of(frame)
    dims, shape = sweep["key"].dims, sweep["key"].shape
    found = [records.get(key, {"status": PENDING}) for key in sweep["key"].values.ravel().tolist()]
    numbers = NUMBERS | (WITH_VALUES if study["values"] else {})
    measures = sorted({name for record in found for name in record} - RESERVED - {*dims})
    numbers |= {name: OPTIONAL.get(name, ("", name)) for name in measures}
    variables: dict[str, Any] = {}
    for name, (units, meaning) in numbers.items():
        blank = [np.nan] * len(PHASES) if name == "cycles" else np.nan
        column = np.array([record.get(name, blank) for record in found], float)
        own_dims = (*dims, "phase") if name == "cycles" else dims
        attrs = {"units": units, "long_name": meaning}
        variables[name] = own_dims, column.reshape(shape + column.shape[1:]), attrs
    for name in (*TEXTS, "output_digest") if study["values"] else TEXTS:
        texts = np.array([record.get(name, "") for record in found], object)
        variables[name] = dims, texts.reshape(shape)
    sweep = xr.Dataset(variables, {**sweep.coords, "phase": list(PHASES)}).assign(sweep)
    sweep["fits"] = sweep["status"] == DONE
    return _with_scaling(sweep.assign_attrs(frame.attrs))


def brought_up_to_date(sweep: xr.Dataset, journal: dict[str, Record]) -> xr.Dataset:
    """A stored sweep with the points of its journal, and the speed-ups that they allow."""
    if journal:
        return assemble(sweep, records_of(sweep) | journal)
    # Release 0.1.0 stored speed-ups against a stand-in while the baseline was pending.
    has_its_dims = {*scaling_dims(study_of(sweep))} <= {*sweep.dims}
    return _with_scaling(sweep) if has_its_dims and (sweep["status"] == PENDING).any() else sweep


def _with_scaling(sweep: xr.Dataset) -> xr.Dataset:
    return sweep.assign(scaling(sweep, study_of(sweep), sweep["status"] == PENDING))


def records_of(sweep: xr.Dataset) -> dict[str, Record]:
    """The inverse of `assemble`."""
    keys, records = sweep["key"].values.ravel().tolist(), {}
    names = [str(name) for name in sweep.data_vars if name not in _FRAME + _DERIVED]
    columns = [sweep[name].values.reshape(len(keys), -1).tolist() for name in names]
    for key, *cells in zip(keys, *columns, strict=True):
        pairs = zip(names, cells, strict=True)
        record = {name: cell if name == "cycles" else cell[0] for name, cell in pairs}
        if record["status"] != PENDING:
            records[key] = record
    return records
