"""The workers' slots and the supervisor's cycles in PopLibs' dynamic block codelets.

GradW's workers are in `gradw/costs.py`. The supervisor issues only while a worker's turn is free,
so its walk through the meta-info adds to the time unless some worker finishes early.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Target
from tileflow.columns import count_distinct
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.gradw.costs import ClearingSlots
from tileflow.kernels.products.costs import LaunchSlots


@dataclass(frozen=True)
class Walk:
    """What each vertex's supervisor meets in the meta-info. Each field is a column or a number."""

    buckets: Any
    groups: Any  # all the sub-groups in those
    matches: Any  # the sub-groups that have its id
    busy_buckets: Any  # those with a match
    rows: Any  # of the matches
    blocks: Any

    @staticmethod
    def of(matches: metainfo.Matches, buckets: Any) -> "Walk":
        return Walk(
            buckets=buckets,
            groups=matches.walked,
            matches=metainfo.by_vertex(matches, 1),
            busy_buckets=count_distinct(matches.vertex, matches.bucket, len(matches.walked)),
            rows=metainfo.by_vertex(matches, matches.rows),
            blocks=metainfo.by_vertex(matches, matches.blocks),
        )

    def of_vertices(self, chosen: np.ndarray) -> "Walk":
        """Just these vertices, with a second axis along which their workers can lie."""
        return Walk(*(column[chosen, None] for column in vars(self).values()))

    @staticmethod
    def all_matching(buckets: Any, rows: Any, blocks: Any) -> "Walk":
        """Buckets with one sub-group each, of so many rows and blocks, or else with none."""
        groups = buckets * (blocks > 0)
        return Walk(buckets, groups, groups, groups, groups * rows, groups * blocks)


@dataclass(frozen=True)
class StartSlots:
    """What a worker spends on its strides, which depend on how many rows of the batch it has."""

    few_rows: int  # none, or one
    two_rows: int
    more_rows: int

    def slots(self, rows: Any) -> Any:
        return np.take([self.few_rows, self.two_rows, self.more_rows], np.clip(rows - 1, 0, 2))


@dataclass(frozen=True)
class WorkerSlots(Counted):
    """A worker's part in all the launches of a product. It keeps its registers between them."""

    start: StartSlots  # in the first launch from each bucket
    per_move: int  # for a launch that must find its sums anew
    launch: LaunchSlots


@dataclass(frozen=True)
class WalkCycles:
    """An estimate of the cycles that a product's supervisor takes, fitted to the simulator."""

    start: int
    per_bucket: int
    per_group: int
    per_match: int
    per_row: int

    def cycles(self, walk: Walk) -> Any:
        headers = self.per_bucket * walk.buckets + self.per_group * walk.groups
        return self.start + headers + self.per_match * walk.matches + self.per_row * walk.rows


@dataclass(frozen=True)
class BlockCodelet:
    """A forward codelet, and the GradA codelet that shares its workers."""

    outs: int  # of a launch, which takes all of a block's inputs
    workers: WorkerSlots
    block_cycles: int  # an estimate for the supervisor, which mostly loads the block's weights
    lanes: int = 2  # the halves that one instruction gives
    leads: int = 0  # the unused results, each of which draws noise, before a worker's first row

    def slots(self, side: int, is_transposed: bool, rows: Any, walk: Walk) -> Any:
        """The slots of a worker that has so many rows of the batch."""
        launches = walk.blocks * (side // self.outs)
        moves = launches if is_transposed else walk.rows
        setup = walk.busy_buckets * self.workers.start.slots(rows) + moves * self.workers.per_move
        return setup + launches * self.workers.launch.slots(rows)

    def supervisor_cycles(self, walk: Walk) -> Any:
        return PRODUCT_WALK.cycles(walk) + self.block_cycles * walk.blocks


CLEARING = ClearingSlots(
    "Block4x4SparseDenseMatMul_float_float.S", nothing_to_clear=5, start=12, per_vector=1
)
PRODUCT_WALK = WalkCycles(start=40, per_bucket=33, per_group=28, per_match=11, per_row=10)

# The keys are the side of a block, the bytes of an operand and the bytes of a partial.
PRODUCTS = {
    (4, HALF, HALF): BlockCodelet(
        outs=4,
        workers=WorkerSlots(
            "Block4x4SparseDenseMatMul_half_half.S",
            start=StartSlots(few_rows=23, two_rows=22, more_rows=21),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=14, two_rows=17, base=14, per_row=2),
        ),
        block_cycles=21,
        leads=4,
    ),
    (4, HALF, FLOAT): BlockCodelet(
        outs=4,
        workers=WorkerSlots(
            "Block4x4SparseDenseMatMul_half_float.S",
            start=StartSlots(few_rows=24, two_rows=23, more_rows=22),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=16, two_rows=19, base=16, per_row=2),
        ),
        block_cycles=21,
    ),
    (4, FLOAT, FLOAT): BlockCodelet(
        outs=4,
        workers=WorkerSlots(
            "Block4x4SparseDenseMatMul_float_float.S",
            start=StartSlots(few_rows=25, two_rows=24, more_rows=23),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=16, two_rows=20, base=13, per_row=4),
        ),
        block_cycles=24,
    ),
    (8, HALF, HALF): BlockCodelet(
        outs=8,
        workers=WorkerSlots(
            "Block8x8SparseDenseMatMul_half_half.S",
            start=StartSlots(few_rows=24, two_rows=23, more_rows=20),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=20, two_rows=25, base=17, per_row=4),
        ),
        block_cycles=32,
        leads=8,
    ),
    (8, HALF, FLOAT): BlockCodelet(
        outs=8,
        workers=WorkerSlots(
            "Block8x8SparseDenseMatMul_half_float.S",
            start=StartSlots(few_rows=24, two_rows=23, more_rows=20),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=23, two_rows=28, base=19, per_row=4),
        ),
        block_cycles=32,
    ),
    (8, FLOAT, FLOAT): BlockCodelet(
        outs=8,
        workers=WorkerSlots(
            "Block8x8SparseDenseMatMul_float_float.S",
            start=StartSlots(few_rows=26, two_rows=25, more_rows=22),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=27, two_rows=35, base=20, per_row=8),
        ),
        block_cycles=48,
    ),
    (16, HALF, HALF): BlockCodelet(
        outs=16,
        workers=WorkerSlots(
            "Block16x16SparseDenseMatMul_half_half_2ampsets.S",
            start=StartSlots(few_rows=24, two_rows=24, more_rows=22),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=23, two_rows=28, base=19, per_row=4),
        ),
        block_cycles=80,
        lanes=4,
        leads=8,
    ),
    (16, HALF, FLOAT): BlockCodelet(
        outs=8,
        workers=WorkerSlots(
            "Block16x16SparseDenseMatMul_half_float.S",
            start=StartSlots(few_rows=25, two_rows=25, more_rows=23),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=25, two_rows=30, base=21, per_row=4),
        ),
        block_cycles=87,
    ),
}

# The Mk1 has half the engines, so a block of 16 takes two launches with half partials too.
PRODUCTS_MK1 = PRODUCTS | {
    (16, HALF, HALF): BlockCodelet(
        outs=8,
        workers=WorkerSlots(
            "Block16x16SparseDenseMatMul_half_half.S",
            start=StartSlots(few_rows=25, two_rows=25, more_rows=23),
            per_move=3,
            launch=LaunchSlots(no_rows=2, one_row=24, two_rows=29, base=20, per_row=4),
        ),
        block_cycles=87,
        leads=8,
    ),
}


def codelet_for(target: Target, side: int, dtype: np.dtype, partials: np.dtype) -> BlockCodelet:
    table = PRODUCTS_MK1 if target.generation == 1 else PRODUCTS
    return table[side, dtype.itemsize, partials.itemsize]


@dataclass(frozen=True)
class GradWWalk:
    """An estimate of what a GradW supervisor's walk adds, fitted to the simulator.

    The cycles of a vertex that has just one sub-group, and works on it, are in `gradw/costs.py`.
    """

    without_match: int  # in place of those
    per_foreign_group: int
    per_further_match: int

    def cycles(self, walk: Walk, with_match: Any) -> Any:
        further = self.per_further_match * (walk.matches - 1)
        foreign = self.per_foreign_group * (walk.groups - walk.matches)
        return foreign + np.where(walk.matches, with_match + further, self.without_match)


VECTOR_WALK = GradWWalk(without_match=56, per_foreign_group=28, per_further_match=34)
AMP_WALK = GradWWalk(without_match=51, per_foreign_group=40, per_further_match=50)

# In these AMP codelets two workers have no rows, so the supervisor gets so many cycles into the
# next header while the last launch of a match runs. The keys are the side and an operand's bytes.
AMP_HEAD_START = {(8, HALF): 21, (8, FLOAT): 51}
