"""The lookup of rows, on rows that are whole turns of its copying loop."""

import zlib
from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of

from counted import TARGETS, Case
from tileflow.columns import ceil_div
from tileflow.kernels.indexing.multi_slice import MULTI_SLICE
from tileflow.numerics import WORKERS

TYPE_NAMES = {"float16": "half", "float32": "float", "int32": "int", "uint8": "unsigned_char"}


@dataclass(frozen=True)
class MultiSlice(Case):
    dtype: str
    table_rows: int
    first_row: int
    rows: int
    width: int
    indices: int

    library = "popops"
    files = "MultiSlice.S", "SliceCopyFunction.S", "BinarySearch.S"

    def operands(self):
        """The table has any bits, and so signalling NaNs too."""
        rng = np.random.RandomState(zlib.crc32(self.name.encode()))
        row_bytes = self.width * np.dtype(self.dtype).itemsize
        table = rng.randint(0, 256, (self.rows, row_bytes), np.uint8).view(self.dtype)
        offsets = rng.randint(0, self.table_rows, self.indices, np.int32)
        return table, offsets, np.ones((self.indices, self.width), self.dtype)

    def kernel(self, run):
        table, offsets, out = map(field, self.operands())
        place = {"first_row": self.first_row, "table_rows": self.table_rows}
        run(MULTI_SLICE, table=table, offsets=offsets, out=out, is_aligned=True, **place)
        return out.data

    def assembly(self, tile):
        table, offsets, stale = self.operands()
        out = put(tile, stale)
        pointers = [put(tile, offsets), self.indices, put(tile, table), out]
        # The width has the low half of its word. The flags above it are false.
        sizes = [self.first_row, self.rows, self.width, ceil_div(self.indices, WORKERS)]
        entry = f"__runCodelet_popops__MultiSlice___{TYPE_NAMES[self.dtype]}"
        launch = tile.launch(entry, pointers + sizes)
        return get(tile, out, stale), slots_of(launch)


# The rows of the whole table, the vertex's first row and its rows, the width and the indices.
SHAPES = [(5, 0, 5, 4, 1), (9, 0, 9, 12, 20), (40, 10, 10, 8, 57), (300, 200, 100, 36, 128)]
CASES = [
    MultiSlice(target, "nearest", dtype, *shape)
    for target in TARGETS
    for dtype in TYPE_NAMES
    for shape in SHAPES
]
