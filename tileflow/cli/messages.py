"""How the commands show warnings and errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tileflow.errors import OutOfTileMemory, TileflowError, TileflowWarning


@contextmanager
def reported() -> Iterator[None]:
    """Show warnings and errors as plain lines, and turn errors into exit statuses."""
    with warnings.catch_warnings(action="always", category=TileflowWarning):
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            yield
        except TileflowError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(3 if isinstance(error, OutOfTileMemory) else 2) from None
