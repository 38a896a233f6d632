"""Names that are unique within a graph."""

from collections.abc import Iterable


class Names:
    """Hands out names. One that is taken gains a number: `sum`, `sum_2`, `sum_3` and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._latest: dict[str, int] = {}  # the last number tried for each name

    def peek(self, name: str) -> str:
        """What `take` would give."""
        number = self._latest.get(name, 1)
        while (candidate := name if number == 1 else f"{name}_{number}") in self._taken:
            number += 1
        self._latest[name] = number
        return candidate

    def take(self, name: str) -> str:
        unique = self.peek(name)
        self._taken.add(unique)
        return unique
