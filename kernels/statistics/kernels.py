"""The kernels that reduce a tensor, or normalise it by what a reduction finds.

All of them work where `x` lives. Each tile first reduces what it holds, and only partial results
are exchanged, so the last bits of a sum depend on the tile mapping.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError
from tileflow.kernels.arguments import floating
from tileflow.kernels.reduction.axes import named_axes, with_kept_axes
from tileflow.kernels.reduction.operation import sum_type
from tileflow.kernels.statistics.operations import (
    BatchNorm,
    BatchStatisticsNorm,
    Function,
    Moments,
    Norm,
    Reduce,
    Softmax,
)
from tileflow.parameters import Count, Flag, Range, convert

Epsilon = Annotated[float, Range(0, float(np.finfo(np.float32).max))]


def reduce(
    graph: Graph,
    x: Tensor,
    function: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The `sum`, `mean`, `max`, `min` or `sum_of_squares` along some axes, by default all.

    Sums are kept in float32, and rounded once to `dtype`, by default that of `x`. In a maximum or
    a minimum, NaN loses to any number. With `keepdims`, the axes stay, with a size of 1.
    """
    dtype, axes = sum_type("reduce", x, dtype), named_axes(x, axis, "reduce")
    function, keepdims = (
        convert("function", function, Function),
        convert("keepdims", keepdims, Flag),
    )
    total: Tensor = graph.apply(Reduce(function, axes, dtype), x)
    return with_kept_axes(total, x, axes) if keepdims else total


def softmax(graph: Graph, x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)` divided by its sum along an axis. The maximum is subtracted first."""
    result: Tensor = graph.apply(Softmax(_one_axis("softmax", x, axis), is_log=False), x)
    return result.labelled_as(x)


def log_softmax(graph: Graph, x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    result: Tensor = graph.apply(Softmax(_one_axis("log_softmax", x, axis), is_log=True), x)
    return result.labelled_as(x)


def layer_norm(
    graph: Graph,
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, over the axes from `axis` on.

    `gamma` and `beta` are broadcast against `x`.
    """
    axes = tuple(range(_one_axis("layer_norm", x, axis), x.ndim))
    return _norm(graph, "layer_norm", x, gamma, beta, axes=axes, epsilon=epsilon).labelled_as(x)


def rms_norm(
    graph: Graph, x: Tensor, gamma: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * gamma`, over the axes from `axis` on."""
    axes = tuple(range(_one_axis("rms_norm", x, axis), x.ndim))
    return _norm(graph, "rms_norm", x, gamma, None, axes=axes, epsilon=epsilon).labelled_as(x)


def group_norm(
    graph: Graph,
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalise `x` [batch, ..., channels] within each sample and group of adjacent channels.

    `gamma` and `beta` have an entry for each channel.
    """
    _check_channels("group_norm", x, gamma=gamma, beta=beta)
    groups, channels = convert("groups", groups, Count), x.shape[-1]
    if channels % groups:
        raise TileflowError(f"the {channels} channels of {x!r} cannot form {groups} equal groups")
    grouped, gamma, beta = (
        None if each is None else each.reshape(*each.shape[:-1], groups, channels // groups)
        for each in (x, gamma, beta)
    )
    assert grouped is not None
    axes = *range(1, x.ndim - 1), x.ndim
    result = _norm(graph, "group_norm", grouped, gamma, beta, axes=axes, epsilon=epsilon)
    return result.reshape(x.shape).labelled_as(x)


def batch_norm(
    graph: Graph,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Batch norm for inference: `x` is [batch, ..., channels], and the others are [channels]."""
    floating("batch_norm", x, gamma, beta, mean, variance)
    _check_channels("batch_norm", x, gamma=gamma, beta=beta, mean=mean, variance=variance)
    operation = BatchNorm(convert("epsilon", epsilon, Epsilon))
    result: Tensor = graph.apply(operation, x, gamma, beta, mean, variance)
    return result.labelled_as(x)


def batch_statistics_norm(
    graph: Graph, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch norm for training: `x` [..., channels] is normalised by its own statistics.

    It returns the result, and the mean and the biased variance of each channel. Those two are
    float32, are meant for the running averages, and have no gradient.
    """
    floating("batch_statistics_norm", x, gamma, beta)
    _check_channels("batch_statistics_norm", x, gamma=gamma, beta=beta)
    named_axes(x, None, "normalise")
    operation = BatchStatisticsNorm(convert("epsilon", epsilon, Epsilon))
    moments: Tensor = graph.apply(Moments(), x)
    mean, variance = moments[0], moments[1]
    result: Tensor = graph.apply(operation, x, gamma, beta, mean, variance)
    return result.labelled_as(x), mean, variance


def _one_axis(name: str, x: Tensor, axis: int) -> int:
    floating(name, x)
    return named_axes(x, convert("axis", axis, int), "normalise")[0]


def _check_channels(name: str, x: Tensor, **parameters: Tensor | None) -> None:
    given = {role: each for role, each in parameters.items() if each is not None}
    floating(name, x, *given.values())
    if x.ndim < 2 or not x.shape[-1]:
        raise TileflowError(f"{name} needs a tensor of [batch, ..., channels], not {x!r}")
    for role, each in given.items():
        if each.shape != x.shape[-1:]:
            raise TileflowError(f"{role} needs an entry for each channel of {x!r}, not {each!r}")


def _norm(
    graph: Graph,
    name: str,
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    axes: tuple[int, ...],
    epsilon: float,
) -> Tensor:
    parameters = [each for each in (gamma, beta) if each is not None]
    floating(name, x, *parameters)
    for each in parameters:
        pairs = zip(each.shape[::-1], x.shape[::-1], strict=False)
        if each.ndim > x.ndim or any(size not in (1, full) for size, full in pairs):
            raise TileflowError(f"{name} cannot broadcast {each!r} to the shape of {x!r}")
    operation = Norm(
        kind=name.replace("_", " "),
        axes=named_axes(x, axes, "normalise"),
        epsilon=convert("epsilon", epsilon, Epsilon),
        is_centred=name != "rms_norm",
        has_gamma=gamma is not None,
        has_beta=beta is not None,
    )
    result: Tensor = graph.apply(operation, x, *parameters)
    return result
