"""The IPU-Links between chips, and the routes that bytes take over them.

Chips 2i and 2i + 1 share a card, and the cards are the rungs of a ladder. Bytes cross their own
card first, if they must change sides, and then follow a rail. A torus joins the rails' ends. The
widths and the routing are those that PopLibs gives IPUModel (poplibs_test/Util.cpp).

A link carries each packet to one chip. So a *payload* that several chips want is either sent to
each of them by its origin, or *relayed*: each chip that wants it passes it on to the next.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tileflow.columns import distinct, expand, total

# Links that run side by side from a chip, by their use: to the other chip of its card, across the
# card on the way elsewhere, and each way along its rail.
WIDTHS = {"card": 4, "rung": 2, "up": 2, "down": 2}


class Relay(NamedTuple):
    """How payloads are passed on from chip to chip."""

    source: np.ndarray  # the chip that each listener gets its payload from
    rounds: int  # the length of the longest chain


class Links:
    """Columns with a row for each bundle of links, in each direction."""

    def __init__(self, ipus: int, topology: str) -> None:
        self._ipus, self._cards = ipus, -(-ipus // 2)
        self._is_torus = topology == "torus" and ipus % 2 == 0 and self._cards > 2
        chip = np.arange(2 * self._cards)
        far = np.stack([chip ^ 1, chip ^ 1, chip + 2, chip - 2])
        far = far % ipus if self._is_torus else far
        self._exists = (chip < ipus) & (far >= 0) & (far < ipus)
        self._exists[1] &= self._cards > 1
        use, self.source = np.nonzero(self._exists)
        self.destination = far[self._exists]
        self.use, self.width = np.array([*WIDTHS])[use], np.array([*WIDTHS.values()])[use]

    def loads(self, source: np.ndarray, destination: np.ndarray, nbytes: np.ndarray) -> np.ndarray:
        """The bytes on each bundle when these chips send so much to those."""
        chips = 2 * self._cards
        here, there = source // 2, destination // 2
        crosses = source % 2 != destination % 2
        alone = source ^ 1 >= self._ipus  # the last of an odd number, which crosses at the far end
        card = total(source, nbytes * (crosses & (here == there)), chips)
        crossing = np.where(alone, there * 2, source)
        rung = total(crossing, nbytes * (crosses & (here != there)), chips)
        side, ahead = np.where(alone, source, destination) % 2, self._cards_ahead(here, there)
        up = self._rail_loads(side, here, np.maximum(ahead, 0), nbytes)
        down = self._rail_loads(side, there + 1, np.maximum(-ahead, 0), nbytes)
        return np.stack([card, rung, up, down])[self._exists]

    def relay(self, payload: np.ndarray, origin: np.ndarray, listener: np.ndarray) -> Relay:
        """The chains along which payloads reach their listeners, so as to cross each link once.

        There is a row for each payload and each other chip that wants it. A payload follows its
        origin's rail, and crosses a card from the chip that has it, which leaves the other rail
        free for the payloads of the other side.
        """
        place = payload * self._ipus + listener
        is_other_side = listener % 2 != origin % 2
        partner = listener ^ 1
        partner_listens = np.isin(payload * self._ipus + partner, place) & (partner < self._ipus)
        crosses_card = is_other_side & (partner_listens | (partner == origin))

        along = np.flatnonzero(~crosses_card)
        ahead = self._cards_ahead(origin[along] // 2, listener[along] // 2)
        _, chain = distinct(payload[along], is_other_side[along], ahead > 0)
        in_order = along[np.lexsort((np.abs(ahead), chain))]
        _, nth = expand(np.bincount(chain))

        source = partner.copy()
        source[in_order] = np.where(nth == 0, origin[in_order], np.roll(listener[in_order], 1))
        ends_across_card = (crosses_card & partner_listens).any()
        return Relay(source, int(nth.max(initial=0)) + 1 + int(ends_across_card))

    def multicast_loads(
        self, payload: np.ndarray, origin: np.ndarray, listener: np.ndarray, nbytes: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """The bytes on each bundle, and the rounds, if payloads are relayed.

        There is a row for each payload and each chip that wants it, which may be its origin.
        """
        crosses = origin != listener
        relay = self.relay(payload[crosses], origin[crosses], listener[crosses])
        return self.loads(relay.source, listener[crosses], nbytes[crosses]), relay.rounds

    def _cards_ahead(self, here: np.ndarray, there: np.ndarray) -> np.ndarray:
        """The hops along a rail from one card to another, which are negative on the way down."""
        if not self._is_torus:
            return there - here
        ahead = (there - here) % self._cards
        goes_up = 2 * ahead < self._cards + here % 2  # half-way round, the cards take turns
        return np.where(goes_up, ahead, ahead - self._cards)

    def _rail_loads(
        self, side: np.ndarray, first: np.ndarray, hops: np.ndarray, nbytes: np.ndarray
    ) -> np.ndarray:
        """The load that leaves each chip, from flows that leave so many cards in a row."""
        cards, chips = self._cards, 2 * self._cards
        begin, end = (2 * edge + side for edge in (first % cards, first % cards + hops))
        change = total(begin, nbytes, 2 * chips) - total(end, nbytes, 2 * chips)
        return np.asarray(change.reshape(-1, 2).cumsum(axis=0).reshape(2, chips).sum(axis=0))


@cache
def links_of(ipus: int, topology: str) -> Links:
    """The links of a machine, which are worked out once, since every step's price asks for them."""
    return Links(ipus, topology)
