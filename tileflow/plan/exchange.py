"""The bytes and messages of a superstep's exchange.

A transfer *delivers* regions to the tiles that want them. The part of a region that lies in one
home is a *message*, from the tile of that home. Three rules turn that into loads on the tiles:

- A tile receives every message of each region that it wants, except those that it holds itself.
  Those it copies, or uses in place.
- A message is multicast: it is sent once to each chip on which another tile listens.
- Tiles 2i and 2i + 1 can receive a region that both want at twice the rate.

Say that tile 0 holds a region of 256 bytes, and tiles 0 to 3 all want it. That is one message, four
deliveries, and one *audience*: the tiles of one chip that want one region. Tile 0 sends 256 bytes,
once, and each of the others receives them. Those of tiles 2 and 3 are *paired*. Those of tile 1 are
not, since its neighbour receives nothing.

A message is a list of *pieces*, which are strided boxes. All the tables here are columns, and a
column named after another table, such as `region`, holds row numbers of that table.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tileflow.columns import distinct, pick, total
from tileflow.graph.boxes import Boxes, simplify
from tileflow.plan.supersteps import Buffer, Superstep, Transfer, remembered
from tileflow.targets import Target

ABSENT = -1  # in place of a row that was looked for
TRANSFERS_AT_ONCE = 16  # in `traffic`, since a sparse product costs more to set up than a small one


@dataclass(frozen=True)
class Messages:
    """The messages of one transfer, a row for each."""

    transfer: Transfer
    of_piece: np.ndarray  # [pieces]: the message that each piece of the transfer belongs to
    region: np.ndarray
    sender: np.ndarray
    nbytes: np.ndarray
    # The delivery of its region to its own sender, or ABSENT if the sender does not want that.
    own_delivery: np.ndarray

    def by_delivery(self, amount: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Sum an amount over the messages of each delivery, in two parts.

        The first is for the messages from other tiles, and the second for those that the
        receiver holds itself.
        """
        transfer, amounts = self.transfer, np.broadcast_to(amount, self.region.shape)
        is_own = self.own_delivery != ABSENT
        own = total(self.own_delivery[is_own], amounts[is_own], len(transfer.receiver))
        whole = total(self.region, amounts, transfer.regions)[transfer.wanted]
        return whole - own, own


@dataclass(frozen=True)
class Audiences:
    """The tiles of one chip that want one region: a row for each, in order of region."""

    region: np.ndarray
    chip: np.ndarray
    listeners: np.ndarray  # how many tiles
    of_delivery: np.ndarray  # [deliveries]: the audience that each receiver belongs to
    at_home: np.ndarray  # [messages]: the audience on the sender's own chip, or ABSENT


@dataclass(frozen=True)
class Outgoing:
    """Pieces that leave their tiles: a row for each chip that hears each piece."""

    pieces: Boxes  # in the source's addresses
    sender: np.ndarray
    chip: np.ndarray
    message: np.ndarray  # numbered through the superstep


@dataclass(frozen=True)
class ExchangeLoad:
    """One run of a superstep's transfers, by tile unless a comment says otherwise."""

    bytes_received: np.ndarray
    paired_bytes: np.ndarray  # the part of those that the tile's neighbour receives too
    interchip_bytes_received: np.ndarray
    messages_received: np.ndarray
    bytes_copied: np.ndarray  # within the tile
    bytes_sent: np.ndarray  # a multicast counts once for each chip that hears it
    interchip_bytes_sent: np.ndarray
    messages_sent: np.ndarray
    between_chips: np.ndarray  # [sending chip, receiving chip]: bytes
    messages: list[Messages]  # of each transfer

    @property
    def uses_links(self) -> np.ndarray:
        return self.interchip_bytes_sent + self.interchip_bytes_received > 0


@remembered
def exchange_load(step: Superstep) -> ExchangeLoad:
    """What each tile sends, receives and copies in one run of a superstep.

    Receipts are counted for each transfer, since each has its own landing buffer. Sends are counted
    for each source buffer, since one multicast can serve several transfers.
    """
    target = step.target
    load = _no_load(target)
    outgoing: dict[Buffer, list[Outgoing]] = defaultdict(list)  # by the buffer that it is read from
    first_message = 0
    for transfer in step.transfers:
        messages = _messages(transfer)
        audiences = _audiences(messages, target)
        _add_receipts(load, messages, audiences, target)
        outgoing[transfer.source].append(_outgoing(messages, audiences, first_message))
        first_message += len(messages.region)
        load.messages.append(messages)
    for source, parts in outgoing.items():
        _add_sends(load, parts, source.dtype.itemsize, target)
    return load


def _no_load(target: Target) -> ExchangeLoad:
    zeros: dict[str, Any] = {
        each.name: np.zeros(target.total_tiles, np.int64) for each in fields(ExchangeLoad)
    }
    zeros |= {"between_chips": np.zeros((target.ipus, target.ipus), np.int64), "messages": []}
    return ExchangeLoad(**zeros)


def _messages(transfer: Transfer) -> Messages:
    """Group a transfer's pieces by their region and by the home that they come from."""
    first_piece, of_piece = distinct(transfer.region, transfer.origin)
    region, sender = transfer.region[first_piece], transfer.sender[first_piece]
    nbytes = total(of_piece, transfer.read.size, len(region)) * transfer.source.dtype.itemsize
    own_delivery = _delivery(transfer, sender, region)
    return Messages(transfer, of_piece, region, sender, nbytes, own_delivery)


def _audiences(messages: Messages, target: Target) -> Audiences:
    """Group a transfer's deliveries by their region and by their receiver's chip."""

    def key(region: np.ndarray, tile: np.ndarray) -> np.ndarray:
        return region * target.ipus + tile // target.tiles

    transfer = messages.transfer
    keys, of_delivery, listeners = np.unique(
        key(transfer.wanted, transfer.receiver), return_inverse=True, return_counts=True
    )
    at_home = _find(keys, key(messages.region, messages.sender))
    region, chip = np.divmod(keys, target.ipus)
    return Audiences(region, chip, listeners, of_delivery, at_home)


def _add_receipts(
    load: ExchangeLoad, messages: Messages, audiences: Audiences, target: Target
) -> None:
    """Add what each tile receives in one transfer, and what it copies within itself."""
    transfer = messages.transfer
    received, own = messages.by_delivery(messages.nbytes)
    message_count, _ = messages.by_delivery(1)
    np.add.at(load.bytes_received, transfer.receiver, received)
    np.add.at(load.messages_received, transfer.receiver, message_count)
    np.add.at(load.bytes_copied, transfer.receiver, own * ~transfer.in_place)

    if target.paired_receive:
        neighbours = _neighbours_deliveries(transfer, target)
        # Neither of a pair receives what the other holds, so those bytes are not shared.
        paired = np.where(neighbours != ABSENT, received - own[neighbours], 0)
        np.add.at(load.paired_bytes, transfer.receiver, paired)

    if target.ipus > 1:
        # What an audience's own chip does not send to it must come over the links.
        heard = audiences.at_home != ABSENT
        on_chip = total(audiences.at_home[heard], messages.nbytes[heard], len(audiences.chip))
        region_bytes = received + own
        from_other_chips = region_bytes - on_chip[audiences.of_delivery]
        np.add.at(load.interchip_bytes_received, transfer.receiver, from_other_chips)


def _neighbours_deliveries(transfer: Transfer, target: Target) -> np.ndarray:
    """For each delivery, that of the same region to the other tile of its pair, or ABSENT."""
    chip, place = np.divmod(transfer.receiver, target.tiles)
    other_place = place ^ 1
    found = _delivery(transfer, chip * target.tiles + other_place, transfer.wanted)
    return np.where(other_place < target.tiles, found, ABSENT)


def _outgoing(messages: Messages, audiences: Audiences, first_number: int) -> Outgoing:
    """Pair each piece with each audience of its region that has a tile other than its sender."""
    transfer = messages.transfer
    audiences_of_region = np.bincount(audiences.region, minlength=transfer.regions)
    # A row for each piece and each audience of its region.
    piece, audience = pick(audiences_of_region, transfer.region)
    message = messages.of_piece[piece]
    is_senders_chip = audience == audiences.at_home[message]
    sender_listens = is_senders_chip & (messages.own_delivery[message] != ABSENT)
    leaves_tile = audiences.listeners[audience] - sender_listens > 0
    piece = piece[leaves_tile]
    return Outgoing(
        pieces=transfer.read[piece],
        sender=transfer.sender[piece],
        chip=audiences.chip[audience[leaves_tile]],
        message=first_number + message[leaves_tile],
    )


def _add_sends(load: ExchangeLoad, parts: list[Outgoing], itemsize: int, target: Target) -> None:
    """Add what each tile sends from one buffer.

    A piece that several regions contain goes to a chip only once.
    """
    (pieces,) = simplify(Boxes.concatenate([part.pieces for part in parts]))
    sender = np.concatenate([part.sender for part in parts])
    chip = np.concatenate([part.chip for part in parts])
    message = np.concatenate([part.message for part in parts])
    sent, _ = distinct(*pieces.columns, chip)  # one row for each piece and chip
    sender, chip, message = sender[sent], chip[sent], message[sent]
    nbytes = pieces.size[sent] * itemsize

    # One row for each message and chip, since the pieces of a message share its fixed cost.
    opens_message, _ = distinct(message, chip)
    np.add.at(load.bytes_sent, sender, nbytes)
    np.add.at(load.messages_sent, sender[opens_message], 1)
    crosses = chip != sender // target.tiles
    sender, chip, nbytes = sender[crosses], chip[crosses], nbytes[crosses]
    np.add.at(load.interchip_bytes_sent, sender, nbytes)
    np.add.at(load.between_chips, (sender // target.tiles, chip), nbytes)


def traffic(runs: Sequence[tuple[Superstep, int]], bin_of_tile: np.ndarray) -> np.ndarray:
    """The bytes [sending bin, receiving bin] that supersteps deliver, each run so many times."""
    bins = int(bin_of_tile.max()) + 1
    delivered = np.zeros((bins, bins), np.int64)
    transfers = [(each, count) for step, count in runs for each in exchange_load(step).messages]
    for first in range(0, len(transfers), TRANSFERS_AT_ONCE):
        delivered += _delivered(transfers[first : first + TRANSFERS_AT_ONCE], bin_of_tile, bins)
    return delivered


def _delivered(
    transfers: list[tuple[Messages, int]], bin_of_tile: np.ndarray, bins: int
) -> np.ndarray:
    """The bytes [sending bin, receiving bin] of some transfers, each run so many times.

    That is a product of two sparse matrices: the bytes [bin, region] that are on offer, and the
    deliveries [region, bin] that take them. Regions are numbered through all the transfers.
    """
    offers, takings, regions = [], [], 0
    for messages, count in transfers:
        transfer, is_own = messages.transfer, messages.own_delivery != ABSENT
        offers.append([messages.sender, regions + messages.region, count * messages.nbytes, is_own])
        takings.append([regions + transfer.wanted, transfer.receiver])
        regions += transfer.regions
    sender, region, nbytes, is_own = map(np.concatenate, zip(*offers, strict=True))
    wanted, receiver = map(np.concatenate, zip(*takings, strict=True))

    sender, receiver = bin_of_tile[sender], bin_of_tile[receiver]
    offered = csr_array((nbytes, (sender, region)), (bins, regions))
    taken = csr_array((np.ones_like(receiver), (wanted, receiver)), (regions, bins))
    # The product also counts what a tile takes from itself, which never enters the exchange.
    not_sent = np.diag(total(sender[is_own], nbytes[is_own], bins))
    return np.asarray((offered @ taken).toarray() - not_sent)


def _delivery(transfer: Transfer, tile: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The row of the delivery of each of these regions to each of these tiles, or ABSENT."""
    regions = transfer.regions
    return _find(transfer.receiver * regions + transfer.wanted, tile * regions + region)


def _find(keys: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """The place of each of `sought` among the sorted keys, or ABSENT."""
    found = np.minimum(np.searchsorted(keys, sought), len(keys) - 1)
    return np.where(keys[found] == sought, found, ABSENT)
