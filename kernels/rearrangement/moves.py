"""An estimate of the plain copy from one arrangement to another, which never lists its messages.

It takes every message to be a *piece*: a box as large as a tile's holdings in the two arrangements
usually have in common. It then applies the plan's rules to that piece. Short runs are packed by
the sender or unpacked by the receiver, and a run that changes its place in a word is packed too.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Target
from tileflow.columns import total
from tileflow.kernels.code_prices import FRAGMENT_CODE_BYTES
from tileflow.kernels.rearrangement.arrangements import Arrangement
from tileflow.kernels.rearrangement.blocks import Order, shared_sizes
from tileflow.kernels.vectors import VECTOR_BYTES

WORD_BYTES = 4
MOST_PAIRS = 2**16  # of blocks that are compared, to find what stays on its tile
NEARLY = 0.9  # mean extents count as equal within this ratio, since ragged ends shorten them


@dataclass(frozen=True)
class Move:
    """What a plain copy asks of the fullest tiles."""

    cycles: float  # apart from its sync
    staged_bytes: float = 0  # in which messages are packed or unpacked
    code_bytes: float = 0
    pieces: float = 0  # over all the tiles, which is what it costs to plan


@dataclass(frozen=True)
class _End:
    """The sender's or the receiver's side of a copy."""

    remote_bytes: np.ndarray  # by tile: those that go through the exchange
    run_bytes: float  # the mean of a piece's runs of addresses on this side
    piece_bytes: float

    @property
    def has_short_runs(self) -> bool:
        return self.run_bytes < min(VECTOR_BYTES, self.piece_bytes) * NEARLY

    @property
    def fragment_bytes(self) -> float:
        return self.piece_bytes if self.has_short_runs else self.run_bytes

    @property
    def most_bytes(self) -> float:
        return float(self.remote_bytes.max())


@dataclass(frozen=True)
class _Copying:
    """What it costs the slowest tile to copy pieces, given their alignment."""

    shifted: float  # the share of the bytes that change their place within a word
    cycles_per_byte: float  # for all the bytes
    shifting_cycles_per_byte: float  # for just the shifted ones, but spread over all


def estimate(
    target: Target, itemsize: int, source: Arrangement, destination: Arrangement, copies: int = 1
) -> Move:
    """The copy between two arrangements. The destination's tiles may each hold several `copies`."""
    piece = np.minimum(source.extents, destination.extents)
    local_bytes, *remote_bytes = _by_tile(target, source, destination, copies) * itemsize
    # A message's elements travel in the order in which they lie at the source.
    runs = [_run(piece, source.order, side) for side in (source, destination)]
    sender, receiver = (
        _End(nbytes, run * itemsize, piece.prod() * itemsize)
        for nbytes, run in zip(remote_bytes, runs, strict=True)
    )
    copying = _copying(target, itemsize, source, destination, min(runs))
    packing, unpacking = _packing_and_unpacking(target, itemsize, sender, receiver, copying)
    before = packing * sender.most_bytes
    after = (copying.cycles_per_byte * local_bytes + unpacking * receiver.remote_bytes).max()

    most_bytes = max(sender.most_bytes, receiver.most_bytes)
    fragments = most_bytes / min(sender.fragment_bytes, receiver.fragment_bytes)
    exchange = target.exchange_time(most_bytes, fragments)
    instructions = sum(end.most_bytes / end.fragment_bytes for end in (sender, receiver))
    return Move(
        cycles=float(exchange + sum(target.copy_cycles + work for work in (before, after) if work)),
        staged_bytes=bool(before) * sender.most_bytes
        + receiver.has_short_runs * receiver.most_bytes,
        code_bytes=FRAGMENT_CODE_BYTES * instructions,
        pieces=copies * source.size / piece.prod(),
    )


def _by_tile(
    target: Target, source: Arrangement, destination: Arrangement, copies: int
) -> np.ndarray:
    """The elements [3, tiles] that each tile keeps, sends and receives.

    Where tiles have many blocks each, only some of the tiles are looked at.
    """
    sides, tiles = (source.blocks, destination.blocks), target.total_tiles
    pairs = np.dot(*(np.bincount(side.owner, minlength=tiles) for side in sides))
    spacing = 1 + pairs // MOST_PAIRS
    a, b = (side[side.owner % spacing == 0] for side in sides)
    given, taken = (total(side.owner, side.size, tiles) * copies for side in (a, b))
    kept = shared_sizes(a, b, tiles)
    return np.stack([kept, given - kept, taken - kept])


def _packing_and_unpacking(
    target: Target, itemsize: int, sender: _End, receiver: _End, copying: _Copying
) -> tuple[float, float]:
    """The cycles a byte of the sender's copy before the exchange, and of the receiver's after."""
    packing = copying.cycles_per_byte * sender.has_short_runs
    # Unpacking can shift the bytes too. But unless the runs are very short, some messages will
    # have long ones, and their senders must do it.
    if not (receiver.has_short_runs and receiver.run_bytes <= WORD_BYTES):
        packing = packing or copying.shifting_cycles_per_byte
    if receiver.has_short_runs:
        return packing, copying.cycles_per_byte
    if itemsize == WORD_BYTES or not copying.shifted:
        return packing, 0
    ragged_bytes = WORD_BYTES - itemsize  # that it patches in at an arrival's two ends, on average
    patching = target.copy_work(ragged_bytes, ragged_bytes / 2, subword_bytes=ragged_bytes)
    return packing, float(patching / receiver.run_bytes)


def _run(piece: np.ndarray, order: Order, side: Arrangement) -> float:
    """The mean count of a piece's elements that are consecutive on a side, if taken in an order."""
    walked = [axis for axis in reversed(order) if piece[axis] > 1]
    stored = [axis for axis in reversed(side.order) if side.extents[axis] > 1]
    run = 1.0
    for axis, next_stored in zip(walked, stored, strict=False):
        if axis != next_stored:
            break
        run *= piece[axis]
        if piece[axis] < NEARLY * side.extents[axis]:
            break
    return min(run, side.mean_run)


def _copying(
    target: Target, itemsize: int, source: Arrangement, destination: Arrangement, run: float
) -> _Copying:
    """Follow a sample of the elements, which are copied in runs of so many."""
    (read, read_strides), (written, written_strides) = source.sample, destination.sample
    shift, run_bytes = (read - written) * itemsize, run * itemsize
    # From one of an element's neighbours to the next, the shift changes by multiples of this.
    is_shared_axis = (read_strides != 0) & (written_strides != 0)
    drift = np.gcd.reduce((read_strides - written_strides) * is_shared_axis * itemsize, axis=1)

    def misaligned(atom: int) -> float:
        period = np.gcd(drift, atom)
        shares = 1 - (shift % period == 0) * period / atom
        # The slowest tile is like the worst element if it has one piece, and the mean if many.
        return float(shares.max() + shares.mean()) / 2

    def not_in_atoms(atom: int) -> float:
        return misaligned(atom) if run_bytes >= NEARLY * atom else 1

    def cycles_per_byte(word_share: float, subword_share: float) -> float:
        slow_bytes = word_share * run_bytes, subword_share * run_bytes
        return float(target.copy_work(run_bytes, 1, *slow_bytes) / run_bytes)

    shifted, in_subwords = misaligned(WORD_BYTES), not_in_atoms(WORD_BYTES)
    return _Copying(
        shifted=shifted,
        cycles_per_byte=cycles_per_byte(not_in_atoms(VECTOR_BYTES) - in_subwords, in_subwords),
        shifting_cycles_per_byte=shifted * cycles_per_byte(0, 1),
    )
