"""The scaled add codelets, in every form, type and path."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from asm.references import scaled_assembly, scaled_kernel, type_name

from counted import DTYPES, Case
from tileflow.kernels.scaled.operation import Form, Path


@dataclass(frozen=True)
class ScaledAdd(Case):
    form: str
    dtype: str
    path: str
    lengths: tuple[int, ...]  # of the regions

    library = "popops"

    @property
    def files(self):
        kind = "XminusaXPlusbY" if self.form == "x-ax+by" else ""
        return (f"ScaledAdd2D{kind}_{type_name(self.dtype)}.S",)

    def fields(self):
        a, b = np.array([1 if self.form == "x+by" else 0.3, -1.7], self.dtype)
        x, y = (self.values(name, (sum(self.lengths),), self.dtype) for name in "xy")
        path = get_args(Path).index(self.path)
        return {"x": x, "y": y, "lengths": self.lengths, "a": a, "b": b, "path": path}

    def kernel(self, run):
        return scaled_kernel(self.fields(), run, get_args(Form).index(self.form))[0]

    def assembly(self, tile):
        return scaled_assembly(self.fields(), tile, get_args(Form).index(self.form))


# The target, the rounding and the lengths.
SHAPES = [
    ("gc2", "nearest", (3, 1, 2, 7, 14)),
    ("gc200", "stochastic", (4, 5, 6, 11, 1, 40, 9, 23)),
    ("gc2", "stochastic", (301,)),
    ("gc200", "nearest", (2, 8, 150)),
]
CASES = [
    ScaledAdd(target, rounding, form, dtype, path, lengths)
    for form in get_args(Form)
    for dtype in DTYPES
    if (form, dtype) != ("x-ax+by", "float32")
    for path in get_args(Path)
    for target, rounding, lengths in SHAPES
]
