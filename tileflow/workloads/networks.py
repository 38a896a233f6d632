"""Networks as workloads: the built-in ones, and what an ONNX file shares with them."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import fields
from functools import partial, wraps
from typing import Annotated, Any

from tileflow import Graph, TileflowWarning
from tileflow.models import built_in
from tileflow.models.batches import infer
from tileflow.models.inputs import given_array
from tileflow.models.networks import Network
from tileflow.models.options import Options
from tileflow.models.training import train
from tileflow.parameters import Meaning

OPTIONS = [each.name for each in fields(Options)]

Labels = Annotated[
    Any,
    Meaning(
        "For training, what the first output should be: its classes, or its values for `loss=mse`."
    ),
]


def as_workload(body: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """A workload with the parameters of every network, from a function that fills a `Network`.

    That function returns the parameters that it worked out, of which `batch` is the micro-batch.
    """

    _, *own = inspect.signature(body).parameters.values()
    own_inputs = [x for x in own if x.kind is x.POSITIONAL_OR_KEYWORD]

    @wraps(body)
    def workload(graph: Graph, labels: Any = None, **arguments: Any) -> dict[str, Any]:
        options = Options(**{name: arguments.pop(name) for name in OPTIONS if name in arguments})
        network = Network(graph, options)
        if options.is_training or network.micro_batches > 1:
            given = arguments.get("arrays") or {x.name: arguments.get(x.name) for x in own_inputs}
            network.batch = options.batch or _samples({"labels": labels, **given})
            if options.is_training and labels is None and _samples(given):
                message = "no input is named labels, so the network is trained on random ones"
                warnings.warn(message, TileflowWarning, stacklevel=2)
        forward = partial(body, network, **arguments)
        derived = (
            train(network, forward, labels) if options.is_training else infer(network, forward)
        )
        batch = derived["batch"] and derived["batch"] * network.micro_batches
        network.finish(batch)
        return derived | {"batch": batch}

    first, labels, _ = inspect.signature(workload, follow_wrapped=False).parameters.values()
    labels = labels.replace(annotation=Labels)
    common = inspect.signature(Options).parameters.values()
    parameters = [first, *own_inputs, labels, *own[len(own_inputs) :], *common]
    workload.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    workload.settings = {"parallel": "data"}  # type: ignore[attr-defined]
    return workload


def _samples(inputs: dict[str, Any]) -> int | None:
    """The length of the first input that is given and has an axis."""
    arrays = (given_array(name, x) for name, x in inputs.items() if x is not None)
    return next((len(array) for array in arrays if array.ndim), None)


transformer = as_workload(built_in.transformer)
resnet = as_workload(built_in.resnet)
mobilenet = as_workload(built_in.mobilenet)
