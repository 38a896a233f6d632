"""The codelet of a dense product, as PopLibs' ConvPartial1x1Out drives the AMP unit.

A vertex adds `x` [rows, ins] times `w` [ins, outs] to `out` [rows, outs]. If `zero` is true, the
sums start from zero instead. Any further axes in front have one index.
"""

import numpy as np

from tileflow import Codelet, Vertices
from tileflow.columns import expand
from tileflow.kernels import amp
from tileflow.kernels.products.dense.costs import VertexShapes, cost


def compute_numpy(vertices: Vertices) -> None:
    amp.run_numpy(vertices, "x w out", *_launches(vertices))


def compute(vertices: Vertices) -> None:
    amp.run(vertices, "x w out", *_launches(vertices))


def _launches(vertices: Vertices) -> tuple[amp.Launches, amp.Schedule]:
    """The groups of inputs ascend, and for each of them the groups of outputs descend."""
    shapes = VertexShapes.of(vertices)
    codelet = shapes.codelet
    vertex, nth = expand(shapes.in_groups * shapes.out_groups)
    ins, outs, out_groups = shapes.ins[vertex], shapes.outs[vertex], shapes.out_groups[vertex]
    first_in = nth // out_groups * codelet.ins
    first_out = (out_groups - 1 - nth % out_groups) * codelet.outs
    launches = amp.Launches(
        vertex=vertex,
        w=vertices["w"].offset[vertex] + first_in * outs + first_out,
        w_in=outs,
        w_out=1,
        x=vertices["x"].offset[vertex] + first_in,
        x_pitch=ins,
        out=vertices["out"].offset[vertex] + first_out,
        out_pitch=outs,
        ins=np.minimum(ins - first_in, codelet.ins),
        outs=np.minimum(outs - first_out, codelet.outs),
        is_first=vertices["zero"][vertex] & (first_in == 0),
    )
    return launches, codelet.schedule(shapes.rows)


# One codelet in two roles: a vertex that starts its sums, and one that adds to stored sums.
STARTING = Codelet(
    "ConvPartial1x1", compute, cost, writes=("out",), any_order=("x", "w"), reference=compute_numpy
)
CONTINUING = Codelet(
    "ConvPartial1x1", compute, cost, updates=("out",), any_order=("x", "w"), reference=compute_numpy
)
