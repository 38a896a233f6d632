"""The codelet of PopLibs' general reduction, as the strided vertex of ReductionSpecial3.S.

A vertex runs on one worker. Its `terms` are [term, width] and its `out` is [width], each in any
number of regions that are read one after another. The width is a whole number of vectors. It adds
in float32, in order of index, and rounds once, to the terms' type.
"""

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.kernels.reduction.arithmetic import LANES, sum_in_order, to_half_in_pairs
from tileflow.kernels.reduction.costs import STRIDED
from tileflow.kernels.vectors import VECTOR_BYTES, joined, writes_joined
from tileflow.numerics import jit, simd

STATE_BYTES = 12  # three pointers


@writes_joined
def _sum_numpy(vertices: Vertices) -> None:
    out, out_starts = joined(vertices["out"])
    for vertex, width in enumerate(vertices["out"].sizes()):
        terms = np.concatenate(vertices["terms"].arrays(vertex), axis=None)
        total = sum_in_order(terms.reshape(-1, width))
        if out.dtype == np.float16:
            total = to_half_in_pairs(total, vertices.workers[vertices.worker[vertex]])
        out[out_starts[vertex] :][:width] = total


@writes_joined
def _sum(vertices: Vertices) -> None:
    (terms, term_starts), (out, out_starts) = joined(vertices["terms"]), joined(vertices["out"])
    if out.dtype == np.float16:
        terms, out = terms.view(np.uint16), out.view(np.uint16)
    widths = vertices["out"].sizes()
    depths = vertices["terms"].sizes() // widths
    jobs = np.column_stack([term_starts, out_starts, widths, depths, vertices.worker])
    _sum_simd(terms, out, jobs, vertices.workers)


@jit
def _sum_simd(terms: np.ndarray, out: np.ndarray, jobs: np.ndarray, workers: np.ndarray) -> None:
    for vertex in range(len(jobs)):
        terms_at, out_at, width, depth, worker = jobs[vertex]
        for column in range(0, width, LANES):
            total = simd.full(np.float32(0), LANES)
            for row in range(depth):
                term = simd.load_some(terms, terms_at + row * width + column, width - column)
                if terms.itemsize == 2:
                    total = simd.to_float(total + simd.infinity_is_nan(term))
                else:
                    total = simd.to_float(total + simd.to_float(term))
            if out.itemsize == 2:
                total = simd.to_half_in_pairs(total, workers[worker])
            simd.store_some(out, out_at + column, total, width - column)


def _cost(vertices: Vertices) -> Cost:
    widths, itemsize = vertices["out"].sizes(), vertices["out"].data.itemsize
    vectors, depths = widths * itemsize // VECTOR_BYTES, vertices["terms"].sizes() // widths
    counted = STRIDED[True, itemsize, itemsize]
    slots = counted.slots(vectors, depths, is_scaled=False, generation=vertices.target.generation)
    return Cost(slots, state_bytes=STATE_BYTES, counted=True)


STRIDED_SUM = Codelet(
    "StridedSum",
    _sum,
    _cost,
    writes=("out",),
    gathers=("terms",),
    aligned=("out",),
    reference=_sum_numpy,
)
