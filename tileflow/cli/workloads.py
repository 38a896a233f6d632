"""The commands that take a workload: `run`, `sweep` and `search`."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tileflow.cli.messages import reported
from tileflow.errors import OutOfTileMemory, TileflowError

_WORKLOAD_HELP = "Leave it out for a list, or give it with --help for its parameters."
Workload = Annotated[str, typer.Argument(help=f"Such as gradw or model.onnx. {_WORKLOAD_HELP}")]
Input = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE", help=".npz, .npy, .safetensors, .nc or .zarr. [default: random]"
    ),
]
Values = Annotated[bool, typer.Option(help="Compute the values, or only plan.")]
Scheduler = Annotated[str, typer.Option(help="threads, sync, local or an address.")]
TilesPerTask = Annotated[str, typer.Option(help="Tiles in a Dask task, or auto.")]

_REPORT_OF_A_MISFIT = (
    "To see what fills the tiles, call tileflow.build(...).plan().profile.tileflow.report(FILE)."
)
_FLAGS = {"input", "out", "scheduler", "tiles_per_task", "values", "lazy", "errors"}
_FLAGS |= {"cases", "weak", "baseline"}


class WorkloadCommand(TyperCommand):
    """Lists the workloads if it has no arguments, and explains one that comes with --help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            with reported():
                self._explain_if_asked(ctx, args)
                self._refuse_parameters_as_flags(ctx, args)
        return super().parse_args(ctx, args)

    def _refuse_parameters_as_flags(self, ctx: Any, args: list[str]) -> None:
        """Answer `--batch 4` with the way to write it, unless it is nearly one of the flags."""
        flags = [flag for x in self.get_params(ctx) for flag in (*x.opts, *x.secondary_opts)]
        for word, following in zip(args, [*args[1:], "VALUE"], strict=True):
            flag, _, value = word.partition("=")
            if re.fullmatch(r"--\w[\w.-]*", flag) and not get_close_matches(flag, flags, 1, 0.75):
                raise TileflowError(
                    f"{flag} is no flag; a workload's parameter is written "
                    f"{flag[2:]}={value or following}"
                )

    def _explain_if_asked(self, ctx: Any, args: list[str]) -> None:
        if not args:
            from tileflow.cli.explanations import list_workloads

            list_workloads(ctx.info_name)
            raise typer.Exit
        if "--help" not in args:
            return
        others = [word for word in args if word != "--help"]
        parsed = self.make_context(ctx.info_name, others, ctx.parent, resilient_parsing=True)
        if workload := parsed.params.get("workload"):
            from tileflow.cli.explanations import explain_workload

            flags = (x for x in self.get_params(ctx) if x.param_type_name == "option")
            options = [record for flag in flags if (record := flag.get_help_record(ctx))]
            explain_workload(ctx.info_name, workload, options)
            raise typer.Exit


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
    from tileflow.progress import planning
    from tileflow.results import files, summaries
    from tileflow.results.overwrites import files_named, refuse_overwriting
    from tileflow.runtime.schedulers import lasting
    from tileflow.workloads import named

    with _working():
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
        with planning(True):
            plan = named.build(workload, input or None, progress=True, **given).plan()
        if out and not plan.fits:
            typer.echo(f"note: {out} is not written. {_REPORT_OF_A_MISFIT}", err=True)
        with lasting(scheduler) if lazy and values and plan.fits else nullcontext(scheduler) as how:
            result = plan.run(
                how, values=values, tiles_per_task=tiles_per_task, lazy=lazy, errors=errors
            )
            typer.echo(summaries.summary(result))
            if out:
                files.save(result, out)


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

    with _working():
        grid = _with_lists(_pairs(parameters or []))
        result = running.sweep(
            workload, input or None, cases=cases, weak=weak, baseline=_pairs(baseline or []),
            values=values, store=out, scheduler=scheduler, tiles_per_task=tiles_per_task, **grid,
        )  # fmt: skip
        typer.echo(summaries.summary(result))
        if (result["status"] == points.FAILED).all():
            raise TileflowError(f"every point failed: {result['message'].values.flat[0]}")


def search(
    workload: Annotated[
        str, typer.Argument(help=f"A network, such as transformer or model.onnx. {_WORKLOAD_HELP}")
    ],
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

    with _working():
        given = _with_lists(_pairs(parameters or []))
        warnings.filterwarnings("ignore", searches.NOTHING_FITS)  # the summary says so
        found = searching.search(workload, input or None, store=out, scheduler=scheduler, **given)
        typer.echo(summaries.summary(found))
        if not found["fits"].any():
            raise OutOfTileMemory(f"{workload} does not fit with any option that was tried")


@contextmanager
def _working() -> Iterator[None]:
    """A log gets the note on compiling too, since it explains why the run took so long."""
    from tileflow.progress import noting_compilation

    with reported(), noting_compilation():
        yield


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
