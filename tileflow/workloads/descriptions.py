"""A workload's inputs and parameters in words, for `--help` and the manual's tables.

The words come from the annotations. They put code in backticks, as Markdown does.
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from tileflow.graph.programs import SETTINGS
from tileflow.models.options import Options, TrainingOptions
from tileflow.parameters import as_typed, choices_of, meaning_of
from tileflow.targets import FIELDS
from tileflow.workloads.named import Workload

_SETTING_MEANINGS = {
    "seed": "Seeds random inputs and the tiles' generators.",
    "rounding": "How every half result is rounded.",
    "overflow": "What a half result beyond 65504 becomes.",
    "placement": ("With `linear`, inputs are mapped linearly, not where the kernel wants them."),
    "parallel": (
        "With `model` the chips divide each layer. With `data` they divide the batch, and "
        "add up their weight gradients. `auto` takes the faster that fits, and leaves idle "
        "the chips that would slow the run."
    ),
}


@dataclass(frozen=True)
class Entry:
    """An input or a parameter. What its author has not said is empty."""

    name: str
    meaning: str
    values: str = ""  # its choices or its range
    default: str = ""


@dataclass(frozen=True)
class Description:
    name: str
    summary: str  # the first paragraph of its docstring
    inputs: list[Entry]
    own: list[Entry]  # the parameters that are in none of the groups below
    of_networks: list[Entry]
    of_training: list[Entry]  # a network's, with mode=train
    of_every_workload: list[Entry]

    @property
    def is_network(self) -> bool:
        return bool(self.of_networks)


def described(workload: Workload) -> Description:
    every = [x.name for x in fields(Options)]
    is_network = all(name in workload.kinds for name in every)
    training = [x.name for x in fields(TrainingOptions)] if is_network else []
    network = [name for name in every if name not in training] if is_network else []
    own = [name for name in workload.kinds if name not in (*network, *training, *SETTINGS)]

    def entries(names: Iterable[str]) -> list[Entry]:
        return [_parameter(name, workload.kinds[name], workload.defaults[name]) for name in names]

    return Description(
        name=workload.name,
        summary=" ".join(workload.description.split("\n\n")[0].split()),
        inputs=[_input(name, kind) for name, kind in workload.inputs.items()],
        own=entries(own),
        of_networks=entries(network),
        of_training=entries(training),
        of_every_workload=[*_machine_entries(), *_setting_entries(workload)],
    )


def _input(name: str, annotation: Any) -> Entry:
    meaning = meaning_of(annotation)
    return Entry(name, meaning.text, default=meaning.default)


def _parameter(name: str, annotation: Any, default: Any) -> Entry:
    meaning = meaning_of(annotation)
    if default is inspect.Parameter.empty:
        in_words = "none, so it must be given"
    else:
        in_words = meaning.default if default is None else _code(default)
    return Entry(name, meaning.text, choices_of(annotation), in_words)


def _code(value: Any) -> str:
    return f"`{as_typed(value)}`" if isinstance(value, str | bool) else as_typed(value)


def _machine_entries() -> list[Entry]:
    machines = "`gc2`, `gc200`, `bow`, `c600` or a TOML file"
    override = "Overrides a field of the machine, as in `target.tile_memory=256KiB`."
    return [
        Entry("target", "The machine.", machines, "`gc200`"),
        Entry("ipus", "The chips.", choices_of(FIELDS["ipus"]), "1"),
        Entry("tiles", "The tiles in use on each chip.", "1 to all", "all"),
        Entry("target.FIELD", override, default="the machine's own"),
    ]


def _setting_entries(workload: Workload) -> list[Entry]:
    return [
        Entry(name, _SETTING_MEANINGS[name], choices_of(kind), _code(workload.defaults[name]))
        for name, kind in SETTINGS.items()
    ]
