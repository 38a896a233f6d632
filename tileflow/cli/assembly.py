"""The commands under `tileflow asm`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tileflow.cli.messages import reported

asm = typer.Typer(help="Tile assembly.", no_args_is_help=True, rich_markup_mode=None)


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
        with suppress(typer.Exit), reported():
            program = assemble(source, include or [], target, defines, partial=True)
            notes = {"cannot execute": program.unimplemented, "undefined": program.undefined}
            listed = (f"; {what}: {', '.join(names)}" for what, names in notes.items() if names)
            typer.echo(f"{source}: ok, {4 * len(program.code):,} bytes of code{''.join(listed)}")
            passed += 1
    if len(sources) > 1:
        typer.echo(f"{passed} of {len(sources)} files assemble")
    raise typer.Exit(0 if passed == len(sources) else 2)
