"""The commands that read a stored result."""

from pathlib import Path
from typing import Annotated

import typer

from tileflow.cli.messages import reported
from tileflow.errors import TileflowError

Stored = Annotated[Path, typer.Argument(help="A .nc or .zarr result.")]


def show(file: Stored) -> None:
    """Print the summary of a stored run, sweep or search."""
    from tileflow.results import files, summaries

    with reported():
        typer.echo(summaries.summary(files.load(file)))


def plot(
    results: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="A result, or two runs.")
    ],
    out: Annotated[Path, typer.Option(help="A picture, such as .png, .svg or .pdf.")],
    kind: Annotated[
        str | None,
        typer.Option(
            help="Of a run: timeline, phases, chip, memory, live, traffic, roofline, mask or "
            "compare. Of a sweep: scaling, efficiency or phases. [default: an overview]"
        ),
    ] = None,
    variable: Annotated[str | None, typer.Option(help="What chip or scaling shows.")] = None,
) -> None:
    """Draw a stored run or sweep."""
    import matplotlib

    matplotlib.use("agg")
    from tileflow.results import files, plots
    from tileflow.results.overwrites import refuse_overwriting

    with reported():
        refuse_overwriting(out, results)
        figure = plots.picture([*map(files.load, results)], kind, variable)
        if out.suffix[1:].lower() not in (formats := figure.canvas.get_supported_filetypes()):
            raise TileflowError(f"{out} must end in one of: .{', .'.join(formats)}")
        with files.replacing(out) as new:
            figure.savefig(new, dpi=150, bbox_inches="tight")


def trace(
    file: Stored,
    out: Annotated[Path, typer.Option(help="A .json file for ui.perfetto.dev.")],
    tiles: Annotated[
        str | None, typer.Option(help="Such as 0,7,64. [default: all, or a sample of 2,048]")
    ] = None,
) -> None:
    """Write a stored run's timeline for Perfetto."""
    from tileflow.parameters import convert
    from tileflow.results import files
    from tileflow.results.overwrites import refuse_overwriting

    with reported():
        refuse_overwriting(out, [file])
        chosen = [convert("a tile", word, int) for word in tiles.split(",")] if tiles else None
        files.load(file).tileflow.trace(out, chosen)
