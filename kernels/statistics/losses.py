"""The losses that networks are trained on. Each is a float32 scalar, as PyTorch defines it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor, TileflowError
from tileflow.kernels.arguments import check_same_shape, check_tensors, floating
from tileflow.kernels.elementwise import kernels as elementwise
from tileflow.kernels.statistics.kernels import reduce
from tileflow.kernels.statistics.labels import IGNORED, LABEL_LOSS, LOGIT_GRADIENT, one_hot
from tileflow.kernels.statistics.operations import FLOAT32, LogSumExp


def mean_squared_error(graph: Graph, x: Tensor, target: Tensor) -> Tensor:
    """The mean of `(x - target) ** 2` over all elements. The two have one shape and type."""
    floating("mean_squared_error", x, target)
    check_same_shape(x, target)
    total = reduce(graph, elementwise.subtract(graph, x, target), "sum_of_squares", dtype=FLOAT32)
    return elementwise.divide(graph, total, x.size)


def cross_entropy(
    graph: Graph, logits: Tensor, labels: Tensor, *, count: Tensor | None = None
) -> Tensor:
    """The mean of `-log_softmax(logits)[label]`, for logits [..., classes] and int32 labels [...].

    Positions with the label -100 are ignored, and do not count towards the mean. Any other label
    that is not a class is an error at run time. A one-element float32 `count` divides the sum in
    the place of the number of labels, which lets several parts of a batch share one divisor.
    """
    floating("cross_entropy", logits)
    check_tensors("cross_entropy", labels)
    if labels.dtype != np.int32:
        raise TileflowError(f"cross_entropy needs labels of int32, not {labels!r}")
    if not logits.ndim or not logits.size or labels.shape != logits.shape[:-1]:
        raise TileflowError(
            "cross_entropy needs logits [..., classes] that are not empty, and labels [...], not "
            f"{logits!r} and {labels!r}"
        )
    logits, labels = logits.reshape(-1, logits.shape[-1]), labels.reshape(-1)
    total = graph.apply(CrossEntropy(), logits, labels, graph.apply(LogSumExp(), logits))
    if count is None:
        is_counted = elementwise.not_equal(graph, labels, IGNORED)
        count = reduce(graph, elementwise.cast(graph, is_counted, FLOAT32), "sum")
    return elementwise.divide(graph, total, count)


@dataclass(frozen=True)
class CrossEntropy(Operation):
    """The sum of the losses of logits [positions, classes], given their labels and `LogSumExp`."""

    def result(self, logits: Tensor, labels: Tensor, log_sums: Tensor) -> Result:
        return Result(self.name, (), FLOAT32)

    def reference(self, logits: np.ndarray, labels: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
        is_label = one_hot(labels, logits.shape[1])
        return np.asarray((log_sums[:, None] - logits)[is_label].sum())

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        """That of the logits includes their effect through the sums, so those get none."""
        found = backward.graph.apply(CrossEntropyGradient(), *backward.operands, backward.grad)
        return [found, None, None]

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> Tensor:
        tile, fields = _on_tiles_of_logits(*operands)
        partials = graph.tensor("partial loss", len(tile), FLOAT32)
        out = partials.boxes(np.arange(len(tile))[:, None], [1])
        graph.map(out, tile)
        with graph.compute_set(self.name) as step:
            step.add(LABEL_LOSS, tile, out=out, **fields)
        return reduce(graph, partials, "sum")


@dataclass(frozen=True)
class CrossEntropyGradient(Operation):
    """`(softmax - one hot) * scale`, in one pass. The scale follows `CrossEntropy`'s operands."""

    def result(self, logits: Tensor, *others: Tensor) -> Result:
        return Result(self.name, logits.shape, logits.dtype)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        logits, labels, log_sums, scale = arrays
        errors = np.exp(logits - log_sums[:, None]) - one_hot(labels, logits.shape[1])
        return np.where(labels[:, None] == IGNORED, 0, errors * scale)

    def replication(self, chips: int, *operands: Tensor) -> Replication:
        return Replication(is_cut=(True, True, True, False))

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> Tensor:
        logits, labels, log_sums, scale = operands
        tile, fields = _on_tiles_of_logits(logits, labels, log_sums)
        out: Tensor = graph.clone(self.name, logits)
        _, start, shape = logits.homes()
        with graph.compute_set(self.name) as step:
            step.add(LOGIT_GRADIENT, tile, out=out.boxes(start, shape), scale=scale, **fields)
        return out


def _on_tiles_of_logits(
    logits: Tensor, labels: Tensor, log_sums: Tensor
) -> tuple[np.ndarray, dict[str, Any]]:
    """The tiles and the fields of a vertex for each box of the logits."""
    tile, start, shape = logits.homes()
    return tile, {
        "logits": logits.boxes(start, shape),
        "labels": labels.boxes(start[:, :1], shape[:, :1]),
        "log_sums": log_sums.boxes(start[:, :1], shape[:, :1]),
        "first_class": start[:, 1],
        "classes": logits.shape[1],
    }
