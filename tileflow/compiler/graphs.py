"""A program with its compiler, which places operations as soon as anyone asks about mappings."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tileflow.columns import ceil_div
from tileflow.compiler.attempts import Attempt
from tileflow.compiler.checks import checked_candidates
from tileflow.compiler.chip_counts import ChipSearch, Contender
from tileflow.compiler.chooser import Budget, pick
from tileflow.compiler.fitting import Compiler, first_aim
from tileflow.graph.candidates import Candidates, Choice
from tileflow.graph.host_work import HostedProgram
from tileflow.graph.labels import resolved
from tileflow.graph.mappings import Variable
from tileflow.graph.names import Names
from tileflow.graph.statements import Statement
from tileflow.graph.tensors import Tensor
from tileflow.targets import Target

SPENT_STATE_SHARE = 64  # earlier steps' vertex state is taken to fill one part in so many of a tile


class CompiledProgram(HostedProgram):
    _spent: frozenset[str] = frozenset()  # see `keep_only`
    _has_its_chips = False  # `parallel="auto"` has chosen how many to use
    _winner: Attempt | None = None  # of that choice; while it is held, its steps are remembered

    @cached_property
    def _compiler(self) -> Compiler:
        return Compiler(self)

    def compile(self) -> Attempt:
        """Place every operation, for good, and return the schedule. `plan` calls this."""
        is_choice_open = self.given_settings["parallel"] == "auto" and not self._has_its_chips
        if is_choice_open and self.target.ipus > 1:
            self._fastest(ChipSearch(self.target, [self._contender], self.names_chips))
        compiled, self._winner = self._compiler.plan(), None
        outputs = compiled.schedule.outputs
        for name, output in outputs.items():
            outputs[name] = replace(output, tensor=_detached(output.tensor))
        return compiled

    @classmethod
    def fastest_of(cls, target: Target, builders: Sequence[Callable[[int], Self]]) -> Self:
        """`parallel="auto"` for a program that can be written afresh for each count of chips.

        Each builder writes it in its own way, for the first so many chips of the target.
        """

        def planner(build: Callable[[int], Self]) -> Callable[[int], Contender[Self]]:
            return lambda count: build(count)._contender(count)

        return cls._fastest(ChipSearch(target, [planner(build) for build in builders]))

    def _contender(self, count: int) -> Contender[Self]:
        self.default_to_first_chips(count)
        return Contender.of(self, count, self._compiler.try_plan())

    @classmethod
    def _fastest(cls, search: ChipSearch[Self]) -> Self:
        """The program that wins a search, which keeps its count of chips from now on."""
        best = search.best()
        program = best.program
        program.default_to_first_chips(best.count)
        program._has_its_chips, program._winner = True, best.attempt
        return program

    def choose(self, candidates: Candidates, nbytes: float) -> Choice:
        """Pick a spreading now, within so many bytes of a tile, as for an operation.

        This is for a choice that several operations must share, or that decides a tensor's shape.
        """
        checked = checked_candidates(candidates, "graph.choose")
        assert checked is not None
        budget = Budget(nbytes, first_aim(self))
        return pick(checked, self.target, budget).choice(self.target)

    def cycles_alone(self, statements: Sequence[Statement]) -> np.ndarray:
        """About the cycles of each of some captured statements, if memory were no concern."""
        return self._compiler.cycles_alone(statements)

    def settle(self, variable: Variable) -> None:
        """Make a variable's mapping final, by placing operations up to the one that decides it."""
        if variable.first_use is not None and not variable.mapped:
            self._compiler.settle(variable.first_use + 1)
        if variable.placement is None:
            super().settle(variable)

    # Operations need none of what follows. It serves planners that emit their own steps at once.

    def keep_only(self, *tensors: Tensor) -> None:
        """Tell `free_bytes` that of the tensors so far, later steps use only inputs and these."""
        made = {name for name, variable in self.variables.items() if variable.values is None}
        self._spent = frozenset(made - {self.variable_of(tensor).name for tensor in tensors})
        for tensor in tensors:
            if tensor.variable.first_use is None and tensor.variable.placement is None:
                self.settle(tensor.variable)  # so that it is counted

    def free_bytes(self, *tensors: Tensor) -> np.ndarray:
        """Each tile's room if these tensors, every input, and all else mapped so far are live."""
        given = {self.variable_of(tensor) for tensor in tensors}
        self._compiler.settle(len(self.operations))
        target, tiles = self.target, self.target.total_tiles
        free = np.full(tiles, target.tile_memory - target.reserved_memory)
        if self._spent:
            free -= target.tile_memory // SPENT_STATE_SHARE
        for variable in self.variables.values():
            if variable in given or (variable.placement and variable.name not in self._spent):
                free -= variable.layout.nbytes(tiles, variable.dtype.itemsize)
            elif variable.values is not None:  # its place is still open, so take an even share
                free -= ceil_div(variable.nbytes, tiles)
        return free

    def trial(self, *tensors: Tensor) -> tuple[Self, list[Tensor]]:
        """A graph without steps, for planning alternatives, and these tensors as its inputs."""
        self._compiler.settle(len(self.operations))
        trial = type(self)(self.target, **self.settings)
        trial.chips, trial.input_bytes, trial._spent = self.chips, self.input_bytes, self._spent
        trial.memory_proportion = self.memory_proportion
        trial._names = Names(self.variables)
        for name, variable in self.variables.items():
            trial.variables[name] = twin = copy(variable)
            twin.graph, twin.mapped, twin.first_use = trial, list(variable.mapped), None
        twins = [replace(x, variable=trial.variables[self.variable_of(x).name]) for x in tensors]
        for twin_tensor in twins:
            twin_tensor.variable.values = ()
        return trial, twins


def _detached(tensor: Tensor) -> Tensor:
    """An output that no longer refers to its graph, so that a plan holds only what it needs."""
    variable = Variable(tensor.name, tensor.variable.shape, tensor.dtype)
    return replace(tensor, variable=variable, coords=resolved(tensor.coords))
