"""The names of the steps in which a pass works through its buckets."""

from enum import StrEnum


class Phase(StrEnum):
    """The end of a step's name. The pass's own name comes before it.

    A `Foresight` finds its steps by name, so it must spell them just as they were emitted.
    """

    DISTRIBUTE = "distribute"
    DISTRIBUTE_Z = "distribute z"  # GradW's buckets pass the other tiles of their own region
    PROPAGATE = "propagate"  # GradW works at a stop that its operands have come to
    PROPAGATE_X = "propagate x"
    PROPAGATE_Y = "propagate y"
    PROPAGATE_Z = "propagate z"
    HOME_X = "home x"
    HOME_Y = "home y"
