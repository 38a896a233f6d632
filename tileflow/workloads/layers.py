"""A block-sparse layer as its workloads take it: from inputs, a pattern or parameters."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tileflow import Graph, Tensor, TileflowError, TileflowWarning
from tileflow.casting import as_array
from tileflow.columns import ceil_div
from tileflow.kernels.masks import as_mask, block_mask, fitted, kept_blocks
from tileflow.parameters import File
from tileflow.workloads.inputs import agreed, given_input
from tileflow.workloads.patterns import Level, read_pattern
from tileflow.workloads.random_masks import Structure, random_mask

DEFAULT_FEATURES = 1024  # rows, and columns
DEFAULT_BATCH = 64
DEFAULT_DENSITY = 0.1


@dataclass(frozen=True, kw_only=True)
class LayerParameters:
    """A workload's parameters that describe its layer. Each is None if the user left it out."""

    rows: int | None
    cols: int | None
    batch: int | None
    density: float | None
    structure: Structure | None  # of a random mask
    pattern: File | None
    level: Level | None  # at which the pattern is read
    block: int
    dtype: str


@dataclass(frozen=True)
class SparseLayer:
    """A layer with weights [rows, cols], once its inputs and parameters have been reconciled."""

    mask: np.ndarray  # [block row, block column], true where a block is kept
    rows: int
    cols: int
    batch: int
    block: int
    dtype: str
    parameters: dict[str, Any]  # those that were worked out, for the workload to return
    mask_dims: tuple[Any, ...] | None  # the names of its axes, or else those of the weights

    @property
    def labelled_mask(self) -> Any:
        """The mask with any names for its axes, which a run matches with those of a new mask."""
        return xr.DataArray(self.mask, dims=self.mask_dims) if self.mask_dims else self.mask

    @property
    def blocks_shape(self) -> tuple[int, int, int]:
        return int(np.count_nonzero(self.mask)), self.block, self.block

    @property
    def density(self) -> float:
        return self.blocks_shape[0] / self.mask.size


def layer_of(
    graph: Graph,
    given: LayerParameters,
    *,
    w: Any = None,
    mask: Any = None,
    row_inputs: Mapping[str, Any] | None = None,
    col_inputs: Mapping[str, Any] | None = None,
) -> SparseLayer:
    """Work out a layer's sizes and its mask from whatever the user gave.

    `row_inputs` has the inputs that are [batch, rows], by name, and `col_inputs` those that are
    [batch, cols]. An input that the user left out is None. The mask comes from the first of these
    that there is: a pattern file, the input `mask`, the blocks of `w`, or a random draw.
    """
    row_inputs, col_inputs = row_inputs or {}, col_inputs or {}
    batch_inputs = {**row_inputs, **col_inputs}
    _check_mask_source(given, w, mask, batch_inputs)
    if w is not None:
        w = as_array("w", w, ("rows", "cols"))
    mask_dims = getattr(mask, "dims", getattr(w, "dims", None))
    if hasattr(mask, "dims"):
        _warn_if_turned(mask.dims, w, row_inputs, col_inputs)

    # A size of 0 means that neither a parameter nor an input gives it.
    rows = agreed("rows", 0, given.rows, 1, **row_inputs, w=None if w is None else w.T)
    cols = agreed("cols", 0, given.cols, 1, **col_inputs, w=w)
    default_rows = default_cols = DEFAULT_FEATURES
    level = given.level
    if given.pattern:
        mask, (default_rows, default_cols), level = read_pattern(
            given.pattern, given.block, level, given.density, (rows, cols)
        )
    elif mask is not None:
        mask = as_mask(mask)
        default_rows, default_cols = (given.block * blocks for blocks in mask.shape)
    elif w is not None and not given.structure:
        mask = block_mask(np.asarray(w), given.block, given.density)

    rows, cols = rows or default_rows, cols or default_cols
    batch = agreed("batch", DEFAULT_BATCH, given.batch, 0, **batch_inputs)
    parameters: dict[str, Any] = {"rows": rows, "cols": cols, "batch": batch, "level": level}
    if mask is None:
        density = DEFAULT_DENSITY if given.density is None else given.density
        structure = given.structure or "uniform"
        parameters |= {"density": density, "structure": structure}
        # A layer that cannot fit is refused before the host draws its mask.
        elements = batch * (rows + cols) + int(density * rows * cols)
        graph.expect(elements * np.dtype(given.dtype).itemsize)
        shape = ceil_div(rows, given.block), ceil_div(cols, given.block)
        mask = random_mask(shape, density, structure, graph.seed)
    mask = fitted(mask, rows, cols, given.block)
    return SparseLayer(mask, rows, cols, batch, given.block, given.dtype, parameters, mask_dims)


def _check_mask_source(
    given: LayerParameters, w: Any, mask: Any, batch_inputs: Mapping[str, Any]
) -> None:
    """Refuse two descriptions of the mask, and real data that comes with none."""
    descriptions = given.density, given.structure, given.pattern
    if mask is not None and any(each is not None for each in descriptions):
        raise TileflowError("density, structure and pattern describe a mask, but a mask is given")
    if (given.pattern and given.structure) or (given.level and not given.pattern):
        raise TileflowError("structure describes a random mask, and level a pattern")
    has_data = any(values is not None for values in batch_inputs.values())
    has_mask = any(source is not None for source in (mask, w, given.density, given.pattern))
    if has_data and not has_mask:
        raise TileflowError(
            "the input mask is missing: give it, a pattern, or a density for a random one"
        )


def _warn_if_turned(
    mask_dims: tuple[Any, ...], w: Any, row_inputs: Mapping[str, Any], col_inputs: Mapping[str, Any]
) -> None:
    """A mask is read by position, although its labels may say that it lies the other way."""
    labelled_rows = [each.dims[1] for each in row_inputs.values() if hasattr(each, "dims")]
    labelled_cols = [each.dims[1] for each in col_inputs.values() if hasattr(each, "dims")]
    layer_dims = tuple(getattr(w, "dims", (*labelled_rows[:1], *labelled_cols[:1])))
    if mask_dims != layer_dims and mask_dims[::-1] == layer_dims:
        message = f"mask is {mask_dims}, but is read as the weights' {layer_dims}: transpose it"
        warnings.warn(message, TileflowWarning, stacklevel=2)


def batch_matrix(name: str, values: Any, features: str) -> Any:
    """An input as [batch, features]. All its axes but the last are merged into the batch."""
    array = as_array(name, values)
    if array.ndim > 2 and hasattr(array, "dims"):
        stacked = array.stack(batch_=array.dims[:-1], create_index=False).T
        is_name_taken = "batch" in (*stacked.dims, *stacked.coords)
        return stacked if is_name_taken else stacked.rename(batch_="batch")
    if array.ndim > 2:
        array = array.reshape(-1, array.shape[-1])
    return as_array(name, array, ("batch", features))


def batch_matrices(**pair: Any) -> tuple[Any, Any]:
    """Two inputs that share a batch, as [batch, rows] and [batch, cols], in the order given."""
    q_name, s_name = pair
    names = f"{q_name} and {s_name}"
    q, s = as_array(q_name, pair[q_name]), as_array(s_name, pair[s_name])
    if hasattr(q, "dims") and hasattr(s, "dims") and set(q.dims[:-1]) == set(s.dims[:-1]):
        batch_dims = q.dims[:-1]
        s = s.transpose(*batch_dims, ...)
        labelled = [dim for dim in batch_dims if dim in q.coords and dim in s.coords]
        if not all(q[dim].variable.equals(s[dim].variable) for dim in labelled):
            raise TileflowError(f"{names} have other labels along the batch: align them first")
    if q.ndim > 2 and s.ndim > 2 and q.shape[:-1] != s.shape[:-1]:
        raise TileflowError(f"{names} must have one batch, not {q.shape[:-1]} and {s.shape[:-1]}")
    return batch_matrix(q_name, q, "rows"), batch_matrix(s_name, s, "cols")


def weight_blocks(graph: Graph, w: Any, layer: SparseLayer) -> Tensor:
    """The input `w`: the blocks of a matrix that the mask keeps, or else random ones."""
    if w is not None:
        w = kept_blocks(np.asarray(as_array("w", w)), layer.mask, layer.block)
    return given_input(graph, "w", w, layer.blocks_shape, layer.dtype)
