"""The expressions of `#if` and `#elif`, which follow C: 64 bits, signed or unsigned."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from tileflow.asm.expressions import CHARACTER, character, quotient

# From the loosest to the tightest.
_LEVELS = [
    ["||"], ["&&"], ["|"], ["^"], ["&"], ["==", "!="], ["<", "<=", ">", ">="], ["<<", ">>"],
    ["+", "-"], ["*", "/", "%"],
]  # fmt: skip
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "|": operator.or_, "^": operator.xor, "&": operator.and_, "+": operator.add, "-": operator.sub,
    "*": operator.mul, "/": quotient, "%": lambda a, b: a - b * quotient(a, b),
}  # fmt: skip
_SIGNS: dict[str, Callable[[int], int]] = {
    "+": operator.pos,
    "-": operator.neg,
    "~": operator.invert,
}
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|(0[0-7]*)|[1-9]\d*)(u?l{0,2}|l{1,2}u)", re.IGNORECASE)


class _Number(NamedTuple):
    value: int
    is_unsigned: bool = False


def _wrapped(value: int, is_unsigned: bool) -> _Number:
    least = 0 if is_unsigned else -(2**63)
    return _Number((value - least) % 2**64 + least, is_unsigned)


def holds(tokens: list[str]) -> bool:
    """Whether a condition is true. Its macros are already expanded, so any name in it is zero."""
    parser = _Parser(tokens)
    result = parser.choice(is_live=True)
    parser.expect("")
    return bool(result.value)


class _Parser:
    """An operand that `&&`, `||` or `?:` skips is not live: its arithmetic raises no error."""

    def __init__(self, tokens: list[str]) -> None:
        self._text = " ".join(tokens)
        self._ahead = ["", *reversed(tokens)]

    def _next(self) -> str:
        return self._ahead.pop() if len(self._ahead) > 1 else ""

    def _malformed(self) -> ValueError:
        return ValueError(f"the condition {self._text!r} is not an integer expression")

    def expect(self, token: str) -> None:
        if self._next() != token:
            raise self._malformed()

    def choice(self, is_live: bool) -> _Number:
        condition = self._binary(0, is_live)
        if self._ahead[-1] != "?":
            return condition
        self._next()
        if_true = self.choice(is_live and bool(condition.value))
        self.expect(":")
        if_false = self.choice(is_live and not condition.value)
        chosen = if_true if condition.value else if_false
        return _wrapped(chosen.value, if_true.is_unsigned or if_false.is_unsigned)

    def _binary(self, level: int, is_live: bool) -> _Number:
        if level == len(_LEVELS):
            return self._primary(is_live)
        left = self._binary(level + 1, is_live)
        while self._ahead[-1] in _LEVELS[level]:
            name = self._next()
            is_settled = name == ("||" if left.value else "&&")
            right = self._binary(level + 1, is_live and not is_settled)
            left = _applied(name, left, right if is_live else right._replace(value=1))
        return left

    def _primary(self, is_live: bool) -> _Number:
        token = self._next()
        if token == "(":
            inner = self.choice(is_live)
            while self._ahead[-1] == ",":
                self._next()
                inner = self.choice(is_live)
            self.expect(")")
            return inner
        if token == "!":
            return _Number(not self._primary(is_live).value)
        if token in _SIGNS:
            value, is_unsigned = self._primary(is_live)
            return _wrapped(_SIGNS[token](value), is_unsigned)
        if integer := _INTEGER.fullmatch(token):
            value = int(integer[1], 8 if integer[2] else 0)
            return _wrapped(value, "u" in integer[3].lower() or value >= 2**63)
        if re.fullmatch(CHARACTER, token):
            return _Number(character(token))
        if token.isidentifier():
            return _Number(0)
        raise self._malformed()


def _applied(name: str, left: _Number, right: _Number) -> _Number:
    if name == "&&":
        return _Number(bool(left.value and right.value))
    if name == "||":
        return _Number(bool(left.value or right.value))
    if name in ("<<", ">>"):
        if not 0 <= right.value < 64:
            raise ValueError(f"a shift is by 0 to 63 bits, not {right.value:,}")
        shifted = left.value << right.value if name == "<<" else left.value >> right.value
        return _wrapped(shifted, left.is_unsigned)
    is_unsigned = left.is_unsigned or right.is_unsigned
    a, b = _wrapped(left.value, is_unsigned).value, _wrapped(right.value, is_unsigned).value
    if name in _COMPARISONS:
        return _Number(_COMPARISONS[name](a, b))
    return _wrapped(_ARITHMETIC[name](a, b), is_unsigned)
