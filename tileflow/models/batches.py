"""A network's batch, cut among replicas and into micro-batches, and its outputs joined again.

The samples of a batch are in the order [micro-batch, replica, sample].
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tileflow import Graph, Labelled, Tensor
from tileflow.compiler.pipelines.balancing import Line
from tileflow.compiler.pipelines.building import add_micro_batches
from tileflow.compiler.pipelines.moves import Stash
from tileflow.compiler.pipelines.passes import Passes
from tileflow.graph.tensors import is_whole, tensor_of
from tileflow.models.networks import Network


def infer(network: Network, forward: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Add what `forward` adds, for each micro-batch, and return what that returns."""
    graph, options = network.graph, network.options
    if options.stages == options.accumulate == 1 and not options.split:
        derived, rings = forward(), {}
    else:
        with graph.captured() as statements, graph.on(network.stage_chips[0]):
            derived = forward()
            rings = _collect_outputs(network) if options.accumulate > 1 else {}
        loop_over_micro_batches(network, Passes(statements, [], {}))
    join_outputs(network, derived["batch"], rings)
    return derived


def loop_over_micro_batches(network: Network, passes: Passes) -> None:
    graph, options = network.graph, network.options
    line = Line(graph.target, network.stage_chips, options.accumulate, options.recompute)
    split = [scope.strip() for scope in (options.split or "").split("+") if scope.strip()]
    if chosen := add_micro_batches(graph, passes, line, split):
        graph.record("pipeline", **chosen)


def _collect_outputs(network: Network) -> dict[str, Tensor]:
    """Each output of all the micro-batches, which stay on the tiles until the end."""
    graph, rings = network.graph, {}
    for name, output in graph.outputs.items():
        with graph.scope("outputs"):
            whole = output if is_whole(output) else _packed(graph, output)
            shape = network.options.accumulate, *whole.variable.shape
            ring = graph.zeros(f"{name} (all)", shape, output.dtype)
            graph.apply(Stash(), ring, tensor_of(whole.variable))
        rings[name] = ring.reshape(shape[0], *output.shape)
    return rings


def _packed(graph: Graph, view: Tensor) -> Tensor:
    whole = graph.clone(view.name, view)
    graph.copy(view, whole, method="plain")
    return whole


def join_outputs(network: Network, micro_batch: int | None, rings: dict[str, Tensor]) -> None:
    """Let the host join each output's parts: those of the replicas, and of a ring's entries."""
    graph = network.graph
    if graph.replicas.count == 1 and not rings:
        return
    for name, output in list(graph.outputs.items()):
        del graph.outputs[name]
        parts = graph.replicas.stacked(rings.get(name, output[None])).transpose(
            1, 0, *range(2, output.ndim + 2)
        )
        dims = output.dims or [f"{name}_dim_{axis}" for axis in range(output.ndim)]
        axis = _batch_axis(output, network.batch_name, micro_batch)
        if axis is None:
            dims = ["micro_batch", *dims]
        graph.host_output(name, partial(_joined, Labelled(None, dims), axis), parts)


def _batch_axis(output: Tensor, name: str | None, micro_batch: int | None) -> int | None:
    """The axis with the batch's name, or else the first if it can hold the samples."""
    if output.dims and name in output.dims:
        return output.dims.index(name)
    return 0 if output.ndim and micro_batch and output.shape[0] % micro_batch == 0 else None


def _joined(labels: Labelled, axis: int | None, parts: np.ndarray) -> Labelled:
    """`parts` is [micro-batch, replica, ...]. Without an axis to join along, they are stacked."""
    each = np.asarray(parts).reshape(-1, *parts.shape[2:])
    return replace(labels, values=each if axis is None else np.concatenate(each, axis))
