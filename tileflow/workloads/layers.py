"""A block-sparse layer as its workloads take it: from inputs, a pattern or parameters."""

from typing import Any

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.casting import as_array
from tileflow.kernels.masks import as_mask, block_mask, fitted
from tileflow.parameters import File
from tileflow.workloads.inputs import agreed, given_input
from tileflow.workloads.patterns import Level, read_pattern
from tileflow.workloads.random_masks import Structure, random_mask


def layer_of(
    graph: Graph, w: Any, mask: Any, high: int | None, wide: int | None, batch: int | None,
    density: float | None, structure: Structure | None, pattern: File | None, level: Level | None,
    block: int, dtype: str, **sides: dict[str, Any],
) -> tuple[np.ndarray, dict[str, Any]]:  # fmt: skip
    """The mask, and the parameters that were worked out.

    `sides` has the inputs, by name, that are [batch, `rows`] and that are [batch, `cols`].
    """
    left, right = sides.get("rows", {}), sides.get("cols", {})
    described = (density, structure, pattern) != (None, None, None)
    if mask is not None and described:
        raise TileflowError("density, structure and pattern describe a mask, but a mask is given")
    if structure if pattern else level:
        raise TileflowError("structure describes a random mask, and level a pattern")
    is_given = any(x is not None for x in (left | right).values())
    if is_given and mask is None and w is None and density is None and pattern is None:
        raise TileflowError(
            "the input mask is missing: give it, a pattern, or a density for a random one"
        )
    w = w if w is None else as_array("w", w, ("rows", "cols"))
    rows = agreed("rows", 0, high, 1, **left, w=w if w is None else w.T)
    cols, sizes = agreed("cols", 0, wide, 1, **right, w=w), (1024, 1024)
    if pattern:
        mask, sizes, level = read_pattern(pattern, block, level, density, (rows, cols))
    elif mask is not None:
        mask = as_mask(mask)
        sizes = block * mask.shape[0], block * mask.shape[1]
    elif w is not None and not structure:
        mask = block_mask(np.asarray(w), block, density)
    rows, cols = rows or sizes[0], cols or sizes[1]
    batch = agreed("batch", 64, batch, 0, **left, **right)
    layer: dict[str, Any] = {"rows": rows, "cols": cols, "batch": batch, "level": level}
    if mask is None:
        density, structure = 0.1 if density is None else density, structure or "uniform"
        layer |= {"density": density, "structure": structure}
        elements = batch * (rows + cols) + int(density * rows * cols)
        graph.expect(elements * np.dtype(dtype).itemsize)
        mask = random_mask((-(-rows // block), -(-cols // block)), density, structure, graph.seed)
    return fitted(mask, rows, cols, block), layer


def batch_matrix(name: str, values: Any, features: str) -> Any:
    """All but the last axis, such as a batch of sequences, are the batch."""
    array = as_array(name, values)
    if array.ndim > 2 and hasattr(array, "dims"):
        stacked = array.stack(batch_=array.dims[:-1], create_index=False).T
        is_taken = "batch" in (*stacked.dims, *stacked.coords)
        return stacked if is_taken else stacked.rename(batch_="batch")
    flat = array.reshape(-1, array.shape[-1]) if array.ndim > 2 else array
    return as_array(name, flat, ("batch", features))


def batch_matrices(**pair: Any) -> tuple[Any, Any]:
    """The inputs on a layer's output side and on its input side, which must have one batch."""
    names, (q, s) = " and ".join(pair), (as_array(*item) for item in pair.items())
    if hasattr(q, "dims") and hasattr(s, "dims") and {*q.dims[:-1]} == {*s.dims[:-1]}:
        s = s.transpose(*q.dims[:-1], ...)
        shared = [dim for dim in q.dims[:-1] if dim in q.coords and dim in s.coords]
        if not all(q[dim].variable.equals(s[dim].variable) for dim in shared):
            raise TileflowError(f"{names} have other labels along the batch: align them first")
    if q.ndim > 2 < s.ndim and q.shape[:-1] != s.shape[:-1]:
        raise TileflowError(f"{names} must have one batch, not {q.shape[:-1]} and {s.shape[:-1]}")
    first, second = pair
    return batch_matrix(first, q, "rows"), batch_matrix(second, s, "cols")


def weight_blocks(graph: Graph, w: Any, mask: np.ndarray, block: int, dtype: str) -> Tensor:
    """The input `w`: the blocks of a matrix that the mask keeps, or else random ones."""
    if w is not None:
        w = np.asarray(as_array("w", w))
        padded = np.pad(w, [(0, -size % block) for size in w.shape])
        w = padded.reshape(len(mask), block, -1, block).swapaxes(1, 2)[mask]
    return given_input(graph, "w", w, (int(mask.sum()), block, block), dtype)
