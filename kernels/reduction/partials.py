"""What an operation needs if it cuts a sum among tiles, and so makes *partial results*.

It uses three functions, each at its own time:

    # In `candidates`, to tell the chooser what the sum will take:
    others=summing_steps(graph, count, size, self.partials, dtype)

    # In `emit`, once the main step has made `partials` [count, chips, ...]:
    return sum_partials(graph, partials, dtype)

    # In the kernel function of a weight gradient, unless that is to stay sharded:
    return gathered_if_data_parallel(graph, graph.apply(operation, x, y))
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Estimate, Graph, Target, Tensor
from tileflow.columns import ceil_div, prime_factors
from tileflow.kernels.elementwise import operation as elementwise
from tileflow.kernels.elementwise.costs import cast_slots
from tileflow.kernels.reduction.collectives import all_gather
from tileflow.kernels.reduction.costs import GROUP_BYTES, REDUCE_ADD
from tileflow.kernels.reduction.spreading import (
    DEFAULT_GRAIN,
    SHORTEST_PART,
    Makers,
    sum_among_chips,
    sum_among_makers,
    sum_evenly,
)
from tileflow.kernels.reduction.stages import MOST_STAGES, stage_count
from tileflow.numerics import WORKERS

__all__ = ["Makers", "gathered_if_data_parallel", "sum_partials", "summing_steps"]

Column = Any  # an array with an entry for each candidate, or one number for all


def sum_partials(
    graph: Graph,
    partials: Tensor,
    dtype: DTypeLike,
    *,
    makers: Makers | None = None,
    grain: int = DEFAULT_GRAIN,
) -> Tensor:
    """Emit the sum of `partials` [count, chips, ...] over its first two axes, as `dtype`.

    So many `chips` have each made `count` partial results, which are first summed on those chips.
    If `makers` says which tile made which box, and `chips` is 1, those same tiles do the summing.
    Otherwise all of a chip's tiles share it, in whole runs of `grain` elements.

    With `parallel="data"`, `chips` must be 1 or all of the graph's, and each of them ends with an
    even part of the result. A single partial is only cast, if its type differs.
    """
    count, chips = partials.shape[:2]
    if count == chips == 1:
        return elementwise.cast(graph, partials[0, 0], dtype)
    if chips == 1 and makers is not None:
        return sum_among_makers(graph, partials[:, 0], dtype, makers)
    if chips == 1:
        return sum_evenly(graph, partials[:, 0], dtype, grain)

    by_chip = sum_evenly(graph, partials, partials.dtype, grain) if count > 1 else partials[0]
    if graph.settings["parallel"] == "data":
        return sum_among_chips(graph, by_chip, dtype, grain)
    return sum_evenly(graph, by_chip, dtype, grain)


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
    `held_bytes`. Time on the links between chips is left out too.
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
    if chips > 1 and graph.settings["parallel"] == "data":
        for factor in prime_factors(chips):
            size = ceil_div(size, factor)
            steps.append(_stage(target, factor, even_part(1), partials))
    elif chips > 1:
        steps += _stages(target, chips, even_part, partials)
    elif partials != dtype:
        made = even_part(1) if box is None else box[0] * box[1]
        steps.append(_cast(target, made, dtype, is_run=count == 1))
    return steps


def _even_part(target: Target, size: Column, depth: Column, grain: int) -> Column:
    """The most elements that a tile makes, when a chip's tiles share `depth` sums of this size."""
    tiles_per_sum, sums_per_tile = (
        np.maximum(target.tiles // depth, 1),
        np.ceil(depth / target.tiles),
    )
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
        steps.append(_stage(target, np.ceil(term_count / depth), part_at(depth), dtype, is_run))
        term_count = depth
    return steps


def _stage(
    target: Target, terms: Column, elements: Column, dtype: np.dtype, is_run: Column = True
) -> Estimate:
    """A stage in which a tile makes so many elements, each the sum of so many terms."""
    nbytes = elements * dtype.itemsize
    groups_per_worker = np.ceil(nbytes / (GROUP_BYTES * WORKERS))
    counted = REDUCE_ADD[dtype.itemsize, dtype.itemsize]
    slots = counted.slots(groups_per_worker, terms, target.generation)
    return Estimate(
        compute_cycles=target.vertex_cycles + WORKERS * slots,
        received_bytes=nbytes * terms,
        messages=terms,
        copied_bytes=nbytes,  # its own term, to lie beside the others
        temporary_bytes=nbytes * (terms + 1),
        count=np.asarray(is_run, np.int64),
    )


def _cast(target: Target, elements: Column, dtype: np.dtype, is_run: Column) -> Estimate:
    """The cast of a single partial result, where it lies."""
    slots = cast_slots(np.asarray(elements))[..., 0]  # the first worker has the most
    return Estimate(
        compute_cycles=target.vertex_cycles + WORKERS * slots,
        temporary_bytes=elements * dtype.itemsize,
        count=np.asarray(is_run, np.int64),
    )
