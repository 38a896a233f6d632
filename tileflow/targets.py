"""Machines, as frozen data."""

import dataclasses
import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np

from tileflow.errors import TileflowError, reading, unknown
from tileflow.links import Links, links_of
from tileflow.markup import table
from tileflow.parameters import Range, convert, read_text

MAX_TILES = 2**20  # over all the chips
WORD_BYTES, VECTOR_BYTES = 4, 8

# A send must find its sender and every listener free, so a schedule is longer than the busiest
# tile's own words. The least slack, and what each fragment adds to it, follow the schedules of long
# transfers in osmarks/ipu-stack. The most is fitted to two exchanges of short runs: an all-to-all
# on a C600 (the same source), and a halo exchange on a GC2 (thorbenlouw/lbm-graphcore).
LEAST_SLACK, MOST_SLACK = 1.05, 1.25
SLACK_CYCLES = 4  # for each fragment, between those limits
LEAST_PAIRED_BYTES = 512  # the shortest message that osmarks/ipu-stack gives a pair of tiles

_BUILT_IN = tomllib.loads(files("tileflow").joinpath("targets.toml").read_text("utf-8"))
_GC200 = {name: value for name, (value, _) in _BUILT_IN["gc200"].items()}

_Cycles = Annotated[int, Range(0, 10**9, "cycles")]
_BytesPerCycle = Annotated[float, Range(0.01, 10**6, "B/cycle")]


@dataclass(frozen=True)
class Target:
    """A machine. Get one from `tileflow.target`, and vary it with `replace`."""

    name: str
    tiles: Annotated[int, Range(1, MAX_TILES)]  # on each IPU
    workers: Literal[6]  # threads on a tile; the codelets are written for six
    generation: Literal[1, 2]  # of the instruction set: Mk1 or Mk2
    clock: Annotated[float, Range(10**3, 10**12, "Hz")]
    tile_memory: Annotated[int, Range(1, 2**40, "B")]
    reserved_memory: Annotated[int, Range(0, 2**40, "B")]  # for vertices' code and the stacks
    max_repeat: Annotated[int, Range(4095, 65535)]  # the largest count of a hardware loop
    flops_per_cycle: Annotated[int, Range(1, 10**6)]  # a tile's peak in half precision
    sync_cycles: _Cycles  # the barrier before each superstep
    exchange_cycles: _Cycles  # fixed cost to a tile of taking part in an exchange
    exchange_bandwidth: _BytesPerCycle  # of one tile, in each direction
    paired_receive: bool  # tiles 2i and 2i + 1 receive the same data at twice that rate
    message_cycles: _Cycles  # the least that each fragment of a message takes
    vertex_cycles: _Cycles  # to start a vertex
    copy_cycles: _Cycles  # fixed cost of a superstep's copies within a tile
    copy_bandwidth: _BytesPerCycle  # of those copies, in whole aligned vectors
    host_bandwidth: Annotated[float, Range(1, 10**15, "B/s")]
    link_bandwidth: Annotated[float, Range(1, 10**15, "B/s")]  # of one IPU-Link, each way
    link_cycles: _Cycles  # fixed cost of an exchange between chips
    link_sync_cycles: _Cycles  # what a barrier across chips adds, beside its hops
    hop_cycles: _Cycles  # for that barrier to cross one link
    topology: Literal["ladder", "torus"]
    ipus: Annotated[int, Range(1, 1024)] = 1
    # For each field: whether it is documented, fitted or assumed, and from what source.
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    _: KW_ONLY
    stack_memory: Annotated[int, Range(0, 2**40, "B")] = _GC200["stack_memory"]  # of the reserve
    # Copies of runs that are aligned only to words, or not even to those.
    word_copy_bandwidth: _BytesPerCycle = _GC200["word_copy_bandwidth"]
    subword_copy_bandwidth: _BytesPerCycle = _GC200["subword_copy_bandwidth"]
    copy_run_cycles: _Cycles = _GC200["copy_run_cycles"]  # for each run of bytes that is copied

    def __post_init__(self) -> None:
        for name, annotation in FIELDS.items():
            value = convert(f"target.{name}", getattr(self, name), annotation)
            object.__setattr__(self, name, value)
        if self.total_tiles > MAX_TILES:
            raise TileflowError(
                f"{self.ipus:,} IPUs of {self.tiles:,} tiles are past the limit of {MAX_TILES:,} "
                "tiles in all; use fewer ipus or tiles"
            )

    def _repr_html_(self) -> str:
        rows = []
        for name in [*FIELDS][1:]:
            value, unit = getattr(self, name), unit_of(name)
            text = f"{value:,.12g}" if type(value) in (int, float) else value
            rows.append((name, f"{text}\xa0{unit}", self.sources.get(name, "")))
        return table(f"Target {self.name}", rows)

    @property
    def total_tiles(self) -> int:
        """Tiles are numbered through all the chips, so tile t is on chip t // `tiles`."""
        return self.ipus * self.tiles

    @property
    def links(self) -> Links:
        """The bundles of links between the chips, and the `loads` that traffic puts on them."""
        return links_of(self.ipus, self.topology)

    def replace(self, **fields: Any) -> "Target":
        """A what-if machine. Values may carry units: `tile_memory="256KiB"`, `clock="2GHz"`."""
        if stray := fields.keys() - FIELDS.keys():
            raise unknown("target field", min(stray), FIELDS)
        sources = {**self.sources, **dict.fromkeys(fields, "assumed: set by the user")}
        return dataclasses.replace(self, **fields, sources=sources)

    def exchange_time(self, nbytes: Any, messages: Any) -> Any:
        """Cycles for a tile to send, or to receive, `nbytes` in so many contiguous fragments.

        A fragment's instructions hide behind its words, so the larger of the two counts.
        """
        busy = np.maximum(nbytes / self.exchange_bandwidth, messages * self.message_cycles)
        slack = np.minimum(messages * SLACK_CYCLES, (MOST_SLACK - 1) * busy)
        scheduled = np.maximum(busy + slack, LEAST_SLACK * busy)
        return (messages > 0) * (self.exchange_cycles + np.rint(scheduled))

    def link_seconds(self, link_bytes: np.ndarray) -> float:
        """How long the busiest link takes over its part of the loads that `links.loads` gives."""
        return float((link_bytes / self.links.width).max(initial=0) / self.link_bandwidth)

    def link_time(self, link_bytes: np.ndarray, rounds: int = 1) -> int:
        """Cycles for the links to carry these loads, with their fixed costs.

        Each further round of a relay is another exchange, after a barrier between neighbours.
        """
        seconds = self.link_seconds(link_bytes)
        further_rounds = (rounds - 1) * (self.link_cycles + self.sync_time(True, chips=2))
        return self.link_cycles + further_rounds + math.ceil(seconds * self.clock) if seconds else 0

    def multicast_time(
        self, payload: np.ndarray, origin: np.ndarray, listener: np.ndarray, nbytes: np.ndarray
    ) -> int:
        """Cycles for the rows of `links.multicast_loads`, relayed or sent directly: the fewer."""
        links = self.links
        direct = self.link_time(links.loads(origin, listener, nbytes))
        relayed = self.link_time(*links.multicast_loads(payload, origin, listener, nbytes))
        return min(direct, relayed)

    def sync_time(self, between_chips: bool, chips: int | None = None) -> int:
        """Cycles for a barrier.

        One between chips goes to the middle of a stretch of so many and back, by default of all.
        """
        hops = 2 * (1 + (chips or self.ipus) // 4)
        return self.sync_cycles + between_chips * (self.link_sync_cycles + hops * self.hop_cycles)

    def copy_time(self, nbytes: Any, runs: Any = 1) -> Any:
        """Cycles for a tile to copy `nbytes` of whole vectors, in so many contiguous runs."""
        return (nbytes > 0) * (self.copy_cycles + self.copy_work(nbytes, runs))

    def copy_work(self, nbytes: Any, runs: Any, word_bytes: Any = 0, subword_bytes: Any = 0) -> Any:
        """The cycles that `nbytes` in so many contiguous runs add to a tile's copies.

        They go in whole vectors, apart from those that can go only in words, or in less.
        """
        streaming = (
            (nbytes - word_bytes - subword_bytes) / self.copy_bandwidth
            + word_bytes / self.word_copy_bandwidth
            + subword_bytes / self.subword_copy_bandwidth
        )
        return runs * self.copy_run_cycles + np.ceil(streaming)


FIELDS = {f.name: f.type for f in dataclasses.fields(Target) if f.name != "sources"}

TargetLike = str | os.PathLike[str] | Mapping[str, Any] | Target


def target(machine: TargetLike = "gc200", /, **fields: Any) -> Target:
    """A built-in machine (gc2, gc200, bow, c600) or one from a TOML file, with `fields` replaced.

    A file, or a mapping, lists the fields that differ from its `base`, which defaults to gc200.
    """
    if isinstance(machine, Mapping):
        changes = _by_field(machine)
        base, sources = str(changes.pop("base", "gc200")), changes.pop("sources", None)
        machine = _built_in(base).replace(**changes)
        if isinstance(sources, Mapping):  # as a stored result has them
            machine = dataclasses.replace(machine, sources=dict(sources))
    elif isinstance(machine, str | os.PathLike):
        path = Path(machine)
        machine = _read(path) if path.suffix.lower() == ".toml" else _built_in(str(machine))
    elif not isinstance(machine, Target):
        raise TileflowError(f"a target is a name, a TOML file or a Target, not {machine!r}")
    return machine.replace(**fields) if fields else machine


def shortfall(machine: Target, nbytes: int) -> str:
    """The remedy if tensors of so many bytes could not fit however well they were spread."""
    if (room := machine.tile_memory - machine.reserved_memory) <= 0:
        return "raise target.tile_memory above target.reserved_memory"
    if (tiles := -(-nbytes // room)) <= machine.total_tiles:
        return ""
    more = "more ipus or tiles, " if tiles <= MAX_TILES else ""
    return (
        f"the tensors alone fill {tiles:,} tiles, so they need at least "
        f"{-(-tiles // machine.tiles):,} IPUs of {machine.tiles:,} tiles; use {more}"
        "smaller tensors or a larger target.tile_memory"
    )


def unit_of(field: str) -> str:
    return next((x.unit for x in get_args(FIELDS.get(field)) if isinstance(x, Range)), "")


def is_built_in(machine: TargetLike) -> bool:
    return isinstance(machine, str) and machine.lower() in _BUILT_IN


def _built_in(name: str) -> Target:
    key = name.strip().lower()
    if key not in _BUILT_IN:
        raise unknown("target", name, [*_BUILT_IN, "a .toml file"])
    own = dict(_BUILT_IN[key])
    entries = _BUILT_IN.get(own.pop("base", None), {}) | own
    values = {field: value for field, (value, _) in entries.items()}
    return Target(key, **values, sources={field: why for field, (_, why) in entries.items()})


def _read(path: Path) -> Target:
    with reading(f"the target {path}"):
        if not (fields := _parsed(read_text(path))):
            raise ValueError("it sets no field")
        return target({"name": path.stem} | _by_field(fields))


def _parsed(text: str) -> dict[str, Any]:
    """tomllib says only where a fault is. Quoting the line shows it, even if it is invisible."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise ValueError(
            f'{error} in {line[:60]!r}; TOML has lines such as tiles = 64 and clock = "2GHz"'
        ) from None


def _by_field(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The keys as fields are spelt. Two that differ only in their spelling are refused."""
    fields: dict[str, Any] = {}
    for key, value in entries.items():
        name = re.sub(r"[-\s]+", "_", str(key).strip().lower())
        if name in fields:
            raise TileflowError(f"the target sets {name} twice")
        fields[name] = value
    return fields
