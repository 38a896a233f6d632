"""Moving a tensor's values between the chunks of a Dask array and the tasks' parts of it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.task_spec import List, Task

from tileflow.columns import starts
from tileflow.graph.boxes import Boxes
from tileflow.graph.tensors import Regions, Tensor, one_region
from tileflow.plan.supersteps import Buffer
from tileflow.runtime.grouping import Grouping, spans_of
from tileflow.runtime.strided_copy import READ_OFFSET, WRITE_OFFSET, assemble, copy_table, pack
from tileflow.runtime.tasks import Tasks

Chunks = Sequence[Sequence[int]]  # as Dask gives them: for each axis, the sizes along it


class Whereabouts(NamedTuple):
    """Where the pieces of a tensor lie in a list of flat arrays."""

    array: np.ndarray  # [piece]: its place in the list
    boxes: Boxes  # [piece]


def find_pieces(
    grouping: Grouping, buffer: Buffer, tensor: Tensor, chunks: Chunks
) -> tuple[Whereabouts, Whereabouts]:
    """Cut a tensor wherever a chunk or a tile's region ends, in order of tile.

    It returns where those pieces lie in the chunks, and where they lie in the tasks' parts.
    """
    layout = buffer.layout
    assert layout is not None
    overlaps = layout.find(_chunk_regions(tensor, chunks).index)
    order = np.argsort(overlaps.b, kind="stable")
    tile = layout.tile[overlaps.b[order]]
    in_chunks = Whereabouts(overlaps.a[order], overlaps.at_a[order])
    within_parts = grouping.within_parts(buffer, tile, overlaps.at_b[order])
    return in_chunks, Whereabouts(grouping.task_of[tile], within_parts)


def _chunk_regions(tensor: Tensor, chunks: Chunks) -> Regions:
    """The region of each chunk, in row-major order."""
    if all(len(sizes) <= 1 for sizes in chunks):
        return one_region(tensor)

    def combinations(by_axis: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
        return np.stack(np.meshgrid(*by_axis, indexing="ij"), axis=-1).reshape(-1, tensor.ndim)

    first_indices = [starts(np.array(sizes))[:-1] for sizes in chunks]
    return tensor.boxes(combinations(first_indices), combinations(chunks))


class Shuffle(NamedTuple):
    packers: Tasks  # one for each source and destination that share a piece
    assemblers: dict[int, Task]  # for each destination; they have no keys, to be nested in others


def shuffle(
    name: str, sources: Sequence[Task], dtype: np.dtype, read: Whereabouts, write: Whereabouts
) -> Shuffle:
    """The tasks that deal pieces of some arrays into new ones.

    Each source's pieces for a destination are packed into a parcel first, so that no more than
    those travel between Dask workers.
    """
    order = np.lexsort((read.array, write.array))
    read_boxes, write_boxes = read.boxes[order], write.boxes[order]
    bounds = starts(read_boxes.size)
    back_to_back = Boxes.packed(bounds[:-1], read_boxes.shape)
    packing, unpacking = copy_table(read_boxes, back_to_back), copy_table(back_to_back, write_boxes)

    packers: Tasks = {}
    tables, parcels = defaultdict(list), defaultdict(list)  # by destination
    for pair, rows in spans_of(write.array[order] * len(sources) + read.array[order]):
        destination, source = divmod(pair, len(sources))
        begin, end = int(bounds[rows.start]), int(bounds[rows.stop])
        packing[rows, WRITE_OFFSET] -= begin
        unpacking[rows, READ_OFFSET] -= begin
        key = name, source, destination
        packers[key] = Task(key, pack, sources[source], packing[rows], end - begin, dtype)
        tables[destination].append(unpacking[rows])
        parcels[destination].append(packers[key].ref())
    assemblers = {
        destination: Task(None, assemble, tables[destination], List(*parcels[destination]))
        for destination in parcels
    }
    return Shuffle(packers, assemblers)
