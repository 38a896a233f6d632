"""The GradW codelets and how their costs follow from their fields.

Fields: `q` and `s` are the panels that lie side by side as the tile's Q and S; `r` is the blocks,
back to back in the order of `meta`; `block` is their side; and `zero` says to clear them first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Field, Target, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.gradw import amp, costs, vector
from tileflow.kernels.gradw.metainfo import (
    ELEMENTS,
    LAST_ROW,
    OPENS_ROW,
    VERTEX,
    WORD_MAX,
    WORKER,
    decode,
)
from tileflow.kernels.transpose import depth
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 30  # the vertex's 28, and the sub-group id that it points to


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

    @property
    def vector_slots(self) -> costs.VectorSlots:
        return costs.VECTOR[self.block, self.dtype.itemsize, self.partials.itemsize]

    @property
    def amp_codelet(self) -> costs.AmpCodelet:
        table = costs.AMP_MK1 if self.target.generation == 1 else costs.AMP
        return table[self.block, self.dtype.itemsize, self.partials.itemsize]

    def cycles(self, blocks: Any, rows: Any, grains: Any) -> Any:
        """A lower bound for a tile, which takes its rows to be spread evenly over its workers."""
        if self.amp:
            slots = self.amp_codelet.workers.slots(blocks, grains, has_full_share=True)
            return WORKERS * slots + self.amp_codelet.supervisor.cycles(blocks, rows, grains)
        slots = self.vector_slots.slots(ceil_div(blocks, WORKERS), ceil_div(rows, WORKERS), grains)
        return WORKERS * slots + costs.VECTOR_SUPERVISOR_CYCLES


def _variant(vertices: Vertices, is_amp: bool) -> Variant:
    dtype, partials = vertices["q"].data.dtype, vertices["r"].data.dtype
    return Variant(vertices.target, is_amp, int(vertices["block"][0]), dtype, partials)


def _vector_cost(vertices: Vertices) -> Cost:
    variant, q, s = _variant(vertices, is_amp=False), vertices["q"], vertices["s"]
    work = decode(vertices["meta"], variant.block)
    worker = work[:, VERTEX] * WORKERS + work[:, WORKER]
    blocks, rows = (
        np.bincount(each, minlength=len(vertices) * WORKERS).reshape(-1, WORKERS)
        for each in (worker, worker[work[:, OPENS_ROW] > 0])
    )
    z = q.shape[q.first[:-1], 0]
    padding = sum(z * variant.block * np.diff(field.first) - field.sizes() for field in (q, s))
    return _with_clearing(
        vertices,
        variant.vector_slots.slots(blocks, rows, z[:, None]),
        supervisor_cycles=costs.VECTOR_SUPERVISOR_CYCLES,
        busy_workers=np.count_nonzero(blocks, axis=1),
        scratch_bytes=padding * q.data.itemsize,
    )


def _amp_cost(vertices: Vertices) -> Cost:
    variant, q, meta = _variant(vertices, is_amp=True), vertices["q"], vertices["meta"]
    blocks = _header(meta, ELEMENTS) // variant.block**2
    rows, chunks = _header(meta, LAST_ROW) + 1, q.shape[q.first[:-1], 1]
    shares = np.diff(amp.worker_rows(variant.block))
    return _with_clearing(
        vertices,
        variant.amp_codelet.workers.slots(blocks[:, None], chunks[:, None], shares == shares[0]),
        supervisor_cycles=variant.amp_codelet.supervisor.cycles(blocks, rows, chunks),
        busy_workers=np.count_nonzero(shares),
    )


def _header(meta: Field, word: int) -> np.ndarray:
    return meta.data[meta.offset + word].astype(np.int64)


def _with_clearing(vertices: Vertices, product_slots: np.ndarray, **rest: Any) -> Cost:
    """The cost of the launch that clears the blocks, and then of the products."""
    elements = _header(vertices["meta"], ELEMENTS)
    cleared = vertices["zero"] * elements * vertices["r"].data.itemsize // VECTOR_BYTES
    return Cost(
        slots=np.stack([costs.CLEARING.slots(cleared), product_slots], axis=1),
        flops=2 * elements * vertices["rows"],
        state_bytes=STATE_BYTES,
        counted=True,
        **rest,
    )


def codelet(variant: Variant, first_slice: bool) -> Codelet:
    name, form = ("AmpGradW", amp) if variant.amp else ("GradW", vector)
    cost = _amp_cost if variant.amp else _vector_cost
    role = {"writes" if first_slice else "updates": ("r",)}
    return Codelet(
        name, form.compute, cost, gathers=("q", "s"), reference=form.compute_numpy, **role
    )
