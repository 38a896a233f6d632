"""The codelets that sum, as PopLibs' ReduceAdd does.

A vertex has `terms` [term, ...] and writes `out`, their sum along the first axis. It adds in
float32, in order of index, and rounds once. Its workers take groups of 16 bytes of a term in turn.

A term of just one group, as in the sum of a vector, would leave five workers idle. So there is also
a form that runs on one worker, and a tile can work on six of those vertices at once.
"""

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.reduction.costs import GROUP_BYTES, REDUCE_ADD
from tileflow.kernels.vectors import by_worker, dealt
from tileflow.numerics import WORKERS, jit, simd

LANES = 4  # the sums that one instruction rounds to half


def _sum_numpy(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        (terms,), (out,) = vertices["terms"].arrays(vertex), vertices["out"].arrays(vertex)
        terms, out = terms.reshape(len(terms), -1), out.reshape(-1)
        total = sum_in_order(terms)
        if out.dtype == np.float32:
            out[:] = total
            continue
        for turn, mine in enumerate(by_worker(out, GROUP_BYTES // terms.itemsize)):
            if len(mine):
                worker = vertices.workers[vertices.worker[vertex] + turn]
                out[mine] = to_half_in_pairs(total[mine], worker)


def sum_in_order(terms: np.ndarray) -> np.ndarray:
    """The specification: the sum of [term, element] in float32."""
    total = np.zeros(terms.shape[1], np.float32)
    with np.errstate(all="ignore"):
        for term in numerics.operand(terms):
            total = numerics.to_float(total + term)
    return total


def to_half_in_pairs(sums: np.ndarray, worker: np.ndarray) -> np.ndarray:
    """Round a worker's sums. Each pair draws its own noise, and a last group is filled up."""
    pairs = ceil_div(len(sums), LANES) * LANES // 2
    noise = numerics.noise(worker, pairs)[:, :2].ravel()
    return numerics.to_half(sums, worker, noise[: len(sums)])


def _sum(vertices: Vertices) -> None:
    terms, out = vertices["terms"].raw, vertices["out"].raw
    _sum_simd(terms, out, out.sizes(), vertices.worker, vertices.workers)


@jit
def _sum_simd(
    terms: Field, out: Field, widths: np.ndarray, first_worker: np.ndarray, workers: np.ndarray
) -> None:
    for vertex in range(len(first_worker)):
        term_count, width = terms.shape[vertex, 0], widths[vertex]
        for column in range(0, width, LANES):
            total = simd.full(np.float32(0), LANES)
            for row in range(term_count):
                address = terms.offset[vertex] + row * width + column
                term = simd.load_some(terms.data, address, width - column)
                if terms.data.itemsize == 2:
                    total = simd.to_float(total + simd.infinity_is_nan(term))
                else:
                    total = simd.to_float(total + simd.to_float(term))
            if out.data.itemsize == 2:
                turn = column * terms.data.itemsize // GROUP_BYTES % WORKERS
                total = simd.to_half_in_pairs(total, workers[first_worker[vertex] + turn])
            simd.store_some(out.data, out.offset[vertex] + column, total, width - column)


def _sum_cost(vertices: Vertices) -> Cost:
    """The codelet takes only whole groups. A part of one is estimated to cost as much."""
    terms, out = vertices["terms"], vertices["out"]
    term_counts, term_bytes = terms.shape[:, 0], out.sizes() * terms.data.itemsize
    groups = dealt(ceil_div(term_bytes, GROUP_BYTES))
    counted = REDUCE_ADD[terms.data.itemsize, out.data.itemsize]
    return Cost(
        slots=counted.slots(groups, term_counts[:, None], vertices.target.generation)[:, None],
        busy_workers=np.count_nonzero(groups, axis=1),
        counted=not (term_bytes % GROUP_BYTES).any(),
    )


def _narrow_sum_cost(vertices: Vertices) -> Cost:
    """An estimate: what ReduceAdd's one busy worker would take."""
    terms, out = vertices["terms"], vertices["out"]
    counted = REDUCE_ADD[terms.data.itemsize, out.data.itemsize]
    return Cost(counted.slots(1, terms.shape[:, 0], vertices.target.generation))


SUM = Codelet("Sum", _sum, _sum_cost, writes=("out",), any_order=("terms",), reference=_sum_numpy)
NARROW_SUM = Codelet(
    "NarrowSum", _sum, _narrow_sum_cost, writes=("out",), any_order=("terms",), reference=_sum_numpy
)
