"""The signatures of everything public, as data.

`python tests/signatures.py > tests/released.json` pins those of the installed tileflow. That is
done once for each release.
"""

import dataclasses
import inspect
import json
from importlib import import_module
from importlib.metadata import entry_points

import typer.main

MODULES = (
    "tileflow",
    "tileflow.asm",
    "tileflow.kernels",
    "tileflow.numerics",
    "tileflow.numerics.simd",
)
# These are reached through results and steps, and not by name.
REACHED = {
    "result.tileflow": "tileflow.results.accessors:Accessor",
    "result.tileflow.plot": "tileflow.results.plots:Plots",
    "step": "tileflow.graph.steps:ComputeSet",
}
# Only tileflow makes these, so their constructors are not promised.
MADE_BY_TILEFLOW = (
    "tileflow.Tensor",
    "tileflow.Regions",
    "tileflow.asm.Launch",
    "tileflow.asm.Program",
)
SPECIAL_METHODS = ("__call__", "__getitem__", "__len__", "__array__")


def parameters(function):
    """A signature as Python spells it, without annotations."""
    signature = inspect.signature(getattr(function, "py_func", function))
    plain = [
        each.replace(annotation=each.empty, default=_portable(each))
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(plain))


def _portable(parameter):
    """A default that depends on the computer, or that has no stable text, is pinned as `...`."""
    default = parameter.default
    is_plain = default is None or isinstance(default, bool | int | float | str | tuple)
    if default is parameter.empty or (is_plain and parameter.name != "threads"):
        return default
    return ...


def members(name, kind, constructor=True):
    """A class's constructor, public methods, properties and fields."""
    found = {}
    if constructor and (inspect.isfunction(kind.__init__) or hasattr(kind, "_fields")):
        found[name] = parameters(kind)
    if dataclasses.is_dataclass(kind) and constructor:
        fields = [field.name for field in dataclasses.fields(kind)]
        found |= {f"{name}.{field}": "attribute" for field in fields if not field.startswith("_")}
    for owner in reversed(kind.__mro__):
        if not owner.__module__.startswith("tileflow"):
            continue
        for member in vars(owner):
            if member.startswith("_") and member not in SPECIAL_METHODS:
                continue
            value = getattr(kind, member)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            found[f"{name}.{member}"] = parameters(value) if is_method else "attribute"
    return found


def flags(name, command):
    """The options of a command and of its subcommands."""
    spellings = [flag for each in command.params for flag in each.opts + each.secondary_opts]
    found = {f"{name} {flag}": "flag" for flag in spellings if flag.startswith("-")}
    for subcommand in getattr(command, "commands", {}).values():
        found |= flags(f"{name} {subcommand.name}", subcommand)
    return found


def signatures():
    found = {}
    for module in map(import_module, MODULES):
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if inspect.isclass(value):
                found |= {name: "attribute"} | members(name, value)
            elif inspect.isfunction(getattr(value, "py_func", value)):
                found[name] = parameters(value)
            else:
                found[name] = "attribute"
    for name, place in REACHED.items():
        module, member = place.split(":")
        found |= members(name, getattr(import_module(module), member), constructor=False)
    for workload in entry_points(group="tileflow.workloads"):
        found[f"workload {workload.name}"] = parameters(workload.load())
    found |= dict.fromkeys(MADE_BY_TILEFLOW, "attribute")
    return found | flags("tileflow", typer.main.get_command(import_module("tileflow.cli").app))


if __name__ == "__main__":
    print(json.dumps(signatures(), indent=1, sort_keys=True))
