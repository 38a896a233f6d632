"""The runs of bytes in messages, which decide what moving them costs.

A *run* is a stretch of consecutive addresses. A message's elements are taken in the order in which
they lie at its source, and fall into runs in three ways:

- A *source run* is contiguous at the source, so one instruction can send it.
- An *arrival* is contiguous at the destination, so one instruction can receive it.
- A *joint run* is both, so a copy can move it as one row.

Say that 8 consecutive halves go to the first 4 columns of a matrix with longer rows. That is one
source run, two arrivals and two joint runs. Source runs and arrivals are what the manual calls the
sender's and the receiver's *fragments*.

A message is described by *pieces*, each a strided box at the source and its like at the
destination. Runs are merged across the pieces, so they depend only on where the bytes lie. Only the
first `SAMPLED_RUNS` joint runs of a message are visited, and the rest are taken to be like those.
So the time to plan a message does not grow with its count of elements.
"""

from typing import NamedTuple

import numpy as np

from tileflow.columns import sort_keys, starts, total
from tileflow.graph.boxes import Boxes, simplify
from tileflow.numerics import inline, jit
from tileflow.targets import VECTOR_BYTES, WORD_BYTES

SAMPLED_RUNS = 128
# The columns of a sample, which has a row for each joint run.
SOURCE, DESTINATION, LENGTH = range(3)
_FINISHED = np.iinfo(np.int64).max  # in place of the address of a piece's next run
_MIXER = 0x2545F4914F6CDD1D  # any large odd number would do


class Runs(NamedTuple):
    """Columns with a row for each message."""

    nbytes: np.ndarray
    source_runs: np.ndarray
    arrivals: np.ndarray
    joint_runs: np.ndarray
    covering_words: np.ndarray  # the whole words that hold its source runs, which are what is sent
    ragged_bytes: np.ndarray  # at the ends of its arrivals, in words that they fill only in part
    # A copy within a tile is fastest in whole, aligned vectors. These bytes are in none.
    word_bytes: np.ndarray  # they are in whole, aligned words
    subword_bytes: np.ndarray  # they are not even in those
    shifted_bytes: np.ndarray  # the subword bytes that change their place within a word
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
    """The runs of some messages. The arguments have a row for each piece.

    `message` numbers the message that a piece belongs to, and `read` and `write` are its addresses
    in elements, of which 0 is aligned. If the memory `is_padded`, every run is taken to be aligned.
    """
    pieces_of_message = np.bincount(message)
    nbytes = total(message, read.size, len(pieces_of_message)) * itemsize
    sample = Runs(*np.zeros((len(Runs._fields), len(nbytes)), np.int64))
    _walk(_lattices(message, read, write, itemsize), starts(pieces_of_message), is_padded, sample)
    runs = sample if (sample.nbytes == nbytes).all() else _scaled(sample, nbytes)
    return runs._replace(digest=(sample.digest * _MIXER + nbytes) * _MIXER)


def _lattices(message: np.ndarray, read: Boxes, write: Boxes, itemsize: int) -> _Pieces:
    read, write = simplify(read, write)
    order = np.lexsort(sort_keys(message, read.offset)[::-1])
    read, write = read[order], write[order]
    has_rows = (read.strides[:, -1] == 1) & (write.strides[:, -1] == 1)
    length, shape = np.where(has_rows, read.shape[:, -1], 1), read.shape.copy()
    shape[has_rows, -1] = 1
    return _Pieces(
        first_address=read.offset * itemsize,
        length=length * itemsize,
        shape=shape,
        source_strides=read.strides * itemsize,
        destination_strides=write.strides * itemsize,
        position=np.zeros_like(shape),
        source=read.offset * itemsize,
        destination=write.offset * itemsize,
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
        _count_source_runs(sample, count, runs, message)
        _count_arrivals(sample, count, runs, message)
        _count_joint_runs(sample, count, is_padded, runs, message)


@inline
def _take_sample(pieces: _Pieces, low: int, stop: int, sample: np.ndarray) -> int:
    """Merge the runs of some pieces into the rows of a sample, and return how many it has."""
    count, source_end, destination_end = 0, -1, -1
    while low < stop:
        piece = _earliest(pieces, low, stop)
        source, destination = pieces.source[piece], pieces.destination[piece]
        length = pieces.length[piece]
        if source != source_end or destination != destination_end:
            if count == len(sample):
                break
            sample[count, SOURCE], sample[count, DESTINATION] = source, destination
            sample[count, LENGTH] = 0
            count += 1
        sample[count - 1, LENGTH] += length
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
def _count_source_runs(sample: np.ndarray, count: int, runs: Runs, message: int) -> None:
    source_runs, words, digest, last_end = 0, 0, 0, -1
    for k in range(count):
        start, end = sample[k, SOURCE], sample[k, SOURCE] + sample[k, LENGTH]
        words += (end + WORD_BYTES - 1) // WORD_BYTES - start // WORD_BYTES
        if start == last_end:
            words -= start % WORD_BYTES > 0  # the run before has that word too
        else:
            source_runs += 1
            digest = (digest * _MIXER + last_end) * _MIXER + start
        last_end = end
    runs.source_runs[message], runs.covering_words[message] = source_runs, words
    runs.digest[message] = digest


@inline
def _count_arrivals(sample: np.ndarray, count: int, runs: Runs, message: int) -> None:
    arrivals, ragged_bytes, last_end = 0, 0, -1
    for k in range(count):
        start, end = sample[k, DESTINATION], sample[k, DESTINATION] + sample[k, LENGTH]
        ragged_bytes += end % WORD_BYTES
        if start == last_end:
            ragged_bytes -= last_end % WORD_BYTES  # that was not an end after all
        else:
            arrivals += 1
            ragged_bytes += -start % WORD_BYTES
        last_end = end
    runs.arrivals[message], runs.ragged_bytes[message] = arrivals, ragged_bytes


@inline
def _count_joint_runs(
    sample: np.ndarray, count: int, is_padded: bool, runs: Runs, message: int
) -> None:
    nbytes = in_words = in_vectors = shifted = 0
    for k in range(count):
        source, destination = (0, 0) if is_padded else (sample[k, SOURCE], sample[k, DESTINATION])
        length = sample[k, LENGTH]
        nbytes += length
        in_words += _bytes_in_atoms(source, destination, length, WORD_BYTES)
        in_vectors += _bytes_in_atoms(source, destination, length, VECTOR_BYTES)
        shifted += length if (source - destination) % WORD_BYTES else 0
    runs.nbytes[message], runs.joint_runs[message] = nbytes, count
    runs.word_bytes[message], runs.subword_bytes[message] = in_words - in_vectors, nbytes - in_words
    runs.shifted_bytes[message] = shifted


@inline
def _bytes_in_atoms(source: int, destination: int, length: int, atom: int) -> int:
    """The bytes of a run that lie in whole atoms of this size, aligned at both ends."""
    if (source - destination) % atom:
        return 0
    return max(0, (source + length) // atom - (source + atom - 1) // atom) * atom
