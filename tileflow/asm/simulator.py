"""The tile's clock. Workers issue in turn, and the supervisor has the slots that they leave.

The manual gives no timing for the supervisor. As PopLibs' comments have it, an instruction waits
six cycles for a register that another has written, and a taken branch or a sync takes six.
"""

from pathlib import Path

import numpy as np

from tileflow.asm import machine as m
from tileflow.asm.isa import lanes, run_float, run_integer
from tileflow.asm.isa.control import start
from tileflow.asm.isa.definitions import Bits, Record, fault, write
from tileflow.numerics import WORKERS, inline, jit


def _run(
    tiles: np.ndarray, contexts: np.ndarray, code: np.ndarray, issues: np.ndarray,
    starts: np.ndarray, trace: np.ndarray, until: int, entry: int, vertex: int, workers: int,
) -> None:  # fmt: skip
    """Start so many workers, and go on to the end, a fault, the cycle `until` or a full `starts`.

    `issues` counts by instruction, `starts` has a worker and its slots for each one started, and
    `trace` takes the first issues' cycle, context, address and results.
    """
    t, supervisor = tiles[0], contexts[m.SUPERVISOR]
    for k in range(workers):
        start(t, contexts[k], entry, vertex)
    while (t.running or supervisor.is_active) and t.cycle < until and not t.fault:
        c = contexts[t.cycle % WORKERS]
        if not c.is_active:
            c = supervisor
            if t.started + WORKERS > len(starts):
                return
            if c.is_waiting and not t.running:
                c.is_waiting, c.ready = False, max(c.ready, t.quiet_at)
        if c.is_active and c.ready <= t.cycle and not c.is_waiting:
            t.culprit = c.number
            _issue(c, t, contexts, code, issues, starts, trace)
        t.cycle += 1


run = jit(_run, Path(__file__).parent)


@inline
def _issue(
    c: Record, t: Record, contexts: np.ndarray, code: np.ndarray, issues: np.ndarray,
    starts: np.ndarray, trace: np.ndarray,
) -> None:  # fmt: skip
    k, is_worker = (c.pc - t.base) >> 2, c.number < WORKERS
    if c.pc & 3 or not 0 <= k < len(code) or not code[k].words or code[k].is_second:
        return fault(t, m.NO_INSTRUCTION, c.pc)
    first = code[k]
    if not is_worker:
        for register in range(m.AUX):
            if first.reads >> register & 1:
                c.ready = max(c.ready, c.readable_at[register])
        if c.ready > t.cycle:
            return None

    # Both halves of a bundle read old registers, so the auxiliary one runs first and writes last.
    c.next, c.jumped, c.issued, t.touched = c.pc + 4 * first.words, False, k, 0
    aux = result = 0
    for half in range(first.words - 1, -1, -1):
        aux, result = result, _execute(c, t, code[k + half], contexts)
    if t.fault:
        return None
    last = code[k + first.words - 1]
    write(c, first.low[0], first.result_words, result)
    write(c, last.low[0], last.result_words * last.is_second, aux)

    issues[k] += 1
    if t.traced < len(trace):
        for column, value in enumerate((t.cycle, c.number, c.pc, result, aux)):
            trace[t.traced, column] = value
        t.traced += 1
    if c.repeat_count and c.next == c.repeat_end:
        c.repeat_count -= 1
        c.next = c.repeat_first if c.repeat_count else c.next
    c.pc = c.next
    if is_worker:
        starts[c.start, 0], starts[c.start, 1] = c.number, starts[c.start, 1] + 1
        k = (c.pc - t.base) >> 2
        straddles = c.jumped and c.pc & 4 and 0 <= k < len(code) and code[k].words == 2
        c.ready = t.cycle + m.PIPELINE * (1 + last.stalls + bool(straddles))
    else:
        c.ready = t.cycle + (m.PIPELINE if c.jumped or c.is_waiting else 1)
        c.is_active = c.pc != t.home
        for register in range(m.AUX):
            if first.writes >> register & 1:
                c.readable_at[register] = t.cycle + m.PIPELINE
    return None


@inline
def _source(c: Record, i: Record, slot: int) -> Bits:
    low, high = c.registers[i.low[slot]], c.registers[i.high[slot]]
    return (np.int64(low) | np.int64(high) << 32) + i.constant[slot]


@inline
def _execute(c: Record, t: Record, i: Record, contexts: np.ndarray) -> Bits:
    if i.number == m.REFUSED or (i.supervisor_only if c.number < WORKERS else i.workers_only):
        fault(t, m.UNIMPLEMENTED if i.number == m.REFUSED else m.WRONG_CONTEXT, c.pc)
        return 0
    shared, c.signals = (c, t, i, contexts), 0
    bits = (
        _source(c, i, 1), _source(c, i, 2), _source(c, i, 3), _source(c, i, 4), _source(c, i, 5),
    )  # fmt: skip
    if i.is_float:
        x, y = lanes.unpack(c, i, 1, bits[0]), lanes.unpack(c, i, 2, bits[1])
        z = run_float(i.number, shared, bits, (x, y), x)
        result = lanes.pack(c, i, z) if i.result_words else 0
    else:
        result = run_integer(i.number, shared, bits, (), np.int64(0))
    c.status |= c.signals
    if c.signals & c.control:
        fault(t, m.TRAPPED, c.pc)
    return result
