"""The fields of the elementwise vertices: one on each tile that holds some of the result.

A broadcast operand is never expanded. A tile gets just the parts of it that its own elements meet,
and a small table of *walks*, which say how to step through those parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Field, Graph, Regions, Tensor
from tileflow.columns import ceil_div, distinct, row_major_strides, starts, total
from tileflow.kernels.elementwise.operands import Walks
from tileflow.kernels.vectors import on_tiles_of

LINEAR_RUN_BYTES = 128  # the least that the linear mapping gives a tile


def vertex_fields(
    graph: Graph, out: Tensor, full: Mapping[str, Tensor], broadcast: Mapping[str, Tensor]
) -> tuple[np.ndarray, dict[str, Any]]:
    """The tiles that hold `out`, and the fields for it and for operands that have as many axes."""
    if not broadcast:
        return on_tiles_of(graph, out, out=out, **full)
    homes = _Homes(*out.homes_by_address())
    fields: dict[str, Any] = {}
    for name, tensor in {"out": out, **full}.items():
        if graph.may_place(tensor):
            graph.map_like(tensor, out)
        fields[name] = homes.regions_of(tensor)
    for name, tensor in broadcast.items():
        fields[name], fields[Walks.field_of(name)] = _parts_and_walks(graph, homes, tensor)
    return np.unique(homes.tile), fields


@dataclass(frozen=True)
class _Homes:
    """The boxes of the result, in order of tile and address."""

    tile: np.ndarray
    start: np.ndarray  # [boxes, rank]
    shape: np.ndarray
    axes: np.ndarray  # from the outermost in memory to the innermost

    def counts(self) -> np.ndarray:
        """The boxes of each vertex."""
        return np.unique(self.tile, return_counts=True)[1]

    def in_memory_order(self, by_axis: np.ndarray) -> np.ndarray:
        return np.take_along_axis(by_axis, self.axes, axis=1)

    def regions_of(self, tensor: Tensor) -> Regions:
        """The same boxes of a full-size tensor, with their axes ordered as the result's are."""
        return tensor.boxes(self.start, self.shape).with_axes(self.axes).grouped(self.counts())


def _parts_and_walks(graph: Graph, homes: _Homes, operand: Tensor) -> tuple[Regions, Field]:
    """The parts of a broadcast operand that each vertex needs, and the table of its walks."""
    counts = homes.counts()
    vertex = np.repeat(np.arange(len(counts)), counts)
    is_repeated = np.equal(operand.shape, 1)
    start = np.where(is_repeated, 0, homes.start)
    shape = np.where(is_repeated, 1, homes.shape)

    part_start, part_shape = _enclosing_parts(vertex, start, shape)
    if graph.may_place(operand):
        _place_beside_readers(graph, operand, homes.tile, part_start, part_shape)
    example, part = distinct(vertex, *part_start.T, *part_shape.T)
    part_counts = np.bincount(vertex[example])
    parts = operand.boxes(part_start[example], part_shape[example]).grouped(part_counts)

    strides = np.where(is_repeated, 0, row_major_strides(part_shape))
    walks = Walks(
        region=part - starts(part_counts)[vertex],
        offset=((start - part_start) * strides).sum(axis=1),
        strides=homes.in_memory_order(strides),
    )
    table = np.column_stack(walks)
    narrowest = np.min_scalar_type(table.max())
    return parts, Field.table(table.astype(narrowest).ravel(), counts * table.shape[1])


def _place_beside_readers(
    graph: Graph, operand: Tensor, tile: np.ndarray, start: np.ndarray, shape: np.ndarray
) -> None:
    """Put each part of an unmapped operand, such as a bias, on the first tile that reads it.

    It is left to the linear mapping if the parts overlap, or would be spread less evenly.
    """
    first_reader, _ = distinct(*start.T, *shape.T)
    tile, start, shape = tile[first_reader], start[first_reader], shape[first_reader]
    sizes, tiles = shape.prod(axis=1), graph.target.total_tiles
    linear_share = max(ceil_div(operand.size, tiles), LINEAR_RUN_BYTES // operand.dtype.itemsize)
    if sizes.sum() == operand.size and total(tile, sizes, tiles).max() <= linear_share:
        graph.map(operand.boxes(start, shape), tile)


def _enclosing_parts(
    vertex: np.ndarray, start: np.ndarray, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each box that a vertex needs, the start and shape of the box that brings it.

    The boxes of a vertex often overlap, as when it needs the end of a bias for its first row and
    all of it for the next. It then gets one box around them all, unless that has more elements.
    """
    counts = np.bincount(vertex)
    first_box = starts(counts)[:-1]
    hull_start = np.minimum.reduceat(start, first_box)
    hull_shape = np.maximum.reduceat(start + shape, first_box) - hull_start
    different, _ = distinct(vertex, *start.T, *shape.T)
    separate_size = total(vertex[different], shape[different].prod(axis=1), len(counts))
    takes_hull = (hull_shape.prod(axis=1) <= separate_size)[vertex, None]
    return (
        np.where(takes_hull, hull_start[vertex], start),
        np.where(takes_hull, hull_shape[vertex], shape),
    )
