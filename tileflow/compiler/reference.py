"""What a program means: its outputs in float64, from the references of its operations."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileflow.errors import TileflowError
from tileflow.graph.host_work import HostedProgram, finished_outputs, is_raw
from tileflow.graph.mappings import Variable, batch_of
from tileflow.graph.operations import Occasion
from tileflow.graph.programs import Program
from tileflow.graph.replication import is_shared
from tileflow.graph.statements import Application, HostCall, Repeat, Statement, Stream
from tileflow.graph.steps import ComputeSet, Copy
from tileflow.graph.tensors import Tensor
from tileflow.numerics.workers import starting_workers


def reference(program: HostedProgram) -> dict[str, np.ndarray]:
    """Each output that has a float64 form: the one that it was given, or that of its operations."""
    found = _given_forms(program)
    interpreter = Interpreter(program, {})
    wanted = {
        name: tensor
        for name, tensor in program.outputs.items()
        if name not in found and tensor.variable not in interpreter.unknown
    }
    if wanted:
        try:
            interpreter.run(program.statements)
            found |= {name: interpreter.array(tensor).copy() for name, tensor in wanted.items()}
            found |= _host_outputs(program, found, interpreter.notes)
        except TileflowError:
            if not found:
                raise
    if not found:
        raise TileflowError("no output has a float64 form: give `errors` an array of your own")
    names = *program.outputs, *program.host_outputs
    return {name: found[name] for name in names if name in found and not is_raw(name)}


def _host_outputs(
    program: HostedProgram, found: dict[str, np.ndarray], notes: dict[str, list[Any]]
) -> dict[str, np.ndarray]:
    """Those of the host's outputs whose tensors all have a meaning."""
    missing = program.outputs.keys() - found.keys()
    known = {name: x for name, x in program.host_outputs.items() if missing.isdisjoint(x.sources)}
    finished = finished_outputs(found, notes, known)
    return {name: np.asarray(output.values, np.float64) for name, output in finished.items()}


def _given_forms(program: Program) -> dict[str, np.ndarray]:
    if not program.exact:
        return {}
    variables = program.variables.items()
    inputs = {
        name: np.asarray(x.values, np.float64) for name, x in variables if x.values is not None
    }
    return {name: np.asarray(exact(inputs), np.float64) for name, exact in program.exact.items()}


def _without_meaning(program: Program) -> set[Variable]:
    """The variables that depend on a user's compute set, whose meaning only its codelets know."""
    statements = [each for statement in program.statements for each in statement.walk()]
    unknown: set[Variable] = set()
    count = -1
    while count < len(unknown):  # a loop can carry a value back to an earlier statement
        count = len(unknown)
        for statement in statements:
            if isinstance(statement.action, ComputeSet) or unknown & set(statement.reads()):
                unknown.update(statement.writes())
    return unknown


def _last_needs(program: Program, places: Mapping[Statement, int]) -> dict[Variable, float]:
    """For each variable, the place of the statement after which its values can be dropped."""
    first: dict[Variable, int] = {}
    last: dict[Variable, float] = {}
    for statement, place in places.items():
        is_loop = isinstance(statement.action, Repeat)
        for variable in *statement.reads(), *(() if is_loop else statement.writes()):
            first.setdefault(variable, place if variable.values is None else -1)
            last[variable] = place
    for loop, begin in places.items():
        if not isinstance(loop.action, Repeat):
            continue
        # What a turn found when it began, the next turn needs again.
        inside = list(loop.walk())
        for variable in {x for each in inside for x in (*each.reads(), *each.writes())}:
            if first[variable] <= begin:
                last[variable] = max(last[variable], begin + len(inside) - 1)
    return last | {tensor.variable: math.inf for tensor in program.outputs.values()}


class Interpreter:
    """Does a program's statements in float64, and holds only the values that it will need again.

    An input that nothing writes is held in its own type, and widened for each use.
    """

    def __init__(self, program: Program, inputs: Mapping[str, Any]) -> None:
        """`inputs` has other values for some of the inputs and streams, by name."""
        self._program, self._inputs = program, inputs
        self.unknown = _without_meaning(program)
        self.notes: dict[str, list[Any]] = defaultdict(list)  # of the host's calls
        statements = (each for outer in program.statements for each in outer.walk())
        self._places = {statement: place for place, statement in enumerate(statements)}
        self._last_needs = _last_needs(program, self._places)
        self._flat: dict[Variable, np.ndarray] = {}
        self._expiring: list[tuple[float, str]] = []  # a heap of the last needs of those, by name
        self._iterations: Counter[Statement] = Counter()
        self._workers = starting_workers(program.target.total_tiles, program.settings)

    def array(self, tensor: Tensor, replica: int = 0) -> np.ndarray:
        """A tensor's values, as a view if it is ever written. Unwritten elements are NaN."""
        variable = tensor.variable
        if variable not in self._flat:
            self._flat[variable] = self._first_values(variable).ravel()
            heapq.heappush(self._expiring, (self._last_needs[variable], variable.name))
        flat = self._flat[variable]
        offset = tensor.offset + (0 if is_shared(variable) else replica * variable.size)
        strides = [stride * flat.itemsize for stride in tensor.strides]
        return np.asarray(as_strided(flat[offset:], tensor.shape, strides), np.float64)

    def _stacked(self, tensor: Tensor) -> np.ndarray:
        return self.array(self._program.replicas.stacked(tensor))

    def _first_values(self, variable: Variable) -> np.ndarray:
        """Those of each replica in turn, unless the replicas can share them."""
        size = self._program.replicas.count * variable.size
        if variable.values is None:
            return np.full(size, np.nan)
        values = self._inputs.get(variable.name, variable.values)
        if variable.is_written:
            return np.resize(np.asarray(values, np.float64), size)
        return np.asarray(values)

    def if_known(self, tensor: Tensor) -> np.ndarray | None:
        return None if tensor.variable in self.unknown else self.array(tensor)

    def run(self, statements: list[Statement], turn: int = 0) -> None:
        for statement in statements:
            is_due = statement.turns is None or turn in statement.turns
            if is_due and not self.unknown.issuperset(statement.writes()):
                self._step(statement)

    def follow(self, statement: Statement) -> None:
        """Do one statement that is no loop. If it has no float64 form, what it writes has none."""
        writes = set(statement.writes())
        if not writes <= self.unknown and self.unknown.isdisjoint(statement.reads()):
            with suppress(TileflowError):
                self._step(statement)
                return
        self.unknown |= writes

    def _step(self, statement: Statement) -> None:
        self._drop_before(self._places[statement])
        self._execute(statement, self._iterations[statement])
        self._iterations[statement] += 1

    def _drop_before(self, place: int) -> None:
        while self._expiring and self._expiring[0][0] < place:
            _, name = heapq.heappop(self._expiring)
            del self._flat[self._program.variables[name]]

    def _execute(self, statement: Statement, iteration: int) -> None:
        action, replicas = statement.action, range(self._program.replicas.count)
        if isinstance(action, Application) and action.operation.spans_replicas:
            assert action.result is not None
            operands = map(self._stacked, action.operands)
            self._stacked(action.result)[...] = action.operation.reference(*operands)
        elif isinstance(action, Application):
            for replica in replicas:
                self._apply(action, iteration, replica)
        elif isinstance(action, Copy):
            for replica in replicas:
                source = self.array(action.source, replica).copy()
                self.array(action.destination, replica)[...] = source
        elif isinstance(action, Stream):
            batches = self._inputs.get(action.tensor.variable.name, action.batches)
            filled = self._stacked(action.tensor)
            filled[...] = np.resize(batch_of(batches, iteration), filled.shape)
        elif isinstance(action, HostCall):
            arrays, note = action.function(iteration, *(self.array(x).copy() for x in action.reads))
            self.notes[action.name].append(note)
            for tensor, array in zip(action.writes, arrays, strict=True):
                self.array(tensor)[...] = array
        elif isinstance(action, Repeat):
            for turn in range(action.count):
                if action.flag is not None and not self.array(action.flag).item():
                    break
                self.run(action.body, turn)

    def _apply(self, action: Application, iteration: int, replica: int) -> None:
        program, operation = self._program, action.operation
        arrays = [self.array(operand, replica) for operand in action.operands]
        if operation.updated:  # an operation sees the values from before it, as a vertex does
            arrays = [x if k in operation.updated else x.copy() for k, x in enumerate(arrays)]
        first_tile = replica * program.replicas.ipus * program.target.tiles
        occasion = Occasion(
            program, action.operands, action.result, iteration, self._workers, first_tile
        )
        try:
            with np.errstate(all="ignore"):
                result = operation.reference_on(occasion, *arrays)
        except NotImplementedError:
            raise TileflowError(f"the operation {operation.name} has no float64 form") from None
        if action.result is not None:
            self.array(action.result, replica)[...] = result
