"""What the element-wise codelets do with their dense operands before the arithmetic."""

import numpy as np

from tileflow import Field, TileflowError, Vertices
from tileflow.columns import starts
from tileflow.kernels.dynamic.elements import metainfo as mi
from tileflow.kernels.dynamic.elements.matches import Matches, region_starts, region_widths
from tileflow.numerics import inline, jit, simd


def clear(vertices: Vertices, name: str) -> None:
    """Clear this field in the vertices that ask for it."""
    field, chosen = vertices[name], np.flatnonzero(vertices["zero"])
    if len(chosen):
        regions = zip(region_starts(field)[chosen], field.sizes()[chosen], strict=True)
        for start, size in regions:
            field.data[start : start + size] = 0


def row_counts(field: Field) -> np.ndarray:
    """The rows of each vertex's matrix, which may be several regions one below the other."""
    return np.diff(starts(field.shape[:, 0])[field.first])


def padded(matrix: np.ndarray, z: int) -> np.ndarray:
    return np.pad(matrix, [(0, 0), (0, z - matrix.shape[1])])


@inline
def widen(field: Field, vertex: int, wide: np.ndarray, z: int) -> None:
    """Read a vertex's matrix as operands, into rows of z floats."""
    done = 0
    for region in range(field.first[vertex], field.first[vertex + 1]):
        rows, width = field.shape[region, 0], field.shape[region, 1]
        simd.widen(field.data, field.offset[region], rows, width, wide[done * z :], z)
        done += rows


def check_places(
    meta: np.ndarray, matches: Matches, itemsize: int, by_row: Field, by_col: Field
) -> None:
    """Refuse meta-info that does not suit the two dense fields, since the loops do not check."""
    header_at, group = np.unique(matches.header_at, return_inverse=True)
    last_row, last_offset = _last_places(meta, header_at)[:, group]
    z = mi.header(meta, matches.header_at, mi.Z)
    for field, last in (by_row, last_row), (by_col, last_offset // (z * itemsize)):
        rows, width = row_counts(field)[matches.vertex], region_widths(field)[matches.vertex]
        if (misfits := np.flatnonzero((last >= rows) | (width > z))).size:
            k = misfits[0]
            raise TileflowError(
                f"the meta-info is for a z of {z[k]} and names row {last[k]},"
                f" but the operand is {rows[k]} x {width[k]}"
            )


@jit
def _last_places(meta: np.ndarray, header_at: np.ndarray) -> np.ndarray:
    """The largest row and the largest offset [2, sub-group]. Both ascend within their lists."""
    last = np.zeros((2, len(header_at)), np.int64)
    for group, at in enumerate(header_at):
        record_at = at + meta[at + mi.TO_RECORDS]
        for _ in range(meta[at + mi.LAST_ROW] + 1):
            last[0, group] = meta[record_at + mi.ROW]
            record_at += mi.RECORD_WORDS + meta[record_at + mi.ROW_ELEMENTS]
            last[1, group] = max(last[1, group], meta[record_at - 1])
    return last
