"""The three kinds of transfer: a copy, the fetch of a field, and the write back of one."""

from dataclasses import dataclass

import numpy as np

from tileflow.columns import distinct, starts, total
from tileflow.graph.overlaps import Overlap, overlap
from tileflow.plan.accesses import Access
from tileflow.plan.supersteps import Buffer, Shipping, Transfer
from tileflow.targets import VECTOR_BYTES


@dataclass(frozen=True)
class Wants:
    """The distinct regions of a field that each tile wants. Vertices on one tile share them."""

    receiver: np.ndarray
    region: np.ndarray
    size: np.ndarray  # in elements
    in_place: np.ndarray  # it is so for all the vertices that share the row

    @staticmethod
    def of(access: Access) -> "Wants":
        rows, want = distinct(access.tile, access.region)
        in_place = total(want, ~access.in_place, len(rows)) == 0
        return Wants(access.tile[rows], access.region[rows], access.index.size[rows], in_place)


@dataclass(frozen=True)
class _Parts:
    """Contiguous parts of the buffer that a transfer into a variable's homes reads."""

    buffer: Buffer
    tile: np.ndarray
    base: np.ndarray  # an address at or before the part, which is aligned on its tile
    in_place: np.ndarray  # the part is already where it is to go


def fetch(
    access: Access, wants: Wants, storage: Buffer, landing: Buffer, is_padded: bool
) -> Transfer:
    """The transfer that brings a field's regions to its landing buffer."""
    pieces, row = access.pieces, access.example
    in_landing = pieces.at_a
    if access.writes:  # such regions are distinct, so each has an address in the landing buffer
        in_landing = in_landing.at(in_landing.offset + starts(access.index.size)[row[pieces.a]])

    # A region that several vertices share is a parcel. The others of a vertex make one together.
    is_shared = np.bincount(access.region)[access.region] > 1
    parcel = np.where(is_shared, len(access.region) + access.region, access.first_row)
    place_in_parcel = access.place_in_field(access.index.size * ~(is_shared | access.in_place))
    place_in_parcel[is_shared] = 0
    any_order = access.name in access.batch.codelet.any_order
    assert storage.bounds is not None
    shipping = Shipping(
        parcel=parcel[row],
        read_at=_aligned(pieces.at_b.offset, storage.bounds[access.holder]),
        write_at=pieces.at_a.offset + place_in_parcel[row[pieces.a]],
        is_padded=is_padded or any_order,
        is_to_landing=True,
        any_order=any_order,
    )
    return Transfer(
        source=storage,
        destination=landing,
        region=pieces.a,
        sender=access.holder,
        read=pieces.at_b,
        write=in_landing,
        receiver=wants.receiver,
        wanted=wants.region,
        in_place=wants.in_place,
        shipping=shipping,
    )


def write_back(access: Access, landing: Buffer, storage: Buffer, is_padded: bool) -> Transfer:
    """The transfer that takes a field's regions from its landing buffer to their homes."""
    address, row = starts(access.index.size), access.example[access.pieces.a]
    in_landing = access.pieces.at_a.at(access.pieces.at_a.offset + address[row])
    parts = _Parts(landing, access.tile, address[access.first_row], access.in_place)
    pieces = Overlap(row, access.pieces.b, in_landing, access.pieces.at_b)
    return _into_homes(parts, storage, pieces, np.zeros_like(row), is_padded)


def copy_transfer(
    source: Buffer, read: Overlap, destination: Buffer, written: Overlap, is_padded: bool
) -> Transfer:
    """A copy, from its two sides as `Layout.find` cuts them. It may write the source many times."""
    assert source.layout is not None and source.bounds is not None
    # Both sides are cut by their homes, so what they share goes from one home to another.
    shared = overlap(read.at_a, read.at_b, written.at_a, written.at_b)
    pieces = shared._replace(a=read.b[shared.a], b=written.b[shared.b])
    tile = source.layout.tile
    homes = _Parts(source, tile, source.bounds[tile], in_place=np.zeros(len(tile), bool))
    return _into_homes(homes, destination, pieces, written.a[shared.b], is_padded)


def _into_homes(
    parts: _Parts, destination: Buffer, pieces: Overlap, nth_copy: np.ndarray, is_padded: bool
) -> Transfer:
    """`pieces` pairs the parts with the destination's homes.

    A region is what one part gives one home, in one of the copies of a source that is broadcast.
    """
    assert destination.layout is not None and destination.bounds is not None
    example, region = distinct(pieces.b, nth_copy, pieces.a)
    order = np.argsort(region, kind="stable")
    region, part = region[order], pieces.a[order]
    read, write = pieces.at_a[order], pieces.at_b[order]
    receiver = destination.layout.tile[pieces.b[example]]
    shipping = Shipping(
        parcel=nth_copy[example] * len(destination.nbytes) + receiver,
        read_at=_aligned(read.offset, parts.base[part]),
        write_at=write.offset - destination.bounds[receiver[region]],
        is_padded=is_padded,
    )
    return Transfer(
        source=parts.buffer,
        destination=destination,
        region=region,
        sender=parts.tile[part],
        read=read,
        write=write,
        receiver=receiver,
        wanted=np.arange(len(example)),
        in_place=parts.in_place[pieces.a[example]],
        shipping=shipping,
    )


def _aligned(address: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The addresses, moved apart so that each base is aligned and no two stretches meet."""
    return np.asarray(base * VECTOR_BYTES + (address - base))
