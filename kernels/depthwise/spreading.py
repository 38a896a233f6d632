"""A depthwise correlation, spread over the tiles as a grid of batch x rows x columns x channels.

For the forward pass and the input gradient, the grid cuts the outputs, and halos come through the
exchange. For the weight gradient, the kernel is the output's gradient: the grid cuts that, each
vertex makes a partial sum of all the outputs, and those are reduced across the tiles.

Chips divide the batch, or else by preference the channels, which never meet.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tileflow import Field, Graph, Regions, Target, Tensor
from tileflow.columns import distinct, expand, starts
from tileflow.kernels import collectives, elementwise
from tileflow.kernels.depthwise import costs, vmac
from tileflow.kernels.depthwise.vmac import LANES
from tileflow.kernels.depthwise.worklists import ENTRY, Axis, worklists
from tileflow.kernels.grids import best_grid
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

OFFSET_MAX = 0xFFFF


@dataclass(frozen=True)
class Correlation:
    name: str  # of the result
    axes: tuple[Axis, Axis]
    partials: np.dtype
    sums_batch: bool  # the kernel has a batch, which is summed over; else the outputs have one

    @property
    def cut(self) -> list[int]:
        """The rows and columns that the grid cuts."""
        return [axis.taps if self.sums_batch else axis.outputs for axis in self.axes]

    def judge(
        self, target: Target, free: int, turns: Any, images: Any, *extents: Any
    ) -> tuple[Any, ...]:
        """For `best_grid`: an estimate for vertices of these extents, far from any edge."""
        *field, groups = extents
        one, halves = np.ones_like(images), self.partials == np.float16
        taps = field if self.sums_batch else [axis.taps * one for axis in self.axes]
        outs = [axis.outputs * one for axis in self.axes] if self.sums_batch else field
        batch, depth = (one, images) if self.sums_batch else (images, one)
        reach = [
            np.minimum(((o - 1) * a.stride + (k - 1) * a.dilation) // a.spread + 1, a.inputs)
            for a, o, k in zip(self.axes, outs, taps, strict=True)
        ]
        outputs, inputs = batch * math.prod(outs), batch * math.prod(reach)
        weights = math.prod(taps)
        longest = taps[0] * (-(-outputs // WORKERS) + 1)
        allowed = (
            (longest <= (4095 if target.generation == 1 else 1023))
            & (np.maximum(inputs, weights) <= OFFSET_MAX)
            & (np.maximum(outputs * (1 if halves else 2), taps[1]) <= target.max_repeat)
        )

        # With a spread input, a tap meets only some of the outputs.
        rows, width = (
            np.maximum(k / abs(a.steps[1]), 1) for a, k in zip(self.axes, taps, strict=True)
        )
        entries = rows * (outputs / WORKERS + (outputs % WORKERS > 0))
        terms = rows * np.ceil(outputs * width / WORKERS)
        counted = costs.VMAC[self.partials.itemsize]
        lists = counted.list_slots(entries, terms, outputs // WORKERS)[:, None]
        slots = counted.vertex_slots(lists, outputs, groups, depth)[..., 0].sum(axis=1)
        landing = turns * groups * depth * (inputs + weights) * VECTOR_BYTES
        cycles = turns * (WORKERS * slots + costs.supervisor_cycles(groups, depth))
        rim = inputs - batch * math.prod(np.maximum(reach, 2) - 2)
        halo = turns * groups * depth * rim * VECTOR_BYTES
        cycles = cycles + target.copy_time(landing) + target.exchange_time(halo, 9 * turns * groups)

        result = outputs * LANES * self.partials.itemsize
        # Up to nine kinds of vertex, at the edges and between them, have worklists of their own.
        tables = np.minimum(turns, 9) * WORKERS * longest * 2 * ENTRY
        nbytes = landing + (turns * groups + WORKERS) * result + tables
        return allowed, nbytes + turns * (52 + groups * (8 * depth + 4)) - free, cycles


def correlate(graph: Graph, x: Tensor, w: Tensor, job: Correlation, pinned: Any) -> Tensor:
    """`x` is [batch, height, width, channels], and `w` has the same axes, or all but the first."""
    target, (images, *_, channels) = graph.target, x.shape
    sizes = [images, *job.cut, -(-channels // LANES)]
    vectors = math.prod(axis.outputs for axis in job.axes) * (1 if job.sums_batch else images)
    graph.expect(vectors * sizes[-1] * VECTOR_BYTES)
    free = graph.free_bytes(*(t for t in (x, w) if not graph.may_place(t))).min()
    grid = best_grid(graph, sizes, 0, pinned, lambda *extents: job.judge(target, free, *extents))
    tile, place, start, stop = grid.cells(target.tiles)

    count = stop[:, 0] - start[:, 0]
    batch, depth = (np.ones_like(count), count) if job.sums_batch else (count, np.ones_like(count))
    in_start, in_stop = start.copy(), stop.copy()
    in_start[:, 1:3], in_stop[:, 1:3], lists = _geometries(
        job, grid.parts[1:3], place[:, 1:3], batch
    )
    groups = stop[:, 3] - start[:, 3]
    vertex, nth = expand(groups)

    def regions(tensor: Tensor, low: np.ndarray, high: np.ndarray) -> Regions:
        """A region for each group of each vertex, from its bounds on the other axes."""
        lane = (start[vertex, 3] + nth) * LANES
        first = np.column_stack([low[vertex, : tensor.ndim - 1], lane])
        last = np.column_stack(
            [high[vertex, : tensor.ndim - 1], np.minimum(lane + LANES, channels)]
        )
        return tensor.boxes(first, last - first).grouped(groups)

    if graph.may_place(x):  # on the tiles that use it most, with the same grid
        low, high = ((place[:, :3] + side) * x.shape[:3] // grid.parts[:3] for side in (0, 1))
        graph.map(regions(x, low, high), tile[vertex])
    outputs = [axis.outputs for axis in job.axes]
    if job.sums_batch:
        # The partial sums are numbered by their place on their chip, and then by that chip.
        counts = grid.on_chip[:3], grid.chips[:3]
        places = zip(np.divmod(place[:, :3], counts[0])[::-1], counts, strict=True)
        inner, outer = (np.ravel_multi_index(at.T, count) for at, count in places)
        part = (inner * counts[1].prod() + outer)[:, None] * [1, 0, 0]
        shape = grid.parts[:3].prod(), *outputs, channels
        out = graph.tensor(f"{job.name} partials", shape, job.partials)
        results, weights = regions(out, part, part + [1, *outputs]), regions(w, start, stop)  # noqa: RUF005
    else:
        out = graph.tensor(job.name, (images, *outputs, channels), job.partials)
        results = regions(out, start, stop)
        weights = regions(w, 0 * start, 0 * start[:, :2] + w.shape[:2])
    if graph.may_place(w):  # on the first tile that uses each part
        first, _ = weights.index.distinct()
        graph.map(weights[first], tile[vertex[first]])
    graph.map(results, tile[vertex])

    in_step, tap_step = job.axes[1].steps
    with graph.compute_set(f"conv {job.name}", "use more tiles, or a smaller batch") as step:
        fields = {"lists": lists, "depth": depth, "in_step": in_step, "tap_step": tap_step}
        step.add(vmac.VMAC, tile, x=regions(x, in_start, in_stop), w=weights, out=results, **fields)
    grid.record(graph, f"conv {job.name}")
    if not job.sums_batch:
        return elementwise.cast(graph, out, np.float16)
    return collectives.sum_partials(graph, out.reshape(counts[0].prod(), -1, *shape[1:]), "f2")


def _geometries(
    job: Correlation, grid: np.ndarray, place: np.ndarray, batch: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Field]:
    """The rows and columns of input that each vertex needs, as start and stop, and its worklists.

    Along each axis most parts are alike, and vertices that are alike share their worklists.
    """
    start, stop, kind = np.empty((3, *place.shape), np.int64)
    geometries = []
    for k, (axis, size) in enumerate(zip(job.axes, job.cut, strict=True)):
        spans = pairwise((np.arange(grid[k] + 1) * size // grid[k]).tolist())
        outputs, taps = (0, axis.outputs), (0, axis.taps)
        parts = [axis.part(outputs, s) if job.sums_batch else axis.part(s, taps) for s in spans]
        geometries.append(unique := list(dict.fromkeys(part for _, part in parts)))
        table = np.array([(at, at + part.inputs, unique.index(part)) for at, part in parts])
        start[:, k], stop[:, k], kind[:, k] = table[place[:, k]].T
    (down, across), (examples, which) = geometries, distinct(batch, *kind.T)
    tables = [worklists(batch[v], down[kind[v, 0]], across[kind[v, 1]]) for v in examples]
    lengths = np.array([len(table) for table in tables])
    return start, stop, Field.table(np.concatenate(tables), lengths[which], starts(lengths)[which])
