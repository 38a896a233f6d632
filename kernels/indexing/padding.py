"""Padding, and broadcasting, which is padding that repeats the edge of axes of size 1.

Each tile that holds a box at the operand's edge also takes the padding next to it. If that would
leave the tiles too unevenly filled, the result is mapped linearly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Backward, Choice, Field, Graph, Operation, Replication, Result, Tensor
from tileflow.kernels.indexing import gradients
from tileflow.kernels.indexing.copying import PAD, Mode, period, source_index
from tileflow.kernels.indexing.joining import is_even_enough


@dataclass(frozen=True)
class Homes:
    """The boxes of the result, in order of tile and address."""

    tile: np.ndarray
    start: np.ndarray  # [box, axis]
    stop: np.ndarray
    axes: np.ndarray  # from the outermost in memory to the innermost

    @staticmethod
    def of(tensor: Tensor) -> "Homes":
        tile, start, shape, axes = tensor.homes_by_address()
        return Homes(tile, start, start + shape, axes)

    def cut(self, axis: int, index: int) -> "Homes":
        """The same, with each box that spans an index of an axis cut in two there."""
        is_cut = (self.start[:, axis] < index) & (index < self.stop[:, axis])
        box = np.repeat(np.arange(len(is_cut)), 1 + is_cut)
        second = np.flatnonzero(np.diff(box) == 0) + 1
        start, stop = self.start[box], self.stop[box]
        start[second, axis] = stop[second - 1, axis] = index
        return Homes(self.tile[box], start, stop, self.axes[box])


@dataclass(frozen=True)
class Pad(Operation):
    """NumPy's `pad` of a tensor that is not empty. A second operand is the constant."""

    widths: tuple[tuple[int, int], ...]
    mode: Mode
    value: bytes  # the constant in the operand's type, so that 0.0 and -0.0 are not equal

    def result(self, x: Tensor, *constant: Tensor) -> Result:
        shape = np.sum(self.widths, axis=1) + x.shape
        return Result(self.name, tuple(shape.tolist()), x.dtype)

    def reference_on(self, occasion: Any, *arrays: np.ndarray) -> np.ndarray:
        """The bytes of the constant mean nothing without the tile's type."""
        x, *constant = arrays
        if self.mode != Mode.CONSTANT:
            mode: Any = self.mode.name.lower()
            return np.asarray(np.pad(x, self.widths, mode))
        value = constant[0] if constant else np.frombuffer(self.value, occasion.result.dtype)
        return np.pad(x, self.widths, constant_values=value.item())

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_pad(self.widths, self.mode, backward)

    def replication(self, chips: int, x: Tensor, *constant: Tensor) -> Replication | None:
        is_cut = True, *(False for _ in constant)
        return None if any(self.widths[0]) else Replication(is_cut)

    def emit(self, graph: Graph, choice: Choice, x: Tensor, *constant: Tensor) -> Tensor:
        out = graph.tensor(self.name, self.result(x).shape, x.dtype)
        homes = self._homes(graph, x, out)
        results = out.boxes(homes.start, homes.stop - homes.start).with_axes(homes.axes)
        graph.map(results, homes.tile)

        before, size = np.array(self.widths)[:, 0], np.array(x.shape)
        position = homes.start - before
        low, high = _sources(self.mode, position, homes.stop - 1 - before, size)
        frames = np.stack(np.broadcast_arrays(position, low, size), axis=1)
        frames = np.take_along_axis(frames, homes.axes[:, None], axis=2)
        narrowest = np.min_scalar_type(-1 - np.abs(frames).max())
        tile, counts = np.unique(homes.tile, return_counts=True)
        with graph.compute_set(out.name) as step:
            step.add(
                PAD,
                tile,
                x=x.boxes(low, high + 1 - low).with_axes(homes.axes).grouped(counts),
                out=results.grouped(counts),
                frames=Field.table(frames.astype(narrowest).ravel(), counts * frames[0].size),
                mode=int(self.mode),
                value=constant[0] if constant else np.frombuffer(self.value, x.dtype)[0],
            )
        return out

    def _homes(self, graph: Graph, x: Tensor, out: Tensor) -> Homes:
        homes, before = Homes.of(x), np.array(self.widths)[:, 0]
        homes = replace(
            homes,
            start=np.where(homes.start == 0, 0, homes.start + before),
            stop=np.where(homes.stop == x.shape, out.shape, homes.stop + before),
        )
        nbytes = (homes.stop - homes.start).prod(axis=1) * x.dtype.itemsize
        if not is_even_enough(graph, homes.tile, nbytes):
            homes = Homes.of(graph.tensor("linear", out.shape, out.dtype))
        if self.mode == Mode.WRAP:  # a box across an edge would need both ends of that axis
            for axis, first in enumerate(before):
                homes = homes.cut(axis, first).cut(axis, first + x.shape[axis])
        return homes


@dataclass(frozen=True)
class Broadcast(Pad):
    """Its widths are after the axes of size 1, and its mode is `EDGE`."""

    def gradient(self, backward: Backward) -> Sequence[Tensor | None]:
        return gradients.of_broadcast(backward)


def _sources(
    mode: Mode, first: np.ndarray, last: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest index that the positions from `first` to `last` hold."""
    ends = source_index(mode, first, size), source_index(mode, last, size)
    low, high = np.minimum(*ends), np.maximum(*ends)
    if mode in (Mode.CONSTANT, Mode.EDGE):
        return low, high

    def passes(index: Any) -> Any:
        return (index - first) % period(mode, size) <= last - first

    return np.where(passes(0), 0, low), np.where(passes(size - 1), size - 1, high)
