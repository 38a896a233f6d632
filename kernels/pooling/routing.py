"""The codelet of a maximum's gradient, which gives each output's gradient to one of its inputs.

That is the first input of its window, in row-major order, that equals the output, as in PyTorch.
PopLibs gives it to every such input. The time is estimated as that of PopLibs' codelet.

A vertex has one region of each field, with the channels last. `y` and `grad` are the outputs that
meet its part of the images, and `x` is all that those meet. Its part, `out`, begins at `corner` in
`x`. The columns have an entry for each axis of the field. Sums are float32, and are rounded once.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tileflow import Codelet, Cost, Vertices, numerics
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.axes import PADDING, Axis
from tileflow.kernels.pooling import costs
from tileflow.kernels.pooling.arithmetic import positions
from tileflow.kernels.pooling.worklists import input_lines
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import jit

Route = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def route_numpy(
    met: np.ndarray, x: np.ndarray, y: np.ndarray, grad: np.ndarray, sums: np.ndarray
) -> None:
    """The specification. `met` is inputs [output, tap], and the rest are [position, channel]."""
    is_given = np.zeros(y.shape, bool)
    for of_tap in met.T:
        outputs = np.flatnonzero(of_tap != PADDING)
        inputs = of_tap[outputs]
        wins = (x[inputs] == y[outputs]) & ~is_given[outputs]
        sums[inputs] += np.where(wins, grad[outputs], 0)
        is_given[outputs] |= wins


@jit
def _route(
    met: np.ndarray, x: np.ndarray, y: np.ndarray, grad: np.ndarray, sums: np.ndarray
) -> None:
    is_given = np.zeros(y.shape, np.bool_)
    for tap in range(met.shape[1]):
        for output in range(met.shape[0]):
            position = met[output, tap]
            if position == PADDING:
                continue
            for channel in range(y.shape[1]):
                wins = (x[position, channel] == y[output, channel]) & ~is_given[output, channel]
                sums[position, channel] += grad[output, channel] if wins else np.float32(0)
                is_given[output, channel] |= wins


def routed(
    axes: list[Axis], x: np.ndarray, y: np.ndarray, grad: np.ndarray, route: Route = route_numpy
) -> np.ndarray:
    """The gradient of the images `x`, in their own type."""
    sums = np.zeros(x.shape, x.dtype)
    by_position = (each.reshape(-1, x.shape[-1]) for each in (x, y, grad, sums))
    route(input_lines(len(x), axes), *by_position)
    return sums


def _compute(vertices: Vertices, route: Route) -> None:
    for vertex in range(len(vertices)):
        x, y, grad, out = (vertices[name].arrays(vertex)[0] for name in ("x", "y", "grad", "out"))
        taps, stride, dilation, pad, corner = (
            vertices[name][vertex].tolist()
            for name in ("taps", "stride", "dilation", "pad", "corner")
        )
        axes = list(map(Axis, x.shape[1:-1], taps, y.shape[1:-1], stride, dilation, pad))
        sums = routed(axes, _compared(x), _compared(y), numerics.operand(grad), route)
        own = sums[:, *map(slice, corner, np.add(corner, out.shape[1:-1]))]
        worker = vertices.workers[vertices.worker[vertex]]
        is_half = out.dtype == np.float16
        out[...] = numerics.to_half(own, worker) if is_half else numerics.to_float(own)


def _compared(values: np.ndarray) -> np.ndarray:
    """As the maximum saw them. To it, an infinite half is a number."""
    return values.astype(np.float32) if values.dtype == np.float16 else numerics.operand(values)


def _cost(vertices: Vertices) -> Cost:
    y, out = vertices["y"], vertices["out"]
    taps, outputs = vertices["taps"].prod(axis=1), dealt(positions(y))
    vectors = ceil_div(out.shape[:, -1] * out.data.itemsize, VECTOR_BYTES)
    slots = costs.routing_slots(
        inputs=dealt(positions(out)),
        outputs=outputs,
        width=y.shape[:, -2, None],
        taps=taps[:, None],
        vectors=vectors[:, None],
    )
    return Cost(
        slots=slots[:, None],
        busy_workers=np.count_nonzero(outputs, axis=1),
        flops=y.sizes() * taps,
        state_bytes=costs.STATE_BYTES,
    )


ROUTING = Codelet(
    "MaxPoolingGrad",
    partial(_compute, route=_route),
    _cost,
    writes=("out",),
    reference=partial(_compute, route=route_numpy),
)
