"""The operations behind every elementwise kernel, and the kernels that other kernels are built on.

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

from tileflow import Backward, Choice, Graph, Operation, Replication, Result, Tensor, TileflowError
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.elementwise import gradients
from tileflow.kernels.elementwise.arguments import (
    common_shape,
    common_type,
    element_type,
    number,
    one_element,
)
from tileflow.kernels.elementwise.arithmetic import FILL, codelet
from tileflow.kernels.elementwise.functions import FUNCTIONS
from tileflow.kernels.elementwise.operands import FIELDS, Form, Operands
from tileflow.kernels.elementwise.vertex_fields import vertex_fields
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.scalars import Numbers, Scalar, merged, separated
from tileflow.kernels.vectors import first_placed, is_overwritten_early, on_tiles_of
from tileflow.parameters import convert


def add(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x + y`, for tensors that broadcast together, or a tensor and a number."""
    return apply_function(graph, "add", x=x, y=y, in_place=in_place)


def subtract(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x - y`, for tensors that broadcast together, or a tensor and a number."""
    return apply_function(graph, "subtract", x=x, y=y, in_place=in_place)


def multiply(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x * y`, for tensors that broadcast together, or a tensor and a number."""
    return apply_function(graph, "multiply", x=x, y=y, in_place=in_place)


def divide(graph: Graph, x: Scalar, y: Scalar, *, in_place: bool = False) -> Tensor:
    """`x / y`. Halves are divided in float32 and then rounded, so an infinite quotient is NaN.

    A quotient of int32 is truncated towards zero, and is 0 if `y` is.
    """
    are_whole = {each.dtype.name for each in (x, y) if isinstance(each, Tensor)} == {"int32"}
    return apply_function(graph, "quotient" if are_whole else "divide", x=x, y=y, in_place=in_place)


def greater(graph: Graph, x: Scalar, y: Scalar) -> Tensor:
    """`x > y` as a tensor of bool, such as the flag of `graph.repeat_while`. NaN gives False."""
    return apply_function(graph, "greater", x=x, y=y)


def relu(graph: Graph, x: Tensor) -> Tensor:
    """`x` where it is positive or NaN, and +0 elsewhere."""
    return apply_function(graph, "relu", x=x)


def cast(graph: Graph, x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` as float16, float32, int32 or bool, from those or any integers of up to 32 bits.

    Widening a half keeps infinities, and narrowing follows the tile's rules. A cast to int32
    truncates towards zero. NaN and whatever is out of range give the least integer.
    """
    check_tensors("cast", x)
    dtype = x.dtype if dtype is x.dtype else element_type("dtype", dtype)
    if dtype == x.dtype:
        return x
    if x.dtype.itemsize > 4:
        raise TileflowError(f"cast takes elements of up to 32 bits, not {x!r}")
    function = "cast" if dtype.kind == "f" else f"cast_to_{dtype}"
    return apply_checked(graph, function, [x], x.dtype, dtype)


def fill(graph: Graph, x: Tensor, value: Scalar) -> Tensor:
    """Set every element of `x`, in place, to a number or to the value of a one-element tensor."""
    check_tensors("fill", x)
    dtype = element_type("the type of a tensor to fill", x.dtype)
    value = one_element("value", value)
    if not isinstance(value, Tensor):
        value = number("value", value, dtype, must_be_finite=False)
    elif element_type("the type of value", value.dtype).kind != dtype.kind:
        raise TileflowError(f"{x!r} cannot be filled with {value!r}: cast it first")
    numbers, tensors = separated(value)
    graph.apply(Fill(numbers), x, *tensors)
    return x


def apply_function(graph: Graph, name: str, /, in_place: bool = False, **arguments: Any) -> Tensor:
    """Check the arguments of one of the `FUNCTIONS`, which are given in order, and apply it."""
    function, in_place = FUNCTIONS[name], convert("in_place", in_place, bool)
    tensors = [each for each in arguments.values() if isinstance(each, Tensor)]
    if in_place or not tensors:
        check_tensors(f"{name} in place" if in_place else name, arguments["x"])
    dtype = common_type(function, tensors, in_place)
    must_be_finite = function.formula is not None
    checked = [
        value if isinstance(value, Tensor) else number(key, value, dtype, must_be_finite)
        for key, value in arguments.items()
    ]
    result_type = np.dtype(bool) if function.gives_truth else dtype
    return apply_checked(graph, name, checked, dtype, None if in_place else result_type)


def apply_checked(
    graph: Graph, name: str, arguments: list[Scalar], dtype: np.dtype, result_type: np.dtype | None
) -> Tensor:
    """Apply a function to arguments of the right types. Without a `result_type` it is in place."""
    numbers, tensors = separated(*arguments)
    shape = common_shape(tensors, in_place=result_type is None)
    operation = Elementwise(name, numbers, dtype, result_type)
    if result_type is None:
        x, *others = tensors
        graph.apply(operation, x, *(y.reshape(()) if y.size == 1 else y for y in others))
        return x
    result: Tensor = graph.apply(operation, *tensors)
    full_size = [tensor for tensor in tensors if tensor.shape == shape]
    return result.labelled_as(full_size[0]) if full_size else result


@dataclass(frozen=True)
class Elementwise(Operation):
    """One of the `FUNCTIONS`, applied to each element of its operands."""

    function: str
    numbers: Numbers
    dtype: np.dtype  # of the operands, apart from one-element tensors and a condition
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
        with np.errstate(all="ignore"):
            values = FUNCTIONS[self.function].meaning(*merged(self.numbers, arrays))
        if self.updated:
            arrays[0][...] = values
        return values

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_function(self.function, self.numbers, backward)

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
        may_overlap = bool(self.updated and tensors[1:])
        needs_copy = may_overlap and is_overwritten_early(full.get("y", arguments[1]), out)
        operands = Operands(tuple(forms), self.dtype)
        its_codelet = codelet(self.function, operands, copied=("y",) if needs_copy else ())
        name = f"{self.function} in place on {out.name}" if self.updated else out.name
        with graph.compute_set(name) as step:
            step.add(its_codelet, tile, **fields, **by_form[Form.SCALAR])
        return out

    def _form(self, argument: Scalar, shape: tuple[int, ...]) -> Form:
        if not isinstance(argument, Tensor):
            return Form.SCALAR
        if argument.dtype != self.dtype:
            if argument.dtype.kind == "f":
                return Form.SCALAR
            return Form.FULL if argument.shape == shape else Form.BROADCAST  # a condition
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

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_fill(backward)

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
