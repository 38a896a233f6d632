"""The hardware mask of a dropout, worked out without a run, for its float64 reference."""

import numpy as np

from tileflow import Field, Occasion, Regions, Vertices, numerics
from tileflow.columns import starts
from tileflow.kernels.random.arithmetic import DROPOUT
from tileflow.kernels.random.portable import indices_in_box
from tileflow.numerics import WORKERS


def hardware_mask(occasion: Occasion, keep: float, modifier: int | None) -> np.ndarray:
    """Which elements a run keeps. Without a modifier, this advances the occasion's generators.

    The mask does not depend on the values, so it is what the codelet leaves of a tensor of ones.
    """
    graph, result = occasion.graph, occasion.result
    tile, regions, _ = result.alongside(occasion.operands[0])
    tiles, region_counts = np.unique(occasion.first_tile + tile, return_counts=True)
    workers = occasion.workers[tiles]
    if modifier is not None:
        seeded = numerics.seed_workers(tiles, graph.seed, modifier + occasion.iteration)
        workers["s0"], workers["s1"] = seeded["s0"], seeded["s1"]

    layout = starts(regions.index.size)[:-1], regions.index.shape, starts(region_counts)
    ones, out = np.ones(result.size, result.dtype), np.empty(result.size, result.dtype)
    ones.flags.writeable = False
    fields = {
        "x": Field(ones, *layout),
        "out": Field(out, *layout),
        "keep": np.full(len(tiles), keep),
        "scale": np.ones(len(tiles)),
    }
    first_worker = WORKERS * np.arange(len(tiles))
    DROPOUT.compute(Vertices(graph.target, tiles, fields, workers.reshape(-1), first_worker))
    if modifier is None:
        occasion.workers[tiles] = workers

    is_kept = np.empty(result.size, bool)
    is_kept[_element_indices(regions)] = out != 0
    return is_kept.reshape(result.shape)


def _element_indices(regions: Regions) -> np.ndarray:
    """The row-major index of every element, in the order in which the vertices take them."""
    boxes = zip(regions.index.offset, regions.index.shape, regions.index.strides, strict=True)
    return np.concatenate([indices_in_box(*box) for box in boxes])
