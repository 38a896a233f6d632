"""The bytes that go from each group of tiles to each, for the profile's traffic matrix."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from tileflow.columns import total
from tileflow.plan.exchange import exchange_load
from tileflow.plan.messages import ABSENT, Messages
from tileflow.plan.supersteps import Superstep

TRANSFERS_AT_ONCE = 16  # since a sparse product costs more to set up than a small one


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

    That is a product of two sparse matrices: the bytes [bin, parcel] that are on offer, and the
    deliveries [parcel, bin] that take them. Parcels are numbered through all the transfers.
    """
    offers, takings, parcels = [], [], 0
    for messages, count in transfers:
        deliveries, is_own = messages.deliveries, messages.own_delivery != ABSENT
        offers.append([messages.sender, parcels + messages.parcel, count * messages.nbytes, is_own])
        takings.append([parcels + deliveries.parcel, deliveries.receiver])
        parcels += deliveries.parcels
    sender, parcel, nbytes, is_own = map(np.concatenate, zip(*offers, strict=True))
    wanted, receiver = map(np.concatenate, zip(*takings, strict=True))

    sender, receiver = bin_of_tile[sender], bin_of_tile[receiver]
    offered = csr_array((nbytes, (sender, parcel)), (bins, parcels))
    taken = csr_array((np.ones_like(receiver), (wanted, receiver)), (parcels, bins))
    # The product also counts what a tile takes from itself, which never enters the exchange.
    not_sent = np.diag(total(sender[is_own], nbytes[is_own], bins))
    return np.asarray((offered @ taken).toarray() - not_sent)
