"""The codelets for add, subtract, multiply, ReLU and fill, under nearest rounding."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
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
