"""The gradients of reductions, softmax and the norms. Each lies where the forward operand does."""

import math

import numpy as np

from tileflow import Backward, Graph, Tensor, kernels
from tileflow.kernels.elementwise.gradients import repeated_over, summed_to
from tileflow.kernels.gradient_tensors import copied_beside
from tileflow.kernels.reduction.axes import with_kept_axes
from tileflow.kernels.statistics import operations


def of_reduce(function: str, axes: tuple[int, ...], backward: Backward) -> list[Tensor]:
    graph, (x,) = backward.graph, backward.operands
    grad = with_kept_axes(backward.grad, x, axes)
    if function == "sum":
        return [repeated_over(graph, grad, x)]
    if function == "mean":
        count = math.prod(x.shape[axis] for axis in axes)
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


def of_norm(norm: "operations.Norm", backward: Backward) -> list[Tensor | None]:
    """As PopART does, it whitens x again, so that only x need be kept."""
    graph, (x, *parameters), wanted = backward.graph, backward.operands, backward.wanted
    found: list[Tensor | None] = [None] * len(wanted)
    if not x.size:
        return found
    if norm.has_beta and wanted[-1]:
        found[-1] = summed_to(graph, backward.grad, parameters[-1])
    wants_gamma = norm.has_gamma and wanted[1]
    if not (wanted[0] or wants_gamma):
        return found

    def mean(terms: Tensor) -> Tensor:
        return kernels.reduce(graph, terms, "mean", norm.axes, keepdims=True)

    centred = x - mean(x) if norm.is_centred else x
    factor = graph.apply(operations.InverseDeviation(norm.axes, norm.epsilon), centred)
    whitened = kernels.multiply(graph, centred, factor, in_place=norm.is_centred)
    grad = copied_beside(graph, backward.grad, x)
    product = whitened * grad
    if wants_gamma:
        found[1] = summed_to(graph, product, parameters[0])
    if wanted[0]:
        if norm.has_gamma:
            grad *= parameters[0]
            is_spare = parameters[0].size < x.size  # or else it is the gradient of gamma
            product = kernels.multiply(graph, product, parameters[0], in_place=is_spare)
        whitened *= mean(product)
        if norm.is_centred:
            grad -= mean(grad)
        grad -= whitened
        found[0] = kernels.multiply(graph, grad, factor, in_place=True)
    return found


def of_batch_norm(epsilon: float, backward: Backward) -> list[Tensor | None]:
    """For inference, where the mean and the variance are operands like any other."""
    graph, grad, (x, gamma, beta, mean, variance) = backward.graph, backward.grad, backward.operands
    wants_x, wants_gamma, wants_beta, wants_mean, wants_variance = backward.wanted
    inverse = _inverse_root(graph, variance, epsilon, x.dtype)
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
    inverse = _inverse_root(graph, variance, epsilon, x.dtype)
    whitened = _whitened(x, kernels.cast(graph, mean, x.dtype), inverse)
    of_gamma, of_beta = (
        kernels.reduce(graph, terms, "sum", tuple(range(x.ndim - 1)), dtype=np.float32)
        for terms in (whitened * grad, grad)
    )
    if wants_x:
        share = x.shape[-1] / x.size  # that one term has in its channel's mean
        whitened *= kernels.cast(graph, of_gamma * -share, x.dtype)
        whitened += grad
        whitened -= kernels.cast(graph, of_beta * share, x.dtype)
        whitened *= inverse * gamma
    return [
        whitened if wants_x else None,
        kernels.cast(graph, of_gamma, x.dtype) if wants_gamma else None,
        kernels.cast(graph, of_beta, x.dtype) if wants_beta else None,
        None,
        None,
    ]


def _inverse_root(graph: Graph, variance: Tensor, epsilon: float, dtype: np.dtype) -> Tensor:
    widened = kernels.cast(graph, variance, np.float32)
    return kernels.cast(graph, kernels.rsqrt(graph, widened + epsilon), dtype)


def _whitened(x: Tensor, mean: Tensor, inverse_deviation: Tensor) -> Tensor:
    centred = x - mean
    centred *= inverse_deviation
    return centred
