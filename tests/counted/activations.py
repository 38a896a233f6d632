"""The codelets for tanh, sigmoid, sign, GELU and swish, under nearest rounding.

Their transcendental instructions take several slots each. So these records have all the slots from
a worker's first issue to its last, and not only those in which it issues.
"""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, put, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.kernels.elementwise import arithmetic
from tileflow.kernels.elementwise.operands import Form, Operands
from tileflow.numerics import WORKERS


def slots_with_waits(launch):
    cycles = launch.trace.groupby("context")["cycle"]
    return (cycles.max() - cycles.min()).to_numpy()[None] // WORKERS + 1


@dataclass(frozen=True)
class Activation(Case):
    function: str
    dtype: str
    size: int

    @property
    def library(self):
        return "popnn" if self.function in ("gelu", "swish") else "popops"

    @property
    def files(self):
        return {
            "gelu": ("NonLinearity1D_gelu.S", "NonLinearity2D_gelu.S"),
            "swish": ("NonLinearity1DSwish.S",),
            "sign": ("unaryOps1D.S",),
        }.get(self.function, ("unaryOps1DNonLinearity.S",))

    def operand(self):
        """Half of the values lie where the functions bend, and a few far outside."""
        x = self.values("x", (self.size,), self.dtype)
        x[::2] = np.linspace(-5, 4, len(x[::2]))
        x[1::10] *= 64
        return x

    def kernel(self, run):
        x, out = field(self.operand()), field(np.zeros(self.size, self.dtype))
        operands = Operands((Form.FULL,), np.dtype(self.dtype))
        run(arithmetic.codelet(self.function, operands), x=x, out=out)
        return out.data

    def assembly(self, tile):
        array, kind = self.operand(), type_name(self.dtype)
        x, out = put(tile, array), put(tile, np.zeros_like(array))
        name = "SIGNUM" if self.function == "sign" else self.function.upper()
        options = f"{kind}_popnn__NonLinearityType__{name}"
        if self.function == "gelu":  # it exists only in place
            entry, state = f"popnn__NonLinearity1DInPlace___{options}", [x, np.uint16(self.size)]
            out = x
        elif self.function == "swish":
            entry, state = f"popnn__NonLinearity1D___{options}", [x, out, np.uint16(self.size)]
        else:
            entry = f"popops__UnaryOp1D___popops__expr__UnaryOpType__{name}_{kind}"
            state = [x, out, self.size]
        launch = tile.launch(f"__runCodelet_{entry}", state, trace=True)
        return get(tile, out, array), slots_with_waits(launch)


CASES = [
    Activation(target, "nearest", function, dtype, size)
    for target in TARGETS
    for function in ("tanh", "sigmoid", "sign", "gelu", "swish")
    for dtype in DTYPES
    for size in (1, 6, 31, 100, 605)
    if (function, dtype) != ("sign", "float32")
]
