"""Random bits that depend on an element's index, and not on where it lives."""

import numpy as np

from tileflow.numerics.compiler import jit


@jit
def random_words(index: np.ndarray, seed: np.uint64, modifier: np.uint64) -> np.ndarray:
    """64 random bits for each index, from SplitMix64 (Steele, Lea and Flood, 2014)."""

    def split_mix(state, count):  # type: ignore[no-untyped-def]
        z = state + (count + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return z ^ z >> np.uint64(31)

    state, words = split_mix(seed, modifier), np.empty(len(index), np.uint64)
    for k in range(len(index)):
        words[k] = split_mix(state, np.uint64(index[k]))
    return words
