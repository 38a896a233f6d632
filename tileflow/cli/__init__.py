"""The `tileflow` command. Imports wait until a command needs them, so that --help is instant."""

from typing import Annotated

import typer

from tileflow.cli import assembly, results, workloads

app = typer.Typer(
    help="Emulate Graphcore's IPU: exact values, cycle counts and tile memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"tileflow {version('tileflow-ipu')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


app.command(cls=workloads.WorkloadCommand)(workloads.run)
app.command(cls=workloads.WorkloadCommand)(workloads.sweep)
app.command(cls=workloads.WorkloadCommand)(workloads.search)
app.command()(results.show)
app.command()(results.plot)
app.command()(results.trace)
app.command()(results.report)
app.add_typer(assembly.asm, name="asm")
