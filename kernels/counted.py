"""What it means for a cost table to be counted.

The tests find every `Counted` record that a module of the kernels holds, alone or in a dict. Each
whole number in it must be needed to reproduce a recorded run of its `source` on the simulator. So
an estimate belongs in a record or a constant of another kind.
"""

from dataclasses import dataclass

# The bytes of an element, by which the tables are keyed.
HALF, FLOAT = 2, 4


@dataclass(frozen=True)
class Counted:
    """The issue slots of a worker in one of PopLibs' codelets."""

    source: str  # the `.S` file that they were counted from
