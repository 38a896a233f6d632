"""The codelet that turns moments into 1 / sqrt(variance + epsilon), as PopLibs' norms do.

It works in float32, and rounds once to the type of `out`. Without the field `mean`, the field
`power` is the variance itself, and otherwise it is the mean of the squares.
"""

import numpy as np

from tileflow import Codelet, Cost, Graph, Tensor, Vertices, numerics
from tileflow.columns import ceil_div, expand
from tileflow.kernels.reduction.arithmetic import LANES
from tileflow.kernels.vectors import by_worker, dealt, joined, on_tiles_of, writes_joined
from tileflow.numerics import WORKERS, jit, simd

# PopLibs writes it in C++. These are the figures of its estimator, for one region.
START_SLOTS, SLOTS_PER_PAIR = 10, 5


def inverse_deviation(
    graph: Graph, power: Tensor, mean: Tensor | None, epsilon: float, dtype: np.dtype
) -> Tensor:
    """Emit a step on the tiles of `power`."""
    out = graph.clone("inverse deviation", power, dtype)
    means = {} if mean is None else {"mean": mean}
    tile, fields = on_tiles_of(graph, out, out=out, power=power, **means)
    with graph.compute_set(out.name) as step:
        step.add(INVERSE_DEVIATION, tile, epsilon=epsilon, **fields)
    return out


def _in_float32(vertices: Vertices) -> np.ndarray:
    """The results of all the vertices, one after another."""
    vertex, nth = expand(vertices["out"].sizes())

    def read(name: str) -> np.ndarray:
        data, begin = joined(vertices[name])
        return numerics.operand(data[begin[vertex] + nth])

    variance = read("power")
    with np.errstate(all="ignore"):
        if "mean" in vertices.fields:
            variance = numerics.to_float(variance - numerics.to_float(read("mean") ** 2))
            variance = np.where(variance < 0, 0, variance)
        deviation = np.sqrt(numerics.to_float(variance + np.float32(vertices["epsilon"][0])))
        return numerics.to_float(1 / deviation)


@writes_joined
def _compute_numpy(vertices: Vertices) -> None:
    out, begin = joined(vertices["out"])
    bounds = np.cumsum(vertices["out"].sizes())
    for vertex, values in enumerate(np.split(_in_float32(vertices), bounds[:-1])):
        for turn, mine in enumerate(by_worker(values)):
            worker = vertices.workers[vertices.worker[vertex] + turn]
            is_half = out.dtype == np.float16
            rounded = numerics.to_half(values[mine], worker) if is_half else values[mine]
            out[begin[vertex] + mine] = rounded


@writes_joined
def _compute(vertices: Vertices) -> None:
    out, begin = joined(vertices["out"].raw)
    places = np.column_stack([begin, vertices["out"].sizes(), vertices.worker])
    _store(_in_float32(vertices), out, places, vertices.workers)


@jit
def _store(values: np.ndarray, out: np.ndarray, places: np.ndarray, workers: np.ndarray) -> None:
    done = 0
    for vertex in range(len(places)):
        begin, size, first_worker = places[vertex]
        for k in range(0, size, LANES):
            lanes = simd.load_some(values, done + k, size - k)
            if out.itemsize == 2:
                lanes = simd.to_half(lanes, workers[first_worker + k // LANES % WORKERS])
            simd.store_some(out, begin + k, lanes, size - k)
        done += size


def _cost(vertices: Vertices) -> Cost:
    size = vertices["out"].sizes()
    pairs = dealt(ceil_div(size, 2))
    slots = np.where(pairs, START_SLOTS + SLOTS_PER_PAIR * pairs, 0)
    return Cost(slots[:, None], busy_workers=np.count_nonzero(pairs, axis=1), flops=4 * size)


INVERSE_DEVIATION = Codelet(
    "InverseStdDeviation", _compute, _cost, writes=("out",), reference=_compute_numpy
)
