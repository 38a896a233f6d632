"""Statements that know where they came from, and the errors and warnings that say so."""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from tileflow.asm.expressions import SYMBOL
from tileflow.errors import TileflowError, TileflowWarning

MAX_DEPTH = 50  # of includes, and of macros of either kind

STRING = r'"(?:[^"\\]|\\.)*"'
LABEL = re.compile(rf"\s*({SYMBOL}|\d+)\s*:")
_STATEMENT = re.compile(rf"{LABEL.pattern}|#.*|[{{}}]|(?:{STRING}|'.'|[^;{{}}#])+")


class Where(NamedTuple):
    file: str
    line: int
    macro: str = ""  # whose body has this line
    caller: "Where | None" = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def chain(self) -> str:
        """A line for each macro around it, innermost first."""
        lines, where = [], self
        while where.caller:
            lines.append(f"\n  in the macro {where.macro}, used at {where.caller}")
            where = where.caller
        return "".join(lines if len(lines) <= 8 else [*lines[:4], "\n  ...", *lines[-3:]])


class Statement(NamedTuple):
    text: str
    where: Where


class AssemblyError(TileflowError):
    """A source that cannot be assembled. The message gives its file, its line and its macros."""

    @classmethod
    def at(cls, where: Where, problem: object) -> "AssemblyError":
        """The error for a problem at one place in the sources."""
        return cls(f"{where}: {str(problem)[:500]}{where.chain()}")


class Notes:
    """What is doubtful in the sources. A line is warned of once, however often it is expanded."""

    def __init__(self) -> None:
        self._chains: dict[str, str] = {}  # by message

    def add(self, where: Where, problem: str) -> None:
        self._chains.setdefault(f"{where}: {problem}", where.chain())

    def warn(self, stacklevel: int) -> None:
        for message, chain in self._chains.items():
            warnings.warn(message + chain, TileflowWarning, stacklevel=stacklevel + 1)


def split(line: str, where: Where) -> Iterator[Statement]:
    """Semicolons end statements, and labels and a bundle's braces are statements of their own."""
    for match in _STATEMENT.finditer(line):
        if (text := match[0].strip()) and not text.startswith("#"):
            yield Statement(text, where)
