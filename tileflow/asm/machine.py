"""A tile's state, as records that NumPy and Numba share. After the Tile Vertex ISA 1.2.3."""

from typing import Any, NamedTuple

import numpy as np

from tileflow.numerics import WORKERS
from tileflow.numerics.workers import STATE

# By generation: where memory starts, where its interleaved region does, and where it ends.
MEMORY = {1: (0x40000, 0x60000, 0x80000), 2: (0x4C000, 0x80000, 0xE8000)}
ELEMENT = 16384  # bytes in a bank
PREFETCH = 64  # bytes that the supervisor fetches ahead
WORKER_STACK, SUPERVISOR_STACK = 512, 1024  # bytes, unless a program asks for more
MAX_STACK = 32768
WORKER_SCRATCH = 512  # bytes from `$mworker_base` up
# Two addresses that hold no instruction lie this far past the code. The supervisor returns to the
# first when it is done, and compiled code branches to the second when its stack is too small.
HOME_OFFSET, OVERFLOW_OFFSET = 4, 8

SUPERVISOR = WORKERS  # its place among the contexts
PIPELINE = 6  # cycles from one issue of a worker to its next

# Registers are numbered through the main file and then the auxiliary one.
LINK, STACK, WORKER_BASE, VERTEX_BASE, ZERO, AUX = 10, 11, 12, 13, 15, 16
WRITABLE = 0x00FF_0FFF

CSRS = {
    "PC": 0, "WSR": 1, "VERTEX_BASE": 2, "WORKER_BASE": 3, "REPEAT_COUNT": 4, "REPEAT_FIRST": 5,
    "REPEAT_END": 6, "CR": 2, "FP_ICTL": 0x20,
    **{f"WORKER{k}_BASE": 0x21 + k for k in range(WORKERS)},
    "CCCSLOAD": 0x50, "COUNT_L": 0x60, "COUNT_U": 0x61, "CTXT_STS": 0x72, "FP_STS": 0x100,
    "FP_CLR": 0x101, "FP_CTL": 0x102, "PRNG_0_0": 0x103, "PRNG_0_1": 0x104, "PRNG_1_0": 0x105,
    "PRNG_1_1": 0x106, "PRNG_SEED": 0x107, "TAS": 0x108, "DBG_DATA": 0x70, "DBG_BRK_ID": 0x71,
    **{f"CWEI_{unit}_{k}": 4 * unit + k for unit in range(16) for k in range(4)},
    # The C600's formats and scales of 8-bit floats.
    "FP_INFMT": 0x31, "FP_ISCL": 0x33, "FP_NFMT": 0x109, "FP_SCL": 0x10A,
}  # fmt: skip
INVALID, DIVIDED_BY_ZERO, OVERFLOWED, CLEAR_ACCUMULATORS = 1, 2, 4, 8  # in FP_STS, FP_CTL, FP_CLR
CLEAR_WEIGHTS = 4  # in CR
STOCHASTIC, NAN_ON_OVERFLOW = 1 << 19, 1 << 20  # in FP_CTL

HALVES, SINGLES, LOWER, UPPER = range(1, 5)  # formats of an operand; the last two repeat one half
# How float32 lanes become a result: by the worker's rounding; never stochastically; as they are,
# infinities included; as masks; or as ROUNDED, but from accumulators, whose NaN signals nothing.
ROUNDED, NEAREST, SELECTED, TRUTH, DRAINED = range(5)

SLOTS = 6  # of an instruction: the result, then the sources
REFUSED = -1  # in place of an instruction's number

FAULTS = (
    "",
    "misaligned access",
    "access outside the tile's memory",
    "this load needs interleaved memory",
    "bank conflict: one instruction makes two accesses to a memory element",
    "bank conflict: access to a memory element that holds code",
    "there is no instruction at this address",
    "this context cannot execute the instruction",
    "the simulator does not implement this instruction",
    "the simulator has no such control register, weight or sync zone",
    "runall while a worker is running",
    "floating-point exception, which $FP_CTL makes fatal",
)
(
    MISALIGNED, OUTSIDE, LINEAR, CONFLICT, CODE, NO_INSTRUCTION, WRONG_CONTEXT, UNIMPLEMENTED,
    NO_CSR, BUSY, TRAPPED,
) = range(1, len(FAULTS))  # fmt: skip


class Stacks(NamedTuple):
    """The bytes of stack for each worker and for the supervisor.

    In memory, each worker's stack grows down from its `$mworker_base`, and its scratch bytes lie
    above that. The supervisor's stack comes last.
    """

    worker: int = WORKER_STACK
    supervisor: int = SUPERVISOR_STACK

    @property
    def worker_bases(self) -> np.ndarray:
        """As offsets from the start of the stacks."""
        below = self.worker + -self.worker % 16
        return below + (below + WORKER_SCRATCH) * np.arange(WORKERS)

    @property
    def nbytes(self) -> int:
        workers_end = int(self.worker_bases[-1]) + WORKER_SCRATCH
        return workers_end + self.supervisor + -self.supervisor % 16


def _record(*fields: tuple[Any, ...]) -> np.dtype:
    """Fields as NumPy takes them, but with several names at once."""
    return np.dtype(
        [(name, *kind) for names, *kind in fields for name in names.split()], align=True
    )


INSTRUCTION = _record(
    ("constant", "i8", SLOTS),
    ("low high format lanes", "u1", SLOTS),  # see `operands.Slot`
    ("number", "i2"),  # of its definition
    ("words", "u1"),  # that an issue from here takes: 1, 2 for a bundle, or 0 if it is no code
    ("result_words finish stalls", "u1"),
    ("reads writes", "u4"),  # registers, as bits; `reads` has only the main ones
    ("is_float is_aux is_second is_control repeats", "?"),
    ("workers_only supervisor_only assembled_for_supervisor", "?"),
)
CONTEXT = _record(
    ("registers", "u4", 32),
    # [set, odd, unit]: the manual's accumulator 16 set + 2 unit + odd.
    ("accumulators", "f4", 32),
    ("readable_at", "i8", 16),  # the cycle from which the supervisor can read a main register
    ("number pc next ready", "i8"),
    ("start issued", "i8"),  # its place among the launch's starts, and its latest instruction's
    ("repeat_count repeat_first repeat_end status control tas", "i8"),
    ("fp8_format fp8_scale", "i8"),
    ("raised", "u1"),  # all the `flags` so far
    # The exceptions of the instruction in hand.
    ("signals", "u1"),
    ("is_active is_waiting jumped", "?"),
    *((name, STATE[name]) for name in STATE.names or ()),  # so it is a worker to `numerics`
)
TILE = _record(
    ("memory", "u4", MEMORY[2][2] // 4),  # by address
    ("weights", "i8", 64),
    ("base data interleaved top generation max_repeat", "i8"),
    ("initial_control weights_pointer home", "i8"),  # returning to `home` ends the supervisor
    ("cycle quiet_at running started traced touched", "i8"),  # `touched` is elements, as bits
    ("initial_fp8_format initial_fp8_scale debug_data", "i8"),
    ("fault culprit address", "i8"),
)


def after_code(end: int) -> int:
    """The first memory element from which no instruction is fetched."""
    return end + PREFETCH + -(end + PREFETCH) % ELEMENT
