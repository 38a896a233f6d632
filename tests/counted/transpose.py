"""The block transposes."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.columns import ceil_div
from tileflow.kernels.transpose import arithmetic as transpose
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class BlockTranspose(Case):
    dtype: str
    block: int
    blocks: int
    chunks: int

    library = "popsparse"

    @property
    def files(self):
        return (f"BlockTransposeGradW_{type_name(self.dtype)}.S",)

    def operands(self):
        depth = transpose.depth(self.dtype)
        x = self.values("x", (self.chunks * depth, self.blocks * self.block), self.dtype)
        return x, np.ones((self.blocks, self.chunks, self.block, depth), self.dtype)

    def kernel(self, run):
        x, out = map(field, self.operands())
        run(transpose.TRANSPOSE, x=x, out=out)
        return out.data

    def assembly(self, tile):
        x, stale = self.operands()
        out = put(tile, stale, interleaved=True)
        sizes = np.uint16([self.block, self.blocks, len(x), ceil_div(self.blocks, WORKERS)])
        entry = f"__runCodelet_popsparse__BlockTransposeGradW___{type_name(self.dtype)}"
        launch = tile.launch(entry, [put(tile, x), out, *sizes])
        return get(tile, out, stale), slots_of(launch)


# The side of a block, the blocks and the chunks.
SHAPES = [(4, 1, 1), (16, 4, 2), (8, 7, 3), (4, 15, 4), (16, 12, 1)]
CASES = [
    BlockTranspose(target, "nearest", dtype, *shape)
    for target in TARGETS
    for dtype in DTYPES
    for shape in SHAPES
]
