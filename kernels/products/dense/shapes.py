"""NumPy's rules for the shapes of a matrix product, and the labels of its result."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from tileflow import Tensor, TileflowError


def result_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    """The shape that `np.matmul` would give. Operands that cannot be multiplied are refused."""
    if not (a.ndim and b.ndim and a.size and b.size) or a.shape[-1] != b.shape[-2:][0]:
        raise TileflowError(
            f"a and b must be [m, k] and [k, n], or vectors of k, or batches of such matrices, "
            f"and not empty, not {a!r} and {b!r}"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise TileflowError(
            f"the batches of {a!r} and {b!r} cannot be broadcast together"
        ) from None
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return *batch, *a.shape[-2:-1], *columns


def as_batches(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The operands as [..., m, k] and [..., k, n], of one rank and with few axes in front.

    Their product has the elements of `a @ b`, in the same order.
    """
    a = a[None] if a.ndim == 1 else a
    b = b[:, None] if b.ndim == 1 else b
    if math.prod(b.shape[:-2]) == 1:  # then all the rows of `a` meet one matrix
        return a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])

    rank = max(a.ndim, b.ndim)
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    without_ones = tuple(slice(None) if size > 1 else 0 for size in batch)
    a, b = a[without_ones], b[without_ones]
    if a.shape[:-2] == b.shape[:-2] and _has_even_batch(a) and _has_even_batch(b):
        # Chips can then divide the whole batch, even if they cannot divide its first axis.
        return a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:])
    return a, b


def _has_even_batch(x: Tensor) -> bool:
    """Whether the axes of the batch can be joined without a copy."""
    axes = pairwise(range(x.ndim - 2))
    return all(x.strides[outer] == x.strides[inner] * x.shape[inner] for outer, inner in axes)


def labelled_matrix(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A matrix with the labels of the rows of `a` and the columns of `b`, or else `m` and `n`."""
    dims = (a.dims or ["m"])[0], (b.dims or ["n"])[-1]
    if dims[0] == dims[1]:
        return result.labelled(["m", "n"])
    return result.labelled(dims, a.coords_along(0) | b.coords_along(-1))


def labelled_product(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A product with its operands' labels, if they have any and those tell its axes apart."""
    if not (a.dims or b.dims):
        return result
    sources = _sources(result, a, b)
    dims = [x.dims[axis] if x.dims else default for x, axis, default in sources]
    if len(set(dims)) < len(dims):
        return result
    coords: dict[str, Any] = {}
    for operand in b, a:
        coords |= operand.coords_along(*(axis for x, axis, _ in sources if x is operand))
    return result.labelled(dims, coords)


def _sources(result: Tensor, a: Tensor, b: Tensor) -> list[tuple[Tensor, int, str]]:
    """For each axis of the result: the operand and the axis it comes from, and a default name."""
    sources = []
    batch_axes = max(a.ndim, b.ndim, 2) - 2
    for place, size in enumerate(result.shape[:batch_axes]):
        axis = place - batch_axes - 2  # from the end, where broadcasting lines the operands up
        having_it = [x for x in (a, b) if x.ndim >= -axis and x.shape[axis] == size]
        operand = next((x for x in having_it if x.dims), having_it[0])
        sources.append((operand, axis, f"batch_{place}"))
    if a.ndim > 1:
        sources.append((a, -2, "m"))
    if b.ndim > 1:
        sources.append((b, -1, "n"))
    return sources
