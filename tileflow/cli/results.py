"""The commands that read a stored result."""

from pathlib import Path
from typing import Annotated

import typer

from tileflow.cli.messages import reported
from tileflow.errors import TileflowError

Stored = Annotated[Path, typer.Argument(help="A .nc or .zarr result.")]
# The flags that select and group steps, in plots and in traces.
By = Annotated[str | None, typer.Option(help="Group steps by scope, operation or step.")]
Depth = Annotated[int | None, typer.Option(help="Group by so many outer levels of the scopes.")]
Steps = Annotated[str | None, typer.Option(help="Only these steps, such as 0,7,100-199.")]
Scopes = Annotated[
    list[str] | None,
    typer.Option(help="Only the steps in this scope, where * is any text. Repeat it for several."),
]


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
            help="Of a run: timeline, phases, pipeline, chip, memory, live, traffic, roofline, "
            "mask or compare. Of a sweep: scaling, efficiency or phases. [default: an overview]"
        ),
    ] = None,
    variable: Annotated[str | None, typer.Option(help="What chip or scaling shows.")] = None,
    by: By = None,
    depth: Depth = None,
    steps: Steps = None,
    scopes: Scopes = None,
    tiles: Annotated[str | None, typer.Option(help="Only these tiles, such as 0,64-127.")] = None,
) -> None:
    """Draw a stored run or sweep."""
    import matplotlib

    matplotlib.use("agg")
    from tileflow.results import files, plots
    from tileflow.results.overwrites import refuse_overwriting

    with reported():
        refuse_overwriting(out, results)
        options = {"by": by, "depth": depth, "steps": steps, "scopes": scopes or None}
        figure = plots.picture([*map(files.load, results)], kind, variable, tiles=tiles, **options)
        if out.suffix[1:].lower() not in (formats := figure.canvas.get_supported_filetypes()):
            raise TileflowError(f"{out} must end in one of: .{', .'.join(formats)}")
        with files.replacing(out) as new:
            figure.savefig(new, dpi=150, bbox_inches="tight")


def trace(
    file: Stored,
    out: Annotated[Path, typer.Option(help="A .json file for ui.perfetto.dev.")],
    tiles: Annotated[
        str | None, typer.Option(help="Such as 0,7,64-127. [default: all, or a sample of 2,048]")
    ] = None,
    by: By = None,
    depth: Depth = None,
    steps: Steps = None,
    scopes: Scopes = None,
) -> None:
    """Write a stored run's timeline for Perfetto."""
    from tileflow.results import files
    from tileflow.results.overwrites import refuse_overwriting

    with reported():
        refuse_overwriting(out, [file])
        options = {"by": by, "depth": depth, "steps": steps, "scopes": scopes or None}
        files.load(file).tileflow.trace(out, tiles or None, **options)


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="A run, or two to compare.")
    ],
    out: Annotated[Path, typer.Option(help="An .html file, which works offline.")],
) -> None:
    """Write a report to explore in a browser, from the network to a layer to a tile."""
    from tileflow.results import files, points
    from tileflow.results.overwrites import refuse_overwriting
    from tileflow.results.report import write

    with reported():
        refuse_overwriting(out, runs)
        results = [*map(files.load, runs)]
        for path, result in zip(runs, results, strict=True):
            if points.is_sweep(result):
                raise TileflowError(
                    f"{path} is a sweep, and a report is of a run; store one of its points with "
                    "tileflow run ... --out FILE"
                )
        write(results, out, names=[path.name for path in runs])
