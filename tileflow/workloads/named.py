"""Named workloads: functions that fill a graph, from the entry-point group `tileflow.workloads`.

A workload is `function(graph, input=None, ..., *, parameter: annotation = default, ...)`. It
returns the parameters that it worked out for itself, such as sizes that came from its inputs. An
attribute `settings` on the function gives the graph's settings other defaults. The command line's
help comes from its docstring, and from the `Meaning` or the text in each `Annotated`.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from importlib.metadata import entry_points
from typing import Any

import xarray as xr

from tileflow import targets
from tileflow.api import Graph
from tileflow.arrays import Inputs, read_inputs
from tileflow.errors import TileflowError, unknown
from tileflow.graph.programs import SETTINGS
from tileflow.parameters import convert
from tileflow.progress import Progress, planning
from tileflow.workloads.largest_batch import largest_batch

GROUP = "tileflow.workloads"  # of entry points

Name = str | os.PathLike[str]  # of a workload, or the path of an ONNX file


def run(
    workload: Name,
    /,
    inputs: Inputs = None,
    *,
    values: bool = True,
    scheduler: Any = None,
    tiles_per_task: int | str = "auto",
    lazy: bool = False,
    progress: Progress | bool = True,
    errors: bool = False,
    **parameters: Any,
) -> xr.DataTree:
    """Build, plan and run a workload, and return its outputs and its profile.

    `workload`, `inputs` and the parameters are those of `build`, and the other arguments those of
    `Plan.run`. Bad input raises `TileflowError`, and a program that does not fit `OutOfTileMemory`.
    """
    with planning(progress):
        plan = build(workload, inputs, **parameters).plan()
    return plan.run(
        scheduler,
        values=values,
        tiles_per_task=tiles_per_task,
        lazy=lazy,
        progress=progress,
        errors=errors,
    )


def build(
    workload: Name, /, inputs: Inputs = None, *, progress: bool = True, **parameters: Any
) -> Graph:
    """The graph of a workload, which is given by its name or as the path of an ONNX file.

    `inputs` is a dict of arrays, a file or several files. Without it, the inputs are random.
    `tileflow run WORKLOAD --help` lists the parameters. `progress` is as for `Graph.plan`.
    """
    named = find(workload)
    given = {named.spelling(name): value for name, value in parameters.items()}
    checked = {name: named.value(name, value) for name, value in given.items()}
    with planning(progress):
        return named.build(named.arrays(inputs), checked)


def installed() -> list[str]:
    """The names of the workloads, with those of other packages."""
    return sorted(entry_points(group=GROUP).names)


def find(name: Name) -> "Workload":
    if str(name).lower().endswith(".onnx"):
        from tileflow.workloads.onnx_models import ModelWorkload  # slow

        return ModelWorkload(str(name))
    return Workload(str(name))


class Workload:
    """A named workload's parameters and inputs, which can be checked before anything is built."""

    def __init__(self, name: str) -> None:
        self._declare(str(name).lower(), _function(str(name).lower()))

    @cached_property
    def function(self) -> Callable[..., Mapping[str, Any]]:
        return _function(self.name)

    def _declare(self, name: str, function: Callable[..., Any], hidden: Sequence[str] = ()) -> None:
        """Take the inputs and the parameters from a function's signature."""
        self.name, self.description = name, inspect.getdoc(function) or ""
        _, *every = inspect.signature(function, eval_str=True).parameters.values()
        signature = [p for p in every if p.name not in hidden]
        self._own = {p.name: p.default for p in signature if p.kind is p.KEYWORD_ONLY}
        self.inputs = {p.name: p.annotation for p in signature if p.name not in self._own}
        self.kinds = {p.name: _kind(p) for p in signature if p.name in self._own} | SETTINGS
        self.names = [*self.kinds, "target", "ipus", "tiles"]
        self.defaults = self._own | Graph.__init__.__kwdefaults__ | {"target": "gc200"}  # type: ignore[operator]
        self.defaults |= getattr(function, "settings", {})

    def _add_parameter(self, name: str, kind: Any, default: Any) -> None:
        self._own[name] = self.defaults[name] = default
        self.kinds[name] = kind
        self.names.append(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workload, (self.name,)

    def spelling(self, name: str) -> str:
        name = plain(name)
        if name in self.kinds or is_machine(name):
            return name
        if name in targets.FIELDS:
            raise TileflowError(f"{name} is a field of the machine: write target.{name}")
        raise unknown(f"{self.name} parameter", name, [*self.names, "target.FIELD"])

    def value(self, name: str, value: Any) -> Any:
        """As its type. None stands for the default."""
        if is_machine(name):
            return machine_value(name, value)
        return self.defaults[name] if value is None else convert(name, value, self.kinds[name])

    def arrays(self, inputs: Inputs) -> dict[str, Any]:
        return read_inputs(inputs, [*self.inputs], optional=["labels"])  # only training has those

    def _fill(self, graph: Graph, arrays: Mapping[str, Any], own: Mapping[str, Any]) -> Any:
        return self.function(graph, **arrays, **own)

    def build(self, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Graph:
        """The graph. If it is a network's and does not fit, it can say which batch would."""
        graph = self._build(arrays, given)
        if graph.samples and graph.parameters.get("batch"):
            with_batch = partial(self._with_batch, arrays, given)
            step = graph.parameters.get("accumulate", 1) * graph.replicas.count
            graph.remedy = partial(largest_batch, with_batch, graph.parameters["batch"], step)
        return graph

    def _with_batch(self, arrays: Mapping[str, Any], given: Mapping[str, Any], batch: int) -> Graph:
        return self._build(arrays, {**given, "batch": batch})

    def _recomputing(self, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Graph:
        """What `recompute=auto` falls back on, since it chooses from an estimate of the memory."""
        graph = self._build(arrays, {**given, "recompute": True})
        graph.parameters["recompute"] = "auto"
        return graph

    def _build(self, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Graph:
        target, machine = machine_of(given)
        chosen = self.defaults | dict(given)
        own = {name: chosen[name] for name in self._own}

        def filled(parallel: str, chips: int) -> Graph:
            settings: dict[str, Any] = {name: chosen[name] for name in SETTINGS}
            graph = Graph(target, **{**settings, "parallel": parallel})
            graph.default_to_first_chips(chips)
            derived = self._fill(graph, arrays, own)
            graph.parameters = {"workload": self.name, **machine, **own, **derived}
            if graph.can_recompute_more:
                graph.leaner = partial(self._recomputing, arrays, given)
            return graph

        if chosen["parallel"] != "auto":
            return filled(chosen["parallel"], target.ipus)
        builders = [partial(filled, "model"), partial(filled, "data")]
        graph = Graph.fastest_of(target, builders) if target.ipus > 1 else filled("model", 1)
        graph.given_settings["parallel"] = "auto"
        graph.record("chips", parallel=graph.settings["parallel"])
        return graph


def _kind(parameter: inspect.Parameter) -> Any:
    """A parameter without an annotation takes values like its default."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float) else str


@cache
def _function(name: str) -> Callable[..., Mapping[str, Any]]:
    known = entry_points(group=GROUP)
    if name not in known.names:
        raise unknown("workload", name, sorted(known.names))
    return known[name].load()


def plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def is_machine(name: str) -> bool:
    return name in ("target", "ipus", "tiles") or name.startswith("target.")


def machine_value(name: str, value: Any) -> Any:
    """A machine of the user's own becomes its fields, since its file may not last or be shared."""
    if name == "target":
        machine = "gc200" if value is None else value
        if targets.is_built_in(machine):
            return machine.lower()
        return dataclasses.asdict(targets.target(machine))
    if (field := name.removeprefix("target.")) not in targets.FIELDS:
        raise unknown("target field", field, targets.FIELDS)
    return None if value is None else convert(name, value, targets.FIELDS[field])


def machine_of(given: Mapping[str, Any]) -> tuple[targets.Target, dict[str, Any]]:
    """The tiles in use, as a target, and the parameters that describe them."""
    given = {name: value for name, value in given.items() if value is not None}
    overrides = {k.removeprefix("target."): v for k, v in given.items() if k.startswith("target.")}
    machine = given.get("target", "gc200")
    built = targets.target(machine, **overrides)
    used = {name: given.get(name, getattr(built, name)) for name in ("ipus", "tiles")}
    if used["tiles"] > built.tiles:
        raise TileflowError(
            f"tiles={used['tiles']} is more than the {built.tiles:,} of a {built.name}; "
            f"for a larger what-if chip, set target.tiles={used['tiles']}"
        )
    changed = {f"target.{name}": getattr(built, name) for name in overrides}
    in_use = built.replace(**{k: v for k, v in used.items() if v != getattr(built, k)})
    return in_use, {"target": machine, **changed, **used}
