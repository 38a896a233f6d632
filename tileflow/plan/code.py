"""The bytes of code that steps take. Code stays in a tile's memory for the whole program.

*Exchange code* is the timed list of a tile's sends and receives in a step. Its sizes follow the
instruction encodings in osmarks/ipu-stack (EXCHANGE_FOOTPRINT_2026_09_08.md). *Control code* is the
supervisor's program. No figures for it are published, so its sizes are assumed counts of four-byte
instructions.
"""

from typing import Any

EXCHANGE_BYTES = 8  # for a tile to take part in an exchange
SEND_BYTES = 8
LONG_SEND_BYTES, SHORT_SEND_WORDS = 4, 64  # a longer send takes one instruction more
RECEIVE_BYTES = 8
POINTER_BYTES = 4  # for an arrival that does not continue the one before
HOST_PACKET_BYTES, HOST_HEADER_BYTES = 1024, 8  # a tile keeps the header of each packet

STEP_BYTES = 16  # to sync, call the exchange, wait for the workers and return
LAUNCH_BYTES = 8  # to point at a vertex's state and run it
CALL_BYTES = 4  # for each place in the program that runs the step

COPY_STATE_BYTES = 12  # the mean vertex state in a profile in Graphcore's TensorFlow user guide


def send_bytes(sends: Any, words: Any) -> Any:
    """The code to send so many words, in so many even runs."""
    return sends * (SEND_BYTES + LONG_SEND_BYTES * (words > SHORT_SEND_WORDS * sends))


def receive_bytes(receives: Any, messages: Any) -> Any:
    """The code to receive a parcel. Each of its messages is timed to continue the one before."""
    pointers = receives - messages + (messages > 0)
    return receives * RECEIVE_BYTES + pointers * POINTER_BYTES


def estimated_bytes(messages: Any) -> Any:
    """All the code of a step with one vertex, on a tile that receives so many whole messages.

    The tile is taken to send as many as it receives.
    """
    exchange = EXCHANGE_BYTES * (messages > 0) + messages * (RECEIVE_BYTES + SEND_BYTES)
    return exchange + STEP_BYTES + LAUNCH_BYTES + CALL_BYTES
