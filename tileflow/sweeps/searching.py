"""Search for a network's fastest option, as a sweep whose next points depend on its last ones."""

import math
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from tileflow.api import Graph
from tileflow.arrays import Inputs, input_files
from tileflow.errors import OutOfTileMemory, TileflowError, TileflowWarning
from tileflow.progress import Progress, reporting
from tileflow.results import points, searches
from tileflow.results.points import Record
from tileflow.runtime.schedulers import Runner, check_how
from tileflow.sweeps.ladders import Option
from tileflow.sweeps.running import Evaluator
from tileflow.sweeps.spaces import SearchSpace
from tileflow.sweeps.stores import Store
from tileflow.sweeps.subjects import subject_of


def search(
    workload: str | os.PathLike[str] | Callable[..., Graph],
    /,
    inputs: Inputs = None,
    *,
    store: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    progress: Progress | bool = True,
    **parameters: Any,
) -> xr.Dataset:
    """Find the stages, micro-batch and recomputation that give a network most samples a second.

    The global `batch` is held. By default it is that of the inputs, or else 64 samples for each
    chip. A value or a list for `stages`, `micro_batch` or `recompute` narrows the search. The
    other arguments are those of `tileflow.sweep`, and the options are only planned.

    The Dataset has the options that were tried along `option`, fastest first, and its
    `.tileflow.best()` gives the winner's parameters for `tileflow.run`. If no option fits, there
    is a warning, and `best` raises `OutOfTileMemory`.
    """
    check_how(scheduler, "auto")
    subject = subject_of(workload)
    evaluator = Evaluator(subject, inputs, is_stored=bool(store))
    space = SearchSpace(subject, parameters, evaluator.arrays)
    trials = _Trials(space, evaluator)
    with (
        Store(store, trials.frame([]), [*space.files, *input_files(inputs)]) as stored,
        reporting(progress, "searching") as report,
        evaluator.connected(scheduler) as runner,
    ):
        trials.climb(runner, stored, report)
    found = stored.dataset()
    _check_answer(found, subject.name)
    return found


class _Trials:
    """Climbs all the ladders side by side, in rounds that plan one option of each."""

    def __init__(self, space: SearchSpace, evaluator: Evaluator) -> None:
        self._space, self._evaluator = space, evaluator
        self._keys: dict[Option, str] = {}  # of the options that have been tried, in their order

    def climb(self, runner: Runner, stored: Store, report: Progress) -> None:
        def record_of(option: Option) -> Record:
            return stored.record(self._keys[option])

        ladders = self._space.ladders
        climbs = [ladder.climb(record_of) for ladder in ladders]
        done = 0.0
        while any(options := [next(each, None) for each in climbs]):
            pairs = zip(ladders, options, strict=True)
            shares = [ladder.share_below(option) if option else 1 for ladder, option in pairs]
            done = max(done, sum(shares) / len(ladders))  # recomputation may step back down
            report(done)
            self._plan([option for option in options if option], runner, stored)
        ranked = sorted(self._keys, key=lambda option: _rank(record_of(option)))
        stored.reframe(self.frame(ranked, is_finished=True))
        report(1)

    def _plan(self, options: list[Option], runner: Runner, stored: Store) -> None:
        wanted = [self._space.point(option) for option in options]
        keys = self._evaluator.keys(wanted)
        self._keys.update(zip(options, keys, strict=True))
        stored.reframe(self.frame(list(self._keys)))
        if missing := {
            k: point for k, point in zip(keys, wanted, strict=True) if not stored.has(k)
        }:
            self._evaluator.evaluate(missing, runner, stored, report=lambda _: None)

    def frame(self, options: list[Option], is_finished: bool = False) -> xr.Dataset:
        space = self._space
        held = {"ipus": space.ipus, "batch": space.batch, "target_file": space.target_file}
        study = self._evaluator.study | {"search": held | {"finished": is_finished}}
        keys, wanted = [self._keys[x] for x in options], [space.point(x) for x in options]
        frame = points.frame({searches.OPTION: np.arange(len(options))}, keys, wanted, None, study)
        labels = {name: (searches.OPTION, _column(options, name)) for name in searches.LABELS}
        return frame.assign_coords(labels)


def _column(options: list[Option], name: str) -> np.ndarray:
    values = [getattr(option, name) for option in options]
    if name == "recompute":
        return np.array([*map(searches.as_typed, values)], object)
    return np.array(values, np.int64)


def _rank(record: Record) -> tuple[float, float]:
    """Sort key for options: the fastest first, then the nearest misses, and failures last."""
    rate = np.nan_to_num(record.get("samples_per_second", 0.0))
    return -rate, record.get("peak_tile_bytes", math.inf)


def _check_answer(found: xr.Dataset, name: str) -> None:
    """Warn if nothing fits. If every option failed, the input was bad."""
    if not found["fits"].any():
        refusal = searches.refusal(found)
        if not isinstance(refusal, OutOfTileMemory):
            raise refusal
        warnings.warn(str(refusal), TileflowWarning, stacklevel=3)
    elif "samples_per_second" not in found or found["samples_per_second"].isnull().all():
        raise TileflowError(
            f"{name} has no samples_per_second to compare: its graph must set `samples`, and its "
            "cycles must be known"
        )
