"""The labels that a network is trained on, and the loss against them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Generated, Tensor, TileflowError, kernels
from tileflow.columns import starts
from tileflow.graph.host_work import Preparation
from tileflow.kernels.statistics.labels import IGNORED
from tileflow.models import inputs
from tileflow.models.networks import Network


def add_loss(network: Network, labels: Any) -> Tensor:
    """One micro-batch's loss. The mean of these over a step is the loss of the whole batch."""
    graph, y = network.graph, next(iter(network.graph.outputs.values()))
    if y.dtype.kind != "f" or not y.ndim:
        raise TileflowError(f"the loss is of the first output, so it must be floats, not {y!r}")
    is_squared = network.options.loss == "mse"
    shape = y.shape if is_squared else y.shape[:-1]
    labels = None if labels is None else inputs.given_array("labels", labels)
    if not shape or (labels is not None and (labels.shape[1:] != shape[1:] or not labels.ndim)):
        raise TileflowError(
            f"for loss={network.options.loss} of an output {list(y.shape)}, labels must be "
            f"{['samples', *shape[1:]]}, not {None if labels is None else list(labels.shape)}"
        )
    if is_squared:
        return kernels.mean_squared_error(graph, y, network.input("labels", labels, shape, y.dtype))
    if labels is not None:
        _check_labels(labels, classes=y.shape[-1])
    wanted = network.input("labels", labels, shape, np.int32, classes=y.shape[-1])
    count = _stream_of_counts(network, labels, shape) if network.micro_batches > 1 else None
    return kernels.cross_entropy(graph, y, wanted, count=count)


def _check_labels(labels: np.ndarray, classes: int) -> None:
    if (outside := ((labels < 0) | (labels >= classes)) & (labels != IGNORED)).any():
        raise TileflowError(
            f"labels must be 0 to {classes - 1:,}, or {IGNORED} for none, not {labels[outside][0]}"
        )


def _stream_of_counts(
    network: Network, labels: np.ndarray | None, shape: tuple[int, ...]
) -> Tensor:
    """Micro-batches may have unequal numbers of labels, so the host sends each the step's mean."""
    options = network.options
    counts = _LabelCounts(options.steps, options.accumulate, network.micro_batches, shape[0])
    values = counts.of(np.zeros(shape) if labels is None else labels)["count"]
    tensor = network.graph.stream("label count", values)
    network.graph.preparations.append(
        Preparation(counts.of, {"labels": None}, {"count": tensor.name})
    )
    return tensor


@dataclass(frozen=True)
class _LabelCounts:
    """For each turn, the labels that count in its step, divided by the step's micro-batches."""

    steps: int
    accumulate: int
    micro_batches: int  # of a step, on all replicas
    micro_batch: int

    def of(self, labels: Any) -> dict[str, Generated]:
        is_counted = inputs.given_array("labels", labels) != IGNORED
        by_sample = is_counted.sum(axis=tuple(range(1, is_counted.ndim)))
        in_turns = partial(self._in_turns, starts(by_sample))
        return {"count": Generated((self.steps * self.accumulate,), np.float32, in_turns)}

    def _in_turns(self, before_sample: np.ndarray, turn: np.ndarray) -> np.ndarray:
        def before(position: np.ndarray) -> np.ndarray:
            """The samples start again when they run out."""
            rounds, sample = np.divmod(position, len(before_sample) - 1)
            return np.asarray(rounds * before_sample[-1] + before_sample[sample])

        batch = self.micro_batch * self.micro_batches
        first = turn // self.accumulate * batch
        return np.asarray((before(first + batch) - before(first)) / self.micro_batches)
