"""Stand-ins for the tile's transcendental instructions, which kernels and the simulator share.

Each is the exact function, correctly rounded. The ISA manual promises that for the logarithms, the
reciprocal and the root, and in half for the exponentials and tanh. For the others it gives only a
bound on the error, so the chip's last bits may differ from these.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tileflow.numerics.formats import to_float

# The instructions, by the ends of their mnemonics.
TRANSCENDENTALS = ("ln", "log2", "oox", "oorx", "sqrt", "exp", "exp2", "sigm", "tanh")
FAR_OUT = 1e30  # an infinite result of a half instruction overflows, as this number does
_HALF_OVERFLOWS = 65520.0


def exact(a: Any, which: int) -> Any:
    """Function number `which` of float64 values. Numba can compile this too."""
    if which < 2:
        return np.log2(a) if which else np.log(a)
    if which == 2:
        return 1 / a
    if which < 5:
        return 1 / np.sqrt(a) if which == 3 else np.sqrt(a)
    if which < 7:
        return np.exp(a) if which == 5 else np.exp2(a)
    return 1 / (1 + np.exp(-a)) if which == 7 else np.tanh(a)


def transcendental(name: str, x: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """What an instruction of this type makes of some operands, as float32.

    These instructions round to nearest even under stochastic rounding. A half result that is out of
    range is left so, for `to_half` to saturate and flag.
    """
    with np.errstate(all="ignore"):
        value = exact(np.asarray(x, np.float64), TRANSCENDENTALS.index(name))
        if np.dtype(dtype) == np.float16:
            fits = np.abs(value) < _HALF_OVERFLOWS
            value = np.where(fits, value.astype(np.float16), np.clip(value, -FAR_OUT, FAR_OUT))
    return to_float(value)
