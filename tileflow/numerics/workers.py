"""What a worker keeps between instructions: its generator, rounding settings and exception flags.

A worker is one record of a structured array. NumPy and Numba both see such a record by reference.
The generator is xoroshiro128aox (Hanlon and Felix, arXiv:2203.04058).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tileflow.numerics.compiler import inline, jit

WORKERS = 6  # on each tile
OVERFLOW, NAN = 1, 2  # flags: a result was too large for a half; a half result was NaN

STATE = np.dtype(
    [("s0", "u8"), ("s1", "u8"), ("flags", "u1"), ("stochastic", "?"), ("nan_on_overflow", "?")],
    align=True,
)


@inline
def _rotate(word: Any, by: int) -> Any:
    return word << np.uint64(by) | word >> np.uint64(64 - by)


@inline
def _step(s0: Any, s1: Any) -> tuple[Any, Any, Any]:
    differ, both = s0 ^ s1, s0 & s1
    output = differ ^ (_rotate(both, 1) | _rotate(both, 2))
    return output, _rotate(s0, 55) ^ differ ^ differ << np.uint64(14), _rotate(differ, 36)


@inline
def advance(worker: Any) -> tuple[Any, Any]:
    """One draw, which is two steps of the generator: the 64-bit words r0 and r1."""
    r0, s0, s1 = _step(worker["s0"], worker["s1"])
    r1, worker["s0"], worker["s1"] = _step(s0, s1)
    return r0, r1


def seed_workers(tiles: ArrayLike, seed: int, modifier: int = 0) -> np.ndarray:
    """The workers [tile, 6] of the given tiles, seeded by PopLibs' rule."""
    tile = np.asarray(tiles, np.uint64)[:, None]
    workers = np.zeros((len(tile), WORKERS), STATE)
    low = (tile << 4 ^ 0xAAAAAAA0) & 0xFFFFFFFF | np.arange(WORKERS, dtype=np.uint64)
    workers["s0"] = seed
    workers["s1"] = low | ((modifier ^ 0x55555555) & 0xFFFFFFFF) << 32
    _skip(workers.ravel(), 15)
    return workers


def starting_workers(tiles: int, settings: Mapping[str, Any]) -> np.ndarray:
    """The workers [tile, 6] as a program with a graph's settings finds them."""
    workers = seed_workers(np.arange(tiles), settings["seed"])
    workers["stochastic"] = settings["rounding"] == "stochastic"
    workers["nan_on_overflow"] = settings["overflow"] == "nan"
    return workers


@jit
def _skip(workers: np.ndarray, draws: int) -> None:
    for k in range(len(workers)):
        for _ in range(draws):
            advance(workers[k])


def draw(worker: Any, count: int) -> np.ndarray:
    """The words [count, 2] of a worker's next draws."""
    words = np.empty((count, 2), np.uint64)
    _draw(worker, words)
    return words


@jit
def _draw(worker: Any, words: np.ndarray) -> None:
    for k in range(len(words)):
        words[k, 0], words[k, 1] = advance(worker)


def noise(worker: Any, count: int) -> np.ndarray:
    """The noise [count, 4 lanes] of a worker's next `count` instructions with half results.

    Under nearest rounding those instructions draw nothing, and the noise is unused.
    """
    if not worker["stochastic"]:
        return np.zeros((count, 4), np.uint32)
    return noise_of(draw(worker, count))


def noise_of(words: np.ndarray) -> np.ndarray:
    """Each lane's 24 bits of noise from some draws: 16 of r0, and above those 8 of r1."""
    r0, r1 = words.T[:, :, None]
    lane = np.arange(4, dtype=np.uint64)
    return (r0 >> 16 * lane & 0xFFFF | (r1 >> 8 * lane & 0xFF) << 16).astype(np.uint32)
