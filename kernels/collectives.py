"""Reduce-scatter, all-gather and all-reduce: sums and copies among the chips.

There is a round for each prime factor of the number of chips, so six for 64. In a reduce-scatter,
the nearest chips go first, while the most is left to send, and each keeps a part of what it had.
An all-gather retraces those rounds.
"""

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError
from tileflow.columns import prime_factors
from tileflow.kernels import elementwise, reduction
from tileflow.kernels.arguments import check_tensors
from tileflow.kernels.reduction import Runs, add_sections, as_rows
from tileflow.parameters import Count, convert


def reduce_scatter(
    graph: Graph, x: Tensor, dtype: DTypeLike | None = None, *, grain: int = 4
) -> Tensor:
    """The sum of `x` [ipus, ...], of which chip k holds x[k], with an even part on each chip.

    Each round adds in float32, in order of chip, and rounds to the wider of `dtype` and the type
    of `x`; the last rounds to `dtype`. Tiles get whole runs of `grain` elements.
    """
    dtype, partials = reduction.sum_types("reduce_scatter", x, dtype)
    ipus, span, grain = graph.target.ipus, 1, convert("grain", grain, Count)
    if x.shape[:1] != (ipus,):
        raise TileflowError(f"the first axis of {x!r} must be the {ipus} chips")
    rows = _placed(graph, as_rows(graph, x), grain)
    for factor in prime_factors(ipus):
        span *= factor
        kind = dtype if span == ipus else partials
        runs = _parts(ipus, span, rows.shape[1], grain)
        rows = add_sections(graph, "reduce-scatter", rows, ipus // span, kind, runs, grain)
    return elementwise.cast(graph, rows, dtype).reshape(x.shape[1:])


def all_gather(graph: Graph, x: Tensor, *, grain: int = 4) -> Tensor:
    """`x` once on every chip, as [ipus, ...]."""
    check_tensors("all_gather", x)
    grain = convert("grain", grain, Count)
    rows = _placed(graph, as_rows(graph, x[None]), grain)
    for factor in reversed(prime_factors(graph.target.ipus)):
        groups, size = rows.shape
        copies = graph.tensor("all-gather", (groups * factor, size), x.dtype)
        _map(graph, copies, grain)
        graph.copy(rows, copies.reshape(groups, factor, size).transpose(1, 0, 2), copies.name)
        rows = copies
    return rows.reshape(graph.target.ipus, *x.shape)


def all_reduce(
    graph: Graph, x: Tensor, dtype: DTypeLike | None = None, *, grain: int = 4
) -> Tensor:
    """The sum of `x` [ipus, ...] on every chip, with the same bits on each, as [ipus, ...]."""
    return all_gather(graph, reduce_scatter(graph, x, dtype, grain=grain), grain=grain)


def sum_partials(
    graph: Graph, x: Tensor, dtype: DTypeLike, grain: int = 4, sharded: bool = False
) -> Tensor:
    """A gradient from its partial sums [on each chip, chips, ...], first summed on the chips.

    With `parallel="data"` every chip then gets the total, and this returns the first chip's;
    or if `sharded`, each chip gets a part.
    """
    on_chip, chips = x.shape[:2]
    kind = dtype if chips == 1 else x.dtype
    x = reduction.sum(graph, x, 0, kind, grain=grain) if on_chip > 1 else x[0]
    if chips == 1:
        return elementwise.cast(graph, x[0], dtype)
    if graph.settings["parallel"] == "data":
        total = reduce_scatter(graph, x, dtype, grain=grain)
        return total if sharded else all_gather(graph, total, grain=grain)[0]
    return reduction.sum(graph, x, 0, dtype, grain=grain)


def _parts(ipus: int, span: int, size: int, grain: int) -> Runs:
    """Each chip's part of a row that `span` neighbours share. It lies in that of a smaller span."""
    chip = np.arange(ipus)
    (row, rest), place = np.divmod(chip, span), np.zeros_like(chip)
    for factor in prime_factors(span):
        place, rest = place * factor + rest % factor, rest // factor
    grains = -(-size // grain)
    left, right = (np.minimum((place + k) * grains // span * grain, size) for k in (0, 1))
    return Runs(row, left, right - left, chip)


def _map(graph: Graph, rows: Tensor, grain: int) -> None:
    ipus, (groups, size) = graph.target.ipus, rows.shape
    parts, tile = _parts(ipus, ipus // groups, size, grain).dealt(graph.target.tiles, grain)
    graph.map(parts.of(rows), tile)


def _placed(graph: Graph, rows: Tensor, grain: int) -> Tensor:
    if graph.may_place(rows):
        _map(graph, rows, grain)
    return rows
