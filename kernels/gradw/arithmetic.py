"""The GradW codelets, and how their costs follow from their fields.

What they compute is in `vector.py` and `amp.py`. Both have these fields:

    q, s    the panels that lie side by side as the tile's Q and S
    r       the blocks, back to back in the order of the meta-info
    meta    the meta-info
    block   the side of a block
    rows    the rows of the batch in this slice, without any padding
    zero    whether to clear the blocks first
"""

from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.kernels.gradw import amp, costs, metainfo, vector
from tileflow.kernels.gradw.kinds import CodeletKind
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 30  # the vertex's 28, and the sub-group id that it points to


def codelet(is_amp: bool, is_first_slice: bool) -> Codelet:
    """The first slice of the batch writes the blocks, and the later ones add to them."""
    unit = amp if is_amp else vector
    return Codelet(
        "AmpGradW" if is_amp else "GradW",
        unit.compute,
        _amp_cost if is_amp else _vector_cost,
        writes=("r",) if is_first_slice else (),
        updates=() if is_first_slice else ("r",),
        gathers=("q", "s"),
        reference=unit.compute_numpy,
    )


def _kind(vertices: Vertices, is_amp: bool) -> CodeletKind:
    dtype, partials = vertices["q"].data.dtype, vertices["r"].data.dtype
    return CodeletKind(vertices.target, is_amp, int(vertices["block"][0]), dtype, partials)


def _vector_cost(vertices: Vertices) -> Cost:
    kind, q, s = _kind(vertices, is_amp=False), vertices["q"], vertices["s"]
    work = metainfo.decode(vertices["meta"], kind.side)
    worker, workers = work.vertex * WORKERS + work.worker, len(vertices) * WORKERS
    blocks = np.bincount(worker, minlength=workers).reshape(-1, WORKERS)
    block_rows = np.bincount(worker[work.opens_row], minlength=workers).reshape(-1, WORKERS)

    # A matrix's last panel may be narrow, and the tile pads it to a whole block.
    batch = q.shape[q.first[:-1], 0]
    panels = np.diff(q.first) + np.diff(s.first)
    padding = panels * batch * kind.side - q.sizes() - s.sizes()
    return _with_clearing(
        vertices,
        kind.vector_slots.slots(blocks, block_rows, batch[:, None]),
        supervisor_cycles=costs.VECTOR_SUPERVISOR_CYCLES,
        busy_workers=np.count_nonzero(blocks, axis=1),
        scratch_bytes=padding * kind.dtype.itemsize,
    )


def _amp_cost(vertices: Vertices) -> Cost:
    kind, q, meta = _kind(vertices, is_amp=True), vertices["q"], vertices["meta"]
    blocks = metainfo.header(meta, metainfo.ELEMENTS) // kind.side**2
    block_rows = metainfo.header(meta, metainfo.LAST_ROW) + 1
    chunks = q.shape[q.first[:-1], 1]
    rows_of_worker = np.diff(amp.worker_rows(kind.side))
    has_full_share = rows_of_worker == rows_of_worker[0]
    return _with_clearing(
        vertices,
        kind.amp_codelet.workers.slots(blocks[:, None], chunks[:, None], has_full_share),
        supervisor_cycles=kind.amp_codelet.supervisor.cycles(blocks, block_rows, chunks),
        busy_workers=np.count_nonzero(rows_of_worker),
    )


def _with_clearing(vertices: Vertices, product_slots: np.ndarray, **rest: Any) -> Cost:
    """The cost of the launch that clears the blocks, and then of the products."""
    elements = metainfo.header(vertices["meta"], metainfo.ELEMENTS)
    cleared_vectors = vertices["zero"] * elements * vertices["r"].data.itemsize // VECTOR_BYTES
    return Cost(
        slots=np.stack([costs.CLEARING.slots(cleared_vectors), product_slots], axis=1),
        flops=2 * elements * vertices["rows"],
        state_bytes=STATE_BYTES,
        counted=True,
        **rest,
    )
