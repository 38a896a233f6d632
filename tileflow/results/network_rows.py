"""The rows of a summary that only networks and training have: the pipeline, and the loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from tileflow.compiler.chip_counts import CHIPS_IN_USE

PIPELINE = "pipeline"  # among a run's choices
MOST_BEGINNINGS = 7  # of stages, that are named


@dataclass(frozen=True)
class Pipeline:
    """How a network's step is divided among chips and micro-batches."""

    stages: int
    replicas: int
    accumulate: int
    batch: int | None
    beginnings: list[str]  # the scope at which each stage after the first begins
    recomputed: list[int]  # the segments of each stage, or nothing in inference

    @staticmethod
    def of(parameters: Mapping[str, Any], choices: Mapping[str, Any]) -> "Pipeline | None":
        """That of a run, from its attributes, or None if it is no network's."""
        if not {"workload", "stages", "accumulate", "recompute"} <= parameters.keys():
            return None
        parallel = choices.get("chips", parameters)["parallel"]  # which `auto` has chosen
        chips = choices.get(CHIPS_IN_USE, {}).get("used", parameters["ipus"])
        chosen = choices.get(PIPELINE, {})
        return Pipeline(
            stages=parameters["stages"],
            replicas=chips // parameters["stages"] if parallel == "data" else 1,
            accumulate=parameters["accumulate"],
            batch=parameters.get("batch"),
            beginnings=chosen.get("stages begin at", []),
            recomputed=chosen.get("recomputed segments", []),
        )

    def rows(self) -> list[tuple[str, str]]:
        """There are none if one chip takes the whole batch at once, and recomputes nothing."""
        if self.stages == self.replicas == self.accumulate == 1 and not any(self.recomputed):
            return []
        words = [counted(self.stages, "stage"), counted(self.replicas, "replica")]
        if self.batch:
            micro_batch = self.batch // (self.accumulate * self.replicas)
            words.append(f"micro-batch {micro_batch:,} x accumulate {self.accumulate:,}")
        if self.recomputed:
            words.append(self._recomputation())
        rows = [(PIPELINE, ", ".join(words))]
        return [*rows, ("", self._stage_beginnings())] if self.beginnings else rows

    def _recomputation(self) -> str:
        if not any(self.recomputed):
            return "nothing recomputed"
        words = f"{counted(sum(self.recomputed), 'segment')} recomputed"
        if len(self.recomputed) == 1:
            return words
        return f"{words} ({', '.join(map(str, self.recomputed))} by stage)"

    def _stage_beginnings(self) -> str:
        names = [scope or "(no scope)" for scope in self.beginnings]
        if len(names) > MOST_BEGINNINGS:
            names = [*names[: MOST_BEGINNINGS - 2], "...", names[-1]]
        words = f"later stages begin at {', '.join(names)}"
        is_returning = len(self.beginnings) == self.stages
        return f"{words} (back on the first chip)" if is_returning else words


def loss_rows(outputs: xr.DataTree, parameters: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The first and the last loss of a training run. A lazy output is not fetched for this."""
    is_training = "steps" in parameters and parameters.get("mode", "train") == "train"
    loss = outputs.data_vars.get("loss")
    if not is_training or loss is None or loss.ndim != 1 or loss.chunks or not loss.size:
        return []
    first, last = loss.values[[0, -1]]
    if loss.size == 1:
        return [("loss", f"{first:.4g}")]
    return [("loss", f"{first:.4g} at first, {last:.4g} at last")]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"
