"""The builder of a graph: its operations, steps, loops and outputs, in the order written."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tileflow import targets
from tileflow.errors import TileflowError
from tileflow.graph.labels import check_aligned, storable
from tileflow.graph.mappings import Variable
from tileflow.graph.names import Names
from tileflow.graph.operations import Operation
from tileflow.graph.replication import Replicas
from tileflow.graph.statements import Application, MapLike, Repeat, Statement, Stream
from tileflow.graph.steps import ComputeSet, Copy
from tileflow.graph.storage import DefaultChips, Storage, as_values
from tileflow.graph.tensors import Tensor, whole_numbers
from tileflow.parameters import Range, Seed, convert

MAX_TILE_STEPS = 2**26  # compute sets times tiles, since each compute set is planned by itself
MAX_STATEMENTS = 2**20
MAX_REPEATS = 10**9  # of a step, through all the repeats around it; cycles must fit in 63 bits

Exact = Callable[[dict[str, np.ndarray]], ArrayLike]

SETTINGS: dict[str, Any] = {
    "seed": Seed,
    "rounding": Literal["nearest", "stochastic"],
    "overflow": Literal["saturate", "nan"],
    "placement": Literal["kernel", "linear"],
    "parallel": Literal["model", "data", "auto"],
}


class Program(Storage):
    """Everything that a graph is before it is planned. Users build `tileflow.Graph`."""

    def __init__(
        self,
        target: targets.TargetLike = "gc200",
        *,
        seed: int = 0,
        rounding: str = "nearest",
        overflow: str = "saturate",
        placement: str = "kernel",
        parallel: str = "model",
    ) -> None:
        """`seed` seeds the workers, and `rounding` and `overflow` set how they make halves.

        With `placement="linear"`, kernels do not choose where their inputs live. With
        `parallel="data"` they give each chip a part of the batch, and otherwise of the layer.
        With `parallel="auto"`, chips that would slow the program are left idle.
        """
        super().__init__(target if isinstance(target, targets.Target) else targets.target(target))
        given = zip(SETTINGS.items(), (seed, rounding, overflow, placement, parallel), strict=True)
        self.given_settings = {name: convert(name, value, kind) for (name, kind), value in given}
        self.settings = dict(self.given_settings)  # as kernels see them
        if self.settings["parallel"] == "auto":
            self.settings["parallel"] = "model"
        self.statements: list[Statement] = []
        self.operations: list[Statement] = []  # the statements that may decide mappings, in order
        self.outputs: dict[str, Tensor] = {}
        self.exact: dict[str, Exact] = {}
        self.parameters: dict[str, Any] = {}  # what was asked for, kept with the results
        self.choices: dict[str, dict[str, Any]] = {}  # see `record`
        self.advice: list[str] = []  # settings that would use the machine better
        # Says how to make the program fit. `run` asks it only when it refuses a plan.
        self.remedy: Callable[[], str] | None = None
        self.can_recompute_more = False  # `recompute=auto` kept activations that it could drop
        self._samples: int | None = None
        self._memory_proportion: float | None = None
        self._choice_names = Names()
        self._loops = [Repeat(1, self.statements)]  # those that are open, from the outermost
        self._scope = ""
        self._turns_in_use: range | None = None
        self._origin: Statement | None = None
        self._statement_count = self._compute_set_count = 0

    @property
    def seed(self) -> int:
        """Of the workers, and of whatever a kernel draws."""
        return int(self.settings["seed"])

    @property
    def samples(self) -> int | None:
        """How many the whole program handles. If set, its profile has `samples_per_second`."""
        return self._samples

    @samples.setter
    def samples(self, count: int | None) -> None:
        self._samples = convert("samples", count, Annotated[int, Range(1, 2**62)] | None)

    @property
    def memory_proportion(self) -> float | None:
        """The share of a tile that one operation's temporaries may take, if it is limited.

        An operation that cannot keep to it takes the spreading that comes nearest.
        """
        return self._memory_proportion

    @memory_proportion.setter
    def memory_proportion(self, share: float | None) -> None:
        kind = Annotated[float, Range(0, 1)] | None
        self._memory_proportion = convert("memory_proportion", share, kind)

    @property
    def is_in_loop(self) -> bool:
        """Whether what is added now is within a `repeat` or a `repeat_while`."""
        return len(self._loops) > 1

    @property
    def open_block(self) -> list[Statement]:
        """The statements to which the next is added: the innermost open loop's, or the graph's."""
        return self._loops[-1].body

    def statements_so_far(self) -> list[Statement]:
        """Those that lead up to this point. An open loop counts as being in its first turn."""
        return [statement for loop in self._loops for statement in loop.body]

    @contextmanager
    def like(self, statement: Statement, scope: str) -> Iterator[None]:
        """Add the block on an earlier statement's chips, and in a scope within that one's."""
        outer = self._scope, self.chips, self._origin
        self._scope = "/".join(filter(None, [statement.scope, scope]))
        self.chips, self._origin = statement.chips, statement
        try:
            yield
        finally:
            self._scope, self.chips, self._origin = outer

    def replicate(self, count: int, ipus: int) -> None:
        """Write the program for so many `ipus`, and run `count` copies of it on consecutive chips.

        A program with replicas can have operations, copies, streams and fixed loops.
        """
        if self.variables or self.statements:
            raise TileflowError("replicate a graph before anything is added to it")
        ipus = convert("ipus", ipus, Annotated[int, Range(1, self.target.ipus)])
        count = convert("count", count, Annotated[int, Range(1, self.target.ipus // ipus)])
        self.replicas, self.chips = Replicas(count, ipus), tuple(range(ipus))

    @contextmanager
    def captured(self) -> Iterator[list[Statement]]:
        """Record the block into a list, and not into the program. See `restate`."""
        statements: list[Statement] = []
        first = len(self.operations)
        self._loops.append(Repeat(1, statements))
        try:
            yield statements
        finally:
            self._loops.pop()
        del self.operations[first:]
        for variable in self.variables.values():
            if variable.first_use is not None and variable.first_use >= first:
                variable.first_use = None

    def restate(self, action: Application | MapLike | Copy | Stream, scope: str = "") -> None:
        """Add a captured statement's action here, on the chips in use, and in its own scope."""
        outer, self._scope = self._scope, scope
        if isinstance(action, MapLike):
            self._add_operation(action, action.tensor, action.like)
        elif isinstance(action, Application):
            made = [] if action.result is None else [action.result]
            self._add_operation(action, *made, *action.operands)
        else:
            self._add(action)
        self._scope = outer

    @contextmanager
    def during(self, turns: range | None) -> Iterator[None]:
        """Run the block only in some consecutive turns of the innermost loop, as a pipeline does.

        A tensor that passes from one such block to another must be resident.
        """
        outer, self._turns_in_use = self._turns_in_use, turns
        try:
            yield
        finally:
            self._turns_in_use = outer

    def record(self, operation: str, **choices: Any) -> None:
        """Keep what an operation's planner decided, for the summary and the stored result."""
        self.choices[self._choice_names.take(operation)] = choices

    def output(self, name: str, tensor: Tensor, exact: Exact | None = None) -> None:
        """Keep a tensor to the end of the program, and return it under `name`.

        `exact` computes it without the tile's roundings, from a dict of the inputs in float64.
        Only an output that depends on compute sets of your own needs that for `reference`.
        """
        self.variable_of(tensor)
        self._check_output_name(name)
        self.outputs[name] = tensor
        if exact:
            self.exact[name] = exact

    def _check_output_name(self, name: str) -> None:
        if not isinstance(name, str) or self._has_output(name) or not name or "/" in name:
            raise TileflowError(f"an output needs a new name, without a slash, not {name!r}")

    def _has_output(self, name: str) -> bool:
        return name in self.outputs

    def may_place(self, tensor: Tensor) -> bool:
        """Whether a kernel that reads `tensor` is free to choose its mapping."""
        variable = self.variable_of(tensor)
        is_untouched = variable.is_open and variable.first_use is None
        is_whole = tensor.size == variable.size
        return self.settings["placement"] == "kernel" and is_untouched and is_whole

    def map_like(self, tensor: Tensor, like: Tensor) -> None:
        """Give each element the tile, and the order in memory, that it has in another tensor."""
        variable = self.variable_of(tensor)
        self.variable_of(like)
        is_untouched = variable.is_open and variable.first_use is None
        can_wait = is_untouched and tensor.size == variable.size and like.variable is not variable
        if not can_wait or tensor.shape != like.shape:
            super().map_like(tensor, like)
            return
        check_aligned(like, tensor)
        variable.is_derived = True
        self._add_operation(MapLike(tensor, like), tensor, like)

    def apply(self, operation: Operation, *operands: Tensor) -> Any:
        """Record an operation, and return its result. It is spread when the graph is planned."""
        _check_operation(operation)
        variables = [self.variable_of(operand) for operand in operands]
        for place in operation.updated:
            variables[place].is_written = True
        described = operation.result(*operands)
        if described is None:
            self._add_operation(Application(operation, operands, None), *operands)
            return None
        result = self.tensor(described.name, described.shape, described.dtype)
        result.variable.is_derived = result.variable.is_written = True
        self._add_operation(Application(operation, operands, result), result, *operands)
        return result

    @contextmanager
    def compute_set(self, name: str, remedy: str = "") -> Iterator[ComputeSet]:
        """Add a step of vertices. `remedy` is the advice given if it does not fit."""
        step = ComputeSet(name, self.target.total_tiles, remedy)
        try:
            yield step
        finally:
            step.is_open = False
        self._compute_set_count += 1
        if self._compute_set_count * self.target.total_tiles > MAX_TILE_STEPS:
            raise TileflowError(
                f"{self._compute_set_count:,} steps on {self.target.total_tiles:,} tiles are past "
                f"the limit of {MAX_TILE_STEPS:,} steps times tiles; use fewer of either, or "
                "graph.repeat"
            )
        if len(self.chips) < self.target.ipus:
            step.check_chips(self.chips, self.target.tiles)
        for regions, is_written in step.tensor_fields():
            self.variable_of(regions).is_written |= is_written
        self._add(step)

    def copy(
        self, source: Tensor, destination: Tensor, name: str = "", *, method: str = "auto"
    ) -> None:
        """Copy between tensors of one shape and type, wherever they live.

        A destination with one more axis, in front, gets a copy at each of its indices.
        `method="plain"` is Poplar's Copy: always one step, with one exchange.
        """
        method = convert("method", method, Literal["auto", "plain"])
        self.variable_of(source)
        self.variable_of(destination)
        shapes = destination.shape, destination.shape[1:]
        if source.shape not in shapes or source.dtype != destination.dtype:
            raise TileflowError(f"cannot copy {source!r} to {destination!r}")
        destination.variable.is_written = True
        name = name or f"copy {source.name} to {destination.name}"
        self._add(Copy(name, source, destination, is_plain=method == "plain"))

    def stream(self, name: str, batches: Any, *, split: bool = False) -> Tensor:
        """A tensor that the host fills here: with `batches[0]` the first time, and so on.

        `batches` is an array or a list of arrays. It needs an entry for each turn of the innermost
        loop. An outer loop, such as one over epochs, starts again when they run out. Every
        replica gets all of a batch, or with `split` an equal part of its first axis.
        """
        if hasattr(batches, "dims") and batches.dims:
            tensor, (turn, *dims) = self.stream(name, batches.data, split=split), batches.dims
            self.input_dims[tensor.name] = batches.dims
            coords = {key: each for key, each in batches.coords.items() if turn not in each.dims}
            return tensor.labelled(dims, storable(coords))
        batches = as_values(name, batches)
        turns = self._loops[-1].count
        if not batches.shape or batches.shape[0] < turns:
            raise TileflowError(
                f"the stream {name!r} needs a batch along its first axis for each of {turns:,} "
                f"turns, but its shape is {list(batches.shape)}"
            )
        shape = self.replicas.part_shape(name, batches.shape[1:]) if split else batches.shape[1:]
        tensor = self.tensor(name, shape, batches.dtype)
        self.expect(tensor.variable.nbytes)
        tensor.variable.is_written = True
        self._add(Stream(tensor, batches))
        return tensor

    @contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """Run the steps added inside the block `count` times."""
        with self._loop(Repeat(self._turns("a repeat's count", count), [])):
            yield

    @contextmanager
    def repeat_while(self, flag: Tensor, limit: int) -> Iterator[None]:
        """Run the block while a one-element tensor is not zero, and at most `limit` times.

        The flag is read before each turn. A plan counts `limit` turns, and a run those it took.
        """
        self.variable_of(flag)
        if not isinstance(flag, Tensor) or flag.size != 1:
            raise TileflowError(f"a loop's flag must be a tensor of one element, not {flag!r}")
        with self._loop(Repeat(self._turns("a loop's limit", limit), [], flag)):
            yield

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Label the steps added inside the block, in the profile. Scopes nest, joined by `/`."""
        if not isinstance(name, str) or not name:
            raise TileflowError(f"a scope needs a name, not {name!r}")
        outer = self._scope
        self._scope = f"{outer}/{name}" if outer else name
        try:
            yield
        finally:
            self._scope = outer

    @contextmanager
    def on(self, ipus: int | Iterable[int]) -> Iterator[None]:
        """Run the block on these chips alone. The others are free to work at the same time.

        An operand that lives elsewhere is first copied here. A tensor that is changed in place is
        changed where it lives.
        """
        outer, self.chips = self.chips, self._chip_numbers(ipus)
        try:
            yield
        finally:
            self.chips = outer

    def default_to_first_chips(self, count: int) -> None:
        """Keep to the first so many chips wherever the program names none, so far and from here."""
        chips = DefaultChips(range(count))
        for part in self._parts_with_chips():
            if isinstance(part.chips, DefaultChips):
                part.chips = chips

    @property
    def names_chips(self) -> bool:
        """Whether anything has chips or tiles of its own: by `on`, a mapping or a compute set."""
        return (
            any(variable.mapped or variable.placement for variable in self.variables.values())
            or any(isinstance(each.action, ComputeSet) for each in self._all_statements())
            or not all(isinstance(part.chips, DefaultChips) for part in self._parts_with_chips())
        )

    def _parts_with_chips(self) -> list[Storage | Variable | Statement]:
        return [self, *self.variables.values(), *self._all_statements()]

    def _all_statements(self) -> list[Statement]:
        return [each for outer in self.statements_so_far() for each in outer.walk()]

    def _chip_numbers(self, ipus: int | Iterable[int]) -> tuple[int, ...]:
        chips = np.unique(whole_numbers("ipus", [*ipus] if isinstance(ipus, Iterable) else ipus))
        whose = "a replica's" if self.replicas.count > 1 else "the target's"
        if not len(chips) or chips[0] < 0 or chips[-1] >= self.replicas.ipus:
            raise TileflowError(
                f"ipus must be some of {whose} chips, 0 to {self.replicas.ipus - 1}, not "
                f"{chips.tolist()}"
            )
        return tuple(chips.tolist())

    def _turns(self, name: str, count: int) -> int:
        outer_turns = math.prod(loop.count for loop in self._loops)
        most = MAX_REPEATS // max(1, outer_turns)
        return int(convert(name, count, Annotated[int, Range(0, most)]))

    @contextmanager
    def _loop(self, loop: Repeat) -> Iterator[None]:
        self._loops.append(loop)
        try:
            yield
        finally:
            self._loops.pop()
        self._add(loop)

    def _add_operation(self, action: Application | MapLike, *tensors: Tensor) -> None:
        statement = self._add(action)
        for tensor in tensors:
            if tensor.variable.first_use is None:
                tensor.variable.first_use = len(self.operations)
        self.operations.append(statement)

    def _add(self, action: Any) -> Statement:
        self._statement_count += 1
        if self._statement_count > MAX_STATEMENTS:
            raise TileflowError(
                f"the graph is past the limit of {MAX_STATEMENTS:,} operations and steps; use "
                "graph.repeat"
            )
        if self.replicas.count > 1 and not _has_replicas(action):
            raise TileflowError(
                "a program with replicas cannot have compute sets, host calls or conditional loops"
            )
        statement = Statement(action, self._scope, self.chips, self._turns_in_use, self._origin)
        self._loops[-1].body.append(statement)
        return statement


def _has_replicas(action: Any) -> bool:
    is_fixed_loop = isinstance(action, Repeat) and action.flag is None
    return is_fixed_loop or isinstance(action, Application | MapLike | Copy | Stream)


def _check_operation(operation: Operation) -> None:
    if not isinstance(operation, Operation):
        raise TileflowError(f"expected a tileflow.Operation, not {type(operation).__name__}")
    try:
        hash(operation)
    except TypeError as error:
        raise TileflowError(
            f"{type(operation).__name__} must be a frozen dataclass with hashable fields: {error}"
        ) from None
