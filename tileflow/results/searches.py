"""The answer of a search. Its Dataset is a sweep along `option`, so it is stored as one."""

import json
import shlex
from typing import Any

import xarray as xr

from tileflow.errors import OutOfTileMemory, TileflowError
from tileflow.results import points

OPTION = "option"
LABELS = ("stages", "replicas", "micro_batch", "accumulate", "recompute")  # along `option`
NOTHING_FITS = "no option fits"


def is_search(result: xr.Dataset | xr.DataTree) -> bool:
    return points.is_sweep(result) and "search" in json.loads(result.attrs["sweep"])


def best_parameters(result: xr.Dataset | xr.DataTree) -> dict[str, Any]:
    """Those of the fastest option that fits, among all of a search or a selection from it."""
    if not is_search(result):
        raise TileflowError("only a search has a best option: see tileflow.search")
    search = _along_options(result.to_dataset() if isinstance(result, xr.DataTree) else result)
    if not search["fits"].any():
        raise refusal(search)
    fastest = search.isel({OPTION: search["samples_per_second"].argmax(OPTION)})
    return dict(json.loads(fastest["parameters"].item()))


def refusal(search: xr.Dataset) -> TileflowError:
    """Why a search has no winner: its nearest miss, or else its first failure."""
    misfits = search.isel({OPTION: search["status"].values == points.MISFIT})
    if not misfits.sizes[OPTION]:
        reason = next(filter(None, search["message"].values), "none has finished")
        return TileflowError(f"no option could be planned: {reason}")
    nearest = misfits.isel({OPTION: misfits["peak_tile_bytes"].argmin(OPTION)})
    message = f"{NOTHING_FITS}. The nearest is {_named(nearest)}, where {nearest['message'].item()}"
    return OutOfTileMemory(message, tile_bytes=int(nearest["peak_tile_bytes"]))


def verdict(search: xr.Dataset) -> str:
    """How to run the winner, or why there is none."""
    search, study = _along_options(search), points.study_of(search)
    lines = [] if study["search"]["finished"] else ["unfinished: the same search again resumes it"]
    if search["fits"].any():
        lines.append(f"fastest: {_call(study, best_parameters(search))}")
    else:
        lines.append(str(refusal(search)))
    return "\n".join(lines)


def _along_options(search: xr.Dataset) -> xr.Dataset:
    """A selection of one option has lost its dimension."""
    return search if OPTION in search.dims else search.expand_dims(OPTION)


def _named(option: xr.Dataset) -> str:
    names = "stages", "micro_batch", "recompute"
    return " ".join(f"{name}={option[name].item()}" for name in names)


def _call(study: dict[str, Any], parameters: dict[str, Any]) -> str:
    """The command that plans a point, or its keywords if only Python can name what it needs."""
    if target_file := study["search"]["target_file"]:
        parameters = parameters | {"target": target_file}
    if not study["named"] or isinstance(parameters.get("target"), dict):
        return ", ".join(f"{name}={value!r}" for name, value in parameters.items())
    words = [f"{name}={as_typed(value)}" for name, value in parameters.items() if value is not None]
    for file in study["input"] or []:
        words += ["--input", file]
    return shlex.join(["tileflow", "run", study["workload"], *words, "--no-values"])


def as_typed(value: Any) -> str:
    """A parameter's value as it is written on the command line."""
    return str(value).lower() if isinstance(value, bool) else str(value)
