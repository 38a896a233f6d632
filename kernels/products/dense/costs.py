"""What a vertex of a dense product costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.products.costs import ProductCodelet, codelet_for

MOST_ROWS = 16383  # of a vertex, whose worklist has 16-bit offsets
FIXED_STATE_BYTES = 66  # of a vertex, with its worklist
POINTER_BYTES = 4


@dataclass(frozen=True)
class VertexShapes:
    """Each vertex multiplies [rows, ins] by [ins, outs]. The sizes are columns, in elements."""

    codelet: ProductCodelet
    rows: np.ndarray
    ins: np.ndarray
    outs: np.ndarray

    @staticmethod
    def of(vertices: Vertices) -> "VertexShapes":
        x, out = vertices["x"], vertices["out"]
        codelet = codelet_for(vertices.target, x.data.dtype, out.data.dtype)
        return VertexShapes(codelet, x.shape[:, -2], x.shape[:, -1], out.shape[:, -1])

    @property
    def in_groups(self) -> np.ndarray:
        """The inputs, counted in what one launch takes."""
        return np.asarray(ceil_div(self.ins, self.codelet.ins))

    @property
    def out_groups(self) -> np.ndarray:
        """The outputs, counted in what one launch makes."""
        return np.asarray(ceil_div(self.outs, self.codelet.outs))


def state_bytes(in_groups: Any, out_groups: Any) -> Any:
    """A vertex has a pointer to each group of inputs and of outputs, and to each set of weights."""
    pointers = in_groups + out_groups + in_groups * out_groups
    return FIXED_STATE_BYTES + POINTER_BYTES * pointers


def cost(vertices: Vertices) -> Cost:
    shapes = VertexShapes.of(vertices)
    codelet, in_groups, out_groups = shapes.codelet, shapes.in_groups, shapes.out_groups
    worker_rows = np.diff(codelet.edges(shapes.rows))
    launches = in_groups * out_groups
    firsts = vertices["zero"] * out_groups
    slots = codelet.cost.slots(worker_rows, in_groups[:, None], launches[:, None], firsts[:, None])
    return Cost(
        slots=slots[:, None],
        supervisor_cycles=codelet.supervisor.cycles(in_groups, launches),
        busy_workers=np.count_nonzero(worker_rows, axis=1),
        flops=2 * shapes.rows * shapes.ins * shapes.outs,
        state_bytes=state_bytes(in_groups, out_groups),
        scratch_bytes=_padding_bytes(vertices, shapes),
        counted=True,
    )


def _padding_bytes(vertices: Vertices, shapes: VertexShapes) -> Any:
    """The zeros that fill up the last groups of both operands and of the sums."""
    padded_ins = shapes.in_groups * shapes.codelet.ins
    padded_outs = shapes.out_groups * shapes.codelet.outs
    of_x = shapes.rows * (padded_ins - shapes.ins)
    of_w = padded_ins * padded_outs - shapes.ins * shapes.outs
    of_out = shapes.rows * (padded_outs - shapes.outs)
    return (of_x + of_w) * vertices["x"].data.itemsize + of_out * vertices["out"].data.itemsize
