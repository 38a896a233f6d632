"""A convolution as a box of work with eight axes.

They are the batch, the three axes of the output's field, the groups, the taps down, and a group's
input and output channels. Work is counted in *grains*, which cannot be cut: a sample, a position, a
bundle of groups, and the taps, the inputs and the outputs of one launch of the AMP unit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tileflow import Graph
from tileflow.columns import ceil_div
from tileflow.kernels.convolution.costs import Nx1Codelet, nx1_for
from tileflow.kernels.convolution.layers import Layer
from tileflow.kernels.convolution.shapes import Packing
from tileflow.kernels.grids import among_chips

BATCH, DOWN, MIDDLE, ACROSS, GROUPS, TAPS, INS, OUTS = range(8)
FIELD = [DOWN, MIDDLE, ACROSS]
PIXELS = [BATCH, *FIELD]
SUMMED = [TAPS, INS]
RESULT = [*PIXELS, GROUPS, OUTS]

# PopLibs gives a tile no smaller a piece of an operand that it places.
LEAST_WEIGHT_BYTES = 256
LEAST_INPUT_BYTES = 128


def holder_count(nbytes: Any, users: Any, least_bytes: int) -> Any:
    """The tiles that hold a part of an operand, if it is dealt among its users."""
    return np.clip(nbytes // least_bytes, 1, users)


@dataclass(frozen=True)
class ConvolutionWork:
    """A layer on the chips of a graph."""

    graph: Graph
    layer: Layer
    partials: np.dtype

    @cached_property
    def codelet(self) -> Nx1Codelet:
        return nx1_for(self.graph.target, self.layer.x.dtype, self.partials)

    @cached_property
    def packing(self) -> Packing:
        mode, down = self.codelet.mode, self.layer.axes[0]
        # Taps that share a launch need their padding stored, so those far apart never do.
        near_taps = down.taps if down.dilation <= down.inputs else 1
        return Packing.best(mode.ins, mode.outs, near_taps, self.layer.w.shape[3:])

    @cached_property
    def shape(self) -> np.ndarray:
        """The eight axes, in elements."""
        *pixels, groups, outs = self.layer.result_shape
        taps, _, _, ins, _, _ = self.layer.w.shape
        return np.array([*pixels, groups, taps, ins, outs])

    @cached_property
    def grain(self) -> np.ndarray:
        """The elements in a grain, along each axis."""
        mode, height = self.codelet.mode, self.packing.height
        return np.array([1, 1, 1, 1, self.packing.combined, height, mode.ins // height, mode.outs])

    @cached_property
    def grains(self) -> np.ndarray:
        """The eight axes, in grains."""
        return np.asarray(ceil_div(self.shape, self.grain))

    @cached_property
    def chips(self) -> np.ndarray:
        """The parts into which the chips cut each axis. No sum crosses the links."""
        chips = np.ones_like(self.grains)
        chips[RESULT] = among_chips(self.graph, self.grains[RESULT], BATCH)
        return chips
