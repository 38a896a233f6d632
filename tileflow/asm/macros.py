"""The GNU assembler's macros, repeats and conditionals."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from tileflow.asm.expressions import SYMBOL
from tileflow.asm.sources import LABEL, MAX_DEPTH, AssemblyError, Statement, Where, split

MAX_STATEMENTS = 200_000  # that macros and repeats make in one file
MAX_MADE = 2**23  # bytes in those
MAX_LENGTH = 4096  # of a statement, unless it lists strings
_STRING_DIRECTIVES = (".ascii", ".asciz", ".string")

_WORD = re.compile(rf"({SYMBOL})?\s*(.*)", re.DOTALL)
_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|\s+|[^\s"(),]+|.""")
_OPERATORS = tuple("+-~/*=|^&!<>")
_TESTS = {
    ".if": operator.ne,
    **{f".if{x}": getattr(operator, x) for x in ["eq", "ne", "lt", "le", "gt", "ge"]},
}
_ENDS = {".macro": ".endm", ".rept": ".endr", ".irp": ".endr"}


class _Macro(NamedTuple):
    defaults: dict[str, str]  # by parameter
    qualifiers: dict[str, str]
    body: list[Statement]


class _Condition(NamedTuple):
    where: Where
    holds: bool
    is_settled: bool  # no later branch can be taken
    is_else: bool = False


@contextmanager
def located(where: Where) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise AssemblyError.at(where, error) from None
    except RecursionError:
        raise AssemblyError.at(where, "an expression is circular or too deep") from None


def first_word(text: str) -> tuple[str, str]:
    match = _WORD.match(text)
    assert match is not None
    return match[1] or "", match[2]


def _keyword(text: str) -> tuple[str, str]:
    """A label may have the name of a macro or a directive."""
    return ("", text) if LABEL.match(text) else first_word(text)


def arguments(text: str, most: int = 0) -> list[str]:
    """Commas part them, and so do spaces, except in parentheses and beside an operator.

    If there can be only `most`, the last is all the rest.
    """
    parts, depth, pieces = [""], 0, _PIECE.findall(text.strip())
    for piece, after in zip(pieces, [*pieces[1:], ""], strict=False):
        depth += (piece == "(") - (piece == ")")
        if depth > 0 or len(parts) == most or not (piece == "," or piece.isspace()):
            parts[-1] += piece
        elif piece == "," or not (
            not parts[-1] or parts[-1].endswith(_OPERATORS) or after.startswith((",", *_OPERATORS))
        ):
            parts.append("")
    return parts if pieces else []


class Expander:
    """Yields labels, directives and instructions. A condition sees all that was yielded before."""

    def __init__(self, evaluate: Callable[[str], int], is_defined: Callable[[str], bool]) -> None:
        self._evaluate, self._is_defined = evaluate, is_defined
        self._macros: dict[str, _Macro] = {}
        self._uses = self._made = self._bytes = 0

    def expand(self, statements: Iterable[Statement], depth: int = 0) -> Iterator[Statement]:
        source, conditions = iter(statements), list[_Condition]()
        for text, where in source:
            is_live = all(condition.holds for condition in conditions)
            with located(where):
                if len(text) > MAX_LENGTH and not text.startswith(_STRING_DIRECTIVES):
                    raise ValueError(f"a statement is longer than {MAX_LENGTH:,} characters")
                word, rest = _keyword(text)
                name = word.lower()
                if name.startswith(".if"):
                    holds = is_live and self._holds(name, rest)
                    conditions.append(_Condition(where, holds, holds or not is_live))
                elif name in (".else", ".elseif", ".endif"):
                    if not conditions:
                        raise ValueError(f"{name} has no .if")
                    began, _, is_settled, was_else = conditions.pop()
                    if name != ".endif":
                        if was_else:
                            raise ValueError(f"{name} comes after .else")
                        is_else = name == ".else"
                        holds = not is_settled and (is_else or self._holds(".if", rest))
                        conditions.append(_Condition(began, holds, holds or is_settled, is_else))
                elif not is_live:
                    continue
                elif name == ".exitm" and depth:
                    return
                elif name in (".exitm", *_ENDS.values()):
                    raise ValueError(f"{name} is outside any macro or repeat")
                elif name == ".macro":
                    self._define(rest, _body(source, name))
                elif name == ".purgem":
                    self._macros.pop(rest, None)
                elif name in _ENDS or word in self._macros:
                    if depth == MAX_DEPTH:
                        raise ValueError(f"macros are nested more than {MAX_DEPTH} deep")
                    yield from self.expand(self._made_by(word, rest, where, source), depth + 1)
                else:
                    yield Statement(text, where)
        if conditions:
            raise AssemblyError.at(conditions[-1].where, "this .if has no .endif")

    def _holds(self, directive: str, rest: str) -> bool:
        if directive in _TESTS:
            return bool(_TESTS[directive](self._evaluate(rest), 0))
        first, _, second = map(str.strip, rest.partition(","))
        facts = {"c": first == second, "b": not rest, "def": self._is_defined(rest)}
        if (kind := directive[3:].removeprefix("n")) not in facts:
            raise ValueError(f"unknown directive {directive}")
        return facts[kind] != directive.startswith(".ifn")

    def _define(self, header: str, body: list[Statement]) -> None:
        name, rest = first_word(header)
        if not name:
            raise ValueError("a macro needs a name")
        if name in self._macros:
            raise ValueError(f"the macro {name} is defined twice")
        self._macros[name] = macro = _Macro({}, {}, body)
        for parameter in filter(None, arguments(rest)):
            if not (match := re.fullmatch(r"(\w+)(?::(req|vararg))?(?:=(.*))?", parameter)):
                raise ValueError(f"{parameter!r} is not a parameter")
            macro.defaults[match[1]], macro.qualifiers[match[1]] = _bare(match[3] or ""), match[2]

    def _made_by(
        self, word: str, rest: str, where: Where, source: Iterator[Statement]
    ) -> Iterator[Statement]:
        """The statements of a macro's use, or of a repeat."""
        uses: Iterable[Mapping[str, str]]
        if word in self._macros:
            body = [
                Statement(s.text, s.where._replace(macro=word, caller=where))
                for s in self._macros[word].body
            ]
            uses = [_bound(word, self._macros[word], rest) | {"@": str(self._uses)}]
            self._uses += 1
        elif word.lower() == ".rept":
            body, count = _body(source, ".rept"), self._evaluate(rest)
            _check_statements(self._made + _least_made(count, body))
            uses = ({} for _ in range(count))
        else:
            name, *values = arguments(rest) or [""]
            body, uses = _body(source, ".irp"), [{name: _bare(value)} for value in values]
        return chain.from_iterable(self._substituted(body, values) for values in uses)

    def _substituted(self, body: list[Statement], values: Mapping[str, str]) -> Iterator[Statement]:
        self._made += 1 + len(body)
        _check_statements(self._made)
        values = {**values, "()": ""}
        for text, where in body:
            text = re.sub(r"\\(@|\(\)|[\w$]+)", lambda name: values.get(name[1], name[0]), text)
            self._bytes += len(text)
            if self._bytes > MAX_MADE:
                raise ValueError(f"macros and repeats make more than {MAX_MADE:,} bytes of source")
            yield from split(text, where)


def _check_statements(count: int) -> None:
    if count > MAX_STATEMENTS:
        raise ValueError(f"macros and repeats make more than {MAX_STATEMENTS:,} statements")


def _least_made(count: int, body: list[Statement]) -> int:
    """How many statements a `.rept` is sure to make, with the plain repeats nested in it."""
    keywords = [_keyword(statement.text) for statement in body]
    names = {word.lower() for word, _ in keywords}
    if ".exitm" in names:
        return 0
    made = count * (1 + len(body))
    if any(name.startswith(".if") or name in (".irp", ".macro") for name in names):
        return made
    turns = [count]  # how often each of the open repeats makes its body
    for word, rest in keywords:
        if word.lower() == ".rept":
            turns.append(turns[-1] * int(rest) if re.fullmatch(r"[1-9][0-9]{0,17}", rest) else 0)
        elif word.lower() == ".endr":
            made += turns.pop()
        elif len(turns) > 1:
            made += turns[-1]
        if made > MAX_STATEMENTS:
            break
    return made


def _body(source: Iterator[Statement], opening: str) -> list[Statement]:
    body, depth, end = list[Statement](), 1, _ENDS[opening]
    for statement in source:
        name = _keyword(statement.text)[0].lower()
        depth += (_ENDS.get(name) == end) - (name == end)
        if not depth:
            return body
        body.append(statement)
    raise ValueError(f"this {opening} has no {end}")


def _bound(name: str, macro: _Macro, text: str) -> dict[str, str]:
    values, parameters = dict(macro.defaults), [*macro.defaults]
    given = arguments(text, len(parameters) if "vararg" in macro.qualifiers.values() else 0)
    for k, argument in enumerate(given):
        keyword, equals, value = argument.partition("=")
        if equals and keyword in values and not value.startswith("="):
            values[keyword] = _bare(value)
        elif k >= len(parameters):
            raise ValueError(f"{name} takes {len(parameters)} arguments, not {len(given)}")
        elif argument:
            values[parameters[k]] = _bare(argument)
    for parameter, qualifier in macro.qualifiers.items():
        if qualifier == "req" and not values[parameter]:
            raise ValueError(f"{name} needs its argument {parameter}")
    return values


def _bare(argument: str) -> str:
    return re.sub(r'"((?:[^"\\]|\\.)*)"', r"\1", argument)
