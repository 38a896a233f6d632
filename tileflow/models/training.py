"""A network's training: for each step, its micro-batches' gradients and then one update."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tileflow import Generated, Graph, Labelled, Tensor, TileflowError, kernels
from tileflow.kernels.logs import add_to_log
from tileflow.models import inputs
from tileflow.models.networks import Network, TrainedWeight
from tileflow.models.optimisers import OPTIMISERS, add_scaled, zeros_beside

IGNORED_LABEL = -100
TRAINED = "trained."  # before a weight's name, as an output


def train(network: Network, forward: Callable[[], dict[str, Any]], labels: Any) -> dict[str, Any]:
    """Add the training of what `forward` adds to the network, and return what that returns."""
    graph, options = network.graph, network.options
    losses = graph.input("losses", Generated((options.steps,), np.float32, np.zeros_like))
    with graph.repeat(options.steps):
        with graph.repeat(options.accumulate) if options.accumulate > 1 else nullcontext():
            derived = forward()
            with graph.scope("loss"):
                loss = _loss(network, labels)
                add_to_log(graph, losses, loss, every=options.accumulate)
            gradients = _gradients(network, loss)
        with graph.scope("update"):
            _update(network, gradients)
    graph.output("loss", losses.labelled(["step"], {"step": np.arange(options.steps)}))
    if options.keep_weights:
        for weight in network.trained:
            _output_weight(graph, weight)
    return derived


def _loss(network: Network, labels: Any) -> Tensor:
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
    if labels is None:
        wanted = network.input("labels", None, shape, np.int32, limit=y.shape[-1])
    else:
        _check_labels(labels, classes=y.shape[-1])
        wanted = network.input("labels", labels, shape, np.int32)
    return kernels.cross_entropy(graph, y, wanted)


def _check_labels(labels: np.ndarray, classes: int) -> None:
    if (outside := ((labels < 0) | (labels >= classes)) & (labels != IGNORED_LABEL)).any():
        raise TileflowError(
            f"labels must be 0 to {classes - 1:,}, or {IGNORED_LABEL} for none, "
            f"not {labels[outside][0]}"
        )


@dataclass(frozen=True)
class _Gradient:
    weight: TrainedWeight
    values: Tensor  # times the loss scale
    is_accumulator: bool


def _gradients(network: Network, loss: Tensor) -> list[_Gradient]:
    """Of the step so far, for each weight that gradients change."""
    graph, options = network.graph, network.options
    weights = [each for each in network.trained if not each.is_statistic]
    if not weights:
        raise TileflowError("the network has no weights to train")
    scale = np.array(options.loss_scale / options.accumulate, np.float32)
    seed = graph.input("loss scale", scale, resident=True)
    found = graph.gradients(loss, [each.tensor for each in weights], seed)
    if options.accumulate == 1:
        return [_Gradient(w, each, False) for w, each in zip(weights, found, strict=True)]
    gradients = []
    with graph.scope("accumulate"):
        for weight, gradient in zip(weights, found, strict=True):
            dtype = options.accumulators or weight.tensor.dtype
            total = zeros_beside(graph, weight.tensor, "accumulator", dtype)
            add_scaled(graph, total, gradient)
            gradients.append(_Gradient(weight, total, True))
    return gradients


def _update(network: Network, gradients: list[_Gradient]) -> None:
    optimiser = OPTIMISERS[network.options.optimizer](network.graph, network.options)
    for gradient in gradients:
        optimiser.update(gradient.weight.tensor, gradient.values)
        if gradient.is_accumulator:
            kernels.fill(network.graph, gradient.values, 0)


def _output_weight(graph: Graph, weight: TrainedWeight) -> None:
    name = TRAINED + weight.name.replace("/", ".")
    graph.host_output(name, partial(_as_in_the_model, name, weight.restore), weight.tensor)


def _as_in_the_model(name: str, restore: Callable[..., np.ndarray], held: np.ndarray) -> Labelled:
    values = restore(held)
    return Labelled(values, [f"{name}_dim_{axis}" for axis in range(values.ndim)])
