"""The codelet of a static block-sparse product, as StaticBlock16x16SparseDenseMatMul_half_half.S.

`x` is panels [z, block], `w` is runs of blocks, and `out` is [z, rows]. For each block, in
row-major order, `meta` has its row within `out` and its panel. `flip` transposes the blocks.
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.columns import expand, total
from tileflow.kernels import amp
from tileflow.kernels.products.costs import CLEARING, codelet_for
from tileflow.kernels.vectors import VECTOR_BYTES

STATE_BYTES = 46  # with its workers' lists


def _blocks(vertices: Vertices) -> tuple[Any, ...]:
    """The codelet, and each block's vertex, row and panel, and whether it opens that row."""
    meta, block = vertices["meta"], int(vertices["block"][0])
    unit = codelet_for(vertices.target, vertices["x"].data.dtype, vertices["out"].data.dtype, block)
    vertex, nth = expand(meta.shape[:, 0] // 2)
    row, panel = (meta.data[meta.offset[vertex] + 2 * nth + k].astype(np.int64) for k in (0, 1))
    return unit, block, vertex, row, panel, (nth == 0) | (row != np.roll(row, 1))


def _launches(vertices: Vertices) -> tuple[amp.Launches, amp.Schedule]:
    """A block that is larger than the unit takes several. This also clears the sums."""
    x, w, out = (vertices[name] for name in ("x", "w", "out"))
    for each in range(len(vertices)):
        out.arrays(each)[0][...] = 0
    unit, block, vertex, row, panel, opens = _blocks(vertices)
    run, nth = expand(w.shape[:, 1])
    k, i, j = np.indices((len(row), -(-block // unit.ins), -(-block // unit.outs))).reshape(3, -1)
    v, i, j = vertex[k], i * unit.ins, j * unit.outs
    w_in, w_out = (block, 1) if vertices["flip"][0] else (1, block)
    region, left, width = x.first[v] + panel[k], row[k] * block + j, out.shape[v, -1]
    launches = amp.Launches(
        v, w.offset[run[k]] + nth[k] * block**2 + i * w_in + j * w_out, w_in, w_out,
        x.offset[region] + i, x.shape[region, 1], out.offset[v] + left, width,
        np.clip(x.shape[region, 1] - i, 0, unit.ins),
        np.clip(width - left, 0, min(block, unit.outs)), opens[k] & (i == 0),
    )  # fmt: skip
    return launches, unit.schedule(out.shape[:, -2])


def compute_numpy(vertices: Vertices) -> None:
    amp.run_numpy(vertices, "x w out", *_launches(vertices))


def compute(vertices: Vertices) -> None:
    amp.run(vertices, "x w out", *_launches(vertices))


def _cost(vertices: Vertices) -> Cost:
    (unit, block, vertex, _, _, opens), out = _blocks(vertices), vertices["out"]
    (z, width), itemsize = out.shape[:, -2:].T, out.data.itemsize
    blocks, rows = (total(vertex, each, len(z)) for each in (1, opens))
    across, mine = -(-block // unit.outs), np.diff(unit.edges(z)) * (blocks > 0)[:, None]
    counts = rows, blocks * across * -(-block // unit.ins), rows * across
    # Rows without blocks must be cleared, and two of the float32 codelets clear all of theirs,
    # with the two rows of padding that PopLibs puts after them.
    clears_all = unit.is_sparse and itemsize == 4 and block > 4
    cleared = z * np.maximum(width - rows * block * (not clears_all), 0) * itemsize // VECTOR_BYTES
    clearing = CLEARING.slots(cleared + block * clears_all)
    return Cost(
        slots=np.stack([clearing, unit.cost.slots(mine, *(n[:, None] for n in counts))], axis=1),
        supervisor_cycles=unit.supervisor.cycles(*counts[:2]),
        busy_workers=np.count_nonzero(mine, axis=1),
        flops=2 * z * blocks * block**2,
        state_bytes=STATE_BYTES,
        counted=unit.is_sparse,
    )


STATIC = Codelet("StaticBlockMatMul", compute, _cost, writes=("out",), reference=compute_numpy)
