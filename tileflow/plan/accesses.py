"""Where the regions of a vertex's field lie, and whether the vertex can use them there.

A vertex uses a region *in place* if it lies contiguously on the vertex's own tile. Any other region
goes through a *landing buffer*: it is brought in before the compute set, and if it is written, sent
home in a superstep after it. So does all of a field that its codelet needs `aligned`, unless its
regions follow one another in place from an aligned address.
"""

from dataclasses import dataclass

import numpy as np

from tileflow.columns import starts, total
from tileflow.errors import TileflowError
from tileflow.graph.boxes import Boxes
from tileflow.graph.layouts import Finder
from tileflow.graph.mappings import Variable
from tileflow.graph.overlaps import Overlap, clash, overlap
from tileflow.graph.steps import Batch
from tileflow.targets import VECTOR_BYTES

NOWHERE = -1  # in place of a tile, for a region that is contiguous on none


@dataclass
class Access:
    """One tensor field of a batch of vertices. Columns have a row for each region of the field."""

    batch: Batch
    name: str
    vertex: np.ndarray  # that the region belongs to, numbered through the compute set
    tile: np.ndarray  # of that vertex
    region: np.ndarray  # its number among the field's distinct regions
    example: np.ndarray  # [distinct regions]: a row that has each
    pieces: Overlap  # the distinct regions, cut by the variable's homes
    holder: np.ndarray  # [pieces]: the tile of each piece's home
    address: np.ndarray  # where it begins, if it is in place
    in_place: np.ndarray

    @property
    def variable(self) -> Variable:
        variable: Variable = self.batch.fields[self.name].variable
        return variable

    @property
    def index(self) -> Boxes:
        index: Boxes = self.batch.fields[self.name].index
        return index

    @property
    def reads(self) -> bool:
        return self.name not in self.batch.codelet.writes

    @property
    def writes(self) -> bool:
        return self.name in self.batch.codelet.writes + self.batch.codelet.updates

    @property
    def first_row(self) -> np.ndarray:
        """For each region, the row of the first region of its vertex."""
        first = self.batch.fields[self.name].first
        return np.repeat(first[:-1], np.diff(first))

    def place_in_field(self, sizes: np.ndarray) -> np.ndarray:
        """Where each region begins, if those of a vertex follow one another with these sizes."""
        place = starts(sizes)
        return np.asarray(place[:-1] - place[self.first_row])

    def who(self, row: int) -> str:
        return describe_vertex(self.vertex[row], self.batch.codelet.name, self.tile[row], self.name)


def describe_vertex(vertex: int, codelet: str, tile: int, field: str) -> str:
    return f"vertex {vertex} ({codelet} on tile {tile}, field {field!r})"


def locate(batch: Batch, name: str, first_vertex: int, finder: Finder) -> Access:
    """Find a field's regions in the layout of its variable."""
    regions = batch.fields[name]
    counts = np.diff(regions.first)
    vertex = np.repeat(np.arange(len(counts)), counts)
    tile = batch.tile[vertex]
    offset = regions.index.offset
    if (offset[1:] > offset[:-1]).all():  # so they are distinct, and in the order of `distinct`
        example = region = np.arange(len(offset))
        pieces = finder.find(regions.index)
    else:
        example, region = regions.index.distinct()
        pieces = finder.find(regions.index[example])
    holder = finder.layout.tile[pieces.b]

    home_tile, address = _contiguous_homes(pieces, holder, len(example))
    in_place = (home_tile[region] == tile) | (regions.index.size == 0)
    in_place &= name not in batch.codelet.gathers
    return Access(
        batch=batch,
        name=name,
        vertex=first_vertex + vertex,
        tile=tile,
        region=region,
        example=example,
        pieces=pieces,
        holder=holder,
        address=address[region],
        in_place=in_place,
    )


def _contiguous_homes(
    pieces: Overlap, holder: np.ndarray, regions: int
) -> tuple[np.ndarray, np.ndarray]:
    """The tile on which each region is contiguous, or NOWHERE, and its address there.

    It is contiguous if its pieces are all on one tile, and keep their places up to one shift.
    """
    shift = pieces.at_b.offset - pieces.at_a.offset
    address, tile = np.zeros((2, regions), np.int64)
    address[pieces.a], tile[pieces.a] = shift, holder  # as one of the region's pieces has them
    other_strides = (pieces.at_a.strides != pieces.at_b.strides) & (pieces.at_a.shape > 1)
    disagrees = (shift != address[pieces.a]) | (holder != tile[pieces.a])
    tile[pieces.a[other_strides.any(axis=1) | disagrees]] = NOWHERE
    return tile, address


def require_one_run(access: Access, tile_start: np.ndarray | None) -> None:
    """Take a vertex's regions out of place, unless together they are one aligned run.

    `tile_start` has each tile's first address in the variable, or is None if that is padded.
    """
    size, first_row = access.index.size, access.first_row
    start = access.address - access.place_in_field(size)  # of the run that each region implies
    is_apart = ~access.in_place | (start != start[first_row])
    if tile_start is not None:
        start_bytes = (start - tile_start[access.tile]) * access.variable.dtype.itemsize
        is_apart |= start_bytes % VECTOR_BYTES != 0
    is_broken = total(first_row, is_apart & (size > 0), len(size))[first_row] > 0
    access.in_place &= ~is_broken | (size == 0)


def separate_writers(step: str, accesses: list[Access]) -> None:
    """Make sure that every vertex sees one variable's values from before the compute set.

    Two vertices must not write one element. A vertex that reads what another writes needs a copy
    of the old value, so that region is no longer in place.
    """
    writers = [access for access in accesses if access.writes]
    if not writers:
        return
    written = Boxes.concatenate([writer.index for writer in writers])
    if not _lie_one_after_another(writers):
        _refuse_clash(step, writers, written)
    writing_vertex = np.concatenate([writer.vertex for writer in writers])
    for reader in accesses:
        if not reader.writes:
            rows = np.flatnonzero(reader.in_place)
            regions = reader.index[rows]
            shared = overlap(regions, regions, written, written)
            is_another_vertex = reader.vertex[rows[shared.a]] != writing_vertex[shared.b]
            reader.in_place[rows[shared.a[is_another_vertex]]] = False


def _lie_one_after_another(writers: list[Access]) -> bool:
    """Whether they are one field, in place at rising addresses. That spares looking for a clash."""
    writer, *others = writers
    ends = writer.address + writer.index.size
    return not others and bool(writer.in_place.all() and (writer.address[1:] >= ends[:-1]).all())


def _refuse_clash(step: str, writers: list[Access], written: Boxes) -> None:
    if found := clash(written):
        *culprits, element = found
        rows = [(writer, row) for writer in writers for row in range(len(writer.index))]
        first, second = (writer.who(row) for writer, row in (rows[k] for k in culprits))
        name = writers[0].variable.element(element)
        raise TileflowError(f"in compute set {step!r}, {first} and {second} both write {name}")
