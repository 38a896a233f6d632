"""The element-wise codelets of the dynamic layer: forward, transposed and GradW.

The launchers take ready-made buckets, and run PopLibs' supervisor on them.
"""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, padded, put, slots_of, type_name

import tileflow as tfl
from counted import DTYPES, TARGETS, Case
from tileflow.kernels.dynamic.elements.kit import ElementKit
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

FORWARD_FILE = "SparseDenseMatMulElementWise"
TRANSPOSED_FILE = "SparseDenseMatMulTranspElementWise"
GRADW_FILE = "SparseDenseMatMulGradWElementWise"
FLAG_OFFSET = 24  # in the state that the workers of the transposed product share


def files_of(stem, dtype):
    """The file for halves has code that the one for floats needs too."""
    halves, floats = f"{stem}_half_float.S", f"{stem}_float_float.S"
    return (halves,) if type_name(dtype) == "half" else (floats, halves)


def launch_product(tile, is_transposed, meta, r, x, out, wanted, zero):
    """The new `out`, and the slots of the clearing and of all the other launches together.

    `meta` and `r` have a row for each bucket. `x` and `out` are as wide as the meta-info's z.
    """
    name = "SparseDenseMatMulElementWise" + "Transpose" * is_transposed
    entry = f"__runCodelet_popsparse__{name}___{type_name(x.dtype)}_float"
    x_at, out_at = put(tile, x, apart=True), put(tile, out, interleaved=True)
    values, lists = (np.uint32([put(tile, bucket) for bucket in array]) for array in (r, meta))
    s_at, q_at = (out_at, x_at) if is_transposed else (x_at, out_at)
    sizes = np.uint16([wanted, zero * out.nbytes // VECTOR_BYTES])
    state = [values, tile.put(lists) | len(lists) << 20, s_at, q_at, *sizes]
    launch = tile.launch(entry, state, trace=is_transposed)
    slots = two_launches(launch)
    if is_transposed:
        slots[1] -= failed_poll_slots(launch)
    return get(tile, out_at, out), slots


def launch_gradw(tile, meta, r, q, s, wanted, zero):
    """The same for one bucket's weight gradient. `r` has an even length."""
    entry = f"__runCodelet_popsparse__{GRADW_FILE}___{type_name(q.dtype)}_float"
    q_at, s_at, r_at = put(tile, q), put(tile, s, interleaved=True), put(tile, r)
    sizes = np.uint16([zero * r.nbytes // VECTOR_BYTES, q.shape[1]])
    launch = tile.launch(entry, [q_at, r_at, put(tile, meta), s_at, np.uint16([wanted]), *sizes])
    return get(tile, r_at, r), two_launches(launch)


def two_launches(launch):
    slots = slots_of(launch)
    return np.stack([slots[0], slots[1:].sum(axis=0)])


def failed_poll_slots(launch):
    """Each worker's loads of the flag that found it clear, and the branches after them."""
    trace = launch.trace
    is_poll = trace.source.str.contains(rf"ld32 .*mvertex_base, {FLAG_OFFSET}/4")
    failed = trace.context[is_poll & (trace.result == 0)]
    return np.array([2 * (failed == f"worker {k}").sum() for k in range(WORKERS)])


# For each bucket, its sub-groups: the id, and the elements in each row. The vertices want id 1.
LAYOUTS = {
    "one": [[(1, [1])]],
    "row": [[(1, [15])]],
    "few": [[(1, [3, 1, 8, 2])]],
    "seven": [[(2, [2]), (1, [2, 7, 1, 1, 13, 4, 6])]],
    "many": [[(1, [1, 4, 2, 2, 1, 40, 3, 1, 1, 5, 2, 6, 1, 7, 3])]],
    "absent": [[(2, [2, 1]), (3, [4]), (4, [1])]],
    "empty": [[]],
    "twice": [[(1, [9, 1, 1, 1, 1, 1]), (3, [2, 2]), (1, [1, 1, 1, 1, 1, 9])]],
    "buckets": [[(1, [1, 1, 1, 12])], [], [(2, [5]), (1, [12, 1, 1])], [(4, [1])], [(1, [2] * 14)]],
}
X, Y = 17, 41  # of a region


@dataclass(frozen=True)
class ElementForward(Case):
    dtype: str
    layout: str
    z: int
    missing: int  # the columns of z that the fields lack
    zero: bool

    library = "popsparse"
    cycles_tolerance = 0.04
    stem = FORWARD_FILE
    is_transposed = False

    @property
    def files(self):
        return files_of(self.stem, self.dtype)

    @property
    def kit(self):
        return ElementKit(tfl.target(self.target), np.dtype(self.dtype), has_gradw=True)

    def buckets(self):
        """The meta-info, and the room that a bucket needs for its values."""
        layout, rng = LAYOUTS[self.layout], np.random.RandomState(self.z)
        listed = [(k, *group) for k, bucket in enumerate(layout) for group in bucket]
        places = [
            (row, col)
            for _, _, counts in listed
            for row, count in zip(np.sort(rng.permutation(X)[: len(counts)]), counts, strict=True)
            for col in np.sort(rng.permutation(Y)[:count])
        ]
        table = np.array([(k, id, 0, id - 1, sum(counts)) for k, id, counts in listed], np.int64)
        groups = SubGroups(*table.reshape(-1, 5).T, *np.array(places, np.int64).reshape(-1, 2).T)
        room = 2 + max(sum(sum(counts) for _, counts in bucket) for bucket in layout) // 2 * 2
        return self.kit.encode(groups, len(layout), 300, self.z), room

    def dense(self, name, rows, dtype):
        return self.values(name, (rows, self.z - self.missing), dtype)

    def operands(self):
        meta, room = self.buckets()
        ins, outs = (X, Y) if self.is_transposed else (Y, X)
        r = self.values("r", (len(meta), room), self.dtype)
        return meta, r, self.dense("x", ins, self.dtype), self.dense("out", outs, "float32")

    def kernel(self, run):
        meta, r, x, out = map(field, self.operands())
        codelet = self.kit.product(self.is_transposed)
        run(codelet, meta=meta, r=r, x=x, out=out, id=1, zero=self.zero)
        return out.data

    def assembly(self, tile):
        meta, r, x, old = self.operands()
        x, out = padded(x, self.z), padded(old, self.z)
        out, slots = launch_product(tile, self.is_transposed, meta, r, x, out, 1, self.zero)
        return out[:, : old.shape[1]], slots


@dataclass(frozen=True)
class ElementTransposed(ElementForward):
    stem = TRANSPOSED_FILE
    is_transposed = True


@dataclass(frozen=True)
class ElementGradW(ElementForward):
    stem = GRADW_FILE

    @property
    def files(self):
        return files_of(self.stem, "float32")  # one supervisor names the workers of both types

    def operands(self):
        meta, room = self.buckets()
        r = self.values("r", (1, room), "float32")
        return meta, r, self.dense("q", X, self.dtype), self.dense("s", Y, self.dtype)

    def kernel(self, run):
        meta, r, q, s = map(field, self.operands())
        wanted = field(np.uint16([1]))
        run(self.kit.gradw(is_amp=False), meta=meta, r=r, q=q, s=s, id=wanted, zero=self.zero)
        return r.data

    def assembly(self, tile):
        meta, r, q, s = self.operands()
        return launch_gradw(tile, meta, r, padded(q, self.z), padded(s, self.z), 1, self.zero)


# The rounding, the layout, z in vectors, the columns that are missing, and whether to clear.
SHAPES = [
    ("nearest", "one", 1, 0, True),
    ("stochastic", "one", 2, 0, False),
    ("nearest", "one", 3, 1, False),
    ("stochastic", "row", 19, 0, False),
    ("stochastic", "few", 1, 1, False),
    ("nearest", "few", 5, 0, True),
    ("nearest", "seven", 2, 0, False),
    ("stochastic", "seven", 7, 0, True),
    ("nearest", "many", 1, 0, False),
    ("stochastic", "many", 2, 0, False),
    ("nearest", "many", 11, 5, False),
    ("stochastic", "many", 4, 0, False),
    ("nearest", "absent", 2, 0, True),
    ("nearest", "empty", 1, 0, False),
    ("stochastic", "twice", 3, 0, False),
    ("nearest", "buckets", 8, 3, True),
]
CASES = [
    kind(target, rounding, dtype, layout, vectors * lanes, missing, zero)
    for kind in (ElementForward, ElementTransposed, ElementGradW)
    for target in TARGETS
    for dtype in DTYPES
    for lanes in [VECTOR_BYTES // np.dtype(dtype).itemsize]
    for rounding, layout, vectors, missing, zero in SHAPES
    if kind is not ElementGradW or len(LAYOUTS[layout]) == 1
]
