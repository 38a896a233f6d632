"""Python's operators on tensors. Each is a kernel of `tileflow.kernels`."""

from typing import Any

import tileflow
from tileflow.errors import TileflowError


def _call(kernel: str, tensor: Any, *operands: Any, **options: Any) -> Any:
    """Kernels are built on tensors, so they are looked up only when an operator is used."""
    return getattr(tileflow.kernels, kernel)(tensor.variable.graph, *operands, **options)


class Operators:
    """Arithmetic with NumPy's broadcasting, on tensors and numbers."""

    __array_ufunc__ = None  # NumPy's scalars then leave `np.float32(2) * x` to the tensor

    def __add__(self, other: Any) -> Any:
        return _call("add", self, self, other)

    def __radd__(self, other: Any) -> Any:
        return _call("add", self, other, self)

    def __iadd__(self, other: Any) -> Any:
        return _call("add", self, self, other, in_place=True)

    def __sub__(self, other: Any) -> Any:
        return _call("subtract", self, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _call("subtract", self, other, self)

    def __isub__(self, other: Any) -> Any:
        return _call("subtract", self, self, other, in_place=True)

    def __mul__(self, other: Any) -> Any:
        return _call("multiply", self, self, other)

    def __rmul__(self, other: Any) -> Any:
        return _call("multiply", self, other, self)

    def __imul__(self, other: Any) -> Any:
        return _call("multiply", self, self, other, in_place=True)

    def __truediv__(self, other: Any) -> Any:
        return _call("divide", self, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _call("divide", self, other, self)

    def __itruediv__(self, other: Any) -> Any:
        return _call("divide", self, self, other, in_place=True)

    def __neg__(self) -> Any:
        return _call("multiply", self, self, -1)

    def __abs__(self) -> Any:
        return _call("absolute", self, self)

    def __pow__(self, other: Any) -> Any:
        return _call("power", self, self, other)

    def __rpow__(self, other: Any) -> Any:
        return _call("power", self, other, self)

    def __and__(self, other: Any) -> Any:
        return _call("logical_and", self, self, other)

    def __rand__(self, other: Any) -> Any:
        return _call("logical_and", self, other, self)

    def __or__(self, other: Any) -> Any:
        return _call("logical_or", self, self, other)

    def __ror__(self, other: Any) -> Any:
        return _call("logical_or", self, other, self)

    def __invert__(self) -> Any:
        return _call("logical_not", self, self)

    def __ge__(self, other: Any) -> Any:
        return _call("greater_equal", self, self, other)

    def __le__(self, other: Any) -> Any:
        return _call("less_equal", self, self, other)

    def __gt__(self, other: Any) -> Any:
        return _call("greater", self, self, other)

    def __lt__(self, other: Any) -> Any:
        return _call("greater", self, other, self)

    def __bool__(self: Any) -> bool:
        """A comparison has no answer yet. Other tensors are true, so `if bias:` tests for None."""
        if self.dtype == bool:
            raise TileflowError(
                f"{self!r} has no values until a run, so `if` and `while` cannot test it; use "
                "graph.repeat_while"
            )
        return True

    def __matmul__(self, other: Any) -> Any:
        return _call("product", self, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _call("product", self, other, self)

    def __imatmul__(self: Any, other: Any) -> Any:
        self[...] = self @ other
        return self
