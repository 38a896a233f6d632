"""The max and sum pooling codelets, on halves and on float32."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, padded, put, slots_of, type_name

from counted import DTYPES, TARGETS, Case
from tileflow.columns import starts
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.pooling.arithmetic import MAX_POOLING, SUM_POOLING
from tileflow.kernels.pooling.worklists import worklists
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class Pool(Case):
    kind: str
    dtype: str
    height: int  # of the output
    width: int
    taps: int  # along each axis
    stride: int
    pad: int
    channels: int

    library = "popnn"
    files = ("Pooling.S",)

    def axes(self):
        def axis(outputs):
            inputs = (outputs - 1) * self.stride + self.taps - 2 * self.pad
            return Axis(inputs, self.taps, outputs, self.stride, pad=self.pad)

        return axis(self.height), axis(self.width)

    def operands(self):
        down, across = self.axes()
        x = self.values("x", (down.inputs * across.inputs, self.channels), self.dtype)
        return x, np.ones((self.height * self.width, self.channels), self.dtype)

    def scale(self):
        return np.dtype(self.dtype).type(1 / self.taps**2)

    def kernel(self, run):
        x, out = map(field, self.operands())
        fields = {"x": x, "out": out, "lists": field(worklists(1, *self.axes()))}
        if self.kind == "Max":
            run(MAX_POOLING, **fields, stride=self.stride)
        else:
            run(SUM_POOLING, **fields, stride=self.stride, scale=self.scale())
        return out.arrays(0)[0]

    def lists(self):
        """PopLibs' own lists, an output at a time: for each worker, the items of each stretch."""
        down, across = self.axes()
        bounds = np.arange(WORKERS + 1) * self.height * self.width // WORKERS
        for outputs in np.split(np.arange(bounds[-1]), bounds[1:-1]):
            stretches = {}
            for output in outputs:
                row, col = divmod(output, self.width)
                for tap in np.ndindex(self.taps, self.taps):
                    top, left = np.array([row, col]) * self.stride + tap - self.pad
                    if 0 <= top < down.inputs and 0 <= left < across.inputs:
                        first = [output, top * across.inputs + left, -1]
                        stretches.setdefault(row, {}).setdefault(tap, first)[2] += 1
            yield [sorted(items.values()) for items in stretches.values()]

    def assembly(self, tile):
        lanes = 8 // np.dtype(self.dtype).itemsize
        x, stale = (padded(array, lanes) for array in self.operands())
        vectors, out = x.shape[1] // lanes, put(tile, stale)

        lists = list(self.lists())
        stretches = [np.ravel(items) for of_worker in lists for items in of_worker]
        words = np.array([len(items) for items in stretches])
        state = [
            out,
            put(tile, x),
            np.uint16(np.cumsum([len(of_worker) for of_worker in lists])),
            np.zeros(2 * len(stretches), np.uint16),  # so the items' offsets are absolute
            np.uint16(np.concatenate(stretches)),
            np.uint32(starts(words)[:-1] | words << 20),
            *np.uint16([len(stale), 0, vectors - 1]),
            *(self.stride * vectors, vectors, x.size, stale.size),
            self.scale(),
        ]
        entry = f"__runCodelet_popnn__{self.kind}Pooling___{type_name(self.dtype)}"
        slots = slots_of(tile.launch(entry, state, workers=WORKERS))
        return get(tile, out, stale)[:, : self.channels], slots


# The rounding, and then the fields from `height` on.
SHAPES = [
    ("nearest", 1, 1, 1, 1, 0, 4),
    ("stochastic", 2, 2, 2, 2, 0, 7),
    ("nearest", 5, 7, 3, 2, 1, 12),
    ("stochastic", 9, 4, 3, 1, 1, 9),
    ("nearest", 2, 15, 5, 3, 2, 1),
]
CASES = [
    Pool(target, rounding, kind, dtype, *shape)
    for target in TARGETS
    for kind in ("Max", "Sum")
    for dtype in DTYPES
    for rounding, *shape in SHAPES
]
