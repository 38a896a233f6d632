"""The codelet that puts single weights in another order, as PopLibs' SparseGatherElementWise does.

A vertex has these fields:

- `w`: some weights, in any number of regions, which are counted one after another.
- `index`: a table with the place in `w` of each element of `out`.
- `out`: one region.
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

INDEX_BYTES = 2
# Estimates of a worker's slots. It loads each element by itself, and stores whole vectors.
START_SLOTS, STORE_SLOTS = 28, 1


def _slots(dtype: np.dtype, vectors: Any) -> Any:
    return START_SLOTS + vectors * (VECTOR_BYTES // dtype.itemsize + STORE_SLOTS)


def gather_cycles(dtype: np.dtype, elements: Any) -> Any:
    """The cycles of vertices that each write so many elements."""
    return WORKERS * _slots(dtype, ceil_div(elements * dtype.itemsize, VECTOR_BYTES * WORKERS))


def _cost(vertices: Vertices) -> Cost:
    dtype = vertices["out"].data.dtype
    vectors = dealt(ceil_div(vertices["out"].sizes() * dtype.itemsize, VECTOR_BYTES))
    return Cost(_slots(dtype, vectors)[:, None], busy_workers=np.count_nonzero(vectors, axis=1))


def _gather(vertices: Vertices) -> None:
    w, index, out = vertices["w"], vertices["index"], vertices["out"]
    sizes = w.shape.prod(axis=1)
    region, nth = expand(sizes)
    joined = w.data[w.offset[region] + nth]
    for vertex, first in enumerate(starts(sizes)[w.first[:-1]]):
        (places,), (gathered,) = index.arrays(vertex), out.arrays(vertex)
        gathered.reshape(-1)[:] = joined[first:][places]


# The table can follow the weights into whatever order they arrive in.
GATHER = Codelet(
    "GatherElements", _gather, _cost, writes=("out",), any_order=("w",), reference=_gather
)
