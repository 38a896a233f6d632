"""The runs of bytes in messages, which decide what moving them costs.

A *run* is a stretch of consecutive addresses. A message's elements are taken in the order in which
they lie at its source, and fall into runs in three ways:

- A *source run* is contiguous at the source, so one instruction can send it.
- An *arrival* is contiguous at the destination, so one instruction can receive it.
- A *joint run* is both, so a copy can move it as one row.

Runs are merged across the pieces that describe a message, so they depend only on where its bytes
lie. Only the first `SAMPLED_RUNS` joint runs of a message are visited, and the rest are taken to be
like those. That keeps the cost of a plan apart from its count of elements.
"""

from typing import NamedTuple

import numpy as np

from tileflow.columns import starts, total
from tileflow.graph.boxes import Boxes, simplify
from tileflow.numerics import inline, jit
from tileflow.targets import VECTOR_BYTES, WORD_BYTES

SAMPLED_RUNS = 512
_FINISHED = np.iinfo(np.int64).max  # in place of the address of a piece's next run
_MIXER = 0x2545F4914F6CDD1D  # any large odd number would do


class Runs(NamedTuple):
    """Columns with a row for each message."""

    nbytes: np.ndarray
    source_runs: np.ndarray
    arrivals: np.ndarray
    joint_runs: np.ndarray
    covering_words: np.ndarray  # that its source runs touch
    ragged_bytes: np.ndarray  # at the ends of its arrivals, in words that they fill only in part
    # A copy moves whole, aligned vectors where it can. These are the bytes for which it cannot.
    word_bytes: np.ndarray  # that it can move in words
    subword_bytes: np.ndarray
    shifted_bytes: np.ndarray  # the part of the latter that changes its place within a word
    digest: np.ndarray  # of its source runs: equal for messages of the same bytes


class _Pieces(NamedTuple):
    """Pieces as lattices of equal joint runs, in order of message and then of source address.

    Addresses, strides and lengths are in bytes.
    """

    first_address: np.ndarray  # [pieces], at the source
    length: np.ndarray  # [pieces]: of each run
    shape: np.ndarray  # [pieces, rank]: in runs
    source_strides: np.ndarray  # [pieces, rank]
    destination_strides: np.ndarray
    # The walk changes these as it goes: where each piece's next run is, and its addresses.
    position: np.ndarray  # [pieces, rank]
    source: np.ndarray
    destination: np.ndarray


def measure(message: np.ndarray, read: Boxes, write: Boxes, itemsize: int, is_padded: bool) -> Runs:
    """The runs of messages, from their pieces. Address 0 is aligned at both ends.

    If the memory `is_padded`, every run is taken to begin at an aligned address.
    """
    pieces_of_message = np.bincount(message)
    nbytes = total(message, read.size, len(pieces_of_message)) * itemsize
    sample = Runs(*np.zeros((len(Runs._fields), len(nbytes)), np.int64))
    _walk(_lattices(message, read, write, itemsize), starts(pieces_of_message), is_padded, sample)
    runs = sample if (sample.nbytes == nbytes).all() else _scaled(sample, nbytes)
    return runs._replace(digest=sample.digest * _MIXER + nbytes)


def _lattices(message: np.ndarray, read: Boxes, write: Boxes, itemsize: int) -> _Pieces:
    read, write = simplify(read, write)
    order = np.lexsort((read.offset, message))
    shape, source = read.shape[order], read.offset[order] * itemsize
    source_strides, destination_strides = read.strides[order], write.strides[order]
    has_rows = (source_strides[:, -1] == 1) & (destination_strides[:, -1] == 1)
    length = np.where(has_rows, shape[:, -1], 1)
    shape[:, -1] //= length
    return _Pieces(
        first_address=source.copy(),
        length=length * itemsize,
        shape=np.ascontiguousarray(shape),
        source_strides=np.ascontiguousarray(source_strides * itemsize),
        destination_strides=np.ascontiguousarray(destination_strides * itemsize),
        position=np.zeros(shape.shape, np.int64),
        source=source,
        destination=write.offset[order] * itemsize,
    )


def _scaled(sample: Runs, nbytes: np.ndarray) -> Runs:
    """Whole messages, from samples of them. A sample with no break stands for a single run."""
    scale = nbytes / sample.nbytes
    whole = Runs._make([*np.rint(np.array(sample[:-1]) * scale).astype(np.int64), sample.digest])
    return whole._replace(
        nbytes=nbytes,
        source_runs=np.where(sample.source_runs > 1, whole.source_runs, 1),
        arrivals=np.where(sample.arrivals > 1, whole.arrivals, 1),
    )


@jit
def _walk(pieces: _Pieces, first_piece: np.ndarray, is_padded: bool, runs: Runs) -> None:
    """Fill in `runs`, from the first joint runs of each message."""
    sample = np.empty((SAMPLED_RUNS, 3), np.int64)
    for message in range(len(first_piece) - 1):
        count = _take_sample(pieces, first_piece[message], first_piece[message + 1], sample)
        source_end = destination_end = -1
        for k in range(count):
            source, destination, length = sample[k, 0], sample[k, 1], sample[k, 2]
            _add_to_source_runs(runs, message, source, length, source_end)
            _add_to_arrivals(runs, message, destination, length, destination_end)
            if is_padded:
                _add_joint_run(runs, message, 0, 0, length)
            else:
                _add_joint_run(runs, message, source, destination, length)
            source_end, destination_end = source + length, destination + length


@inline
def _take_sample(pieces: _Pieces, low: int, stop: int, sample: np.ndarray) -> int:
    """Merge the runs of some pieces into rows (source, destination, length), and count those."""
    count, source_end, destination_end = 0, -1, -1
    while low < stop:
        piece = _earliest(pieces, low, stop)
        source, destination = pieces.source[piece], pieces.destination[piece]
        length = pieces.length[piece]
        if source != source_end or destination != destination_end:
            if count == len(sample):
                break
            sample[count, 0], sample[count, 1], sample[count, 2] = source, destination, 0
            count += 1
        sample[count - 1, 2] += length
        source_end, destination_end = source + length, destination + length
        _advance(pieces, piece)
        while low < stop and pieces.source[low] == _FINISHED:
            low += 1
    return count


@inline
def _earliest(pieces: _Pieces, low: int, stop: int) -> int:
    """The piece whose next run comes first at the source."""
    earliest = low
    for piece in range(low + 1, stop):
        if pieces.first_address[piece] >= pieces.source[earliest]:
            break  # so are all the later ones
        if pieces.source[piece] < pieces.source[earliest]:
            earliest = piece
    return earliest


@inline
def _advance(pieces: _Pieces, piece: int) -> None:
    """Move on to a piece's next run, as an odometer does."""
    for axis in range(pieces.shape.shape[1] - 1, -1, -1):
        is_last = pieces.position[piece, axis] + 1 == pieces.shape[piece, axis]
        move = -pieces.position[piece, axis] if is_last else 1
        pieces.position[piece, axis] += move
        pieces.source[piece] += move * pieces.source_strides[piece, axis]
        pieces.destination[piece] += move * pieces.destination_strides[piece, axis]
        if not is_last:
            return
    pieces.source[piece] = _FINISHED


@inline
def _add_to_source_runs(runs: Runs, message: int, start: int, length: int, last_end: int) -> None:
    words_before = start // WORD_BYTES
    if start == last_end:
        words_before += start % WORD_BYTES > 0  # that word has been counted
    else:
        runs.source_runs[message] += 1
        runs.digest[message] = (runs.digest[message] * _MIXER + last_end) * _MIXER + start
    runs.covering_words[message] += (start + length + WORD_BYTES - 1) // WORD_BYTES - words_before


@inline
def _add_to_arrivals(runs: Runs, message: int, start: int, length: int, last_end: int) -> None:
    if start == last_end:
        runs.ragged_bytes[message] -= start % WORD_BYTES  # that was not the end after all
    else:
        runs.arrivals[message] += 1
        runs.ragged_bytes[message] += -start % WORD_BYTES
    runs.ragged_bytes[message] += (start + length) % WORD_BYTES


@inline
def _add_joint_run(runs: Runs, message: int, source: int, destination: int, length: int) -> None:
    in_vectors = _bytes_in_atoms(source, destination, length, VECTOR_BYTES)
    in_words = _bytes_in_atoms(source, destination, length, WORD_BYTES)
    runs.nbytes[message] += length
    runs.joint_runs[message] += 1
    runs.word_bytes[message] += in_words - in_vectors
    runs.subword_bytes[message] += length - in_words
    if (source - destination) % WORD_BYTES:
        runs.shifted_bytes[message] += length


@inline
def _bytes_in_atoms(source: int, destination: int, length: int, atom: int) -> int:
    """The bytes of a run that lie in whole atoms of this size, aligned at both ends."""
    if (source - destination) % atom:
        return 0
    return max(0, (source + length) // atom - (source + atom - 1) // atom) * atom
