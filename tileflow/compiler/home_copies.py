"""Codelets that copy a tensor's homes as they lie in memory, whatever their elements' indices."""

import numpy as np

from tileflow import numerics
from tileflow.graph.codelets import Codelet, Cost, Vertices
from tileflow.graph.steps import ComputeSet
from tileflow.graph.tensors import Regions, Tensor
from tileflow.numerics import WORKERS


def homes_of(tensor: Tensor) -> tuple[np.ndarray, Regions]:
    """The tile and the region of each home of a tensor's variable, in order of address."""
    layout = tensor.variable.layout
    return layout.tile, Regions(tensor.variable, layout.index)


def add_moves(step: ComputeSet, codelet: Codelet, tile: np.ndarray, **fields: Regions) -> None:
    """Add a vertex on each of some tiles, which are ascending and given for each region."""
    tiles, counts = np.unique(tile, return_counts=True)
    step.add(codelet, tiles, **{name: each.grouped(counts) for name, each in fields.items()})


def _move(vertices: Vertices) -> None:
    """Copy each region. If one side has several times as much, its entries take turns."""
    source, destination = vertices["source"].raw, vertices["destination"].raw
    sizes = source.shape.prod(axis=1), destination.shape.prod(axis=1)
    size = np.minimum(*sizes)
    read, write = (vertices.iteration % (each // size) * size for each in sizes)
    _copy(source.data, source.offset + read, destination.data, destination.offset + write, size)


@numerics.jit
def _copy(
    source: np.ndarray,
    read: np.ndarray,
    destination: np.ndarray,
    write: np.ndarray,
    size: np.ndarray,
) -> None:
    for k in range(len(size)):
        destination[write[k] : write[k] + size[k]] = source[read[k] : read[k] + size[k]]


def _clear(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        for region in vertices["destination"].arrays(vertex):
            region[...] = 0


def _cost(vertices: Vertices) -> Cost:
    """That of one of the plan's own copies on a tile."""
    destination = vertices["destination"]
    size = np.min([field.sizes() for field in vertices.fields.values()], axis=0)
    cycles = vertices.target.copy_time(size * destination.data.itemsize)
    slots = np.ceil(cycles / WORKERS).astype(np.int64)
    return Cost(np.repeat(slots[:, None, None], WORKERS, axis=2))


MOVE = Codelet("Move", _move, _cost, writes=("destination",), reference=_move)
OVERWRITE = Codelet("Move", _move, _cost, updates=("destination",), reference=_move)
CLEAR = Codelet("Clear", _clear, _cost, writes=("destination",), reference=_clear)
