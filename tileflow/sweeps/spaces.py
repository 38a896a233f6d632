"""From a search's arguments to the options that it may try."""

import math
import os
from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

from tileflow.compiler.pipelines.recomputation import Recompute
from tileflow.errors import TileflowError
from tileflow.models.inputs import given_array
from tileflow.models.options import Options
from tileflow.parameters import Count, convert
from tileflow.results.overwrites import files_named
from tileflow.sweeps.grids import is_list
from tileflow.sweeps.ladders import Ladder, Option
from tileflow.sweeps.subjects import Subject
from tileflow.workloads.named import machine_of, plain

SAMPLES_PER_CHIP = 64  # in the batch, if neither a parameter nor an input gives that

_KINDS = get_type_hints(Options, include_extras=True)
_SEARCHED = {"stages": _KINDS["stages"], "micro_batch": Count, "recompute": Recompute}
_MOST_STAGES, _MOST_ACCUMULATED = (get_args(_KINDS[x])[1].high for x in ("stages", "accumulate"))
_RECOMPUTATIONS: list[Recompute] = [False, "auto", True]


class SearchSpace:
    """The parameters that a search holds, and a ladder for each count of stages."""

    def __init__(
        self, subject: Subject, parameters: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> None:
        _check_is_network(subject)
        given = {plain(name): value for name, value in parameters.items() if value is not None}
        self._listed = {name: _listed(name, given[name]) for name in _SEARCHED if name in given}
        self._held = _held(subject, parameters)
        self._is_training = self._held.get("mode") == "train"

        self.files = files_named([subject.name, *given.values()])  # all that the search reads
        target = given.get("target")
        self.target_file = os.fspath(target) if files_named([target]) and target else None
        self.ipus = machine_of(self._held)[0].ipus
        batch = self._held.get("batch") or _samples(arrays) or SAMPLES_PER_CHIP * self.ipus
        self.batch: int = convert("batch", batch, Count)
        self.ladders = self._ladders()

    def point(self, option: Option) -> dict[str, Any]:
        """The parameters of the workload with an option."""
        chosen = {"batch": self.batch, "stages": option.stages, "accumulate": option.accumulate}
        return self._held | chosen | ({"recompute": option.recompute} if self._is_training else {})

    def _ladders(self) -> list[Ladder]:
        ladders, recomputations = [], self._recomputations()
        for stages in self._stages():
            replicas = 1 if self._held.get("parallel") == "model" else self.ipus // stages
            if sizes := self._micro_batches(replicas):
                replica_batch = self.batch // replicas
                ladders.append(Ladder(stages, replicas, replica_batch, sizes, recomputations))
            elif "stages" in self._listed and "micro_batch" not in self._listed:
                raise self._indivisible(f"stages={stages}")
        used = {size for ladder in ladders for size in ladder.micro_batches}
        if unused := [size for size in self._listed.get("micro_batch", []) if size not in used]:
            raise self._indivisible(f"micro_batch={unused[0]}")
        if not ladders:
            raise self._indivisible("any count of stages")
        return ladders

    def _stages(self) -> list[int]:
        possible = [count for count in _divisors(self.ipus) if count <= _MOST_STAGES]
        wanted = sorted(self._listed.get("stages", possible))
        if impossible := [count for count in wanted if count not in possible]:
            raise TileflowError(f"ipus={self.ipus} cannot be divided among stages={impossible[0]}")
        return wanted

    def _micro_batches(self, replicas: int) -> list[int]:
        replica_batch, left_over = divmod(self.batch, replicas)
        if left_over:
            return []
        possible = [x for x in _divisors(replica_batch) if replica_batch // x <= _MOST_ACCUMULATED]
        return [size for size in possible if size in self._listed.get("micro_batch", possible)]

    def _recomputations(self) -> list[Recompute]:
        wanted = self._listed.get("recompute", _RECOMPUTATIONS)
        if self._is_training:
            return [each for each in _RECOMPUTATIONS if each in wanted]
        if "recompute" in self._listed and wanted != [False]:
            raise TileflowError("recompute is a parameter of training, so add mode=train")
        return [False]

    def _indivisible(self, setting: str) -> TileflowError:
        return TileflowError(
            f"a batch of {self.batch:,} cannot be cut evenly with {setting} on ipus={self.ipus}: "
            "batch = micro_batch x accumulate x replicas, where replicas = ipus / stages and "
            f"accumulate is at most {_MOST_ACCUMULATED:,}"
        )


def _check_is_network(subject: Subject) -> None:
    for name in "batch", "stages", "accumulate":
        try:
            subject.spelling(name)
        except TileflowError:
            raise TileflowError(
                f"a search needs a network, such as transformer or an ONNX file, and "
                f"{subject.name} has no parameter {name!r}; sweep it instead"
            ) from None


def _listed(name: str, given: Any) -> list[Any]:
    """The values to which the user has narrowed one of the searched parameters."""
    is_several = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1
    values = [convert(name, value, _SEARCHED[name]) for value in (given if is_several else [given])]
    if not values:
        raise TileflowError(f"{name} lists no values")
    return list(dict.fromkeys(values))


def _held(subject: Subject, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that every option has."""
    spelt = {subject.spelling(k): v for k, v in parameters.items() if plain(k) not in _SEARCHED}
    if spelt.pop("accumulate", None) is not None:
        raise TileflowError(
            "a search works out accumulate from the batch; give micro_batch instead"
        )
    for name, value in spelt.items():
        if is_list(subject, name, value):
            raise TileflowError(
                f"a search holds {name} at one value; only stages, micro_batch and recompute can "
                "be lists"
            )
    held = {name: subject.value(name, value) for name, value in spelt.items()}
    if held.get("parallel") == "auto":
        raise TileflowError("a search must know its replicas, so give parallel=data or model")
    return held


def _samples(arrays: Mapping[str, Any]) -> int | None:
    """The length of the first input that has an axis. As in a run, the labels come first."""
    names = sorted(arrays, key=lambda name: name != "labels")
    given = (given_array(name, arrays[name]) for name in names if arrays[name] is not None)
    return next((len(array) for array in given if array.ndim), None)


def _divisors(number: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(number) + 1) if number % k == 0]
    return sorted({*small, *(number // k for k in small)})
