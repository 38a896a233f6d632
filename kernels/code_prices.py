"""What exchange code counts for when spreadings are ranked, since it stays in memory for good."""

from typing import Any

CODE_CYCLES = 0.1  # for each byte
FRAGMENT_CODE_BYTES = 10  # the mean of the instructions that send or receive a run


def code_cycles(fragments: Any) -> Any:
    """The handicap of a step in which a tile receives so many fragments, and sends as many."""
    return CODE_CYCLES * FRAGMENT_CODE_BYTES * 2 * fragments
