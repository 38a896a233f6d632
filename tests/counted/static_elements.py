"""The static element-wise sparse codelets, which read the very tables that ours do."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.kernels.products.elements import costs, meta_info
from tileflow.kernels.products.elements.arithmetic import STATIC_ELEMENTS

FEATURES = 13


@dataclass(frozen=True)
class StaticElements(Case):
    dtype: str
    rows: tuple[int, ...]  # the elements in each row
    z: int

    library = "popsparse"

    @property
    def files(self):
        return (costs.SLOTS[np.dtype(self.dtype).itemsize].source,)

    def operands(self):
        x = self.values("x", (FEATURES, self.z), self.dtype)
        w = self.values("w", (sum(self.rows),), self.dtype)
        feature = 5 * np.arange(len(w)) % FEATURES
        cells = meta_info.CellRows(np.array([len(self.rows)]), np.array(self.rows), feature)
        stale = np.ones((len(self.rows), self.z), self.dtype)
        return x, w, meta_info.encode(cells, self.z, x.dtype), stale

    def kernel(self, run):
        x, w, meta, stale = self.operands()
        out = field(stale)
        run(STATIC_ELEMENTS, x=field(x), w=field(w), meta=meta, out=out, z=self.z)
        return out.data

    def assembly(self, tile):
        x, w, meta, stale = self.operands()
        out = put(tile, stale)
        # A worker loads from `x` and from the table at once, so they lie in different memory.
        pointers = [out, put(tile, x, interleaved=True), put(tile, w), put(tile, meta.data)]
        types = "_".join([type_name(self.dtype)] * 2)
        entry = f"__runCodelet_popsparse__StaticSparseDenseElementWise___{types}"
        launch = tile.launch(entry, np.uint32([*pointers, self.z]).tobytes())
        return get(tile, out, stale), slots_of(launch)


# The rounding, the elements in each row, and the vectors of z.
SHAPES = [
    ("nearest", (1,), 1),
    ("stochastic", (3, 1, 2, 5, 1, 1, 4, 2, 2), 1),
    ("stochastic", (2, 7), 2),
    ("nearest", (4, 1, 1, 9, 2), 2),
    ("stochastic", (1, 2, 3, 4, 5, 6, 7, 8), 2),
    ("stochastic", (5, 1, 2), 3),
    ("nearest", (2,) * 13, 3),
    ("stochastic", (1, 1, 9), 4),
    ("stochastic", (3, 3, 1, 12, 2, 1, 1), 4),
    ("stochastic", (6, 2, 2), 6),
    ("stochastic", (2, 1, 4, 1, 3, 2, 2, 1, 5, 3), 7),
    ("nearest", (11, 3, 6, 1, 1, 2, 8), 10),
    ("stochastic", (4,), 12),
]
CASES = [
    StaticElements(target, rounding, dtype, rows, vectors * 8 // np.dtype(dtype).itemsize)
    for target in TARGETS
    for dtype in DTYPES
    for rounding, rows, vectors in SHAPES
]
