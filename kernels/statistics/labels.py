"""The codelets of cross-entropy, which compare logits with labels and need no one-hot tensor.

A vertex has a box `logits` of [positions, classes] that begins at `first_class`. For each of its
positions, it has one of the `labels`, and one of the `log_sums` over all the classes. Both codelets
work in float32, and their slots are estimates.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tileflow import Codelet, Cost, TileflowError, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.counted import FLOAT, HALF
from tileflow.kernels.elementwise.operands import LANES
from tileflow.kernels.elementwise.rounding import PlainRounding, Rounding, SimdRounding
from tileflow.kernels.vectors import dealt
from tileflow.numerics import WORKERS

IGNORED = -100  # PyTorch's label for a position that does not count

START_SLOTS = 30
POSITION_SLOTS = 12  # to load a label, test it, and read or change the element that it names
# For four elements, by the bytes of one: 12 to exponentiate, 4 to subtract and to scale, and for
# halves 3 to convert.
GRADIENT_SLOTS = {HALF: 19, FLOAT: 16}


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """Whether each class is the label, as [positions, classes]."""
    _check(labels, classes)
    return np.asarray(labels[:, None] == np.arange(classes))


def _check(labels: np.ndarray, classes: int) -> None:
    is_outside = (labels != IGNORED) & ((labels < 0) | (labels >= classes))
    if is_outside.any():
        raise TileflowError(
            f"the label {int(labels[is_outside][0])} is out of range for {classes} classes, and is "
            f"not {IGNORED}, which would be ignored"
        )


def _arrays(vertices: Vertices, vertex: int, *names: str) -> list[np.ndarray]:
    return [vertices[name].arrays(vertex)[0] for name in names]


def _labelled(vertices: Vertices, vertex: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of those of a vertex's logits that a label names."""
    logits, labels = _arrays(vertices, vertex, "logits", "labels")
    _check(labels, vertices["classes"][vertex])
    column = labels - vertices["first_class"][vertex]
    rows = np.flatnonzero((column >= 0) & (column < logits.shape[1]))
    return rows, column[rows]


def _add_losses(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        logits, log_sums, out = _arrays(vertices, vertex, "logits", "log_sums", "out")
        rows, columns = _labelled(vertices, vertex)
        with np.errstate(all="ignore"):
            losses = log_sums[rows] - numerics.operand(logits[rows, columns])
            out[...] = numerics.to_float(np.cumsum(losses)[-1:]) if len(rows) else 0


def _loss_cost(vertices: Vertices) -> Cost:
    positions = vertices["labels"].sizes()
    slots = START_SLOTS + POSITION_SLOTS * dealt(positions)
    return Cost(slots[:, None], busy_workers=np.minimum(positions, WORKERS))


def _plain_rounding(vertices: Vertices, vertex: int, out: np.ndarray) -> Rounding:
    return PlainRounding(out.dtype, vertices.workers[vertices.worker[vertex] :][:WORKERS])


def _simd_rounding(vertices: Vertices, vertex: int, out: np.ndarray) -> Rounding:
    first_worker = np.array([vertices.worker[vertex]], np.int64)
    return SimdRounding(out.dtype, np.array([0, out.size]), first_worker, vertices.workers)


def _write_gradient(rounding: Callable[..., Rounding], vertices: Vertices) -> None:
    """Only the scaled result is rounded, so a probability too small for a half is not lost."""
    for vertex in range(len(vertices)):
        names = "logits", "labels", "log_sums", "scale", "out"
        logits, labels, log_sums, scale, out = _arrays(vertices, vertex, *names)
        rounded = rounding(vertices, vertex, out)
        with np.errstate(all="ignore"):
            shifted = rounded.operand(logits.ravel()).reshape(logits.shape) - log_sums[:, None]
            errors = numerics.transcendental("exp", shifted, np.float32)
            errors[_labelled(vertices, vertex)] -= 1
            errors *= scale.item()
            errors[labels == IGNORED] = 0
            out[...] = rounded.stored(rounded(errors.ravel())).reshape(out.shape)


def _gradient_cost(vertices: Vertices) -> Cost:
    """The workers share the rows, or the vectors of each row, whichever is quicker."""
    logits = vertices["logits"]
    positions, vectors = logits.shape[:, 0], ceil_div(logits.shape[:, 1], LANES)
    per_vector = GRADIENT_SLOTS[logits.data.itemsize]
    by_rows = dealt(positions) * (POSITION_SLOTS + per_vector * vectors)[:, None]
    by_vectors = positions[:, None] * (POSITION_SLOTS + per_vector * dealt(vectors))
    slots = np.where(by_rows[:, :1] <= by_vectors[:, :1], by_rows, by_vectors)
    return Cost(START_SLOTS + slots[:, None], flops=3 * logits.sizes())


LABEL_LOSS = Codelet(
    "LabelLoss",
    _add_losses,
    _loss_cost,
    writes=("out",),
    any_order=("logits",),
    reference=_add_losses,
)
LOGIT_GRADIENT = Codelet(
    "LogitGradient",
    partial(_write_gradient, _simd_rounding),
    _gradient_cost,
    writes=("out",),
    any_order=("logits", "out"),
    reference=partial(_write_gradient, _plain_rounding),
)
