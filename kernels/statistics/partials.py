"""The later stages of a reduction, which combine the partial results that tiles have made.

The outputs are numbered in row-major order. Partial results lie in a flat tensor, in *runs* that
each belong to some consecutive outputs. A *cell* is a stretch of outputs in which no run begins or
ends, so all its outputs have as many partial results. The tiles that made those share its work.
"""

from dataclasses import dataclass

import numpy as np

from tileflow import Regions, Tensor
from tileflow.columns import ceil_div, expand, occurring, starts
from tileflow.kernels.statistics.jobs import Jobs

MOST_TERMS = 64  # of one stage; more take longer to receive than a further stage does
GRAIN = 8  # the outputs that stay together


@dataclass(frozen=True)
class Runs:
    """The runs of a flat tensor of partial results, in its order, which is that of their tiles."""

    tile: np.ndarray
    first_output: np.ndarray
    length: np.ndarray

    def of_partials(self, partials: Tensor) -> Regions:
        return partials.boxes(starts(self.length)[:-1, None], self.length[:, None])

    def of_outputs(self, out: Tensor) -> Regions:
        return out.reshape(-1).boxes(self.first_output[:, None], self.length[:, None])


@dataclass(frozen=True)
class Stage:
    """The jobs that combine some runs. Each makes one new run."""

    made: Runs
    depth: np.ndarray  # [job]
    term_start: np.ndarray  # in the tensor of partial results: for each job, `depth` places
    is_last: bool  # so that it makes each output just once

    @staticmethod
    def combining(runs: Runs, rotation: int) -> "Stage":
        """`rotation` says which of the tiles that made a section's terms gets its first job."""
        cells = _Cells.of(runs)
        deepest = cells.depth.max()
        is_last = bool(deepest <= MOST_TERMS)
        most_terms = deepest if is_last else min(int(np.ceil(np.sqrt(deepest))), MOST_TERMS)

        # A section is some of a cell's terms.
        sections = ceil_div(cells.depth, most_terms)
        cell, nth = expand(sections)
        first_term, stop_term = (
            starts(cells.depth)[cell] + k * cells.depth[cell] // sections[cell]
            for k in (nth, nth + 1)
        )

        # A job is some of a section's outputs, on a tile that made one of its terms.
        depth, grains = stop_term - first_term, ceil_div(cells.width[cell], GRAIN)
        shares = np.minimum(depth, grains)
        section, share = expand(shares)
        cell, depth, first_term = cell[section], depth[section], first_term[section]
        left, right = (
            np.minimum(k * grains[section] // shares[section] * GRAIN, cells.width[cell])
            for k in (share, share + 1)
        )
        # Successive cells begin with different tiles, since the same ones often made them all.
        nth_maker = (share * depth // shares[section] + cell + rotation) % depth
        tile = cells.term_tile[first_term + nth_maker]

        order = np.argsort(tile, kind="stable")
        made = Runs(tile[order], (cells.first_output[cell] + left)[order], (right - left)[order])
        job, term = expand(depth[order])
        term_start = cells.term_start[first_term[order][job] + term] + left[order][job]
        return Stage(made, depth[order], term_start, is_last)

    def jobs(self) -> Jobs:
        vertex = np.unique(self.made.tile, return_inverse=True)[1]
        return Jobs(vertex, np.ones_like(vertex), self.depth, self.made.length)

    def terms(self, partials: Tensor) -> Regions:
        """A region for each term of each job."""
        lengths = np.repeat(self.made.length, self.depth)
        return partials.boxes(self.term_start[:, None], lengths[:, None])


@dataclass(frozen=True)
class _Cells:
    first_output: np.ndarray  # [cell]
    width: np.ndarray
    depth: np.ndarray  # its terms, each of which is a part of a run
    term_tile: np.ndarray  # [term], cell by cell
    term_start: np.ndarray  # in the tensor of partial results

    @staticmethod
    def of(runs: Runs) -> "_Cells":
        ends = np.stack([runs.first_output, runs.first_output + runs.length])
        bounds = occurring(ends.ravel())
        first_cell, stop_cell = np.searchsorted(bounds, ends)
        run, nth = expand(stop_cell - first_cell)
        cell = first_cell[run] + nth
        start = starts(runs.length)[run] + bounds[cell] - runs.first_output[run]
        order = np.argsort(cell, kind="stable")
        return _Cells(
            bounds[:-1], np.diff(bounds), np.bincount(cell), runs.tile[run[order]], start[order]
        )
