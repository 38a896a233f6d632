"""The strided vertex of the general reduction, on whole vectors."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.asm.machine import MEMORY
from tileflow.kernels.reduction.strided import STRIDED_SUM
from tileflow.kernels.vectors import VECTOR_BYTES


@dataclass(frozen=True)
class StridedReduce(Case):
    dtype: str
    terms: int
    vectors: int

    library = "popops"
    files = ("ReductionSpecial3.S",)
    launches = (None, None)  # the cost is one number, for one launch of one worker

    def operands(self):
        width = self.vectors * VECTOR_BYTES // np.dtype(self.dtype).itemsize
        return self.values("terms", (self.terms, width), self.dtype), np.ones(width, self.dtype)

    def kernel(self, run):
        terms, out = map(field, self.operands())
        run(STRIDED_SUM, terms=terms, out=out)
        return out.data

    def assembly(self, tile):
        terms, stale = self.operands()
        out, partials = put(tile, stale), put(tile, terms)
        counts = put(tile, np.uint16([self.vectors - 1, self.terms - 1, self.vectors]))
        state = [out, partials, counts]
        if self.generation == 1:
            state[:2] = np.uint16((np.array([out, partials]) - MEMORY[1][0]) // 4)
        types = f"{type_name(self.dtype)}_" * 2
        entry = (
            f"__runCodelet_popops__Reduce___popops__ReduceAdd_{types}false_"
            "popops__ReductionSpecialisation__STRIDED___REDUCE"
        )
        launch = tile.launch(entry, state, workers=1)
        return get(tile, out, stale), [launch.slots]


# The rounding, the terms and the vectors.
SHAPES = [("nearest", 2, 1), ("stochastic", 3, 4), ("stochastic", 7, 9), ("nearest", 40, 20)]
CASES = [
    StridedReduce(target, rounding, dtype, *shape)
    for target in TARGETS
    for dtype in DTYPES
    for rounding, *shape in SHAPES
]
