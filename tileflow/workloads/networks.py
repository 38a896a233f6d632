"""Networks as workloads: the built-in ones, and what an ONNX file shares with them."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

from tileflow import Graph
from tileflow.models import built_in
from tileflow.models.networks import Network, Options

OPTIONS = [each.name for each in fields(Options)]


def as_workload(body: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """A workload with the parameters of every network, from a function that fills a `Network`.

    That function returns the parameters that it worked out, of which `batch` is one.
    """

    @wraps(body)
    def workload(graph: Graph, **arguments: Any) -> dict[str, Any]:
        options = Options(**{name: arguments.pop(name) for name in OPTIONS if name in arguments})
        network = Network(graph, options)
        derived = body(network, **arguments)
        network.finish(derived["batch"])
        return derived

    own = [x for x in inspect.signature(body).parameters.values() if x.kind is not x.VAR_KEYWORD]
    common = inspect.signature(Options).parameters.values()
    workload.__signature__ = inspect.Signature([*own, *common])  # type: ignore[attr-defined]
    return workload


transformer = as_workload(built_in.transformer)
resnet = as_workload(built_in.resnet)
mobilenet = as_workload(built_in.mobilenet)
