"""The portable mask, which is a hash of the seed, a modifier and each element's row-major index."""

from typing import Any

import numpy as np

from tileflow import Field, Regions, Vertices
from tileflow.numerics.hashing import random_words


def is_kept(index: np.ndarray, seed: int, modifier: int, threshold: int) -> np.ndarray:
    """Whether each of these elements is kept: the top 16 bits of its hash are below a threshold."""
    words = random_words(index, np.uint64(seed), np.uint64(modifier % 2**32))
    return np.asarray(words >> 48 < threshold)


def index_table(out: Regions) -> Field:
    """The table from which vertices tell their elements' indices: a row for each of their boxes."""
    assert out.first is not None
    rows = np.column_stack([out.index.offset, out.index.shape, out.index.strides])
    return Field.table(rows.ravel(), np.diff(out.first) * rows.shape[1])


def vertex_mask(vertices: Vertices, k: int, threshold: int) -> np.ndarray:
    """The mask of one vertex's elements, region after region."""
    rank = vertices["out"].shape.shape[1]
    rows = vertices["indices"].arrays(k)[0].reshape(-1, 1 + 2 * rank)
    boxes = zip(rows[:, 0], rows[:, 1 : 1 + rank], rows[:, 1 + rank :], strict=True)
    index = np.concatenate([indices_in_box(*box) for box in boxes])
    if "part_starts" in vertices.fields:
        index += vertices["part_starts"][k, vertices.tile[k] // vertices.target.tiles]
    modifier = int(vertices["modifier"][k]) + vertices.iteration
    return is_kept(index, int(vertices["seed"][k]), modifier, threshold)


def part_starts(chips: tuple[int, ...], part_size: int, vertices: int) -> np.ndarray:
    """The index [vertices, the machine's chips] at which each chip's part of a tensor begins.

    Replicas run the same vertices, so these must tell from their tile which part they have.
    """
    first_index = np.zeros(max(chips) + 1, np.int64)
    first_index[list(chips)] = part_size * np.arange(len(chips))
    return np.broadcast_to(first_index, (vertices, len(first_index)))


def indices_in_box(offset: int, shape: np.ndarray, strides: np.ndarray) -> Any:
    """The index of each element of a strided box, in the box's own row-major order."""
    return offset + strides @ np.indices(tuple(shape)).reshape(len(shape), shape.prod())
