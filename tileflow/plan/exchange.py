"""What a superstep's messages ask of each tile, and of the links.

`messages.py` says what parcels, messages and deliveries are. Four rules turn those into loads:

- A tile receives every message of each parcel that it wants, except the one that it holds itself.
  That one it copies, or uses in place.
- A message is multicast: it is sent once to each chip on which another tile listens. Messages of
  the same bytes are one *payload*, even in different parcels.
- Tiles 2i and 2i + 1 receive a long, aligned message that both want at twice the rate.
- An operation relays its payloads from chip to chip, if that is faster than to send them to each.

Say that tile 0 holds a parcel of 1,024 bytes, and tiles 0 to 3 all want it. That is one message,
four deliveries, and one *audience*: the tiles of one chip that want one parcel. Tile 0 sends 256
words, once, and each of the others receives them. Those of tiles 2 and 3 are *paired*. Those of
tile 1 are not, since its neighbour is the sender.
"""

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tileflow.columns import distinct, pick, starts, total
from tileflow.plan import code
from tileflow.plan.messages import (
    ABSENT,
    Deliveries,
    Messages,
    PricedMessages,
    find,
    messages_of,
    numbered,
)
from tileflow.plan.supersteps import Superstep, remembered
from tileflow.targets import MAX_TILES, WORD_BYTES, Target


@dataclass
class ExchangeLoad:
    """One run of a superstep's transfers, by tile unless a comment says otherwise."""

    bytes_received: np.ndarray
    words_received: np.ndarray
    paired_words: np.ndarray  # the part of those that the tile's neighbour receives too
    fragments_received: np.ndarray  # each takes instructions of its own
    messages_received: np.ndarray
    interchip_bytes_received: np.ndarray
    bytes_sent: np.ndarray  # a multicast counts once for each chip that hears it
    words_sent: np.ndarray
    fragments_sent: np.ndarray
    messages_sent: np.ndarray
    interchip_bytes_sent: np.ndarray
    # The copies within a tile, apart from their fixed cost: before the exchange, and after it.
    packing_cycles: np.ndarray
    copying_cycles: np.ndarray
    copy_vertices: np.ndarray  # that those take
    staged_bytes: np.ndarray  # in the buffers that messages are packed into and unpacked from
    instruction_bytes: np.ndarray  # of its sends and receives
    between_chips: np.ndarray  # [sending chip, receiving chip]: bytes
    relay_rounds: int  # 1 if nothing is relayed
    messages: list[Messages]  # of each transfer that moves anything

    @property
    def uses_links(self) -> np.ndarray:
        return self.interchip_bytes_sent + self.interchip_bytes_received > 0


@dataclass(frozen=True)
class _Audiences:
    """The tiles of one chip that want one parcel: a row for each, in order of parcel."""

    parcel: np.ndarray
    chip: np.ndarray
    listeners: np.ndarray  # how many tiles
    of_delivery: np.ndarray  # [deliveries]: the audience that each receiver belongs to
    at_home: np.ndarray  # [messages]: the audience on the sender's own chip, or ABSENT


@dataclass(frozen=True)
class _Sends:
    """Messages that leave their tiles: a row for each, and each chip that hears it."""

    sender: np.ndarray
    digest: np.ndarray  # equal for the same bytes of the same buffer, from the same tile
    chip: np.ndarray
    listener: np.ndarray  # one of the tiles that hear it on that chip, if the step can relay
    nbytes: np.ndarray
    words: np.ndarray
    instructions: np.ndarray
    packing_cycles: np.ndarray

    @staticmethod
    def concatenate(parts: list["_Sends"]) -> "_Sends":
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, each.name) for part in parts] for each in fields(_Sends))
        return _Sends(*map(np.concatenate, columns))

    def only(self, rows: np.ndarray) -> "_Sends":
        return _Sends(*(getattr(self, each.name)[rows] for each in fields(self)))


@remembered
def exchange_load(step: Superstep) -> ExchangeLoad:
    """What each tile sends, receives and copies in one run of a superstep.

    Receipts are counted for each transfer, since each has its own landing buffer. Sends are counted
    for all together, since one multicast can serve several transfers.
    """
    target = step.target
    if not step.transfers:
        return _shared_no_load(target)
    load, sends = _no_load(target), []
    for transfer in step.transfers:
        if messages := messages_of(transfer, target):
            audiences = _audiences(messages, target)
            _add_receipts(load, messages, target)
            _add_copies(load, messages, target)
            _add_interchip_receipts(load, messages, audiences, target)
            sends.append(_sends(messages, audiences, transfer.source.key, _can_relay(step)))
            load.messages.append(messages.to_keep())
    if sends:
        _add_sends(load, _Sends.concatenate(sends), step)
    return load


def _can_relay(step: Superstep) -> bool:
    return step.may_relay and step.target.ipus > 2


def _no_load(target: Target) -> ExchangeLoad:
    zeros: dict[str, Any] = {
        each.name: np.zeros(target.total_tiles, np.int64) for each in fields(ExchangeLoad)
    }
    zeros["between_chips"] = np.zeros((target.ipus, target.ipus), np.int64)
    zeros |= {"relay_rounds": 1, "messages": []}
    return ExchangeLoad(**zeros)


_shared_no_load = lru_cache(maxsize=8)(_no_load)


def _audiences(messages: PricedMessages, target: Target) -> _Audiences:
    """Group a transfer's deliveries by their parcel and by their receiver's chip."""

    def key(parcel: np.ndarray, tile: np.ndarray) -> np.ndarray:
        return parcel * target.ipus + tile // target.tiles

    deliveries = messages.deliveries
    keys, of_delivery = numbered(key(deliveries.parcel, deliveries.receiver))
    at_home = find(keys, key(messages.parcel, messages.sender))
    parcel, chip = np.divmod(keys, target.ipus)
    return _Audiences(parcel, chip, np.bincount(of_delivery), of_delivery, at_home)


def _add_receipts(load: ExchangeLoad, messages: PricedMessages, target: Target) -> None:
    """Add what each tile receives in one transfer."""
    receiver, passage = messages.deliveries.receiver, messages.passage
    message_count, fragments = messages.from_others(1), messages.from_others(passage.receives)
    np.add.at(load.bytes_received, receiver, messages.from_others(messages.nbytes))
    np.add.at(load.words_received, receiver, messages.from_others(passage.words))
    np.add.at(load.fragments_received, receiver, fragments)
    np.add.at(load.messages_received, receiver, message_count)
    np.add.at(load.instruction_bytes, receiver, code.receive_bytes(fragments, message_count))

    if target.paired_receive and passage.may_pair.any():
        words = passage.words * passage.may_pair
        neighbours = _neighbours_deliveries(messages.deliveries, target)
        # Neither of a pair receives what the other holds, so those words are not shared.
        shared = messages.from_others(words) - messages.from_itself(words)[neighbours]
        np.add.at(load.paired_words, receiver, np.where(neighbours != ABSENT, shared, 0))


def _neighbours_deliveries(deliveries: Deliveries, target: Target) -> np.ndarray:
    """For each delivery, that of the same parcel to the other tile of its pair, or ABSENT."""
    chip, place = np.divmod(deliveries.receiver, target.tiles)
    other_place = place ^ 1
    found = deliveries.find(chip * target.tiles + other_place, deliveries.parcel)
    return np.where(other_place < target.tiles, found, ABSENT)


def _add_copies(load: ExchangeLoad, messages: PricedMessages, target: Target) -> None:
    """Add the copies after one transfer: of what a tile holds itself, and of what has arrived."""
    deliveries, passage = messages.deliveries, messages.passage
    cycles = messages.from_itself(messages.copy_cycles) * ~deliveries.in_place
    vertices = (cycles > 0).astype(np.int64)
    if (is_unpacked := passage.unpacking_cycles > 0).any():
        cycles += messages.from_others(passage.unpacking_cycles)
        vertices += messages.from_others(is_unpacked) > 0
        staged = messages.from_others(passage.words * is_unpacked) * WORD_BYTES
        np.add.at(load.staged_bytes, deliveries.receiver, staged)
    if passage.ragged_bytes.any():
        ragged = np.maximum(messages.from_others(passage.ragged_bytes) - messages.loose_end, 0)
        cycles += target.copy_work(ragged, runs=ragged // 2, subword_bytes=ragged).astype(np.int64)
        vertices += ragged > 0
    np.add.at(load.copying_cycles, deliveries.receiver, cycles)
    np.add.at(load.copy_vertices, deliveries.receiver, vertices)


def _add_interchip_receipts(
    load: ExchangeLoad, messages: PricedMessages, audiences: _Audiences, target: Target
) -> None:
    """What an audience's own chip does not send to it must come over the links."""
    if target.ipus > 1:
        deliveries, heard = messages.deliveries, audiences.at_home != ABSENT
        parcel_bytes = total(messages.parcel, messages.nbytes, deliveries.parcels)
        on_chip = total(audiences.at_home[heard], messages.nbytes[heard], len(audiences.chip))
        from_other_chips = (parcel_bytes[audiences.parcel] - on_chip)[audiences.of_delivery]
        np.add.at(load.interchip_bytes_received, deliveries.receiver, from_other_chips)


def _sends(
    messages: PricedMessages, audiences: _Audiences, buffer_key: int, can_relay: bool
) -> _Sends:
    """Pair each message with each audience of its parcel that has a tile other than its sender."""
    audiences_of_parcel = np.bincount(audiences.parcel, minlength=messages.deliveries.parcels)
    message, audience = pick(audiences_of_parcel, messages.parcel)
    is_senders_chip = audience == audiences.at_home[message]
    sender_listens = is_senders_chip & (messages.own_delivery[message] != ABSENT)
    leaves_tile = audiences.listeners[audience] - sender_listens > 0
    message, audience = message[leaves_tile], audience[leaves_tile]
    listener = sender = messages.sender[message]
    if can_relay:
        listener = _listeners_in_turn(messages.deliveries, audiences, audience, message)
    return _Sends(
        sender=sender,
        digest=messages.digest[message] + buffer_key * MAX_TILES,
        chip=audiences.chip[audience],
        listener=listener,
        nbytes=messages.nbytes[message],
        words=messages.passage.words[message],
        instructions=messages.passage.sends[message],
        packing_cycles=messages.passage.packing_cycles[message],
    )


def _listeners_in_turn(
    deliveries: Deliveries, audiences: _Audiences, audience: np.ndarray, turn: np.ndarray
) -> np.ndarray:
    """The tile of each of these audiences that would relay a message. Its tiles take turns."""
    by_audience = deliveries.receiver[np.argsort(audiences.of_delivery, kind="stable")]
    return by_audience[starts(audiences.listeners)[audience] + turn % audiences.listeners[audience]]


def _add_sends(load: ExchangeLoad, sends: _Sends, step: Superstep) -> None:
    """Add what each tile packs and sends. A payload is packed once, and goes to a chip once."""
    target = step.target
    example, payload = _payloads(sends.digest, target)
    _add_packing(load, sends.only(example[sends.packing_cycles[example] > 0]))
    if target.ipus > 1:
        example, _ = distinct(payload, sends.chip)
    if len(example) < len(payload):
        example = np.sort(example)
        sends, payload = sends.only(example), payload[example]
    if _can_relay(step):
        sends, load.relay_rounds = _relayed_if_faster(sends, payload, target)

    np.add.at(load.bytes_sent, sends.sender, sends.nbytes)
    np.add.at(load.words_sent, sends.sender, sends.words)
    np.add.at(load.fragments_sent, sends.sender, sends.instructions)
    np.add.at(load.messages_sent, sends.sender, 1)
    np.add.at(
        load.instruction_bytes, sends.sender, code.send_bytes(sends.instructions, sends.words)
    )
    crosses = sends.chip != sends.sender // target.tiles
    sender, chip, nbytes = sends.sender[crosses], sends.chip[crosses], sends.nbytes[crosses]
    np.add.at(load.interchip_bytes_sent, sender, nbytes)
    np.add.at(load.between_chips, (sender // target.tiles, chip), nbytes)


def _payloads(digest: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """A send of each payload, and the payload of each send."""
    # On one chip they seldom repeat, and to see that is much faster than to put them in order.
    if target.ipus == 1 and np.diff(np.sort(digest)).all():
        return np.arange(len(digest)), np.arange(len(digest))
    return distinct(digest)


def _add_packing(load: ExchangeLoad, packed: _Sends) -> None:
    np.add.at(load.packing_cycles, packed.sender, packed.packing_cycles)
    np.add.at(load.staged_bytes, packed.sender, packed.words * WORD_BYTES)
    load.copy_vertices += load.packing_cycles > 0


def _relayed_if_faster(sends: _Sends, payload: np.ndarray, target: Target) -> tuple[_Sends, int]:
    """The sends and their count of rounds, relayed if the links then take less time.

    A relay keeps every row, but changes its sender to a listener on the chip before.
    """
    links, origin = target.links, sends.sender // target.tiles
    rows = np.flatnonzero(origin != sends.chip)
    origin, chip, nbytes = origin[rows], sends.chip[rows], sends.nbytes[rows]
    if np.bincount(payload[rows]).max(initial=0) < 2:  # no payload goes to two other chips
        return sends, 1
    relay = links.relay(payload[rows], origin, chip)
    direct_cycles = target.link_time(links.loads(origin, chip, nbytes))
    if direct_cycles <= target.link_time(links.loads(relay.source, chip, nbytes), relay.rounds):
        return sends, 1

    is_passed_on = relay.source != origin
    rows, source = rows[is_passed_on], relay.source[is_passed_on]
    place = payload * target.ipus + sends.chip
    order = np.argsort(place)
    row_before = order[find(place[order], payload[rows] * target.ipus + source)]
    sender, instructions = sends.sender.copy(), sends.instructions.copy()
    sender[rows], instructions[rows] = sends.listener[row_before], 1
    return replace(sends, sender=sender, instructions=instructions), relay.rounds
