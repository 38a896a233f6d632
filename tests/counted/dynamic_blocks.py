"""The dynamic block codelets, on buckets that have several sub-groups.

The `launch_` functions take ready-made buckets, so any layer's can be run on the assembly.
"""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of, type_name

import tileflow as tfl
from counted import PRODUCT_TYPES, TARGETS, Case
from counted.gradw import gradw_files, launch_gradw
from tileflow.kernels.dynamic.blocks.kit import BlockKit
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.gradw.metainfo import worker_runs
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

OWN_ID = 3
SHORT_SPAN_ADDRESS_BITS = 20


def product_files(kit, is_transposed):
    """The supervisor's file, the workers' and the one that clears."""
    types = f"{type_name(kit.dtype)}_{type_name(kit.partials)}"
    if (kit.side, types, kit.target.generation) == (16, "half_half", 2):
        types += "_2ampsets"
    stem = f"Block{kit.side}x{kit.side}SparseDenseMatMul"
    files = [f"{stem}GradA_{types}.S"] * is_transposed
    files += [f"{stem}_{types}.S", "Block4x4SparseDenseMatMul_float_float.S"]
    return tuple(dict.fromkeys(files))


def launch_product(tile, side, is_transposed, *, meta, r, x, out, id, zero):
    """Run the arrays of a kit's `product` fields, which must be whole blocks wide.

    It gives the new `out`, and the slots of the clearing and of all the other launches.
    """
    worklist = np.zeros((WORKERS, 2), np.uint16)
    runs = worker_runs(len(x))
    worklist[: len(runs)] = runs
    lists = tile.put(np.uint32([put(tile, bucket) for bucket in meta]))
    out_at = put(tile, out, interleaved=True)
    state = [
        [put(tile, bucket) for bucket in r],
        lists | len(meta) << SHORT_SPAN_ADDRESS_BITS,
        put(tile, x),
        out_at,
        *np.uint16([id, zero * out.nbytes // VECTOR_BYTES]),
        worklist,
        *np.uint16([out[0].nbytes, x[0].nbytes]) // VECTOR_BYTES,
    ]
    name = "SparseDenseMatMulBlock" + "GradA" * is_transposed
    types = f"{type_name(x.dtype)}_{type_name(out.dtype)}"
    slots = slots_of(tile.launch(f"__runCodelet_popsparse__{name}___{types}_{side}_{side}", state))
    return get(tile, out_at, out), [slots[0], slots[1:].sum(axis=0)]


def launch_bucket_gradw(tile, side, is_amp, *, meta, r, q, s, id, zero):
    """The same for the fields of `gradw`. It gives the new `r`."""
    r, slots = launch_gradw(tile, side, is_amp, meta=meta, r=r, q=q, s=s, id=id, zero=zero)
    return r, [slots[0], slots[1:].sum(axis=0)]


def as_fields(arrays):
    return {name: field(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class BucketCase(Case):
    """A vertex whose buckets are spelt like `a21.o1/a3`.

    A slash parts the buckets, and a dot their sub-groups. A sub-group is `o` if it is the vertex's
    own, and otherwise `a`. Then comes a digit for each of its rows, which counts the blocks.
    """

    block: int
    dtype: str
    partials: str
    buckets: str
    z: int
    zero: bool

    library = "popsparse"
    cycles_tolerance = 0.05
    has_gradw = True

    @property
    def kit(self):
        types = np.dtype(self.dtype), np.dtype(self.partials)
        return BlockKit(tfl.target(self.target), self.block, *types, self.has_gradw)

    def groups(self):
        """Rows are flush with the left and the right in turn, so that sub-groups overlap."""
        spelt = [
            (bucket, group)
            for bucket, groups in enumerate(self.buckets.split("/"))
            for group in groups.split(".")
            if group
        ]
        ids = np.array([OWN_ID if group[0] == "o" else OWN_ID + 1 for _, group in spelt], int)
        rows = [[int(digit) for digit in group[1:]] for _, group in spelt]
        width = max(map(max, rows), default=1)
        places = [
            (row, col + (width - count) * ((nth + row) % 2))
            for nth, counts in enumerate(rows)
            for row, count in enumerate(counts)
            for col in range(count)
        ]
        bucket = np.array([bucket for bucket, _ in spelt], int)
        blocks = np.array([sum(counts) for counts in rows], int)
        row, col = np.array(places, int).reshape(-1, 2).T
        return SubGroups(bucket, ids, ids // 2, ids % 2, blocks, row, col)

    def contents(self, dtype):
        """The meta-info, the values with room for one more block, and the region's sizes."""
        groups, buckets = self.groups(), self.buckets.count("/") + 1
        capacity = int(np.bincount(groups.bucket, groups.blocks, 1).max()) + 1
        words = 4 * self.kit.words(capacity, capacity) + 3 * len(self.buckets)
        meta = self.kit.encode(groups, buckets, words, self.z)
        r = self.values("r", (buckets, capacity * self.block**2), dtype)
        sizes = [(place.max(initial=0) + 1) * self.block for place in (groups.row, groups.col)]
        return meta, r, sizes


@dataclass(frozen=True)
class DynamicForward(BucketCase):
    is_transposed = False

    @property
    def has_gradw(self):
        return self.z % 2 == 1

    @property
    def files(self):
        return product_files(self.kit, self.is_transposed)

    def arrays(self):
        meta, r, sizes = self.contents(self.dtype)
        outs, ins = sizes[::-1] if self.is_transposed else sizes
        x = self.values("x", (self.z, ins), self.dtype)
        out = self.values("out", (self.z, outs), self.partials)
        return {"meta": meta, "r": r, "x": x, "out": out}

    def kernel(self, run):
        fields = as_fields(self.arrays())
        run(self.kit.product(self.is_transposed), **fields, id=OWN_ID, zero=self.zero)
        return fields["out"].data

    def assembly(self, tile):
        fields = {**self.arrays(), "id": OWN_ID, "zero": self.zero}
        return launch_product(tile, self.block, self.is_transposed, **fields)


@dataclass(frozen=True)
class DynamicGradA(DynamicForward):
    is_transposed = True


@dataclass(frozen=True)
class ForwardOfZeros(DynamicForward):
    """Every product and every old sum is -0, so the result shows whether the unit adds any +0."""

    def values(self, name, shape, dtype):
        return np.full(shape, 0.0 if name == "x" else -0.0, dtype)


@dataclass(frozen=True)
class DynamicGradW(BucketCase):
    is_amp = False

    @property
    def files(self):
        return gradw_files(self.block, self.is_amp, self.dtype, self.partials, self.generation)

    def operand(self, name, width):
        matrix = self.values(name, (self.z, width), self.dtype)
        if not self.is_amp:
            return matrix
        chunks = matrix.reshape(-1, depth(self.dtype), width // self.block, self.block)
        return chunks.transpose(2, 0, 3, 1).copy()

    def arrays(self):
        meta, r, (x, y) = self.contents(self.partials)
        return {"meta": meta, "r": r, "q": self.operand("q", x), "s": self.operand("s", y)}

    def kernel(self, run):
        fields = as_fields({**self.arrays(), "id": np.uint16([OWN_ID])})
        run(self.kit.gradw(self.is_amp), **fields, zero=self.zero)
        return fields["r"].data

    def assembly(self, tile):
        fields = {**self.arrays(), "id": OWN_ID, "zero": self.zero}
        return launch_bucket_gradw(tile, self.block, self.is_amp, **fields)


@dataclass(frozen=True)
class DynamicAmpGradW(DynamicGradW):
    is_amp = True


KITS = [
    (target, block, dtype, partials)
    for target in TARGETS
    for block in (4, 8, 16)
    for dtype, partials in PRODUCT_TYPES
    if (block, dtype) != (16, "float32")  # such a block is taken as four of 8 x 8
]
# The rounding, the buckets, the rows of the batch, and whether to clear. Workers get 0 to 7 rows.
PRODUCT_SHAPES = [
    ("nearest", "o1", 2, True),
    ("stochastic", "a2.o21.a1/o13", 7, False),
    ("stochastic", "o12.a11.o2//a3/a1.o1", 16, True),
    ("nearest", "a1.a22/", 9, False),
    ("stochastic", "o312", 39, False),
]
# The same with one bucket, and with the batch in grains.
GRADW_SHAPES = [
    ("stochastic", "a2.o21.a1", 3, True),
    ("stochastic", "o52.a11.o1.o2", 2, False),
    ("nearest", "a1.a22", 1, False),
    ("nearest", "a1.a1.a1.o1", 1, False),
]
CASES = [
    kind(target, rounding, *kit, *shape)
    for kind in (DynamicForward, DynamicGradA)
    for target, *kit in KITS
    for rounding, *shape in PRODUCT_SHAPES
]
CASES += [ForwardOfZeros(target, "nearest", *kit, "o1", 15, False) for target, *kit in KITS]
CASES += [
    kind(target, rounding, block, dtype, partials, buckets, grains * grain, zero)
    for kind in (DynamicGradW, DynamicAmpGradW)
    for target, block, dtype, partials in KITS
    for grain in [depth(dtype) if kind.is_amp else 1]
    for rounding, buckets, grains, zero in GRADW_SHAPES
]
