"""A depthwise correlation, of which the forward pass and both gradients are cases.

A kernel `w` slides over images `x` [batch, height, width, channels]. The work is cut as a grid
with those same four axes, where the channels count in groups of four:

- In the forward pass and the input gradient, `w` is [height, width, channels] and each image has
  outputs of its own. The grid cuts the outputs.
- In the weight gradient, `w` is the gradient of the outputs, so it has a batch too, which is summed
  over. The grid cuts `w`, and each vertex makes a partial sum of all the outputs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Tensor
from tileflow.columns import ceil_div
from tileflow.kernels.depthwise.arithmetic import LANES
from tileflow.kernels.depthwise.axes import PADDING, Axis

BATCH, ROWS, COLS, GROUPS = range(4)  # the axes of the grid


@dataclass(frozen=True)
class Correlation:
    name: str  # of its result: y, grad_x or grad_w
    down: Axis
    across: Axis
    sums_batch: bool  # as the weight gradient does
    partials: np.dtype
    partition: tuple[int, ...] | None  # the grid on each chip, if the user pinned it
    chips: int  # that were in use where it was written
    batch: int  # of all those chips together

    @property
    def outputs(self) -> tuple[int, int]:
        """The height and the width of the result."""
        return self.down.outputs, self.across.outputs

    def result_shape(self, x: Tensor | np.ndarray) -> tuple[int, ...]:
        batch, _, _, channels = x.shape
        return (*self.outputs, channels) if self.sums_batch else (batch, *self.outputs, channels)

    def grid_sizes(self, x: Tensor) -> list[int]:
        """The size of each axis that the grid cuts."""
        batch, _, _, channels = x.shape
        rows, cols = (self.down.taps, self.across.taps) if self.sums_batch else self.outputs
        return [batch, rows, cols, ceil_div(channels, LANES)]

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The result in float64. It loops over the axes that the grid leaves whole."""
        out = np.zeros(self.result_shape(x))
        if self.sums_batch:
            for row, col in np.ndindex(*self.outputs):
                rows = self.down.input_met(row, np.arange(self.down.taps))
                cols = self.across.input_met(col, np.arange(self.across.taps))
                in_w, in_x = _meetings(rows, cols)
                out[row, col] = (x[in_x] * w[in_w]).sum(axis=(0, 1, 2))
        else:
            for row, col in np.ndindex(self.down.taps, self.across.taps):
                rows = self.down.input_met(np.arange(self.down.outputs), row)
                cols = self.across.input_met(np.arange(self.across.outputs), col)
                in_out, in_x = _meetings(rows, cols)
                out[in_out] += x[in_x] * w[row, col]
        return out


def _meetings(rows: np.ndarray, cols: np.ndarray) -> tuple[Any, Any]:
    """Indices into two batches of images: the places that meet an input, and those inputs."""
    is_row_met, is_col_met = rows != PADDING, cols != PADDING
    places = np.ix_(is_row_met, is_col_met)
    inputs = np.ix_(rows[is_row_met], cols[is_col_met])
    return (slice(None), *places), (slice(None), *inputs)
