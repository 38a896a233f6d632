"""The instruction set, after chapter 3 of the Tile Vertex ISA 1.2.3."""

from tileflow.asm.isa import accumulators, control, floats, integers, memory
from tileflow.asm.isa.definitions import FORMS, run_float, run_integer

# These assemble, and are refused if they are reached. The manual does not give `class` its codes.
UNIMPLEMENTED = frozenset({
    "delay", "delaypic", "delayxpic", "f16v2class", "f16v4class", "f32class", "f32v2class",
    "ld64a32", "ldb16b16", "ldb8", "sans", "send", "sendoff", "sendpic", "sendpicp", "trap",
    "strap",
    # The C600's instructions for 8-bit floats.
    "f16v2tof8", "f16v8tof8", "f8v2tof16", "f8v4tof16", "f8v4class", "f8v8hihov4amp",
    "f8v8hihov4slic",
})  # fmt: skip

__all__ = [
    "FORMS", "UNIMPLEMENTED", "accumulators", "control", "floats", "integers", "memory",
    "run_float", "run_integer",
]  # fmt: skip
