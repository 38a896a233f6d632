"""The gradients of reductions, softmax and the norms. Each lies where the forward operand does."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tileflow import Backward, Graph, Tensor, kernels
from tileflow.kernels.elementwise.gradients import broadcast_axes, repeated_over, summed_to
from tileflow.kernels.gradient_tensors import copied_beside
from tileflow.kernels.reduction.axes import with_kept_axes
from tileflow.kernels.statistics.joint import (
    InverseRoot,
    JointSums,
    Whitening,
    term_count,
    unstacked,
)

if TYPE_CHECKING:
    from tileflow.kernels.statistics.operations import Norm


def of_reduce(function: str, axes: tuple[int, ...], backward: Backward) -> list[Tensor]:
    graph, (x,) = backward.graph, backward.operands
    grad = with_kept_axes(backward.grad, x, axes)
    if function == "sum":
        return [repeated_over(graph, grad, x)]
    if function == "mean":
        count = term_count(x, axes)
        return [repeated_over(graph, kernels.cast(graph, grad, np.float32) * (1 / count), x)]
    if function == "sum_of_squares":
        return [x * kernels.cast(graph, grad * 2, x.dtype)]

    extreme = backward.result
    if extreme.dtype != x.dtype:  # once rounded, it may equal none of the terms
        extreme = kernels.reduce(graph, x, function, axes)
    is_extreme = kernels.equal(graph, x, with_kept_axes(extreme, x, axes))
    winners = kernels.cast(graph, is_extreme, x.dtype)
    ties = kernels.reduce(graph, winners, "sum", axes, keepdims=True, dtype=np.float32)
    winners *= kernels.cast(graph, kernels.cast(graph, grad, np.float32) / ties, x.dtype)
    return [winners]


def of_softmax(axis: int, is_log: bool, backward: Backward) -> list[Tensor]:
    graph, y, grad = backward.graph, backward.result, backward.grad
    if is_log:
        probabilities = kernels.exp(graph, y)
        probabilities *= -kernels.reduce(graph, grad, "sum", axis, keepdims=True)
        return [kernels.add(graph, probabilities, grad, in_place=True)]
    weighted = y * grad
    weighted -= y * kernels.reduce(graph, weighted, "sum", axis, keepdims=True)
    return [weighted]


def of_norm(norm: "Norm", backward: Backward) -> list[Tensor | None]:
    """As PopART does, it whitens x again, so that only x need be kept."""
    graph, (x, *parameters), wanted = backward.graph, backward.operands, backward.wanted
    if not x.size:
        return [None] * len(wanted)
    whitening = graph.apply(Whitening(norm.axes, norm.epsilon, norm.is_centred), x)
    *mean, factor = unstacked(whitening, norm.axes)
    whitened = _whitened(x, mean[0], factor) if mean else x * factor
    grad = copied_beside(graph, backward.grad, x)
    product = whitened * grad
    terms = [product] * norm.has_gamma + [grad] * norm.has_beta
    of_parameters = _of_parameters(graph, terms, parameters, wanted[1:])
    if not wanted[0]:
        return [None, *of_parameters]

    # A parameter that is as large as x has its terms for its gradient, so those must stay.
    is_spare = all(each.size < x.size for each in parameters)
    if norm.has_gamma:
        product = kernels.multiply(graph, product, parameters[0], in_place=is_spare)
        grad = kernels.multiply(graph, grad, parameters[0], in_place=is_spare)
    averaging = JointSums(norm.axes, x.dtype, scale=-1 / term_count(x, norm.axes))
    sources = [product, grad] if norm.is_centred else [product]
    negated_means = unstacked(graph.apply(averaging, *sources), norm.axes)
    return [_unwhitened(whitened, grad, negated_means, factor), *of_parameters]


def _of_parameters(
    graph: Graph, terms: list[Tensor], parameters: list[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of gamma and beta. If they are alike, one reduction finds both."""
    if len(parameters) == 2 and all(wanted) and parameters[0].shape == parameters[1].shape:
        shape, dtype = parameters[0].shape, parameters[0].dtype
        if axes := broadcast_axes(terms[0], parameters[0]):
            sums = graph.apply(JointSums(axes, dtype), *terms)
            return [each.reshape(shape) for each in unstacked(sums, axes)]
    return [
        summed_to(graph, its_terms, parameter) if is_wanted else None
        for its_terms, parameter, is_wanted in zip(terms, parameters, wanted, strict=True)
    ]


def of_batch_norm(epsilon: float, backward: Backward) -> list[Tensor | None]:
    """For inference, where the mean and the variance are operands like any other."""
    graph, grad, (x, gamma, beta, mean, variance) = backward.graph, backward.grad, backward.operands
    wants_x, wants_gamma, wants_beta, wants_mean, wants_variance = backward.wanted
    inverse = graph.apply(InverseRoot(epsilon, x.dtype), variance)
    factor = inverse * gamma
    if wants_beta or wants_mean:
        of_beta = summed_to(graph, grad, beta)
    if wants_gamma or wants_variance:
        of_gamma = summed_to(graph, _whitened(x, mean, inverse) * grad, gamma)
    return [
        grad * factor if wants_x else None,
        of_gamma if wants_gamma else None,
        of_beta if wants_beta else None,
        -(of_beta * factor) if wants_mean else None,
        of_gamma * factor * inverse * -0.5 if wants_variance else None,
    ]


def of_batch_statistics_norm(epsilon: float, backward: Backward) -> list[Tensor | None]:
    """The gradient of x includes its effect through the statistics, so they get none."""
    graph, grad, (x, gamma, _, mean, variance) = backward.graph, backward.grad, backward.operands
    wants_x, wants_gamma, wants_beta, _, _ = backward.wanted
    inverse = graph.apply(InverseRoot(epsilon, x.dtype), variance)
    whitened = _whitened(x, _as_type(graph, mean, x.dtype), inverse)
    summing = JointSums(tuple(range(x.ndim - 1)), np.dtype(np.float32))
    sums = graph.apply(summing, whitened * grad, grad).reshape(2, -1)  # for gamma, and for beta
    grad_x = None
    if wants_x:
        share = x.shape[-1] / x.size  # that one term has in its channel's mean
        negated_means = _as_type(graph, sums * -share, x.dtype)
        grad_x = _unwhitened(whitened, grad, [negated_means[0], negated_means[1]], inverse * gamma)
    if wants_gamma or wants_beta:
        sums = _as_type(graph, sums, x.dtype)
    return [grad_x, sums[0] if wants_gamma else None, sums[1] if wants_beta else None, None, None]


def _as_type(graph: Graph, x: Tensor, dtype: np.dtype) -> Tensor:
    return x if x.dtype == dtype else kernels.cast(graph, x, dtype)


def _whitened(x: Tensor, mean: Tensor, inverse_deviation: Tensor) -> Tensor:
    centred = x - mean
    centred *= inverse_deviation
    return centred


def _unwhitened(
    whitened: Tensor, grad: Tensor, negated_means: list[Tensor], factor: Tensor
) -> Tensor:
    """The gradient of x, which takes the place of `whitened`.

    The means are those of `whitened * grad` and, if the norm is centred, of `grad`.
    """
    whitened *= negated_means[0]
    whitened += grad
    for offset in negated_means[1:]:
        whitened += offset
    whitened *= factor
    return whitened
