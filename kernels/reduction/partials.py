"""What an operation needs if it cuts a sum among tiles, and so makes *partial results*.

It uses these functions, each at its own time:

    # When it cuts its work among the chips, for the time that their sum will spend on the links:
    summing_link_cycles(graph, holders, size, self.partials)

    # In `candidates`, to tell the chooser what the sum will take:
    others=summing_steps(graph, count, size, self.partials, dtype)

    # In `emit`, once the main step has made `partials` [count, chips, ...]:
    return sum_partials(graph, partials, dtype)

    # In the kernel function of a weight gradient, unless that is to stay sharded:
    return gathered_if_data_parallel(graph, graph.apply(operation, x, y))
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tileflow import Estimate, Graph, Target, Tensor
from tileflow.columns import ceil_div, prime_factors
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.elementwise.vertex_costs import cast_slots
from tileflow.kernels.reduction.collectives import all_gather
from tileflow.kernels.reduction.costs import stage_estimate
from tileflow.kernels.reduction.groups import Groups
from tileflow.kernels.reduction.methods import Method, fastest, sum_among_chips, summing_times
from tileflow.kernels.reduction.spreading import Makers, as_rows, sum_among_makers, sum_evenly
from tileflow.kernels.reduction.stages import (
    MOST_STAGES,
    Assignment,
    stage_count,
    stage_depths,
    sum_in_stages,
)
from tileflow.kernels.reduction.strips import DEFAULT_GRAIN, SHORTEST_PART
from tileflow.numerics import WORKERS

__all__ = [
    "Makers",
    "collective_method",
    "gathered_if_data_parallel",
    "sum_partials",
    "summing_link_cycles",
    "summing_steps",
]

Column = Any  # an array with an entry for each candidate, or one number for all


def sum_partials(
    graph: Graph,
    partials: Tensor,
    dtype: DTypeLike,
    *,
    makers: Makers | None = None,
    grain: int = DEFAULT_GRAIN,
    is_pinned: bool = False,
) -> Tensor:
    """Emit the sum of `partials` [count, chips, ...] over its first two axes, as `dtype`.

    So many `chips` have each made `count` partial results, which are first summed on those chips.
    If `makers` says which tile made which box, those same tiles can do that. It counts the partials
    chip after chip. Otherwise all of a chip's tiles share it, in whole runs of `grain` elements.

    The chips that hold partials of the same elements then reduce-scatter them, so that each ends
    with an even part. There may be several such groups of chips, and some chips may hold nothing.
    With `parallel="data"`, `chips` must be 1 or all of the graph's. A single partial is only cast,
    if its type differs.

    If the user pinned the operation's partition, say so with `is_pinned`. The order of the sum and
    the tiles that round it then never depend on prices: data-parallel chips sum in rounds, and any
    others on the chips that hold the first partial.
    """
    count, chips = partials.shape[:2]
    if count == chips == 1:
        return elementwise.cast(graph, partials[0, 0], dtype)
    if chips == 1 and makers is not None:
        return sum_among_makers(graph, partials[:, 0], dtype, makers)
    if chips == 1:
        return sum_evenly(graph, partials[:, 0], dtype, grain)

    is_data_parallel = graph.settings["parallel"] == "data"
    is_in_boxes = partials.ndim > 2 and partials.size > 0 and grain == DEFAULT_GRAIN
    may_keep_boxes = is_in_boxes and not (is_pinned or is_data_parallel)
    if may_keep_boxes and (groups := Groups.of_boxes(graph, partials[0], grain)):
        by_chip = _sum_boxes_on_chips(graph, partials, groups, makers) if count > 1 else partials[0]
        return sum_among_chips(graph, by_chip, dtype, groups, "auto")

    by_chip = sum_evenly(graph, partials, partials.dtype, grain) if count > 1 else partials[0]
    if (is_pinned and not is_data_parallel) or not partials.size:
        return sum_evenly(graph, by_chip, dtype, grain)
    rows = as_rows(by_chip)
    if is_data_parallel:
        groups = Groups.of_all_chips(graph, rows.shape[1], grain)
    else:
        groups = Groups.of_runs(graph, rows, grain)
    total = sum_among_chips(graph, rows, dtype, groups, collective_method(is_pinned))
    return total.reshape(partials.shape[2:])


def _sum_boxes_on_chips(
    graph: Graph, partials: Tensor, groups: Groups, makers: Makers | None
) -> Tensor:
    """Sum `partials` [count, member, ...] along the first axis. Each chip sums the box it holds."""
    if makers is not None:
        member, nth = np.divmod(makers.partial, partials.shape[0])
        start = np.column_stack([member, makers.start])
        stop = np.column_stack([member + 1, makers.stop])
        return sum_among_makers(
            graph, partials, partials.dtype, Makers(makers.tile, nth, start, stop)
        )

    def assign(terms: Tensor, depth: int) -> Assignment:
        section, member = np.indices((depth, groups.members)).reshape(2, -1)
        strips = groups.strips(section, member, 0, 1)
        first_index = np.tile(member, len(groups.chips))
        start = np.column_stack([first_index, strips.start])
        shape = np.column_stack([np.ones_like(first_index), strips.shape])
        return replace(strips, start=start, shape=shape).dealt(graph.target.tiles, groups.grain)

    depths = stage_depths(partials.shape[0])
    return sum_in_stages(graph, "sum", partials, partials.dtype, depths, assign)


def collective_method(is_pinned: bool) -> Method:
    """The method for an operation's collectives. A pinned partition keeps its bits in rounds."""
    return "rounds" if is_pinned else "auto"


def summing_link_cycles(
    graph: Graph, holders: ArrayLike, size: ArrayLike, partials: DTypeLike
) -> int:
    """An estimate of the cycles that `sum_partials` spends on the links and in their barriers.

    `holders` [group, member] has a row of chips for each block of the result, which hold its
    partials in order. `size` is the elements of a block, as one number or one for each group, and
    `partials` is their type. What the tiles do is left to `summing_steps`.
    """
    chips = np.atleast_2d(holders)
    if chips.shape[1] == 1:
        return 0
    sizes = np.broadcast_to(size, len(chips)).astype(np.int64)
    times = summing_times(graph.target, chips, sizes, np.dtype(partials))
    return int(times[fastest(times)].between_chips)


def gathered_if_data_parallel(
    graph: Graph, gradient: Tensor, *, grain: int = DEFAULT_GRAIN
) -> Tensor:
    """Give every data-parallel chip all of a gradient, and return the first chip's copy.

    This completes the all-reduce that `sum_partials` began. In any other graph it does nothing.
    The copy is a view, so call this in the kernel function and not in `emit`.
    """
    if graph.settings["parallel"] == "data" and len(graph.chips) > 1:
        return all_gather(graph, gradient, grain=grain)[0]
    return gradient


def summing_steps(
    graph: Graph,
    count: Column,
    size: Column,
    partials: DTypeLike,
    dtype: DTypeLike,
    *,
    box: tuple[Column, Column] | None = None,
    chips: int = 1,
    grain: int = DEFAULT_GRAIN,
) -> list[Estimate]:
    """Estimates of the steps of `sum_partials`, for `Candidates.others`.

    `count`, `chips` and `grain` are as there, and `partials` is the type of the partial results.
    `size` is the elements that one chip holds of one of them. `box` is the rows and the columns of
    the largest box that a tile makes; give it if `sum_partials` will be given `makers`, or to say
    what a tile has to cast. Leave `chips` at 1 unless the sum itself is cut among chips.

    The temporary bytes include the result, and leave out the partials, which are the caller's
    `held_bytes`. Time on the links between chips is left to `summing_link_cycles`.
    """
    target, partials, dtype = graph.target, np.dtype(partials), np.dtype(dtype)

    def even_part(depth: Column) -> Column:
        return _even_part(target, size, depth, grain)

    def rows_of_box(depth: Column) -> Column:
        assert box is not None
        rows, columns = box
        return np.ceil(rows / (count // depth)) * columns

    is_among_makers = box is not None and chips == 1
    steps = _stages(target, count, rows_of_box if is_among_makers else even_part, partials)
    if chips > 1:
        for factor in prime_factors(chips):
            size = ceil_div(size, factor)
            steps.append(stage_estimate(target, factor, even_part(1), partials))
    elif partials != dtype:
        made = even_part(1) if box is None else box[0] * box[1]
        steps.append(_cast(target, made, dtype, is_run=count == 1))
    return steps


def _even_part(target: Target, size: Column, depth: Column, grain: int) -> Column:
    """The most elements that a tile makes, when a chip's tiles share `depth` sums of this size."""
    tiles_per_sum = np.maximum(target.tiles // depth, 1)
    sums_per_tile = np.ceil(depth / target.tiles)
    part = np.maximum(size / tiles_per_sum, np.minimum(size, SHORTEST_PART))
    return sums_per_tile * np.ceil(part / grain) * grain


def _stages(
    target: Target, count: Column, part_at: Callable[[Column], Column], dtype: np.dtype
) -> list[Estimate]:
    """The stages that sum so many terms. `part_at(depth)` is the elements that a tile makes."""
    steps, term_count = [], count
    for stages_left in range(MOST_STAGES, 0, -1):
        is_run = (count > 1) & (stage_count(count) >= stages_left)
        ideal_depth = np.round(term_count ** (1 - 1 / stages_left), 9)  # so that 125 gives 25
        depth = np.where(is_run, np.ceil(ideal_depth), term_count)
        steps.append(
            stage_estimate(target, np.ceil(term_count / depth), part_at(depth), dtype, is_run)
        )
        term_count = depth
    return steps


def _cast(target: Target, elements: Column, dtype: np.dtype, is_run: Column) -> Estimate:
    """The cast of a single partial result, where it lies."""
    slots = cast_slots(np.asarray(elements))[..., 0]  # the first worker has the most
    return Estimate(
        compute_cycles=target.vertex_cycles + WORKERS * slots,
        temporary_bytes=elements * dtype.itemsize,
        count=np.asarray(is_run, np.int64),
    )
