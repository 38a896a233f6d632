"""Help that depends on the workload: the list of them, and the parameters of one."""

from collections.abc import Sequence
from dataclasses import replace

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tileflow.errors import TileflowError
from tileflow.workloads import named
from tileflow.workloads.descriptions import Description, Entry, described

MOST_COLUMNS = 100
NAME_COLUMNS = 17  # at least, so that the sections line up

_MICRO_BATCH = Entry(
    "micro_batch", "The samples that the layers see at once.", "at least 1", "searched"
)


def list_workloads(command: str) -> None:
    networks: list[Entry] = []
    kernels: list[Entry] = []
    broken: list[Entry] = []
    for name in named.installed():
        try:
            description = described(named.find(name))
        except Exception as error:  # another package's fault must not hide the other workloads
            broken.append(Entry(name, f"{type(error).__name__}: {error}"))
        else:
            group = networks if description.is_network else kernels
            group.append(Entry(name, description.summary))
    console = _console()
    console.print(f"Usage: tileflow {command} WORKLOAD [NAME=VALUE]... [OPTIONS]")
    _section(console, "Networks", [*networks, Entry("FILE.onnx", "A network of your own.")])
    _section(console, "Other workloads", [] if command == "search" else kernels)
    _section(console, "Installed, but cannot be loaded", broken)
    console.print(f"\n'tileflow {command} WORKLOAD --help' lists a workload's parameters.")


def explain_workload(command: str, name: str, options: Sequence[tuple[str, str]]) -> None:
    """`options` has the spelling and the help of each of the command's flags."""
    description = described(named.find(name))
    if command == "search":
        description = _as_searched(description)
    console = _console()
    assignment = "NAME=V1,V2,..." if command == "sweep" else "NAME=VALUE"
    console.print(f"Usage: tileflow {command} {description.name} [{assignment}]... [OPTIONS]")
    if description.summary:
        console.print()
        _print_indented(console, _plain(description.summary))
    _section(console, "Inputs, from --input or else random", description.inputs)
    _section(console, "Parameters", description.own)
    _section(console, "Parameters of every network", description.of_networks)
    _section(console, "Parameters of training, with mode=train", description.of_training)
    _section(console, "Parameters of every workload", description.of_every_workload)
    _section(console, "Options", [Entry(*option) for option in options])


def _as_searched(network: Description) -> Description:
    """A search chooses some parameters itself, unless it is given a value or a list."""
    if not network.is_network:
        raise TileflowError(
            f"a search needs a network, such as transformer or an ONNX file; sweep {network.name} "
            "instead"
        )

    def searched(entry: Entry) -> Entry:
        if entry.name == "accumulate":
            return _MICRO_BATCH
        if entry.name == "batch":
            return replace(entry, default="from the inputs, else 64 for each chip")
        return (
            replace(entry, default="searched") if entry.name in ("stages", "recompute") else entry
        )

    return replace(
        network,
        of_networks=[*map(searched, network.of_networks)],
        of_training=[*map(searched, network.of_training)],
    )


def _console() -> Console:
    return Console(width=min(Console().width, MOST_COLUMNS), markup=False, highlight=False)


def _section(console: Console, title: str, entries: Sequence[Entry]) -> None:
    if not entries:
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, min_width=NAME_COLUMNS)
    table.add_column(overflow="fold")
    for entry in entries:
        table.add_row(Text(entry.name, "bold"), _explanation(entry))
    console.print(f"\n{title}:")
    _print_indented(console, table)


def _print_indented(console: Console, content: Table | Text) -> None:
    """Without the spaces with which Rich fills each line."""
    with console.capture() as captured:
        console.print(Padding(content, (0, 0, 0, 2)))
    for line in captured.get().splitlines():
        typer.echo(line.rstrip())


def _explanation(entry: Entry) -> Text:
    facts = "; ".join(filter(None, [entry.values, entry.default and f"default: {entry.default}"]))
    parts = [_plain(entry.meaning), _plain(facts and f"[{facts}]", "dim")]
    return Text(" ").join(filter(None, parts))


def _plain(words: str, style: str = "") -> Text:
    return Text(words.replace("`", ""), style)
