"""Integer columns, in which planners and kernels describe many vertices or regions at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_KEY_RANGE = 2**62


def ceil_div(numerator: Any, denominator: Any) -> Any:
    """The quotient, rounded up, of numbers or of columns."""
    return -(-numerator // denominator)


def starts(counts: np.ndarray) -> np.ndarray:
    """Where consecutive runs of these lengths begin, and where the last one ends."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (k, i) with i < counts[k], as two columns."""
    parent = np.repeat(np.arange(len(counts)), counts)
    return parent, np.arange(len(parent)) - starts(counts)[parent]


def pick(counts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of consecutive runs of these lengths: each k, beside each row of the run `chosen[k]`."""
    k, nth = expand(counts[chosen])
    return k, starts(counts)[chosen][k] + nth


def total(group: np.ndarray, amounts: ArrayLike, groups: int) -> np.ndarray:
    """The integer sum of the amounts in each group."""
    sums = np.zeros(groups, np.int64)
    np.add.at(sums, group, np.asarray(amounts, np.int64))
    return sums


def row_major_strides(shape: np.ndarray) -> np.ndarray:
    """The strides [box, axis] of boxes of these shapes, each packed with its last axis fastest."""
    return np.asarray(shape.prod(axis=1, keepdims=True) // shape.cumprod(axis=1))


def distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table's distinct rows, as row numbers in sorted order, and each row's place among them."""
    if not len(columns[0]):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    keys = sort_keys(*columns)
    order = sorted_order(keys)
    new = np.zeros(len(order), bool)
    new[0] = True
    for key in keys:
        ordered = key[order]
        new[1:] |= ordered[1:] != ordered[:-1]
    place = np.empty(len(order), np.int64)
    place[order] = np.cumsum(new) - 1
    return np.minimum.reduceat(order, np.flatnonzero(new)), place


def sort_keys(*columns: np.ndarray) -> list[np.ndarray]:
    """As few columns as will sort and compare as these do, since each takes a pass of a sort."""
    keys: list[np.ndarray] = []
    room = 0  # the factor by which the range of the last key may still grow
    for column in columns:
        least = int(column.min())
        extent = int(column.max()) - least + 1
        if extent > _KEY_RANGE:
            keys, room = [*keys, column], 0
        elif extent > max(room, 1):
            keys, room = [*keys, column.astype(np.int64) - least], _KEY_RANGE // extent
        elif extent > 1:
            keys[-1], room = keys[-1] * extent + (column.astype(np.int64) - least), room // extent
    return keys or [columns[0]]


def sorted_order(keys: list[np.ndarray]) -> np.ndarray:
    """The rows in order of their keys. Equal rows come in no particular order."""
    if len(keys) > 1:
        return np.lexsort(keys[::-1])
    is_sorted = (keys[0][1:] >= keys[0][:-1]).all()
    return np.arange(len(keys[0])) if is_sorted else np.argsort(keys[0])


def count_distinct(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """How many different values each group has, where equal pairs are next to one another."""
    repeats = (group[1:] == group[:-1]) & (values[1:] == values[:-1])
    return np.bincount(np.append(group[:1], group[1:][~repeats]), minlength=groups)


def occurring(column: np.ndarray) -> np.ndarray:
    """`np.unique` of numbers that are not negative, by sorting: its hashing is slower on these."""
    ordered = np.sort(column)
    return ordered[np.diff(ordered, prepend=-1) != 0]


def split_evenly(size: int, grain: int, parts: int, minimum: int) -> np.ndarray:
    """The bounds of at most `parts` runs of whole grains, each of about `minimum` or more."""
    grains = -(-size // grain)
    if not grains:
        return np.zeros(1, np.int64)
    parts = min(parts, max(1, grains // -(-minimum // grain)))
    parts = -(-grains // -(-grains // parts))
    return np.minimum(np.arange(parts + 1) * grains // parts * grain, size)


def split_bounds(size: Any, parts: int) -> np.ndarray:
    """The bounds [..., parts + 1] of the runs that `np.array_split` cuts from each size."""
    length, longer = np.divmod(np.asarray(size)[..., None], parts)
    part = np.arange(parts + 1)
    return part * length + np.minimum(part, longer)


def part_counts(size: int) -> np.ndarray:
    """The numbers of even parts at which the longest part gets shorter."""
    small = np.arange(1, math.isqrt(size) + 2)
    return np.unique(-(-size // np.append(small, -(-size // small))))


def prime_factors(number: int) -> list[int]:
    """In ascending order, each as often as it divides the number."""
    factor = next((k for k in range(2, number + 1) if number % k == 0), None)
    return [factor, *prime_factors(number // factor)] if factor else []


def spaced(chip: np.ndarray, tiles: int, phase: float = 0) -> np.ndarray:
    """Tiles for items that belong on these chips: in order, and evenly spaced on each chip."""
    counts, tile = np.bincount(chip), np.empty_like(chip)
    ordered, nth = expand(counts)
    tile[np.argsort(chip, kind="stable")] = (nth + phase) * tiles // counts[ordered]
    return chip * tiles + tile
