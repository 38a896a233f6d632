"""The `tileflow` command. Imports wait until a command needs them, so that --help is instant."""

import typer

from tileflow.cli import assembly, results, workloads

app = typer.Typer(
    help="Emulate Graphcore's IPU: exact values, cycle counts and tile memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(workloads.run)
app.command()(workloads.sweep)
app.command()(workloads.search)
app.command()(results.show)
app.command()(results.plot)
app.command()(results.trace)
app.add_typer(assembly.asm, name="asm")
