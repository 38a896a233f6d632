"""One simulated tile: its memory, and launches of a program on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from tileflow.asm import machine as m
from tileflow.asm import simulator
from tileflow.asm.assembler import Program
from tileflow.errors import TileflowError
from tileflow.graph.codelets import frozen
from tileflow.graph.programs import SETTINGS
from tileflow.numerics import WORKERS, seed_workers
from tileflow.parameters import Range, Size, convert

LIMIT = 10**8  # cycles, unless a launch says otherwise
TRACED = 10**6  # issues
_QUANTUM = 2**22  # cycles between chances for Ctrl-C
_MAX_NESTING = 100  # of lists in vertex state, which a list that holds itself would pass

Vertex = bytes | Sequence[Any]
Workers = Annotated[int, Range(1, WORKERS)]
_Length = Annotated[int, Range(0, 2**31 - 1)]


class Fault(TileflowError):
    """What the chip would raise, or a launch that passed its limit. `worker` may be None.

    With `trace=True`, `trace` is that of the issues before it.
    """

    trace: pd.DataFrame | None = None

    def __init__(self, message: str, worker: int | None = None, address: int = 0) -> None:
        super().__init__(message)
        self.worker, self.address = worker, address


@dataclass(frozen=True)
class Launch:
    """What `Tile.launch` measured."""

    cycles: int
    slots: list[int]  # of each worker that was started, in order
    workers: list[int]  # which those were
    _program: Program = field(repr=False)
    _issues: np.ndarray = field(repr=False)
    _trace: np.ndarray = field(repr=False)

    @property
    def profile(self) -> pd.DataFrame:
        """The issues from each line of source, by all contexts together."""
        used = np.flatnonzero(self._issues)
        table = self._lines(used).assign(issues=self._issues[used])
        return table.groupby(["file", "line"], sort=False).agg({"source": "first", "issues": "sum"})

    @property
    def trace(self) -> pd.DataFrame:
        """With `trace=True`: the first million issues, and what each half of them gave."""
        cycle, context, address, main, aux = self._trace.T
        first = (address - m.MEMORY[self._program.generation][0]) // 4
        names = np.array([*(f"worker {k}" for k in range(WORKERS)), "supervisor"], object)
        table = pd.DataFrame({"cycle": cycle, "context": names[context], "address": address})
        for name, bits, k in ("result", main, first), ("aux_result", aux, first + (aux != 0)):
            words = self._program.code["result_words"][k]
            table[name] = np.where(words > 1, bits, bits % 2**32 * words).astype(np.uint64)
        return table.join(self._lines(first))

    def _lines(self, instructions: np.ndarray) -> pd.DataFrame:
        used, place = np.unique(instructions, return_inverse=True)
        program = self._program
        rows = [(*program.statements[k].where[:2], _source(program, k)) for k in used.tolist()]
        lines = pd.DataFrame(rows, columns=["file", "line", "source"])
        return lines.iloc[place].reset_index(drop=True)


class Tile:
    """A simulated tile, with a program in its memory. The settings are those of a graph.

    `workers` is their state for `tileflow.numerics`, seeded as those of tile 0 in a run are.
    """

    def __init__(
        self,
        program: Program,
        *,
        seed: int = 0,
        rounding: str = "nearest",
        overflow: str = "saturate",
    ) -> None:
        if not isinstance(program, Program):
            raise TileflowError(f"a tile needs a program from `assemble`, not {program!r}")
        given = {"seed": seed, "rounding": rounding, "overflow": overflow}
        seed, rounding, overflow = (convert(k, value, SETTINGS[k]) for k, value in given.items())
        self.program, self._state = program, np.zeros(1, m.TILE)
        self._contexts = np.zeros(WORKERS + 1, m.CONTEXT)
        self.workers = seed_workers([0], seed)[0]
        self.workers["stochastic"] = rounding == "stochastic"
        self.workers["nan_on_overflow"] = overflow == "nan"

        t, (base, interleaved, top) = self._state[0], m.MEMORY[program.generation]
        t["base"], t["interleaved"], t["top"] = base, interleaved, top
        t["generation"], t["max_repeat"] = program.generation, 2 ** (8 + 4 * program.generation) - 1
        t["home"] = base + 4 * len(program.code) + m.HOME_OFFSET
        t["data"] = m.after_code(base + 4 * len(program.code))
        self._bytes[base : base + len(program.image)] = np.frombuffer(program.image, np.uint8)
        self._taken = [(0, base + len(program.image))]
        stacks = self.put(np.zeros(program.stacks.nbytes, np.uint8))
        self._contexts["number"] = np.arange(WORKERS + 1)
        self._contexts["registers"][:WORKERS, m.WORKER_BASE] = stacks + program.stacks.worker_bases
        self._stack = stacks + program.stacks.nbytes

    @property
    def _bytes(self) -> np.ndarray:
        """A view that was kept would part from the state in a copy of the tile."""
        return self._state["memory"][0].view(np.uint8)[: self._state["top"][0]]

    def put(self, array: Any, *, apart: bool = False, interleaved: bool = False) -> int:
        """Copy an array, or bytes, into free memory at a multiple of 16, and return its address.

        With `apart` it has memory elements to itself. `interleaved` puts it in the second region.
        """
        data = _bytes_of(array)
        _, border, top = m.MEMORY[self.program.generation]

        def edge(address: int) -> int:
            unit = 16 if not apart else m.ELEMENT if address <= border else 2 * m.ELEMENT
            return address + -address % unit

        for k, (_, free) in enumerate(self._taken):
            start = edge(max(free, border * interleaved))
            stop = edge(start + max(len(data), 1))
            if stop <= (self._taken[k + 1][0] if k + 1 < len(self._taken) else top):
                self._taken.insert(k + 1, (start, stop))
                self._bytes[start : start + len(data)] = data
                return start
        kind = "memory elements" if apart else "memory"
        if interleaved:
            kind = f"interleaved {kind}"
        raise TileflowError(f"the tile has no {len(data):,} bytes of free {kind} in a row")

    def get(self, address: int, dtype: DTypeLike, shape: int | Sequence[int]) -> np.ndarray:
        """A copy of what is at an address."""
        address, base = convert("address", address, int), int(self._state["base"][0])
        lengths = np.atleast_1d(np.asarray(shape, object)).tolist()
        shape, dtype = [convert("shape", n, _Length) for n in lengths], _element_type(dtype)
        end = address + math.prod(shape) * dtype.itemsize
        if not base <= address <= end <= len(self._bytes):
            raise TileflowError(f"the bytes from {address:#x} to {end:#x} are not in the tile")
        return self._bytes[address:end].copy().view(dtype).reshape(shape)

    def launch(
        self,
        entry: str,
        vertex: Vertex = (),
        workers: int = WORKERS,
        *,
        limit: int = LIMIT,
        trace: bool = False,
    ) -> Launch:
        """Run from a label to the end: on the supervisor if that is `.supervisor` code, and else
        on so many workers. `vertex` is the vertex state, as bytes or a list like a C struct."""
        workers, limit = convert("workers", workers, Workers), convert("limit", limit, Size)
        address, taken = self.program.address(entry), [*self._taken]
        try:
            state = self.put(pack(vertex, self.put))
            return self._run(address, state, workers, limit, TRACED if trace else 0)
        finally:
            self._taken = taken

    def _run(self, entry: int, vertex: int, workers: int, limit: int, traced: int) -> Launch:
        t, contexts, program = self._state[0], self._contexts, self.program
        for name in "is_active", "is_waiting", "ready", "readable_at", "raised", "repeat_count":
            contexts[name] = 0
        for name in "cycle", "quiet_at", "running", "started", "traced", "fault":
            t[name] = 0
        contexts["issued"], contexts[["s0", "s1"]][:WORKERS] = -1, self.workers[["s0", "s1"]]
        t["initial_control"] = m.STOCHASTIC * bool(self.workers["stochastic"][0])
        t["initial_control"] |= m.NAN_ON_OVERFLOW * bool(self.workers["nan_on_overflow"][0])
        if is_supervised := program.is_supervisor(entry):
            supervisor, workers = contexts[m.SUPERVISOR], 0
            supervisor["pc"], supervisor["is_active"] = entry, True
            supervisor["registers"][[0, m.LINK, m.STACK]] = vertex, t["home"], self._stack

        issues, starts = np.zeros(len(program.code), np.int64), np.zeros((64, 2), np.int64)
        trace, code = np.empty((traced, 5), np.int64), frozen(program.code)
        while workers or contexts["is_active"].any():
            if t["started"] + WORKERS > len(starts):
                starts = np.pad(starts, [(0, len(starts)), (0, 0)])
            until = min(int(t["cycle"]) + _QUANTUM, limit)
            simulator.run(
                self._state, contexts, code, issues, starts, trace, until, entry, vertex, workers
            )
            workers = 0
            if t["fault"] or (t["cycle"] >= limit and contexts["is_active"].any()):
                fault = self._fault(limit)
                if traced:
                    fault.trace = Launch(0, [], [], program, issues, trace[: t["traced"]]).trace
                raise fault
        self.workers[["s0", "s1"]] = contexts[["s0", "s1"]][:WORKERS]
        self.workers["flags"] |= contexts["raised"][:WORKERS]
        # A worker's last slot lasts as long as any other, and so does the supervisor's return.
        end = int(contexts["ready"].max())
        cycles = end if is_supervised else end - end % m.PIPELINE
        which, slots = starts[: t["started"]].T.tolist()
        return Launch(cycles, slots, which, program, issues, trace[: t["traced"]])

    def _fault(self, limit: int) -> Fault:
        t, kind = self._state[0], int(self._state["fault"][0])
        number = int(t["culprit"] if kind else self._contexts["is_active"].argmax())
        who = "the supervisor" if number == m.SUPERVISOR else f"worker {number}"
        problem = f"still running at the limit of {limit:,} cycles"
        address = int(t["address"] if kind else self._contexts["pc"][number])
        if kind:
            what = "number" if kind == m.NO_CSR else "address"
            problem = f"{m.FAULTS[kind]} ({what} {address:#x})"
        code_end = int(t["base"]) + 4 * len(self.program.code)
        if kind == m.NO_INSTRUCTION and address == code_end + m.OVERFLOW_OFFSET:
            problem = self._overflow(number)
        message = f"{who}: {problem}"
        if (k := int(self._contexts["issued"][number])) >= 0:
            where = self.program.statements[k].where
            when = "after" if kind == m.NO_INSTRUCTION else "in"
            message = f"{where}: {message}, {when} '{_source(self.program, k)}'{where.chain()}"
        return Fault(message, None if number == m.SUPERVISOR else number, address)

    def _overflow(self, context: int) -> str:
        stacks = self.program.stacks
        if context == m.SUPERVISOR:
            return f"stack overflow: {stacks.supervisor:,} bytes are too few"
        return f"stack overflow: {stacks.worker:,} bytes are too few; raise `stack` in `assemble`"


def _source(program: Program, instruction: int) -> str:
    """Of an issue, as the macros left it."""
    count = int(program.code["words"][instruction])
    texts = [" ".join(program.statements[instruction + k].text.split()) for k in range(count)]
    return texts[0] if count == 1 else f"{{ {' ; '.join(texts)} }}"


def pack(vertex: Vertex, put: Any, depth: int = 0) -> bytes:
    """Lay out a vertex's state as C does a struct.

    An int is a 32-bit word and a float a float32, a narrower NumPy scalar has its own size, bytes
    go in as they are, and an array or a list is put in memory, with a pointer in its place.
    """
    if isinstance(vertex, bytes | bytearray | np.ndarray):
        return _bytes_of(vertex).tobytes()
    if not isinstance(vertex, Sequence) or isinstance(vertex, str):
        raise TileflowError(f"vertex state is a list or bytes, not {vertex!r}")
    if depth > _MAX_NESTING:
        raise TileflowError(f"vertex state has lists nested more than {_MAX_NESTING} deep")
    state = b""
    item: Any
    for item in vertex:
        if isinstance(item, bytes | bytearray):
            state += item
            continue
        if isinstance(item, list | tuple) or np.ndim(item):
            item = put(pack(item, put, depth + 1))
        if isinstance(item, int | np.int64 | np.uint64):
            if not -(2**31) <= item < 2**32:
                raise TileflowError(f"{item} does not fit in a word of vertex state")
            item = np.uint32(int(item) % 2**32)
        data = _bytes_of(np.float32(item) if isinstance(item, float) else item).tobytes()
        state += bytes(-len(state) % len(data)) + data
    return state


def _element_type(dtype: DTypeLike) -> np.dtype:
    try:
        element = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        element = np.dtype(object)
    if element.hasobject or not element.itemsize:
        raise TileflowError(f"dtype must be a NumPy type such as float16, not {dtype!r}")
    return element


def _bytes_of(array: Any) -> np.ndarray:
    if isinstance(array, bytes | bytearray):
        return np.frombuffer(array, np.uint8)
    try:
        array = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise TileflowError(f"a tile holds arrays of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TileflowError(f"a tile holds numbers, not {array.dtype}")
    if array.dtype.kind != "u" and array.itemsize > 4:  # most likely NumPy's default, by mistake
        raise TileflowError(f"a tile has no {array.dtype}; give an array of 32 bits or fewer")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8)
