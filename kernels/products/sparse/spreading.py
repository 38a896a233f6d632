"""The steps of a sparse product, with a tile for each cell of each share of the batch.

A tile receives the blocks of its cell and the panels that they meet, in slices of its share if they
do not fit at once. The bands' partial results are summed afterwards.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Choice, Field, Regions, Tensor, TileflowError
from tileflow.columns import distinct, expand, pick, spaced, starts
from tileflow.kernels.grids import spelt
from tileflow.kernels.pieces import even_part
from tileflow.kernels.products.sparse import meta_info
from tileflow.kernels.products.sparse.arithmetic import STATIC
from tileflow.kernels.products.sparse.work import Cells, ProductWork, SparseWork
from tileflow.kernels.products.turning import laid_along
from tileflow.kernels.reduction.partials import Makers, sum_partials


@dataclass(frozen=True)
class _Tiles:
    """The tiles that take part, share by share and then in order of cell."""

    number: np.ndarray
    cell: np.ndarray
    band: np.ndarray  # on its chip
    col_part: np.ndarray  # the part of the columns that its chip has
    run: np.ndarray
    first_sample: np.ndarray
    samples: np.ndarray
    left: np.ndarray  # its first feature of the result
    features: np.ndarray

    @staticmethod
    def of(work: SparseWork, cells: Cells, shares_on_chip: int) -> "_Tiles":
        shares, runs_on_chip = shares_on_chip * work.batch_chips, cells.runs // work.row_chips
        share, cell = np.divmod(np.arange(shares * len(cells)), len(cells))
        band, run = np.divmod(cell, cells.runs)
        bands_on_chip = cells.bands // work.col_chips
        col_part, band = np.divmod(band, bands_on_chip)
        row_part, run_on_chip = np.divmod(run, runs_on_chip)
        chip = share // shares_on_chip + work.cut.chip(col_part, row_part)  # one term is 0
        on_chip = (share % shares_on_chip * bands_on_chip + band) * runs_on_chip + run_on_chip
        first_sample, stop_sample = even_part(0, work.batch, share, shares)
        left = np.minimum(cells.top * work.block, work.width)
        right = np.minimum((cells.top + cells.height) * work.block, work.width)
        return _Tiles(
            number=chip * work.graph.target.tiles + on_chip,
            cell=cell,
            band=band,
            col_part=col_part,
            run=run,
            first_sample=first_sample,
            samples=stop_sample - first_sample,
            left=left[cell],
            features=(right - left)[cell],
        )

    def sliced(self, start: np.ndarray, stop: np.ndarray) -> "_Tiles":
        """The same tiles, each with only a range of its samples."""
        return replace(self, first_sample=self.first_sample + start, samples=stop - start)

    def sums(self, partials: Tensor) -> Regions:
        """Each tile's box of `partials`, which is [bands, chips, batch, width]."""
        zeros = np.zeros_like(self.band)
        start = np.column_stack([self.band, self.col_part, self.first_sample, self.left])
        shape = np.column_stack([zeros + 1, zeros + 1, self.samples, self.features])
        return partials.boxes(start, shape)


@dataclass(frozen=True)
class _CellBlocks:
    """The blocks in order of cell, and the panels that each cell needs."""

    cell: np.ndarray  # [block]
    stored_at: np.ndarray  # [block]: its place in the tensor of blocks
    row: np.ndarray  # [block]: counted from its cell's first
    panel: np.ndarray  # [block]: counted among its cell's
    panel_col: np.ndarray  # the block column of each panel of each cell

    @staticmethod
    def of(work: SparseWork, cells: Cells) -> "_CellBlocks":
        order = np.argsort(cells.of_block, kind="stable")
        cell, col = cells.of_block[order], work.pattern.col[order]
        example, panel = distinct(cell, col)
        return _CellBlocks(
            cell=cell,
            stored_at=work.pattern.stored_at[order],
            row=work.pattern.row[order] - cells.top[cell],
            panel=panel - starts(cells.panels)[cell],
            panel_col=col[example],
        )

    def stretches(self, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first block and the length of each stretch of one owner that is stored together."""
        follows_on = np.diff(self.stored_at, prepend=-2) == 1
        is_same_owner = np.diff(owner, prepend=-1) == 0
        first = np.flatnonzero(~(follows_on & is_same_owner))
        return first, np.diff(first, append=len(owner))


def spread(work: SparseWork, choice: Choice, advice: str) -> Tensor:
    """Add the steps of the chosen spreading, and return the result. `advice` is for a refusal."""
    graph = work.graph
    w = laid_along(graph, work.w, -2 if work.transposed else -1)
    work = replace(work, w=w, s=laid_along(graph, work.s, 1))
    cells = work.cells(choice["runs"], choice["bands"])
    tiles, blocks = _Tiles.of(work, cells, choice["shares"]), _CellBlocks.of(work, cells)
    if choice.fits:  # or else the refusal for want of memory says more
        _check_addressable(blocks, advice)
    if graph.may_place(work.w) and work.w.shape[0] == 1:
        _place_weights(work.w, work, cells, blocks, tiles)
    if choice["fetches_weights"]:
        work = replace(work, w=_fetched_weights(work, cells, blocks, tiles))
    if graph.may_place(work.s):
        _place_panels(work, choice["shares"], choice["at_ends"])

    shape = choice["bands"], work.col_chips, work.batch, work.width
    partials = graph.tensor("product", shape, work.partials)
    graph.map(tiles.sums(partials), tiles.number)
    vertices = _Vertices(work, cells, blocks, tiles)
    for serial in choice.split(work.name, tiles.samples):
        with graph.compute_set(serial.name, advice) as step:
            fields = vertices.fields(tiles.sliced(serial.start, serial.stop), partials)
            step.add(STATIC, vertices.tile, **fields)
    record_choice(work, choice)
    makers = _summers(work, cells, tiles) if work.col_chips == 1 else None
    return sum_partials(graph, partials, work.s.dtype, makers=makers)


def record_choice(work: ProductWork, choice: Choice) -> None:
    chips = {"chips": spelt((work.row_chips, work.col_chips))} if work.cut.count > 1 else {}
    work.graph.record(
        work.name,
        partition=spelt((choice["runs"], choice["bands"])),
        batch_split=choice.slices,
        batch_parallel=choice["shares"],
        **chips,
    )


def _check_addressable(blocks: _CellBlocks, advice: str) -> None:
    if max(blocks.row.max(initial=0), blocks.panel.max(initial=0)) >= meta_info.MOST_LINES:
        raise TileflowError(
            f"a tile has more block rows or columns than 16-bit meta-info can address; {advice}"
        )


def _place_weights(
    w: Tensor, work: SparseWork, cells: Cells, blocks: _CellBlocks, tiles: _Tiles
) -> None:
    """Deal the blocks of each cell among the tiles that use them, one for each share.

    If `w` has several copies, the shares are divided among them.
    """
    shares = len(tiles.number) // len(cells) // w.shape[0]
    _, nth_in_cell = expand(cells.blocks)
    share = nth_in_cell * shares // cells.blocks[blocks.cell]
    home = share * len(cells) + blocks.cell
    first, length = blocks.stretches(home)
    copy, stretch = expand(np.full(w.shape[0], len(first)))
    regions = weight_stretches(w, copy, blocks.stored_at[first][stretch], length[stretch])
    work.graph.map(regions, tiles.number[copy * shares * len(cells) + home[first][stretch]])


def _fetched_weights(work: SparseWork, cells: Cells, blocks: _CellBlocks, tiles: _Tiles) -> Tensor:
    """A copy of the weights on the chips that use them, so that no slice needs the links for it."""
    graph, w = work.graph, work.w
    fetched = graph.tensor(f"{w.name} fetched", (work.batch_chips, *w.shape[1:]), w.dtype)
    _place_weights(fetched, work, cells, blocks, tiles)
    graph.copy(w[0], fetched, f"fetch {w.name}")
    return fetched


def _place_panels(work: SparseWork, shares_on_chip: int, at_ends: bool) -> None:
    """Spread each share's panels evenly over chips that need them."""
    shares, width = shares_on_chip * work.batch_chips, work.pattern.width
    share, col = np.indices((shares, width)).reshape(2, -1)
    chip = share // shares_on_chip
    if work.cut.count > 1:
        chip = work.panel_uses.dealt_homes(at_ends, work.cut.count)[col]
    start, stop = even_part(0, work.batch, share, shares)
    work.graph.map(_panels(work, start, stop - start, col), spaced(chip, work.graph.target.tiles))


class _Vertices:
    """A vertex on each tile that has any of the result to make. Slices share its weights."""

    def __init__(self, work: SparseWork, cells: Cells, blocks: _CellBlocks, tiles: _Tiles) -> None:
        self._work = work
        self._busy = np.flatnonzero(tiles.features > 0)
        self.tile, cell = tiles.number[self._busy], tiles.cell[self._busy]
        self._meta: Field = meta_info.encode(blocks.row, blocks.panel, cells.blocks, cell)
        self._weights = self._weights_of(cells, blocks, cell)
        vertex, panel = pick(cells.panels, cell)
        self._panel_counts = cells.panels[cell]
        self._panel_user, self._panel_col = self._busy[vertex], blocks.panel_col[panel]

    def fields(self, tiles: _Tiles, partials: Tensor) -> dict[str, Any]:
        """The fields in one slice, whose samples `tiles` has."""
        work, user = self._work, self._panel_user
        panels = _panels(work, tiles.first_sample[user], tiles.samples[user], self._panel_col)
        return {
            "x": panels.grouped(self._panel_counts),
            "w": self._weights,
            "meta": self._meta,
            "out": tiles.sums(partials)[self._busy],
            "block": work.block,
            "flip": work.transposed,
        }

    def _weights_of(self, cells: Cells, blocks: _CellBlocks, cell: np.ndarray) -> Regions:
        """Each vertex's blocks, from its own chip's copy if there are several."""
        w = self._work.w
        first, length = blocks.stretches(blocks.cell)
        stretches_in_cell = np.bincount(blocks.cell[first], minlength=len(cells))
        vertex, stretch = pick(stretches_in_cell, cell)
        copy = self.tile // self._work.graph.target.tiles % w.shape[0]
        regions = weight_stretches(
            w, copy[vertex], blocks.stored_at[first][stretch], length[stretch]
        )
        return regions.grouped(stretches_in_cell[cell])


def _summers(work: SparseWork, cells: Cells, tiles: _Tiles) -> Makers:
    """The runs of different bands do not line up, so the tiles sum runs of even height instead."""
    sections = work.sections
    runs_each = cells.runs // sections.down
    section, run = np.divmod(tiles.run, runs_each)
    bounds = np.searchsorted(sections.of_row, np.arange(sections.down + 1))
    top, bottom = even_part(bounds[section], bounds[section + 1], run, runs_each)
    left, right = np.minimum([top * work.block, bottom * work.block], work.width)
    return Makers(
        tile=tiles.number,
        partial=tiles.band,
        start=np.column_stack([tiles.first_sample, left]),
        stop=np.column_stack([tiles.first_sample + tiles.samples, right]),
    )


def _panels(work: SparseWork, first_sample: Any, samples: Any, col: np.ndarray) -> Regions:
    """Panels of `s`, for some samples each. The last block column may be cut short."""
    left = col * work.block
    features = np.minimum(work.block, work.s.shape[1] - left)
    return work.s.boxes(np.column_stack([first_sample, left]), np.column_stack([samples, features]))


def weight_stretches(w: Tensor, copy: Any, first: np.ndarray, length: np.ndarray) -> Regions:
    """Stretches of blocks that are stored together, each in some copy of the weights."""
    start = np.zeros((len(first), w.ndim), np.int64)
    start[:, 0], start[:, 1] = copy, first
    shape = np.tile([1, 1, *w.shape[2:]], (len(first), 1))
    shape[:, 1] = length
    return w.boxes(start, shape)
