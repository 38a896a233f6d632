"""The vector and AMP GradW codelets, in every size of block and pair of types."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, panels, put, slots_of, type_name

from counted import PRODUCT_TYPES, TARGETS, Case
from tileflow.kernels.gradw import arithmetic, metainfo
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES


def gradw_files(side, is_amp, dtype, partials, generation):
    types = f"{type_name(dtype)}_{type_name(partials)}"
    if is_amp and (side, types, generation) == (16, "half_half", 2):
        types += "_2ampsets"
    name = f"Block{side}x{side}SparseDenseMatMul{'Amp' * is_amp}GradW_{types}.S"
    return name, "BlockMatMulGradWCommon.S"


def launch_gradw(tile, side, is_amp, *, meta, r, q, s, id, zero):
    """The new `r`, and the slots of every launch.

    `q` and `s` are [z, columns], or for the AMP, [panels, chunks, side, D].
    """
    if is_amp:
        sizes = [q.shape[1] * q.shape[3]]
    else:
        sizes = [len(q), q[0].nbytes // VECTOR_BYTES, s[0].nbytes // VECTOR_BYTES]
    name = f"SparseDenseMatMulBlock{'Amp' * is_amp}GradW"
    types = f"{type_name(q.dtype)}_{type_name(r.dtype)}"
    q_at, s_at, r_at = put(tile, q), put(tile, s, interleaved=True), put(tile, r, interleaved=True)
    sizes = np.uint16([zero * r.nbytes // VECTOR_BYTES, *sizes])
    state = [q_at, r_at, put(tile, meta), s_at, np.uint16([id]), *sizes]
    launch = tile.launch(f"__runCodelet_popsparse__{name}___{types}_{side}_{side}", state)
    return get(tile, r_at, r), slots_of(launch)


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
    is_amp = False

    @property
    def files(self):
        return gradw_files(self.block, self.is_amp, self.dtype, self.partials, self.generation)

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
        codelet = arithmetic.codelet(self.is_amp, is_first_slice=self.zero)
        q, s, r = field(*self.as_panels(q)), field(*self.as_panels(s)), field(r)
        sizes = {"zero": self.zero, "rows": self.z, "block": self.block}
        run(codelet, q=q, s=s, r=r, meta=field(meta), **sizes)
        return r.data

    def launch(self, tile, **arrays):
        return launch_gradw(tile, self.block, self.is_amp, **arrays, id=1, zero=self.zero)

    def assembly(self, tile):
        q, s, r, meta = self.operands()
        return self.launch(tile, meta=meta, r=r, q=q, s=s)


@dataclass(frozen=True)
class AmpGradW(VectorGradW):
    is_amp = True

    def as_panels(self, matrix):
        """Each is block-transposed, to [1, chunks, block, D]."""
        chunks = (1, -1, depth(self.dtype), self.block)
        return [panel.reshape(chunks).swapaxes(2, 3) for panel in panels(matrix, self.block)]

    def assembly(self, tile):
        q, s, r, meta = self.operands()
        q, s = (np.concatenate(self.as_panels(matrix)) for matrix in (q, s))
        out, slots = self.launch(tile, meta=meta, r=r, q=q, s=s)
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
