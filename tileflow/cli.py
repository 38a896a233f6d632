"""The `tileflow` command. Imports wait until a command needs them, so that --help is instant."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from tileflow.errors import OutOfTileMemory, TileflowError, TileflowWarning

app = typer.Typer(
    help="Emulate Graphcore's IPU: exact values, cycle counts and tile memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


Workload = Annotated[str, typer.Argument(help="What to run, such as gradw.")]
Input = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE", help=".npz, .npy, .safetensors, .nc or .zarr. [default: random]"
    ),
]
Stored = Annotated[Path, typer.Argument(help="A .nc or .zarr result.")]
Values = Annotated[bool, typer.Option(help="Compute the values, or only plan.")]
Scheduler = Annotated[str, typer.Option(help="threads, sync, local or an address.")]
TilesPerTask = Annotated[str, typer.Option(help="Tiles in a Dask task, or auto.")]

_FLAGS = {"input", "out", "scheduler", "tiles_per_task", "values", "lazy", "errors"}
_FLAGS |= {"cases", "weak", "baseline"}


@app.command()
def run(
    workload: Workload,
    parameters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="What is emulated, such as tiles=64."),
    ] = None,
    input: Input = None,
    out: Annotated[Path | None, typer.Option(help="Save the result as .nc or .zarr.")] = None,
    values: Values = True,
    scheduler: Scheduler = "threads",
    tiles_per_task: TilesPerTask = "auto",
    lazy: Annotated[
        bool, typer.Option("--lazy", help="Let the Dask workers write the outputs, to a .zarr.")
    ] = False,
    errors: Annotated[
        bool, typer.Option("--errors", help="Hold each operation's result against float64.")
    ] = False,
) -> None:
    """Run a workload and print its summary. Exits with 2 on bad input, 3 if it does not fit."""
    from tileflow.arrays import input_files
    from tileflow.results import files, summaries
    from tileflow.results.overwrites import files_named, refuse_overwriting
    from tileflow.runtime.schedulers import lasting
    from tileflow.workloads import named

    with _reported():
        given = _pairs(parameters or [])
        if out:
            refuse_overwriting(out, [*input_files(input), *files_named(given.values())])
            files.check_writable(out)
            if files.holds_sweep(out):
                raise TileflowError(f"{out} holds a sweep, not a run; choose another name")
        if lazy and not (out and out.suffix.lower() == ".zarr"):
            raise TileflowError(
                "with --lazy the Dask workers write the outputs: add --out NAME.zarr"
            )
        plan = named.build(workload, input or None, **given).plan()
        with lasting(scheduler) if lazy and values and plan.fits else nullcontext(scheduler) as how:
            result = plan.run(
                how, values=values, tiles_per_task=tiles_per_task, lazy=lazy, errors=errors
            )
            typer.echo(summaries.summary(result))
            if out:
                files.save(result, out)


@app.command()
def sweep(
    workload: Workload,
    out: Annotated[Path, typer.Option(help="The .nc or .zarr store, which a second call resumes.")],
    parameters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=V1,V2,...]...", help="A list is a dimension: tiles=16,64."),
    ] = None,
    cases: Annotated[Path | None, typer.Option(help="A CSV file with a row for each case.")] = None,
    weak: Annotated[str | None, typer.Option(help="A size that grows with the tiles.")] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Of speed-up. [default: the smallest that fits]"),
    ] = None,
    input: Input = None,
    values: Values = False,
    scheduler: Scheduler = "threads",
    tiles_per_task: TilesPerTask = "auto",
) -> None:
    """Plan or run a grid of points, and print a table. Exits with 2 if they all fail."""
    from tileflow.results import points, summaries
    from tileflow.sweeps import running

    with _reported():
        grid = _with_lists(_pairs(parameters or []))
        result = running.sweep(
            workload, input or None, cases=cases, weak=weak, baseline=_pairs(baseline or []),
            values=values, store=out, scheduler=scheduler, tiles_per_task=tiles_per_task, **grid,
        )  # fmt: skip
        typer.echo(summaries.summary(result))
        if (result["status"] == points.FAILED).all():
            raise TileflowError(f"every point failed: {result['message'].values.flat[0]}")


@app.command()
def search(
    workload: Annotated[str, typer.Argument(help="A network, such as transformer or model.onnx.")],
    parameters: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="Such as ipus=16 batch=4096 mode=train. The batch is held: by default it is that "
            "of the inputs, or else 64 for each chip. Values or lists of stages, micro_batch and "
            "recompute narrow the search: stages=2,4.",
        ),
    ] = None,
    input: Input = None,
    out: Annotated[
        Path | None, typer.Option(help="A .nc or .zarr store, which a second call resumes.")
    ] = None,
    scheduler: Scheduler = "threads",
) -> None:
    """Find a network's fastest stages, micro-batch and recomputation.

    Exits with 2 on bad input, 3 if no option fits.
    """
    from tileflow.results import searches, summaries
    from tileflow.sweeps import searching

    with _reported():
        given = _with_lists(_pairs(parameters or []))
        warnings.filterwarnings("ignore", searches.NOTHING_FITS)  # the summary says so
        found = searching.search(workload, input or None, store=out, scheduler=scheduler, **given)
        typer.echo(summaries.summary(found))
        if not found["fits"].any():
            raise OutOfTileMemory(f"{workload} does not fit with any option that was tried")


@app.command()
def show(file: Stored) -> None:
    """Print the summary of a stored run, sweep or search."""
    from tileflow.results import files, summaries

    with _reported():
        typer.echo(summaries.summary(files.load(file)))


@app.command()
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

    with _reported():
        refuse_overwriting(out, results)
        figure = plots.picture([*map(files.load, results)], kind, variable)
        if out.suffix[1:].lower() not in (formats := figure.canvas.get_supported_filetypes()):
            raise TileflowError(f"{out} must end in one of: .{', .'.join(formats)}")
        with files.replacing(out) as new:
            figure.savefig(new, dpi=150, bbox_inches="tight")


@app.command()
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

    with _reported():
        refuse_overwriting(out, [file])
        chosen = [convert("a tile", word, int) for word in tiles.split(",")] if tiles else None
        files.load(file).tileflow.trace(out, chosen)


asm = typer.Typer(help="Tile assembly.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(asm, name="asm")


@asm.command()
def check(
    sources: Annotated[list[Path], typer.Argument(metavar="FILE.S...")],
    include: Annotated[
        list[Path] | None, typer.Option("-I", metavar="DIR", help="A folder of headers.")
    ] = None,
    define: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="For the preprocessor.")
    ] = None,
    target: Annotated[str, typer.Option(help="The machine; gc2 is the Mk1.")] = "gc200",
) -> None:
    """Assemble each file on its own, and list what could not be run. Exits with 2 if any fails."""
    from tileflow.asm import assemble

    parts = (word.partition("=") for word in define or [])
    defines, passed = {name: value if equals else 1 for name, equals, value in parts}, 0
    for source in sources:
        with suppress(typer.Exit), _reported():
            program = assemble(source, include or [], target, defines, partial=True)
            notes = {"cannot execute": program.unimplemented, "undefined": program.undefined}
            listed = (f"; {what}: {', '.join(names)}" for what, names in notes.items() if names)
            typer.echo(f"{source}: ok, {4 * len(program.code):,} bytes of code{''.join(listed)}")
            passed += 1
    if len(sources) > 1:
        typer.echo(f"{passed} of {len(sources)} files assemble")
    raise typer.Exit(0 if passed == len(sources) else 2)


def _pairs(words: list[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise TileflowError(f"a parameter is written NAME=VALUE, without spaces, not {word!r}")
        name = name.lower().replace("-", "_")
        if (flag := {"inputs": "input", "store": "out"}.get(name, name)) in _FLAGS:
            raise TileflowError(f"{name} is a flag: --{flag.replace('_', '-')} {value}")
        if name in ("measure", "progress"):
            raise TileflowError(f"{name} is no parameter of a workload")
        if name in pairs:
            raise TileflowError(f"{name} is given twice")
        pairs[name] = value
    return pairs


def _with_lists(pairs: dict[str, str]) -> dict[str, Any]:
    """A value with commas becomes a list."""
    return {
        name: [part.strip() for part in text.split(",") if part.strip()] if "," in text else text
        for name, text in pairs.items()
    }


@contextmanager
def _reported() -> Iterator[None]:
    """Show warnings and errors as plain lines, and turn errors into exit statuses."""
    with warnings.catch_warnings(action="always", category=TileflowWarning):
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            yield
        except TileflowError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(3 if isinstance(error, OutOfTileMemory) else 2) from None
