"""The GradW codelets, and how their costs follow from their fields.

What they compute is in `vector.py` and `amp.py`. Both have these fields:

    q, s    the panels that lie side by side as the tile's Q and S
    r       the blocks, back to back in the order of the meta-info
    meta    the meta-info
    block   the side of a block
    rows    the rows of the batch in this slice, without any padding
    zero    whether to clear the blocks first
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.kernels.gradw import amp, costs, metainfo, vector
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 30  # the vertex's 28, and the sub-group id that it points to


def codelet(is_amp: bool, is_first_slice: bool) -> Codelet:
    """The first slice of the batch writes the blocks, and the later ones add to them."""
    return Codelet(
        "AmpGradW" if is_amp else "GradW",
        _amp if is_amp else _vector,
        _amp_cost if is_amp else _vector_cost,
        writes=("r",) if is_first_slice else (),
        updates=() if is_first_slice else ("r",),
        gathers=("q", "s"),
        reference=_amp_numpy if is_amp else _vector_numpy,
    )


def _sole_groups(vertices: Vertices) -> tuple[int, metainfo.Matches]:
    """The side of a block, and the one sub-group of each vertex."""
    side = int(vertices["block"][0])
    return side, metainfo.find(vertices["meta"], side)


def _vector(vertices: Vertices) -> None:
    vector.run(vertices, *_sole_groups(vertices))


def _vector_numpy(vertices: Vertices) -> None:
    vector.run_numpy(vertices, *_sole_groups(vertices))


def _amp(vertices: Vertices) -> None:
    amp.run(vertices, *_sole_groups(vertices))


def _amp_numpy(vertices: Vertices) -> None:
    amp.run_numpy(vertices, *_sole_groups(vertices))


def kind_of(vertices: Vertices, is_amp: bool, side: int) -> CodeletKind:
    dtype, partials = vertices["q"].data.dtype, vertices["r"].data.dtype
    return CodeletKind(vertices.target, is_amp, side, dtype, partials)


class VectorLaunches(NamedTuple):
    """The launches of a vector codelet, which has one for each match."""

    slots: np.ndarray  # [match, worker]
    blocks: np.ndarray  # [match, worker]


def vector_launches(vertices: Vertices, side: int, matches: metainfo.Matches) -> VectorLaunches:
    work, q = metainfo.list_work(vertices["meta"], side, matches), vertices["q"]
    worker, workers = work.match * WORKERS + work.worker, len(matches.vertex) * WORKERS
    blocks = np.bincount(worker, minlength=workers).reshape(-1, WORKERS)
    block_rows = np.bincount(worker[work.opens_row], minlength=workers).reshape(-1, WORKERS)
    batch = q.shape[q.first[matches.vertex], 0]
    table = kind_of(vertices, False, side).vector_slots
    return VectorLaunches(table.slots(blocks, block_rows, batch[:, None]), blocks)


def amp_slots(kind: CodeletKind, blocks: np.ndarray, chunks: np.ndarray) -> np.ndarray:
    """The slots [vertex, worker] of all an AMP codelet's launches, if it has any."""
    rows_of_worker = np.diff(amp.worker_rows(kind.side))
    has_full_share = rows_of_worker == rows_of_worker[0]
    slots = kind.amp_codelet.workers.slots(blocks[:, None], chunks[:, None], has_full_share)
    return np.asarray(slots * (blocks > 0)[:, None])


def amp_workers(side: int) -> int:
    """The workers that have rows of a block."""
    return int(np.count_nonzero(np.diff(amp.worker_rows(side))))


def _vector_cost(vertices: Vertices) -> Cost:
    (side, matches), q, s = _sole_groups(vertices), vertices["q"], vertices["s"]
    launches = vector_launches(vertices, side, matches)

    # A matrix's last panel may be narrow, and the tile pads it to a whole block.
    batch = q.shape[q.first[:-1], 0]
    panels = np.diff(q.first) + np.diff(s.first)
    padding = panels * batch * side - q.sizes() - s.sizes()
    return _with_clearing(
        vertices,
        matches.blocks * side**2,
        launches.slots,
        supervisor_cycles=costs.VECTOR_SUPERVISOR_CYCLES,
        busy_workers=np.count_nonzero(launches.blocks, axis=1),
        scratch_bytes=padding * q.data.itemsize,
    )


def _amp_cost(vertices: Vertices) -> Cost:
    (side, matches), q = _sole_groups(vertices), vertices["q"]
    kind, chunks = kind_of(vertices, True, side), q.shape[q.first[:-1], 1]
    return _with_clearing(
        vertices,
        matches.blocks * side**2,
        amp_slots(kind, matches.blocks, chunks),
        supervisor_cycles=kind.amp_codelet.supervisor.cycles(matches.blocks, matches.rows, chunks),
        busy_workers=amp_workers(side),
    )


def _with_clearing(
    vertices: Vertices, elements: np.ndarray, product_slots: np.ndarray, **rest: Any
) -> Cost:
    """The cost of the launch that clears the blocks' elements, and then of the products."""
    cleared_vectors = vertices["zero"] * elements * vertices["r"].data.itemsize // VECTOR_BYTES
    return Cost(
        slots=np.stack([costs.CLEARING.slots(cleared_vectors), product_slots], axis=1),
        flops=2 * elements * vertices["rows"],
        state_bytes=STATE_BYTES,
        counted=True,
        **rest,
    )
