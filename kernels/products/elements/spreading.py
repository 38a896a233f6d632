"""The steps of an unstructured product, with a tile for each cell of each share of the batch.

The codelet takes the batch innermost. So the steps work on `x`, which is `s` transposed, and the
result is the transpose of what they make.
"""

from dataclasses import replace

import numpy as np

from tileflow import Choice, Field, Regions, Tensor
from tileflow.columns import ceil_div, expand, pick, spaced
from tileflow.kernels.products.elements import meta_info
from tileflow.kernels.products.elements.arithmetic import STATIC_ELEMENTS
from tileflow.kernels.products.elements.cells import Cells, ColumnStretches
from tileflow.kernels.products.elements.tiles import Tiles
from tileflow.kernels.products.elements.weights import PIECE_GRAIN_BYTES, delivered_weights
from tileflow.kernels.products.elements.work import ElementWork
from tileflow.kernels.products.sparse.spreading import record_choice
from tileflow.kernels.products.turning import has_innermost
from tileflow.kernels.reduction.partials import Makers, sum_partials

# The offsets' 16 bits can call for thousands of slices, which are slow to plan only to be refused.
MISFIT_SLICES = 128


def spread(work: ElementWork, choice: Choice) -> Tensor:
    """Add the steps of the chosen spreading, and return the result."""
    graph, cells = work.graph, work.cells(choice["runs"], choice["bands"])
    tiles = Tiles.of(work, cells, choice["shares"])
    if not (choice.fits or work.pins.slices):
        choice = replace(choice, slices=min(choice.slices, MISFIT_SLICES))
    record_choice(work, choice)
    if cells.bands == 1:
        # The sums are the result itself, which would be copied if it were a view.
        sums = graph.tensor("product", (work.batch, work.width), work.partials)
        _multiply(work, choice, cells, tiles, sums.T[None, None])
        return sum_partials(graph, sums[None, None], work.s.dtype)
    shape = choice["bands"], work.col_chips, work.width, work.batch
    partials = graph.tensor("product", shape, work.partials)
    _multiply(work, choice, cells, tiles, partials)
    return sum_partials(graph, partials, work.s.dtype, makers=_makers(tiles, choice["bands"])).T


def _multiply(
    work: ElementWork, choice: Choice, cells: Cells, tiles: Tiles, partials: Tensor
) -> None:
    """Add the steps that make `partials`, which is [bands, chips, width, batch]."""
    graph, order, columns = work.graph, cells.order(), cells.stretches()
    graph.map(_sums(partials, tiles), tiles.number)
    x = _dense_operand(work, tiles.shares, choice["at_ends"])
    weights = delivered_weights(work, cells, tiles, order)
    grains = ceil_div(tiles.samples, work.grain)
    tables = _tables(work, cells, order, z=ceil_div(grains.max(), choice.slices) * work.grain)
    for serial in choice.split(work.name, grains):
        busy = tiles.busy_in(serial.start * work.grain, serial.stop * work.grain)
        with graph.compute_set(serial.name, work.pins.advice) as step:
            step.add(
                STATIC_ELEMENTS,
                busy.number,
                x=_panels(x, columns, busy),
                w=weights.regions(busy.cell, busy.number // graph.target.tiles),
                meta=Field.table(tables.data, tables.sizes()[busy.cell], tables.offset[busy.cell]),
                out=_sums(partials, busy),
                z=busy.samples,
            )


def _panels(x: Tensor, columns: ColumnStretches, tiles: Tiles) -> Regions:
    """The rows of `x` that each tile's cell takes, for that tile's samples."""
    tile, stretch = pick(columns.counts, tiles.cell)
    start = np.column_stack([columns.first[stretch], tiles.first_sample[tile]])
    shape = np.column_stack([columns.width[stretch], tiles.samples[tile]])
    return x.boxes(start, shape).grouped(columns.counts[tiles.cell])


def _dense_operand(work: ElementWork, shares: int, at_ends: bool) -> Tensor:
    """`x`, which is a copy if `s` already lives the other way."""
    graph, s = work.graph, work.s
    if graph.may_place(s):
        _place_panels(work, s.T, shares, at_ends)
    elif not has_innermost(s, 0):
        turned = graph.tensor(f"{s.name} turned", s.shape[::-1], s.dtype)
        _place_panels(work, turned, shares, at_ends)
        graph.copy(s.T, turned, f"turn {s.name}")
        return turned
    return s.T


def _place_panels(work: ElementWork, x: Tensor, shares: int, at_ends: bool) -> None:
    """Spread each share's rows of `x` evenly over the tiles of chips that need them."""
    pattern, tiles, bounds = work.pattern, work.graph.target.tiles, work.share_bounds(shares)
    chip_of_panel = work.panel_uses.dealt_homes(at_ends, work.cut.count)
    first_panel = np.flatnonzero(np.diff(chip_of_panel, prepend=-1))
    col_bounds = pattern.first_col(np.append(first_panel, pattern.panels))
    chip, cols = chip_of_panel[first_panel], np.diff(col_bounds)

    # Each stretch of columns with one home is cut into boxes, each of which gets a tile.
    even_height = ceil_div(np.bincount(chip, cols).astype(np.int64)[chip], tiles // shares)
    least_height = ceil_div(PIECE_GRAIN_BYTES, int(np.diff(bounds).max()) * x.dtype.itemsize)
    height = np.maximum(even_height, least_height)
    stretch, nth = expand(ceil_div(cols, height))
    top = col_bounds[stretch] + nth * height[stretch]
    heights = np.diff(top, append=pattern.width)

    share, box = np.indices((len(bounds) - 1, len(top))).reshape(2, -1)
    boxes = x.boxes(
        np.column_stack([top[box], bounds[share]]),
        np.column_stack([heights[box], np.diff(bounds)[share]]),
    )
    work.graph.map(boxes, spaced(share // shares + chip[stretch[box]], tiles))


def _tables(work: ElementWork, cells: Cells, order: np.ndarray, z: int) -> Field:
    """The meta-info of each cell, which serves all its shares and slices."""
    feature = cells.feature_of(cells.run_of(work.pattern.row), work.pattern.col)
    rows = meta_info.CellRows(cells.height, cells.row_lengths(), feature[order])
    return meta_info.encode(rows, z, work.s.dtype)


def _sums(partials: Tensor, tiles: Tiles) -> Regions:
    """Each tile's box of `partials`."""
    ones = np.ones_like(tiles.band)
    start = np.column_stack([tiles.band, tiles.col_part, tiles.top, tiles.first_sample])
    return partials.boxes(start, np.column_stack([ones, ones, tiles.height, tiles.samples]))


def _makers(tiles: Tiles, bands_on_chip: int) -> Makers:
    return Makers(
        tile=tiles.number,
        partial=tiles.col_part * bands_on_chip + tiles.band,
        start=np.column_stack([tiles.top, tiles.first_sample]),
        stop=np.column_stack([tiles.top + tiles.height, tiles.first_sample + tiles.samples]),
    )
