"""The elementwise kernels, and their operations.

The binary kernels broadcast as NumPy does. Either operand may be a number or a one-element tensor
of either float type, which is rounded to the type of the other. With `in_place`, the result
replaces `x`, and is right even if `y` is another view of the same elements.

The work runs where a full-size operand lives: the first that already has a mapping.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Choice, Graph, Operation, Replication, Result, Tensor, TileflowError
from tileflow.kernels.arguments import check_labels, check_tensors, float_type, floating, scalar
from tileflow.kernels.elementwise.arithmetic import FILL, codelet
from tileflow.kernels.elementwise.functions import FUNCTIONS, Outcome
from tileflow.kernels.elementwise.operands import FIELDS, Form, Operands
from tileflow.kernels.elementwise.spreading import vertex_fields
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.scalars import Numbers, Scalar, checked_scalar, merged, separated
from tileflow.kernels.vectors import first_placed, is_overwritten_early, on_tiles_of
from tileflow.parameters import convert


def add(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x + y`, for tensors that broadcast together, or a tensor and a number."""
    return _binary(graph, "add", x, y, in_place)


def subtract(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x - y`, for tensors that broadcast together, or a tensor and a number."""
    return _binary(graph, "subtract", x, y, in_place)


def multiply(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x * y`, for tensors that broadcast together, or a tensor and a number."""
    return _binary(graph, "multiply", x, y, in_place)


def divide(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x / y`. Halves are divided in float32 and then rounded, so an infinite quotient is NaN."""
    return _binary(graph, "divide", x, y, in_place)


def greater(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x > y` as a tensor of bool, such as the flag of `graph.repeat_while`. NaN gives False."""
    return _binary(graph, "greater", x, y, in_place=False)


def relu(graph: Graph, x: Tensor) -> Tensor:
    """`x` where it is positive or NaN, and +0 elsewhere."""
    return _unary(graph, "relu", x)


def cast(graph: Graph, x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` as float16 or float32. Widening keeps infinities; narrowing follows the tile's rules."""
    check_tensors("cast", x)
    dtype = x.dtype if dtype is x.dtype else float_type("dtype", dtype)
    return x if dtype == x.dtype else _unary(graph, "cast", x, dtype)


def fill(graph: Graph, x: Tensor, value: Scalar) -> Tensor:
    """Set every element of `x`, in place, to a number or to the value of a one-element tensor."""
    numbers, tensors = separated(checked_scalar("value", value, floating("fill", x)))
    graph.apply(Fill(numbers), x, *tensors)
    return x


def _unary(graph: Graph, function: str, x: Tensor, result_type: np.dtype | None = None) -> Tensor:
    dtype = floating(function, x)
    operation = Elementwise(function, (None,), dtype, dtype if result_type is None else result_type)
    result: Tensor = graph.apply(operation, x)
    return result.labelled_as(x)


def _binary(graph: Graph, function: str, x: Any, y: Any, in_place: bool) -> Tensor:
    in_place = convert("in_place", in_place, bool)
    tensors = [each for each in (x, y) if isinstance(each, Tensor)]
    if in_place or not tensors:
        check_tensors(f"{function} in place" if in_place else function, x)
    dtype = _common_type(function, tensors, in_place)
    shape = _common_shape(tensors, in_place)
    numbers, _ = separated(
        x if isinstance(x, Tensor) else scalar("x", x, dtype),
        y if isinstance(y, Tensor) else scalar("y", y, dtype),
    )
    if in_place:
        operands = [x, *(each.reshape(()) if each.size == 1 else each for each in tensors[1:])]
        graph.apply(Elementwise(function, numbers, dtype, result_type=None), *operands)
        return tensors[0]
    result_type = np.dtype(bool) if FUNCTIONS[function].outcome is Outcome.TRUTH else dtype
    result: Tensor = graph.apply(Elementwise(function, numbers, dtype, result_type), *tensors)
    full_size = [tensor for tensor in tensors if tensor.shape == shape]
    return result.labelled_as(full_size[0]) if full_size else result


def _common_type(function: str, tensors: list[Tensor], in_place: bool) -> np.dtype:
    """The type of the arithmetic. One-element tensors decide it only if there are no others."""
    types = [floating(function, tensor) for tensor in tensors]
    if larger := [tensor for tensor in tensors if tensor.size != 1]:
        return floating(function, *larger)
    return types[0] if in_place else np.result_type(*types)


def _common_shape(tensors: list[Tensor], in_place: bool) -> tuple[int, ...]:
    """The shape of the result, once the operands' shapes and labels are known to agree."""
    first, last = tensors[0], tensors[-1]
    try:
        shape = np.broadcast_shapes(first.shape, last.shape)
    except ValueError:
        raise TileflowError(
            f"{first!r} and {last!r} must have the same shape, or shapes that broadcast together"
        ) from None
    check_labels(first, last)
    if in_place and last.size != 1 and shape != first.shape:
        raise TileflowError(f"{first!r} cannot hold a result of shape {list(shape)} in place")
    return shape


@dataclass(frozen=True)
class Elementwise(Operation):
    """One of the `FUNCTIONS`, applied to each element of its operands."""

    function: str
    numbers: Numbers
    dtype: np.dtype  # of the operands, apart from one-element tensors
    result_type: np.dtype | None  # or None if the result replaces the first operand

    @property
    def name(self) -> str:
        return self.function

    @property
    def updated(self) -> Sequence[int]:
        return (0,) if self.result_type is None else ()

    def result(self, *tensors: Tensor) -> Result | None:
        if self.result_type is None:
            return None
        return Result(self.function, _shape_of(tensors), self.result_type)

    def reference(self, *arrays: np.ndarray) -> Any:
        values = FUNCTIONS[self.function].on_arrays(*merged(self.numbers, arrays))
        if self.updated:
            arrays[0][...] = values
        return values

    def replication(self, chips: int, *tensors: Tensor) -> Replication | None:
        shape = _shape_of(tensors)
        if not shape:
            return None
        has_first_axis = (x.ndim == len(shape) and x.shape[0] == shape[0] for x in tensors)
        return Replication(is_cut=tuple(has_first_axis))

    def emit(self, graph: Graph, choice: Choice, *tensors: Tensor) -> Tensor:
        shape = _shape_of(tensors)
        arguments = merged(self.numbers, (_with_rank(x, len(shape)) for x in tensors))
        forms = [self._form(argument, shape) for argument in arguments]
        if self.updated:
            forms[0] = Form.UPDATED
        by_form: dict[Form, dict[str, Any]] = {form: {} for form in Form}
        for name, form, argument in zip(FIELDS, forms, arguments, strict=False):
            by_form[form][name] = argument

        full_size = [*by_form[Form.UPDATED].values(), *by_form[Form.FULL].values()]
        out = self._placed_result(graph, shape, full_size)
        if not out.size:
            return out
        full = {name: readable_beside(graph, x, out) for name, x in by_form[Form.FULL].items()}
        tile, fields = vertex_fields(graph, out, full, by_form[Form.BROADCAST])
        needs_copy = bool(tensors[1:]) and is_overwritten_early(full.get("y", arguments[1]), out)
        operands = Operands(tuple(forms), self.dtype)
        its_codelet = codelet(self.function, operands, copied=("y",) if needs_copy else ())
        name = f"{self.function} in place on {out.name}" if self.updated else out.name
        with graph.compute_set(name) as step:
            step.add(its_codelet, tile, **fields, **by_form[Form.SCALAR])
        return out

    def _form(self, argument: Scalar, shape: tuple[int, ...]) -> Form:
        if not isinstance(argument, Tensor) or argument.dtype != self.dtype:
            return Form.SCALAR
        if argument.shape == shape:
            return Form.FULL
        return Form.SCALAR if argument.size == 1 else Form.BROADCAST

    def _placed_result(
        self, graph: Graph, shape: tuple[int, ...], full_size: list[Tensor]
    ) -> Tensor:
        """The tensor to write. If every operand is broadcast, it is mapped linearly."""
        if not full_size:
            assert self.result_type is not None  # what is updated has the full size
            return graph.tensor(self.function, shape, self.result_type)
        home = first_placed(graph, full_size)
        if not self.updated:
            return graph.clone(self.function, home, self.result_type)
        if home is not full_size[0]:
            graph.map_like(full_size[0], home)
        return full_size[0]


@dataclass(frozen=True)
class Fill(Operation):
    """Every element of the first operand becomes one value."""

    numbers: Numbers

    @property
    def updated(self) -> Sequence[int]:
        return (0,)

    def reference(self, x: np.ndarray, *scalars: np.ndarray) -> None:
        (x[...],) = merged(self.numbers, scalars)

    def replication(self, chips: int, x: Tensor, *scalars: Tensor) -> Replication:
        return Replication(is_cut=(True, *(False for _ in scalars)))

    def emit(self, graph: Graph, choice: Choice, x: Tensor, *scalars: Tensor) -> None:
        (value,) = merged(self.numbers, scalars)
        tile, fields = on_tiles_of(graph, x, out=x)
        with graph.compute_set(f"fill {x.name}") as step:
            step.add(FILL, tile, value=value, **fields)


def _shape_of(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """A tensor with axes of size 1 in front, as broadcasting gives it."""
    return tensor.reshape((1,) * (rank - tensor.ndim) + tensor.shape)
