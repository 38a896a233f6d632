"""The GradW codelets and their costs.

Fields: `q` and `s` are the panels that lie side by side as the tile's Q and S; `r` is the blocks,
back to back in the order of `meta`; `block` is their side; and `zero` says to clear them first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Target, Vertices
from tileflow.kernels.gradw import amp, vector
from tileflow.kernels.gradw.metainfo import LAST_ROW, OPENS_ROW, VERTEX, WORD_MAX, WORKER, decode
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

STATE_BYTES = 30  # the vertex's 28, and the sub-group id that it points to

# By block and by the bytes of an operand and of a partial, counted on `tileflow.asm`. Vector: a
# worker's slots if idle, to start, for each row, for each block, and for each block and z.
_VECTOR = {
    (16, 2, 2): (14, 27, 9, 440, 96),
    (16, 2, 4): (14, 27, 9, 504, 96),
    (8, 2, 2): (14, 27, 9, 97, 24),
    (8, 2, 4): (14, 27, 9, 113, 24),
    (8, 4, 4): (7, 25, 7, 208, 48),
    (4, 2, 2): (13, 26, 9, 29, 6),
    (4, 2, 4): (13, 26, 9, 33, 6),
    (4, 4, 4): (14, 27, 9, 45, 12),
}
# AMP: a worker's slots to start, for each block, and for each chunk with a full share of rows and
# with less. Then the supervisor's simulated cycles to start, and for each row, block and chunk.
# Float partials, and the Mk1, have half the units, and take a 16 x 16 block in two launches.
_AMP = {
    (16, 2, 2): (5, 4, 28, 20, 111, 26, 21, 40),
    (16, 2, 4): (6, 2, 60, 44, 111, 24, 24, 48),
    (8, 2, 2): (5, 4, 23, 2, 82, 31, 0, 24),
    (8, 2, 4): (5, 4, 23, 2, 82, 31, 0, 24),
    (8, 4, 4): (5, 2, 31, 2, 82, 31, 0, 24),
    (4, 2, 2): (5, 1, 14, 2, 96, 33, 0, 15),
    (4, 2, 4): (5, 2, 14, 2, 96, 33, 0, 15),
    (4, 4, 4): (5, 2, 18, 2, 82, 33, 0, 15),
}
_AMP_MK1 = _AMP | {(16, 2, 2): (5, 2, 58, 42, 111, 24, 24, 48)}


@dataclass(frozen=True)
class Variant:
    """One of PopLibs' GradW codelets, on a target."""

    target: Target
    amp: bool
    block: int
    dtype: np.dtype
    partials: np.dtype

    @property
    def grain(self) -> int:
        """The rows of the batch that cannot be sliced apart."""
        return depth(self.dtype) if self.amp else 1

    @property
    def longest_slice(self) -> int:
        """In grains. The vector codelets have a hardware loop over it."""
        return (WORD_MAX if self.amp else min(WORD_MAX, self.target.max_repeat + 1)) // self.grain

    @property
    def most_blocks(self) -> int:
        """In a vertex: what the meta-info can count and one loop can clear, in even shares."""
        clearable = WORKERS * self.target.max_repeat * VECTOR_BYTES // self.partials.itemsize
        return min(WORD_MAX, clearable) // self.block**2 // WORKERS * WORKERS

    def work(self, blocks: Any, rows: Any, grains: Any, full: Any = True) -> tuple[Any, Any]:
        """A worker's slots and the supervisor's cycles, for that worker's blocks and rows."""
        key = self.block, self.dtype.itemsize, self.partials.itemsize
        if not self.amp:
            idle, start, row, block, z = _VECTOR[key]
            return np.where(blocks, start + row * rows + blocks * (block + z * grains), idle), 64
        counts = (_AMP_MK1 if self.target.generation == 1 else _AMP)[key]
        start, block, chunk, light, entry, row, visit, launch = counts
        slots = start + blocks * (block + np.where(full, chunk, light) * grains)
        return slots, entry + row * rows + blocks * (visit + launch * grains)

    def cycles(self, blocks: Any, rows: Any, grains: Any) -> Any:
        """A lower bound for a tile, which takes its rows to be spread evenly over its workers."""
        sharers = 1 if self.amp else WORKERS
        slots, supervisor = self.work(-(-blocks // sharers), -(-rows // sharers), grains)
        return WORKERS * slots + supervisor


def _cost(vertices: Vertices) -> Cost:
    q, s, n = vertices["q"], vertices["s"], len(vertices)
    block, partials = int(vertices["block"][0]), vertices["r"].data.dtype
    is_amp = q.shape.shape[1] > 2
    variant = Variant(vertices.target, is_amp, block, q.data.dtype, partials)
    work, grains = decode(vertices["meta"], block), q.shape[q.first[:-1], int(is_amp), None]
    worker = work[:, VERTEX] * WORKERS + work[:, WORKER]
    blocks, rows = (
        np.bincount(w, minlength=n * WORKERS).reshape(n, WORKERS)
        for w in (worker, worker[work[:, OPENS_ROW] > 0])
    )
    elements = blocks.sum(axis=1) * block**2
    if is_amp:
        all_rows = vertices["meta"].data[vertices["meta"].offset + LAST_ROW, None].astype(int) + 1
        mine = np.tile(np.diff(amp.worker_rows(block)), (n, 1))
        full = mine == mine[:, :1]
        slots, supervisor = variant.work(blocks.sum(1, keepdims=True), all_rows, grains, full)
        busy, supervisor, padding = mine > 0, supervisor[:, 0], 0
    else:
        (slots, supervisor), busy = variant.work(blocks, rows, grains), blocks > 0
        padding = grains[:, 0] * sum(
            block * np.diff(field.first) - field.sizes() // grains[:, 0] for field in (q, s)
        )
    cleared = vertices["zero"] * elements * partials.itemsize // VECTOR_BYTES
    zeroing = np.where(cleared[:, None] > 0, 12 + dealt(cleared), 5)
    return Cost(
        slots=np.stack([zeroing, slots], axis=1),
        supervisor_cycles=supervisor,
        busy_workers=busy.sum(axis=1),
        flops=2 * elements * vertices["rows"],
        state_bytes=STATE_BYTES,
        scratch_bytes=padding * q.data.itemsize,
        counted=True,
    )


def codelet(variant: Variant, first_slice: bool) -> Codelet:
    name, form = ("AmpGradW", amp) if variant.amp else ("GradW", vector)
    role = {"writes" if first_slice else "updates": ("r",)}
    return Codelet(
        name, form.compute, _cost, gathers=("q", "s"), reference=form.compute_numpy, **role
    )
