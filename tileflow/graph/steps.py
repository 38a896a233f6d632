"""The steps that the tiles run: compute sets and copies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tileflow.columns import pick, starts
from tileflow.errors import TileflowError
from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Codelet, Field
from tileflow.graph.tensors import Regions, Tensor, one_region, whole_numbers


@dataclass(frozen=True)
class Batch:
    """Vertices of one codelet, whose fields are Regions with their `first`, tables or columns."""

    codelet: Codelet
    tile: np.ndarray
    fields: dict[str, Any]


@dataclass
class ComputeSet:
    """Vertices that run in one superstep. Each reads the values from before that step."""

    name: str
    tiles: int  # of the machine
    remedy: str = ""  # what to change if this step does not fit
    is_open: bool = True
    _added: dict[Any, list[Batch]] = field(default_factory=dict)

    def add(self, codelet: Codelet, tile: ArrayLike, /, **fields: Any) -> None:
        """Add a vertex on `tile`, or one on each of an array of tiles.

        A field is a Tensor or a plain value, which all the vertices share, or else Regions, a
        `Field.table` or an array, with an entry for each vertex.
        """
        if not self.is_open:
            raise TileflowError(f"add vertices to {self.name!r} inside its `with` block")
        if not isinstance(codelet, Codelet):
            raise TileflowError(f"{codelet!r} is not a codelet")
        tile = tile_numbers(tile, self.tiles)
        written = codelet.writes + codelet.updates
        for name in written + codelet.gathers + codelet.aligned + codelet.any_order:
            if not isinstance(fields.get(name), Tensor | Regions):
                raise TileflowError(f"{codelet.name} needs a tensor for its field {name!r}")
        fields = {
            name: _per_vertex(f"field {name!r} of {codelet.name}", fields[name], len(tile))
            for name in sorted(fields)
        }
        if len(tile):
            kind = codelet, *((name, _kind(value)) for name, value in fields.items())
            self._added.setdefault(kind, []).append(Batch(codelet, tile, fields))

    def tensor_fields(self) -> Iterator[tuple[Regions, bool]]:
        """A sample of the regions of each tensor field, and whether its codelet writes them."""
        for first, *_ in self._added.values():
            written = first.codelet.writes + first.codelet.updates
            for name, value in first.fields.items():
                if isinstance(value, Regions):
                    yield value, name in written

    def check_chips(self, chips: tuple[int, ...], tiles_per_chip: int) -> None:
        """Refuse a vertex whose tile is on none of these chips."""
        for batch in self.batches():
            if len(outside := batch.tile[~np.isin(batch.tile // tiles_per_chip, chips)]):
                raise TileflowError(
                    f"{self.name!r} runs on the chips {list(chips)}, but has a vertex on tile "
                    f"{outside[0]}; tiles are numbered through all the machine's chips"
                )

    def batches(self) -> list[Batch]:
        """The vertices, joined where their codelet and variables agree, in order of tile."""
        batches = []
        for parts in self._added.values():
            tile = np.concatenate([part.tile for part in parts])
            if len(parts) == 1 and (tile[1:] >= tile[:-1]).all():
                batches += parts
                continue
            order = np.argsort(tile, kind="stable")
            fields = {
                name: _join([part.fields[name] for part in parts], order)
                for name in parts[0].fields
            }
            batches.append(Batch(parts[0].codelet, tile[order], fields))
        return batches


@dataclass(frozen=True)
class Copy:
    name: str
    source: Tensor
    destination: Tensor
    is_plain: bool  # it must stay one exchange, even where a rearrangement would be faster


def tile_numbers(tile: ArrayLike, tiles: int) -> np.ndarray:
    tile = whole_numbers("tiles", tile).ravel()
    if len(outside := tile[(tile < 0) | (tile >= tiles)]):
        raise TileflowError(f"there is no tile {outside[0]}: the target has tiles 0 to {tiles - 1}")
    return tile


def _per_vertex(what: str, value: Any, vertices: int) -> Any:
    if isinstance(value, Tensor):
        value = one_region(value)[np.zeros(vertices, np.int64)]
    if isinstance(value, Regions) and value.first is None:
        value = Regions(value.variable, value.index, np.arange(len(value) + 1))
    if isinstance(value, Regions | Field):
        assert value.first is not None
        given = len(value.first) - 1
    else:
        value = np.full(vertices, value) if np.ndim(value) == 0 else np.array(value)
        given = len(value)
    if given != vertices:
        raise TileflowError(f"{what} has {given:,} entries for {vertices:,} vertices")
    return value


def _kind(value: Any) -> Any:
    if isinstance(value, Regions):
        return value.variable, value.index.rank
    return id(value.data) if isinstance(value, Field) else (value.dtype, value.shape[1:])


def _join(parts: list[Any], order: np.ndarray) -> Any:
    """One field from those of several batches, with the vertices put in `order`."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[order]
    counts = np.concatenate([np.diff(part.first) for part in parts])
    (_, rows), first = pick(counts, order), starts(counts[order])
    if isinstance(parts[0], Regions):
        return Regions(parts[0].variable, Boxes.concatenate([p.index for p in parts])[rows], first)
    offset = np.concatenate([part.offset for part in parts])
    shape = np.concatenate([part.shape for part in parts])
    return Field(parts[0].data, offset[rows], shape[rows], first)
