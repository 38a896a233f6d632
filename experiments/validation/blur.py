"""A 3 x 3 blur of an image of four channels, on one or more GC2s.

The image is cut as thorbenlouw/lbm-graphcore cut it at commit 97cd841, which was the one measured:
into a strip for each chip, a grid of blocks for its tiles, and six parts for each tile's workers.
A rectangle here is a row [top, left, height, width], in pixels.
"""

import math
from functools import cache

import numpy as np
import xarray as xr
from common import blank, copy_cycles, loop_codelet, on_chip_exchange, vertex_cycles

import tileflow as tfl
from tileflow.columns import split_bounds
from tileflow.numerics import WORKERS

CHANNELS = 4
PASSES = 200
PROFILED_SIZE = 2200, 1122  # the width and the height of the image whose phases are published
# The slots for a pixel. Those for halves are fitted to blur-phase-1-half4-compute. Those for floats
# are guessed from the C++, at one for each load, operation and store, and one for the loop.
PIXEL_SLOTS = {"float16": 28, "float32": 85}
ROWS, COLUMNS = 0, 1


def phase(name: str, ipus: int, dtype: str) -> float:
    """The cycles of one phase of a pass, on its slowest tile."""
    profile = _one_pass(*PROFILED_SIZE, ipus, dtype, 1)
    blurring, writing_back = profile.isel(step=0), profile.isel(step=1)
    phases = {
        "sync": blurring.cycles.sel(phase="sync"),
        "links": blurring.link_cycles,
        "exchange": on_chip_exchange(blurring),
        "gather": copy_cycles(blurring),
        "vertices": vertex_cycles(blurring),
        "scatter": copy_cycles(writing_back),
    }
    return float(np.max(phases[name]))


def seconds(width: int, height: int, ipus: int, least_side: int = 1) -> float:
    """The time of all the passes over an image of halves. No block is under `least_side` a side."""
    return PASSES * float(_one_pass(width, height, ipus, "float16", least_side).seconds)


@cache
def _one_pass(width: int, height: int, ipus: int, dtype: str, least_side: int) -> xr.Dataset:
    """Each worker reads its part, with its four edges and four corners as separate fields."""
    graph = tfl.Graph(tfl.target("gc2", ipus=ipus))
    tile, blocks = _tile_blocks(graph.target, width, height, least_side)
    old = blank(graph, "old", (height, width, CHANNELS), dtype)
    graph.map(_pixels(old, blocks[:, :2], blocks[:, 2:]), tile)
    new = graph.clone("new", old)

    parts = _worker_parts(blocks)
    fields = {f"old{i}{j}": _neighbours(old, parts, i, j) for i, j in np.ndindex(3, 3)}
    with graph.compute_set("blur") as step:
        step.add(
            loop_codelet(PIXEL_SLOTS[dtype], writes=("new",)),
            tile.repeat(WORKERS),
            new=_pixels(new, parts[:, :2], parts[:, 2:]),
            turns=parts[:, 2] * parts[:, 3],
            **fields,
        )
    return graph.plan().profile


def _tile_blocks(
    target: tfl.Target, width: int, height: int, least_side: int
) -> tuple[np.ndarray, np.ndarray]:
    """The tiles in use, and the rectangle of each. Chips cut the axis that leaves less over."""
    rows_left_over, columns_left_over = height % target.ipus / height, width % target.ipus / width
    axis = ROWS if rows_left_over < columns_left_over else COLUMNS
    strips = _cut(np.array([[0, 0, height, width]]), axis, target.ipus)
    grids = [_near_square_grid(strip, target.tiles, least_side) for strip in strips]
    tiles = [chip * target.tiles + np.arange(len(grid)) for chip, grid in enumerate(grids)]
    return np.concatenate(tiles), np.concatenate(grids)


def _near_square_grid(strip: np.ndarray, tiles: int, least_side: int) -> np.ndarray:
    height, width = strip[2:]
    across = min(width // least_side, math.ceil(math.sqrt(tiles * width / height)))
    down = min(height // least_side, tiles // across)
    return _cut(_cut(strip[None], ROWS, down), COLUMNS, across)


def _worker_parts(blocks: np.ndarray) -> np.ndarray:
    """Each block in six, along the axis that leaves less over."""
    height, width = blocks[:, 2:].T
    cuts_rows = height % WORKERS / height <= width % WORKERS / width
    by_rows, by_columns = _cut(blocks, ROWS, WORKERS), _cut(blocks, COLUMNS, WORKERS)
    return np.where(cuts_rows.repeat(WORKERS)[:, None], by_rows, by_columns)


def _cut(rectangles: np.ndarray, axis: int, count: int) -> np.ndarray:
    """Each rectangle in so many parts along an axis, the longer ones first."""
    bounds = split_bounds(rectangles[:, 2 + axis], count)
    parts = np.repeat(rectangles, count, axis=0)
    parts[:, axis] += bounds[:, :-1].ravel()
    parts[:, 2 + axis] = np.diff(bounds).ravel()
    return parts


def _neighbours(image: tfl.Tensor, parts: np.ndarray, row: int, column: int) -> tfl.Regions:
    """One of the 3 x 3 regions of which each part is the middle. It is empty outside the image."""
    first, stop = parts[:, :2], parts[:, :2] + parts[:, 2:]
    lines = np.clip([first - 1, first, stop, stop + 1], 0, image.shape[:2])  # [line, part, axis]
    low = np.column_stack([lines[row, :, ROWS], lines[column, :, COLUMNS]])
    high = np.column_stack([lines[row + 1, :, ROWS], lines[column + 1, :, COLUMNS]])
    return _pixels(image, low, high - low)


def _pixels(image: tfl.Tensor, corner: np.ndarray, size: np.ndarray) -> tfl.Regions:
    """All the channels of some rectangles."""
    return image.boxes(np.insert(corner, 2, 0, axis=1), np.insert(size, 2, CHANNELS, axis=1))
