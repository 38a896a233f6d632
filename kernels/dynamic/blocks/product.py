"""The forward product and the input gradient, as SparseDenseMatMulBlock and its GradA sibling.

`kits.py` lists the fields. The two codelets have the same workers, and walk the same meta-info. For
the input gradient, a block's row picks the inputs and its column the sums. Every launch adds to the
stored sums, so half partials are rounded once for each block.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tileflow import Codelet, Cost, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels import amp
from tileflow.kernels.dynamic.blocks import costs, sums
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

STATE_BYTES = 52  # the vertex's 28, and each worker's first row and count of rows
BYTES_PER_BUCKET = 8  # a pointer to its values, and one to its meta-info


@cache
def codelet(side: int, is_transposed: bool) -> Codelet:
    product = _Product(side, is_transposed)
    return Codelet(
        "DynamicBlockGradA" if is_transposed else "DynamicBlockMatMul",
        product.compute,
        product.cost,
        updates=("out",),
        reference=product.compute_numpy,
    )


@dataclass(frozen=True)
class _Product:
    side: int
    is_transposed: bool

    def compute(self, vertices: Vertices) -> Cost:
        return self._run(vertices, amp.run)

    def compute_numpy(self, vertices: Vertices) -> Cost:
        return self._run(vertices, amp.run_numpy)

    def cost(self, vertices: Vertices) -> Cost:
        if not vertices["meta"].data.size:
            return sums.unknown_cost(len(vertices), _state_bytes(vertices))
        return self._cost(vertices, self._matches(vertices))

    def _run(self, vertices: Vertices, run: Any) -> Cost:
        matches = self._matches(vertices)
        sums.clear(vertices["out"], vertices["zero"])
        if len(matches.vertex):
            run(vertices, "x r out", self._launches(vertices, matches), self._schedule(vertices))
        return self._cost(vertices, matches)

    def _matches(self, vertices: Vertices) -> metainfo.Matches:
        return metainfo.find(vertices["meta"], self.side, vertices["id"])

    def _unit(self, vertices: Vertices) -> costs.BlockCodelet:
        dtype, partials = vertices["x"].data.dtype, vertices["out"].data.dtype
        return costs.codelet_for(vertices.target, self.side, dtype, partials)

    def _launches(self, vertices: Vertices, matches: metainfo.Matches) -> amp.Launches:
        """A block takes one launch, or two if it has more outputs than the AMP unit."""
        x, r, out = vertices["x"], vertices["r"], vertices["out"]
        side, unit = self.side, self._unit(vertices)
        blocks = metainfo.list_blocks(vertices["meta"], side, matches)
        out_block, in_block = blocks.row, blocks.col
        if self.is_transposed:
            out_block, in_block = in_block, out_block

        block, part = np.indices((len(blocks.match), side // unit.outs)).reshape(2, -1)
        match = blocks.match[block]
        vertex = matches.vertex[match]
        bucket_at = r.offset[vertex] + matches.bucket[match] * r.shape[vertex, 1]
        first_in, first_out = in_block[block] * side, out_block[block] * side + part * unit.outs
        x_width, out_width = x.shape[vertex, 1], out.shape[vertex, 1]
        return amp.Launches(
            vertex=vertex,
            w=bucket_at + blocks.element[block] + part * unit.outs * side,
            w_in=1,
            w_out=side,
            x=x.offset[vertex] + first_in,
            x_pitch=x_width,
            out=out.offset[vertex] + first_out,
            out_pitch=out_width,
            ins=np.clip(x_width - first_in, 0, side),
            outs=np.clip(out_width - first_out, 0, unit.outs),
            is_first=False,
        )

    def _schedule(self, vertices: Vertices) -> amp.Schedule:
        """The workers share the rows of the batch by the rule that deals GradW's blocks."""
        unit, batch = self._unit(vertices), _batch(vertices)
        first, count = metainfo.runs_of(batch)
        takers = np.argsort(first, axis=1, kind="stable")
        edges = np.column_stack([np.take_along_axis(first, takers, axis=1), batch])
        discards = np.zeros((*count.shape, 2, 2), np.int64)
        discards[np.diff(edges) > 0, :, amp.BEFORE] = unit.leads
        # The codelets for small blocks of halves drive the unit for twice the inputs they have.
        has_idle_phases = self.side < amp.LANES and vertices["x"].data.dtype == np.float16
        return amp.Schedule(
            self.side, unit.outs, unit.lanes, edges, discards, takers, has_idle_phases
        )

    def _cost(self, vertices: Vertices, matches: metainfo.Matches) -> Cost:
        unit, batch, out = self._unit(vertices), _batch(vertices), vertices["out"]
        walk = costs.Walk.of(matches, buckets=vertices["meta"].shape[:, 0])
        slots = np.zeros((len(vertices), sums.LAUNCHES, WORKERS), np.int64)

        # The tile pads a narrow last block to a whole one.
        row_bytes = ceil_div(out.shape[:, 1], self.side) * self.side * out.data.itemsize
        slots[:, 0] = costs.CLEARING.slots(vertices["zero"] * batch * row_bytes // VECTOR_BYTES)

        busy = np.flatnonzero(walk.blocks)
        _, worker_rows = metainfo.runs_of(batch[busy])
        slots[busy, 1] = unit.slots(
            self.side, self.is_transposed, worker_rows, walk.of_vertices(busy)
        )
        return Cost(
            slots=slots,
            supervisor_cycles=unit.supervisor_cycles(walk),
            busy_workers=np.minimum(batch, WORKERS) * (walk.blocks > 0),
            flops=2 * batch * walk.blocks * self.side**2,
            state_bytes=_state_bytes(vertices),
            counted=True,
        )


def _batch(vertices: Vertices) -> np.ndarray:
    return np.asarray(np.minimum(vertices["x"].shape[:, 0], vertices["out"].shape[:, 0]))


def _state_bytes(vertices: Vertices) -> np.ndarray:
    return np.asarray(STATE_BYTES + BYTES_PER_BUCKET * vertices["meta"].shape[:, 0])
