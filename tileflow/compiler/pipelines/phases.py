"""A pipeline's loop, in which each chip works on its own micro-batches.

A *phase* is one stage's forward pass, or its backward pass. The last stage's two are one phase.

In training, phase `p` works on micro-batch `turn - p`, as in PopART. So the first turns fill the
pipeline and the last drain it. Each turn ends with one *handover*, in which every phase's results
go to the next phase's chip. What a chip needs again itself, some turns later, it *stashes* in a
ring, whose entry follows from the number of times that the step has run.

In inference nothing comes back, so one turn takes a micro-batch through all the phases. The chips
keep their own clocks, which lets each begin the next micro-batch when it has handed this one over.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tileflow.compiler.pipelines.moves import Handover, Stash, Unstash
from tileflow.compiler.pipelines.passes import made_by, with_variables
from tileflow.compiler.placing import union
from tileflow.graph.mappings import Variable, Zeros
from tileflow.graph.programs import Program
from tileflow.graph.statements import MapLike, Statement
from tileflow.graph.tensors import Tensor, tensor_of

SCOPE = "pipeline"  # of the stashes and the handovers


@dataclass(eq=False)
class Phase:
    statements: list[Statement]
    chips: tuple[int, ...]
    # Of the activations that earlier phases made:
    received: list[Variable] = field(default_factory=list)  # from the phase before
    unstashed: dict[Variable, "Phase"] = field(default_factory=dict)  # and which phase stashed it
    # The variable that stands for each of those in this phase.
    own: dict[Variable, Variable] = field(default_factory=dict)

    def tensor(self, variable: Variable) -> Tensor:
        return tensor_of(self.own.get(variable, variable))


def _touched(statement: Statement) -> list[Variable]:
    return list(dict.fromkeys([*statement.reads(), *made_by(statement)]))


def _find_routes(phases: list[Phase]) -> None:
    """Note in the phases how each gets the activations that it needs from earlier ones."""
    holders: dict[Variable, list[int]] = {}  # the phases that have each one's present value
    for number, phase in enumerate(phases):
        for statement in phase.statements:
            for variable in _touched(statement):
                held = holders.setdefault(variable, [number])
                if not variable.is_resident and held[-1] != number:
                    _route(variable, held, phases, number)
            holders |= {variable: [number] for variable in made_by(statement)}


def _route(variable: Variable, holders: list[int], phases: list[Phase], number: int) -> None:
    """From a stash if the phase's chips have had it, and otherwise through every phase between."""
    phase = phases[number]
    if on_these_chips := [k for k in holders if phases[k].chips == phase.chips]:
        phase.unstashed[variable] = phases[on_these_chips[-1]]
        holders.append(number)
        return
    for later in range(holders[-1] + 1, number + 1):
        phases[later].received.append(variable)
        holders.append(later)


class PipelineLoop:
    """Adds the loop to a program. `kept` has the activations that are needed after it."""

    def __init__(
        self, program: Program, phases: list[Phase], micro_batches: int, is_training: bool
    ) -> None:
        self._program, self._phases, self._micro_batches = program, phases, micro_batches
        self._is_staggered = is_training and len(phases) > 1
        self._rings: dict[tuple[Variable, Phase], Tensor] = {}  # by the phase that unstashes it
        self._homed: set[Variable] = set()  # those whose chips an earlier statement has settled
        _find_routes(phases)

    def add(self, kept: Iterable[Variable]) -> None:
        program, count = self._program, self._micro_batches
        filling = len(self._phases) - 1 if self._is_staggered else 0
        copies: list[tuple[Tensor, Tensor]] = []
        with program.repeat(count + filling):
            for number, phase in enumerate(self._phases):
                turns = range(number, number + count) if self._is_staggered else None
                with program.during(turns), program.on(phase.chips):
                    self._add_phase(number)
                    copies += self._outgoing(number)
                if copies and (not self._is_staggered or phase is self._phases[-1]):
                    self._hand_over(copies)
                    copies = []
        for variable in kept:
            self._keep_between_turns(variable)

    def _add_phase(self, number: int) -> None:
        """A tensor is unstashed just before its first use, and stashed just after its last."""
        phase = self._phases[number]
        last_use = {x: k for k, each in enumerate(phase.statements) for x in _touched(each)}
        stashes = defaultdict(list)
        for later in self._phases[number + 1 :]:
            for variable, source in later.unstashed.items():
                if source is phase:  # if it only passes through, it is stashed at the start
                    stashes[last_use.get(variable, 0)].append((variable, later))
        for position, statement in enumerate(phase.statements):
            for variable in _touched(statement):
                if variable in phase.unstashed and variable not in phase.own:
                    self._unstash(variable, phase)
                if variable not in self._homed:
                    self._homed.add(variable)
                    variable.chips = phase.chips
            action = with_variables(statement, phase.own)
            if isinstance(action, MapLike):
                action = replace(action, is_moved=True)  # its model may be on another stage's chips
            self._program.restate(action, statement.scope)
            for variable, later in stashes[position]:
                self._stash(variable, phase, later)

    def _stash(self, variable: Variable, phase: Phase, later: Phase) -> None:
        distance = self._phases.index(later) - self._phases.index(phase)
        shape = min(distance + 1, self._micro_batches), *variable.shape
        ring = self._program.zeros(f"{variable.name} stash", shape, variable.dtype)
        self._rings[variable, later] = ring
        with self._program.scope(SCOPE):
            self._program.apply(Stash(), ring, phase.tensor(variable))

    def _unstash(self, variable: Variable, phase: Phase) -> None:
        stashed = phase.unstashed[variable].tensor(variable)
        tensor = self._program.clone(f"{variable.name} (unstashed)", stashed)
        phase.own[variable] = tensor.variable
        with self._program.scope(SCOPE):
            self._program.apply(Unstash(), tensor, self._rings[variable, phase])

    def _outgoing(self, number: int) -> list[tuple[Tensor, Tensor]]:
        """Make room for all that a phase passes on, and return each source and destination."""
        phase, copies = self._phases[number], []
        if phase is self._phases[-1]:
            return []
        following = self._phases[number + 1]
        for variable in following.received:
            if variable in phase.unstashed and variable not in phase.own:
                self._unstash(variable, phase)
            source = self._sendable(phase.tensor(variable))
            copies.append((source, self._destination(variable, source, following)))
        return copies

    def _destination(self, variable: Variable, source: Tensor, receiver: Phase) -> Tensor:
        """A new tensor for an activation, on the same tiles of the receiver's chips."""
        program, name = self._program, f"{variable.name} (on IPU {receiver.chips[0]})"
        with program.on(receiver.chips):
            destination = program.tensor(name, variable.shape, variable.dtype)
            destination.variable.is_derived = True
            program.restate(MapLike(destination, source, is_moved=True))
        receiver.own[variable] = destination.variable
        self._keep_between_turns(destination.variable)
        return destination

    def _sendable(self, tensor: Tensor) -> Tensor:
        """A handover reads its sources in every turn, so in training they must always be there."""
        is_streamed = not tensor.variable.is_derived  # since no operation made it
        if self._is_staggered and is_streamed:
            stream, tensor = tensor, self._program.clone(f"{tensor.name} (sent)", tensor)
            self._program.copy(stream, tensor)
        self._keep_between_turns(tensor.variable)
        return tensor

    def _keep_between_turns(self, variable: Variable) -> None:
        if self._is_staggered and variable.values is None:
            variable.values, variable.is_resident = Zeros(variable.shape, variable.dtype), True

    def _hand_over(self, copies: list[tuple[Tensor, Tensor]]) -> None:
        sources, destinations = zip(*copies, strict=True)
        chips = union(*(tensor.variable.chips for tensor in (*sources, *destinations)))
        with self._program.on(chips), self._program.scope(SCOPE):
            self._program.apply(Handover(len(copies)), *destinations, *sources)
