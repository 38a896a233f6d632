"""Expressions in 64 bits, with the GNU assembler's precedence, which is not C's."""

import operator
import re
from collections.abc import Callable

import numpy as np

Value = Callable[[], int]  # a label has its value only once the program is linked

SYMBOL = r"[A-Za-z_.$][\w.$]*"
CHARACTER = r"'(?:[^'\\]|\\[^']+|\\')'"
_FLOAT = r"(?:(?:\d+\.\d*|\d+(?=e[-+]?\d))(?:e[-+]?\d+)?[hf]?|infh)(?![\w.$])"
_TOKEN = re.compile(rf"{_FLOAT}|{CHARACTER}|\d\w*|{SYMBOL}|<<|>>|[<>=!]=|<>|&&|\|\||\S")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([\da-fA-F]+)|(.))", re.DOTALL)
_ESCAPED = dict(zip(b"abfnrtv\"'\\", b"\a\b\f\n\r\t\v\"'\\", strict=True))


class Undefined(ValueError):
    """Of a symbol, which is its one argument."""

    def __str__(self) -> str:
        name, numbered, _ = self.args[0].partition("#")
        if numbered:
            return f"there is no label {name} in that direction"
        if name.startswith("$"):
            return f"there is no register {name}"
        return f"{name} is not defined"


def linked_value(value: Value, externals: set[str] | None) -> int:
    """With `externals`, a label that another file could define is added to them, and is zero."""
    try:
        return value()
    except Undefined as error:
        name = error.args[0]
        if externals is None or name.startswith((".L", "$")) or "#" in name:
            raise
        externals.add(name)
        return 0


def unescape(text: str) -> bytes:
    """The bytes of what stands between the quotes of a string."""
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise ValueError("a string has a byte that is not UTF-8; write it as an escape, as \\xe9")

    def byte(escape: re.Match[bytes]) -> bytes:
        octal, hexadecimal, letter = escape.groups()
        if not letter:
            return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) % 256])
        if letter[0] not in _ESCAPED:
            raise ValueError(f"unknown escape \\{letter.decode(errors='replace')}")
        return bytes([_ESCAPED[letter[0]]])

    return _ESCAPE.sub(byte, text.encode())


def character(token: str) -> int:
    if len(content := unescape(token[1:-1])) != 1:
        raise ValueError(f"{token} is not one byte")
    return content[0]


def quotient(a: int, b: int) -> int:
    """Rounded towards zero, as in C."""
    if not b:
        raise ValueError("division by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# From the loosest to the tightest. A comparison that holds gives -1.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {
        "==": lambda a, b: -(a == b), "!=": lambda a, b: -(a != b), "<>": lambda a, b: -(a != b),
        "<": lambda a, b: -(a < b), "<=": lambda a, b: -(a <= b),
        ">": lambda a, b: -(a > b), ">=": lambda a, b: -(a >= b),
    },
    {"+": operator.add, "-": operator.sub},
    {"|": operator.or_, "&": operator.and_, "^": operator.xor},
    {
        "*": operator.mul, "/": quotient, "%": lambda a, b: a - b * quotient(a, b),
        "<<": lambda a, b: a << b % 64, ">>": lambda a, b: a % 2**64 >> b % 64,
    },
]  # fmt: skip
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}


def parse(
    text: str, symbol: Callable[[str], Value], warn: Callable[[str], None] | None = None
) -> Value:
    """`symbol` gives the value of a name, or of a reference such as `1f`."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def binary(level: int) -> Value:
        if level == len(_LEVELS):
            return primary()
        left = binary(level + 1)
        while tokens[-1] in _LEVELS[level]:
            left = _applied(_LEVELS[level][tokens.pop()], left, binary(level + 1))
        return left

    def real(token: str) -> Value:
        if warn and not token.endswith("h"):
            warn(
                f"{token} has no h suffix, which Graphcore's assembler requires of a real number; "
                "here it stands for the bits of a float32"
            )
        return _float_bits(token)

    def primary() -> Value:
        token = tokens.pop() if len(tokens) > 1 else ""
        if token == "-" and re.fullmatch(_FLOAT, tokens[-1]):
            return real(token + tokens.pop())
        if token in _UNARY:
            return _applied(_UNARY[token], primary())
        if token == "(":
            inner = binary(0)
            if tokens[-1] == ")":
                tokens.pop()
                return inner
        elif re.fullmatch(_FLOAT, token):
            return real(token)
        elif re.fullmatch(CHARACTER, token):
            return _applied(lambda: character(token))
        elif re.fullmatch(rf"{SYMBOL}|\d+[fb]", token):
            return symbol(token)
        elif match := re.fullmatch(r"(0x[\da-f]+|0b[01]+|(0[0-7]*)|[1-9]\d*)u?l{0,2}", token, re.I):
            return _applied(lambda: int(match[1], 8 if match[2] else 0))
        raise ValueError(f"{text.strip()!r} is not an expression")

    value = binary(0)
    if tokens[-1]:
        raise ValueError(f"{text.strip()!r} is not an expression")
    return value


def _applied(function: Callable[..., int], *operands: Value) -> Value:
    return lambda: (function(*(operand() for operand in operands)) + 2**63) % 2**64 - 2**63


def _float_bits(token: str) -> Value:
    size = 2 if token.endswith("h") else 4
    with np.errstate(over="ignore"):
        number = np.array(float(token[:-1] if token[-1] in "hf" else token)).astype(f"f{size}")
    return lambda: int(number.view(f"u{size}"))
