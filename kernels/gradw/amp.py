"""The AMP GradW codelets' launches, as in Block16x16SparseDenseMatMulAmpGradW_half_half.S.

`q` and `s` are transposed panels [panel, chunk, side, D], where a *chunk* is D rows of the batch.
Each panel is a region of its own, or else one region has them all. A chunk of `s` is the unit's
weights. The workers share each block by rows, and read and write it once for each chunk, so half
partials round at every chunk.
"""

import numpy as np

from tileflow import Field, Vertices
from tileflow.columns import ceil_div, expand
from tileflow.kernels import amp
from tileflow.kernels.gradw import metainfo
from tileflow.numerics import WORKERS

PIPELINE = 8  # instructions that a worker issues before its first result comes out
SET_OUTPUTS, SET_LANES = 8, 2  # of one set of engines: a launch's columns, an instruction's halves


def worker_rows(side: int) -> np.ndarray:
    """The bounds of the six workers' rows of a block."""
    return np.minimum(np.arange(WORKERS + 1) * ceil_div(side, WORKERS), side)


def run_numpy(vertices: Vertices, side: int, matches: metainfo.Matches) -> None:
    schedule = _schedule(vertices, side)
    amp.run_numpy(vertices, "q s r", _launches(vertices, side, matches, schedule), schedule)


def run(vertices: Vertices, side: int, matches: metainfo.Matches) -> None:
    schedule = _schedule(vertices, side)
    amp.run(vertices, "q s r", _launches(vertices, side, matches, schedule), schedule)


def _schedule(vertices: Vertices, side: int) -> amp.Schedule:
    """Only the Mk2 has a second set of engines, and only a 16 x 16 block is wide enough for it."""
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


def _launches(
    vertices: Vertices, side: int, matches: metainfo.Matches, schedule: amp.Schedule
) -> amp.Launches:
    """A launch for each block in turn, each of its chunks, and each group of its columns."""
    q, s, r, depth = vertices["q"], vertices["s"], vertices["r"], schedule.ins
    blocks = metainfo.list_blocks(vertices["meta"], side, matches)
    owner = matches.vertex[blocks.match]
    chunks = q.shape[q.first[owner], 1]
    column_groups = side // schedule.outs

    block, nth = expand(chunks * column_groups)
    chunk, first_column = np.divmod(nth * schedule.outs, side)
    vertex = owner[block]
    q_at = _panel_offsets(q, owner, blocks.row)[block]
    s_at = _panel_offsets(s, owner, blocks.col)[block]
    return amp.Launches(
        vertex=vertex,
        w=s_at + (chunk * side + first_column) * depth,
        w_in=1,
        w_out=depth,
        x=q_at + chunk * side * depth,
        x_pitch=depth,
        out=r.offset[r.first[vertex]] + blocks.element[block] + first_column,
        out_pitch=side,
        ins=depth,
        outs=schedule.outs,
        is_first=vertices["zero"][vertex] & (chunk == 0),
    )


def _panel_offsets(field: Field, vertex: np.ndarray, panel: np.ndarray) -> np.ndarray:
    region, within = metainfo.locate_panels(field, vertex, panel)
    return np.asarray(field.offset[region] + within * field.shape[region, 1:].prod(axis=1))
