"""The symbols of one source file: its labels, the names that it sets, and those that it imports."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial

from tileflow.asm import machine
from tileflow.asm.expressions import SYMBOL, Undefined, Value, parse
from tileflow.asm.sources import Where


class Symbols:
    """`here` gives the value of `.`, and `warn` reports a doubtful expression."""

    def __init__(self, here: Callable[[], Value], warn: Callable[[str], None]) -> None:
        self.values: dict[str, Value] = {}
        self.labels: dict[str, Where] = {}
        self.exported: set[str] = set()
        self.weak: set[str] = set()  # exported, but another file's definition may take their place
        self.common_sizes: dict[str, int] = {}  # of the weak ones that `.comm` reserves
        self.imported: Mapping[str, Value] | None = None  # set by the linker
        self._here, self._warn = here, warn
        self._numbered: Counter[str] = Counter()  # how often each numeric label has been defined
        self._constants: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def parse(self, text: str) -> Value:
        return parse(text, self._reference, self._warn)

    def evaluate(self, text: str) -> int:
        """The value of an expression that is needed at once, and so cannot look ahead."""
        return self.parse(text)()

    def add_label(self, name: str, where: Where) -> None:
        if name.isdigit():
            self._numbered[name] += 1
            name = f"{name}#{self._numbered[name]}"
        if name in self.values:
            raise ValueError(f"{name} is defined twice")
        self.values[name], self.labels[name] = self._here(), where

    def equate(self, name: str, text: str) -> None:
        if not re.fullmatch(SYMBOL, name) or name in self.labels or name == ".":
            raise ValueError(f"{name!r} cannot be given a value")
        used: set[str] = set()

        def reference(other: str) -> Value:
            used.add(other)
            return self._reference(other)

        value = parse(text, reference, self._warn)
        if used <= self._constants:
            constant = value()
            self._constants.add(name)
            self.values[name] = lambda: constant
        else:  # It depends on addresses, so it is worked out once before linking and once after.
            self._constants.discard(name)
            remembered = cache(lambda is_linked: value())
            self.values[name] = lambda: remembered(self.imported is not None)

    def _reference(self, name: str) -> Value:
        """A symbol that is set more than once has the value that it had where it was used."""
        if name == ".":
            return self._here()
        if name.startswith("$") and name[1:].upper() in machine.CSRS:
            return lambda: machine.CSRS[name[1:].upper()] % 256
        if name[0].isdigit():
            number, direction = name[:-1], name[-1]
            name = f"{number}#{self._numbered[number] + (direction == 'f')}"
        return partial(self._resolve, name, self.values.get(name))

    def _resolve(self, name: str, when_used: Value | None) -> int:
        own = when_used or self.values.get(name)
        if self.imported is not None and (own is None or name in self.weak):
            if name in self.imported:
                return self.imported[name]()
            if name in self.weak:
                return 0
        if own is None:
            raise Undefined(name)
        return own()
