"""What a sweep varies: a named workload, or a user's function that returns a graph."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tileflow.api import Graph
from tileflow.arrays import Inputs, read_inputs
from tileflow.errors import TileflowError, unknown
from tileflow.workloads import named


class Function:
    """A user's function, with the interface of `named.Workload`.

    It gets its parameters and its inputs as keywords. If it names `target`, that is the machine
    which `target`, `ipus`, `tiles` and `target.FIELD` describe.
    """

    def __init__(self, function: Callable[..., Graph]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "program")
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._own = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self.defaults: dict[str, Any] = {}
        self.names = [*self._own, "ipus", "tiles"] if "target" in self._own else self._own

    def _is_machine(self, name: str) -> bool:
        return "target" in self._own and named.is_machine(name)

    def spelling(self, name: str) -> str:
        for candidate in name, named.plain(name):
            if candidate in self._own or self._is_machine(candidate):
                return candidate
        if not self._takes_any:
            machine = ["ipus", "tiles", "target.FIELD"] if "target" in self._own else []
            raise unknown(f"{self.name} parameter", name, dict.fromkeys(self._own + machine))
        return name

    def declared_type(self, name: str) -> type | None:
        """int, float or str, if the parameter's annotation or else its default says so."""
        if self._is_machine(name):
            return float
        if parameter := inspect.signature(self.function).parameters.get(name):
            for declared in parameter.annotation, type(parameter.default):
                for kind in int, float, str:
                    if declared in (kind, kind | None, kind.__name__, f"{kind.__name__} | None"):
                        return kind
        return None

    def value(self, name: str, value: Any) -> Any:
        if self._is_machine(name):
            return named.machine_value(name, value)
        if isinstance(value, tuple | list):
            return tuple(self.value(name, part) for part in value)
        if isinstance(value, Cell):
            for kind in int, float:
                with suppress(ValueError):
                    return kind(value)
        if isinstance(value, str | os.PathLike):
            return str(value)
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, int | float | None):
            raise TileflowError(
                f"a sweep stores its parameters, so {name} must be a number, text or a tuple, not "
                f"{type(value).__name__}; give arrays as inputs, and other objects by a closure"
            )
        return value

    def arrays(self, inputs: Inputs) -> dict[str, Any]:
        return read_inputs(inputs, self._own, complete=False)

    def build(self, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Graph:
        keywords = {k: v for k, v in given.items() if k in self._own or not self._is_machine(k)}
        if "target" in self._own:
            keywords["target"], _ = named.machine_of(given)
        graph = self.function(**arrays, **keywords)
        if not isinstance(graph, Graph):
            raise TileflowError(f"{self.name} must return a Graph, not {type(graph).__name__}")
        graph.parameters = {"workload": self.name, **given, **graph.parameters}
        return graph


class Cell(str):
    """Text from a table, which may stand for a number."""


Subject = named.Workload | Function


def subject_of(workload: named.Name | Callable[..., Graph]) -> Subject:
    return Function(workload) if callable(workload) else named.find(workload)
