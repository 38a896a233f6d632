"""Which Dask worker holds which group of neighbouring tiles."""

from collections.abc import Mapping

import numpy as np

Pins = dict[int, str]  # a Dask worker's address, by the first tile of a group


def rebalance(pins: Pins, threads: Mapping[str, int]) -> Pins:
    """Give each Dask worker groups in proportion to its threads.

    A group stays where it is while that Dask worker has room, since moving it moves its memory.
    The others are dealt in order, so that neighbours stay together.
    """
    threads_before = np.cumsum([0, *threads.values()])
    groups_before = threads_before * len(pins) // threads_before[-1]
    room = dict(zip(threads, np.diff(groups_before).tolist(), strict=True))
    staying: Pins = {}
    for tile, address in sorted(pins.items()):
        if room.get(address):
            staying[tile] = address
            room[address] -= 1
    moving = sorted(pins.keys() - staying.keys())
    vacancies = [address for address, count in room.items() for _ in range(count)]
    return staying | dict(zip(moving, vacancies, strict=True))
