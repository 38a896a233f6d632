"""Which tile takes which cell for which share of the batch."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tileflow.kernels.products.elements.cells import Cells
from tileflow.kernels.products.elements.work import ElementWork


@dataclass(frozen=True)
class Tiles:
    """The tiles that take part, share by share and then in order of cell.

    Neighbouring tiles have neighbouring runs of one band, so they can receive its panels together.
    """

    shares: int  # on a chip
    number: np.ndarray
    cell: np.ndarray
    band: np.ndarray  # on its chip
    col_part: np.ndarray  # the part of the columns that its chip has
    top: np.ndarray  # its first feature of the result
    height: np.ndarray
    first_sample: np.ndarray
    samples: np.ndarray

    @staticmethod
    def of(work: ElementWork, cells: Cells, shares: int) -> "Tiles":
        share, cell = np.indices((work.batch_chips * shares, len(cells))).reshape(2, -1)
        runs_on_chip, bands_on_chip = cells.runs // work.row_chips, cells.bands // work.col_chips
        band, run = np.divmod(cell, cells.runs)
        col_part, band_on_chip = np.divmod(band, bands_on_chip)
        row_part, run_on_chip = np.divmod(run, runs_on_chip)
        chip = share // shares + work.cut.chip(col_part, row_part)  # one term is 0
        on_chip = (share % shares * bands_on_chip + band_on_chip) * runs_on_chip + run_on_chip
        bounds = work.share_bounds(shares)
        return Tiles(
            shares=shares,
            number=chip * work.graph.target.tiles + on_chip,
            cell=cell,
            band=band_on_chip,
            col_part=col_part,
            top=cells.run_bounds[run],
            height=cells.height[cell],
            first_sample=bounds[share],
            samples=np.diff(bounds)[share],
        )

    def busy_in(self, start: np.ndarray, stop: np.ndarray) -> "Tiles":
        """The tiles that have any sums to make in a range of their samples, with just those."""
        samples = np.minimum(stop, self.samples) - start
        sliced = replace(self, first_sample=self.first_sample + start, samples=samples)
        is_busy = (samples > 0) & (self.height > 0)
        columns = (each.name for each in fields(self) if each.name != "shares")
        return replace(self, **{name: getattr(sliced, name)[is_busy] for name in columns})
