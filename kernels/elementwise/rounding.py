"""How a formula reads its operands and rounds its steps: plainly, quickly, or to make a table.

A formula works on flat arrays of float32, and passes the result of each instruction through a
`Rounding`. A vertex's workers take four elements at a time in turn, and draw once for them at each
step that gives a rounded half. That order of draws is tileflow's own.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tileflow import numerics
from tileflow.kernels.elementwise import loops
from tileflow.kernels.elementwise.operands import raw
from tileflow.kernels.vectors import by_worker

HALF_MAX = float(np.finfo(np.float16).max)


def every_half() -> np.ndarray:
    """All the halves, in the order of their bits."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16)


@dataclass
class Rounding:
    """The rules of the tile's floats, in NumPy. A subclass says how halves are rounded."""

    dtype: np.dtype  # of the results

    @property
    def is_half(self) -> bool:
        return self.dtype == np.float16

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The result of an arithmetic instruction."""
        return self._to_half(values, draws=True) if self.is_half else self.to_float(values)

    def saturating(self, values: np.ndarray) -> np.ndarray:
        """The same, where a codelet expects an overflow. It saturates, and is not reported."""
        return self(np.clip(values, -HALF_MAX, HALF_MAX) if self.is_half else values)

    def transcendental(self, name: str, x: np.ndarray) -> np.ndarray:
        """The result of one of `numerics.transcendental`'s instructions, which draw nothing."""
        values = numerics.transcendental(name, x, self.dtype)
        return self._to_half(values, draws=False) if self.is_half else values

    def to_float(self, values: np.ndarray) -> np.ndarray:
        return numerics.to_float(values)

    def operand(self, stored: np.ndarray) -> np.ndarray:
        return numerics.operand(stored)

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Values that the type can hold, in that type."""
        return numerics.to_float(values).astype(self.dtype)

    def _to_half(self, values: np.ndarray, draws: bool) -> np.ndarray:
        raise NotImplementedError


@dataclass
class PlainRounding(Rounding):
    """The specification, for one vertex."""

    workers: np.ndarray

    def _to_half(self, values: np.ndarray, draws: bool) -> np.ndarray:
        rounded = np.empty(len(values), np.float32)
        for worker, its_elements in zip(self.workers, by_worker(values), strict=True):
            is_stochastic = worker["stochastic"]
            worker["stochastic"] = is_stochastic and draws
            rounded[its_elements] = numerics.to_half(values[its_elements], worker)
            worker["stochastic"] = is_stochastic
        return rounded


@dataclass
class SimdRounding(Rounding):
    """The same bits from compiled loops, for the elements of many vertices at once."""

    bounds: np.ndarray  # [vertices + 1]: where each one's elements begin
    first_worker: np.ndarray  # [vertices]
    workers: np.ndarray

    def to_float(self, values: np.ndarray) -> np.ndarray:
        is_half = values.dtype == np.float16
        return _converted(values if is_half else np.asarray(values, np.float32), np.float32)

    def operand(self, stored: np.ndarray) -> np.ndarray:
        return _converted(stored, np.float32, infinity_is_nan=stored.dtype == np.float16)

    def stored(self, values: np.ndarray) -> np.ndarray:
        return _converted(np.asarray(values, np.float32), self.dtype)

    def transcendental(self, name: str, x: np.ndarray) -> np.ndarray:
        if not self.is_half:
            return super().transcendental(name, x)
        return self._to_half(_of_every_half(name).take(raw(self.stored(x))), draws=False)

    def _to_half(self, values: np.ndarray, draws: bool) -> np.ndarray:
        rounded = np.array(values, np.float32)
        loops.round_to_half(rounded, self.bounds, self.first_worker, self.workers, draws)
        return rounded


@cache
def _of_every_half(name: str) -> np.ndarray:
    """A transcendental instruction's results, by the bits of its operand."""
    return numerics.transcendental(name, numerics.operand(every_half()), np.float16)


def _converted(
    values: np.ndarray, dtype: type | np.dtype, infinity_is_nan: bool = False
) -> np.ndarray:
    out = np.empty(len(values), dtype)
    loops.convert(raw(values), raw(out), infinity_is_nan)
    return out


@dataclass
class TableRounding(Rounding):
    """Nearest rounding that notes what a table of results cannot stand for."""

    raises_flag: np.ndarray  # for each element
    draws: bool = False  # under stochastic rounding

    def _to_half(self, values: np.ndarray, draws: bool) -> np.ndarray:
        rounded = values.astype(np.float16)
        self.raises_flag |= ~np.isfinite(rounded)
        self.draws |= draws
        return rounded.astype(np.float32)
