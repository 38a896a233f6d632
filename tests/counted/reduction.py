"""ReduceAdd, on whole groups of 16 bytes."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, pointers, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.kernels.reduction.arithmetic import SUM
from tileflow.kernels.reduction.costs import GROUP_BYTES


@dataclass(frozen=True)
class ReduceAdd(Case):
    dtype: str
    sums: str  # their type
    terms: int
    groups: int

    library = "poplin"
    files = ("ReduceAddSingleInput.S",)

    def operands(self):
        width = self.groups * GROUP_BYTES // np.dtype(self.dtype).itemsize
        return self.values("terms", (self.terms, width), self.dtype), np.ones(width, self.sums)

    def kernel(self, run):
        terms, out = map(field, self.operands())
        run(SUM, terms=terms, out=out)
        return out.data

    def assembly(self, tile):
        terms, stale = self.operands()
        first, rest, out = put(tile, terms[0]), put(tile, terms[1:]), put(tile, stale)
        *before, first = pointers({"generation": self.generation}, rest, out, first)
        state = [*before, *np.uint16([self.terms - 1, stale.size]), first]
        types = f"{type_name(self.sums)}_{type_name(self.dtype)}"
        launch = tile.launch(f"__runCodelet_poplin__ReduceAdd___{types}_true_false", state)
        return get(tile, out, stale), slots_of(launch)


# The rounding, the terms and the groups.
SHAPES = [("nearest", 1, 1), ("stochastic", 2, 4), ("stochastic", 5, 9), ("nearest", 15, 20)]
CASES = [
    ReduceAdd(target, rounding, dtype, sums, *shape)
    for target in TARGETS
    for dtype in DTYPES
    for sums in DTYPES
    for rounding, *shape in SHAPES
]
