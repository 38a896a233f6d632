"""The division that turns sums into averages, where a vertex's outputs have different divisors.

`out` is one region with the channels last, and the table `divisors` has one for each position of
an image. The workers take the positions in turn. The tile divides only float32, so halves are
widened, and the quotients rounded.
"""

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.arithmetic import LANES, as_vectors, by_position, positions
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS, jit, simd


def compute_numpy(vertices: Vertices) -> None:
    """The specification."""
    for vertex in range(len(vertices.tile)):
        out = by_position(vertices["out"], vertex)
        divisors = np.resize(vertices["divisors"].arrays(vertex)[0], len(out))
        sums = np.hstack(list(as_vectors(numerics.operand(out))))
        quotients = numerics.to_float(sums / divisors[:, None])
        if out.dtype == np.float16:
            for number in range(WORKERS):
                worker = vertices.workers[vertices.worker[vertex] + number]
                quotients[number::WORKERS] = numerics.to_half(quotients[number::WORKERS], worker)
        out[...] = quotients[:, : out.shape[1]]


def compute(vertices: Vertices) -> None:
    out = vertices["out"]
    _divide(out.raw, positions(out), vertices["divisors"].raw, vertices.worker, vertices.workers)


@jit
def _divide(
    out: Field, counts: np.ndarray, divisors: Field, first_worker: np.ndarray, workers: np.ndarray
) -> None:
    for vertex in range(len(counts)):
        channels, period = out.shape[vertex, -1], divisors.shape[vertex, 0]
        for position in range(counts[vertex]):
            worker = workers[first_worker[vertex] + position % WORKERS]
            entry = divisors.offset[vertex] + position % period
            divisor = simd.scalar(simd.load(divisors.data, entry, 1), 0)
            for first in range(0, channels, LANES):
                at = out.offset[vertex] + position * channels + first
                x = simd.load_some(out.data, at, channels - first)
                for lane in range(LANES):
                    x = simd.with_lane(x, lane, simd.full(simd.scalar(x, lane) / divisor, 1))
                x = simd.to_half(x, worker) if out.data.itemsize == 2 else simd.to_float(x)
                simd.store_some(out.data, at, x, channels - first)


def _cost(vertices: Vertices) -> Cost:
    out = vertices["out"]
    vectors = ceil_div(out.shape[:, -1] * out.data.itemsize, VECTOR_BYTES)
    shares = dealt(positions(out)) * vectors[:, None]
    return Cost(
        slots=costs.division_slots(shares, out.data.itemsize)[:, None],
        busy_workers=np.count_nonzero(shares, axis=1),
        flops=out.sizes(),
    )


DIVISION = Codelet("SelectiveScaling", compute, _cost, updates=("out",), reference=compute_numpy)
