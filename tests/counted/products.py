"""The 1x1 AMP convolutions that dense products use, and the static block-sparse codelets."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, panels, put, slots_of, type_name

import tileflow as tfl
from counted import DTYPES, PRODUCT_TYPES, TARGETS, Case
from tileflow.kernels.products import costs
from tileflow.kernels.products.dense.arithmetic import STARTING
from tileflow.kernels.products.sparse.arithmetic import STATIC
from tileflow.kernels.vectors import VECTOR_BYTES


@dataclass(frozen=True)
class Dense(Case):
    dtype: str
    partials: str
    rows: int
    in_groups: int
    out_groups: int

    library = "poplin"
    cycles_tolerance = 0.05

    @property
    def unit(self):
        types = np.dtype(self.dtype), np.dtype(self.partials)
        return costs.codelet_for(tfl.target(self.target), *types)

    @property
    def files(self):
        return (self.unit.cost.source,)

    def operands(self):
        ins, outs = self.in_groups * self.unit.ins, self.out_groups * self.unit.outs
        x = self.values("x", (self.rows, ins), self.dtype)
        w = self.values("w", (ins, outs), self.dtype)
        return x, w, np.ones((self.rows, outs), self.partials)

    def kernel(self, run):
        x, w, out = map(field, self.operands())
        run(STARTING, x=x, w=w, out=out, zero=True)
        return out.data

    def worklist(self, x_row, out_row):
        """Each worker's offset in the output, its rows less three, and its offset in the input."""
        edges = self.unit.edges(np.array([self.rows]))[0]
        out_at, x_at = (edges[:-1] * row.nbytes // VECTOR_BYTES for row in (out_row, x_row))
        return np.column_stack([out_at, np.diff(edges) - 3, x_at]).astype(np.int16)

    def assembly(self, tile):
        unit, (x, w, stale) = self.unit, self.operands()
        x, stale = panels(x, unit.ins), panels(stale, unit.outs)
        # For each group of inputs, the groups of outputs descend.
        groups = np.split(w, self.in_groups)
        w = [part.T for group in groups for part in reversed(panels(group, unit.outs))]
        outs = [put(tile, part, interleaved=True) for part in stale]
        tables = [[put(tile, part) for part in x], [put(tile, part) for part in w], outs]
        # What the codelet's loop has not yet stepped over at the end of a row, in elements.
        out_stride = (2 if self.partials == "float32" else 4) - 8 + unit.outs - 8 * (unit.outs > 8)
        sizes = np.int16([0, self.out_groups - 1, self.in_groups, 1, unit.outs, out_stride])
        types = f"{type_name(self.dtype)}_{type_name(self.partials)}"
        options = f"true_false_{unit.outs}_{VECTOR_BYTES // x[0].itemsize}_false"
        launch = tile.launch(
            f"__runCodelet_poplin__ConvPartial1x1Out___{types}_{options}",
            [*tables, self.worklist(x[0][0], stale[0][0]), *sizes],
        )
        out = np.hstack([get(tile, at, stale[0]) for at in outs])
        return out, [slots_of(launch).sum(axis=0)]


@dataclass(frozen=True)
class StaticSparse(Case):
    block: int
    dtype: str
    rows: tuple[int, ...]  # the blocks in each row
    z: int

    library = "popsparse"
    cycles_tolerance = 0.05

    @property
    def unit(self):
        dtype = np.dtype(self.dtype)
        return costs.codelet_for(tfl.target(self.target), dtype, dtype, self.block)

    @property
    def clears_first(self):
        return self.dtype == "float32" and self.block > 4

    @property
    def files(self):
        return self.unit.cost.source, *([costs.CLEARING.source] if self.clears_first else [])

    def operands(self):
        x = self.values("x", (max(self.rows), self.z, self.block), self.dtype)
        return x, self.values("w", (sum(self.rows), self.block, self.block), self.dtype)

    def kernel(self, run):
        x, w = self.operands()
        out = field(np.ones((self.z, len(self.rows) * self.block), self.dtype))
        places = [(row, panel) for row, count in enumerate(self.rows) for panel in range(count)]
        meta = field(np.uint16(places).ravel())
        fields = {"x": field(*x), "w": field(w[None]), "out": out, "meta": meta}
        run(STATIC, **fields, block=self.block, flip=False)
        return out.data

    def meta_info(self, pitch):
        """The workers' rows, and then each block row's offset and the offsets of its panels."""
        edges = self.unit.edges(np.array([self.z]))[0]
        words = [*np.column_stack([edges[:-1], np.diff(edges)]).ravel(), len(self.rows) - 1]
        for row, count in enumerate(self.rows):
            words += [row * pitch, count - 1, *(pitch * np.arange(count))]
        return np.uint16(words)

    def assembly(self, tile):
        (x, w), block = self.operands(), self.block
        # Offsets count vectors for each column of a block, so a panel's rows are padded to those.
        x = np.pad(x, [(0, 0), (0, -self.z % (VECTOR_BYTES // x.itemsize)), (0, 0)])
        w = w.reshape(len(w), block, -1, self.unit.ins).swapaxes(1, 2)
        height = x.shape[1] if len(self.rows) > 1 else self.z  # a lone row needs no offset
        sums = np.ones((len(self.rows), height, block), self.dtype)
        with_padding = np.append(sums, np.zeros(2 * block, self.dtype))
        q = put(tile, with_padding, interleaved=True)
        s = tile.put(np.append(x, np.zeros(4 * block, self.dtype)))
        meta = self.meta_info(x[0, :, 0].nbytes // VECTOR_BYTES)
        sizes = np.uint16([with_padding.nbytes, x.nbytes]) // VECTOR_BYTES
        types = f"{type_name(self.dtype)}_" * 2
        entry = f"__runCodelet_popsparse__StaticSparseDenseMatMulBlock___{types}{block}_{block}"
        slots = slots_of(tile.launch(entry, [w.copy(), meta, s, q, *sizes]))
        if not self.clears_first:
            slots = np.insert(slots, 0, 0, axis=0)
        out = np.hstack(tile.get(q, self.dtype, sums.shape)[:, : self.z])
        return out, [slots[0], slots[1:].sum(axis=0)]


# The rounding, the rows, and the groups of inputs and of outputs. Workers get 0 to 7 rows.
DENSE_SHAPES = [
    ("nearest", 3, 1, 1),
    ("stochastic", 5, 3, 2),
    ("stochastic", 9, 1, 3),
    ("nearest", 15, 2, 1),
    ("stochastic", 14, 4, 3),
    ("stochastic", 27, 1, 2),
    ("nearest", 40, 3, 1),
    ("stochastic", 21, 2, 2),
]
# The rounding, the blocks in each row, and the rows of the batch.
SPARSE_SHAPES = [
    ("nearest", (1,), 2),
    ("stochastic", (2, 1, 3), 4),
    ("stochastic", (1, 1), 10),
    ("nearest", (4,), 8),
    ("stochastic", (3, 2), 14),
    ("stochastic", (1, 2), 22),
    ("nearest", (1, 1, 1), 28),
    ("stochastic", (5,), 40),
    ("stochastic", (3,), 7),
]
CASES = [
    Dense(target, rounding, dtype, partials, *shape)
    for target in TARGETS
    for dtype, partials in PRODUCT_TYPES
    for rounding, *shape in DENSE_SHAPES
] + [
    StaticSparse("gc200", rounding, block, dtype, *shape)
    for block in (4, 8, 16)
    for dtype in DTYPES
    for rounding, *shape in SPARSE_SHAPES
]
