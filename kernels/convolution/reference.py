"""The nx1 codelet in plain NumPy, which is the specification of its compiled form."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from tileflow import Vertices
from tileflow.kernels.amp import unit
from tileflow.kernels.convolution.costs import LEADS, codelet_and_shapes
from tileflow.kernels.convolution.shapes import ACROSS, DOWN, MIDDLE, Records, reached
from tileflow.numerics import WORKERS


def compute_numpy(vertices: Vertices) -> None:
    codelet, shapes = codelet_and_shapes(vertices)
    for k, (axes, sizes) in enumerate(zip(shapes.axes, shapes.sizes, strict=True)):
        x, w, out = (vertices[name].arrays(k)[0] for name in ("x", "w", "out"))
        out = out.reshape(out.shape[-x.ndim :])
        workers = vertices.workers[vertices.worker[k] :][:WORKERS]
        vertex = _Vertex(codelet.mode, axes, int(sizes.height), workers)
        if sizes.zero:
            out[...] = 0
        for first in range(0, sizes.groups, sizes.combined):
            bundle = np.s_[..., first : first + sizes.combined, :]
            sums = _as_one_group(out[bundle]).copy()
            vertex.convolve(_as_one_group(x[bundle]), block_diagonal(w[bundle]), sums)
            out[bundle] = sums.reshape(out[bundle].shape)


def _as_one_group(image: np.ndarray) -> np.ndarray:
    *pixels, groups, channels = image.shape
    return image.reshape(*pixels, groups * channels)


def block_diagonal(w: np.ndarray) -> np.ndarray:
    """Weights [..., in, group, out] as those of one group, with zeros between different groups."""
    *taps, ins, groups, outs = w.shape
    dense = np.zeros((*taps, groups, ins, groups, outs), w.dtype)
    for group in range(groups):
        dense[..., group, :, group, :] = w[..., group, :]
    return dense.reshape(*taps, groups * ins, groups * outs)


def positions(axes: Records, height: int) -> Iterator[tuple[int, ...]]:
    """The first tap of each position of the unit in the kernel, in the order of the launches."""
    down, middle, across = axes.taps.tolist()
    return product(range(0, down, height), range(middle), range(across))


def worklists(
    batch: int, axes: Records, height: int, tap: tuple[int, ...]
) -> list[list[np.ndarray]]:
    """Each worker's runs at a position. A run is the indices [output, 4] of its outputs."""
    first, count = reached(axes, np.array(tap))
    if height > 1:
        first[DOWN], count[DOWN] = 0, axes.outputs[DOWN]
    outputs = np.indices([batch, *count]).reshape(4, -1).T + np.append(0, first)
    shares = np.split(outputs, np.arange(1, WORKERS) * len(outputs) // WORKERS)
    return [
        [np.array(list(run)) for _, run in groupby(share.tolist(), lambda index: index[:3])]
        for share in shares
    ]


@dataclass(frozen=True)
class _Vertex:
    mode: unit.Mode
    axes: Records  # its three field axes
    height: int
    workers: np.ndarray

    def convolve(self, x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
        """The grains of inputs ascend, and for each of them the grains of outputs descend."""
        ins, outs = self.mode.ins // self.height, self.mode.outs
        for first_in in range(0, x.shape[-1], ins):
            for first_out in reversed(range(0, out.shape[-1], outs)):
                taken, made = slice(first_in, first_in + ins), slice(first_out, first_out + outs)
                for tap in positions(self.axes, self.height):
                    self._launch(x[..., taken], w[..., taken, made], out[..., made], tap)

    def _launch(self, x: np.ndarray, w: np.ndarray, out: np.ndarray, tap: tuple[int, ...]) -> None:
        """Each worker takes its runs from the last to the first."""
        mode, outs = self.mode, out.shape[-1]
        weights = np.zeros((self.height, mode.ins // self.height, mode.outs), w.dtype)
        given = w[tap[DOWN] : tap[DOWN] + self.height, tap[MIDDLE], tap[ACROSS]]
        weights[: len(given), : given.shape[1], :outs] = given
        for nth, runs in enumerate(worklists(len(x), self.axes, self.height, tap)):
            for run in reversed(runs):
                sums = np.pad(out[*run.T], [(0, 0), (0, mode.outs - outs)])
                total = unit.launch(self._inputs(x, run, tap), weights.reshape(mode.ins, -1), sums)
                if out.dtype == np.float16:
                    unit.round_rows(total, self.workers[nth], mode.lanes, LEADS)
                out[*run.T] = total[:, :outs]

    def _inputs(self, x: np.ndarray, run: np.ndarray, tap: tuple[int, ...]) -> np.ndarray:
        """What the unit is given for each output of a run: the channels of each tap down."""
        axes = self.axes
        inputs = np.zeros((len(run), self.height, self.mode.ins // self.height), x.dtype)
        met = run[:, 1:] * axes.stride + np.array(tap) * axes.dilation - axes.pad
        for nth in range(min(self.height, axes.taps[DOWN] - tap[DOWN])):
            row = met[0, DOWN] + nth * axes.dilation[DOWN]
            if 0 <= row < axes.inputs[DOWN]:
                inputs[:, nth, : x.shape[-1]] = x[run[:, 0], row, *met.T[1:]]
        return inputs.reshape(len(run), -1)
