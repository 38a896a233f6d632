"""A network's training: for each step, its micro-batches' gradients and then one update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tileflow import Graph, Labelled, Tensor, TileflowError
from tileflow.compiler.gradients import add_gradients
from tileflow.compiler.pipelines.passes import Passes
from tileflow.graph.mappings import Variable
from tileflow.graph.tensors import tensor_of
from tileflow.kernels.logs import add_to_log
from tileflow.models.batches import join_outputs, loop_over_micro_batches
from tileflow.models.labels import add_loss
from tileflow.models.networks import Network, TrainedWeight
from tileflow.models.optimisers import OPTIMISERS, add_scaled, zeros_beside
from tileflow.models.updates import Accumulated, update

TRAINED = "trained."  # before a weight's name, as an output


def train(network: Network, forward: Callable[[], dict[str, Any]], labels: Any) -> dict[str, Any]:
    """Add the training of what `forward` adds to the network, and return what that returns."""
    graph, options = network.graph, network.options
    losses = graph.zeros("losses", options.steps, np.float32)
    with graph.repeat(options.steps):
        with graph.captured() as statements, graph.on(network.stage_chips[0]):
            derived = forward()
            with graph.scope("loss"):
                loss = add_loss(network, labels)
                add_to_log(graph, losses, loss, every=options.accumulate)
            if not options.keep_outputs:
                graph.outputs.clear()
            forward_count = len(statements)
            weights = _accumulate_gradients(network, loss)
        state = {each.weight.variable: _state_bytes(network, each.weight) for each in weights}
        passes = Passes(statements[:forward_count], statements[forward_count:], state)
        loop_over_micro_batches(network, passes)
        with graph.scope("update"):
            update(graph, options, weights)
    join_outputs(network, derived["batch"], {})
    graph.host_output("loss", _mean_loss, graph.replicas.stacked(losses))
    if options.keep_weights:
        for weight in network.trained:
            _output_weight(graph, weight)
    return derived


def _mean_loss(by_replica: np.ndarray) -> Labelled:
    losses = np.asarray(by_replica).mean(axis=0)
    return Labelled(losses, ["step"], {"step": ("step", np.arange(len(losses)))})


def _accumulate_gradients(network: Network, loss: Tensor) -> list[Accumulated]:
    """Add the backward pass. Each use of a weight adds to its accumulator as soon as it can."""
    graph, options = network.graph, network.options
    weights = [each.tensor for each in network.trained if not each.is_statistic]
    totals: dict[Variable, Tensor] = {}

    def accumulate(view: Tensor, gradient: Tensor) -> None:
        if view.variable not in totals:
            weight, dtype = tensor_of(view.variable), options.accumulators or view.dtype
            totals[view.variable] = zeros_beside(graph, weight, "accumulator", dtype)
        total = Tensor(totals[view.variable].variable, view.shape, view.strides, view.offset)
        with graph.scope("accumulate"):
            add_scaled(graph, total, gradient)

    scale = options.loss_scale / (options.accumulate * graph.replicas.count)
    seed = graph.input("loss scale", np.array(scale, np.float32), resident=True)
    add_gradients(graph, loss, weights, seed, accumulate)
    if not totals:
        raise TileflowError("the network has no weights to train")
    return [Accumulated(w, totals[w.variable]) for w in weights if w.variable in totals]


def _state_bytes(network: Network, weight: Tensor) -> int:
    """What one replica's optimiser keeps for a weight."""
    each = OPTIMISERS[network.options.optimizer].state_bytes(network.options)
    return weight.size * each // network.graph.replicas.count


def _output_weight(graph: Graph, weight: TrainedWeight) -> None:
    name = TRAINED + weight.name.replace("/", ".")
    if name in graph.host_outputs:
        raise TileflowError(
            f"{weight.name!r} has several uses that density prunes differently, so it is trained "
            "as several weights, and keep_weights cannot give it back as one"
        )
    graph.host_output(name, partial(_as_in_the_model, name, weight.restore), weight.tensor)


def _as_in_the_model(name: str, restore: Callable[..., np.ndarray], held: np.ndarray) -> Labelled:
    values = restore(held)
    return Labelled(values, [f"{name}_dim_{axis}" for axis in range(values.ndim)])
