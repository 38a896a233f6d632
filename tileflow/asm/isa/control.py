"""Branches, hardware loops, the start and end of workers, and control registers."""

import numpy as np

from tileflow.asm import machine as m
from tileflow.asm.isa.definitions import Bits, Record, fault, instruction, signed, write
from tileflow.asm.isa.integers import WORD
from tileflow.numerics import WORKERS, inline

LOCAL = 2  # the sync zone of a tile's own workers
_DEBUG_DATA, _INITIAL_FP8_FORMAT, _INITIAL_FP8_SCALE = (
    m.CSRS[name] for name in ("DBG_DATA", "FP_INFMT", "FP_ISCL")
)
_FP8_FORMAT, _FP8_SCALE = (m.CSRS[name] % 256 for name in ("FP_NFMT", "FP_SCL"))


@instruction("nop")
def nothing() -> None:
    pass


@instruction("fnop", is_aux=True)
def nothing_auxiliary() -> None:
    pass


@instruction("bri label", "br m", is_control=True)
def jump(c: Record, target: Bits) -> None:
    c.next, c.jumped = target, True


@instruction("call =m label", is_control=True)
def call(c: Record, target: Bits) -> Bits:
    link = c.next
    jump(c, target)
    return link


@instruction(
    "brneg m label 1", "brz m label 2", "brnz m label 5", "brpos m label 6", is_control=True
)
def branch(c: Record, a: Bits, target: Bits, cases: int) -> None:
    """`cases` has a bit each for negative, zero and positive."""
    if cases >> np.sign(signed(a)) + 1 & 1:
        jump(c, target)


@instruction("brnzdec m label", writes=1, is_control=True)
def count_down(c: Record, i: Record, a: Bits, target: Bits) -> None:
    """It always decrements, as the manual's definition does and its prose does not."""
    write(c, i.low[1], 1, a - 1)
    if a:
        jump(c, target)


@instruction("rpt m|u12 u8", is_control=True, repeats=True, workers_only=True)
def repeat(c: Record, t: Record, count: Bits, bundles: Bits) -> None:
    c.repeat_count = count & t.max_repeat
    c.repeat_first, c.repeat_end = c.next, c.next + 8 * (bundles + 1)
    if not c.repeat_count:
        c.next = c.repeat_end


@instruction("exitz/exitnz/exitpos/exitneg m", is_control=True, workers_only=True)
def stop(c: Record, t: Record) -> None:
    c.is_active, t.running, t.quiet_at = False, t.running - 1, t.cycle + m.PIPELINE


@inline
def start(t: Record, worker: Record, entry: Bits, vertex: Bits) -> None:
    if (entry | vertex) & 3:
        fault(t, m.MISALIGNED, entry if entry & 3 else vertex)
    worker.pc, worker.registers[m.VERTEX_BASE], worker.is_active = entry, vertex, True
    worker.status, worker.repeat_count, worker.ready = 0, 0, t.cycle
    worker.start, t.started, t.running = t.started, t.started + 1, t.running + 1
    worker.fp8_format, worker.fp8_scale = t.initial_fp8_format, t.initial_fp8_scale
    _set_control(worker, t.initial_control)


@instruction("runall m m u16", supervisor_only=True)
def run_all(t: Record, contexts: Record, entry: Bits, vertex: Bits, stride: Bits) -> None:
    if t.running:
        fault(t, m.BUSY, entry)
    for k in range(WORKERS):
        start(t, contexts[k], entry, vertex + 4 * stride * k)


@instruction("run m m u16", supervisor_only=True)
def run_one(t: Record, contexts: Record, entry: Bits, vertex: Bits, offset: Bits) -> None:
    """The manual leaves open which free worker starts. Here it is the first."""
    k = 0
    while contexts[k].is_active:
        k += 1
    start(t, contexts[k], entry, t.base + vertex + 4 * offset & WORD)


@instruction("sync u16", supervisor_only=True)
def wait(c: Record, t: Record, zone: Bits) -> None:
    if zone != LOCAL:
        fault(t, m.NO_CSR, zone)
    c.is_waiting = True


@instruction("get =m u8", is_control=True)
def get(c: Record, t: Record, contexts: Record, csr: Bits) -> Bits:
    if csr == 0x60 or csr == 0x61:
        return t.cycle >> 32 * (csr & 1)
    if csr == 0:
        return c.pc
    if csr == _DEBUG_DATA:
        return t.debug_data
    if c.number < WORKERS and csr < 7:
        bases = np.int64(c.registers[m.VERTEX_BASE]), np.int64(c.registers[m.WORKER_BASE])
        return (c.number, *bases, c.repeat_count, c.repeat_first, c.repeat_end)[csr - 1]
    if c.number == m.SUPERVISOR:
        if csr == 0x20 or csr == 0x50:
            return t.initial_control if csr == 0x20 else t.weights_pointer
        if 0x21 <= csr <= 0x26:
            return np.int64(contexts[csr - 0x21].registers[m.WORKER_BASE])
        if csr == _INITIAL_FP8_FORMAT and t.generation > 1:
            return t.initial_fp8_format
        if csr == _INITIAL_FP8_SCALE and t.generation > 1:
            return t.initial_fp8_scale
        if csr == 0x72:
            states = 1
            for k in range(WORKERS):
                states |= contexts[k].is_active << 2 * k + 2
            return states
    fault(t, m.NO_CSR, csr)
    return 0


@instruction("put u8 m", is_control=True)
def put(c: Record, t: Record, contexts: Record, csr: Bits, a: Bits) -> None:
    if csr == _DEBUG_DATA:
        t.debug_data = a
    elif c.number != m.SUPERVISOR:
        fault(t, m.WRONG_CONTEXT, c.pc)
    elif csr == _INITIAL_FP8_FORMAT and t.generation > 1:
        t.initial_fp8_format = a
    elif csr == _INITIAL_FP8_SCALE and t.generation > 1:
        t.initial_fp8_scale = a
    elif csr == 2:
        for k in range(64 if a & m.CLEAR_WEIGHTS else 0):
            t.weights[k] = 0
    elif csr == 0x20:
        t.initial_control = a
    elif csr == 0x50:
        t.weights_pointer = a
    elif 0x21 <= csr <= 0x26:
        contexts[csr - 0x21].registers[m.WORKER_BASE] = a
    else:
        fault(t, m.NO_CSR, csr)


@instruction("uget/get =a u8", is_control=True)
def get_upper(c: Record, t: Record, csr: Bits) -> Bits:
    if csr == _FP8_FORMAT and t.generation > 1:
        return c.fp8_format
    if csr == _FP8_SCALE and t.generation > 1:
        return c.fp8_scale
    if csr > 8:
        fault(t, m.NO_CSR, 256 + csr)
    s0, s1 = np.int64(c.s0), np.int64(c.s1)
    return (c.status, 0, c.control, s0, s0 >> 32, s1, s1 >> 32, 0, c.tas)[min(csr, 8)]


@instruction("uput/put u8 a", is_control=True)
def put_upper(c: Record, t: Record, csr: Bits, a: Bits) -> None:
    if csr == 1:
        c.status &= ~a
        for k in range(32 if a & m.CLEAR_ACCUMULATORS else 0):
            c.accumulators[k] = 0
    elif csr == 2:
        _set_control(c, a)
    elif csr == 3 or csr == 4:
        c.s0 = _with_word(np.int64(c.s0), csr - 3, a)
    elif csr == 5 or csr == 6:
        c.s1 = _with_word(np.int64(c.s1), csr - 5, a)
    elif csr == 7:
        b = a ^ WORD
        c.s0, c.s1 = a | b << 32, (a << 13 | b >> 19) & WORD | (b << 13 | a >> 19) << 32
    elif csr == 8:
        c.tas = a
    elif csr == _FP8_FORMAT and t.generation > 1:
        c.fp8_format = a
    elif csr == _FP8_SCALE and t.generation > 1:
        c.fp8_scale = a
    elif csr:
        fault(t, m.NO_CSR, 256 + csr)


@inline
def _with_word(pair: Bits, which: int, word: Bits) -> Bits:
    return pair & ~(WORD << 32 * which) | word << 32 * which


@inline
def _set_control(c: Record, a: Bits) -> None:
    c.control = a & (7 | m.STOCHASTIC | m.NAN_ON_OVERFLOW)
    c.stochastic, c.nan_on_overflow = a & m.STOCHASTIC != 0, a & m.NAN_ON_OVERFLOW != 0
