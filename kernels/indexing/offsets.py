"""The codelets that check indices, and turn them into *offsets*: numbers of rows, from 0.

PopLibs does such integer arithmetic with generated expressions, so the slots are estimates: a load,
a store, and one slot for each integer instruction. Both codelets are plain NumPy over all their
vertices at once, since indices are few.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, TileflowError, Vertices
from tileflow.columns import ceil_div, expand
from tileflow.numerics import WORKERS

START_SLOTS = 20
CHECK_SLOTS = 7  # to load an index, add the size to a negative one, test it, and store it
PICK_SLOTS = 6  # to divide it by a multiply and a shift, scale that, add its place, and store it
STRIDE_SLOTS = 2  # to multiply a coordinate by its stride, and add that


def checked_indices(indices: np.ndarray, sizes: Any) -> np.ndarray:
    """Indices along axes of these sizes, with the negative ones counted from the end."""
    indices = indices.astype(np.int64)
    sizes = np.broadcast_to(sizes, indices.shape)
    is_outside = (indices < -sizes) | (indices >= sizes)
    if is_outside.any():
        index, size = indices[is_outside][0], sizes[is_outside][0]
        raise TileflowError(f"the index {index} is out of range for an axis of size {size}")
    return np.where(indices < 0, indices + sizes, indices)


def check_slots(indices: Any, has_picks: Any) -> Any:
    """The slots of each worker, in a vertex that prepares so many indices for a lookup."""
    return START_SLOTS + ceil_div(indices, WORKERS) * (CHECK_SLOTS + PICK_SLOTS * has_picks)


def _addresses(field: Field) -> np.ndarray:
    """Where each element is in the field's data, region after region."""
    region, nth = expand(field.shape.prod(axis=1))
    return np.asarray(field.offset[region] + nth)


def _read(field: Field) -> np.ndarray:
    return np.asarray(field.data[_addresses(field)])


def _write(field: Field, values: np.ndarray) -> None:
    field.data[_addresses(field)] = values


def _for_all_workers(slots: np.ndarray) -> np.ndarray:
    return np.repeat(slots[:, None, None], WORKERS, axis=2)


def _check(vertices: Vertices) -> None:
    """Write the `offsets` of some `indices`, and their `picks` if the rows are cut into parts.

    A pick is an offset for the second lookup, whose table is [parts, `group_size`] rows. A vertex
    has the indices of one such group, from its place `first` on.
    """
    vertex, nth = expand(vertices["indices"].sizes())
    offsets = checked_indices(_read(vertices["indices"]), vertices["table_rows"][vertex])
    _write(vertices["offsets"], offsets)
    if "picks" in vertices.fields:
        part = offsets // vertices["part_rows"][vertex]
        place = vertices["first"][vertex] + nth
        _write(vertices["picks"], part * vertices["group_size"][vertex] + place)


def _check_cost(vertices: Vertices) -> Cost:
    slots = check_slots(vertices["indices"].sizes(), "picks" in vertices.fields)
    return Cost(_for_all_workers(slots))


CHECK = Codelet("CheckIndices", _check, _check_cost, writes=("offsets",), reference=_check)
CHECK_AND_PICK = Codelet(
    "CheckIndicesAndPick", _check, _check_cost, writes=("offsets", "picks"), reference=_check
)


def flat_offsets(
    tuples: np.ndarray,
    place: np.ndarray,
    *,
    sizes: Sequence[int],
    strides: Sequence[int],
    places: Sequence[int],
    place_strides: Sequence[int],
) -> np.ndarray:
    """The offset of each of some tuples [tuple, axis] of indices, along axes of these `sizes`.

    The tuples lie in an array of the shape `places`. `place` is each one's row-major number there,
    and its coordinates there add to the offset too, each times its entry in `place_strides`.
    """
    coordinates = np.stack(np.unravel_index(place, tuple(places)), axis=1)
    return np.asarray(checked_indices(tuples, sizes) @ strides + coordinates @ place_strides)


def _flatten(vertices: Vertices) -> None:
    """A vertex has the tuples from the place `first` on. The other columns are alike for all."""
    vertex, nth = expand(vertices["offsets"].sizes())
    tuples = _read(vertices["tuples"]).reshape(len(vertex), -1)
    axes = {name: vertices[name][0] for name in ("sizes", "strides", "places", "place_strides")}
    _write(vertices["offsets"], flat_offsets(tuples, vertices["first"][vertex] + nth, **axes))


def _flatten_cost(vertices: Vertices) -> Cost:
    per_tuple = STRIDE_SLOTS + vertices["sizes"].shape[1] * (CHECK_SLOTS + STRIDE_SLOTS)
    tuples = ceil_div(vertices["offsets"].sizes(), WORKERS)
    return Cost(_for_all_workers(START_SLOTS + tuples * per_tuple))


FLATTEN = Codelet(
    "FlattenIndices", _flatten, _flatten_cost, writes=("offsets",), reference=_flatten
)
