"""Sums across tiles, as PopLibs' ReduceAdd does whole groups of 16 bytes, and in its stages."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Codelet, Cost, Field, Graph, Regions, Tensor, TileflowError, Vertices, numerics
from tileflow.columns import expand, spaced
from tileflow.kernels.arguments import float_type, floating
from tileflow.kernels.reduction_costs import GROUP_BYTES, REDUCE_ADD
from tileflow.kernels.vectors import by_worker, dealt
from tileflow.numerics import WORKERS, jit, simd
from tileflow.parameters import Count, convert


def sum(
    graph: Graph,
    x: Tensor,
    axis: int | None = 0,
    dtype: DTypeLike | None = None,
    *,
    grain: int = 4,
) -> Tensor:
    """The sum along an axis, or of everything for `axis=None`, wherever the terms live.

    The result is `dtype`, by default that of `x`. A stage adds in float32, in order of index, and
    rounds once. Fewer than 16 terms take one stage, fewer than 125 two, and more three. Between
    stages the sums have the wider of the two types. The result is spread in whole runs of `grain`
    elements, over the chips that hold the first terms.
    """
    dtype, partials = sum_types("sum", x, dtype)
    axis, grain = convert("axis", axis, int | None), convert("grain", grain, Count)
    if axis is None:
        x, axis = as_rows(graph, x[None])[0], 0
    if not -x.ndim <= axis < x.ndim or not x.shape[axis]:
        raise TileflowError(f"{x!r} has no axis {axis} with terms to sum")
    x = x.transpose(axis, *(k for k in range(x.ndim) if k != axis % x.ndim))
    rows = as_rows(graph, x)
    for depth in stage_depths(x.shape[0]):
        kind, unit = (dtype, grain) if depth == 1 else (partials, 4)
        rows = add_sections(graph, "sum", rows, depth, kind, _first_terms(graph, rows, depth), unit)
    return rows.reshape(x.shape[1:])


def sum_types(name: str, x: Tensor, dtype: DTypeLike | None) -> tuple[np.dtype, np.dtype]:
    """The type of a sum, and that of its partial sums, which must not overflow before it does."""
    terms = floating(name, x)
    result = terms if dtype is None else float_type("dtype", dtype)
    return result, np.result_type(terms, result)


def as_rows(graph: Graph, x: Tensor) -> Tensor:
    """`x` with all but its first axis joined, which takes a copy if they are not evenly strided."""
    shape = x.shape[0], x.size // x.shape[0]
    try:
        return x.reshape(shape)
    except TileflowError:
        graph.copy(x, even := graph.clone(f"{x.name} rearranged", x))
        return even.reshape(shape)


def stage_count(depth: Any) -> Any:
    return 1 + (depth >= 16) + (depth >= 125)


def stage_depths(depth: int) -> list[int]:
    """The rows that are left after each stage."""
    depths = []
    for stages in range(stage_count(depth), 1, -1):
        root = int(depth ** ((stages - 1) / stages) + 1e-9)
        # Of the two nearest, the one that adds fewer terms in this stage and the later ones.
        fan_ins = {
            n: -(-depth // n) + (stages - 1) * n ** (1 / (stages - 1)) for n in (root + 1, root)
        }
        depths.append(depth := min(fan_ins, key=fan_ins.__getitem__))
    return [*depths, 1]


class Runs(NamedTuple):
    """Runs within the rows of a matrix, and the chip that each belongs on."""

    row: np.ndarray
    left: np.ndarray
    width: np.ndarray
    chip: np.ndarray

    def dealt(self, tiles: int, grain: int) -> tuple["Runs", np.ndarray]:
        """Cut the runs into even parts of whole grains for their chips' tiles, and name those."""
        grains, enough = -(-self.width // grain), -(-4 * WORKERS // grain)
        on_chip = np.bincount(self.chip, grains).astype(int)[self.chip]
        most = np.minimum(tiles * grains // np.maximum(on_chip, 1), grains // enough)
        parts = -(-grains // np.maximum(-(-grains // np.maximum(most, 1)), 1))
        k, nth = expand(parts)
        low, high = (
            np.minimum((nth + side) * grains[k] // parts[k] * grain, self.width[k])
            for side in (0, 1)
        )
        cut = Runs(self.row[k], self.left[k] + low, high - low, self.chip[k])
        return cut, spaced(cut.chip, tiles)

    def of(self, matrix: Tensor, height: Any = 1) -> Regions:
        shape = np.column_stack(np.broadcast_arrays(height, self.width))
        return matrix.boxes(np.column_stack([self.row, self.left]), shape)


def add_sections(
    graph: Graph, name: str, x: Tensor, depth: int, dtype: Any, runs: Runs, grain: int
) -> Tensor:
    """Sum `depth` even sections of the rows. `runs` says which chip makes which of the sums."""
    out = graph.tensor(name, (depth, x.shape[1]), dtype)
    floating(name, out)
    sums, tile = runs.dealt(graph.target.tiles, grain)
    top, bottom = ((sums.row + side) * x.shape[0] // depth for side in (0, 1))
    graph.map(sums.of(out), tile)
    with graph.compute_set(out.name) as step:
        step.add(SUM, tile, terms=sums._replace(row=top).of(x, bottom - top), out=sums.of(out))
    return out


def _first_terms(graph: Graph, x: Tensor, depth: int) -> Runs:
    """Which chips hold the first row of each section."""
    (rows, size), section = x.shape, np.arange(depth)
    if graph.target.ipus == 1 or not size:
        return Runs(section, 0 * section, 0 * section + size, 0 * section)
    tile, start, shape = x.homes()
    first, stop = np.searchsorted(section * rows // depth, [start[:, 0], (start + shape)[:, 0]])
    home, nth = expand(stop - first)
    at, chip = (first[home] + nth) * size + start[home, 1], tile[home] // graph.target.tiles
    at, chip = np.sort(at), chip[np.argsort(at)]
    opens = (at % size == 0) | (chip != np.roll(chip, 1))
    row, left = np.divmod(at[opens], size)
    return Runs(row, left, np.diff(at[opens], append=depth * size), chip[opens])


def compute_numpy(vertices: Vertices) -> None:
    for k in range(len(vertices)):
        (terms,), (out,) = vertices["terms"].arrays(k), vertices["out"].arrays(k)
        terms, out = terms.reshape(len(terms), -1), out.reshape(-1)
        total = np.zeros(len(out), np.float32)
        with np.errstate(all="ignore"):
            for row in numerics.operand(terms):
                total = numerics.to_float(total + row)
        if out.dtype == np.float32:
            out[:] = total
        else:
            for w, mine in enumerate(by_worker(out, GROUP_BYTES // terms.itemsize)):
                worker = vertices.workers[vertices.worker[k] + w]
                noise = numerics.noise(worker, 2 * -(-len(mine) // 4))[:, :2].ravel()
                out[mine] = numerics.to_half(total[mine], worker, noise[: len(mine)])


def compute(vertices: Vertices) -> None:
    terms, out = vertices["terms"].raw, vertices["out"].raw
    _sum(terms, out, out.sizes(), vertices.worker, vertices.workers)


@jit
def _sum(
    terms: Field, out: Field, sizes: np.ndarray, first_worker: np.ndarray, workers: np.ndarray
) -> None:
    for v in range(len(first_worker)):
        rows, width = terms.shape[v, 0], sizes[v]
        for k in range(0, width, 4):
            total = simd.full(np.float32(0), 4)
            for row in range(rows):
                term = simd.load_some(terms.data, terms.offset[v] + row * width + k, width - k)
                term = (
                    simd.infinity_is_nan(term) if terms.data.itemsize == 2 else simd.to_float(term)
                )
                total = simd.to_float(total + term)
            if out.data.itemsize == 2:
                turn = k * terms.data.itemsize // GROUP_BYTES % WORKERS
                total = simd.to_half_in_pairs(total, workers[first_worker[v] + turn])
            simd.store_some(out.data, out.offset[v] + k, total, width - k)


def _cost(vertices: Vertices) -> Cost:
    """The codelet takes only whole groups. A part of one is estimated to cost as much."""
    terms, out = vertices["terms"], vertices["out"]
    rows, width = terms.shape[:, 0], out.sizes()
    groups = dealt(-(-width * terms.data.itemsize // GROUP_BYTES))
    counted = REDUCE_ADD[terms.data.itemsize, out.data.itemsize]
    return Cost(
        slots=counted.slots(groups, rows[:, None], vertices.target.generation)[:, None],
        busy_workers=np.count_nonzero(groups, axis=1),
        counted=not (width * terms.data.itemsize % GROUP_BYTES).any(),
    )


SUM = Codelet("Sum", compute, _cost, writes=("out",), reference=compute_numpy)
