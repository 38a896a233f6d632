"""What tileflow raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class TileflowError(Exception):
    """Bad input. The message names the cause."""


class OutOfTileMemory(TileflowError):
    """A program needs more memory than one of its tiles has: `tile_bytes`.

    `profile` is its plan's. One that is too large to plan has none, and `tile_bytes` is then the
    least that it could need.
    """

    def __init__(self, message: str, profile: Any = None, tile_bytes: int = 0) -> None:
        super().__init__(message)
        self.profile, self.tile_bytes = profile, tile_bytes


class CodeletError(TileflowError):
    """A codelet raised an exception, which is this one's cause."""


class TileflowWarning(UserWarning):
    """Input was accepted, but not exactly as it was given."""


def unknown(kind: str, name: object, known: Iterable[str]) -> TileflowError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    known = list(known)
    typed = str(name).lower()
    close = [each for each in known if each.endswith(f".{typed}")]
    close = close or get_close_matches(typed, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return TileflowError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def cause(error: Exception) -> object:
    """An error's own words, without the path that an OSError repeats."""
    return getattr(error, "strerror", None) or error


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Each library has its own errors for a damaged file. They all become one that names it."""
    try:
        yield
    except Exception as error:
        raise TileflowError(f"cannot read {what}: {cause(error)}") from None


def size_in_words(nbytes: float) -> str:
    power = min((len(str(int(nbytes))) - 1) // 3, 4)
    return f"{nbytes / 1000**power:,.{power > 0:d}f} {['', 'k', 'M', 'G', 'T'][power]}B"
