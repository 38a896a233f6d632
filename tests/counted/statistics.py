"""The continuous and the strided vertices of the general reduction, on whole vectors."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.asm.machine import MEMORY
from tileflow.kernels.statistics.arithmetic import REDUCE
from tileflow.kernels.statistics.jobs import Combine, Jobs
from tileflow.kernels.vectors import VECTOR_BYTES, by_worker
from tileflow.numerics import WORKERS

NAMES = {"ADD": "Add", "ADD_SQUARE": "SquareAdd", "MAX": "Max", "MIN": "Min"}


@dataclass(frozen=True)
class Reduction(Case):
    """Each worker's share of the units is a vertex of its own."""

    combine: str
    dtype: str
    result: str  # its type
    units: int
    vectors: int  # of terms, in a unit
    scale: float

    library = "popops"

    @property
    def lanes(self):
        return VECTOR_BYTES // np.dtype(self.dtype).itemsize

    def terms(self):
        return self.values("terms", self.shape, self.dtype)

    def kernel(self, run):
        outer, _, inner = self.shape
        out, jobs = field(np.ones(outer * inner, self.result)), Jobs(*np.c_[[0, *self.shape]])
        options = {"combine": int(Combine[self.combine]), "scale": self.scale}
        run(REDUCE, terms=field(self.terms()), out=out, jobs=jobs.table(), **options)
        return out.data

    def assembly(self, tile):
        outer, _, inner = self.shape
        out, slots = np.ones(outer * inner, self.result), np.zeros((1, WORKERS), int)
        by_output = self.terms().swapaxes(1, 2).reshape(len(out), -1)
        for worker, mine in enumerate(by_worker(out, len(out) // self.units)):
            if len(mine):
                at = put(tile, out[mine])
                entry, state = self.vertex(tile, by_output[mine], at)
                tile.workers[[0, worker]] = tile.workers[[worker, 0]]
                (slots[0, worker],) = tile.launch(entry, state, workers=1).slots
                tile.workers[[0, worker]] = tile.workers[[worker, 0]]
                out[mine] = get(tile, at, out[mine])
        return out, slots

    def pointers(self, *addresses):
        if self.generation == 1:
            return list(np.uint16((np.array(addresses) - MEMORY[1][0]) // 4))
        return list(addresses)

    def entry(self, vertex):
        scaled = "" if self.scale == 1 else "Scaled"
        types = f"{type_name(self.dtype)}_{type_name(self.result)}"
        function = f"popops__Reduce{NAMES[self.combine]}"
        return f"__runCodelet_popops__{scaled}{vertex}___{function}_{types}_false"


@dataclass(frozen=True)
class RowReduction(Reduction):
    @property
    def files(self):
        return (f"ContinuousReduction{'' if Combine[self.combine].is_sum else 'No'}Acc.S",)

    @property
    def shape(self):
        return self.units, self.vectors * self.lanes, 1

    def vertex(self, tile, rows, out):
        counts = np.uint16([len(rows) - 1, rows.shape[1]])
        scale = put(tile, np.float32([self.scale]))
        return self.entry("ContinuousReduce"), [
            *self.pointers(put(tile, rows), out),
            *counts,
            scale,
        ]


@dataclass(frozen=True)
class ColumnReduction(Reduction):
    files = ("ReductionSpecial3.S",)

    @property
    def shape(self):
        return 1, self.vectors, self.units * self.lanes

    def vertex(self, tile, columns, out):
        units = len(columns) // self.lanes
        counts = put(tile, np.uint16([units - 1, self.vectors - 1, units]))
        terms, scale = put(tile, columns.T.copy()), put(tile, np.float32([self.scale]))
        entry = self.entry("Reduce") + "_popops__ReductionSpecialisation__STRIDED___REDUCE"
        return entry, [*self.pointers(out, terms), counts, *self.pointers(scale)]


KINDS = [(name, x, y) for name in ("ADD", "ADD_SQUARE") for x in DTYPES for y in DTYPES]
KINDS += [(name, x, x) for name in ("MAX", "MIN") for x in DTYPES]
# The rounding, the units, the vectors of each, and the scale.
SHAPES = [("nearest", 2, 2, 1), ("stochastic", 15, 19, 0.3)]
CASES = [
    form(target, rounding, *kind, *shape)
    for form in (RowReduction, ColumnReduction)
    for target in TARGETS
    for kind in KINDS
    for rounding, *shape in SHAPES
]
