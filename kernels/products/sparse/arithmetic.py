"""The codelet of a static block-sparse product, as StaticBlock16x16SparseDenseMatMul_half_half.S.

A vertex has these fields:

- `x`: its *panels* of the dense operand, each [samples, block].
- `w`: its blocks, in runs of [1, blocks, block, block].
- `meta`: where each block belongs; see `meta_info.py`.
- `out`: its sums, [samples, width].
- `block`: the side of a block.
- `flip`: whether each block is transposed.

If it also has `samples`, its sums lie in panels as PopSparse's do, [block rows, samples, block],
and `out` may have any shape.
"""

import numpy as np

from tileflow import Codelet, Vertices
from tileflow.columns import expand
from tileflow.kernels import amp
from tileflow.kernels.products.sparse.costs import block_groups, codelet_of, cost, shape_of_sums
from tileflow.kernels.products.sparse.meta_info import decode


def compute_numpy(vertices: Vertices) -> None:
    _clear_sums(vertices)
    amp.run_numpy(vertices, "x w out", *_launches(vertices))


def compute(vertices: Vertices) -> None:
    _clear_sums(vertices)
    amp.run(vertices, "x w out", *_launches(vertices))


def _clear_sums(vertices: Vertices) -> None:
    for vertex in range(len(vertices)):
        (sums,) = vertices["out"].arrays(vertex)
        sums[...] = 0


def _launches(vertices: Vertices) -> tuple[amp.Launches, amp.Schedule]:
    """Each block takes one launch, or several if it is larger than the AMP unit."""
    x, out = vertices["x"], vertices["out"]
    codelet, block, listed = codelet_of(vertices), int(vertices["block"][0]), decode(vertices)
    counts = len(listed.vertex), *block_groups(codelet, block)
    nth_block, in_group, out_group = np.indices(counts).reshape(3, -1)
    first_in, first_out = in_group * codelet.ins, out_group * codelet.outs

    vertex = listed.vertex[nth_block]
    panel = x.first[vertex] + listed.panel[nth_block]
    row, sums = listed.row[nth_block], shape_of_sums(vertices)
    panel_width, out_width = x.shape[panel, 1], sums.width[vertex]
    w_in, w_out = (block, 1) if vertices["flip"][0] else (1, block)
    launches = amp.Launches(
        vertex=vertex,
        w=_block_offsets(vertices, block)[nth_block] + first_in * w_in + first_out * w_out,
        w_in=w_in,
        w_out=w_out,
        x=x.offset[panel] + first_in,
        x_pitch=panel_width,
        out=out.offset[vertex] + row * sums.row_step[vertex] + first_out,
        out_pitch=sums.pitch[vertex],
        ins=np.clip(panel_width - first_in, 0, codelet.ins),
        outs=np.clip(out_width - row * block - first_out, 0, min(block, codelet.outs)),
        is_first=listed.opens_row[nth_block] & (first_in == 0),
    )
    return launches, codelet.schedule(sums.samples)


def _block_offsets(vertices: Vertices, block: int) -> np.ndarray:
    """Where each block of each vertex begins in `w`."""
    w = vertices["w"]
    run, nth = expand(w.shape[:, 1])
    return np.asarray(w.offset[run] + nth * block**2)


STATIC = Codelet(
    "StaticBlockMatMul",
    compute,
    cost,
    writes=("out",),
    any_order=("x", "w"),
    reference=compute_numpy,
)
