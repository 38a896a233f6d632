"""The grids on which a dense product can run, and an estimate of the time and memory of each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Candidates, Estimate, Slicing, TileflowError
from tileflow.columns import ceil_div, expand, part_counts
from tileflow.kernels.chips import ChipCut, with_choice_of_homes
from tileflow.kernels.grids import check_pinned, spelt
from tileflow.kernels.products.dense.chip_cuts import cut_by_links, given_cut
from tileflow.kernels.products.dense.costs import MOST_ROWS, state_bytes
from tileflow.kernels.products.dense.work import SHARED_PIECE_BYTES, DenseWork, K, M, N
from tileflow.kernels.products.operands import above_even_share, is_counted_as_placed_here
from tileflow.kernels.reduction.partials import summing_steps

Pinned = tuple[int, int, int] | None  # a chip's parts of m, k and n


@dataclass(frozen=True)
class _Load:
    """The work of the busiest tile, as columns with a row for each grid."""

    chips: np.ndarray  # the parts into which the chips cut each axis, in all the grids
    entries: np.ndarray  # it has a vertex for each
    rows: np.ndarray
    in_groups: np.ndarray  # grains of k
    out_groups: np.ndarray  # grains of n
    a_group_bytes: np.ndarray  # of `a` that one vertex needs for one grain of k
    b_group_bytes: np.ndarray
    sum_bytes: np.ndarray  # of all its vertices' results

    @staticmethod
    def of(work: DenseWork, chips: np.ndarray, parts: np.ndarray) -> "_Load":
        all_parts = chips[:, None] * parts
        entries, rows, in_groups, out_groups = ceil_div(work.grains[:, None], all_parts)
        outs = out_groups * work.codelet.outs
        line_bytes = work.codelet.ins * work.a.dtype.itemsize
        return _Load(
            chips=chips,
            entries=entries,
            rows=rows,
            in_groups=in_groups,
            out_groups=out_groups,
            a_group_bytes=rows * line_bytes,
            b_group_bytes=outs * line_bytes,
            sum_bytes=entries * rows * outs * work.partials.itemsize,
        )

    @property
    def groups(self) -> Any:
        """The grains of k in all its vertices, which is what slices divide."""
        return self.entries * self.in_groups


def dense_candidates(work: DenseWork, pinned: Pinned) -> Candidates:
    if cut := given_cut(work, bool(pinned)):
        return with_choice_of_homes(_under_cut(work, cut, pinned), work.graph.target, None)
    load = cut_by_links(work)
    return with_choice_of_homes(_under_cut(work, load.cut, pinned), work.graph.target, load)


def _under_cut(work: DenseWork, cut: ChipCut, pinned: Pinned) -> Candidates:
    chips = np.array(cut.parts)
    parts = _grids(work, chips, pinned)
    load = _Load.of(work, chips, parts)
    slicing = _slicing(work, parts, load)
    # The slicing counts the cycles and the state of a tile's first vertex in each slice.
    main = _main_step(work, parts, load)
    main = replace(main, compute_cycles=main.compute_cycles - slicing.cycles_per_slice)
    state = load.entries * state_bytes(load.in_groups, load.out_groups) - slicing.state_bytes
    return Candidates(
        options={"parts": parts.T, **cut.options(parts.shape[1])},
        main=main,
        held_bytes=load.sum_bytes + state + _uneven_bytes(work, parts, load, pinned),
        slicing=slicing,
        others=_summing_steps(work, parts, load),
        within_limits=load.rows <= MOST_ROWS,
    )


def check_partition(work: DenseWork, pinned: tuple[int, int, int]) -> None:
    cut = given_cut(work, is_pinned=True)
    assert cut is not None
    check_pinned(pinned, (work.grains // np.array(cut.parts))[M:])
    if np.prod(pinned, dtype=float) > (tiles := work.graph.target.tiles):
        raise TileflowError(f"partition {spelt(pinned)} needs more than {tiles:,} tiles")


def _grids(work: DenseWork, chips: np.ndarray, pinned: Pinned) -> np.ndarray:
    """The parts [axis, grid] of every grid that a chip has enough tiles for."""
    on_chip = (work.grains // chips).tolist()
    counts = [part_counts(size) for size in on_chip]
    # With an even count of parts of n, every tile shares its part of `a` with its neighbour.
    counts[N] = np.union1d(counts[N], np.minimum(counts[N] + counts[N] % 2, on_chip[N]))
    if pinned:
        check_partition(work, pinned)
        counts[M:] = [np.array([count]) for count in pinned]

    parts = np.ones((0, 1), np.int64)
    for along_axis in counts:
        most = work.graph.target.tiles // parts.prod(axis=0)
        grid, nth = expand(np.searchsorted(along_axis, most, "right"))
        parts = np.vstack([parts[:, grid], along_axis[nth]])
    return parts


def _main_step(work: DenseWork, parts: np.ndarray, load: _Load) -> Estimate:
    launches = load.in_groups * load.out_groups
    vertex_cycles = work.codelet.cycles(load.rows, load.in_groups, launches, load.out_groups)
    neighbours_share_a = parts[N] % 2 == 0
    a_bytes, b_bytes = load.in_groups * load.a_group_bytes, load.in_groups * load.b_group_bytes
    senders_of_a = _senders(int(load.chips[N]), parts[N], load.rows, a_bytes)
    senders_of_b = _senders(
        int(load.chips[M]), parts[M], load.in_groups * work.codelet.ins, b_bytes
    )
    return Estimate(
        compute_cycles=load.entries * (vertex_cycles + work.graph.target.vertex_cycles),
        received_bytes=load.groups * (load.a_group_bytes + load.b_group_bytes),
        paired_bytes=load.groups * load.a_group_bytes * neighbours_share_a,
        messages=load.entries * (senders_of_a + senders_of_b),
    )


def _senders(chips: int, users_on_chip: np.ndarray, rows: np.ndarray, nbytes: np.ndarray) -> Any:
    """The tiles that hold a part of an operand, whose rows are dealt among its users."""
    senders = np.minimum(chips * users_on_chip, rows)
    return senders if chips == 1 else np.minimum(senders, ceil_div(nbytes, SHARED_PIECE_BYTES))


def _slicing(work: DenseWork, parts: np.ndarray, load: _Load) -> Slicing:
    empty_vertex_cycles = work.codelet.cycles(rows=0, groups=0, launches=0, firsts=0)
    return Slicing(
        grains=load.groups,
        bytes_per_grain=load.a_group_bytes + load.b_group_bytes,
        state_bytes=state_bytes(0, load.out_groups),
        cycles_per_slice=empty_vertex_cycles + work.graph.target.vertex_cycles,
        regions=2 * parts.prod(axis=0) * load.chips.prod(),
    )


def _summing_steps(work: DenseWork, parts: np.ndarray, load: _Load) -> list[Estimate]:
    entries, m, _, n = ceil_div(work.shape, load.chips)
    row_elements = load.entries * load.out_groups * work.codelet.outs
    return summing_steps(
        work.graph,
        count=parts[K],
        size=entries * m * n,
        partials=work.partials,
        dtype=work.a.dtype,
        box=(load.rows, row_elements),
        chips=int(load.chips[K]),
    )


def _uneven_bytes(work: DenseWork, parts: np.ndarray, load: _Load, pinned: Pinned) -> Any:
    """What a tile holds of the operands beyond an even share, since only their users hold them."""
    graph, line_bytes = work.graph, work.codelet.ins * work.a.dtype.itemsize
    users = load.chips[:, None] * parts
    rows_of_a = ceil_div(load.rows, users[N] * work.repeats(work.a))
    rows_of_b = ceil_div(load.in_groups * work.codelet.ins, users[M] * work.repeats(work.b))
    held = [(work.a, load.groups * rows_of_a * line_bytes)]
    if not work.has_copies or work.b.shape[0] == 1:
        row_bytes = load.b_group_bytes // work.codelet.ins
        held.append((work.b, load.entries * rows_of_b * row_bytes))
    return sum(
        above_even_share(graph, operand, nbytes)
        for operand, nbytes in held
        if is_counted_as_placed_here(graph, operand, bool(pinned))
    )
