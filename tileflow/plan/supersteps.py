"""Supersteps as plain data: each is an exchange, followed by calls of codelets.

All that is here is in the tile numbers of a site, and knows nothing of where in a program it runs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Codelet, Cost
from tileflow.graph.layouts import Layout
from tileflow.targets import Target

T = TypeVar("T")


@dataclass(eq=False)
class Buffer:
    """A flat array spread over the tiles: a variable's storage, or a field's landing buffer."""

    key: int  # its place among its routine's buffers
    name: str
    dtype: np.dtype
    nbytes: np.ndarray  # [tiles]: what it takes on the emulated machine
    # [tiles + 1]: the address at which each tile's part begins. A landing buffer that is only read
    # has no addresses: each task lays out one copy of every region that its tiles want.
    bounds: np.ndarray | None
    layout: Layout | None = None  # of a variable's storage
    shape: tuple[int, ...] = ()  # likewise
    first: int = 0  # the first of its routine's supersteps that uses it
    last: int = 0
    kept: bool = False  # it outlasts `last`, for the next turn of one of the routine's loops


@dataclass(frozen=True)
class Shipping:
    """What pricing needs to know of a transfer, and a run does not. See `messages.py`."""

    parcel: np.ndarray  # [regions]: a label that the regions of one parcel share
    # [pieces]: where each begins at its two ends, in addresses that are aligned as the tiles' are.
    read_at: np.ndarray
    write_at: np.ndarray
    is_padded: bool  # its runs count as aligned, as those of an operation's own tensors do
    is_to_landing: bool = False  # and not to a variable's homes
    any_order: bool = False  # the receiver takes the elements in the order of their source


@dataclass(frozen=True)
class Transfer:
    """Regions brought from one buffer to another. Each is described once, whoever receives it."""

    source: Buffer
    destination: Buffer
    # The pieces of the regions, in order of region.
    region: np.ndarray
    sender: np.ndarray
    read: Boxes
    write: Boxes  # relative to its region's start, if the destination has no addresses
    # The deliveries, each distinct, in order of receiver and then of region.
    receiver: np.ndarray
    wanted: np.ndarray  # which region
    in_place: np.ndarray  # the tile can use the region where it is, so this one costs nothing
    shipping: Shipping

    @property
    def regions(self) -> int:
        return int(self.wanted.max(initial=-1)) + 1


@dataclass(frozen=True)
class Operand:
    """Where a field's regions lie when the codelet is called."""

    buffer: Buffer
    offset: np.ndarray  # an address, or the region's number if the buffer has no addresses
    shape: np.ndarray
    first: np.ndarray
    written: bool


@dataclass(frozen=True)
class Call:
    """The vertices of one codelet in a superstep."""

    codelet: Codelet
    tile: np.ndarray  # of each vertex, ascending
    worker: np.ndarray  # the first that it runs on
    fields: dict[str, Any]  # Operands, tables and columns
    cost: Cost


class Measured(NamedTuple):
    """What a call's vertices on some tiles cost as they ran, from an iteration until it changed."""

    iteration: int
    call: int  # its place in its superstep
    tiles: tuple[int, int]  # the first and the last
    cost: Cost


@dataclass(eq=False)
class Superstep:
    name: str
    target: Target  # the site's chips, as a machine of their own
    remedy: str = ""
    transfers: list[Transfer] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    # A step with the host does nothing else. The host reads some buffers, and then fills others.
    to_host: list[Buffer] = field(default_factory=list)
    from_host: list[Buffer] = field(default_factory=list)
    host_seconds: float = 0  # of its own work between the two
    may_relay: bool = False  # its multicasts, from chip to chip
    first_slice: "Superstep | None" = None  # whose code it shares, if it is a later slice
    _remembered: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def host_bytes(self) -> np.ndarray:
        """What each tile sends to the host and gets from it."""
        nothing = np.zeros(self.target.total_tiles, np.int64)
        return sum((buffer.nbytes for buffer in (*self.to_host, *self.from_host)), nothing)

    def buffer_keys(self) -> set[int]:
        """The buffers that it reads or writes."""
        buffers = [*self.to_host, *self.from_host]
        for transfer in self.transfers:
            buffers += [transfer.source, transfer.destination]
        for call in self.calls:
            buffers += [each.buffer for each in call.fields.values() if isinstance(each, Operand)]
        return {buffer.key for buffer in buffers}


def remembered(function: Callable[[Superstep], T]) -> Callable[[Superstep], T]:
    """Work out a function of a superstep only once, however many steps share that superstep."""

    @wraps(function)
    def lookup(step: Superstep) -> T:
        if function.__name__ not in step._remembered:
            step._remembered[function.__name__] = function(step)
        value: T = step._remembered[function.__name__]
        return value

    return lookup
