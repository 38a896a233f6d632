"""What a vertex of a sparse product costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Vertices
from tileflow.columns import ceil_div, total
from tileflow.kernels.products.costs import CLEARING, ProductCodelet, codelet_for
from tileflow.kernels.products.sparse.meta_info import decode
from tileflow.kernels.vectors import VECTOR_BYTES

STATE_BYTES = 46  # of a vertex, with its workers' lists


@dataclass(frozen=True)
class SumsShape:
    """How each vertex's sums lie in its field `out`, in elements."""

    samples: np.ndarray
    width: np.ndarray
    pitch: np.ndarray  # from one sample to the next
    row_step: np.ndarray  # from one block row to the next


def shape_of_sums(vertices: Vertices) -> SumsShape:
    out, block = vertices["out"], vertices["block"]
    if "samples" in vertices.fields:
        samples = vertices["samples"]
        return SumsShape(samples, out.sizes() // samples, pitch=block, row_step=samples * block)
    samples, width = out.shape[:, -2], out.shape[:, -1]
    return SumsShape(samples, width, pitch=width, row_step=block)


def codelet_of(vertices: Vertices) -> ProductCodelet:
    dtype, partials = vertices["x"].data.dtype, vertices["out"].data.dtype
    return codelet_for(vertices.target, dtype, partials, int(vertices["block"][0]))


def block_groups(codelet: ProductCodelet, block: int) -> tuple[int, int]:
    """Into how many groups of inputs, and of outputs, a block is cut to fit the AMP unit."""
    return ceil_div(block, codelet.ins), ceil_div(block, codelet.outs)


def cost(vertices: Vertices) -> Cost:
    codelet, block = codelet_of(vertices), int(vertices["block"][0])
    listed, samples = decode(vertices), shape_of_sums(vertices).samples
    blocks = total(listed.vertex, 1, len(vertices))
    rows = total(listed.vertex, listed.opens_row, len(vertices))
    in_groups, out_groups = block_groups(codelet, block)
    launches, firsts = blocks * in_groups * out_groups, rows * out_groups

    worker_samples = np.diff(codelet.edges(samples)) * (blocks > 0)[:, None]
    slots = codelet.cost.slots(worker_samples, rows[:, None], launches[:, None], firsts[:, None])
    clearing = CLEARING.slots(_cleared_vectors(vertices, rows))
    return Cost(
        slots=np.stack([clearing, slots], axis=1),
        supervisor_cycles=codelet.supervisor.cycles(rows, launches),
        busy_workers=np.count_nonzero(worker_samples, axis=1),
        flops=2 * samples * blocks * block**2,
        state_bytes=STATE_BYTES,
        counted=codelet.is_sparse,
    )


def _cleared_vectors(vertices: Vertices, rows_with_blocks: np.ndarray) -> Any:
    """A vertex first clears the sums that no block will write."""
    out, block = vertices["out"], int(vertices["block"][0])
    sums, itemsize = shape_of_sums(vertices), out.data.itemsize
    samples, width = sums.samples, sums.width
    if codelet_of(vertices).is_sparse and out.data.dtype == np.float32 and block > 4:
        # These two codelets clear all their sums, and the two rows of padding after them.
        return (samples * width + 2 * block) * itemsize // VECTOR_BYTES
    unwritten = np.maximum(width - rows_with_blocks * block, 0)
    return samples * unwritten * itemsize // VECTOR_BYTES
