"""The codelets for add, subtract, multiply, ReLU and fill, under nearest rounding."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
from tileflow import Field
from tileflow.kernels.elementwise import arithmetic
from tileflow.kernels.elementwise.operands import Form, Operands
from tileflow.kernels.vectors import VECTOR_BYTES, by_worker
from tileflow.numerics import WORKERS

NUMBER = 1.375


@dataclass(frozen=True)
class Elementwise(Case):
    operation: str
    operand: str  # the second: tensor, number or none
    dtype: str
    size: int

    library = "popops"

    @property
    def files(self):
        return ("unaryOps1DNonLinearity.S" if self.operation == "RELU" else "binaryOps1D.S",)

    def operands(self):
        return [self.values(name, (self.size,), self.dtype) for name in ("x", "y", "out")]

    def kernel(self, run):
        x, y, out = map(field, self.operands())
        forms, second = {
            "tensor": ((Form.FULL, Form.FULL), {"y": y}),
            "number": ((Form.FULL, Form.SCALAR), {"y": NUMBER}),
            "none": ((Form.FULL,), {}),
        }[self.operand]
        codelet = arithmetic.codelet(self.operation.lower(), Operands(forms, np.dtype(self.dtype)))
        run(codelet, x=x, out=out, **second)
        return out.data

    def assembly(self, tile):
        """The operands lie close together, so the codelet takes its loop for any memory banks."""
        arrays = self.operands()
        x, y, out = (put(tile, array) for array in arrays)
        name, kind, state = {
            "tensor": ("BinaryOp1D", "Binary", [x, y, out, self.size]),
            "number": ("BroadcastScalar1D", "Binary", [x, self.size, out, self.number()]),
            "none": ("UnaryOp1D", "Unary", [x, out, self.size]),
        }[self.operand]
        options = f"popops__expr__{kind}OpType__{self.operation}_{type_name(self.dtype)}"
        launch = tile.launch(f"__runCodelet_popops__{name}___{options}", state)
        return get(tile, out, arrays[0]), slots_of(launch)

    def number(self):
        return np.array([NUMBER], self.dtype)


@dataclass(frozen=True)
class InPlace(Elementwise):
    def kernel(self, run):
        x, y, _ = map(field, self.operands())
        form, second = (Form.FULL, y) if self.operand == "tensor" else (Form.SCALAR, NUMBER)
        operands = Operands((Form.UPDATED, form), np.dtype(self.dtype))
        run(arithmetic.codelet(self.operation.lower(), operands), out=x, y=second)
        return x.data

    def assembly(self, tile):
        arrays = self.operands()
        x, y, _ = (put(tile, array) for array in arrays)
        name, second = {
            "tensor": ("BinaryOp1DInPlace", y),
            "number": ("BroadcastScalar1DInPlace", self.number()),
        }[self.operand]
        options = f"popops__expr__BinaryOpType__{self.operation}_{type_name(self.dtype)}"
        launch = tile.launch(f"__runCodelet_popops__{name}___{options}", [x, self.size, second])
        return get(tile, x, arrays[0]), slots_of(launch)


@dataclass(frozen=True)
class Broadcast(Case):
    """An operand [slices, rows, columns], and another that lacks one of the last two axes."""

    operation: str
    in_place: bool
    dtype: str
    shape: tuple[int, int, int]

    library = "popops"

    def operands(self):
        return self.values("x", self.shape, self.dtype), self.values("y", self.small(), self.dtype)

    def kernel(self, run):
        x, y = self.operands()
        strides = np.where(np.equal(y.shape, 1), 0, np.array(y.strides) // y.itemsize)
        walks = Field.table(np.array([0, 0, *strides]), [5])
        first = Form.UPDATED if self.in_place else Form.FULL
        operands = Operands((first, Form.BROADCAST), np.dtype(self.dtype))
        out = field(x if self.in_place else np.zeros_like(x))
        codelet = arithmetic.codelet(self.operation.lower(), operands)
        run(codelet, x=field(x), y=field(y), y_walks=walks, out=out)
        return out.data

    def assembly(self, tile):
        """Some loops load and store at once, so their data must lie in different banks."""
        arrays = self.operands()
        x, y = put(tile, arrays[0], interleaved=True), put(tile, arrays[1])
        out = x if self.in_place else put(tile, np.zeros_like(arrays[0]))
        name, suffix, state = self.vertex(x, y, [] if self.in_place else [out])
        options = f"popops__expr__BinaryOpType__{self.operation}_{type_name(self.dtype)}{suffix}"
        entry = f"__runCodelet_popops__{name}1D{'InPlace' * self.in_place}___{options}"
        launch = tile.launch(entry, state)
        return get(tile, out, arrays[0]), slots_of(launch)


@dataclass(frozen=True)
class InnerVector(Broadcast):
    @property
    def files(self):
        return (f"vectorInner{'Mul' if self.operation == 'MULTIPLY' else 'Add'}_half.S",)

    def small(self):
        return self.shape[0], 1, self.shape[2]

    def vertex(self, x, y, out):
        slices, rows, columns = self.shape
        return "BroadcastVectorInner", "", [y, x, *np.uint16([slices - 1, columns, rows]), *out]


@dataclass(frozen=True)
class OuterVector(Broadcast):
    files = ("vectorOuterOps1D.S",)

    def small(self):
        return *self.shape[:2], 1

    def vertex(self, x, y, out):
        rows, columns = self.shape[0] * self.shape[1], self.shape[2]
        is_short = columns * np.dtype(self.dtype).itemsize < WORKERS * VECTOR_BYTES
        name = f"BroadcastVectorOuterBy{'Row' if is_short else 'Column'}"
        return name, "_false", [x, *out, y, rows, *np.uint16([columns, rows])]


@dataclass(frozen=True)
class Fill(Case):
    dtype: str
    size: int

    library = "popops"
    files = ("Fill.S",)

    def kernel(self, run):
        out = field(np.zeros(self.size, self.dtype))
        run(arithmetic.FILL, out=out, value=NUMBER)
        return out.data

    def assembly(self, tile):
        """Each worker's share is a vertex of its own."""
        entry = f"__runCodelet_popops__Fill___{type_name(self.dtype)}"
        out, slots = np.zeros(self.size, self.dtype), np.zeros((1, WORKERS), int)
        for worker, mine in enumerate(by_worker(out, VECTOR_BYTES // out.itemsize)):
            if len(mine):
                at = put(tile, out[mine])
                launch = tile.launch(entry, [out.dtype.type(NUMBER), at, len(mine)], workers=1)
                out[mine], (slots[0, worker],) = get(tile, at, out[mine]), launch.slots
        return out, slots


OPERATIONS = [
    ("ADD", "tensor"),
    ("MULTIPLY", "tensor"),
    ("ADD", "number"),
    ("MULTIPLY", "number"),
    ("RELU", "none"),
    ("SUBTRACT", "tensor"),
    ("SUBTRACT", "number"),
]
SIZES = 1, 6, 31, 100, 205
CASES = [
    Elementwise(target, "nearest", operation, operand, dtype, size)
    for target in TARGETS
    for operation, operand in OPERATIONS
    for dtype in DTYPES
    for size in SIZES
] + [
    Fill(target, "nearest", dtype, size)
    for target in TARGETS
    for dtype in DTYPES
    for size in (3, *SIZES)
]
CASES += [
    InPlace(target, "nearest", "SUBTRACT", operand, dtype, size)
    for target in TARGETS
    for operand in ("tensor", "number")
    for dtype in DTYPES
    for size in SIZES
]
CASES += [
    InnerVector(target, "nearest", operation, in_place, "float16", shape)
    for target in TARGETS
    for operation in ("ADD", "SUBTRACT", "MULTIPLY")
    for in_place in (False, True)
    for shape in [(1, 8, 16), (1, 9, 8), (1, 9, 24), (1, 38, 16), (1, 60, 80), (3, 49, 16)]
] + [
    OuterVector(target, "nearest", operation, in_place, dtype, shape)
    for target in TARGETS
    for operation, in_place in [("ADD", False), ("SUBTRACT", False), ("MULTIPLY", True)]
    for dtype in DTYPES
    for shape in [(1, 4, 8), (2, 10, 8), (1, 2, 24), (1, 5, 200)]
]
