"""The host's part in a program: before it, between its steps, and after it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from tileflow.errors import TileflowError, unknown
from tileflow.graph.programs import Program
from tileflow.graph.statements import HostCall
from tileflow.graph.tensors import Tensor, is_whole
from tileflow.parameters import Range, convert

MOST_HOST_SECONDS = 3600  # for one call


@dataclass(frozen=True)
class Labelled:
    """An array with the labels that `Tensor.labelled` would give it as an output."""

    values: Any
    dims: Sequence[str]
    coords: Mapping[str, Any] = field(default_factory=dict)  # each is (dims, values)
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Preparation:
    """A function that makes some of the tiles' inputs from values that a run may replace."""

    function: Callable[..., Mapping[str, Any]]
    given: Mapping[str, Any]  # its arguments in order, under the names that `plan.run` takes
    made: Mapping[str, str]  # for each array that it returns, by key, the name of the tensor

    def inputs(self, replaced: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors' values, by name, for a run that replaces some of the arguments."""
        arguments = [
            _turned_like(planned, replaced[name]) if name in replaced else planned
            for name, planned in self.given.items()
        ]
        arrays = self.function(*arguments)
        if arrays.keys() != self.made.keys():
            raise TileflowError(
                f"from these values of {' and '.join(self.given)}, the host made {list(arrays)}, "
                f"but the program was planned for {list(self.made)}"
            )
        return {self.made[key]: array for key, array in arrays.items()}


def _turned_like(planned: Any, values: Any) -> Any:
    """Labelled values with their axes in the planned order, if those have the same names."""
    dims = getattr(planned, "dims", ())
    has_same_dims = hasattr(values, "dims") and set(values.dims) == set(dims)
    return values.transpose(*dims) if has_same_dims else values


def inputs_for_tiles(
    inputs: Mapping[str, Any], preparations: Sequence[Preparation], planned: Collection[str]
) -> dict[str, Any]:
    """The new values of the `planned` inputs, from those that a user gave a run.

    What the host makes cannot be given, since only its own function keeps those arrays consistent.
    """
    on_host = [name for each in preparations for name in each.given]
    makers = {name: each for each in preparations for name in each.made.values()}
    known = [*on_host, *(name for name in planned if name not in makers)]
    for name in inputs:
        if name in makers and not makers[name].given:
            raise TileflowError(f"the plan was made for the values of {name!r}: build it again")
        if name in makers:
            sources = " or ".join(makers[name].given)
            raise TileflowError(f"the host makes {name!r} for each run: give {sources} instead")
        if name not in known:
            raise unknown("input", name, known)
    values = dict(inputs)
    for each in preparations:
        if each.given.keys() & inputs.keys():
            values |= each.inputs(inputs)
    return {name: array for name, array in values.items() if name in planned}


@dataclass(frozen=True)
class HostOutput:
    """An output that a function makes after the run."""

    function: Callable[..., Labelled]
    # For each argument: the key of a tensor among the program's outputs, or a host call's name.
    sources: Sequence[str]


class HostedProgram(Program):
    """A program that can also give work to the host."""

    @cached_property
    def preparations(self) -> list[Preparation]:
        """What the host does to a later run's inputs before the tiles get them."""
        return []

    @cached_property
    def host_outputs(self) -> dict[str, HostOutput]:
        """The outputs that the host makes from what the tiles return, by name."""
        return {}

    def prepared_inputs(
        self, function: Callable[..., Mapping[str, Any]], given: Mapping[str, Any]
    ) -> list[Tensor]:
        """Inputs that the host makes from other values, as it fills buckets from a mask.

        `function(*given.values())` returns an array for each input, by name. `plan.run` takes new
        values under the names in `given`, and then calls it again. The inputs themselves cannot be
        replaced. `given` is copied, so that such a run sees the others as they are now.
        """
        for name in given:
            if self.next_name(name) != name:
                raise TileflowError(f"the graph already has something named {name!r}")
        for name in given:
            self._take_name(name)
        given = deepcopy(dict(given))
        tensors = {key: self.input(key, array) for key, array in function(*given.values()).items()}
        made = {key: tensor.name for key, tensor in tensors.items()}
        self.preparations.append(Preparation(function, given, made))
        return list(tensors.values())

    def freeze(self, tensor: Tensor) -> None:
        """Keep `plan.run` from replacing an input, because the program was built for its values."""
        name = self.variable_of(tensor).name
        self.preparations.append(Preparation(dict, {}, {name: name}))

    def on_host(
        self,
        name: str,
        function: Callable[..., tuple[Sequence[Any], Any]],
        reads: Sequence[Tensor],
        writes: Sequence[Tensor],
        *,
        seconds: float = 0,
    ) -> HostCall:
        """Add a step in which the tiles wait while the host reads some tensors and writes others.

        `function(turn, *arrays)` returns a list with an array for each of `writes`, and a *note*,
        which can be anything. It must depend on nothing else, since it may be called again. The
        step takes the time of both transfers, and `seconds` for the function.
        """
        for tensor in *reads, *writes:
            self.variable_of(tensor)
            if not is_whole(tensor) or tensor.shape != tensor.variable.shape:
                raise TileflowError(f"the host takes whole tensors, not a view like {tensor!r}")
        if not writes or len({tensor.variable for tensor in writes}) < len(writes):
            raise TileflowError(f"{name!r} must write some tensors, and each of them once")
        seconds = convert("seconds", seconds, Annotated[float, Range(0, MOST_HOST_SECONDS)])
        for tensor in writes:
            tensor.variable.is_written = True
        call = HostCall(self._take_name(name), function, tuple(reads), tuple(writes), seconds)
        self._add(call)
        return call

    def host_output(
        self, name: str, function: Callable[..., Labelled], *sources: Tensor | HostCall
    ) -> None:
        """An output that the host makes after the run, as it takes blocks out of their buckets.

        The function gets the final values of each tensor, and a list of the notes of each call.
        """
        self._check_output_name(name)
        keys = []
        for number, source in enumerate(sources):
            if isinstance(source, HostCall):
                keys.append(source.name)
            else:
                self.variable_of(source)
                keys.append(f"{name}/{number}")  # no output of the user's has a slash
                self.outputs[keys[-1]] = source
        self.host_outputs[name] = HostOutput(function, keys)

    def _has_output(self, name: str) -> bool:
        return name in self.outputs or name in self.host_outputs


def finished_outputs(
    arrays: Mapping[str, Any], notes: Mapping[str, list[Any]], outputs: Mapping[str, HostOutput]
) -> dict[str, Labelled]:
    """What the host makes of the tiles' outputs and of its own notes, which are by call."""

    def argument(source: str) -> Any:
        return arrays[source] if source in arrays and is_raw(source) else notes.get(source, [])

    return {name: each.function(*map(argument, each.sources)) for name, each in outputs.items()}


def is_raw(key: str) -> bool:
    """Whether one of a program's outputs is only there for the host to make another from."""
    return "/" in key
