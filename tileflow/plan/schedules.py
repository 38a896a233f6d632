"""A whole program as plain data: its steps in order, and the memory that they use."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tileflow.columns import starts
from tileflow.graph.layouts import Layout, Placement, Site
from tileflow.graph.operations import Foresight
from tileflow.graph.tensors import Tensor
from tileflow.plan.compute import ComputeLoad
from tileflow.plan.doubts import Doubts
from tileflow.plan.loops import Loop
from tileflow.plan.supersteps import Buffer, Call, Superstep
from tileflow.targets import Target

COMPUTE_SET = "compute set"  # the operation of a step whose vertices the user added directly


@dataclass(eq=False)
class Allocation:
    """Memory that the program holds for a while: a tensor, or a landing buffer."""

    number: int
    name: str
    dtype: np.dtype
    nbytes: np.ndarray  # on each tile of its site
    site: Site
    first: int  # the first step in which it is live
    last: int
    kept: bool = False  # it outlasts `last`: as an output, or for the next turn of a loop
    is_tensor: bool = False
    placement: Placement | None = None  # of a tensor that is not one operation's own
    host_bytes: int = 0  # that it takes in a run, unless each task lays it out for itself

    def on_machine(self, target: Target) -> Buffer:
        """One that has a placement, as a buffer, in the machine's tile numbers."""
        assert self.placement is not None
        nbytes = self.site.on_machine(self.nbytes, target.ipus)
        bounds = starts(nbytes // self.dtype.itemsize)
        return Buffer(self.number, self.name, self.dtype, nbytes, bounds, self.placement.on_machine)


@dataclass(frozen=True)
class Step:
    """A superstep at one place in the program. Equal operations share their supersteps."""

    superstep: Superstep
    site: Site
    allocations: Sequence[Allocation]  # for each buffer of the superstep's routine
    name: str
    scope: str = ""
    operation: str = ""
    batches: Any = None  # that the host streams
    host_function: Callable[..., Any] | None = None  # or else what it calls to fill its buffers
    link_sharers: Site | None = None  # see `prices.movement`

    @property
    def calls(self) -> list[Call]:
        return self.superstep.calls


@dataclass(frozen=True)
class Input:
    allocation: Allocation
    name: str  # by which a run can give it other values
    shape: tuple[int, ...]  # of those values
    values: Any
    start: int = 0  # the index in `values` of its first element, if it holds only a stretch of them

    def on_machine(self, target: Target) -> Buffer:
        """Its buffer, with a layout that indexes `values`, of which each replica may hold all."""
        buffer = self.allocation.on_machine(target)
        assert buffer.layout is not None
        size, index = math.prod(self.shape), buffer.layout.index
        if size != buffer.layout.size:
            buffer.layout = Layout(buffer.layout.tile, index.at(self.start + index.offset % size))
        return buffer


@dataclass(frozen=True)
class Output:
    allocation: Allocation
    tensor: Tensor


@dataclass(frozen=True)
class Probe:
    """A place in the program at which a run reports, each time that it passes."""

    after: int | Loop  # a step, or one of the very loops of the schedule's order
    last_step: int  # of that
    output: Output | None  # a tensor whose values it reports there


@dataclass(frozen=True)
class Foreseeable:
    """One use of an operation whose time depends on the values of its operands."""

    foresee: Callable[..., Foresight | None]
    inputs: Sequence[str | None]  # the name of each operand that is a whole input
    steps: range
    loop: Loop  # of one turn, which holds those steps in the schedule's order


@dataclass(frozen=True)
class Foreseen:
    """What those operations expect of a run."""

    order: Loop  # with fixed loops in the place of theirs
    # By step: its runs in one use of its operation, and a function that gives the load of each.
    loads: Mapping[int, tuple[int, Callable[[], Iterator[ComputeLoad]]]]


@dataclass(frozen=True)
class Schedule:
    target: Target
    settings: dict[str, Any]
    allocations: list[Allocation]
    steps: list[Step]
    order: Loop
    inputs: list[Input]
    outputs: dict[str, Output]
    streams: dict[str, int]  # the step that fills each
    doubts: Doubts
    foreseeable: list[Foreseeable] = field(default_factory=list)
    foreseen: Foreseen | None = None  # see `with_foresight`
    samples: int | None = None  # that the whole program handles

    @property
    def expected_order(self) -> Loop:
        return self.foreseen.order if self.foreseen else self.order

    @property
    def expected_counts(self) -> np.ndarray:
        """How often each step runs, if operations do as they foresee and all else at its most."""
        return self.expected_order.counts(len(self.steps))

    @property
    def counts(self) -> np.ndarray:
        """How often each step runs, at most."""
        return self.order.counts(len(self.steps))

    @property
    def output_bytes(self) -> int:
        tensors = (output.tensor for output in self.outputs.values())
        return sum(tensor.size * tensor.dtype.itemsize for tensor in tensors)

    @property
    def given_values(self) -> dict[str, Any]:
        """Those of its inputs and streams, by name."""
        streams = {name: self.steps[step].batches for name, step in self.streams.items()}
        return {each.name: each.values for each in self.inputs} | streams

    def with_values(self, values: dict[str, Any]) -> "Schedule":
        """The same schedule, with other values for some of its inputs and streams."""
        inputs = [replace(each, values=values.get(each.name, each.values)) for each in self.inputs]
        steps = list(self.steps)
        for name in values.keys() & self.streams.keys():
            steps[self.streams[name]] = replace(steps[self.streams[name]], batches=values[name])
        return replace(self, inputs=inputs, steps=steps, foreseen=None)
