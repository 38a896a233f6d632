"""The AMP GradW codelets' launches, as in Block16x16SparseDenseMatMulAmpGradW_half_half.S.

`q` and `s` are transposed panels [1, chunk, side, D], where a *chunk* is D rows of the batch. A
chunk of `s` is the unit's weights. The workers share each block by rows, and read and write it once
for each chunk, so half partials round at every chunk.
"""

import numpy as np

from tileflow import Vertices
from tileflow.columns import ceil_div, expand
from tileflow.kernels import amp
from tileflow.kernels.gradw.metainfo import decode
from tileflow.numerics import WORKERS

PIPELINE = 8  # instructions that a worker issues before its first result comes out
SET_OUTPUTS, SET_LANES = 8, 2  # of one set of engines: a launch's columns, an instruction's halves


def worker_rows(side: int) -> np.ndarray:
    """The bounds of the six workers' rows of a block."""
    return np.minimum(np.arange(WORKERS + 1) * ceil_div(side, WORKERS), side)


def compute_numpy(vertices: Vertices) -> None:
    schedule = _schedule(vertices)
    amp.run_numpy(vertices, "q s r", _launches(vertices, schedule), schedule)


def compute(vertices: Vertices) -> None:
    schedule = _schedule(vertices)
    amp.run(vertices, "q s r", _launches(vertices, schedule), schedule)


def _schedule(vertices: Vertices) -> amp.Schedule:
    """Only the Mk2 has a second set of engines, and only a 16 x 16 block is wide enough for it."""
    side = int(vertices["block"][0])
    engine_sets = 2 if side == 16 and vertices.target.generation == 2 else 1
    edges = np.tile(worker_rows(side), (len(vertices), 1))
    discards = np.zeros((len(vertices), WORKERS, 2, 2), np.int64)
    discards[np.diff(edges) > 0] = PIPELINE, 0
    return amp.Schedule(
        ins=int(vertices["q"].shape[0, 3]),
        outs=min(side, engine_sets * SET_OUTPUTS),
        lanes=engine_sets * SET_LANES,
        edges=edges,
        discards=discards,
    )


def _launches(vertices: Vertices, schedule: amp.Schedule) -> amp.Launches:
    """A launch for each block in turn, each of its chunks, and each group of its columns."""
    q, s, r = vertices["q"], vertices["s"], vertices["r"]
    side, depth = int(vertices["block"][0]), schedule.ins
    work = decode(vertices["meta"], side)
    chunks = q.shape[q.first[work.vertex], 1]
    column_groups = side // schedule.outs

    in_order = np.lexsort((work.element, work.vertex))
    rank, nth = expand(chunks[in_order] * column_groups)
    block = in_order[rank]
    chunk, first_column = np.divmod(nth * schedule.outs, side)
    vertex = work.vertex[block]
    q_at = q.offset[q.first[vertex] + work.q_panel[block]]
    s_at = s.offset[s.first[vertex] + work.s_panel[block]]
    return amp.Launches(
        vertex=vertex,
        w=s_at + (chunk * side + first_column) * depth,
        w_in=1,
        w_out=depth,
        x=q_at + chunk * side * depth,
        x_pitch=depth,
        out=r.offset[r.first[vertex]] + work.element[block] + first_column,
        out_pitch=side,
        ins=depth,
        outs=schedule.outs,
        is_first=vertices["zero"][vertex] & (chunk == 0),
    )
