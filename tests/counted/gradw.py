"""The vector and AMP GradW codelets, in every size of block and pair of types."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, panels, put, slots_of, type_name

from counted import PRODUCT_TYPES, TARGETS, Case
from tileflow.kernels.gradw import arithmetic, metainfo
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES


@dataclass(frozen=True)
class VectorGradW(Case):
    block: int
    dtype: str
    partials: str
    rows: tuple[int, ...]  # the blocks in each row
    z: int
    zero: bool

    library = "popsparse"
    cycles_tolerance = 0.02
    method = ""  # as the names of PopLibs' files and labels spell it

    @property
    def types(self):
        return f"{type_name(self.dtype)}_{type_name(self.partials)}"

    @property
    def files(self):
        name = f"Block{self.block}x{self.block}SparseDenseMatMul{self.method}GradW_{self.types}"
        has_two_sets = (self.method, self.block, self.partials) == ("Amp", 16, "float16")
        suffix = "_2ampsets" if has_two_sets and self.generation == 2 else ""
        return f"{name}{suffix}.S", "BlockMatMulGradWCommon.S"

    def operands(self):
        """Q and S [z, columns], the old blocks and the meta-info. Rows are flush with the right."""
        block, width = self.block, max(self.rows)
        places = [(x, y) for x, count in enumerate(self.rows) for y in range(width - count, width)]
        x0, y0 = block * np.transpose(places)
        q = self.values("q", (self.z, block * len(self.rows)), self.dtype)
        s = self.values("s", (self.z, block * width), self.dtype)
        r = self.values("r", (len(places) * block**2,), self.partials)
        return q, s, r, metainfo.encode(np.array([len(places)]), x0, y0, block).data

    def as_panels(self, matrix):
        return panels(matrix, self.block)

    def kernel(self, run):
        q, s, r, meta = self.operands()
        codelet = arithmetic.codelet(is_amp=bool(self.method), is_first_slice=self.zero)
        q, s, r = field(*self.as_panels(q)), field(*self.as_panels(s)), field(r)
        sizes = {"zero": self.zero, "rows": self.z, "block": self.block}
        run(codelet, q=q, s=s, r=r, meta=field(meta), **sizes)
        return r.data

    def launch(self, tile, q, s, old, meta, strides=()):
        sides = f"{self.block}_{self.block}"
        entry = f"__runCodelet_popsparse__SparseDenseMatMulBlock{self.method}GradW___"
        q, s, r = put(tile, q), put(tile, s, interleaved=True), put(tile, old, interleaved=True)
        sizes = np.uint16([self.zero * old.nbytes // VECTOR_BYTES, self.z, *strides])
        state = [q, r, put(tile, meta), s, np.uint16([1]), *sizes]
        launch = tile.launch(f"{entry}{self.types}_{sides}", state)
        return get(tile, r, old), slots_of(launch)

    def assembly(self, tile):
        q, s, old, meta = self.operands()
        strides = [matrix[0].nbytes // VECTOR_BYTES for matrix in (q, s)]
        return self.launch(tile, q, s, old, meta, strides)


@dataclass(frozen=True)
class AmpGradW(VectorGradW):
    method = "Amp"

    def as_panels(self, matrix):
        """Each is block-transposed, to [1, chunks, block, D]."""
        chunks = (1, -1, depth(self.dtype), self.block)
        return [panel.reshape(chunks).swapaxes(2, 3) for panel in panels(matrix, self.block)]

    def assembly(self, tile):
        q, s, old, meta = self.operands()
        q, s = (np.concatenate(self.as_panels(matrix)) for matrix in (q, s))
        out, slots = self.launch(tile, q, s, old, meta)
        return out, [slots[0], slots[1:].sum(axis=0)]


# The rounding, the blocks in each row, the length of the batch in grains, and whether to clear.
SHAPES = [
    ("nearest", (1,), 1, True),
    ("stochastic", (2, 1), 3, False),
    ("nearest", (5, 1, 4, 3), 2, False),
    ("stochastic", (7,), 5, True),
    ("nearest", (1, 1, 1), 4, True),
]
CASES = [
    kind(target, rounding, block, dtype, partials, rows, grains * grain, zero)
    for kind in (VectorGradW, AmpGradW)
    for target in TARGETS
    for block in (4, 8, 16)
    for dtype, partials in PRODUCT_TYPES
    if (block, dtype) != (16, "float32")  # such a block is taken as four of 8 x 8
    for grain in [depth(dtype) if kind is AmpGradW else 1]
    for rounding, rows, grains, zero in SHAPES
]
