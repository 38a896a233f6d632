"""The grids that a correlation can take, each with an estimate of its time and its memory.

A grid is judged by its largest vertex, as if that were far from any edge of the image.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileflow import Candidates, Estimate, Graph, Target, Tensor, TileflowError
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise import costs
from tileflow.kernels.depthwise.arithmetic import LANES
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.correlation import BATCH, GROUPS, Correlation
from tileflow.kernels.depthwise.worklists import ENTRY_WORDS, WORD_BYTES
from tileflow.kernels.grids import GridList, finest_grid, list_grids
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

OFFSET_MAX = 0xFFFF  # in vectors, since an entry's words have 16 bits
ENTRIES_MAX = {1: 4095, 2: 1023}  # in one worker's list, by the generation of the chip
NEIGHBOURHOOD = 9  # a cell and the eight around it
KINDS_ALONG_AN_AXIS = 3  # of cell, with worklists of their own: at either edge, and in between

# Each group of each vertex has a region of every operand, and planning one takes the host about
# 3 kB. A grid with more than QUICK_REGIONS saves a tile too little memory to be worth that.
QUICK_REGIONS = 2**18
MAX_REGIONS = 2**22
REGIONS_PER_TILE = 128  # that are always allowed, however many tiles there are


@dataclass(frozen=True)
class _Side:
    """A vertex's extent along its rows or its columns. Each array has an entry for each grid."""

    axis: Axis
    outputs: np.ndarray
    taps: np.ndarray

    @cached_property
    def inputs(self) -> np.ndarray:
        within_span = self.axis.span(self.outputs, self.taps) // self.axis.spread + 1
        return np.minimum(within_span, self.axis.inputs)

    @property
    def taps_met(self) -> np.ndarray:
        """The taps that one output meets, on average. Of a spread input, it misses some."""
        return np.maximum(self.taps / abs(self.axis.steps[1]), 1)


@dataclass(frozen=True)
class _Vertex:
    """The largest vertex of each grid. Its counts of vectors are for one group and one depth."""

    down: _Side
    across: _Side
    batch: np.ndarray  # the images that have outputs of their own
    depth: np.ndarray  # the images that are summed
    groups: np.ndarray

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.batch * self.down.outputs * self.across.outputs

    @property
    def inputs(self) -> np.ndarray:
        return self.batch * self.down.inputs * self.across.inputs

    @property
    def weights(self) -> np.ndarray:
        return self.down.taps * self.across.taps

    @property
    def halo(self) -> np.ndarray:
        """The inputs in its outermost rows and columns, which are taken to live on other tiles."""
        inner = np.maximum(self.down.inputs - 2, 0) * np.maximum(self.across.inputs - 2, 0)
        return self.inputs - self.batch * inner

    @property
    def kernel_rows_met(self) -> np.ndarray:
        """By each of the busiest worker's outputs. With few rows, they do not average out."""
        mean = self.down.taps_met
        rows_per_worker = np.maximum(self.batch * self.down.outputs / WORKERS, 1)
        return mean + (np.ceil(mean) - mean) / rows_per_worker

    @property
    def most_entries(self) -> np.ndarray:
        """A bound on the length of a worker's list."""
        return self.down.taps * (ceil_div(self.outputs, WORKERS) + 1)

    @property
    def table_bytes(self) -> np.ndarray:
        """A bound on its six lists together. Every entry has at least one term."""
        entries = np.minimum(WORKERS * self.most_entries, self.outputs * self.weights)
        return entries * ENTRY_WORDS * WORD_BYTES


def check_limits(graph: Graph, correlation: Correlation, x: Tensor) -> None:
    """Refuse a correlation that has no grid, without listing them all."""
    finest = finest_grid(graph, correlation.grid_sizes(x), BATCH, correlation.partition)
    _within_limits(finest, correlation, graph.target)


def allowed_grids(graph: Graph, correlation: Correlation, x: Tensor) -> GridList:
    """The grids that the codelet can take, and that are not needlessly slow to plan."""
    grids = list_grids(graph, correlation.grid_sizes(x), BATCH, correlation.partition)
    return _plannable(_within_limits(grids, correlation, graph.target), graph.target)


def estimated(grids: GridList, correlation: Correlation, x: Tensor, target: Target) -> Candidates:
    """The grids as candidates, with the step that correlates and no other."""
    vertex, turns = _largest_vertex(grids, correlation), grids.turns(target.tiles)
    lanes = LANES * vertex.groups
    channels = np.minimum(lanes, x.shape[-1])

    # These are the bytes of one channel of one vertex.
    operand_bytes = vertex.depth * (vertex.inputs + vertex.weights) * x.dtype.itemsize
    halo_bytes = vertex.depth * vertex.halo * x.dtype.itemsize
    result_bytes = vertex.outputs * correlation.partials.itemsize

    # A tile's vertices share their scratch: the workers' buffers, and any lanes that are unused.
    unused_bytes = (lanes - channels) * (operand_bytes + result_bytes)
    scratch_bytes = WORKERS * LANES * result_bytes + unused_bytes
    main = Estimate(
        compute_cycles=turns * _vertex_cycles(vertex, correlation.partials),
        received_bytes=turns * channels * halo_bytes,
        messages=turns * vertex.groups * NEIGHBOURHOOD,
        copied_bytes=turns * channels * operand_bytes,
        copied_runs=turns * vertex.groups * vertex.depth * vertex.batch * vertex.down.inputs,
        temporary_bytes=turns * channels * operand_bytes + scratch_bytes,
    )

    own_bytes = channels * result_bytes + costs.state_bytes(vertex.groups, vertex.depth)
    tables = np.minimum(turns, _kinds_of_vertex(grids))
    held_bytes = turns * own_bytes + tables * vertex.table_bytes
    return Candidates({"partition": grids.on_chip}, main, held_bytes)


def least_cycles(correlation: Correlation, x: Tensor, target: Target) -> float:
    """A lower bound for a forward pass or an input gradient: its slots, shared evenly."""
    rows, cols = (axis.dot_products().terms for axis in (correlation.down, correlation.across))
    counted = costs.VMAC[correlation.partials.itemsize]
    per_output = WORKERS * counted.clear.per_output + counted.reduce.per_output
    per_kernel_row = counted.multiply.per_entry * (cols > 0) + counted.multiply.per_term * cols
    per_image = len(rows) * len(cols) * per_output + int(rows.sum()) * int(per_kernel_row.sum())
    return float(x.shape[0] * ceil_div(x.shape[-1], LANES) * per_image / target.total_tiles)


def _kinds_of_vertex(grids: GridList) -> np.ndarray:
    """About how many tables a tile needs if it has many vertices. Groups all share theirs."""
    kinds_by_axis = np.minimum(grids.on_chip[:, :GROUPS], KINDS_ALONG_AN_AXIS)
    return np.minimum(kinds_by_axis.prod(axis=1), NEIGHBOURHOOD)


def _plannable(grids: GridList, target: Target) -> GridList:
    """Leave out the grids of very many small vertices, unless all the grids are of that sort."""
    regions = (grids.chips * grids.on_chip)[:, :GROUPS].prod(axis=1) * grids.sizes[GROUPS]
    fewest, for_these_tiles = int(regions.min()), REGIONS_PER_TILE * target.total_tiles
    if fewest > (most := max(MAX_REGIONS, for_these_tiles)):
        raise TileflowError(
            f"the vertices of this convolution would have {fewest:,} groups of four channels in "
            f"all, which is past the limit of {most:,} that can be planned"
        )
    return grids.only(regions <= max(QUICK_REGIONS, for_these_tiles, 2 * fewest))


def _largest_vertex(grids: GridList, correlation: Correlation) -> _Vertex:
    images, rows, cols, groups = grids.extents
    one = np.ones_like(images)

    def side(axis: Axis, extent: np.ndarray) -> _Side:
        if correlation.sums_batch:
            return _Side(axis, outputs=axis.outputs * one, taps=extent)
        return _Side(axis, outputs=extent, taps=axis.taps * one)

    return _Vertex(
        down=side(correlation.down, rows),
        across=side(correlation.across, cols),
        batch=one if correlation.sums_batch else images,
        depth=images if correlation.sums_batch else one,
        groups=groups,
    )


def _within_limits(grids: GridList, correlation: Correlation, target: Target) -> GridList:
    """The grids whose lists, offsets and loops are short enough for the codelet."""
    vertex = _largest_vertex(grids, correlation)
    stores_to_clear = vertex.outputs * LANES * correlation.partials.itemsize // VECTOR_BYTES
    is_allowed = (
        (vertex.most_entries <= ENTRIES_MAX[target.generation])
        & (np.maximum(vertex.inputs, vertex.weights) <= OFFSET_MAX)
        & (np.maximum(stores_to_clear, vertex.across.taps) <= target.max_repeat)
    )
    return grids.within_limits(is_allowed, correlation.partition)


def _vertex_cycles(vertex: _Vertex, partials: np.dtype) -> np.ndarray:
    """The first worker has the most to do in every launch, so its slots decide."""
    outputs, kernel_rows = vertex.outputs, vertex.kernel_rows_met
    shares_an_output = outputs % WORKERS > 0
    entries = kernel_rows * (outputs / WORKERS + shares_an_output)
    terms = kernel_rows * np.ceil(outputs * vertex.across.taps_met / WORKERS)

    counted = costs.VMAC[partials.itemsize]
    list_slots = counted.list_slots(entries, terms, changes=outputs // WORKERS)
    slots = counted.vertex_slots(list_slots[:, None], outputs, vertex.groups, vertex.depth)
    first_workers_slots = slots[..., 0].sum(axis=1)
    return WORKERS * first_workers_slots + costs.supervisor_cycles(vertex.groups, vertex.depth)
