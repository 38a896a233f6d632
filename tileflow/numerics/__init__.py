"""The tile's arithmetic, after the Tile Vertex ISA 1.2.3, sections 2.9 and 2.13.

The functions here take NumPy arrays and are the specification. `simd` has their compiled twins.

`WORKERS` is the number of threads on a tile, which is six. `OVERFLOW` and `NAN` are the bits of a
tile's flags: a result was too large for a half, and a half result was NaN.
"""

from tileflow.numerics.compiler import inline, jit
from tileflow.numerics.formats import operand, to_float, to_half
from tileflow.numerics.transcendentals import transcendental
from tileflow.numerics.workers import NAN, OVERFLOW, WORKERS, draw, noise, noise_of, seed_workers

__all__ = [
    "NAN",
    "OVERFLOW",
    "WORKERS",
    "draw",
    "inline",
    "jit",
    "noise",
    "noise_of",
    "operand",
    "seed_workers",
    "to_float",
    "to_half",
    "transcendental",
]
