"""The messages of a transfer, and how each of them gets to its place.

A *parcel* is what a receiver wants as one whole. It is one of these:

- A region that several vertices use.
- All the regions of one vertex's field that no other vertex uses.
- All that a copy writes on one tile.

The part of a parcel that lies on one tile is a *message* from that tile. A *delivery* is a parcel
and a tile that wants it. So a row that lies on 3 tiles, and that vertices on 5 tiles read, is one
parcel, 3 messages and 5 deliveries. The 15 pairs of those are never listed.

The exchange moves aligned words, and each of its instructions takes memory for the whole program.
So a message travels from its place to its place only if its runs are long and keep their alignment.
Otherwise it needs a copy at one end or at both:

- The sender *packs* it, if its source runs are short, or to shift it within its words.
- The receiver *unpacks* it from a buffer, if its arrivals are short.
- The receiver patches in the ends of its arrivals, where those fill only a part of a word.

All the tables here are columns, and a column named after another table, such as `parcel`, holds row
numbers of that table.
"""

from dataclasses import dataclass, replace

import numpy as np

from tileflow.columns import ceil_div, distinct, total
from tileflow.plan.runs import Runs, measure
from tileflow.plan.supersteps import Transfer
from tileflow.targets import LEAST_PAIRED_BYTES, WORD_BYTES, Target

ABSENT = -1  # in place of a row that was looked for
SHORTEST_RUN_BYTES = 8  # a shorter run is smaller than the instructions that would move it
DENSE_RANGE = 16  # times their count; labels below that are faster to mark off than to sort


@dataclass(frozen=True)
class Deliveries:
    """A row for each, in order of receiver and then of parcel."""

    receiver: np.ndarray
    parcel: np.ndarray
    in_place: np.ndarray  # the tile can use the parcel where it is, so this one costs nothing
    parcels: int

    def find(self, tile: np.ndarray, parcel: np.ndarray) -> np.ndarray:
        """The row of the delivery of each of these parcels to each of these tiles, or ABSENT."""
        if len(self.parcel) == self.parcels:  # each has one delivery, so there is no need to search
            row = np.empty(self.parcels, np.int64)
            row[self.parcel] = np.arange(self.parcels)
            return np.where(self.receiver[row[parcel]] == tile, row[parcel], ABSENT)
        parcels = np.int64(self.parcels)  # so that the keys are wide even if the columns are not
        return find(self.receiver * parcels + self.parcel, tile * parcels + parcel)


@dataclass(frozen=True)
class Passage:
    """What it takes to bring each message to another tile: a row for each.

    The cycles of its copies leave out their fixed cost, which a tile pays once in a step.
    """

    words: np.ndarray
    sends: np.ndarray  # instructions that start a run at the sender
    receives: np.ndarray  # and at a receiver
    packing_cycles: np.ndarray
    unpacking_cycles: np.ndarray
    ragged_bytes: np.ndarray  # that a receiver patches in
    may_pair: np.ndarray  # two neighbours that both want it can receive it at twice the rate


@dataclass(frozen=True)
class Messages:
    """The messages of one transfer, a row for each, in order of parcel."""

    deliveries: Deliveries
    parcel: np.ndarray
    sender: np.ndarray
    nbytes: np.ndarray
    own_delivery: np.ndarray  # of its parcel to its own sender, or ABSENT if there is none


@dataclass(frozen=True)
class PricedMessages(Messages):
    """The same, with the columns that are needed only until their superstep's load is known."""

    digest: np.ndarray  # equal for messages of the same bytes from the same tile
    copy_cycles: np.ndarray  # to copy it within a tile, apart from the fixed cost
    passage: Passage
    loose_end: np.ndarray  # [deliveries]: ragged bytes that need no patch, as only padding follows

    def to_keep(self) -> Messages:
        """Only who sends what to whom, in narrow columns, since a plan holds it for good."""

        def narrow(*columns: np.ndarray) -> list[np.ndarray]:
            return [column.astype(np.int32) for column in columns]

        receiver, wanted = narrow(self.deliveries.receiver, self.deliveries.parcel)
        deliveries = replace(self.deliveries, receiver=receiver, parcel=wanted)
        parcel, sender, own_delivery = narrow(self.parcel, self.sender, self.own_delivery)
        # A view of the bytes would keep all the other columns of their runs.
        return Messages(deliveries, parcel, sender, self.nbytes.copy(), own_delivery)

    def from_others(self, amount: np.ndarray | int) -> np.ndarray:
        """Sum an amount over the messages that each delivery gets from other tiles."""
        amounts = np.broadcast_to(amount, self.parcel.shape)
        whole = total(self.parcel, amounts, self.deliveries.parcels)[self.deliveries.parcel]
        return whole - self.from_itself(amounts)

    def from_itself(self, amounts: np.ndarray) -> np.ndarray:
        """For each delivery, the amount of the message that its receiver holds itself, or 0."""
        is_own = self.own_delivery != ABSENT
        own = np.zeros(len(self.deliveries.parcel), np.int64)
        own[self.own_delivery[is_own]] = amounts[is_own]
        return own


def messages_of(transfer: Transfer, target: Target) -> PricedMessages | None:
    """A transfer's messages, or None if it moves nothing."""
    parcel_of_region, deliveries = _deliveries(transfer)
    piece = np.flatnonzero(parcel_of_region[transfer.region] != ABSENT)
    if not len(piece):
        return None
    parcel, sender = parcel_of_region[transfer.region[piece]], transfer.sender[piece]
    example, message = distinct(parcel, sender)
    parcel, sender = parcel[example], sender[example]

    runs = _runs(transfer, piece, message)
    copy_cycles = target.copy_work(
        runs.nbytes, runs.joint_runs, runs.word_bytes, runs.subword_bytes
    ).astype(np.int64)
    return PricedMessages(
        deliveries=deliveries,
        parcel=parcel,
        sender=sender,
        nbytes=runs.nbytes,
        digest=runs.digest + sender,
        own_delivery=deliveries.find(sender, parcel),
        copy_cycles=copy_cycles,
        passage=_passage(runs, copy_cycles, transfer.shipping.is_padded),
        loose_end=_loose_end(transfer, deliveries, total(parcel, runs.nbytes, deliveries.parcels)),
    )


def _loose_end(transfer: Transfer, deliveries: Deliveries, parcel_bytes: np.ndarray) -> np.ndarray:
    """For each delivery, the bytes in its last, partial word, if that word can be written whole.

    It can if only padding follows: in a landing buffer, or if the parcel is all that the tile holds
    of the destination.
    """
    nbytes = parcel_bytes[deliveries.parcel]
    is_whole_part = nbytes == transfer.destination.nbytes[deliveries.receiver]
    return np.asarray(nbytes % WORD_BYTES * (is_whole_part | transfer.shipping.is_to_landing))


def _deliveries(transfer: Transfer) -> tuple[np.ndarray, Deliveries]:
    """Each region's parcel, which is ABSENT if it is only used in place, and their deliveries."""
    is_moved = np.zeros(transfer.regions, bool)
    is_moved[transfer.wanted[~transfer.in_place]] = True
    parcel_of_region = np.full(transfer.regions, ABSENT)
    labels, parcel_of_region[is_moved] = numbered(transfer.shipping.parcel[is_moved])
    rows = np.flatnonzero(is_moved[transfer.wanted])
    receiver, parcel = transfer.receiver[rows], parcel_of_region[transfer.wanted[rows]]
    _, example = np.unique(receiver * len(labels) + parcel, return_index=True)
    in_place = transfer.in_place[rows[example]]
    return parcel_of_region, Deliveries(receiver[example], parcel[example], in_place, len(labels))


def _runs(transfer: Transfer, piece: np.ndarray, message: np.ndarray) -> Runs:
    """The runs in some of a transfer's pieces, which belong to these messages."""
    shipping, itemsize = transfer.shipping, transfer.source.dtype.itemsize
    read, write = transfer.read.at(shipping.read_at), transfer.write.at(shipping.write_at)
    if len(piece) < len(read):
        read, write = read[piece], write[piece]
    write = read if shipping.any_order else write
    runs = measure(message, read, write, itemsize, shipping.is_padded)
    if shipping.any_order:
        runs = runs._replace(arrivals=np.ones_like(runs.arrivals))
    if shipping.is_padded:
        runs = runs._replace(
            covering_words=ceil_div(runs.nbytes, WORD_BYTES),
            ragged_bytes=np.zeros_like(runs.ragged_bytes),
        )
    return runs


def _passage(runs: Runs, copy_cycles: np.ndarray, is_padded: bool) -> Passage:
    """Decide which messages are packed and unpacked. Each costs as much as a direct copy would."""

    def are_short(count: np.ndarray) -> np.ndarray:
        return (count > 1) & (runs.nbytes < count * SHORTEST_RUN_BYTES)

    is_unpacked = are_short(runs.arrivals)
    needs_shift = (runs.shifted_bytes > 0) & ~is_unpacked  # unpacking can shift it too
    is_packed = are_short(runs.source_runs) | needs_shift
    ragged_bytes = runs.ragged_bytes * ~is_unpacked
    packed_words = ceil_div(runs.nbytes + ragged_bytes, WORD_BYTES)
    is_in_vectors = is_padded | (runs.word_bytes + runs.subword_bytes == 0)
    return Passage(
        words=np.where(is_packed, packed_words, runs.covering_words),
        sends=np.where(is_packed, 1, runs.source_runs),
        receives=np.where(is_unpacked, 1, runs.arrivals),
        packing_cycles=copy_cycles * is_packed,
        unpacking_cycles=copy_cycles * is_unpacked,
        ragged_bytes=ragged_bytes,
        may_pair=is_in_vectors & (runs.nbytes >= LEAST_PAIRED_BYTES),
    )


def numbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each label's place among them. None is negative."""
    limit = labels.max(initial=0) + 1
    if limit > DENSE_RANGE * len(labels):
        return np.unique(labels, return_inverse=True)
    occurs = np.zeros(limit, bool)
    occurs[labels] = True
    occurring, place = np.flatnonzero(occurs), np.empty(limit, np.int64)
    place[occurring] = np.arange(len(occurring))
    return occurring, place[labels]


def find(keys: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """The place of each of `sought` among the sorted keys, or ABSENT."""
    found = np.minimum(np.searchsorted(keys, sought), len(keys) - 1)
    return np.where(keys[found] == sought, found, ABSENT)
