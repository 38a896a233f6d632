"""Codelets in their batched form: one call handles many vertices, given as columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tileflow.columns import starts
from tileflow.errors import CodeletError, TileflowError
from tileflow.targets import Target

Names = str | Sequence[str]


class Field(NamedTuple):
    """The regions that a batch of vertices see through one field. Each is contiguous in `data`."""

    data: np.ndarray  # flat; empty while a tensor's field is being costed
    offset: np.ndarray  # [regions]
    shape: np.ndarray  # [regions, rank]
    first: np.ndarray  # [vertices + 1]: each vertex's first region

    @staticmethod
    def table(data: np.ndarray, size: ArrayLike, offset: ArrayLike | None = None) -> "Field":
        """Constant meta-info or worklists: vertex `k` gets `size[k]` items of `data`.

        They follow one another unless `offset` says where each begins. Unlike a tensor's values,
        a table is known to the cost function. It stays in its tile's memory for the whole program.
        """
        size = np.asarray(size, np.int64)
        offset = starts(size)[:-1] if offset is None else np.asarray(offset, np.int64)
        return Field(data, offset, size[:, None], np.arange(len(size) + 1))

    @property
    def raw(self) -> "Field":
        """The field for compiled code, which takes halves as their uint16 bits."""
        halves = self.data.dtype == np.float16
        return self._replace(data=self.data.view(np.uint16)) if halves else self

    def sizes(self) -> np.ndarray:
        """The elements that each vertex has, over all its regions."""
        return np.diff(starts(self.shape.prod(axis=1))[self.first])

    def arrays(self, vertex: int) -> list[np.ndarray]:
        """One vertex's regions, as views of its tile's memory."""
        regions = slice(self.first[vertex], self.first[vertex + 1])
        places = zip(self.offset[regions].tolist(), self.shape[regions].tolist(), strict=True)
        return [self.data[at : at + math.prod(shape)].reshape(shape) for at, shape in places]


@dataclass(frozen=True)
class Vertices:
    """What a codelet is called with. `vertices[name]` is a Field, or a column of plain values."""

    target: Target
    tile: np.ndarray  # ascending
    fields: Mapping[str, Any]
    # The rest exists only at run time.
    workers: np.ndarray = field(default_factory=lambda: np.empty(0))  # see `tileflow.numerics`
    worker: np.ndarray = field(default_factory=lambda: np.empty(0))  # each vertex's first, in those
    step: str = ""
    iteration: int = 0  # how often this step has run before

    def __len__(self) -> int:
        return len(self.tile)

    def __getitem__(self, name: str) -> Any:
        """One field of all these vertices."""
        return self.fields[name]


@dataclass(frozen=True)
class Cost:
    """What vertices cost. Apart from `slots`, each entry is a column or one value for all."""

    # Issue slots: [vertices] if each runs on one worker, else [vertices, launches, 6 workers].
    slots: ArrayLike
    supervisor_cycles: ArrayLike = 0
    busy_workers: ArrayLike | None = None  # those with real work; by default, all that it runs on
    flops: ArrayLike = 0
    state_bytes: ArrayLike | None = None  # by default, 4 for each field
    scratch_bytes: ArrayLike = 0  # needed while the step runs
    counted: bool = False  # the slots are counted from instructions, not estimated
    known: bool = True  # or else only a run can tell the slots
    # Numbers by name, such as spilled blocks, that the profile adds up over a step's vertices.
    counters: Mapping[str, ArrayLike] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Codelet:
    """A kind of vertex. It only reads the tensor fields that `writes` and `updates` do not name."""

    name: str
    compute: Callable[[Vertices], Cost | None]  # a cost that it measured replaces the plan's slots
    cost: Callable[[Vertices], Cost]
    writes: tuple[str, ...] = ()  # every element is overwritten
    updates: tuple[str, ...] = ()  # read, then written in place
    # Fields whose regions must lie side by side on the tile, which costs a copy of local ones too.
    gathers: tuple[str, ...] = ()
    # Fields that must be one run that begins at a multiple of 8 bytes, and are copied if not.
    aligned: tuple[str, ...] = field(default=(), kw_only=True)
    # Fields that are priced as if the codelet took their elements in the order that they lie in.
    any_order: tuple[str, ...] = field(default=(), kw_only=True)
    # The same arithmetic in plain NumPy. It is the specification that tests hold `compute` to, and
    # a run never calls it. A codelet whose `compute` is already that plain names it here too.
    reference: Callable[[Vertices], Cost | None] | None = field(default=None, kw_only=True)
    # The function of one vertex's arrays, if `@codelet` made this from one.
    function: Callable[..., Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for role in "writes", "updates", "gathers", "aligned", "any_order":
            object.__setattr__(self, role, as_names(getattr(self, role)))


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def failure(error: Exception, codelet: str, vertices: Vertices, k: int | None = None) -> Exception:
    """Of vertex `k`, or of any. It keeps the traceback, so that a debugger lands in the codelet."""
    first, last = vertices.tile[[0, -1] if k is None else [k, k]]
    where = f"tile {first}" if first == last else f"tiles {first} to {last}"
    if vertices.iteration:
        where += f" in iteration {vertices.iteration}"
    words = str(error) if isinstance(error, TileflowError) else repr(error)
    message = f"codelet {codelet!r} failed in step {vertices.step!r} on {where}: {words}"
    return CodeletError(message).with_traceback(error.__traceback__)


def frozen(value: Any) -> Any:
    """A read-only view of an array or a Field.

    Dask's arrays may or may not be writeable, and Numba would compile once for each mixture.
    """
    if isinstance(value, Field):
        return Field(*map(frozen, value))
    view = value.view()
    view.flags.writeable = False
    return view
