"""Values as people type them, checked against type annotations.

Workloads and targets declare what they take with the annotations here, so a value means the same
on the command line, in a TOML file and in Python.
"""

import math
import os
import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tileflow.errors import TileflowError, reading

MAX_FILE_BYTES = 2**30

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_VAST = 2**31 - 1  # a limit that is there only to keep the arithmetic sound
_NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"


@dataclass(frozen=True)
class Range:
    """Inclusive bounds on a number. With a `unit`, text may carry it and an SI or binary prefix."""

    low: float
    high: float
    unit: str = ""


@dataclass(frozen=True)
class Meaning:
    """What a parameter or an input is, for `--help` and the manual. It goes in `Annotated`.

    `default` says in words what happens if it is left out, where its default value is None.
    """

    text: str
    default: str = ""


class File(str):
    """The name of a file, read at once, so that its `content` reaches any Dask worker.

    It may be written FILE:NAME, for one `member` of a file that holds several arrays.
    """

    content: bytes
    member: str

    @staticmethod
    def read(name: str | os.PathLike[str]) -> "File":
        file = File(name)
        path, file.member = split_member(file)
        with reading(name):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")
            file.content = path.read_bytes()
        return file

    @property
    def path(self) -> Path:
        return Path(self.removesuffix(f":{self.member}") if self.member else self)


def split_member(text: str) -> tuple[Path, str]:
    """FILE:NAME as its two parts, and any other text as a path. Either part may hold colons."""
    colons = [colon.start() for colon in re.finditer(":(?=.)", text)]
    for end in [len(text), *reversed(colons)]:
        if os.path.isfile(text[:end]):  # noqa: PTH113  # takes any text
            return Path(text[:end]), text[end + 1 :]
    return Path(text), ""


def read_text(path: Path) -> str:
    """A file that a person wrote, with or without a byte-order mark and with any line ends."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = 1 + error.object.count(b"\n", 0, error.start)
        raise ValueError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


Count = Annotated[int, Range(1, 2**31 - 1)]
Flag = bool | Literal[0, 1] | None
Size = Annotated[int, Range(1, 2**40)]
Fraction = Annotated[float, Range(0, 1)]
Seed = Annotated[int, Range(0, 2**64 - 1)]


def convert(name: str, value: Any, annotation: Any) -> Any:
    """`value`, or the text of one, as the annotated type."""
    try:
        return _convert(value, annotation)
    except (ValueError, ArithmeticError):
        raise TileflowError(f"{name} must be {describe(annotation)}, not {value!r}") from None


def meaning_of(annotation: Any) -> Meaning:
    """An annotation's last `Meaning` or plain text. Without either, the text is empty."""
    for note in reversed(getattr(annotation, "__metadata__", ())):
        if isinstance(note, Meaning | str):
            return Meaning(note) if isinstance(note, str) else note
    return Meaning("")


def _parts(annotation: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """An annotation with no note but its `Range`, and the origin and the arguments of that."""
    if get_origin(annotation) is Annotated:
        kind, *notes = get_args(annotation)
        bounds = next((note for note in notes if isinstance(note, Range)), None)
        return (annotation, Annotated, (kind, bounds)) if bounds else _parts(kind)
    return annotation, get_origin(annotation), get_args(annotation)


def choices_of(annotation: Any) -> str:
    """A brief `describe`, for a table. Words to type are in backticks, and vast limits left out."""
    *others, last = _choices(annotation)
    return f"{', '.join(others)} or {last}" if others else last


def _choices(annotation: Any) -> list[str]:
    annotation, origin, args = _parts(annotation)
    if origin in (Union, UnionType):
        return [words for arg in args if arg is not NoneType for words in _choices(arg)]
    if origin is Literal or annotation is bool:
        return [f"`{as_typed(choice)}`" for choice in args or (True, False)]
    if origin is tuple:
        return ["x".join("ABCDEFGH"[: len(args)])]
    if origin is Annotated:
        low, high = _bounds_in_words(args[1])
        return [f"at least {low}" if args[1].high >= _VAST else f"{low} to {high}"]
    return [_NOUNS.get(annotation, "a file's name")]


def as_typed(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, tuple):
        return "x".join(map(as_typed, value))
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _bounds_in_words(bounds: Range) -> list[str]:
    return [_number_in_words(x) for x in (bounds.low, bounds.high)]


def _number_in_words(x: float) -> str:
    if abs(x) > 2**64:
        return f"{x:.3g}"
    return f"{x:,}" if x % 1 else f"{int(x):,}"


def describe(annotation: Any) -> str:
    """The values that an annotation admits, in words."""
    annotation, origin, args = _parts(annotation)
    if origin in (Union, UnionType):
        return " or ".join(describe(arg) for arg in args if arg is not NoneType)
    if origin is Literal:
        return " or ".join(map(str, args))
    if origin is tuple:
        example = "x".join("3579"[: len(args)])
        return f"{len(args)} values such as {example}, each {describe(args[0])}"
    if origin is Annotated:
        low, high = _bounds_in_words(args[1])
        return f"{describe(args[0])} from {low} to {high} {args[1].unit}".rstrip()
    return _NOUNS.get(annotation, "a file's name")


def _convert(value: Any, annotation: Any) -> Any:
    annotation, origin, args = _parts(annotation)
    if origin in (Union, UnionType):
        for option in args:
            try:
                return _convert(value, option)
            except ValueError:
                continue
    elif origin is Literal or annotation is bool:
        spelling = str(getattr(value, "__name__", value)).strip().lower()  # np.float16 has a name
        for choice in args or (True, False):
            if spelling == str(choice).lower():
                return choice
    elif origin is tuple:
        parts = value.lower().split("x") if isinstance(value, str) else value
        if isinstance(parts, list | tuple):
            return tuple(_convert(part, arg) for part, arg in zip(parts, args, strict=True))
    elif origin is Annotated:
        number = _number(value, args[0], args[1].unit)
        if args[1].low <= number <= args[1].high:
            return number
    elif annotation in (int, float):
        return _number(value, annotation, "")
    elif isinstance(value, annotation):  # text, or None
        return value
    elif annotation is File and isinstance(value, str | os.PathLike):
        return File.read(value)
    raise ValueError(value)


def _number(value: Any, kind: type, unit: str) -> Any:
    suffix = rf"\s*([kmgt]i?)?(?:{re.escape(unit.lower())})?" if unit else "()"
    if isinstance(value, str):
        text = value.strip().lower()
        match = re.fullmatch(f"({_NUMBER}){suffix}", text.replace("bit/", "b/"))
        if not match or "b/" in value:  # a rate's small b may mean bits or bytes
            raise ValueError(value)
        value = Decimal(match[1]) * _PREFIXES[match[2] or ""] / (8 if "bit/" in text else 1)
    elif isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(value)
    if not isinstance(value, Integral) and not math.isfinite(value):
        raise ValueError(value)
    if kind is int and value != math.floor(value):
        raise ValueError(value)
    return kind(value)
