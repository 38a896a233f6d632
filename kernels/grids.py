"""Grids: work that has several axes, cut evenly along each of them.

The axes are first cut among the chips. Each chip's part is then cut into *cells*, one for each
vertex. A user can *pin* that second cut with a kernel's `partition`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tileflow import Graph, TileflowError
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.chips import ChipCut, factorisations

MOST_COUNTS = 24  # of parts to try along one axis


class Cells(NamedTuple):
    """The cells of a grid, in order of tile."""

    tile: np.ndarray  # [cell]
    place: np.ndarray  # [cell, axis]: which part of each axis it is, counted through all the chips
    start: np.ndarray  # [cell, axis]: its first index
    stop: np.ndarray


@dataclass(frozen=True)
class Grid:
    """One way to cut some axes. Each field has an entry for each axis."""

    sizes: np.ndarray
    chips: np.ndarray  # the parts into which the chips cut it
    on_chip: np.ndarray  # the parts into which each of those is cut
    chip_order: tuple[int, ...] = ()  # as in `ChipCut`, unless it is that of the axes

    @property
    def parts(self) -> np.ndarray:
        """The parts of each axis, over all the chips."""
        return self.chips * self.on_chip

    def cells(self, tiles: int) -> Cells:
        """The cells, on chips of so many tiles. If tiles are too few, neighbours share one."""
        cut = ChipCut(tuple(self.chips.tolist()), self.chip_order or tuple(range(len(self.chips))))
        chip_place, local_place = cut.places, _places(self.on_chip)
        place = (chip_place[:, None] * self.on_chip + local_place).reshape(-1, len(self.sizes))
        per_chip = len(local_place)
        local_tile = np.arange(per_chip) * min(tiles, per_chip) // per_chip
        first_tile = np.arange(len(chip_place)) * tiles
        return Cells(
            tile=(first_tile[:, None] + local_tile).ravel(),
            place=place,
            start=place * self.sizes // self.parts,
            stop=(place + 1) * self.sizes // self.parts,
        )

    def record(self, graph: Graph, operation: str, **more: Any) -> None:
        """Keep this grid among the graph's choices."""
        has_chips = graph.target.ipus > 1 or self.chips.prod() > 1
        chips = {"chips": spelt(self.chips)} if has_chips else {}
        graph.record(operation, partition=spelt(self.on_chip), **more, **chips)


@dataclass(frozen=True)
class GridList:
    """Grids that differ only in how they cut a chip's part, as columns for `candidates`."""

    sizes: np.ndarray  # [axis]
    chips: np.ndarray  # [axis]
    on_chip: np.ndarray  # [grid, axis]

    @property
    def extents(self) -> np.ndarray:
        """The size [axis, grid] of each grid's largest cell."""
        return ceil_div(self.sizes[:, None], self.chips[:, None] * self.on_chip.T)

    def turns(self, tiles: int) -> np.ndarray:
        """The vertices that the busiest of a chip's tiles runs, one after another."""
        return ceil_div(self.on_chip.prod(axis=1), tiles)

    def within_limits(self, is_allowed: np.ndarray, pinned: Sequence[int] | None) -> "GridList":
        """The grids whose cells a codelet can take. It is an error if there is none."""
        if not is_allowed.any():
            cause = f"partition {spelt(pinned)} leaves" if pinned else "no partition avoids"
            raise TileflowError(f"{cause} a vertex with more work than the codelet's limits allow")
        return self.only(is_allowed)

    def only(self, is_kept: np.ndarray) -> "GridList":
        return GridList(self.sizes, self.chips, self.on_chip[is_kept])


def list_grids(
    graph: Graph, sizes: Sequence[int], batch_axis: int, pinned: Sequence[int] | None
) -> GridList:
    """The grids that are worth estimating, from the fewest cells up, or just the pinned one."""
    finest = finest_grid(graph, sizes, batch_axis, pinned)
    if pinned:
        return finest
    counts = [_counts_to_try(most) for most in finest.on_chip[0].tolist()]
    on_chip = np.stack(np.meshgrid(*counts, indexing="ij"), axis=-1).reshape(-1, len(sizes))
    order = np.argsort(on_chip.prod(axis=1), kind="stable")
    return GridList(finest.sizes, finest.chips, on_chip[order])


def finest_grid(
    graph: Graph, sizes: Sequence[int], batch_axis: int, pinned: Sequence[int] | None
) -> GridList:
    """Just the last of `list_grids`. If its cells are too large for a codelet, all cells are."""
    whole = np.array(sizes)
    chips = among_chips(graph, whole, batch_axis)
    chip_sizes = check_pinned(pinned, whole // chips)
    return GridList(whole, chips, np.array([pinned or chip_sizes]))


def among_chips(graph: Graph, sizes: np.ndarray, batch_axis: int) -> np.ndarray:
    """The parts into which the chips in use cut each axis, if nothing need cross the links.

    Data-parallel chips cut the batch. Otherwise they cut the other axes, so as to leave each chip
    the least work. Of equal cuts, the one that cuts the later axes is taken.
    """
    batch_parts = replicas(graph, sizes[batch_axis])
    other_parts = factorisations(len(graph.chips) // batch_parts, len(sizes) - 1)
    parts = np.minimum(np.insert(other_parts, batch_axis, batch_parts, axis=1), sizes)
    work = ceil_div(sizes, parts).prod(axis=1)
    return parts[np.argmin(work)]


def replicas(graph: Graph, batch: int) -> int:
    """The chips among which a batch of so many indivisible pieces is split."""
    count = len(graph.chips) if graph.settings["parallel"] == "data" else 1
    if count > batch:
        raise TileflowError(
            f"parallel=data gives each of the {count} IPUs a part of the batch, which can be cut "
            f"into only {batch}; use a larger batch, fewer ipus or parallel=model"
        )
    return count


def check_pinned(pinned: Sequence[int] | None, sizes: np.ndarray) -> list[int]:
    """Refuse a partition with more parts than a chip has of these sizes, and return the sizes."""
    if pinned and (sizes < pinned).any():
        raise TileflowError(
            f"partition {spelt(pinned)} has more parts than the {spelt(sizes)} to cut on a chip"
        )
    return list(sizes.tolist())


def remedy(**is_pinned: Any) -> str:
    """The advice for a step that does not fit. More tiles do not help while its cut is pinned."""
    pinned = " and ".join(name for name, value in is_pinned.items() if value)
    return f"leave {pinned} to the planner, or use more tiles" if pinned else "use more tiles"


def spelt(counts: Iterable[int]) -> str:
    """Counts of parts as a user writes them, such as `2x1x4`."""
    return "x".join(map(str, counts))


def _places(parts: np.ndarray) -> np.ndarray:
    """Every place [place, axis] in a grid of so many parts, in row-major order."""
    return np.indices(parts.tolist()).reshape(len(parts), -1).T


def _counts_to_try(size: int) -> np.ndarray:
    """Counts of parts for one axis. Where too many would differ, they grow by equal ratios."""
    counts = part_counts(size)
    if len(counts) <= MOST_COUNTS:
        return counts
    wanted = np.geomspace(1, size, MOST_COUNTS).astype(int)
    return np.unique(counts[np.searchsorted(counts, wanted)])
