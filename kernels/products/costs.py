"""PopLibs' codelets for products: how each drives the AMP unit, and what that costs.

The dense codelets are ConvPartial1x1Out, with 64-bit loads of the weights. The sparse ones are the
static block codelets. In a *launch*, the workers stream their rows through one set of weights. A
*group* is a run of launches with the same inputs (dense) or the same outputs (sparse).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Target
from tileflow.columns import ceil_div
from tileflow.kernels.amp import Schedule
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.vectors import dealt
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class LaunchSlots:
    """A worker's slots in one launch. Fewer than three rows take paths of their own."""

    no_rows: int
    one_row: int
    two_rows: int
    base: int
    per_row: int

    def slots(self, rows: Any) -> Any:
        few = np.take([self.no_rows, self.one_row, self.two_rows], np.minimum(rows, 2))
        return np.where(rows < 3, few, self.base + self.per_row * rows)


@dataclass(frozen=True)
class Supervisor:
    """An estimate of the cycles in which no worker runs, mostly while weights are loaded.

    It is fitted to the simulator, where the supervisor's work partly overlaps the workers'.
    """

    start: int
    per_group: int
    per_launch: int

    def cycles(self, groups: Any, launches: Any) -> Any:
        return self.start + self.per_group * groups + self.per_launch * launches


@dataclass(frozen=True)
class ProductSlots(Counted):
    """All the launches of a vertex."""

    start: int
    per_further_group: int
    first: LaunchSlots  # a launch whose sums start from zero
    later: LaunchSlots  # a launch that adds to stored sums
    one_row_start: int = 0  # what a worker with just one row adds to its start

    def slots(self, rows: Any, groups: Any, launches: Any, firsts: Any) -> Any:
        """The slots of a worker with so many rows, where `firsts` of the launches are first."""
        setup = self.start + self.one_row_start * (rows == 1)
        setup = setup + self.per_further_group * (groups - 1)
        return (
            setup + firsts * self.first.slots(rows) + (launches - firsts) * self.later.slots(rows)
        )


@dataclass(frozen=True)
class ClearingSlots(Counted):
    """A launch that clears sums before a sparse product."""

    start: int
    per_vector: int

    def slots(self, vectors: np.ndarray) -> np.ndarray:
        """The slots [vertex, 6] of the workers. With no vectors there is no launch."""
        return (self.start + self.per_vector * dealt(vectors)) * (vectors > 0)[:, None]


@dataclass(frozen=True)
class Leads:
    """The unused results that come out of the unit before a worker's first row.

    They cost nothing more, but each draws from the worker's generator if rounding is stochastic.
    """

    later: int = 0
    first: int = 0
    later_without_rows: int = 0


@dataclass(frozen=True)
class ProductCodelet:
    """One of the codelets."""

    ins: int  # the inputs of a launch
    outs: int  # its outputs
    cost: ProductSlots
    supervisor: Supervisor
    leads: Leads = Leads()
    is_sparse: bool = False

    def cycles(self, rows: Any, groups: Any, launches: Any, firsts: Any) -> Any:
        """The cycles of a vertex with so many rows in all."""
        slots = self.cost.slots(ceil_div(rows, WORKERS), groups, launches, firsts)
        return WORKERS * slots + self.supervisor.cycles(groups, launches)

    def edges(self, rows: np.ndarray) -> np.ndarray:
        """The bounds [vertex, 7] of each worker's rows."""
        rows, worker = rows[:, None], np.arange(WORKERS + 1)
        if self.is_sparse:
            return np.minimum(worker * ceil_div(rows, WORKERS), rows)
        return worker * rows // WORKERS

    def schedule(self, rows: np.ndarray) -> Schedule:
        edges, leads = self.edges(rows), self.leads
        mine = np.diff(edges)[..., None]
        before = np.where(mine, [leads.later, leads.first], [leads.later_without_rows, 0])
        after = np.zeros_like(mine)
        if self.outs == 4:  # its loop takes two rows at a time, and is skipped for fewer than three
            before = np.where(mine > 2, 2, before)
            after = np.where(mine > 2, [3, 2] - mine % 2, mine % 2)
        discards = np.stack(np.broadcast_arrays(before, after), axis=-1)
        lanes = 4 if self.is_sparse or self.outs == 16 else 2
        return Schedule(self.ins, self.outs, lanes, edges, discards)


CLEARING = ClearingSlots("StaticBlock4x4SparseDenseMatMul_half_half.S", start=12, per_vector=1)

# Both generations have the same codelet for halves with float partials.
_HALF_FLOAT = ProductCodelet(
    ins=16,
    outs=8,
    cost=ProductSlots(
        "conv_partial_1x1_half_float_8_and_half_half_h16.S",
        start=14,
        per_further_group=2,
        first=LaunchSlots(no_rows=10, one_row=24, two_rows=25, base=14, per_row=4),
        later=LaunchSlots(no_rows=12, one_row=26, two_rows=28, base=15, per_row=4),
    ),
    supervisor=Supervisor(start=62, per_group=14, per_launch=53),
)

# The keys are the bytes of an operand, the bytes of a partial and the generation.
DENSE = {
    (HALF, HALF, 2): ProductCodelet(
        ins=16,
        outs=16,
        cost=ProductSlots(
            "conv_partial_1x1_half_float_8_and_half_half_h16.S",
            start=14,
            per_further_group=2,
            first=LaunchSlots(no_rows=10, one_row=24, two_rows=25, base=14, per_row=4),
            later=LaunchSlots(no_rows=12, one_row=26, two_rows=28, base=15, per_row=4),
        ),
        supervisor=Supervisor(start=62, per_group=14, per_launch=85),
        leads=Leads(later=8, first=4, later_without_rows=2),
    ),
    (HALF, HALF, 1): ProductCodelet(
        ins=16,
        outs=8,
        cost=ProductSlots(
            "conv_partial_1x1_half_half.S",
            start=10,
            per_further_group=2,
            first=LaunchSlots(no_rows=12, one_row=37, two_rows=39, base=23, per_row=6),
            later=LaunchSlots(no_rows=10, one_row=33, two_rows=33, base=21, per_row=4),
        ),
        supervisor=Supervisor(start=61, per_group=16, per_launch=54),
        leads=Leads(later=8, first=8),
    ),
    (HALF, FLOAT, 2): _HALF_FLOAT,
    (HALF, FLOAT, 1): _HALF_FLOAT,
    (FLOAT, FLOAT, 2): ProductCodelet(
        ins=8,
        outs=16,
        cost=ProductSlots(
            "conv_partial_1x1_float_float_16.S",
            start=11,
            per_further_group=3,
            first=LaunchSlots(no_rows=11, one_row=54, two_rows=68, base=30, per_row=16),
            later=LaunchSlots(no_rows=9, one_row=44, two_rows=50, base=28, per_row=8),
        ),
        supervisor=Supervisor(start=61, per_group=16, per_launch=86),
    ),
    (FLOAT, FLOAT, 1): ProductCodelet(
        ins=8,
        outs=8,
        cost=ProductSlots(
            "conv_partial_1x1_float_float.S",
            start=10,
            per_further_group=2,
            first=LaunchSlots(no_rows=12, one_row=45, two_rows=52, base=24, per_row=12),
            later=LaunchSlots(no_rows=10, one_row=39, two_rows=42, base=22, per_row=8),
        ),
        supervisor=Supervisor(start=61, per_group=16, per_launch=54),
    ),
}

# The keys are the bytes of an operand, the bytes of a partial and the side of a block. These
# codelets exist only for the Mk2.
SPARSE = {
    (HALF, HALF, 4): ProductCodelet(
        ins=4,
        outs=4,
        cost=ProductSlots(
            "StaticBlock4x4SparseDenseMatMul_half_half.S",
            start=14,
            per_further_group=0,
            first=LaunchSlots(no_rows=7, one_row=11, two_rows=12, base=13, per_row=1),
            later=LaunchSlots(no_rows=4, one_row=8, two_rows=9, base=12, per_row=1),
        ),
        supervisor=Supervisor(start=45, per_group=14, per_launch=22),
        leads=Leads(later=2, first=1),
        is_sparse=True,
    ),
    (HALF, HALF, 8): ProductCodelet(
        ins=8,
        outs=8,
        cost=ProductSlots(
            "StaticBlock8x8SparseDenseMatMul_half_half.S",
            start=13,
            per_further_group=0,
            first=LaunchSlots(no_rows=6, one_row=16, two_rows=18, base=14, per_row=2),
            later=LaunchSlots(no_rows=2, one_row=14, two_rows=16, base=12, per_row=2),
        ),
        supervisor=Supervisor(start=45, per_group=14, per_launch=33),
        leads=Leads(later=4, first=2),
        is_sparse=True,
    ),
    (HALF, HALF, 16): ProductCodelet(
        ins=16,
        outs=16,
        cost=ProductSlots(
            "StaticBlock16x16SparseDenseMatMul_half_half.S",
            start=13,
            per_further_group=0,
            first=LaunchSlots(no_rows=6, one_row=20, two_rows=24, base=16, per_row=4),
            later=LaunchSlots(no_rows=2, one_row=19, two_rows=23, base=15, per_row=4),
        ),
        supervisor=Supervisor(start=45, per_group=14, per_launch=81),
        leads=Leads(later=8, first=4),
        is_sparse=True,
    ),
    (FLOAT, FLOAT, 4): ProductCodelet(
        ins=4,
        outs=4,
        cost=ProductSlots(
            "StaticBlock4x4SparseDenseMatMul_float_float.S",
            start=13,
            per_further_group=0,
            first=LaunchSlots(no_rows=8, one_row=14, two_rows=18, base=10, per_row=4),
            later=LaunchSlots(no_rows=7, one_row=13, two_rows=17, base=9, per_row=4),
        ),
        supervisor=Supervisor(start=45, per_group=14, per_launch=25),
        is_sparse=True,
    ),
    (FLOAT, FLOAT, 8): ProductCodelet(
        ins=8,
        outs=8,
        cost=ProductSlots(
            "StaticBlock8x8SparseDenseMatMul_float_float.S",
            start=13,
            per_further_group=0,
            first=LaunchSlots(no_rows=11, one_row=23, two_rows=31, base=15, per_row=8),
            later=LaunchSlots(no_rows=7, one_row=19, two_rows=27, base=11, per_row=8),
        ),
        supervisor=Supervisor(start=41, per_group=14, per_launch=49),
        is_sparse=True,
    ),
    (FLOAT, FLOAT, 16): ProductCodelet(
        ins=8,
        outs=16,
        cost=ProductSlots(
            "StaticBlock16x8SparseDenseMatMul_float_float.S",
            start=16,
            per_further_group=0,
            first=LaunchSlots(no_rows=9, one_row=33, two_rows=42, base=26, per_row=8),
            later=LaunchSlots(no_rows=5, one_row=29, two_rows=38, base=22, per_row=8),
            one_row_start=1,
        ),
        supervisor=Supervisor(start=43, per_group=14, per_launch=77),
        is_sparse=True,
    ),
}


def codelet_for(
    target: Target, dtype: np.dtype, partials: np.dtype, block: int = 0
) -> ProductCodelet:
    """Where PopLibs has no static sparse codelet, the dense one's launches stand in for it."""
    sizes = dtype.itemsize, partials.itemsize
    if target.generation == 2 and (*sizes, block) in SPARSE:
        return SPARSE[*sizes, block]
    return DENSE[*sizes, target.generation]
