"""The indexing kernels. They take every type that tiles hold, and move bits untouched."""

import builtins
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.casting import cast
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.indexing.copying import Mode
from tileflow.kernels.indexing.elements import GatherElements, GatherNd
from tileflow.kernels.indexing.gather import Gather
from tileflow.kernels.indexing.joining import Concatenate
from tileflow.kernels.indexing.padding import Broadcast, Pad
from tileflow.parameters import convert

ModeName = Literal["constant", "edge", "reflect", "wrap"]


def gather(graph: Graph, table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """NumPy's `take`: the slices of `table` along an axis that int32 `indices` name.

    Negative indices count from the end, and one that is out of range is an error at run time.
    """
    _check_indices("gather", table, indices)
    axis = _axis(axis, table)
    _check_not_from_nothing(table, indices, table.shape[axis : axis + 1])
    return _applied(graph, Gather(axis), table, indices)


def gather_elements(graph: Graph, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """ONNX's GatherElements: along axis 0 of a matrix, `out[i, j] = x[indices[i, j], j]`."""
    _check_indices("gather_elements", x, indices)
    axis = _axis(axis, x)
    if indices.ndim != x.ndim or any(
        indices.shape[other] > x.shape[other] for other in range(x.ndim) if other != axis
    ):
        raise TileflowError(
            f"{indices!r} must have as many axes as {x!r}, and be no longer along any but "
            f"axis {axis}"
        )
    _check_not_from_nothing(x, indices, x.shape[axis : axis + 1])
    return _applied(graph, GatherElements(axis), x, indices)


def gather_nd(graph: Graph, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """ONNX's GatherND: the last axis of `indices` holds coordinates, which name slices of `x`.

    The first `batch_dims` axes of both are paired, and the coordinates are along the next of `x`.
    """
    _check_indices("gather_nd", x, indices)
    batch = convert("batch_dims", batch_dims, int)
    if not 0 <= batch < min(x.ndim, indices.ndim) or x.shape[:batch] != indices.shape[:batch]:
        raise TileflowError(
            f"{x!r} and {indices!r} must have the same first {batch} axes (batch_dims), and more"
        )
    if not 1 <= indices.shape[-1] <= x.ndim - batch:
        raise TileflowError(
            f"the last axis of {indices!r} must hold 1 to {x.ndim - batch} coordinates of {x!r}"
        )
    _check_not_from_nothing(x, indices, x.shape[batch : batch + indices.shape[-1]])
    return _applied(graph, GatherNd(batch), x, indices)


def concatenate(graph: Graph, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """A new tensor that has these, of one type, one after another along an axis."""
    if not isinstance(tensors, Sequence) or not tensors:
        raise TileflowError(f"concatenate takes a list of one or more tensors, not {tensors!r}")
    check_tensors("concatenate", *tensors)
    first = tensors[0]
    axis = _axis(axis, first)

    def likeness(x: Tensor) -> tuple[Any, ...]:
        return x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]

    for tensor in tensors:
        if likeness(tensor) != likeness(first):
            raise TileflowError(
                f"{first!r} and {tensor!r} must have the same type, and the same shape apart "
                f"from axis {axis}"
            )
    if parts := [tensor for tensor in tensors if tensor.size]:
        return _applied(graph, Concatenate(axis), *parts)
    return graph.tensor("concatenate", Concatenate(axis).result(*tensors).shape, first.dtype)


def pad(
    graph: Graph, x: Tensor, widths: Any, mode: str = "constant", value: float | Tensor = 0
) -> Tensor:
    """NumPy's `pad`, in the modes `constant`, `edge`, `reflect` and `wrap`.

    `widths` is a pair (before, after) for each axis, or one pair or number for all. `value` is the
    constant: a number, or a tensor of one element.
    """
    check_tensors("pad", x)
    its_mode = Mode[convert("mode", mode, ModeName).upper()]
    pairs = _widths(widths, x)
    number, constant = _constant(graph, value, x.dtype)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
    if not math.prod(shape):
        return graph.tensor("pad", shape, x.dtype)
    if not x.size:
        if its_mode != Mode.CONSTANT:
            raise TileflowError(f"{x!r} is empty, so it can be padded only with a constant")
        only_value = constant[0] if constant else graph.input("padding", number)
        return broadcast_to(graph, only_value.reshape(()), shape)
    if not x.ndim:
        return broadcast_to(graph, x, ())
    operands = [x, *constant] if its_mode == Mode.CONSTANT else [x]
    graph.expect(math.prod(shape) * x.dtype.itemsize)
    return _applied(graph, Pad(pairs, its_mode, number.tobytes()), *operands)


def slice(
    graph: Graph, x: Tensor, start: int | None, stop: int | None, step: int = 1, axis: int = 0
) -> Tensor:
    """The view `x[start:stop:step]` along an axis, with Python's meaning. It moves nothing."""
    check_tensors("slice", x)
    graph.variable_of(x)
    given = {"start": start, "stop": stop, "step": step}
    start, stop, stride = (convert(name, each, int | None) for name, each in given.items())
    if stride == 0:
        raise TileflowError("a slice's step cannot be 0")
    return x[(builtins.slice(None),) * _axis(axis, x) + (builtins.slice(start, stop, stride),)]


def broadcast_to(graph: Graph, x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """A new tensor of this shape, in which `x` is repeated as NumPy broadcasts it."""
    check_tensors("broadcast_to", x)
    sizes = _whole_numbers("shape", shape)
    if sizes.ndim > 1:
        raise TileflowError(f"shape must be a list of sizes, not {shape!r}")
    shape = tuple(sizes.ravel().tolist())
    its_shape = (1,) * (len(shape) - x.ndim) + x.shape
    if len(shape) < x.ndim or any(n not in (1, m) for n, m in zip(its_shape, shape, strict=True)):
        raise TileflowError(f"{x!r} cannot be broadcast to the shape {list(shape)}")
    if not math.prod(shape):
        return graph.tensor("broadcast", shape, x.dtype)
    graph.expect(math.prod(shape) * x.dtype.itemsize)
    x = x.reshape(its_shape or 1)
    widths = tuple((0, after - size) for size, after in zip(x.shape, shape or (1,), strict=True))
    operation = Broadcast(widths, Mode.EDGE, bytes(x.dtype.itemsize))
    return _applied(graph, operation, x).reshape(shape)


def _applied(graph: Graph, operation: Any, *operands: Tensor) -> Tensor:
    result: Tensor = graph.apply(operation, *operands)
    return result


def _axis(axis: Any, x: Tensor) -> int:
    """An axis of a tensor, counted from the first."""
    number: int = convert("axis", axis, int)
    if not -x.ndim <= number < x.ndim:
        raise TileflowError(f"{x!r} has no axis {number}")
    return number % x.ndim


def _check_indices(name: str, x: Tensor, indices: Tensor) -> None:
    check_tensors(name, x, indices)
    if indices.dtype != np.int32:
        raise TileflowError(f"{name} needs indices of int32, not {indices!r}")


def _check_not_from_nothing(x: Tensor, indices: Tensor, indexed_sizes: Sequence[int]) -> None:
    if indices.size and 0 in indexed_sizes:
        raise TileflowError(f"every index is out of range for the empty axis of {x!r}")


def _whole_numbers(name: str, given: Any) -> np.ndarray:
    """An array of whole numbers, none of them negative."""
    refusal = TileflowError(f"{name} must be whole numbers that are not negative, not {given!r}")
    try:
        numbers = np.asarray(given)
    except ValueError:
        raise refusal from None
    if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0):
        raise refusal
    return numbers.astype(np.int64)


def _widths(widths: Any, x: Tensor) -> tuple[tuple[int, int], ...]:
    numbers = _whole_numbers("widths", widths)
    try:
        pairs = np.broadcast_to(numbers, (x.ndim, 2)) if x.ndim else np.zeros((0, 2), int)
    except ValueError:
        raise TileflowError(
            f"widths needs a pair (before, after) for each axis of {x!r}, not {widths!r}"
        ) from None
    return tuple((before, after) for before, after in pairs.tolist())


def _constant(graph: Graph, value: Any, dtype: np.dtype) -> tuple[np.ndarray, list[Tensor]]:
    """The padding in the tile's type: a number, or else zero and a list of one tensor."""
    if isinstance(value, Tensor):
        are_floats = value.dtype.kind == dtype.kind == "f"
        if value.size != 1 or not (are_floats or value.dtype == dtype):
            raise TileflowError(f"value must be a number or one element of {dtype}, not {value!r}")
        converted = value if value.dtype == dtype else elementwise.cast(graph, value, dtype)
        return np.zeros(1, dtype), [converted.reshape(())]
    number = np.asarray(value).reshape(-1)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise TileflowError(f"value must be a number or a tensor of one element, not {value!r}")
    if dtype.kind == "f":
        return cast("value", number, dtype), []
    with np.errstate(invalid="ignore"):
        narrow = number.astype(dtype)
    if narrow != number:
        raise TileflowError(f"{dtype} cannot hold the value {value!r}")
    return narrow, []
